"""Cropping the bounding boxes of an external detector."""

import numpy as np
from numpy.typing import ArrayLike

from edgeosr.errors import InputError
from edgeosr.imaging.preprocessing import Preprocessing, check_frame


def crop_boxes(
    frame: np.ndarray, boxes: ArrayLike, preprocessing: Preprocessing
) -> list[np.ndarray]:
    """Return one array view of `frame` for each box.

    A center crop would cut off the ends of an elongated item. So unless `preprocessing.stretch`
    is set, each box is expanded to a square and shifted to lie inside the frame.

    Args:
        frame: A (height, width, 3) BGR uint8 array.
        boxes: (n, 4) left, top, right and bottom in pixels.
        preprocessing: The preprocessing of the model that receives the crops.

    Raises:
        InputError: `boxes` has another shape, or a box covers no pixel of `frame`.
    """
    check_frame(frame)
    box_array = np.asarray(boxes, dtype=float)
    if not box_array.size:
        return []
    if box_array.ndim != 2 or box_array.shape[1] != 4:
        raise InputError(f"boxes must have shape (n, 4); got {box_array.shape}.")
    frame_size, crops = np.array(frame.shape[1::-1]), []
    for box in box_array:
        start, end = np.clip(box.reshape(2, 2), 0, frame_size)
        if not all(end - start >= 1):
            raise InputError(
                f"The box {box.tolist()} covers no pixel of a {frame_size[0]}x{frame_size[1]} "
                "frame. Pass its left, top, right and bottom in pixels."
            )
        size = end - start if preprocessing.stretch else np.minimum((end - start).max(), frame_size)
        left, top = np.clip((start + end - size) / 2, 0, frame_size - size).round().astype(int)
        crops.append(frame[top : top + round(size[1]), left : left + round(size[0])])
    return crops
