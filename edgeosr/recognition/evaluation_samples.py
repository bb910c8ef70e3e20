"""The labeled crops that an evaluation takes from one image."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from edgeosr.imaging.box_datasets import LabeledBox, convert_to_pixels, read_box_dataset
from edgeosr.imaging.dataset_directories import EVAL_SPLITS, list_labeled_images
from edgeosr.imaging.image_files import read_crop, read_image
from edgeosr.imaging.item_crops import crop_items
from edgeosr.recognition.locating import locate_boxes
from edgeosr.recognition.model import LoadedModel

# In an image of one class, an item below this fraction of the longest item's length is debris.
_MIN_LENGTH_FRACTION = 0.5


@dataclass(frozen=True)
class ImageSamples:
    """The n crops of one image.

    Attributes:
        labels: The dataset's name for the class of each crop.
        boxes: The (n, 4) boxes of the crops in pixels, or None if the crop is the whole image.
        located_boxes: The (m, 4) result of the bundle's locator, if `boxes` are annotations.
        is_located: Whether `boxes` come from the locator.
        debris_count: The number of located items that are too small to be of the image's class.
    """

    crops: list[np.ndarray]
    labels: list[str]
    boxes: np.ndarray | None = None
    located_boxes: np.ndarray | None = None
    is_located: bool = False
    debris_count: int = 0


def create_sample_reader(
    model: LoadedModel, data_directory: Path
) -> tuple[list[Path], Callable[[Path], ImageSamples]]:
    """Return the images of the evaluation split, and a thread-safe function that reads one."""
    if (annotations := read_box_dataset(data_directory, EVAL_SPLITS)) is not None:
        return list(annotations), partial(_read_labeled_boxes, model, annotations)
    labels = list_labeled_images(data_directory, EVAL_SPLITS)
    read = _read_located_items if model.manifest.preprocessing.locate else _read_whole_image
    return list(labels), partial(read, model, labels)


def _read_whole_image(model: LoadedModel, labels: dict[Path, str], path: Path) -> ImageSamples:
    return ImageSamples([read_crop(path, model.manifest.preprocessing)], [labels[path]])


def _read_located_items(model: LoadedModel, labels: dict[Path, str], path: Path) -> ImageSamples:
    frame = read_image(path)
    boxes = locate_boxes(model, frame)
    lengths = np.linalg.norm(boxes[:, 2:] - boxes[:, :2], axis=1)
    boxes = boxes[lengths >= _MIN_LENGTH_FRACTION * lengths.max(initial=0)]
    crops = crop_items(frame, boxes, model.manifest.preprocessing)
    debris_count = len(lengths) - len(boxes)
    return ImageSamples(
        crops, [labels[path]] * len(crops), boxes, is_located=True, debris_count=debris_count
    )


def _read_labeled_boxes(
    model: LoadedModel, annotations: dict[Path, list[LabeledBox]], path: Path
) -> ImageSamples:
    frame, preprocessing = read_image(path), model.manifest.preprocessing
    boxes = convert_to_pixels(annotations[path], frame.shape)
    return ImageSamples(
        crop_items(frame, boxes, preprocessing),
        [item.label for item in annotations[path]],
        boxes,
        locate_boxes(model, frame) if preprocessing.locate else None,
    )
