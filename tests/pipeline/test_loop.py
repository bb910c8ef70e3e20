from itertools import islice

import cv2
import numpy as np
import pytest

from edgeosr import Callback, Discovery, InputError, Recognizer, Region, Source, watch
from edgeosr.bundle.inbox import Inbox
from edgeosr.demo.conveyor import Conveyor
from edgeosr.pipeline.discovery import list_inbox_groups, register_crops
from edgeosr.recognition.changes import set_region
from tests.helpers import MjpegServer, make_jittered_frames, write_video

LANES = Region("left", (0, 0, 0.5, 1)), Region("right", (0.5, 0, 1, 1))


def collect_events(recognizer, *sources, **options):
    return [event for scene in watch(recognizer, *sources, **options) for event in scene.events]


def write_belt_video(path, items, background_frames):
    return write_video(
        path,
        [
            frame
            for item in items
            for frame in (*make_jittered_frames(item, 5), *background_frames[-2:])
        ],
    )


def test_each_region_and_source_has_its_own_events(recognizer, frames, belt_video, tmp_path):
    shelf = np.hstack([frames[part][0][:, 140:500] for part in ("nut", "gear")])
    video, received_events = write_video(tmp_path / "shelf.avi", make_jittered_frames(shelf, 6)), []
    with (
        Source(video, name="shelf", regions=LANES) as first,
        Source(belt_video, name="belt") as second,
        Callback(received_events.append) as output,
    ):
        events = collect_events(recognizer, first, second, outputs=[output])
    assert received_events == events
    assert sorted(
        (event.source, event.region, event.type, event.label or "?") for event in events
    ) == [
        ("belt", "center", "arrived", "bolt"),
        ("belt", "center", "changed", "?"),
        ("shelf", "left", "arrived", "nut"),
        ("shelf", "right", "arrived", "?"),
    ]


@pytest.mark.slow
def test_running_loop_loads_new_class_and_region(recognizer, bundle, frames):
    with (
        MjpegServer(make_jittered_frames(frames["gear"][0], 7)) as camera,
        Source(camera.url, name="cam") as source,
    ):
        scenes = islice(watch(recognizer, source), 1500)
        events = (event for scene in scenes for event in scene.events)
        assert next(events).state == "unknown"
        Recognizer.open(bundle).register("gear", frames["gear"][:4])
        assert (next(events).label) == "gear"
        set_region(bundle, "cam", LANES[0])
        assert any(scene.decisions[0].region.name == "left" for scene in scenes)


@pytest.mark.slow
def test_saving_region_does_not_repeat_event(recognizer, bundle, frames, tmp_path):
    video = write_video(
        tmp_path / "a.avi",
        make_jittered_frames(frames["nut"][0], 40) + make_jittered_frames(frames["bolt"][0], 8),
    )
    boxes, events = {9: (0.2, 0, 0.8, 1), 24: (0.22, 0.03, 0.8, 1)}, []
    with Source(video, name="belt") as source:
        for scene in watch(recognizer, source):
            events += [(event.region, event.label) for event in scene.events]
            if box := boxes.get(scene.frame.index):
                set_region(bundle, "belt", Region("lane", box))
                recognizer.reload()
    assert events == [("center", "nut"), ("lane", "bolt")]


@pytest.mark.slow
def test_region_added_after_empty_learn_emits_no_false_event(
    recognizer, background_frames, tmp_path, caplog
):
    recognizer.learn_empty(background_frames[:6])
    video = write_video(
        tmp_path / "a.avi",
        [copy for frame in background_frames[6:9] for copy in make_jittered_frames(frame, 20)],
    )
    corner = Region("corner", (0, 0, 0.12, 0.2))
    with Source(video, regions=[corner]) as source:
        scenes = list(watch(recognizer, source))
    assert {scene.decisions[0].raw.state for scene in scenes} == {"unknown"}
    assert not any(scene.events for scene in scenes)
    assert scenes[-1].decisions[0].needs_background
    assert "empty learn" in caplog.text


@pytest.mark.slow
def test_unlearned_region_that_is_seen_empty_loses_no_event(
    recognizer, frames, background_frames, tmp_path
):
    region = Region("lane", (0.1, 0, 0.7, 1))
    recognizer.learn_empty(region.crop_frame(frame) for frame in background_frames[:6])
    video = write_belt_video(tmp_path / "belt.avi", frames["gear"][:3], background_frames)
    with Source(video, regions=[region]) as source:
        assert [event.state for event in collect_events(recognizer, source)] == ["unknown"] * 3


@pytest.mark.slow
def test_indexing_belt_emits_one_event_for_each_part(recognizer, tmp_path):
    parts = ["bolt", "gear", "gear", "nut", "nut", "gear"]
    frames, resting_parts = zip(*Conveyor(seed=1).render_video(parts), strict=True)
    with Source(write_video(tmp_path / "belt.mp4", frames)) as source:
        scenes = list(watch(recognizer, source))
    expected = [None if part == "gear" else part for part in parts]
    assert [event.label for scene in scenes for event in scene.events] == expected
    gear_scenes = [
        scene for scene, part in zip(scenes, resting_parts, strict=True) if part == "gear"
    ]
    assert {scene.decisions[0].prediction.state for scene in gear_scenes} == {"unknown"}


def test_duplicate_source_names_are_rejected(recognizer, belt_video):
    with Source(belt_video) as first, Source(belt_video) as second, pytest.raises(InputError):
        next(watch(recognizer, first, second))


def test_no_frame_is_stored_by_default(recognizer, bundle, belt_video):
    original_files = {path: path.read_bytes() for path in bundle.iterdir()}
    with Source(belt_video) as source:
        assert collect_events(recognizer, source)[-1].state == "unknown"
    assert list_inbox_groups(recognizer) == []
    assert {path: path.read_bytes() for path in bundle.iterdir()} == original_files


@pytest.mark.slow
def test_inbox_groups_unknown_items_and_group_becomes_class(
    recognizer, frames, background_frames, tmp_path
):
    recognizer.learn_empty(background_frames[:6])
    gears, ball = (
        frames["gear"][:5],
        cv2.circle(background_frames[7].copy(), (320, 180), 90, (30, 30, 220), -1),
    )
    video = write_belt_video(
        tmp_path / "belt.avi", [*gears, frames["nut"][0], gears[0], ball], background_frames
    )
    with Source(video) as source, Discovery(recognizer) as discovery:
        assert len(collect_events(recognizer, source, discovery=discovery)) == 8
    groups = list_inbox_groups(recognizer)
    assert [len(crop_ids) > 1 for crop_ids in groups] == [True, False]
    assert groups[1] == [groups[0][-1] + 1] <= [6], "neither the known nut nor the same gear again"
    register_crops(recognizer, "gear", groups[0])
    assert recognizer.predict(frames["gear"][9]).label == "gear"
    assert list_inbox_groups(recognizer) == groups[1:]
    recognizer.undo()
    assert list_inbox_groups(recognizer) == groups


def test_full_inbox_evicts_oldest_crops(recognizer, bundle):
    with Discovery(recognizer, size=3) as discovery:
        for feature in np.eye(5, 512, dtype=np.float32):
            discovery.submit_crop(np.zeros((8, 8, 3), np.uint8), feature, recognizer.model)
    assert [entry.crop_id for entry in Inbox(bundle).list_entries()] == [3, 4, 5]
