"""Which views `ItemCounter` requests, what it shows, and its transitions other than arrivals."""

from functools import partial

import numpy as np
import pytest

from edgeosr.errors import InputError
from edgeosr.openset.predictions import Prediction
from edgeosr.tracking.item_voting import ItemCounter
from tests.tracking.synthetic_belts import (
    KNOWN_LABELS,
    WIDTH,
    Part,
    Replay,
    classify_view,
    make_belt,
    make_part,
    merge_boxes,
    render_frame,
)

RED, GREEN, YELLOW = (make_part(color, color, 100, 60) for color in ("red", "green", "yellow"))
ARM = Part("hand", "hand", (80, -1, 150, 120))
UNCLASSIFIED = Prediction("unknown", None, None, None)


def merge_always(index, boxes):
    return merge_boxes(boxes)


def make_classifier(scores):
    """Return a classifier whose successive results have `scores`; None is the empty scene."""
    iterator = iter(scores)

    def classify(view):
        if (score := next(iterator)) is None:
            return Prediction("empty", None, "red", 2.0), np.ones(1)
        state, label = ("known", "red") if score <= 1 else ("unknown", None)
        return Prediction(state, label, "red", score), np.ones(1)

    return classify


@pytest.mark.parametrize(
    ("scores", "expected_labels", "best_view_index"),
    [
        pytest.param([0.3], ["red"], 0, id="clearly known"),
        pytest.param([2.0], [None], 0, id="clearly unknown"),
        pytest.param([0.98, 0.95], ["red"], 1, id="two agree"),
        pytest.param([1.02, 0.93, 0.95], ["red"], 1, id="third decides for known"),
        pytest.param([0.98, 1.08, 1.05], [None], 0, id="third decides for unknown"),
        pytest.param([None, 0.3, 0.2], ["red"], 2, id="one empty view"),
        pytest.param([None, None], [], None, id="empty"),
    ],
)
def test_vote_uses_only_the_necessary_views(scores, expected_labels, best_view_index):
    replay = Replay(classify=make_classifier(scores)).play(make_belt([6] * 45, count=1))
    assert len(replay.views) == len(scores)
    assert all(0 < view.box[0] < view.box[2] < WIDTH for view in replay.views)
    assert replay.list_events() == [("arrived", label) for label in expected_labels]
    assert [item.prediction.label for item in replay.counter.items] == expected_labels
    for transition in replay.transitions:
        view = replay.views[best_view_index]
        assert (transition.box, transition.observation.frame_index) == (view.box, view.frame_index)


def test_item_is_unclassified_before_its_first_view():
    replay = Replay().play([[RED]] * 4)
    [item] = replay.counter.items
    assert (item.prediction, item.is_pending, item.box) == (UNCLASSIFIED, True, RED.box)
    [item] = replay.play([[RED]]).counter.items
    assert (item.prediction.label, item.is_pending) == ("red", False)


@pytest.mark.parametrize("window_size", [1, 2, 5, 20])
def test_arrival_takes_window_size_frames(window_size):
    replay = Replay(ItemCounter(window_size)).play([[RED]] * (window_size - 1))
    assert replay.transitions == []
    assert replay.play([[RED]]).list_events() == [("arrived", "red")]


def test_resting_item_is_classified_once_and_retains_no_frame():
    replay = Replay().play([[RED]] * 500)
    assert len(replay.views) == len(replay.transitions) == 1
    assert not any(state.vote or state.fallback_view for state in replay.counter._states.values())


def test_undecided_item_arrives_before_it_leaves():
    counter = ItemCounter(departures=True)
    replay = Replay(counter, make_classifier([0.95])).play(make_belt([50] * 14, count=1))
    assert replay.list_events() == [("arrived", "red"), ("left", "red")]


def test_each_counted_item_leaves_once():
    scene = make_belt([12] * 42 + [-12] * 22 + [12] * 70)
    replay = Replay(ItemCounter(departures=True)).play(scene)
    for track_id in {transition.track_id for transition in replay.transitions}:
        event_types = [t.event_type for t in replay.transitions if t.track_id == track_id]
        assert event_types == ["arrived", "left"]
    assert len(replay.transitions) == 24


def test_item_is_checked_again_after_an_occlusion():
    replay = Replay().play([[RED]] * 10 + [[RED, ARM]] * 30 + [[RED]] * 10, merge_always)
    assert replay.list_events() == [("arrived", "red")]
    assert [view.frame_index >= 40 for view in replay.views] == [False, True]
    assert [item.prediction.label for item in replay.counter.items] == ["red"]


@pytest.mark.parametrize(
    ("exchange", "new_part"),
    [
        pytest.param([[ARM]] * 10, GREEN, id="under a hand"),
        pytest.param([[]] * 6, GREEN, id="after a gap"),
        pytest.param([[ARM]] * 10, make_part("large", "green", 90, 50, 50, 50), id="larger"),
    ],
)
def test_replaced_item_is_a_new_arrival(exchange, new_part):
    scene = [[RED]] * 10 + exchange + [[new_part]] * 50
    replay = Replay(ItemCounter(departures=True)).play(scene)
    expected = [("arrived", "red"), ("left", "red"), ("arrived", "green")]
    assert sorted(replay.list_events()) == sorted(expected)
    assert len({transition.track_id for transition in replay.transitions}) == 2
    for index in range(10 + len(exchange), len(scene)):
        assert "red" not in [item.prediction.label for item in replay.items_by_frame[index]]


