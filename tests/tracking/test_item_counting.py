"""Each item gives one arrival with its own label, whatever the belt and the locator do."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.tracking.synthetic_belts import (
    HEIGHT,
    KNOWN_LABELS,
    WIDTH,
    Part,
    Replay,
    make_belt,
    make_part,
    merge_boxes,
)

IDENTICAL = {"lanes": (70,), "colors": ("red",)}


def keep_boxes(index, boxes):
    return boxes


def make_noisy_locator(seed, miss_rate=0.15, jitter=1.0):
    random = np.random.default_rng(seed)

    def locate(index, boxes):
        boxes = np.reshape(boxes, (-1, 4))[random.random(len(boxes)) >= miss_rate]
        is_inside = (boxes > 0) & (boxes < (WIDTH, HEIGHT) * 2)
        corners = boxes + is_inside * random.uniform(-jitter, jitter, boxes.shape)
        return random.permutation(np.sort(corners.reshape(-1, 2, 2), axis=1).reshape(-1, 4))

    return locate


def add_parts(scene, make_parts):
    return [[*parts, *make_parts(index)] for index, parts in enumerate(scene)]


def make_arm(index, start=40, hold=20, left=120, depth=160):
    """Return an arm that reaches down from the top border, stays for `hold` frames and leaves."""
    length = min(depth, 16 * (index - start), 16 * (start + hold + depth / 8 - index))
    return [Part("hand", "hand", (left, -1, left + 70, length))] if length > 0 else []


def make_pairs(speeds):
    return [
        [*parts, *(make_part(-1 - p.name, "blue", p.box[0] - 26, p.box[1] + 8) for p in parts)]
        for parts in make_belt(speeds, count=5, pitch=90, colors=("red", "green"))
    ]


def make_tray(frame_count):
    parts = [make_part(i, KNOWN_LABELS[i], 100 + 36 * i, 40 + 30 * i) for i in range(3)]
    return [parts] * frame_count


def merge_always(index, boxes):
    return merge_boxes(boxes)


def split_first_box(index, boxes):
    if not boxes or index % 16 < 13:
        return boxes
    left, top, right, bottom = boxes[0]
    middle = (top + bottom) / 2
    return [(left, top, right, middle - 1), (left, middle + 1, right, bottom), *boxes[1:]]


SCENARIOS = {
    "steady belt": (make_belt([6] * 140), keep_boxes),
    "flicker and jitter": (make_belt([6] * 140), make_noisy_locator(0)),
    "eight missed frames": (make_belt([6] * 140), lambda i, b: [] if 40 <= i < 48 else b),
    "shift larger than the item": (make_belt([36] * 26), keep_boxes),
    "one thin fast item": (make_belt([22] * 20, count=1, size=(8, 50)), keep_boxes),
    "identical parts": (make_belt([8] * 100, pitch=30, **IDENTICAL), make_noisy_locator(1)),
    "identical parts that move by most of their pitch": (
        make_belt([28] * 40, count=16, **IDENTICAL),
        keep_boxes,
    ),
    "stop": (make_belt([20] * 14 + [0] * 60 + [20] * 30), make_noisy_locator(2)),
    "indexing belt": (make_belt(([0] * 6 + [30] * 2) * 15, **IDENTICAL, pitch=45), keep_boxes),
    "indexing belt with flicker": (
        make_belt(([0] * 6 + [30] * 2) * 15, **IDENTICAL, pitch=45),
        make_noisy_locator(0, miss_rate=0.1),
    ),
    "reversal returns items that left": (
        make_belt([12] * 42 + [-12] * 22 + [12] * 50),
        make_noisy_locator(3, miss_rate=0.05),
    ),
    "one item reverses": (make_belt([20] * 12 + [-20] * 6 + [20] * 16, count=1), keep_boxes),
    "frames dropped without notice": (make_belt([12, 12, 12, 12, 36] * 11), keep_boxes),
    "lanes in opposite directions": (
        add_parts(
            make_belt([8] * 110, lanes=(20,)),
            lambda i: [make_part(-k, "blue", WIDTH + 50 * k - 14 * i, 100) for k in range(1, 9)],
        ),
        make_noisy_locator(4),
    ),
    "touching items merge and split": (
        make_pairs([5] * 160),
        lambda i, b: merge_boxes(b, gap=3) if i % 12 >= 8 else b,
    ),
    "merged items stop and reverse": (
        [parts[::5] for parts in make_pairs([8] * 22 + [0] * 60 + [-8] * 8 + [8] * 40)],
        lambda i, b: merge_boxes(b, gap=3) if 18 <= i < 95 else b,
    ),
    "one box splits briefly": (make_belt([6] * 140), split_first_box),
    "duplicate boxes": (make_belt([6] * 140), lambda i, b: b + b),
    "arm over a belt": (add_parts(make_belt([6] * 140), make_arm), merge_always),
    "arm that ends among the items": (
        add_parts(
            make_belt([6] * 190, count=30, pitch=24), lambda i: make_arm(i % 40, 0, 4, 120, 140)
        ),
        merge_always,
    ),
    "arm over a tray": (add_parts(make_tray(200), lambda i: make_arm(i, hold=100)), merge_always),
    "clutter at the border": (
        add_parts(make_belt([30] * 30), lambda i: [Part("hand", "hand", (90, 165, 150, 181))]),
        keep_boxes,
    ),
    "blips": (
        make_belt([6] * 140),
        lambda i, b: [*b, (200, 150, 220, 170)] if i % 30 < 3 else b,
    ),
    "never whole: at the side": (make_belt([8] * 70, count=3, lanes=(-8,)), keep_boxes),
    "never whole: longer than the frame": (
        make_belt([12] * 70, count=1, size=(400, 30)),
        keep_boxes,
    ),
    "run stops with items entering": (make_belt([4] * 45, count=5), keep_boxes),
}


def assert_one_arrival_each(replay):
    expected = {
        (part.name, part.color)
        for parts in replay.parts_by_frame
        for part in parts
        if part.color != "hand"
    }
    assert replay.count_arrivals() == Counter(expected)
    assert len({transition.track_id for transition in replay.transitions}) == len(expected)


@pytest.mark.parametrize(("scene", "locate"), SCENARIOS.values(), ids=SCENARIOS)
def test_each_item_arrives_once(scene, locate):
    replay = Replay().play(scene, locate).close()
    assert_one_arrival_each(replay)
    for frame_index, items in replay.items_by_frame.items():
        for item in items:
            is_inside = 0 < item.box[0] < item.box[2] < WIDTH
            if is_inside and not item.is_pending:
                assert item.prediction.label == replay.find_part(frame_index, item.box).color


def test_identical_parts_keep_their_tracks_across_reported_dropped_frames():
    scene = make_belt([10] * 85, **IDENTICAL)
    dropped_indices = {30, 31, 32, 40, 41, 50, 51, 52, 53, 54, 55}
    assert_one_arrival_each(Replay().play(scene, dropped_indices=dropped_indices).close())


def test_arm_alone_emits_no_event_even_if_the_run_stops():
    scene = [make_arm(index, start=0) for index in range(50)]
    assert Replay().play(scene).close().transitions == []
    assert Replay().play(scene[:20]).close().transitions == []
    assert Replay().play(scene[20:]).close().transitions == []


@given(
    segments=st.lists(st.tuples(st.integers(-14, 14), st.integers(4, 12)), max_size=4),
    seed=st.integers(0, 1000),
    is_transposed=st.booleans(),
)
def test_any_speed_profile_gives_one_arrival_each(segments, seed, is_transposed):
    speeds = [10] * 30 + [speed for speed, count in segments for _ in range(count)]
    # Items must stay in view, to show the motion of the belt.
    assume(np.abs(np.cumsum([0, *speeds[30:]])).max() <= 200)
    scene = make_belt(speeds + [10] * 85, count=16, pitch=35)
    if is_transposed:
        scene = [
            [make_part(p.name, p.color, p.box[1], HEIGHT - 24 - p.box[0] / 2) for p in parts]
            for parts in scene
        ]
    assert_one_arrival_each(Replay().play(scene, make_noisy_locator(seed, miss_rate=0.05)).close())
