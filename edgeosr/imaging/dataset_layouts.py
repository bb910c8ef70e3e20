"""Detecting dataset layouts in which the directory names are not the labels."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path

from edgeosr.errors import InputError
from edgeosr.imaging.annotations import ANNOTATION_FORMATS, read_labels
from edgeosr.imaging.image_files import is_hidden, list_images, list_subdirectories

_SPLIT_PATTERN = r"(train|training|val|valid|validation|test|testing|pred|unlabell?ed)"
_CONTENT_PATTERN = r"(images?|imgs?|jpe?g|jpegimages|data|set|dataset|files|seg|obj)"
_ANNOTATION_PATTERN = r"(labels|annotations?|anns?|masks|segmentation(class|object)|imagesets)"
_SPLIT_NAME = re.compile(
    rf"({_CONTENT_PATTERN}[-_ ]?)?{_SPLIT_PATTERN}"
    rf"([-_ ]?({_CONTENT_PATTERN}|{_ANNOTATION_PATTERN}|v?\d+))*"
)
_IMAGE_DIRECTORY_NAME = re.compile(r"(images?|imgs?|jpe?g|jpegimages)([-_ ]?(part)?[-_ ]?\d+)?")
_ANNOTATION_DIRECTORY_NAME = re.compile(_ANNOTATION_PATTERN)

_MAX_FILES_PER_DIRECTORY = 200
# A directory is a class if one label covers this fraction of its annotated images.
_MIN_LABEL_AGREEMENT = 0.8
_MIN_ANNOTATED_FRACTION = 0.5
_MAX_SEARCHED_DIRECTORIES_PER_CLASS = 8
_REMEDY = "Sort the images into one subdirectory per class, such as DATA/bolt/1.jpg"


def is_split_name(name: str) -> bool:
    """Return whether a directory's `name` is like `valid`, `train2017` or `obj_train_data`."""
    return bool(_SPLIT_NAME.fullmatch(name.lower()))


def has_structural_names(directories: Sequence[Path]) -> bool:
    """Return whether most of `directories` are named like splits, or like `images` and `labels`."""
    names = [directory.name.lower() for directory in directories]
    structural_names = [
        name
        for name in names
        if _SPLIT_NAME.fullmatch(name) or _IMAGE_DIRECTORY_NAME.fullmatch(name)
    ]
    if not structural_names:
        return False
    structural_names += filter(_ANNOTATION_DIRECTORY_NAME.fullmatch, names)
    return 2 * len(structural_names) > len(names)


def reject_external_labels(data_directory: Path, class_directories: Sequence[Path]) -> None:
    """Check that the names of `class_directories` can be the labels of their images.

    Args:
        data_directory: The dataset, or the selected split.
        class_directories: Its subdirectories that contain images.

    Raises:
        InputError: The names describe a dataset's structure, or annotation files assign different
            labels to the images of one directory.
    """
    names = [directory.name for directory in class_directories]
    # A single class may be named "train", but train/train is a split that was archived twice.
    is_train_class = [name.lower() for name in names] == ["train"] and not (
        _SPLIT_NAME.fullmatch(data_directory.name.lower())
    )
    if has_structural_names(class_directories) and not is_train_class:
        has_splits = any(_SPLIT_NAME.fullmatch(name.lower()) for name in names)
        layout = "split directories" if has_splits else "an image directory"
        raise InputError(
            f"{data_directory} has {layout} ({', '.join(names)}) in place of class directories"
            f"{describe_annotations(data_directory)}. {_REMEDY}, or pass a directory that is "
            "sorted that way. If these are class names, rename them."
        )
    shared_labels = _read_all_labels(_list_shared_annotations(data_directory, class_directories))
    images = {directory: list_images(directory) for directory in class_directories}
    # A shared file cannot be matched by stem to images whose stem occurs in several directories.
    stem_counts = Counter(
        stem for paths in images.values() for stem in {path.stem for path in paths}
    )
    shared_labels = {stem: value for stem, value in shared_labels.items() if stem_counts[stem] == 1}
    for directory, paths in images.items():
        all_parents = dict.fromkeys([directory, *(path.parent for path in paths)])
        parents = islice(all_parents, _MAX_SEARCHED_DIRECTORIES_PER_CLASS)
        local_paths = [path for parent in parents for path in _list_annotations(parent)]
        local_paths += _list_shared_annotations(directory, ())
        for labels in (shared_labels, _read_all_labels(dict.fromkeys(local_paths))):
            if annotation_path := _find_conflicting_annotation(paths, labels):
                raise InputError(
                    f"{directory} is not a class directory: its images have different labels in "
                    f"{annotation_path} ({ANNOTATION_FORMATS[annotation_path.suffix.lower()]}). "
                    f"{_REMEDY}. If it is one class, move the annotations out of {data_directory}."
                )


def describe_annotations(data_directory: Path) -> str:
    """Return a clause that names where `data_directory` stores its labels, or an empty string."""
    directories = [data_directory, *list_subdirectories(data_directory)]
    for directory in directories:
        for path in _list_annotations(directory):
            if read_labels(path):
                annotation_format = ANNOTATION_FORMATS[path.suffix.lower()]
                return f", with labels in {path.relative_to(data_directory)} ({annotation_format})"
    for directory in directories:
        for path in list_subdirectories(directory):
            if _ANNOTATION_DIRECTORY_NAME.fullmatch(path.name.lower()):
                return f", with labels in {path.relative_to(data_directory)}/ (detection layout)"
    return ""


def _find_conflicting_annotation(
    image_paths: Sequence[Path], labels: dict[str, dict[str, Path]]
) -> Path | None:
    """Return an annotation file of `image_paths` if they have no label in common."""
    annotated = [labels[path.stem] for path in image_paths if path.stem in labels]
    # Notes on a few images are not the dataset's labels.
    if len(annotated) < _MIN_ANNOTATED_FRACTION * min(len(image_paths), _MAX_FILES_PER_DIRECTORY):
        return None
    counts = Counter(label for image_labels in annotated for label in image_labels)
    max_count = max(counts.values())
    # Unique values are captions or timestamps, not labels.
    if max_count == 1 or max_count >= _MIN_LABEL_AGREEMENT * len(annotated):
        return None
    return next(iter(annotated[0].values()))


def _read_all_labels(paths: Iterable[Path]) -> dict[str, dict[str, Path]]:
    """Return, by image stem, each label with the file that assigns it."""
    labels: dict[str, dict[str, Path]] = defaultdict(dict)
    for path in paths:
        for stem, image_labels in read_labels(path).items():
            labels[stem].update(dict.fromkeys(image_labels, path))
    return labels


def _list_shared_annotations(directory: Path, class_directories: Sequence[Path]) -> list[Path]:
    """List the annotation files in `directory` and in its subdirectories such as `labels`."""
    paths = _list_annotations(directory)
    for subdirectory in list_subdirectories(directory):
        is_annotation_directory = _ANNOTATION_DIRECTORY_NAME.fullmatch(subdirectory.name.lower())
        if is_annotation_directory and subdirectory not in class_directories:
            paths += _list_annotations(subdirectory)
    return paths


def _list_annotations(directory: Path) -> list[Path]:
    """List the candidate files in `directory`, evenly subsampled if there are many."""
    paths = sorted(
        path
        for path in directory.iterdir()
        if path.suffix.lower() in ANNOTATION_FORMATS and not is_hidden(path.name) and path.is_file()
    )
    return paths[:: max(1, len(paths) // _MAX_FILES_PER_DIRECTORY)]
