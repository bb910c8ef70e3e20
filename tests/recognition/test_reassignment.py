"""Registering images that another class has, and the confirmation that precedes it."""

import shutil
import sqlite3
from contextlib import closing

import cv2
import numpy as np
import pytest

from edgeosr import EdgeOSRError, Recognizer
from edgeosr.bundle.inbox import Inbox
from edgeosr.bundle.packs import write_pack
from edgeosr.bundle.transactions import read_current_revision
from edgeosr.imaging.codec import decode_stored_crop, encode_image
from edgeosr.imaging.image_files import list_images, read_image
from edgeosr.pipeline.discovery import register_crops
from edgeosr.recognition.changes import list_classes, rename_class
from edgeosr.recognition.model_update import import_pack, update_bundle
from edgeosr.recognition.registration.confusions import Confusion, describe_confusions
from tests.tiles import make_tiles


class RecordingConfirm:
    def __init__(self, result=True):
        self.result, self.previews = result, []

    def __call__(self, preview):
        self.previews.append(preview)
        return self.result


def reencode(frame, quality=70):
    return decode_stored_crop(encode_image(frame, ".jpg", jpeg_quality=quality))


def count_images(bundle):
    return {row.name: row.trained + row.registered for row in list_classes(bundle)}


@pytest.mark.parametrize(
    "transform",
    [np.copy, lambda frame: reencode(cv2.resize(frame, None, fx=0.75, fy=0.75), 60)],
    ids=["identical", "resized JPEG"],
)
@pytest.mark.slow
def test_same_images_move_to_the_second_class(recognizer, bundle, frames, transform):
    recognizer.register("A", frames["gear"][:6])
    expected, confirm = list(recognizer.predict_batch(frames["gear"][6:])), RecordingConfirm()
    result = recognizer.register("B", map(transform, frames["gear"][:6]), confirm=confirm)
    assert confirm.previews == [result]
    assert result.confusions == (Confusion("A", 0, "B", moved_images=6, is_removed=True),)
    assert "6 images of 'A' would be named 'B' and move" in result.describe_confusions()
    assert "A" not in recognizer.classes
    assert list(recognizer.predict_batch(frames["gear"][:6]).label) == ["B"] * 6
    recognizer.undo()
    assert list(recognizer.predict_batch(frames["gear"][6:])) == expected


@pytest.mark.slow
def test_only_repeated_images_move(recognizer, bundle, frames):
    recognizer.register("A", frames["gear"][:4])
    recognizer.register("B", frames["gear"][2:6])
    assert (count_images(bundle)["A"], count_images(bundle)["B"]) == (2, 4)


@pytest.mark.slow
def test_reencoded_trained_images_move_but_new_specimens_do_not(recognizer, bundle, parts, frames):
    result = recognizer.register("other nut", frames["nut"][:4])
    assert not any(confusion.moved_images for confusion in result.confusions)
    recognizer.undo()
    images = [reencode(read_image(path), 90) for path in list_images(parts / "nut")[:4]]
    recognizer.register("bad nut", images)
    assert count_images(bundle)["nut"] == 12


def test_moved_trained_images_stay_moved_after_update(tile_bundle, tmp_path):
    new_bundle = shutil.copytree(tile_bundle, tmp_path / "new")
    Recognizer.open(tile_bundle).register("lime", make_tiles("green", 16))
    assert "green" not in count_images(tile_bundle)
    update_bundle(tile_bundle, new_bundle)
    assert "green" not in count_images(tile_bundle)
    assert Recognizer.open(tile_bundle).predict(make_tiles("green", 1, seed=1)[0]).label == "lime"


def test_declining_the_move_writes_nothing(tile_bundle):
    original_files = {path.name: path.read_bytes() for path in tile_bundle.iterdir()}
    with pytest.raises(EdgeOSRError, match="unchanged"):
        Recognizer.open(tile_bundle).register(
            "gold", make_tiles("yellow", 4), confirm=RecordingConfirm(False)
        )
    assert {path.name: path.read_bytes() for path in tile_bundle.iterdir()} == original_files


