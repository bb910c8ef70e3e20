"""Location of items in the successive frames of a fixed camera."""

import os
from pathlib import Path

import cv2
import numpy as np
import pytest

from edgeosr.imaging.segmentation import BackgroundModel
from edgeosr.tracking.video_locator import VideoLocator
from tests.surfaces import (
    BLACK,
    STEEL,
    WHITE,
    WIDTH,
    assert_boxes_match,
    draw_disc,
    expose_scene,
    make_belt,
)


def test_items_are_found_on_a_moving_belt_that_is_never_empty():
    locator = VideoLocator()
    for offset in range(0, 400, 10):
        scene = make_belt(offset=offset)
        centers = [(40 + (offset + 100 * i) % 400, 60 + 50 * i) for i in range(4)]
        expected = [draw_disc(scene, x, y, 20) for x, y in centers]
        assert_boxes_match(locator(expose_scene(scene, seed=offset)), expected)


def test_item_cut_by_the_border_has_its_visible_box():
    locator, scene = VideoLocator(), make_belt()
    locator(expose_scene(scene))
    draw_disc(scene, 0, 130, 30)
    assert_boxes_match(locator(expose_scene(scene)), [[0, 100, 31, 161]])


def test_resting_item_outlasts_uneven_light_change_and_leaves_no_ghost():
    locator, scene = VideoLocator(), make_belt()
    expected = draw_disc(scene, 380, 130, 30)
    for progress in np.linspace(0, 1, 40):
        gain = 1 + progress * np.linspace(-0.4, 0.5, WIDTH)
        frame = expose_scene(scene, gain)
        for _ in range(25):
            boxes = locator(frame)
        assert_boxes_match(boxes, [expected])
    assert_boxes_match(locator(expose_scene(make_belt(), gain)), [])


def test_belt_that_restarts_after_a_stop_has_no_boxes():
    locator, frame = VideoLocator(), expose_scene(make_belt(BLACK))
    for _ in range(200):
        locator(frame)
    assert_boxes_match(locator(expose_scene(make_belt(BLACK, offset=90))), [])


def test_periodic_seams_do_not_bias_the_exposure():
    locator = VideoLocator()
    for offset in range(30):
        scene = make_belt()
        scene[12:-12, (np.arange(WIDTH) - offset) % 30 < 3] *= 0.75
        expected = draw_disc(scene, 200, 130, 25)
        assert_boxes_match(locator(expose_scene(scene)), [expected])


def test_exposure_step_keeps_the_boxes():
    locator, scene = VideoLocator(), make_belt()
    expected = draw_disc(scene, 200, 130, 25)
    for gain in (1.0, 0.6, 1.4):
        assert_boxes_match(locator(expose_scene(scene, gain)), [expected])


@pytest.mark.parametrize("first_scene", ["dark", "other_view", "other_size"])
def test_locator_recovers_from_a_scene_change(first_scene):
    first_frame = {
        "dark": expose_scene(make_belt(), gain=0.0),
        "other_view": cv2.resize(
            np.random.default_rng(0).integers(30, 220, (1, 3, 3), np.uint8),
            (WIDTH, len(make_belt())),
            interpolation=cv2.INTER_NEAREST,
        ),
        "other_size": expose_scene(make_belt())[:100, :100],
    }[first_scene]
    locator, scene = VideoLocator(), make_belt(WHITE)
    locator(first_frame)
    expected = draw_disc(scene, 200, 130, 25)
    frame = expose_scene(scene)
    assert_boxes_match([locator(frame) for _ in range(12)][-1], [expected])


def test_learned_background_hides_a_fixture():
    scene = make_belt()
    scene[40:70, 60:110] = STEEL
    locator = VideoLocator(BackgroundModel.fit([expose_scene(scene)]))
    expected = draw_disc(scene, 300, 150, 20)
    assert_boxes_match(locator(expose_scene(scene, gain=0.8)), [expected])


def locate_in_clip(name, frame_count):
    """Return the boxes of the first frames of a clip of the data set."""
    path = Path(os.environ.get("EDGEOSR_DATA", "")) / "clips" / name
    if "EDGEOSR_DATA" not in os.environ or not path.exists():
        pytest.skip(f"EDGEOSR_DATA does not contain clips/{name}")
    capture, locator = cv2.VideoCapture(str(path)), VideoLocator()
    boxes = [locator(capture.read()[1]) for _ in range(frame_count)]
    capture.release()
    return boxes


@pytest.mark.parametrize(
    ("name", "frame_count", "expected_count"),
    [("fruit-and-vegetable-detection.gif", 101, 4), ("bolt-multi-size-detection.gif", 37, 1)],
)
def test_each_item_of_a_real_belt_crosses_the_center_once(name, frame_count, expected_count):
    counts = [
        np.count_nonzero((boxes[:, 0] < 240) & (boxes[:, 2] > 220))
        for boxes in locate_in_clip(name, frame_count)
    ]
    # A tracker ignores an error that lasts one frame.
    counts = np.median([counts[:-2], counts[1:-1], counts[2:]], axis=0)
    assert np.maximum(np.diff(counts, prepend=0), 0).sum() == expected_count


def test_real_bottles_are_found_from_the_first_frame():
    assert {len(boxes) for boxes in locate_in_clip("bottle-detection.mp4", 100)} == {3}
