import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import cv2
import numpy as np
import pytest

from edgeosr import EdgeOSRError, InputError, Recognizer, Region
from edgeosr.bundle.store import UNDO_STEPS
from edgeosr.bundle.transactions import read_current_revision
from edgeosr.imaging.image_files import list_images, read_image
from edgeosr.recognition.changes import (
    describe_next_undo,
    list_classes,
    remove_class,
    set_region,
    undo_change,
)
from tests.helpers import KNOWN_PARTS, make_jittered_frames, wait_until


@pytest.mark.parametrize("image_count", [1, 5])
@pytest.mark.slow
def test_registered_class_persists_and_leaves_network_unchanged(
    recognizer, bundle, frames, image_count
):
    assert not recognizer.predict_batch(frames["gear"]).known.any()
    model_bytes = (bundle / "model.onnx").read_bytes()
    registration = recognizer.register("gear", frames["gear"][:image_count])
    assert registration.photos == image_count
    assert (registration.is_new, registration.confusions) == (True, ())
    labels = Recognizer.open(bundle).predict_batch(frames["gear"][5:]).label
    assert np.mean(labels == "gear") >= (0.8 if image_count > 1 else 0.4)
    assert (bundle / "model.onnx").read_bytes() == model_bytes


@pytest.mark.slow
def test_open_recognizer_loads_external_registration(recognizer, bundle, frames):
    Recognizer.open(bundle).register("gear", frames["gear"])
    assert wait_until(lambda: recognizer.predict(frames["gear"][0]).label) == "gear"


def test_open_recognizer_survives_bundle_deletion(recognizer, bundle, frames, caplog):
    shutil.rmtree(bundle)
    wait_until(lambda: recognizer.predict(frames["nut"][0]) and "Continuing" in caplog.text)
    assert recognizer.predict(frames["nut"][0]).nearest == "nut"


@pytest.mark.slow
def test_removing_registered_class_restores_predictions(recognizer, bundle, frames):
    probe_frames = frames["gear"] + frames["nut"]
    expected = list(recognizer.predict_batch(probe_frames))
    recognizer.register("gear", frames["gear"])
    assert remove_class(bundle, " GEAR")[0] == "gear"
    assert list(Recognizer.open(bundle).predict_batch(probe_frames)) == expected


@pytest.mark.slow
def test_undo_restores_identical_predictions_after_every_kind_of_change(
    recognizer, frames, background_frames
):
    probe_frames = [frames["gear"][9], frames["nut"][9], frames["bolt"][9], background_frames[-1]]
    changes = {
        "register 'gear'": lambda: recognizer.register("gear", frames["gear"][:2]),
        "learn the empty state": lambda: recognizer.learn_empty(background_frames[:6]),
        "add 2 images to 'nut'": lambda: recognizer.register("nut", frames["nut"][:2]),
        "rename 'nut' to 'zinc nut'": lambda: recognizer.rename("nut", "zinc nut"),
        "remove 'bolt'": lambda: recognizer.remove("bolt"),
    }
    history = [list(recognizer.predict_batch(probe_frames))]
    for change in changes.values():
        change()
        history.append(list(recognizer.predict_batch(probe_frames)))
        assert history[-1] != history[-2]
    for description, expected in reversed(list(zip(changes, history, strict=False))):
        assert recognizer.undo() == description
        assert list(recognizer.predict_batch(probe_frames)) == expected
    with pytest.raises(InputError, match="no change left"):
        recognizer.undo()


def test_rename_preserves_scores_and_rejects_existing_name(recognizer, frames):
    expected = recognizer.predict(frames["nut"][0])
    recognizer.rename("nut", "Aaa")
    recognizer.rename("aaa", "AAA")
    assert recognizer.predict(frames["nut"][0]) == replace(expected, label="AAA", nearest="AAA")
    with pytest.raises(InputError, match="'bolt' already"):
        recognizer.rename("AAA", " Bolt")


@pytest.mark.slow
def test_removed_images_are_deleted_when_undo_history_expires(recognizer, bundle, frames):
    recognizer.register("gear", frames["gear"][:1])
    recognizer.remove("gear")
    assert b"IHDR" in (bundle / "classes.sqlite").read_bytes()
    for index in range(UNDO_STEPS):
        set_region(bundle, "0", Region(f"lane {index}", (0, 0, 1, 1)))
    assert b"IHDR" not in (bundle / "classes.sqlite").read_bytes()
    for _ in range(UNDO_STEPS):
        undo_change(bundle)
    assert (describe_next_undo(bundle), read_current_revision(bundle).regions) == (None, {})


def test_undo_with_stale_expected_change_is_rejected(recognizer, bundle):
    recognizer.rename("nut", "nuts")
    with pytest.raises(InputError, match="Nothing was undone"):
        undo_change(bundle, expected="register 'gear'")


