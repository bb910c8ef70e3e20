"""Training on the items of whole frames."""

import cv2
import numpy as np
import pytest

from edgeosr import InputError, Recognizer
from edgeosr.bundle.store import open_store
from edgeosr.export.from_run import export_run
from edgeosr.export.standalone import export_standalone
from edgeosr.imaging.preprocessing import Preprocessing
from edgeosr.openset.classifier import fit_samples
from edgeosr.train.dataset import Dataset
from edgeosr.train.image_set import ImageSet, store_images
from edgeosr.train.item_extraction import extract_items
from edgeosr.train.options import TrainOptions
from edgeosr.train.source_folds import assign_source_folds
from edgeosr.train.trainer import train
from tests.helpers import run_edgeosr

LOCATING = Preprocessing(32, locate=True)
COLORS = {"blue": (200, 60, 30), "red": (30, 40, 200)}
RADIUS = 12


def draw_frame(colors, rng):
    """Return a grey frame with a disc of each of `colors`, from left to right."""
    frame = rng.normal(150, 2, (120, 240, 3)).astype(np.uint8)
    for index, color in enumerate(colors):
        cv2.circle(frame, (30 + 180 * index, int(rng.integers(25, 95))), RADIUS, color, -1)
    return frame


@pytest.fixture
def frames_directory(tmp_path):
    """Two classes of six frames, each with two items outside the central square."""
    rng = np.random.default_rng(0)
    for name, color in COLORS.items():
        (tmp_path / "data" / name).mkdir(parents=True)
        for index in range(6):
            cv2.imwrite(str(tmp_path / f"data/{name}/{index}.png"), draw_frame([color] * 2, rng))
    return tmp_path / "data"


def store_items(data, run_directory):
    store_images(run_directory, Dataset.from_directory(data, None, own_model=False), LOCATING)
    return ImageSet(run_directory, LOCATING)


