import json
import platform
import threading
from contextlib import ExitStack

import numpy as np
import pytest

from edgeosr import (
    Callback,
    Discovery,
    InputError,
    ItemTotals,
    Recognizer,
    Region,
    Source,
    Steadiness,
    watch,
)
from edgeosr.bundle.inbox import Inbox
from edgeosr.imaging.codec import decode_stored_crop
from edgeosr.imaging.segmentation import locate_items
from edgeosr.pipeline.screen import render_scene
from edgeosr.pipeline.statistics import RunStatistics
from edgeosr.recognition.changes import set_region
from edgeosr.recognition.model import LoadedModel
from tests.helpers import write_video
from tests.tile_belts import (
    LOWER_LANE,
    SIDE,
    SPEED,
    UPPER_LANE,
    draw_tiles,
    render_tile_belt,
    set_locating,
)

COLORS = ["red", "green", "purple", "red", "blue"]
LABELS = ["red", "green", None, "red", "blue"]
TRAY = [("red", 40, UPPER_LANE, SIDE), ("green", 200, LOWER_LANE, SIDE + 10)]


@pytest.fixture
def recognizer(locating_tile_bundle):
    with Recognizer.open(locating_tile_bundle) as opened_recognizer:
        yield opened_recognizer


@pytest.fixture(scope="module")
def belt(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("belt") / "belt.avi", render_tile_belt(COLORS))


@pytest.fixture(scope="module")
def tray(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("tray") / "tray.avi", [draw_tiles(TRAY)] * 40)


def collect_scenes(recognizer, video, regions=(), after_frame=None, **options):
    """Run the loop, and call `after_frame[index]` after the scene of that frame."""
    scenes = []
    with Source(video, name="belt", regions=regions) as source:
        for scene in watch(recognizer, source, **options):
            scenes.append(scene)
            if change := (after_frame or {}).get(scene.frame.index):
                change()
                recognizer.reload()
    return scenes


def list_events(scenes):
    return [event for scene in scenes for event in scene.events]


def test_each_item_gives_one_event_with_its_box(recognizer, belt):
    events = list_events(collect_scenes(recognizer, belt))
    assert [(event.type, event.label) for event in events] == [("arrived", x) for x in LABELS]
    assert len({event.track_id for event in events}) == len(LABELS)
    left = events[0].frame * SPEED - SIDE
    assert events[0].box == pytest.approx((left, UPPER_LANE, left + SIDE, UPPER_LANE + SIDE), abs=3)
    record = json.loads(events[0].to_json())
    assert record["box"] == list(events[0].box)
    assert record["device"] == platform.node()
    assert record["revision"] == recognizer.model.revision_hash
    assert record["threshold"] == recognizer.calibration.threshold


def test_decision_describes_largest_item_or_empty(recognizer, belt, tray):
    [decision] = collect_scenes(recognizer, belt)[0].decisions
    assert (decision.prediction.state, decision.items) == ("empty", ())
    scenes = collect_scenes(recognizer, tray)
    assert scenes[3].decisions[0].is_pending
    [decision], [record] = scenes[-1].decisions, scenes[-1].to_json_records()
    assert [item.prediction.label for item in decision.items] == ["green", "red"]
    assert decision.prediction.label == record["label"] == "green"
    assert [" ".join(item) for item in record["items"]] == [
        "box state label nearest unknown_score track_id"
    ] * 2


def test_totals_count_items_by_class(recognizer, belt):
    statistics, totals = RunStatistics(), ItemTotals()
    for scene in collect_scenes(recognizer, belt, steadiness=Steadiness(departures=True)):
        statistics.add_scene(scene)
        totals.add_events(scene.events)
    assert statistics.get_totals() == totals.counts == {"red": 2, "green": 1, "blue": 1, None: 1}
    assert statistics.event_count == 2 * len(COLORS)
    assert statistics.count_recent_unknowns() == (1, len(COLORS))


@pytest.mark.slow
def test_custom_locator_works_with_any_bundle(tile_bundle, belt):
    def find_boxes(frame):
        return locate_items(frame) + np.array([-9, -9, 9, 9])

    with Recognizer.open(tile_bundle) as recognizer:
        events = list_events(collect_scenes(recognizer, belt, locator=find_boxes))
    assert [event.nearest for event in events if event.label] == ["red", "green", "red", "blå"]


@pytest.mark.parametrize("locator", ["detector", lambda _: [1, 2, 3], lambda _: None])
def test_invalid_locator_is_rejected(recognizer, tray, locator):
    with pytest.raises(InputError, match="locator"):
        collect_scenes(recognizer, tray, locator=locator)


def test_regions_limit_where_items_count(recognizer, belt):
    scenes = collect_scenes(recognizer, belt, [Region("lower", (0, 0.5, 1, 1))])
    events = [(event.region, event.label) for event in list_events(scenes)]
    assert events == [("lower", "green"), ("lower", "red")]
    assert max(len(scene.decisions[0].items) for scene in scenes) == 2


