"""Removed classes and calibrated rates across `update` and `export`."""

import shutil

import pytest

from edgeosr import InputError, Recognizer
from edgeosr.bundle.transactions import read_current_revision
from edgeosr.recognition.changes import forget_background, list_classes, remove_region
from edgeosr.recognition.model_update import update_bundle
from tests.tiles import make_tiles


@pytest.fixture
def new_bundle(tile_bundle, tmp_path):
    return shutil.copytree(tile_bundle, tmp_path / "new")


@pytest.mark.parametrize(
    "name", ["green", "blå", "yellow"], ids=["trained", "renamed", "registered"]
)
def test_removed_class_stays_removed_through_updates(tile_bundle, new_bundle, name):
    expected = set(read_current_revision(tile_bundle).classes) - {name}
    Recognizer.open(tile_bundle).remove(name)
    for _ in range(2):
        update_bundle(tile_bundle, new_bundle)
        assert set(Recognizer.open(tile_bundle).classes) == expected
    with Recognizer.open(tile_bundle) as recognizer:
        recognizer.undo()
        assert set(recognizer.classes) == expected


def test_undoing_a_removal_restores_the_class_for_later_updates(tile_bundle, new_bundle):
    with Recognizer.open(tile_bundle) as recognizer:
        recognizer.remove("green")
        recognizer.undo()
    update_bundle(tile_bundle, new_bundle)
    assert "green" in read_current_revision(tile_bundle).classes


def test_registering_the_name_again_restores_the_trained_images(tile_bundle, new_bundle):
    with Recognizer.open(tile_bundle) as recognizer:
        recognizer.remove("green")
        recognizer.register("Green", make_tiles("green", 2, seed=7))
    update_bundle(tile_bundle, new_bundle)
    [row] = (row for row in list_classes(tile_bundle) if row.name == "green")
    assert (row.trained, row.registered) == (16, 2)


def test_previous_model_restores_nothing_that_was_removed_since(tile_bundle, new_bundle):
    update_bundle(tile_bundle, new_bundle)
    with Recognizer.open(tile_bundle) as recognizer:
        recognizer.rename("yellow", "gold")
        recognizer.rename("blå", "blue")
        recognizer.remove("gold")
        recognizer.remove("green")
    forget_background(tile_bundle)
    remove_region(tile_bundle, "shelf", "left")
    update_bundle(tile_bundle, tile_bundle / "previous")
    revision = read_current_revision(tile_bundle)
    assert list(revision.classes) == ["blue", "red"]
    assert (revision.background, revision.background_boxes, revision.regions) == ([], (), {})
    assert Recognizer.open(tile_bundle).predict(make_tiles("blue", 1, seed=1)[0]).label == "blue"


def test_update_that_would_leave_no_class_is_rejected(tile_bundle, new_bundle):
    for name in ("blå", "green", "yellow"):
        Recognizer.open(new_bundle).remove(name)
    for name in ("red", "yellow"):
        Recognizer.open(tile_bundle).remove(name)
    with pytest.raises(InputError, match="Every class of the new model was removed"):
        update_bundle(tile_bundle, new_bundle)


def test_rate_calibrated_to_the_exported_value_is_kept(tile_bundle, new_bundle):
    Recognizer.open(new_bundle).calibrate(false_reject=0.2)
    Recognizer.open(tile_bundle).calibrate(false_reject=0.05)
    update_bundle(tile_bundle, new_bundle)
    assert read_current_revision(tile_bundle).calibration.false_reject == 0.05
