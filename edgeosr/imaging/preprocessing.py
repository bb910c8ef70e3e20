"""The conversion of a frame to the model's input, for calibration, registration and the camera."""

from dataclasses import dataclass
from numbers import Integral

import cv2
import numpy as np

from edgeosr.errors import InputError

# Bilinear interpolation reads two source rows per output row. Up to this downscaling ratio that is
# at least half of all rows, which is enough to suppress noise and aliasing.
_MAX_BILINEAR_RATIO = 4
# A real image has a pixel brighter than this; the buffer of a failed read does not.
_BLACK_LEVEL = 3
_VALID_SIZES = range(16, 1025)


@dataclass(frozen=True)
class Preprocessing:
    """How a frame becomes the model's (size, size, 3) RGB uint8 input. The graph normalizes it.

    Attributes:
        size: The side of the input in pixels.
        crop: The fraction of the square's side that the center crop retains.
        stretch: If True, the whole frame is resized to the square. If False, the frame's largest
            central square is used.
        locate: If True, the model classifies the crops of located items, and not whole frames.
    """

    size: int
    crop: float = 1.0
    stretch: bool = False
    locate: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.size, Integral) or self.size not in _VALID_SIZES:
            raise InputError(
                f"The size must be an integer from {_VALID_SIZES[0]} to {_VALID_SIZES[-1]}; "
                f"got {self.size}."
            )
        if not 0.5 <= self.crop <= 1:
            raise InputError(f"The crop must be from 0.5 to 1, such as 0.875; got {self.crop}.")


def get_input_window(frame: np.ndarray, preprocessing: Preprocessing) -> tuple[slice, slice]:
    """Return the row and column slices of `frame` that reach the model's input."""
    return _get_center_window(frame, preprocessing, preprocessing.crop)


def extract_crop(frame: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    """Return a small square BGR image with exactly the same model input as `frame`.

    Bundles store this crop in place of the frame. It may be a view of `frame`.
    """
    check_frame(frame)
    crop = frame[_get_center_window(frame, preprocessing, 1)]
    side = _get_side_before_crop(preprocessing)
    # One bilinear resize and then halvings match area averaging, and are many times faster.
    pyramid_sides = [2 * side] if max(crop.shape[:2]) > 2 * side else []
    while pyramid_sides and max(crop.shape[:2]) > _MAX_BILINEAR_RATIO * pyramid_sides[-1]:
        pyramid_sides.append(2 * pyramid_sides[-1])
    if not pyramid_sides and crop.shape[0] != crop.shape[1]:
        pyramid_sides = [side]
    for pyramid_side in reversed(pyramid_sides):
        crop = cv2.resize(crop, (pyramid_side, pyramid_side))
    return crop


def preprocess_frame(frame: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    """Convert a (height, width, 3) BGR uint8 frame to the (size, size, 3) RGB uint8 input."""
    side = _get_side_before_crop(preprocessing)
    center = slice((side - preprocessing.size) // 2, (side + preprocessing.size) // 2)
    resized = cv2.resize(extract_crop(frame, preprocessing), (side, side))
    return cv2.cvtColor(resized[center, center], cv2.COLOR_BGR2RGB)


def is_black(pixels: np.ndarray) -> bool:
    """Return whether `pixels` is entirely black, as after a failed camera read."""
    # The middle row rules out almost every image without a scan of the rest.
    return bool(pixels[len(pixels) // 2].max() <= _BLACK_LEVEL and pixels.max() <= _BLACK_LEVEL)


def check_frame(frame: object) -> None:
    """Raise `InputError` unless `frame` is a non-empty (height, width, 3) uint8 array."""
    if frame is None:
        actual = "None, which OpenCV returns for a failed read"
    elif not isinstance(frame, np.ndarray):
        actual = type(frame).__name__
    elif frame.dtype != np.uint8 or frame.ndim != 3 or frame.shape[2] != 3 or not frame.size:
        actual = f"{frame.dtype} of shape {frame.shape}"
    else:
        return
    raise InputError(
        f"A frame must be a BGR uint8 array of shape (height, width, 3); got {actual}."
    )


def _get_side_before_crop(preprocessing: Preprocessing) -> int:
    return round(preprocessing.size / preprocessing.crop)


def _get_center_window(
    frame: np.ndarray, preprocessing: Preprocessing, fraction: float
) -> tuple[slice, slice]:
    def get_slice(axis_length: int) -> slice:
        length = round(fraction * (axis_length if preprocessing.stretch else min(frame.shape[:2])))
        start = (axis_length - length) // 2
        return slice(start, start + length)

    return get_slice(frame.shape[0]), get_slice(frame.shape[1])
