"""Registration, calibration, packs and updates on a bundle that locates items."""

import shutil

import numpy as np
import pytest

from edgeosr import InputError, Recognizer
from edgeosr.bundle.inbox import Inbox
from edgeosr.bundle.packs import write_pack
from edgeosr.bundle.store import open_store
from edgeosr.bundle.user_data import UserData
from edgeosr.imaging.codec import MAX_STORED_SIDE, decode_stored_crop, encode_image
from edgeosr.imaging.dataset_writer import save_images
from edgeosr.pipeline.discovery import register_crops
from edgeosr.recognition.augmentations import generate_rotation_variants
from edgeosr.recognition.item_views import limit_crop_size
from edgeosr.recognition.model_update import import_pack, update_bundle
from tests.tile_belts import SIDE, draw_tiles

PURPLE = "purple", 240, 110, SIDE
UNUSABLE_TILES = {
    "No item was found": [],
    "cut by the border": [("purple", -10, 40, SIDE), ("red", 200, 40, SIDE)],
    "not all alike": [PURPLE, ("cyan", 40, 40, SIDE)],
}


@pytest.fixture
def recognizer(locating_tile_bundle):
    with Recognizer.open(locating_tile_bundle) as opened_recognizer:
        yield opened_recognizer


def read_user_data(bundle):
    with open_store(bundle) as store:
        return UserData.from_store(store)


def test_register_stores_the_camera_crop_at_its_own_resolution(recognizer):
    frame = draw_tiles([("purple", 200, 60, 70)])
    [expected_crop] = recognizer.crop_boxes(frame, recognizer.predict_items(frame).boxes)
    assert len(expected_crop) > 2 * recognizer.manifest.preprocessing.size
    recognizer.register("purple", [frame])
    [crop] = read_user_data(recognizer.bundle).images["purple"]
    assert np.array_equal(decode_stored_crop(crop), expected_crop)
    predictions = recognizer.predict_items(draw_tiles([("purple", 20, 20, 70)], seed=1))
    assert list(predictions.label) == ["purple"]


def test_unusable_frames_are_left_out_and_counted(recognizer):
    frames = [*map(draw_tiles, UNUSABLE_TILES.values()), draw_tiles([PURPLE])]
    registration = recognizer.register("purple", frames)
    assert (registration.photos, registration.excluded_frames) == (1, 3)


@pytest.mark.parametrize("message", UNUSABLE_TILES)
def test_only_unusable_frames_are_an_error(recognizer, message):
    with pytest.raises(InputError, match=message):
        recognizer.register("purple", [draw_tiles(UNUSABLE_TILES[message])])
    assert "purple" not in recognizer.classes


def test_several_items_of_one_kind_are_all_registered(recognizer):
    frame = draw_tiles([PURPLE, ("purple", 40, 40, SIDE)])
    assert recognizer.register("purple", [frame]).photos == 2


@pytest.mark.parametrize("frames", [[], [None], [np.zeros((9, 9), np.uint8)]])
def test_missing_or_malformed_frames_are_rejected(recognizer, frames):
    for register in (recognizer.register, recognizer.register_crops):
        with pytest.raises(InputError, match=r"got none|A frame must be"):
            register("purple", frames)


def test_inbox_crops_are_not_cropped_again(recognizer):
    frame = draw_tiles([PURPLE])
    [crop] = recognizer.crop_boxes(frame, recognizer.predict_items(frame).boxes)
    jpeg, inbox = encode_image(crop, ".jpg"), Inbox(recognizer.bundle)
    inbox.add(jpeg, recognizer.features([crop])[0], recognizer.manifest.model_sha256, 0, 9)
    register_crops(recognizer, "purple", [entry.crop_id for entry in inbox.list_entries()])
    [stored_crop] = read_user_data(recognizer.bundle).images["purple"]
    assert np.array_equal(decode_stored_crop(stored_crop), decode_stored_crop(jpeg))


def test_calibrate_takes_item_crops_and_skips_ambiguous_images(recognizer, tmp_path, caplog):
    frames = [draw_tiles([("red", 20 + 50 * index, 30, SIDE)]) for index in range(3)]
    for index, frame in enumerate(frames):
        frame[frame[..., 2] > 200, 1] += 30 + 10 * index
    save_images([*frames, draw_tiles([PURPLE, ("red", 40, 40, SIDE)])], tmp_path / "site" / "red")
    recognizer.calibrate(tmp_path / "site")
    crops = list(map(decode_stored_crop, read_user_data(recognizer.bundle).site["red"]))
    assert 1 <= len(crops) <= 3
    assert all(SIDE <= len(crop) <= 2 * SIDE for crop in crops)
    assert "not all alike" in caplog.text


def test_pack_transfers_only_between_bundles_of_one_kind(recognizer, tile_bundle, tmp_path):
    other_bundle = shutil.copytree(recognizer.bundle, tmp_path / "other.bundle")
    recognizer.register("purple", [draw_tiles([PURPLE])])
    user_data = write_pack(recognizer.bundle, tmp_path / "items.pack", ["purple"])
    import_pack(other_bundle, tmp_path / "items.pack", lambda _: True)
    assert read_user_data(other_bundle).images["purple"] == user_data.images["purple"]
    with pytest.raises(InputError, match="contains crops of located items"):
        import_pack(tile_bundle, tmp_path / "items.pack", lambda _: True)
    write_pack(tile_bundle, tmp_path / "frames.pack")
    with pytest.raises(InputError, match="contains whole frames"):
        import_pack(other_bundle, tmp_path / "frames.pack", lambda _: True)


def test_update_refuses_images_of_the_other_kind(locating_tile_bundle, tile_bundle):
    for bundle, new_bundle, flag in (
        (tile_bundle, locating_tile_bundle, "--no-locate"),
        (locating_tile_bundle, tile_bundle, "--locate"),
    ):
        user_data = read_user_data(bundle)
        with pytest.raises(InputError, match=f"registered images of .*{flag}"):
            update_bundle(bundle, new_bundle)
        assert read_user_data(bundle) == user_data


def test_rotation_variants_keep_the_side_and_differ_between_equal_images():
    crop = draw_tiles([("red", 10, 10, SIDE)])[:64, :64]
    variants = [
        variant for index in range(5) for variant in generate_rotation_variants(crop, index, 5)
    ]
    assert {variant.shape for variant in variants} == {crop.shape}
    assert len({variant.tobytes() for variant in variants}) == len(variants)


def test_oversized_crop_is_reduced_to_the_stored_limit():
    assert limit_crop_size(np.zeros((5000, 50, 3), np.uint8)).shape[0] == MAX_STORED_SIDE
