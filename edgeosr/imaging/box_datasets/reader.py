"""Detecting the format of a box dataset, and reading one of its splits."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from edgeosr.errors import InputError
from edgeosr.imaging.box_datasets.coco import CocoAnnotations
from edgeosr.imaging.box_datasets.file_index import FileIndex
from edgeosr.imaging.box_datasets.labeled_box import LabeledBox
from edgeosr.imaging.box_datasets.splits import select_split
from edgeosr.imaging.box_datasets.voc import VocAnnotations
from edgeosr.imaging.box_datasets.yolo import YoloAnnotations
from edgeosr.imaging.dataset_directories import has_class_directories
from edgeosr.names import get_name_key
from edgeosr.progress import format_count, log


def read_box_dataset(data: Path, splits: Sequence[str]) -> dict[Path, list[LabeledBox]] | None:
    """Return each image's boxes, or None if `data` is not a YOLO, COCO or Pascal VOC dataset.

    Args:
        data: The dataset's directory, or that of one split.
        splits: The acceptable split names, in order of preference. A dataset with one split or
            with none is read whole.

    Returns:
        The images of the split in a stable order. An image with no items has an empty list.

    Raises:
        InputError: The annotations are invalid or ambiguous, or the split has no boxes.
    """
    if not data.is_dir():
        return None
    index = FileIndex(data)
    formats: list[YoloAnnotations | CocoAnnotations | VocAnnotations]
    formats = [YoloAnnotations(index), CocoAnnotations(index), VocAnnotations(index)]
    if not (formats := [annotations for annotations in formats if annotations.paths]):
        return None
    annotations = formats[0]
    if has_class_directories(data, splits):
        log.warning(
            "Ignored: annotations such as %s, because %s has class directories.",
            annotations.paths[0],
            data,
        )
        return None
    if len(formats) > 1:
        examples = " and ".join(f"{item.format_name} ({item.paths[0]})" for item in formats)
        raise InputError(f"{data} has annotations in {examples}. Keep only one format in it.")
    images = select_split(index, annotations.read_splits(), splits)
    boxes = annotations.read_boxes(images)
    if not any(boxes.values()):
        raise InputError(
            f"The {annotations.format_name} annotations in {data} have no box for any of the "
            f"{len(images)} images to use{f', such as {images[0]}' if images else ''}. Export the "
            "images together with their annotations, or pass the directory of a labeled split."
        )
    if skipped_images := [image for image in images if image not in boxes]:
        count = format_count(len(skipped_images), "image")
        log.warning("Skipped: %s without annotations, such as %s.", count, skipped_images[0])
    return _merge_duplicates(boxes)


def _merge_duplicates(boxes: dict[Path, list[LabeledBox]]) -> dict[Path, list[LabeledBox]]:
    """Return `boxes` with one spelling for each class, and without repeated boxes."""
    spellings: dict[str, str] = {}
    merged_boxes = {
        image: list(
            dict.fromkeys(
                replace(item, label=spellings.setdefault(get_name_key(item.label), item.label))
                for item in items
            )
        )
        for image, items in boxes.items()
    }
    labels = {item.label for items in boxes.values() for item in items}
    for label in sorted(labels - set(spellings.values())):
        log.warning("Reading the class %r as %r.", label, spellings[get_name_key(label)])
    return merged_boxes
