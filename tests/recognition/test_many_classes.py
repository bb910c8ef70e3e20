import numpy as np
import pytest

from edgeosr import Recognizer
from edgeosr.bundle.store import open_store
from edgeosr.bundle.transactions import read_current_revision
from edgeosr.recognition import fitting
from edgeosr.recognition.registration.duplicates import DuplicateFinder
from tests.tiles import make_tiles


@pytest.fixture(autouse=True)
def extend_from_four_classes(monkeypatch):
    monkeypatch.setattr(fitting, "_MIN_CLASSES_TO_EXTEND", 4)


def test_large_rule_is_extended_and_periodically_refitted(tile_bundle):
    with Recognizer.open(tile_bundle) as recognizer:
        initial_calibration = recognizer.calibration
        assert recognizer.register("purple", make_tiles("purple", 6)).confusions == ()
        assert read_current_revision(tile_bundle).added_classes == 1
        assert recognizer.calibration == initial_calibration
        for color in ("purple", "red", "yellow"):
            assert np.all(recognizer.predict_batch(make_tiles(color, 5, seed=3)).nearest == color)
        recognizer.register("cyan", make_tiles("cyan", 6))
    assert read_current_revision(tile_bundle).added_classes == 0


def test_extension_reports_confusion(tile_bundle):
    # Near-duplicates of trained tiles would move, which needs a full fit.
    with Recognizer.open(tile_bundle) as recognizer, open_store(tile_bundle) as store:
        trained_ids = store.read_revision().classes["green"]
        images = [
            image
            for image in make_tiles("green", 60, seed=4)
            if not DuplicateFinder(store, [], recognizer.features([image])).find_duplicates(
                trained_ids
            )
        ]
    registration = Recognizer.open(tile_bundle).register("lime", images)
    assert read_current_revision(tile_bundle).added_classes == 1
    assert [confusion.name for confusion in registration.confusions] == ["green"]


def test_images_move_between_classes_of_large_rule(tile_bundle):
    [confusion] = Recognizer.open(tile_bundle).register("gold", make_tiles("yellow", 4)).confusions
    assert (confusion.name, confusion.moved_images) == ("yellow", 4)
    assert "yellow" not in read_current_revision(tile_bundle).classes
