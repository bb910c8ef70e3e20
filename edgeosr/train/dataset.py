"""The labelled image files of a dataset, and its held-out split."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from edgeosr.errors import InputError
from edgeosr.imaging.box_datasets import LabeledBox, read_box_dataset
from edgeosr.imaging.dataset_directories import TRAIN_SPLITS, VALIDATION_SPLITS, list_labeled_images
from edgeosr.imaging.image_files import read_file
from edgeosr.names import find_name, normalize_class_name
from edgeosr.openset.classifier import check_class_count
from edgeosr.parallel import map_with_prefetch
from edgeosr.progress import format_count, log

_Annotations = tuple[dict[Path, str], dict[Path, list[LabeledBox]]]


@dataclass(frozen=True)
class Dataset:
    """Image paths with their class names.

    Attributes:
        images: The class name of each image, including the held-out ones. For an image with
            boxes, that of its first box.
        boxes: The annotated items of the images that have any. They replace the locator.
        held_out: The images that the user held out. If it is empty, groups of near-duplicates are
            held out instead.
        empty_images: The images that are annotated as having no item. Only the locator uses them.
    """

    images: dict[Path, str]
    boxes: dict[Path, list[LabeledBox]]
    held_out: frozenset[Path]
    empty_images: tuple[Path, ...] = ()

    @classmethod
    def from_directory(cls, data: Path, held_out: Path | None, *, own_model: bool) -> "Dataset":
        """List the images of `data` and `held_out`.

        Args:
            data: A directory with one subdirectory per class, or a box dataset.
            held_out: Other images of these classes, or `data` if the model was not trained on it.
            own_model: Whether the model was trained elsewhere, possibly on `data`.

        Raises:
            InputError: `own_model` is set without `held_out`, or `held_out` has an extra class.
        """
        if own_model and held_out is None:
            raise InputError(
                "The threshold needs images that your model was not trained on. Pass their "
                "directory with --held-out; pass DATA if the model was not trained on any of it."
            )
        (images, boxes), empty_images = _list_annotated_images(data, TRAIN_SPLITS)
        dataset = cls(
            *_rename_classes(images, boxes, normalize_class_name), frozenset(), empty_images
        )
        classes = dataset.classes
        check_class_count(len(classes))
        if not held_out:
            return dataset
        (images, boxes), _ = _list_annotated_images(held_out, VALIDATION_SPLITS)
        if {path.resolve() for path in images} == {path.resolve() for path in dataset.images}:
            return dataset

        @cache
        def find_class(label: str) -> str:
            if not (class_name := find_name(label, classes)):
                raise InputError(f"{held_out} has a class {label!r} that {data} lacks. Remove it.")
            return class_name

        images, boxes = _rename_classes(images, boxes, find_class)
        return cls(dataset.images | images, dataset.boxes | boxes, frozenset(images), empty_images)

    @property
    def classes(self) -> set[str]:
        box_labels = (item.label for items in self.boxes.values() for item in items)
        return {*self.images.values(), *box_labels}

    def compute_fingerprint(self, weights_path: Path | None = None) -> str:
        """Return a SHA-256 of each image's bytes, labels and split, and of `weights_path`'s bytes.

        run.json stores the result, so the hashed representation is part of the run format.
        """
        assignments = [(name, path in self.held_out) for path, name in self.images.items()]
        entries = list(zip(assignments, map_with_prefetch(_hash_file, self.images), strict=True))
        weights_hash = weights_path and _hash_file(weights_path, Path.read_bytes)
        boxes = [[(item.label, item.box) for item in items] for items in self.boxes.values()]
        empty_hashes = map(_hash_file, self.empty_images)
        return hashlib.sha256(
            ascii([entries, weights_hash, *boxes, *empty_hashes]).encode()
        ).hexdigest()


def _list_annotated_images(
    directory: Path, splits: Sequence[str]
) -> tuple[_Annotations, tuple[Path, ...]]:
    """Return `images` and `boxes`, and `empty_images`, for the first of `splits` in `directory`."""
    boxes = read_box_dataset(directory, splits)
    if boxes is None:
        return (list_labeled_images(directory, splits), {}), ()
    if empty_paths := tuple(path for path, items in boxes.items() if not items):
        count = format_count(len(empty_paths), "image")
        log.warning("The classifier skips %s with no box, such as %s.", count, empty_paths[0])
    boxes = {path: items for path, items in boxes.items() if items}
    return ({path: items[0].label for path, items in boxes.items()}, boxes), empty_paths


def _rename_classes(
    images: dict[Path, str], boxes: dict[Path, list[LabeledBox]], rename: Callable[[str], str]
) -> _Annotations:
    return {path: rename(label) for path, label in images.items()}, {
        path: [replace(item, label=rename(item.label)) for item in items]
        for path, items in boxes.items()
    }


def _hash_file(path: Path, read: Callable[[Path], bytes] = read_file) -> str:
    try:
        return hashlib.sha256(read(path)).hexdigest()
    except (OSError, InputError):
        return "unreadable"
