"""A locator's boxes in one frame: validation, contact with the border, and mean colour."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from edgeosr.errors import InputError
from edgeosr.imaging.whole_items import find_cut_edges

# A 4x4 grid in the central half of a box, which is on the item for most shapes.
_SAMPLE_FRACTIONS = np.linspace(0.27, 0.73, 4)
_SAMPLE_WEIGHTS = np.full(_SAMPLE_FRACTIONS.size**2, 1 / _SAMPLE_FRACTIONS.size**2)


class Detection(NamedTuple):
    """One box in one frame.

    Attributes:
        box: Left, top, right and bottom in pixels, clipped to the frame.
        cut_edges: For each edge, whether it is at the border, so that the item may extend further.
        color: The mean BGR value of the centre of the box.
    """

    box: list[float]
    cut_edges: list[bool]
    color: list[float]


def create_detections(boxes: ArrayLike, frame: np.ndarray) -> list[Detection]:
    """Return the detections for those of the (n, 4) `boxes` that have an area inside `frame`.

    Raises:
        InputError: `frame` is not a (height, width, 3) uint8 array, or `boxes` is malformed.
    """
    if not isinstance(frame, np.ndarray):
        raise InputError(f"frame must be a NumPy array; got {type(frame).__name__}.")
    if frame.shape[2:] != (3,) or frame.dtype != np.uint8 or not frame.size:
        raise InputError(
            f"frame must be a (height, width, 3) uint8 array; got {frame.shape} {frame.dtype}."
        )
    height, width = frame.shape[:2]
    limits = np.array([width, height, width, height], dtype=float)
    clipped = np.minimum(np.maximum(_validate_boxes(boxes), 0), limits)
    sizes = clipped[:, 2:] - clipped[:, :2]
    if not sizes.all():
        has_area = sizes.all(axis=1)
        clipped, sizes = clipped[has_area], sizes[has_area]
    cut_edges = find_cut_edges(clipped, (width, height))
    points = (clipped[:, :2, None] + sizes[:, :, None] * _SAMPLE_FRACTIONS).astype(np.intp)
    # In a very thin box at the border, a point can round up to the frame's size.
    points = np.minimum(points, [[width - 1], [height - 1]])
    samples = frame[points[:, 1, :, None], points[:, 0, None, :]]
    colors = _SAMPLE_WEIGHTS @ samples.reshape(-1, _SAMPLE_WEIGHTS.size, 3)
    return list(map(Detection, clipped.tolist(), cut_edges.tolist(), colors.tolist()))


def _validate_boxes(boxes: ArrayLike) -> np.ndarray:
    """Return `boxes` as an (n, 4) float64 array."""
    requirement = "The locator must return (n, 4) boxes of left, top, right and bottom in pixels"
    try:
        array = np.asarray(boxes, dtype=float)
    except (TypeError, ValueError):
        array = None
    if array is None or array.ndim == 0:
        raise InputError(f"{requirement}; got {type(boxes).__name__}, not a numeric 2-D array.")
    if not len(array):
        return np.empty((0, 4))
    if array.shape[1:] != (4,):
        raise InputError(f"{requirement}; got shape {array.shape}.")
    if not (np.isfinite(array).all() and (array[:, 2:] >= array[:, :2]).all()):
        is_valid = np.isfinite(array).all(axis=1) & (array[:, 2:] >= array[:, :2]).all(axis=1)
        raise InputError(
            f"{requirement}, finite and with left <= right and top <= bottom; "
            f"got {array[~is_valid][0].tolist()}."
        )
    return array
