"""Location and measurement of items in still images."""

import cv2
import numpy as np
import pytest

from edgeosr.errors import InputError
from edgeosr.imaging.segmentation import BackgroundModel, locate_items, segment_items
from tests.surfaces import (
    BLACK,
    GREEN,
    HEIGHT,
    RED,
    STEEL,
    WHITE,
    WIDTH,
    YELLOW,
    assert_boxes_match,
    draw_disc,
    draw_rod,
    expose_scene,
    make_belt,
)

each_belt_color = pytest.mark.parametrize(
    "color", [GREEN, WHITE, BLACK], ids=["green", "white", "black"]
)


@each_belt_color
def test_empty_belt_has_no_boxes(color):
    assert_boxes_match(locate_items(expose_scene(make_belt(color))), [])


@pytest.mark.parametrize("shape", [(1, 1, 3), (1, 300, 3), (300, 2, 3), (7, 7), (90, 160, 1)])
@pytest.mark.parametrize("level", [0, 255])
def test_uniform_image_has_no_items(shape, level):
    items = segment_items(np.full(shape, level, np.uint8))
    assert len(items) == 0
    assert items.boxes.shape == (0, 4)


@each_belt_color
@pytest.mark.parametrize("position", [(20, 30), (240, 135), (455, 240)])
def test_small_item_is_found_anywhere_without_its_shadow(color, position):
    scene = make_belt(color)
    expected = draw_disc(scene, *position, 8)
    assert_boxes_match(locate_items(expose_scene(scene)), [expected])


def test_grey_item_as_dark_as_a_shadow_is_found():
    scene = make_belt(WHITE)
    expected = draw_rod(scene, (200, 120), 80, 30, 20, color=(145, 145, 145))
    assert_boxes_match(locate_items(expose_scene(scene)), [expected])


def test_item_that_fills_the_image_is_one_box():
    image = cv2.circle(np.full((100, 100, 3), 255, np.uint8), (50, 50), 51, RED, -1)
    assert_boxes_match(locate_items(image), [[0, 0, 100, 100]])


def test_touching_items_are_separated():
    scene = make_belt()
    expected = [draw_disc(scene, 200, 130, 30), draw_disc(scene, 252, 130, 23)]
    expected.append(draw_disc(scene, 200, 184, 25, YELLOW))
    assert_boxes_match(locate_items(expose_scene(scene)), expected)


def test_spanner_is_not_split_at_its_handle():
    scene = make_belt()
    draw_rod(scene, (240, 130), 160, 12, 0)
    for x in (160, 320):
        cv2.circle(scene, (x, 130), 22, STEEL, -1)
    assert_boxes_match(locate_items(expose_scene(scene)), [[138, 108, 343, 153]])


@pytest.mark.parametrize(("length", "angle"), [(420, 0), (400, 25), (225, 90)])
def test_long_thin_item_is_one_whole_box(length, angle):
    scene = make_belt()
    expected = draw_rod(scene, (240, 135), length, 4, angle)
    assert_boxes_match(locate_items(expose_scene(scene)), [expected])


def test_items_in_a_tray_are_found_instead_of_the_tray():
    scene = np.full((HEIGHT, WIDTH, 3), 200, np.float32)
    scene[40:230, 70:410] = (150, 80, 30)
    expected = [draw_disc(scene, 150, 120, 20), draw_disc(scene, 300, 160, 15, YELLOW)]
    assert_boxes_match(locate_items(expose_scene(scene)), expected)


def test_item_in_front_of_wall_and_belt_is_one_box():
    scene = make_belt(BLACK)
    scene[:160], scene[160:168] = WHITE, 5
    expected = draw_disc(scene, 300, 160, 35)
    assert_boxes_match(locate_items(expose_scene(scene)), [expected])


