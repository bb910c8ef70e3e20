from types import SimpleNamespace

import cv2
import numpy as np

from edgeosr import Source
from edgeosr.imaging.frame_selection import FrameSelector
from edgeosr.imaging.regions import WHOLE_FRAME
from edgeosr.video.frame_collection import collect_frames


def select_frames(frames, max_count):
    selector = FrameSelector(max_count)
    for frame in frames:
        selector.add_frame(frame)
    return selector.frames


def test_static_scene_yields_one_frame(frames):
    noise = np.random.default_rng(0).integers(0, 6, (20, *frames["nut"][0].shape), dtype=np.uint8)
    assert (
        len(select_frames([cv2.add(frames["nut"][0], frame_noise) for frame_noise in noise], 10))
        == 1
    )


def test_selection_is_independent_of_time_in_view(frames):
    part_frames = [frames[part][0] for part in ("nut", "bolt", "gear")]
    drifting_frames = [np.roll(part_frames[0], shift, axis=1) for shift in range(12)]
    selected_frames = select_frames(
        [*drifting_frames, part_frames[1], *drifting_frames, part_frames[2], *drifting_frames], 3
    )
    assert (
        sum(any(frame is part_frame for frame in selected_frames) for part_frame in part_frames[1:])
        == 2
    )


def test_blurred_and_black_frames_are_dropped(frames):
    sharp_frames = frames["bolt"][:5]
    blurred_frames = [cv2.GaussianBlur(frame, (0, 0), 5) for frame in frames["gear"][:3]]
    selected_frames = select_frames(
        [*blurred_frames, np.zeros_like(sharp_frames[0]), *sharp_frames], 20
    )
    assert [id(frame) for frame in selected_frames] == [id(frame) for frame in sharp_frames]


def test_window_shows_each_frame_during_selection(belt_video):
    shown_frames = []
    window = SimpleNamespace(is_redraw_due=True, is_closed=False, show=shown_frames.append)
    with Source(belt_video) as source:
        selected_frames = collect_frames(source, {WHOLE_FRAME: FrameSelector(2)}, "gear", 0, window)
    assert (len(selected_frames), len(shown_frames)) == (2, 20)
