"""Warnings about a dataset, logged before training starts."""

from collections import Counter, defaultdict
from pathlib import Path

from edgeosr.progress import format_count, format_names, log

MIN_CLASS_IMAGES = 10

_MAX_DUPLICATE_WARNINGS = 10


def warn_about_images(images: list[tuple[Path, str, bytes]]) -> None:
    """Warn about images that occur in several classes, and about small classes.

    Args:
        images: The path, the class name and a hash of the pixels of each readable image or item.
    """
    paths_by_hash: dict[bytes, dict[str, Path]] = defaultdict(dict)
    for path, label, pixel_hash in sorted(images):
        paths_by_hash[pixel_hash].setdefault(label, path)
    distinct_images = list(paths_by_hash.values())
    _warn_about_cross_class_duplicates(distinct_images)
    counts = Counter(name for path_by_class in distinct_images for name in path_by_class)
    if small_classes := sorted(name for name in counts if counts[name] < MIN_CLASS_IMAGES):
        log.warning(
            "Fewer than %d distinct images: %s. Such classes are often rejected as unknown; add "
            "images from other viewpoints.",
            MIN_CLASS_IMAGES,
            format_names(small_classes),
        )


def _warn_about_cross_class_duplicates(distinct_images: list[dict[str, Path]]) -> None:
    """Warn once per set of classes. Each element maps a class name to its copy of one image."""
    duplicates_by_classes: dict[tuple[str, ...], list[list[Path]]] = defaultdict(list)
    for path_by_class in distinct_images:
        if len(path_by_class) > 1:
            duplicates_by_classes[tuple(path_by_class)].append(list(path_by_class.values()))
    for class_names, duplicates in list(duplicates_by_classes.items())[:_MAX_DUPLICATE_WARNINGS]:
        log.warning(
            "The classes %s share %s, such as %s and %s. Keep each image in one class only.",
            format_names(class_names),
            format_count(len(duplicates), "image"),
            *duplicates[0][:2],
        )
    if (omitted_count := len(duplicates_by_classes) - _MAX_DUPLICATE_WARNINGS) > 0:
        log.warning("%d more sets of classes share images.", omitted_count)
