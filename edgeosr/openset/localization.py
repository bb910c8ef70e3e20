"""Recall and precision of located boxes against labeled ones."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

MIN_IOU = 0.5


@dataclass(frozen=True)
class LocalizationMetrics:
    """The numbers of labeled boxes, of located boxes, and of pairs that overlap by `MIN_IOU`."""

    labeled_count: int
    located_count: int
    matched_count: int

    @property
    def recall(self) -> float | None:
        return self.matched_count / self.labeled_count if self.labeled_count else None

    @property
    def precision(self) -> float | None:
        return self.matched_count / self.located_count if self.located_count else None

    @property
    def f1(self) -> float:
        return 2 * self.matched_count / max(1, self.labeled_count + self.located_count)


def compute_intersections(boxes: np.ndarray, other_boxes: np.ndarray) -> np.ndarray:
    """Return the (n, m) areas of intersection of (n, 4) and (m, 4) boxes."""
    starts = np.maximum(boxes[:, None, :2], other_boxes[:, :2])
    ends = np.minimum(boxes[:, None, 2:], other_boxes[:, 2:])
    return np.maximum(ends - starts, 0).prod(axis=2)


def compute_ious(boxes: np.ndarray, other_boxes: np.ndarray) -> np.ndarray:
    """Return the (n, m) intersection over union of (n, 4) and (m, 4) boxes."""
    intersections = compute_intersections(boxes, other_boxes)
    unions = compute_areas(boxes)[:, None] + compute_areas(other_boxes) - intersections
    return intersections / np.maximum(unions, 1e-9)


def compute_areas(boxes: np.ndarray) -> np.ndarray:
    """Return the (n,) areas of (n, 4) `boxes`."""
    return (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)


def match_boxes(located_boxes: np.ndarray, labeled_boxes: np.ndarray) -> np.ndarray:
    """Return the (k, 2) located and labeled index of each pair, matched greedily by IoU."""
    ious, pairs = compute_ious(located_boxes, labeled_boxes), []
    while ious.size and ious.max() >= MIN_IOU:
        row, column = np.unravel_index(ious.argmax(), ious.shape)
        pairs.append((row, column))
        ious[row] = ious[:, column] = 0
    return np.array(pairs, np.intp).reshape(-1, 2)


def compute_localization_metrics(
    images: Iterable[tuple[np.ndarray, np.ndarray]],
) -> LocalizationMetrics:
    """Return the totals over `images`, each given as its located and its labeled boxes."""
    counts = np.zeros(3, int)
    for located, labeled in images:
        counts += len(labeled), len(located), len(match_boxes(located, labeled))
    return LocalizationMetrics(*counts.tolist())


def pad_boxes(boxes: np.ndarray, padding: float) -> np.ndarray:
    """Return (n, 4) `boxes` with each side moved out by `padding` times the longer side."""
    return boxes + padding * (boxes[:, 2:] - boxes[:, :2]).max(axis=1)[:, None] * [-1, -1, 1, 1]
