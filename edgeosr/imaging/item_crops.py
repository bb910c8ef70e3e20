"""The crop of a located item, for training, registration and the camera."""

import math

import cv2
import numpy as np
from numpy.typing import ArrayLike

from edgeosr.imaging.box_outlines import estimate_outline
from edgeosr.imaging.boxes import crop_boxes
from edgeosr.imaging.preprocessing import Preprocessing

# The side of a crop, as a multiple of the diameter of its item.
_CROP_SCALE = 1.15
_FILL_LEVEL = 128
# The fractional bits of the polygon that `cv2.fillConvexPoly` draws.
_SUBPIXEL_BITS = 4


def crop_items(
    frame: np.ndarray, boxes: ArrayLike, preprocessing: Preprocessing
) -> list[np.ndarray]:
    """Return a BGR crop for each of the (n, 4) `boxes`, at the resolution of `frame`.

    For a model that was trained on located items, the crop is a square around the item's
    enclosing circle, so its side does not depend on the item's rotation. The item's long axis is
    horizontal, and everything outside its convex outline is gray. Any other model gets the result
    of `crop_boxes`.
    """
    plain_crops = crop_boxes(frame, boxes, preprocessing)
    if not (preprocessing.locate and plain_crops):
        return plain_crops
    clipped_boxes = np.clip(np.asarray(boxes, dtype=float), 0, frame.shape[1::-1] * 2)
    scale = _CROP_SCALE / preprocessing.crop
    return [_crop_outline(frame, estimate_outline(frame, box), scale) for box in clipped_boxes]


def _crop_outline(frame: np.ndarray, outline: np.ndarray, scale: float) -> np.ndarray:
    """Return the rotated and masked square of `scale` times the diameter of (m, 2) `outline`."""
    points = outline - 0.5
    center, radius = cv2.minEnclosingCircle(points)
    side = max(round(2 * scale * radius), 1)
    moments = cv2.moments(points - np.array(center, np.float32))
    degrees = math.degrees(math.atan2(2 * moments["mu11"], moments["mu20"] - moments["mu02"]) / 2)
    matrix = cv2.getRotationMatrix2D(center, degrees, 1)
    matrix[:, 2] += (side - 1) / 2 - np.array(center)
    rotated = cv2.warpAffine(frame, matrix, (side, side), borderMode=cv2.BORDER_REPLICATE)
    polygon = np.rint((points @ matrix[:, :2].T + matrix[:, 2]) * 2**_SUBPIXEL_BITS)
    mask = np.zeros((side, side), np.uint8)
    cv2.fillConvexPoly(mask, polygon.astype(np.int32), 1, shift=_SUBPIXEL_BITS)
    return cv2.copyTo(rotated, mask, np.full_like(rotated, _FILL_LEVEL))
