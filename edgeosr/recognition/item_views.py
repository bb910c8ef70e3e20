"""Taking the crops of one class from whole frames, for a bundle that locates items."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import cv2
import numpy as np

from edgeosr.errors import InputError
from edgeosr.imaging.codec import MAX_STORED_SIDE
from edgeosr.imaging.image_files import read_image
from edgeosr.imaging.item_crops import crop_items
from edgeosr.imaging.preprocessing import check_frame
from edgeosr.imaging.regions import WHOLE_FRAME, Region
from edgeosr.imaging.whole_items import find_whole_items
from edgeosr.openset.grouping import group_items
from edgeosr.progress import format_count, log
from edgeosr.recognition.augmentations import rotate_crop
from edgeosr.recognition.locating import locate_boxes
from edgeosr.recognition.model import LoadedModel

_COMPARED_ANGLES = (0, 45, 90, 135, 180, 225, 270, 315)


def count_item_kinds(model: LoadedModel, crops: Sequence[np.ndarray]) -> int:
    """Return the number of dissimilar groups among `crops`, whatever their rotation.

    Items that are predicted as different classes are different kinds, however similar they are.
    """
    if len(crops) < 2:
        return len(crops)
    rotated_crops = (rotate_crop(crop, angle) for crop in crops for angle in _COMPARED_ANGLES)
    predictions, features = model.predict_with_features(rotated_crops)
    mean_features = features.reshape(len(crops), len(_COMPARED_ANGLES), -1).mean(axis=1)
    labels = set(predictions.label[:: len(_COMPARED_ANGLES)]) - {None}
    return max(len(group_items(model.decider.classifier, mean_features)), len(labels))


def find_item_crops(
    model: LoadedModel, frame: np.ndarray, frame_name: object, region: Region = WHOLE_FRAME
) -> list[np.ndarray]:
    """Return the crops of the whole items whose center is in `region`, all of one kind.

    Raises:
        InputError: `frame` shows no whole item, or it is ambiguous which item is meant.
    """
    boxes, cut_count = find_whole_items(locate_boxes(model, frame), frame.shape, region)
    if cut_count and len(boxes) < 2:
        raise InputError(
            f"{frame_name} shows an item that is cut by the border. Show one whole item, with "
            "some surface around it."
        )
    crops = crop_items(frame, boxes, model.manifest.preprocessing)
    if crops and model.decider.background:
        is_empty = model.predict_with_features(crops)[0].empty
        crops = [crop for crop, empty in zip(crops, is_empty, strict=True) if not empty]
    if not crops:
        raise InputError(
            f"No item was found in {frame_name}. Show one whole item on the belt or a plain "
            "surface."
        )
    if count_item_kinds(model, crops) > 1:
        raise InputError(
            f"{frame_name} shows {len(crops)} items that are not all alike. Show one at a time, or "
            "select one in the console."
        )
    return list(map(limit_crop_size, crops))


def read_item_crops(
    path: Path, model: LoadedModel, region: Region = WHOLE_FRAME
) -> list[np.ndarray]:
    """Apply `find_item_crops` to the image file `path`, at its full resolution."""
    return find_item_crops(model, read_image(path), path, region)


def extract_item_crops(
    model: LoadedModel, frames: Iterable[np.ndarray], subject: str
) -> tuple[list[np.ndarray], int]:
    """Return the crops of `find_item_crops` for all `frames`, and the number of unusable frames.

    Raises:
        InputError: A frame is malformed, or every frame is unusable.
    """
    crops, errors = [], []
    for index, frame in enumerate(frames):
        check_frame(frame)
        try:
            crops += find_item_crops(model, frame, f"frame {index}")
        except InputError as error:
            errors.append(error)
    if errors and not crops:
        raise InputError(f"No frame of {subject} is usable: {errors[0]}")
    if errors:
        frame_count = format_count(len(errors), "frame")
        log.warning("Left out %s of %s. The first: %s", frame_count, subject, errors[0])
    return crops, len(errors)


def limit_crop_size(crop: np.ndarray) -> np.ndarray:
    """Return the item crop `crop` at its own resolution, unless that is too large to store."""
    check_frame(crop)
    if (scale := MAX_STORED_SIDE / max(crop.shape[:2])) >= 1:
        return crop
    return cv2.resize(crop, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
