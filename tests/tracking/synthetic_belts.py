"""Rectangular items on a synthetic belt, a faulty locator, and a classifier that reads colours."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from edgeosr.openset.predictions import Prediction
from edgeosr.tracking.item_voting import ItemCounter

WIDTH, HEIGHT = 320, 180
THRESHOLD = 1.0
COLORS = {
    "red": (40, 40, 220),
    "green": (40, 200, 40),
    "blue": (220, 60, 40),
    "yellow": (40, 220, 220),
    "hand": (140, 160, 200),
    "belt": (0, 0, 0),
}
KNOWN_LABELS = ("red", "green", "blue")


@dataclass(frozen=True)
class Part:
    """One object in one frame. `name` identifies it across frames."""

    name: object
    color: str
    box: tuple[float, float, float, float]

    @property
    def visible_box(self):
        return tuple(np.clip(self.box, 0, (WIDTH, HEIGHT) * 2).round().astype(int).tolist())

    @property
    def is_visible(self):
        left, top, right, bottom = self.visible_box
        return right > left and bottom > top


def make_part(name, color, left, top, width=24, height=24):
    return Part(name, color, (left, top, left + width, top + height))


def make_belt(speeds, count=12, pitch=40, lanes=(20, 70, 120), colors=KNOWN_LABELS, size=(24, 24)):
    """Return the parts of each frame, for a belt that starts empty and advances by `speeds`."""
    return [
        [
            make_part(
                index,
                colors[index % len(colors)],
                offset - size[0] - pitch * index,
                lanes[index % len(lanes)],
                *size,
            )
            for index in range(count)
        ]
        for offset in np.cumsum([0, *speeds])
    ]


def render_frame(parts):
    frame = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    for part in parts:
        left, top, right, bottom = part.visible_box
        frame[top:bottom, left:right] = COLORS[part.color]
    return frame


def merge_boxes(boxes, gap=0):
    """Replace boxes that are at most `gap` apart by their union, as background subtraction does."""
    merged = []
    for box in map(np.array, boxes):
        while close := [
            index
            for index, other in enumerate(merged)
            if (np.maximum(box[:2], other[:2]) - np.minimum(box[2:], other[2:])).max() <= gap
        ]:
            other = merged.pop(close[0])
            box = np.r_[np.minimum(box[:2], other[:2]), np.maximum(box[2:], other[2:])]
        merged.append(box)
    return merged


def classify_view(view, known_labels=KNOWN_LABELS):
    """Return the prediction and feature of the most frequent colour; unknown if it is mixed."""
    left, top, right, bottom = view.box
    pixels = view.frame[top:bottom, left:right].reshape(-1, 1, 3)
    fractions = (pixels == list(COLORS.values())).all(axis=2).mean(axis=0)
    color, feature = list(COLORS)[fractions.argmax()], fractions / np.linalg.norm(fractions)
    if fractions[-1] > 0.9:
        return Prediction("empty", None, "red", 3.0), feature
    if color in known_labels and fractions.max() > 0.6:
        return Prediction("known", color, color, 0.2), feature
    return Prediction("unknown", None, "red", 3.0), feature


@dataclass
class Replay:
    """Runs an `ItemCounter` and records its output."""

    counter: ItemCounter = field(default_factory=ItemCounter)
    classify: object = classify_view
    transitions: list = field(default_factory=list)
    views: list = field(default_factory=list)
    parts_by_frame: list = field(default_factory=list)
    items_by_frame: dict = field(default_factory=dict)

    def play(self, scene, locate=lambda index, boxes: boxes, dropped_indices=()):
        """Process the frames of `scene`. `locate` maps the true boxes to the reported ones."""
        for parts in scene:
            index = len(self.parts_by_frame)
            self.parts_by_frame.append(parts := [part for part in parts if part.is_visible])
            if index not in dropped_indices:
                boxes = locate(index, [part.visible_box for part in parts])
                self._add(self.counter.request_views(render_frame(parts), index, index / 30, boxes))
                self.items_by_frame[index] = self.counter.items
        return self

    def close(self):
        self._add(self.counter.close())
        return self

    def list_events(self):
        return [(other.event_type, other.observation.label) for other in self.transitions]

    def count_arrivals(self):
        """Return the number of arrivals by the name of the part in their box and their label."""
        return Counter(
            (self.find_part(other.observation.frame_index, other.box).name, other.observation.label)
            for other in self.transitions
            if other.event_type == "arrived"
        )

    def find_part(self, frame_index, box):
        parts = self.parts_by_frame[frame_index]
        return min(parts, key=lambda part: np.abs(np.subtract(part.visible_box, box)).sum())

    def _add(self, requests):
        self.views += requests
        results = [self.classify(view) for view in requests]
        predictions, features = [r[0] for r in results], [r[1] for r in results]
        self.transitions += self.counter.add_results(requests, predictions, features, THRESHOLD)
