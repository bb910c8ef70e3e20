"""Selecting the views of located items from videos and cameras."""

import numpy as np
import pytest

from edgeosr import InputError, Recognizer
from edgeosr.cli.main import main
from edgeosr.imaging.dataset_writer import save_images
from edgeosr.imaging.regions import WHOLE_FRAME, Region
from edgeosr.imaging.segmentation import locate_items
from edgeosr.pipeline.item_capture import CaptureSelector
from edgeosr.pipeline.track_views import LocatingViewSelector
from edgeosr.recognition.changes import set_region
from edgeosr.tracking.locators import create_video_locator
from tests.helpers import write_video
from tests.tile_belts import SIDE, WIDTH, draw_tiles, render_tile_belt
from tests.tiles import COLOURS


@pytest.fixture
def model(locating_tile_bundle):
    with Recognizer.open(locating_tile_bundle) as recognizer:
        yield recognizer.model


def select_views(model, frames, region=WHOLE_FRAME, *, first_only=False):
    locator = create_video_locator(model)
    selector = LocatingViewSelector(model, 20, locator, region, first_only=first_only)
    for frame in frames:
        selector.add_frame(frame)
    return selector


def list_colors(crops):
    def find_color(pixel):
        return min(COLOURS, key=lambda name: np.abs(pixel - np.array(COLOURS[name])).sum())

    return {find_color(crop[len(crop) // 2, len(crop) // 2]) for crop in crops}


def test_recording_with_different_items_is_refused(model):
    selector = select_views(model, render_tile_belt(["purple", "cyan"]))
    with pytest.raises(InputError, match="2 different kinds"):
        selector.require_one_kind("belt.mp4")


def test_region_selects_its_lane(model):
    lower_lane = Region("lower", (0, 0.5, 1, 1))
    selector = select_views(model, render_tile_belt(["purple", "cyan"]), lower_lane)
    selector.require_one_kind("belt.mp4")
    assert list_colors(selector.frames) == {"cyan"}


def test_camera_stores_only_the_first_item(model):
    selector = select_views(model, render_tile_belt(["purple", "cyan", "red"]), first_only=True)
    assert list_colors(selector.frames) == {"purple"}
    assert selector.is_finished


def test_item_that_replaces_the_first_in_its_track_is_left_out(model):
    colors = ["purple"] * 12 + ["cyan"] * 12
    frames = [draw_tiles([(color, 60, 60, SIDE)], seed) for seed, color in enumerate(colors)]
    selector = select_views(model, frames, first_only=True)
    assert list_colors(selector.frames) == {"purple"}
    assert selector.excluded_count >= 10


def test_item_at_the_border_is_never_selected(model):
    frames = [draw_tiles([("purple", WIDTH - 20, 60, SIDE)], seed) for seed in range(25)]
    assert not select_views(model, frames).frames


def test_register_class_from_a_belt_video(locating_tile_bundle, tmp_path):
    video = write_video(tmp_path / "belt.avi", render_tile_belt(["purple"] * 3))
    argv = ["register-class", "purple", video, "--bundle", locating_tile_bundle, "--no-window"]
    assert not main(list(map(str, argv)))
    with Recognizer.open(locating_tile_bundle) as recognizer:
        frame = draw_tiles([("purple", 250, 20, SIDE)])
        assert list(recognizer.predict_items(frame).label) == ["purple"]


@pytest.mark.parametrize("locate", [None, True, False])
def test_capture_selects_whole_frames_by_a_small_off_center_item(locate):
    selector = CaptureSelector(10, locate)
    for seed, color in enumerate(["bare", "red", "bare", "green", "bare", "blue"]):
        selector.add_frame(draw_tiles([(color, 15, 20, SIDE)], seed))
    item_counts = [len(locate_items(frame)) for frame in selector.frames]
    assert len(item_counts) == 1 if locate is False else item_counts == [1, 1, 1]
    assert selector.frames[0].shape[1] == WIDTH


@pytest.mark.parametrize("is_video", [False, True])
def test_empty_learn_takes_whole_frames_despite_regions(locating_tile_bundle, tmp_path, is_video):
    frames = [draw_tiles([("purple", 10, 10, SIDE)], seed) for seed in range(6)]
    save_images(frames, tmp_path / "images")
    path = write_video(tmp_path / "empty.avi", frames) if is_video else tmp_path / "images"
    set_region(locating_tile_bundle, str(path), Region("right", (0.5, 0, 1, 1)))
    argv = ["empty", "learn", path, "--bundle", locating_tile_bundle, "--no-window"]
    assert not main(list(map(str, argv)))
    with Recognizer.open(locating_tile_bundle) as recognizer:
        assert recognizer.predict(frames[0]).state == "empty"
