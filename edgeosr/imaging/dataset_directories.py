"""Listing a dataset directory, which has one subdirectory per class."""

from collections.abc import Sequence
from pathlib import Path

from edgeosr.errors import InputError
from edgeosr.imaging.dataset_layouts import (
    describe_annotations,
    has_structural_names,
    reject_external_labels,
)
from edgeosr.imaging.image_files import (
    IMAGE_SUFFIXES,
    has_images,
    is_hidden,
    list_images,
    list_subdirectories,
)
from edgeosr.names import get_name_key
from edgeosr.progress import format_count, log

TRAIN_SPLITS = ("train", "training")
VALIDATION_SPLITS = ("val", "valid", "validation")
EVAL_SPLITS = ("test", "testing", *VALIDATION_SPLITS)

_REMEDY = "Pass a directory with one subdirectory of images for each class."


def list_labeled_images(data_directory: Path, splits: Sequence[str]) -> dict[Path, str]:
    """Return each image's path with the name of its class directory.

    Args:
        data_directory: A directory of class directories, or of splits such as train/ and test/.
        splits: The acceptable split names, in order of preference.

    Raises:
        InputError: There are no class directories, their names are not the labels, or two of
            them name the same class.
    """
    require_class_directories(data_directory)
    split_directory = _select_split(data_directory, splits)
    require_class_directories(split_directory)
    class_images = {path: list_images(path) for path in list_subdirectories(split_directory)}
    reject_external_labels(split_directory, [path for path in class_images if class_images[path]])
    directories_by_key: dict[str, Path] = {}
    for directory, images in class_images.items():
        if not images:
            log.warning("Skipped: %s contains no images.", directory)
            continue
        first_directory = directories_by_key.setdefault(get_name_key(directory.name), directory)
        if first_directory != directory:
            raise InputError(
                f"The directories {first_directory.name!r} and {directory.name!r} in "
                f"{split_directory} spell one class in two ways. Merge them, or rename one."
            )
    unlabeled_count = sum(
        path.suffix.lower() in IMAGE_SUFFIXES and not is_hidden(path.name)
        for path in split_directory.iterdir()
    )
    if unlabeled_count:
        log.warning(
            "Skipped: %s in %s, outside any class directory.",
            format_count(unlabeled_count, "image"),
            split_directory,
        )
    return {path: directory.name for directory, images in class_images.items() for path in images}


def has_class_directories(data_directory: Path, splits: Sequence[str]) -> bool:
    """Return whether `data_directory` has several class directories that no annotation refutes."""
    try:
        return len(set(list_labeled_images(data_directory, splits).values())) > 1
    except InputError:
        return False


def require_class_directories(data_directory: Path) -> None:
    """Raise `InputError` unless `data_directory` has a subdirectory that contains images."""
    if not data_directory.is_dir():
        reason = "is a file" if data_directory.exists() else "does not exist"
        raise InputError(f"{data_directory} {reason}. {_REMEDY}")
    if not any(map(has_images, list_subdirectories(data_directory))):
        raise InputError(
            f"{data_directory} has no subdirectory with images"
            f"{describe_annotations(data_directory)}. {_REMEDY}"
        )


def _select_split(data_directory: Path, splits: Sequence[str]) -> Path:
    """Return the first of `splits` that exists, or `data_directory` if it has no splits."""
    image_directories = list(filter(has_images, list_subdirectories(data_directory)))
    # "train" may also be a class, beside "car" and "bus". A split contains class directories.
    split_directories = {
        path.name.lower(): path
        for path in image_directories
        if path.name.lower() in {*TRAIN_SPLITS, *EVAL_SPLITS} and list_subdirectories(path)
    }
    # One labeled split beside unlabeled ones, as in a competition, is still a split.
    if len(split_directories) < min(2, len(image_directories)) and not (
        split_directories and has_structural_names(image_directories)
    ):
        return data_directory
    for split in splits:
        if split in split_directories:
            log.info("Using the split %s.", split_directories[split])
            return split_directories[split]
    expected = f"{splits[0]}/" if splits else "requested one"
    raise InputError(
        f"{data_directory} contains splits, but no {expected} with class directories"
        f"{describe_annotations(data_directory)}. Pass the directory of the split to use."
    )