@pytest.mark.slow
def test_near_duplicate_frames_produce_advice(recognizer, frames):
    registration = recognizer.register("gear", make_jittered_frames(frames["gear"][0], 10))
    assert "1 distinct view" in registration.advice
    assert recognizer.register("gear", frames["gear"]).advice is None


@pytest.mark.slow
def test_empty_state_matches_background_and_no_item(recognizer, frames, background_frames):
    assert recognizer.predict(background_frames[-1]).state == "unknown"
    with pytest.raises(InputError, match="shows 'nut'"):
        recognizer.learn_empty([background_frames[0], frames["nut"][0]])
    recognizer.learn_empty(background_frames[:5])
    assert recognizer.predict_batch(background_frames[5:]).empty.all()
    degraded_frames = [
        cv2.blur(background_frames[5], (9, 1)),
        cv2.convertScaleAbs(background_frames[6], alpha=0.6),
    ]
    assert recognizer.predict_batch(degraded_frames).empty.all()
    small_item_frame = background_frames[-1].copy()
    small_item_frame[160:200, 300:340] = cv2.resize(frames["gear"][0][60:300, 200:440], (40, 40))
    item_frames = [
        small_item_frame,
        *(frame for part_frames in frames.values() for frame in part_frames),
    ]
    assert not recognizer.predict_batch(item_frames).empty.any()
    assert recognizer.register("gear", [*background_frames[5:7], frames["gear"][0]]).photos == 1
    with pytest.raises(InputError, match="shows only the background"):
        recognizer.register("nothing", background_frames[5:])


def test_last_class_cannot_be_removed(bundle):
    remove_class(bundle, "bolt")
    remove_class(bundle, "nut")
    with pytest.raises(InputError, match="only class"):
        remove_class(bundle, "bracket")


@pytest.mark.slow
def test_equivalent_spelling_adds_to_same_class(recognizer, bundle, frames):
    recognizer.register("Zahnr\u00e4d", frames["gear"][:2])
    registration = recognizer.register(" zahnra\u0308d ", frames["gear"][2:5])
    assert (registration.name, registration.is_new) == ("Zahnr\u00e4d", False)
    assert {row.name: row.registered for row in list_classes(bundle)}["Zahnr\u00e4d"] == 5


@pytest.mark.slow
def test_conflicting_registration_requires_confirmation(recognizer, bundle, parts):
    nut_images = [read_image(path) for path in list_images(parts / "nut")]
    previews = []
    with pytest.raises(EdgeOSRError, match="unchanged"):
        recognizer.register(
            "also nut", nut_images, confirm=lambda preview: bool(previews.append(preview))
        )
    assert [confusion.name for confusion in previews[0].confusions] == ["nut"]
    assert Recognizer.open(bundle).classes == KNOWN_PARTS


@pytest.mark.slow
def test_pending_confirmation_does_not_block_readers(recognizer, bundle, parts):
    def read_during_confirmation(preview):
        with closing(sqlite3.connect(bundle / "classes.sqlite", timeout=0)) as database:
            return database.execute("SELECT COUNT(*) FROM revisions").fetchone() == (1,)

    nut_images = [read_image(path) for path in list_images(parts / "nut")]
    assert recognizer.register("also nut", nut_images, confirm=read_during_confirmation).confusions


@pytest.mark.slow
def test_concurrent_registrations_are_all_stored(bundle, frames):
    def register(index):
        Recognizer.open(bundle).register(f"gear {index}", [frames["gear"][index]])

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(register, range(3)))
    assert {"gear 0", "gear 1", "gear 2"} < set(Recognizer.open(bundle).classes)


@pytest.mark.parametrize("name", ["", "  ", "Unknown", "a\nb", "x" * 201])
def test_invalid_class_names_are_rejected(recognizer, frames, name):
    with pytest.raises(InputError):
        recognizer.register(name, frames["gear"][:1])


@pytest.mark.parametrize(
    ("invalid_frames", "message"), [([], "1 to 500"), ([np.zeros((9, 9, 3), np.uint8)], "black")]
)
def test_missing_or_black_frames_are_rejected(recognizer, invalid_frames, message):
    with pytest.raises(InputError, match=message):
        recognizer.register("gear", invalid_frames)


@pytest.mark.slow
def test_bundle_with_only_registered_classes_rejects_unknowns(recognizer, bundle, frames):
    recognizer.register("gear", frames["gear"])
    for part in KNOWN_PARTS:
        _, calibration = remove_class(bundle, part)
    assert not calibration.measured
    assert not Recognizer.open(bundle).predict_batch(frames["bolt"] + frames["bracket"]).known.any()