@pytest.mark.parametrize("angle", [0, 30, 45, 100])
def test_size_is_in_source_pixels_at_any_angle(angle):
    scene = cv2.resize(make_belt(), (1920, 1080))
    draw_rod(scene, (900, 500), 400, 120, angle)
    items = segment_items(expose_scene(scene))
    np.testing.assert_allclose(items.areas, [400 * 120], rtol=0.05)
    np.testing.assert_allclose(items.lengths, [np.hypot(400, 120)], rtol=0.03)
    np.testing.assert_allclose(items.widths, [120], rtol=0.07)


def test_masks_cover_their_items_in_descending_order_of_area():
    scene = make_belt()
    draw_disc(scene, 100, 100, 15)
    draw_disc(scene, 300, 150, 40)
    frame = expose_scene(scene)
    items = segment_items(frame)
    np.testing.assert_array_equal(items.boxes, locate_items(frame))
    np.testing.assert_allclose(items.areas, np.pi * np.array([40, 15]) ** 2, rtol=0.05)
    for (left, top, right, bottom), mask in zip(items.boxes.astype(int), items.masks, strict=True):
        assert (frame[top:bottom, left:right][mask][:, 2] > 150).mean() > 0.97


@pytest.mark.parametrize(
    "frame",
    [None, np.zeros((9, 9, 3)), np.zeros((0, 9, 3), np.uint8), np.zeros((9, 9, 4), np.uint8)],
    ids=["none", "float", "empty", "four_channels"],
)
def test_invalid_frame_is_rejected(frame):
    with pytest.raises(InputError, match="frame must be"):
        locate_items(frame)


def make_belt_with_sensor(offset):
    scene = make_belt(offset=offset)
    scene[40:70, 60:110] = STEEL
    return scene


@pytest.fixture(scope="module")
def background():
    return BackgroundModel.fit(
        expose_scene(make_belt_with_sensor(37 * index), 0.9 + 0.04 * index, seed=index)
        for index in range(6)
    )


@pytest.mark.parametrize("gain", [0.6, 1.0, 1.3])
def test_background_hides_a_fixture_at_any_exposure(background, gain):
    scene = make_belt_with_sensor(301)
    expected = draw_disc(scene, 300, 150, 20)
    frame = expose_scene(scene, gain)
    assert len(locate_items(frame)) == 2
    assert_boxes_match(locate_items(frame, background), [expected])


@pytest.mark.parametrize("width", [WIDTH, 300], ids=["same_aspect", "other_aspect"])
def test_background_of_another_scene_is_ignored(background, width):
    scene = make_belt(WHITE)[:, :width].copy()
    expected = draw_disc(scene, 200, 150, 20)
    assert_boxes_match(locate_items(expose_scene(scene), background), [expected])


def test_background_round_trips_through_npz(background, tmp_path):
    np.savez(tmp_path / "background.npz", **background.to_arrays())
    with np.load(tmp_path / "background.npz", allow_pickle=False) as arrays:
        restored = BackgroundModel.from_arrays(arrays)
    np.testing.assert_array_equal(restored.mean, background.mean)
    np.testing.assert_array_equal(restored.sigma, background.sigma)


@pytest.mark.parametrize(
    ("sigma", "message"),
    [
        (None, "lack the keys"),
        (np.zeros((4, 5, 2), np.float16), "shape"),
        (np.full((4, 4, 2), np.nan, np.float16), "finite"),
    ],
    ids=["missing", "other_shape", "nan"],
)
def test_invalid_background_arrays_are_rejected(sigma, message):
    arrays = {"mean": np.zeros((4, 4, 3), np.uint8)} | ({} if sigma is None else {"sigma": sigma})
    with pytest.raises(InputError, match=message):
        BackgroundModel.from_arrays(arrays)


@pytest.mark.parametrize(
    ("shapes", "message"), [([], "at least one"), ([(40, 40), (40, 80)], "aspect ratio")]
)
def test_fit_rejects_invalid_frames(shapes, message):
    with pytest.raises(InputError, match=message):
        BackgroundModel.fit(np.zeros(shape, np.uint8) for shape in shapes)