def test_new_region_does_not_count_item_again(recognizer, tray):
    def add_region():
        set_region(recognizer.bundle, "belt", Region("left", (0, 0, 0.5, 1)))

    scenes = collect_scenes(recognizer, tray, after_frame={15: add_region})
    assert len(list_events(scenes)) == 2
    [item] = scenes[-1].decisions[0].items
    assert (item.region, item.prediction.label) == ("left", "red")


def test_black_frames_are_fault_and_resting_items_are_not_counted_again(recognizer, tmp_path):
    frame = draw_tiles(TRAY)
    video = write_video(tmp_path / "a.avi", [frame] * 12 + [0 * frame] * 5 + [frame] * 12)
    scenes = collect_scenes(recognizer, video)
    events = list_events(scenes)
    assert [event.type for event in events] == ["arrived", "arrived", "fault", "recovered"]
    assert (events[2].track_id, events[2].box) == (None, None)
    assert scenes[14].to_json_records()[0]["state"] == "fault"
    assert scenes[-1].decisions[0].prediction.label == "green"
    assert render_scene(scenes[14], recognizer).any()


@pytest.mark.parametrize("stop_index", [6, 7])
def test_stop_emits_events_of_undecided_items_of_all_sources(recognizer, tray, stop_index):
    stop, events = threading.Event(), []
    with ExitStack() as stack:
        sources = [stack.enter_context(Source(tray, name=name)) for name in "ab"]
        output = stack.enter_context(Callback(events.append))
        frame_counts = dict.fromkeys("ab", 0)
        for scene in watch(recognizer, *sources, outputs=[output], stop=stop):
            frame_counts[scene.source.name] += bool(scene.decisions)
            if min(frame_counts.values()) >= 3 and sum(frame_counts.values()) > stop_index:
                stop.set()
    assert sorted((event.source, event.label) for event in events) == [
        (name, label) for name in "ab" for label in ("green", "red")
    ]


def test_views_of_several_items_share_one_batch(recognizer, tray, monkeypatch):
    batch_sizes, predict = [], LoadedModel.predict_with_features

    def record_batch(model, crops):
        batch_sizes.append(len(crops))
        return predict(model, crops)

    monkeypatch.setattr(LoadedModel, "predict_with_features", record_batch)
    collect_scenes(recognizer, tray)
    assert batch_sizes[0] == len(TRAY)
    assert len(batch_sizes) <= 3


def test_changed_class_moves_count_and_revision_never_repeats(recognizer, tray):
    changes = {10: lambda: recognizer.rename("red", "crimson")}
    first_hash = recognizer.model.revision_hash
    events = list_events(collect_scenes(recognizer, tray, after_frame=changes))
    [arrival] = (event for event in events if event.label == "red")
    assert [(event.type, event.track_id) for event in events[2:]] == [("changed", arrival.track_id)]
    totals = ItemTotals()
    totals.add_events(events)
    assert totals.counts == {"crimson": 1, "green": 1}
    recognizer.undo()
    assert recognizer.model.revision_hash == arrival.revision == first_hash
    recognizer.rename("red", "scarlet")
    assert len({first_hash, events[2].revision, recognizer.model.revision_hash}) == 3


def test_loop_follows_bundle_to_and_from_locating(recognizer, tray):
    changes = {
        3: lambda: set_locating(recognizer.bundle, locate=False),
        20: lambda: set_locating(recognizer.bundle),
    }
    scenes = collect_scenes(recognizer, tray, after_frame=changes)
    assert [scene.decisions[0].has_locator for scene in scenes] == (
        [True] * 4 + [False] * 17 + [True] * 19
    )
    assert sorted(event.label for event in scenes[4].events) == ["green", "red"]
    assert len(list_events(scenes)) == 2, "the center is empty, and resting items count once"
    assert scenes[-1].decisions[0].prediction.label == "green"


def test_inbox_gets_crop_of_unknown_item(recognizer, belt):
    with Discovery(recognizer) as discovery:
        collect_scenes(recognizer, belt, discovery=discovery)
    inbox = Inbox(recognizer.bundle)
    [jpeg] = inbox.read_jpegs([entry.crop_id for entry in inbox.list_entries()])
    diagonal = SIDE * 2**0.5
    assert diagonal < len(decode_stored_crop(jpeg)) < 1.3 * diagonal


def test_overlay_draws_each_box_on_copy_of_frame(recognizer, tray):
    scene = collect_scenes(recognizer, tray)[-1]
    original_pixels = scene.frame.pixels.copy()
    image = render_scene(scene, recognizer)
    np.testing.assert_array_equal(scene.frame.pixels, original_pixels)
    scale = len(image) / len(original_pixels)
    for item in scene.decisions[0].items:
        left, top, _, bottom = (round(scale * edge) for edge in item.box)
        assert image[(top + bottom) // 2, left].tolist() == [140, 225, 90]
