"""Geometry of single boxes: left, top, right and bottom in pixels.

These functions take Python floats, for which they are several times faster than NumPy.
"""

import math
from collections.abc import Iterable, Sequence

Box = Sequence[float]
Vector = tuple[float, float]


def shift_box(box: Box, shift: Vector) -> list[float]:
    x, y = shift
    return [box[0] + x, box[1] + y, box[2] + x, box[3] + y]


def compute_center(box: Box) -> Vector:
    return (box[0] + box[2]) / 2, (box[1] + box[3]) / 2


def compute_area(box: Box) -> float:
    """Return the area of `box`, or 0 if its edges are inverted."""
    width, height = box[2] - box[0], box[3] - box[1]
    return width * height if width > 0 and height > 0 else 0.0


def intersect_boxes(first: Box, second: Box) -> list[float]:
    """Return the intersection, whose edges are inverted if the boxes are disjoint."""
    return [
        first[0] if first[0] > second[0] else second[0],
        first[1] if first[1] > second[1] else second[1],
        first[2] if first[2] < second[2] else second[2],
        first[3] if first[3] < second[3] else second[3],
    ]


def enclose_boxes(boxes: Iterable[Box]) -> list[float]:
    """Return the smallest box that contains one or more `boxes`."""
    lefts, tops, rights, bottoms = zip(*boxes, strict=True)
    return [min(lefts), min(tops), max(rights), max(bottoms)]


def compute_coverage(box: Box, covering_box: Box) -> float:
    """Return the fraction of the area of `box` that is inside `covering_box`."""
    shared_area = compute_area(intersect_boxes(box, covering_box))
    return shared_area and shared_area / compute_area(box)


def compute_iou(first: Box, second: Box) -> float:
    """Return the intersection over union."""
    shared_area = compute_area(intersect_boxes(first, second))
    return shared_area and shared_area / (compute_area(first) + compute_area(second) - shared_area)


def measure_shift(
    old_box: Box, new_box: Box, hidden_edges: Sequence[bool], expected: Vector
) -> Vector:
    """Return the translation from `old_box` to `new_box`, ignoring the `hidden_edges`.

    If opposite edges disagree, the box has changed its size, and the result is the value between
    them that is closest to `expected`. An axis with no visible edge takes `expected`.
    """
    shift = list(expected)
    for axis in (0, 1):
        low, high = new_box[axis] - old_box[axis], new_box[axis + 2] - old_box[axis + 2]
        if hidden_edges[axis]:
            if not hidden_edges[axis + 2]:
                shift[axis] = high
        elif hidden_edges[axis + 2]:
            shift[axis] = low
        else:
            if low > high:
                low, high = high, low
            if shift[axis] < low:
                shift[axis] = low
            elif shift[axis] > high:
                shift[axis] = high
    return shift[0], shift[1]


def round_box(box: Box) -> tuple[int, int, int, int]:
    """Return the smallest box of whole pixels that contains `box`."""
    return math.floor(box[0]), math.floor(box[1]), math.ceil(box[2]), math.ceil(box[3])
