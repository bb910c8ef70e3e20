"""Validation, bounded state and invariants for arbitrary boxes."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgeosr.errors import InputError
from edgeosr.tracking.box_matching import BoxMatcher
from edgeosr.tracking.box_track import BoxTrack
from edgeosr.tracking.box_tracker import BoxTracker
from edgeosr.tracking.detections import create_detections
from edgeosr.tracking.item_voting import ItemCounter
from tests.tracking.synthetic_belts import (
    COLORS,
    HEIGHT,
    WIDTH,
    Replay,
    make_part,
    merge_boxes,
)

FRAME = np.random.default_rng(0).integers(256, size=(HEIGHT, WIDTH, 3), dtype=np.uint8)
BOXES = st.builds(
    lambda left, top, width, height: (left, top, left + width, top + height),
    st.floats(-40, WIDTH),
    st.floats(-40, HEIGHT),
    st.floats(0, 200),
    st.floats(0, 200),
)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((None, FRAME), "got NoneType"),
        (("boxes", FRAME), "got str"),
        (([[1, 2, 3, 4], [1, 2]], FRAME), "got list"),
        (([1, 2, 3, 4], FRAME), r"got shape \(4,\)"),
        (([[1, 2, 3, 4, 0.9]], FRAME), r"got shape \(1, 5\)"),
        (([[1, 2, np.nan, 4]], FRAME), r"got \[1.0, 2.0, nan, 4.0\]"),
        (([[50, 60, 20, 20]], FRAME), "left <= right"),
        (([], None), "frame must be a NumPy array"),
        (([], FRAME[..., 0]), r"got \(180, 320\) uint8"),
        (([], FRAME, 0), "elapsed_frames must be at least 1; got 0"),
    ],
)
def test_malformed_arguments_raise_and_keep_the_tracks(arguments, message):
    tracker = BoxTracker()
    tracker.update([[10, 10, 40, 40]], FRAME)
    with pytest.raises(InputError, match=message):
        tracker.update(*arguments)
    assert [track.age for track in tracker.tracks] == [1]


def test_boxes_without_area_in_the_frame_are_ignored():
    assert BoxTracker().update([[5, 5, 5, 20], [-30, 5, -10, 20]], FRAME) == []


def test_change_of_frame_size_starts_new_tracks():
    tracker, boxes = BoxTracker(), [[10, 10, 40, 40]]
    track_ids = [tracker.update(boxes, frame)[0].track_id for frame in (FRAME, FRAME, FRAME[:90])]
    assert track_ids == [1, 1, 2]


def test_track_survives_a_change_of_light():
    tracker = BoxTracker()
    for frame in [FRAME // 8] * 5 + [FRAME // 8 + 200] * 5:
        assert [track.track_id for track in tracker.update([[10, 10, 40, 40]], frame)] == [1]


def test_track_count_stays_bounded_on_an_endless_belt():
    tracker, counts = BoxTracker(), []
    for index in range(600):
        lefts = np.arange(-50, WIDTH, 50) + 15 * index % 50
        counts.append(len(tracker.update([(x, 60, x + 24, 84) for x in lefts], FRAME)))
    assert max(counts) <= 15


@given(st.lists(BOXES, min_size=1, max_size=5), st.lists(BOXES, max_size=5), st.floats(-50, 50))
def test_vectorised_similarity_equals_scalar_similarity(old_boxes, new_boxes, x):
    matcher = BoxMatcher(create_detections(old_boxes + new_boxes, FRAME), (WIDTH, HEIGHT))
    tracks = [BoxTrack.from_detection(0, d, (0, 0)) for d in create_detections(old_boxes, FRAME)]
    candidates = matcher.find_candidates(dict.fromkeys(tracks, (x, 3.0)), 0.0)
    assert len(candidates) == len(tracks) * len(matcher.detections)
    for similarity, track, index, shift in candidates:
        assert similarity == pytest.approx(matcher.compute_similarity(track, shift, index))


@given(st.integers(0, 10**6), st.integers(1, 6))
def test_events_of_a_chaotic_scene_are_consistent(seed, window_size):
    random = np.random.default_rng(seed)
    boxes = random.uniform((0, 0, 4, 4), (WIDTH, HEIGHT, 70, 70), (6, 4))
    colors, velocities = random.choice(list(COLORS), 6), np.zeros((6, 2))
    replay = Replay(ItemCounter(window_size, departures=True))
    for _ in range(12):
        if random.random() < 0.6:
            velocities = random.normal(0, 6, (random.choice([1, 6]), 2)) * random.integers(2)
        is_present, scene = random.random(6) < 0.8, []
        for _ in range(random.integers(1, 12)):
            boxes[:, :2] = (boxes[:, :2] + velocities + 60) % (WIDTH + 60, HEIGHT + 60) - 60
            scene.append([make_part(i, colors[i], *boxes[i]) for i in np.flatnonzero(is_present)])
        gap = random.integers(-30, 10)
        replay.play(scene, lambda index, true_boxes, gap=gap: merge_boxes(true_boxes, gap))
        random.choice([replay.close, replay.counter.invalidate_labels, list, list])()
    counts = Counter()
    for transition in replay.close().transitions:
        counts[transition.track_id, transition.event_type] += 1
        assert counts[transition.track_id, "arrived"] == 1
        assert counts[transition.track_id, "left"] <= 1
    for items in replay.items_by_frame.values():
        assert len({item.track_id for item in items}) == len(items)
        for item in items:
            assert 0 <= item.box[0] < item.box[2] <= WIDTH
            assert item.is_pending or counts[item.track_id, "arrived"]


@pytest.mark.parametrize("box", [(0, 179.99999999999997, 1, 181), (179.99999999999997, 0, 181, 1)])
def test_thin_box_at_the_border_is_sampled_inside_the_frame(box):
    assert len(create_detections([box], np.zeros((180, 180, 3), np.uint8))) == 1
