import numpy as np
import pytest

from edgeosr import InputError, Recognizer
from edgeosr.bundle.packs import write_pack
from edgeosr.bundle.store import open_store
from edgeosr.imaging.dataset_writer import save_images
from edgeosr.recognition import fitting
from edgeosr.recognition.model_update import import_pack, update_bundle
from tests.tile_belts import create_locating_bundle, draw_tiles

pytestmark = pytest.mark.slow

SIDES = {"small": 40, "medium": 48, "large": 58}
EXPECTED_LABELS = [None, *SIDES, None]


def draw_frames(side, count=4, seed=0):
    return [draw_tiles([("purple", 60 + 9 * n, 40 + n, side)], seed + n) for n in range(count)]


def predict_labels(recognizer, scale=1):
    frames = (draw_frames(round(scale * side), 1, 50)[0] for side in (33, *SIDES.values(), 70))
    return [recognizer.predict_items(frame)[0].label for frame in frames]


def register_sizes(recognizer):
    for name, side in SIDES.items():
        assert not recognizer.register(name, draw_frames(side)).confusions


@pytest.fixture
def recognizer(tmp_path):
    with Recognizer.open(create_locating_bundle(tmp_path)) as opened_recognizer:
        register_sizes(opened_recognizer)
        yield opened_recognizer


def test_registered_sizes_follow_removal_undo_and_rename(recognizer, caplog):
    assert predict_labels(recognizer) == EXPECTED_LABELS
    recognizer.remove("medium")
    assert predict_labels(recognizer) == [None, "small", None, "large", None]
    recognizer.remove("large")
    assert "no longer separated by size" in caplog.text
    assert "sizes" not in recognizer.model.revision.fits
    recognizer.undo()
    recognizer.undo()
    recognizer.rename("small", "a")
    assert predict_labels(recognizer) == [None, "a", "medium", "large", None]


def test_sizes_survive_a_pack_and_an_update(recognizer, tmp_path):
    other_bundle = create_locating_bundle(tmp_path / "other")
    update_bundle(recognizer.bundle, other_bundle)
    recognizer.reload()
    assert predict_labels(recognizer) == EXPECTED_LABELS
    write_pack(recognizer.bundle, tmp_path / "sizes.zip", list(SIDES))
    import_pack(other_bundle, tmp_path / "sizes.zip", lambda confusions: not confusions)
    with Recognizer.open(other_bundle) as other_recognizer:
        assert predict_labels(other_recognizer) == EXPECTED_LABELS


def test_incremental_registration_keeps_and_extends_the_sizes(tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "_MIN_CLASSES_TO_EXTEND", 1)
    monkeypatch.setattr(fitting, "_MAX_EXTENDED_FRACTION", 1)
    with Recognizer.open(create_locating_bundle(tmp_path)) as recognizer:
        register_sizes(recognizer)
        recognizer.register("cyan", [draw_tiles([("cyan", 60, 40, 48)])])
        assert recognizer.model.revision.added_classes == 1
        assert predict_labels(recognizer) == EXPECTED_LABELS


def test_another_scale_warns_once_and_calibration_corrects_it(recognizer, tmp_path, caplog):
    for _ in range(4):
        assert predict_labels(recognizer, 0.5) == [None] * 5
    assert caplog.text.count("matched none of their sizes") == 1
    for name, side in SIDES.items():
        save_images(draw_frames(round(0.75 * side), seed=20), tmp_path / "site" / name)
    recognizer.calibrate(tmp_path / "site")
    assert predict_labels(recognizer, 0.75) == EXPECTED_LABELS


def test_standalone_export_refuses_size_classes(recognizer, tmp_path):
    pytest.importorskip("onnx")
    from edgeosr.export.standalone import export_standalone

    with pytest.raises(InputError, match="classifies located items"):
        export_standalone(recognizer.bundle, tmp_path / "model.onnx")


def test_bundle_without_a_locator_has_no_sizes(tile_bundle):
    with open_store(tile_bundle) as store:
        assert np.isnan(store.read_samples(store.read_revision()).sizes).all()


def test_training_sizes_are_stored_and_deleted_with_their_images(tmp_path):
    with open_store(create_locating_bundle(tmp_path), write=True) as store:
        revision = store.read_revision()
        image_ids = revision.classes["red"][:2]
        store.add_sizes([*image_ids, 9999], np.array([70, np.nan, 5]))
        store.commit(revision)
        np.testing.assert_array_equal(store.read_sizes(image_ids), [70, np.nan])
        store.add_sizes([9999], np.array([6]))
