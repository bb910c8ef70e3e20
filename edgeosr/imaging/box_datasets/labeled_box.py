"""A box with its class, and the validation that every annotation format shares."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgeosr.errors import InputError
from edgeosr.names import normalize_name

# Annotation tools let a box extend past the image's edge. Less than this indicates wrong units.
_MIN_VISIBLE_FRACTION = 0.25


@dataclass(frozen=True)
class LabeledBox:
    """One annotated item.

    Attributes:
        label: The name of its class.
        box: Left, top, right and bottom, in fractions of the upright image's width and height.
    """

    label: str
    box: tuple[float, float, float, float]


def convert_to_pixels(labeled_boxes: Sequence[LabeledBox], shape: Sequence[int]) -> np.ndarray:
    """Return the (n, 4) boxes in an image of `shape`, each at least one pixel wide and high."""
    size = np.array([shape[1], shape[0]])
    corners = np.array([item.box for item in labeled_boxes]).reshape(-1, 2, 2) * size
    # Multiples of 1/16 are exact in floating point, so that the sides stay at least 1.
    corners = np.round(corners * 16) / 16
    starts = np.minimum(corners[:, 0], size - 1)
    return np.hstack([starts, np.maximum(corners[:, 1], starts + 1)])


def parse_numbers(values: Iterable[Any], location: str) -> list[float]:
    """Return `values` as finite floats, or raise an `InputError` that names `location`."""
    numbers = []
    for value in values:
        try:
            number = float(value)
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        if not math.isfinite(number):
            raise InputError(
                f"{location}: {value!r:.40} is not a number. Write numbers like 0.25, or export "
                "the annotations again."
            )
        numbers.append(number)
    return numbers


def compute_polygon_bounds(coordinates: Sequence[float]) -> list[float]:
    """Return the left, top, right and bottom of the alternating x and y `coordinates`."""
    xs, ys = coordinates[::2], coordinates[1::2]
    return [min(xs), min(ys), max(xs), max(ys)]


def compute_rotated_bounds(box: Sequence[float], degrees: float) -> list[float]:
    """Return the bounds of `box`, in pixels, after a rotation about its center, as in CVAT."""
    left, top, right, bottom = box
    if not degrees:
        return [left, top, right, bottom]
    cosine, sine = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    x, y, width, height = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
    x_radius, y_radius = (width * cosine + height * sine) / 2, (width * sine + height * cosine) / 2
    return [x - x_radius, y - y_radius, x + x_radius, y + y_radius]


def create_labeled_box(label: str, box: Sequence[float], location: str) -> LabeledBox:
    """Return `box`, in fractions of the image, clipped to the image and with a normalized label.

    Raises:
        InputError: `label` is invalid, or `box` is empty or lies mostly outside the image.
    """
    try:
        label = normalize_name(label, "class")
    except InputError as error:
        raise InputError(f"{location}: {error} Correct the class name.") from None
    if box[2] <= box[0] or box[3] <= box[1]:
        raise InputError(
            f"{location}: the box has no positive width and height. Correct or remove it."
        )
    left, top, right, bottom = (min(max(float(value), 0.0), 1.0) for value in box)
    visible_area = (right - left) * (bottom - top)
    if visible_area <= _MIN_VISIBLE_FRACTION * (box[2] - box[0]) * (box[3] - box[1]):
        raise InputError(
            f"{location}: the box lies outside the image. Check its units: YOLO uses fractions of "
            "the image's size, and COCO and Pascal VOC use pixels."
        )
    return LabeledBox(label, (left, top, right, bottom))
