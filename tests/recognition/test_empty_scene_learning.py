import numpy as np
import pytest

from edgeosr import InputError, Recognizer, Region, Source, watch
from edgeosr.bundle.packs import read_pack, write_pack
from edgeosr.bundle.transactions import read_current_revision
from edgeosr.recognition.changes import forget_background
from edgeosr.recognition.model_update import update_bundle
from tests.helpers import write_video
from tests.tile_belts import SIDE, draw_tiles

# Fixtures that stay in the view of two cameras. Without an empty scene they are unknown items.
FIRST_CAMERA, SECOND_CAMERA = [("purple", 20, 20, SIDE)], [("cyan", 250, 120, SIDE)]
ITEM = ("red", 140, 70, SIDE)


@pytest.fixture
def recognizer(locating_tile_bundle):
    with Recognizer.open(locating_tile_bundle) as opened_recognizer:
        yield opened_recognizer


def render_frames(tiles, frame_count=3):
    return [draw_tiles(tiles, seed) for seed in range(1, frame_count + 1)]


def predict_labels(recognizer, tiles):
    return sorted(recognizer.predict_items(draw_tiles(tiles)).label, key=str)


@pytest.mark.slow
def test_each_camera_uses_its_own_scene_until_undone_or_forgotten(recognizer):
    assert predict_labels(recognizer, [*FIRST_CAMERA, ITEM]) == [None, "red"]
    for camera in (FIRST_CAMERA, SECOND_CAMERA):
        recognizer.learn_empty(render_frames(camera))
    for camera in (FIRST_CAMERA, SECOND_CAMERA):
        assert predict_labels(recognizer, [*camera, ITEM]) == ["red"]
        assert recognizer.predict(draw_tiles(camera)).state == "empty"
    forget_background(recognizer.bundle)
    assert not read_current_revision(recognizer.bundle).has_empty_state
    recognizer.undo()
    recognizer.undo()
    assert len(recognizer.model.empty_scenes) == 1
    assert predict_labels(recognizer, [*FIRST_CAMERA, ITEM]) == ["red"]


@pytest.mark.slow
def test_scene_survives_update_and_pack(recognizer, original_locating_bundle, tmp_path):
    recognizer.learn_empty(render_frames(FIRST_CAMERA))
    scenes = recognizer.model.empty_scenes
    update_bundle(recognizer.bundle, original_locating_bundle)
    recognizer.reload()
    write_pack(recognizer.bundle, tmp_path / "a.pack")
    assert recognizer.model.empty_scenes == read_pack(tmp_path / "a.pack").empty_scenes == scenes


def test_loop_uses_scene_and_warns_for_another(recognizer, tmp_path, caplog):
    recognizer.learn_empty(render_frames(FIRST_CAMERA))
    frames = render_frames([*FIRST_CAMERA, ITEM], 10)
    with Source(write_video(tmp_path / "a.avi", frames)) as source:
        scenes = watch(recognizer, source)
        assert [event.label for scene in scenes for event in scene.events] == ["red"]
    assert "does not show" not in caplog.text
    with Source(write_video(tmp_path / "b.avi", [frames[0][:, :180]])) as source:
        list(watch(recognizer, source))
    assert "does not show the learned empty scene" in caplog.text


def test_passing_item_is_left_out(recognizer):
    result = recognizer.learn_empty([*render_frames([]), draw_tiles([ITEM])])
    assert (result.view_count, result.outlier_count) == (3, 1)
    assert predict_labels(recognizer, [ITEM]) == ["red"]


def test_motion_in_most_frames_is_reported(recognizer, caplog):
    recognizer.learn_empty(draw_tiles([("purple", left, 70, SIDE)]) for left in (20, 120, 220))
    assert "Something moves in 3 of 3 frames" in caplog.text


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        ([], "got none"),
        ([np.zeros((90, 160, 3), np.uint8)], "all black"),
        (render_frames([ITEM], 1), "shows 'red'"),
        ({Region("left", (0, 0, 0.5, 1)): render_frames([], 1)}, "whole frames"),
    ],
)
def test_invalid_frames_change_nothing(recognizer, frames, message):
    revision = read_current_revision(recognizer.bundle)
    with pytest.raises(InputError, match=message):
        recognizer.learn_empty(frames)
    assert read_current_revision(recognizer.bundle) == revision