def test_each_item_is_stored_with_its_crop_side(frames_directory, tmp_path):
    with store_items(frames_directory, tmp_path) as images:
        assert list(images.labels) == ["blue"] * 12 + ["red"] * 12
        np.testing.assert_allclose(images.crop_sides, 1.15 * (2 * RADIUS + 1), rtol=0.15)
        for row, label in enumerate(images.labels):
            crop = images.get_crop(row)
            assert tuple(crop[len(crop) // 2, len(crop) // 2]) == COLORS[label]
        folds = images.assign_folds(np.random.default_rng(0).normal(size=(24, 8)))
    assert list(folds[::2]) == list(folds[1::2])
    assert set(folds) == {0, 1, 2, 3}


def test_frame_without_item_is_named_and_skipped(frames_directory, tmp_path, caplog):
    empty_path = frames_directory / "red" / "empty.png"
    cv2.imwrite(str(empty_path), draw_frame([], np.random.default_rng(0)))
    with store_items(frames_directory, tmp_path) as images:
        assert len(images) == 24
    assert f"Skipped: No item was found in {empty_path}" in caplog.text


def test_class_without_item_raises_error(frames_directory, tmp_path):
    (frames_directory / "void").mkdir()
    cv2.imwrite(str(frames_directory / "void/0.png"), draw_frame([], np.random.default_rng(0)))
    with pytest.raises(InputError, match="'void' has no usable image"):
        store_items(frames_directory, tmp_path)


@pytest.mark.parametrize("seed", range(8))
def test_no_class_is_entirely_held_out(seed):
    # Class 1 occurs only in source 0, which is stratified by the rarer class 0.
    class_indices, source_indices = np.array([0, 1, 1, 1, 0]), np.array([0, 0, 0, 0, 1])
    folds = assign_source_folds(np.eye(5), class_indices, source_indices, seed)
    assert len(set(folds[:4])) == 1
    assert folds[0] != 0


@pytest.fixture
def boxes_directory(tmp_path):
    """A YOLO dataset of four images in two copies each, with a blue and a red item."""
    directory, rng = tmp_path / "boxes", np.random.default_rng(0)
    for name in ("images", "labels"):
        (directory / "train" / name).mkdir(parents=True)
    (directory / "data.yaml").write_text("train: train/images\nnames: [blue, red]\n")
    for index in range(8):
        stem = f"{index // 2}_png.rf.{index:032x}"
        frame = draw_frame([], rng)
        for x, color in zip((60, 180), COLORS.values(), strict=True):
            cv2.circle(frame, (x, 60), RADIUS, color, -1)
        cv2.circle(frame, (120, 25), RADIUS, (0, 200, 0), -1)
        cv2.imwrite(str(directory / f"train/images/{stem}.png"), frame)
        labels = "0 0.25 0.5 0.11 0.22\n1 0.75 0.5 0.11 0.22\n"
        (directory / f"train/labels/{stem}.txt").write_text(labels)
    return directory


def test_boxes_replace_the_locator_and_copies_share_a_fold(boxes_directory, tmp_path):
    with store_items(boxes_directory, tmp_path) as images:
        assert list(images.labels) == ["blue", "red"] * 8
        for row, label in enumerate(images.labels):
            crop = images.get_crop(row)
            assert tuple(crop[len(crop) // 2, len(crop) // 2]) == COLORS[label]
        folds = images.assign_folds(np.random.default_rng(0).normal(size=(16, 8)))
    assert sorted(folds.reshape(4, 4).tolist()) == [[fold] * 4 for fold in range(4)]


def test_changed_box_changes_the_fingerprint(boxes_directory):
    def compute_fingerprint():
        return Dataset.from_directory(boxes_directory, None, own_model=False).compute_fingerprint()

    fingerprint = compute_fingerprint()
    path = next(boxes_directory.rglob("*.txt"))
    path.write_text(path.read_text().replace("0.75", "0.74"))
    assert compute_fingerprint() != fingerprint


def test_boxes_without_locating_raise_error(boxes_directory, tmp_path):
    with pytest.raises(InputError, match="without --no-locate"):
        train(boxes_directory, tmp_path / "run", TrainOptions("lenet5", 16, locate=False))


def test_views_are_reproducible_and_differ(frames_directory, tmp_path):
    with store_items(frames_directory, tmp_path) as images:
        first, repeated, second = (
            [view.tobytes() for view in images.iter_views(np.arange(3), index, "")]
            for index in (0, 0, 1)
        )
    assert first == repeated
    assert len({*first, *second}) == 6


def test_hole_of_an_item_is_transparent(frames_directory):
    frame = draw_frame([], np.random.default_rng(0))
    cv2.circle(frame, (100, 60), 20, COLORS["red"], 12)
    cv2.imwrite(str(path := frames_directory / "red/ring.png"), frame)
    dataset = Dataset.from_directory(frames_directory, None, own_model=False)
    [item] = extract_items(path, dataset, Preprocessing(64, locate=True))
    center = len(item.cutout) // 2
    assert list(item.cutout[center, [center, center + 20], 3]) == [0, 255]


@pytest.mark.slow
def test_exported_items_are_named_on_another_surface(boxes_directory, tmp_path):
    run_directory = train(
        boxes_directory,
        tmp_path / "run",
        TrainOptions("test_resnet", 32, 15, pretrained=False, batch_size=4),
    )
    bundle = export_run(run_directory, tmp_path / "bundle")
    frame = np.full((120, 240, 3), (60, 130, 50), np.uint8)
    cv2.circle(frame, (30, 30), 18, COLORS["red"], -1)
    cv2.circle(frame, (200, 80), 14, COLORS["blue"], -1)
    assert list(Recognizer(bundle).predict_items(frame).nearest) == ["red", "blue"]
    with open_store(bundle) as store:
        revision = store.read_revision()
        samples = store.read_samples(revision)
    assert len(samples) == 16 * (1 + 8)
    # Views are not counted as held-out images, and a refit calibrates on the same ones.
    assert revision.calibration.held_out_photos <= 4
    assert fit_samples(samples, 0.05)[0].calibration == revision.calibration
    with pytest.raises(InputError, match="located items"):
        export_standalone(bundle, tmp_path / "a.onnx")
    result = run_edgeosr("export", run_directory, "--standalone", cwd=tmp_path, status=1)
    assert "located items" in result.stderr
