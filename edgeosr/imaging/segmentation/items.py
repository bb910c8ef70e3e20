"""Stateless location and measurement of the items in one image."""

from dataclasses import dataclass

import cv2
import numpy as np

from edgeosr.imaging.segmentation.background import Backgrounds, estimate_empty_scene
from edgeosr.imaging.segmentation.contours import find_item_contours
from edgeosr.imaging.segmentation.downsampling import (
    STILL_PIXEL_COUNT,
    compute_boxes,
    compute_working_size,
    downsample_frame,
    validate_frame,
)
from edgeosr.imaging.segmentation.foreground import ReferenceImage


@dataclass(frozen=True, eq=False)
class SegmentedItems:
    """The n items of an image in descending order of area. All units are source pixels.

    Attributes:
        boxes: (n, 4) float32 left, top, right, bottom. The values are whole numbers.
        masks: For each item, a bool array of shape (bottom - top, right - left) that is True
            inside its outline, holes included.
        areas: (n,) float32 area inside the outline.
        lengths: (n,) float32 largest extent in any direction.
        widths: (n,) float32 smallest extent in any direction.
    """

    boxes: np.ndarray
    masks: tuple[np.ndarray, ...]
    areas: np.ndarray
    lengths: np.ndarray
    widths: np.ndarray

    def __len__(self) -> int:
        return len(self.boxes)


def locate_items(frame: np.ndarray, background: Backgrounds = None) -> np.ndarray:
    """Return a tight box for each item in `frame`, without its shadow, largest item first.

    Args:
        frame: (height, width, 3) uint8 BGR, or (height, width) greyscale.
        background: The empty scene, or one for each camera. If it is None, or `frame` shows
            another scene, the surface is estimated from `frame`.

    Returns:
        (n, 4) float32 left, top, right, bottom in pixels of `frame`.

    Raises:
        InputError: If `frame` is not such an image.
    """
    contours, working_shape = _find_contours(frame, background)
    return compute_boxes(contours, working_shape, frame.shape)


def segment_items(frame: np.ndarray, background: Backgrounds = None) -> SegmentedItems:
    """Return the boxes of `locate_items`, with each item's mask and rotation-invariant size."""
    contours, working_shape = _find_contours(frame, background)
    boxes = compute_boxes(contours, working_shape, frame.shape)
    masks = tuple(_draw_mask(contour, box) for contour, box in zip(contours, boxes, strict=True))
    extents = np.array([_measure_extents(mask) for mask in masks], np.float32).reshape(-1, 2)
    areas = np.array([np.count_nonzero(mask) for mask in masks], np.float32)
    return SegmentedItems(boxes, masks, areas, extents[:, 0], extents[:, 1])


def _find_contours(
    frame: np.ndarray, background: Backgrounds
) -> tuple[list[np.ndarray], tuple[int, ...]]:
    """Return the item outlines in descending order of area, and the working image's shape."""
    validate_frame(frame)
    image = downsample_frame(frame, compute_working_size(frame.shape, STILL_PIXEL_COUNT))
    reference = ReferenceImage(*estimate_empty_scene(image, background))
    contours = find_item_contours(reference.compute_deviation(image))
    return sorted(contours, key=cv2.contourArea, reverse=True), image.shape


def _draw_mask(contour: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Return the filled `contour` as a bool array with the size of its source-pixel `box`."""
    x, y, width, height = cv2.boundingRect(contour)
    mask = np.zeros((height, width), np.uint8)
    cv2.drawContours(mask, [contour], 0, 255, cv2.FILLED, offset=(-x, -y))
    return cv2.resize(mask, (int(box[2] - box[0]), int(box[3] - box[1]))) > 127


def _measure_extents(mask: np.ndarray) -> tuple[float, float]:
    """Return the maximum and minimum Feret diameter of `mask`, sampled at each degree."""
    hull = cv2.convexHull(cv2.findNonZero(mask.view(np.uint8))).reshape(-1, 2)
    angles = np.radians(np.arange(180))
    extents = np.ptp(hull @ np.array([np.cos(angles), np.sin(angles)]), axis=0) + 1
    return extents.max(), extents.min()
