"""Conversion between source frames and the working resolution of the segmentation."""

from collections.abc import Sequence

import cv2
import numpy as np

from edgeosr.errors import InputError

# 400 x 400: resolves an item of 2% of the frame's side.
STILL_PIXEL_COUNT = 160_000
# 256 x 144: on rendered belts as accurate as 320 x 180, in 80% of the time.
VIDEO_PIXEL_COUNT = 36_864


def validate_frame(frame: np.ndarray) -> None:
    """Raise `InputError` unless `frame` is a non-empty uint8 BGR or greyscale image."""
    if not isinstance(frame, np.ndarray):
        raise InputError(f"frame must be a NumPy array; got {type(frame).__name__}.")
    is_image = frame.ndim >= 2 and frame.shape[2:] in ((), (1,), (3,)) and frame.size > 0
    if frame.dtype != np.uint8 or not is_image:
        raise InputError(
            "frame must be uint8 with shape (height, width, 3) or (height, width); "
            f"got {frame.dtype} with shape {frame.shape}."
        )


def compute_working_size(frame_shape: Sequence[int], max_pixel_count: int) -> tuple[int, int]:
    """Return the width and height of `frame_shape`, scaled down to `max_pixel_count`."""
    height, width = frame_shape[:2]
    scale = min(1.0, (max_pixel_count / (height * width)) ** 0.5)
    return max(1, round(width * scale)), max(1, round(height * scale))


def downsample_frame(
    frame: np.ndarray, size: tuple[int, int], interpolation: int = cv2.INTER_AREA
) -> np.ndarray:
    """Return `frame` as a BGR image of `size` (width, height)."""
    image = cv2.resize(frame, size, interpolation=interpolation)
    return cv2.cvtColor(image, cv2.COLOR_GRAY2BGR) if image.ndim == 2 else image


def compute_boxes(
    contours: Sequence[np.ndarray], working_shape: Sequence[int], frame_shape: Sequence[int]
) -> np.ndarray:
    """Return the (n, 4) float32 left, top, right, bottom of `contours` in source pixels."""
    boxes = np.array([cv2.boundingRect(contour) for contour in contours]).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    boxes = boxes * ([frame_shape[1], frame_shape[0]] * 2)
    return (boxes / ([working_shape[1], working_shape[0]] * 2)).round().astype(np.float32)
