"""Extracting the labelled items of a training image."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from edgeosr.errors import InputError
from edgeosr.imaging.box_datasets import convert_to_pixels
from edgeosr.imaging.box_outlines import estimate_outline, find_surface_pixels
from edgeosr.imaging.image_files import read_image
from edgeosr.imaging.item_crops import crop_items
from edgeosr.imaging.preprocessing import Preprocessing
from edgeosr.imaging.segmentation import segment_items
from edgeosr.train.dataset import Dataset

# The items of one class have similar areas. A region below this fraction of the image's largest
# item is debris or a fragment.
_MIN_AREA_FRACTION = 0.3
# The side of a cut-out, as a multiple of the diagonal of its item's box. It holds the box at any
# rotation, with the surface that `crop_items` samples around it.
_CUTOUT_SCALE = 1.35
# At this multiple of the model's input side, the item itself has about the input's resolution.
_MAX_CUTOUT_INPUT_RATIO = 2
# A narrower region of the surface's color, relative to the cut-out's side, is a highlight.
_MIN_HOLE_WIDTH = 0.025
# An item with less of its area outside its holes has the color of the surface.
_MIN_SOLID_FRACTION = 0.2


@dataclass(frozen=True)
class TrainingItem:
    """One item of a training image.

    Attributes:
        label: The class name.
        crop: The result of `crop_items`, at the resolution of the image.
        cutout: A square BGRA image of the item and its surroundings. Alpha is the item's mask.
        side: The side of `crop`. None if the item fills the image, which was then cropped or
            resized around it, so that the side does not measure the item.
    """

    label: str
    crop: np.ndarray
    cutout: np.ndarray
    side: int | None


def extract_items(path: Path, dataset: Dataset, preprocessing: Preprocessing) -> list[TrainingItem]:
    """Return the annotated items of the image `path`, or else its located items, largest first.

    Raises:
        InputError: The image is unreadable, or no item is found in it.
    """
    frame = read_image(path)
    if labeled_boxes := dataset.boxes.get(path):
        labels = [item.label for item in labeled_boxes]
        boxes = np.floor(convert_to_pixels(labeled_boxes, frame.shape) + 0.5).astype(int)
        masks = [_estimate_mask(frame, box) for box in boxes]
    else:
        items = segment_items(frame)
        if not len(items):
            raise InputError(
                f"No item was found in {path}. Show the item on a plain surface, or train with "
                "--no-locate."
            )
        indices = np.flatnonzero(items.areas >= _MIN_AREA_FRACTION * items.areas.max())
        labels = [dataset.images[path]] * len(indices)
        boxes, masks = items.boxes[indices].astype(int), [items.masks[index] for index in indices]
    crops = crop_items(frame, boxes, preprocessing)
    max_side = _MAX_CUTOUT_INPUT_RATIO * preprocessing.size
    return [
        TrainingItem(
            label,
            crop,
            _extract_cutout(frame, box, mask, max_side),
            len(crop) if len(crop) < max(frame.shape) else None,
        )
        for label, crop, box, mask in zip(labels, crops, boxes, masks, strict=True)
    ]


def _estimate_mask(frame: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Return a bool array with the size of the integer `box`, True inside its item's outline."""
    mask = np.zeros((box[3] - box[1], box[2] - box[0]), np.uint8)
    cv2.fillConvexPoly(mask, (estimate_outline(frame, box) - box[:2]).astype(np.int32), 1)
    return mask.view(bool)


def _extract_cutout(
    frame: np.ndarray, box: np.ndarray, mask: np.ndarray, max_side: int
) -> np.ndarray:
    """Return the `TrainingItem.cutout` of the integer `box`, whose size `mask` has."""
    left, top, right, bottom = box
    side = round(_CUTOUT_SCALE * np.hypot(*mask.shape))
    x, y = (left + right - side) // 2, (top + bottom - side) // 2
    shift = np.array([[1.0, 0, -x], [0, 1, -y]])
    image = cv2.warpAffine(
        frame, shift, (side, side), flags=cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE
    )
    alpha: np.ndarray = np.zeros((side, side), np.uint8)
    alpha[top - y : bottom - y, left - x : right - x][mask] = 255
    if side > max_side:
        image, alpha = (
            cv2.resize(array, (max_side, max_side), interpolation=cv2.INTER_AREA)
            for array in (image, alpha)
        )
    return np.dstack([image, _remove_holes(image, alpha)])


def _remove_holes(image: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Return `alpha` with 0 where the surface shows through the item, as in a nut."""
    kernel = np.ones((round(_MIN_HOLE_WIDTH * len(image)) | 1,) * 2, np.uint8)
    is_hole = cv2.morphologyEx(find_surface_pixels(image).view(np.uint8), cv2.MORPH_OPEN, kernel)
    solid_alpha = alpha * (is_hole == 0)
    return solid_alpha if solid_alpha.sum() >= _MIN_SOLID_FRACTION * alpha.sum() else alpha
