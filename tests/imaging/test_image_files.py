import pytest

from edgeosr import InputError
from edgeosr.imaging.codec import encode_image
from edgeosr.imaging.dataset_directories import EVAL_SPLITS, TRAIN_SPLITS, list_labeled_images
from edgeosr.imaging.image_files import read_image, read_valid_files


def test_invalid_image_is_logged_and_skipped(tmp_path, frames, caplog):
    (tmp_path / "good.png").write_bytes(encode_image(frames["nut"][0]))
    (tmp_path / "empty.png").touch()
    results = list(read_valid_files(sorted(tmp_path.iterdir()), read_image, "Reading"))
    assert [path.name for path, _ in results] == ["good.png"]
    assert "empty.png" in caplog.text


def create_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()
    return directory


def test_unrelated_files_are_ignored_and_nested_images_are_listed(tmp_path):
    create_files(
        tmp_path, "a/1.JPG", "a/deep/2.png", "a/._1.JPG", "a/Thumbs.db", ".git/x.png", "notes.txt"
    )
    (tmp_path / "a/loop").symlink_to(tmp_path / "a")
    labels = list_labeled_images(tmp_path, TRAIN_SPLITS)
    assert {path.name: name for path, name in labels.items()} == {"1.JPG": "a", "2.png": "a"}


@pytest.mark.parametrize(
    ("splits", "expected_name"), [(TRAIN_SPLITS, "1.jpg"), (EVAL_SPLITS, "2.jpg")]
)
def test_splits_are_not_listed_as_classes(tmp_path, splits, expected_name):
    labels = list_labeled_images(
        create_files(tmp_path, "train/a/1.jpg", "test/a/2.jpg", "previews/3.jpg"), splits
    )
    assert {path.name: name for path, name in labels.items()} == {expected_name: "a"}


def test_train_can_be_a_class(tmp_path):
    labels = list_labeled_images(create_files(tmp_path, "train/1.jpg", "bus/2.jpg"), TRAIN_SPLITS)
    assert set(labels.values()) == {"train", "bus"}


def test_two_spellings_of_one_class_are_rejected(tmp_path):
    with pytest.raises(InputError, match="two ways"):
        list_labeled_images(create_files(tmp_path, "nut/1.jpg", "nut /2.jpg"), TRAIN_SPLITS)