def test_inbox_crops_move(tile_bundle):
    images, confirm = make_tiles("purple", 3), RecordingConfirm()
    with Recognizer.open(tile_bundle) as recognizer:
        for image, feature in zip(images, recognizer.features(images), strict=True):
            Inbox(tile_bundle).add(
                encode_image(image, ".jpg"), feature, recognizer.manifest.model_sha256, 0, 9
            )
        recognizer.register("A", images)
        register_crops(recognizer, "B", [1, 2, 3], confirm)
    assert [preview.confusions[0].moved_images for preview in confirm.previews] == [3]
    assert "A" not in count_images(tile_bundle)


def assert_unlocked(bundle):
    # The timeout outlasts a background reload, but not a lock that the calling thread holds.
    with closing(sqlite3.connect(bundle / "classes.sqlite", timeout=5)) as database:
        database.execute("BEGIN EXCLUSIVE")


def test_pack_images_move_after_confirmation_with_no_lock_held(tile_bundle, tmp_path):
    source, previews = shutil.copytree(tile_bundle, tmp_path / "source"), []
    Recognizer.open(tile_bundle).register("A", make_tiles("purple", 3))
    Recognizer.open(source).register("B", make_tiles("purple", 3))
    write_pack(source, tmp_path / "b.pack", ["B"])

    def confirm(confusions):
        assert_unlocked(tile_bundle)
        previews.append(describe_confusions(confusions))
        return True

    for _ in range(2):
        import_pack(tile_bundle, tmp_path / "b.pack", confirm)
    assert previews == [
        "Already stored: 3 images of 'A' would be named 'B' and move to that class, "
        "and 'A' would be removed."
    ]
    assert (count_images(tile_bundle).get("A"), count_images(tile_bundle)["B"]) == (None, 3)


@pytest.mark.parametrize(
    ("renamed", "expected_names"), [("red", ["yellow"]), ("yellow", ["yellow", "renamed"])]
)
def test_write_during_confirmation_is_kept_and_changed_outcome_is_reconfirmed(
    tile_bundle, renamed, expected_names
):
    names = []

    def confirm(preview):
        assert_unlocked(tile_bundle)
        if not names:
            rename_class(tile_bundle, renamed, "renamed")
        names.append(preview.confusions[0].name)
        return True

    result = Recognizer.open(tile_bundle).register("gold", make_tiles("yellow", 4), confirm=confirm)
    assert (names, result.confusions[0].name) == (expected_names, expected_names[-1])
    assert ("renamed" in read_current_revision(tile_bundle).classes) == (renamed == "red")


def test_images_that_become_unknown_trigger_confirmation(tile_bundle):
    images, confirm = make_tiles("purple", 6, seed=1), RecordingConfirm()
    test_images = make_tiles("purple", 30, seed=3)
    with Recognizer.open(tile_bundle) as recognizer:
        recognizer.register("A", images)
        assert recognizer.predict_batch(test_images).known.mean() > 0.9
        similar_images = [cv2.subtract(image, (0, 14, 0, 0)) for image in images]
        recognizer.register("B", similar_images, confirm=confirm)
        assert recognizer.predict_batch(test_images).known.mean() < 0.7
    [preview] = confirm.previews
    [confusion] = preview.confusions
    assert confusion.moved_images == 0
    assert confusion.share < 1 / 3 <= confusion.share + confusion.unknown_share
    assert "of 'A' would become unknown" in preview.describe_confusions()


@pytest.mark.slow
def test_second_name_for_a_small_class_asks_first(recognizer, frames):
    recognizer.register("gear", frames["gear"][:6])
    near_copies = [frame[8:-8, 8:-8] + 12 for frame in frames["gear"][:6]]
    for images in (near_copies, frames["gear"][5:]):
        with pytest.raises(EdgeOSRError, match="not registered"):
            recognizer.register("cog", images, confirm=lambda registration: False)