@pytest.mark.parametrize(("new_part", "arrival_count"), [(YELLOW, 1), (GREEN, 2)])
def test_unknown_item_is_replaced_only_by_one_of_another_color(new_part, arrival_count):
    def classify(view):
        return Prediction("unknown", None, "red", 3.0), np.eye(2)[int(view.frame_index > 10)]

    replay = Replay(classify=classify).play([[YELLOW]] * 10 + [[ARM]] * 10 + [[new_part]] * 30)
    assert replay.list_events() == [("arrived", None)] * arrival_count


def test_other_item_that_enters_where_one_left_is_a_new_arrival():
    lefts = [100] * 6 + list(range(100, -70, -10))
    scene = [[make_part(0, "red", left, 60)] for left in lefts]
    scene += [[make_part(1, "blue", left, 60)] for left in range(-20, 250, 8)]
    assert Replay().play(scene).close().list_events() == [("arrived", "red"), ("arrived", "blue")]


def test_label_is_withheld_from_the_first_frame_of_a_change_of_appearance():
    blue = make_part("blue", "blue", 100, 60)
    replay = Replay().play([[RED]] * 10 + [[blue]] * 40)
    for index in range(10, 50):
        assert "red" not in [item.prediction.label for item in replay.items_by_frame[index]]
    assert replay.list_events() == [("arrived", "red"), ("arrived", "blue")]


def test_item_that_turns_into_the_empty_scene_leaves():
    box = RED.visible_box
    replay = Replay(ItemCounter(departures=True)).play([[RED]] * 10 + [[]] * 60, lambda i, b: [box])
    assert replay.list_events() == [("arrived", "red"), ("left", "red")]
    assert replay.counter.items == []


def test_resting_item_whose_box_splits_is_one_item():
    halves = [(100, 60, 124, 71), (100, 73, 124, 84)]
    replay = Replay().play([[RED]] * 200, lambda i, b: halves if 100 <= i < 150 else b)
    assert replay.list_events() == [("arrived", "red")]


def test_touching_items_rest_in_one_jittering_box():
    random, scene = np.random.default_rng(0), [[RED, make_part("other", "green", 126, 60)]] * 1500

    def locate(index, boxes):
        boxes = merge_boxes(boxes, gap=3) if 20 <= index < 1450 else boxes
        return (boxes + random.uniform(-1, 1, (len(boxes), 4)))[random.random(len(boxes)) > 0.05]

    replay = Replay(ItemCounter(departures=True)).play(scene, locate)
    assert sorted(replay.list_events()) == [("arrived", "green"), ("arrived", "red")]


def test_teaching_changes_only_the_affected_item():
    scene = [[YELLOW, make_part("other", "red", 200, 60)]] * 10
    replay = Replay().play(scene)
    replay.classify = partial(classify_view, known_labels=(*KNOWN_LABELS, "yellow"))
    replay.counter.invalidate_labels()
    assert [item.prediction for item in replay.counter.items] == [UNCLASSIFIED] * 2
    events = replay.play(scene).list_events()
    assert events == [("arrived", None), ("arrived", "red"), ("changed", "yellow")]
    assert replay.transitions[2].track_id == replay.transitions[0].track_id


def test_close_decides_an_open_vote_once():
    replay = Replay().play([[RED]] * 3).close()
    assert replay.list_events() == [("arrived", "red")]
    assert len(replay.close().transitions) == 1


def test_resting_item_is_not_counted_again_after_a_fault():
    replay = Replay().play([[RED]] * 10).close().play([[RED]] * 10)
    assert replay.list_events() == [("arrived", "red")]
    assert len(replay.views) == 2


def test_item_counts_for_its_first_region_only():
    def find_region(box):
        x, y = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2
        if y < 50:
            return "first" if 100 <= x < 112 else "second" if x > 200 else None
        return "second" if y < 100 and x > 200 else None

    replay = Replay(ItemCounter(find_region=find_region)).play(make_belt([10] * 50, count=3))
    regions = {other.observation.label: other.region for other in replay.close().transitions}
    assert regions == {"red": "first", "green": "second"}
    assert len(replay.views) == len(replay.transitions) == 2


def test_results_must_match_the_requests():
    counter, frame = ItemCounter(1), render_frame([RED])
    requests = counter.request_views(frame, 0, 0.0, [RED.box])
    with pytest.raises(InputError, match="same length; got 1, 0 and 0"):
        counter.add_results(requests, [], [], 1.0)
    with pytest.raises(InputError, match="last call of request_views"):
        counter.add_results([], [], [], 1.0)
    with pytest.raises(InputError, match="before the next frame"):
        counter.request_views(frame, 1, 0.0, [RED.box])
