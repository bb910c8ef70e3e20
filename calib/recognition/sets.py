"""The benchmark's datasets, each as a DATA directory to train on and a list of images to test."""

import gzip
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from edgeosr.files import write_atomically
from edgeosr.imaging.dataset_directories import list_labeled_images
from edgeosr.imaging.image_files import list_images
from papers.splits import link_images, read_known_classes

_TRAIN_IMAGES_PER_CLASS, _TEST_IMAGES_PER_CLASS = 100, 200
# Where Debian's dataset-fashion-mnist puts the original files.
_FASHION_FILES = Path("/usr/share/datasets/fashion-mnist")

LabelsByPath = dict[Path, str]


@dataclass(frozen=True)
class Trial:
    """A DATA directory of the known classes, and the test images with None for an unknown."""

    train: Path
    test: dict[Path, str | None]


def prepare_trial(name: str, data: Path, work_directory: Path) -> Trial:
    train, test = DATASETS[name](data, work_directory)
    known = set(train.values())
    true_labels = {path: label if label in known else None for path, label in test.items()}
    directory = work_directory / name / "train"
    if not directory.exists():
        with write_atomically(directory) as temporary_path:
            link_images(train, temporary_path)
    return Trial(directory, true_labels)


def _split_grocery(
    trial: int, data: Path, work_directory: Path
) -> tuple[LabelsByPath, LabelsByPath]:
    train = _list_first_images(
        data / "grocery" / "train", read_known_classes(data, "grocery", trial)
    )
    return train, list_labeled_images(data / "grocery" / "test", ())


def _split_grocery_groups(
    trial: int, data: Path, work_directory: Path
) -> tuple[LabelsByPath, LabelsByPath]:
    groups = json.loads((data / "splits.json").read_text())["grocery_groups"]
    group_by_product = {
        product: group for group, products in groups.items() for product in products
    }
    train, test = (
        {
            path: group_by_product[name]
            for path, name in list_labeled_images(data / "grocery" / split_name, ()).items()
        }
        for split_name in ("train", "test")
    )
    known = read_known_classes(data, "grocery_broad", trial)
    return {path: group for path, group in train.items() if group in known}, test


def _split_cifar10(data: Path, work_directory: Path) -> tuple[LabelsByPath, LabelsByPath]:
    return _split_subset(data / "cifar10", read_known_classes(data, "cifar10", 0))


def _split_fashion(data: Path, work_directory: Path) -> tuple[LabelsByPath, LabelsByPath]:
    directory = work_directory / "fashion-photos"
    if not directory.exists():
        with write_atomically(directory) as temporary_path:
            _unpack_fashion("train", temporary_path / "train", _TRAIN_IMAGES_PER_CLASS)
            _unpack_fashion("t10k", temporary_path / "test", _TEST_IMAGES_PER_CLASS)
    return _split_subset(directory, read_known_classes(data, "mnist", 0))


def _split_few_shot(
    class_count: int, images_per_class: int, data: Path, work_directory: Path
) -> tuple[LabelsByPath, LabelsByPath]:
    """Draw the classes from trial 0's known ones. Its products to register are the unknowns."""
    split = json.loads((data / "splits.json").read_text())["grocery"][0]
    known = (
        np.random.default_rng(class_count)
        .choice(split["known"], class_count, replace=False)
        .tolist()
    )
    grocery = data / "grocery"
    return _list_first_images(grocery / "train", known, images_per_class), _list_first_images(
        grocery / "test", known + split["register"]
    )


def _split_subset(directory: Path, known: list[str]) -> tuple[LabelsByPath, LabelsByPath]:
    class_names = sorted(path.name for path in (directory / "test").iterdir())
    test = _list_first_images(directory / "test", class_names, _TEST_IMAGES_PER_CLASS)
    return _list_first_images(directory / "train", known, _TRAIN_IMAGES_PER_CLASS), test


def _list_first_images(
    directory: Path, names: list[str], max_count: int | None = None
) -> LabelsByPath:
    return {path: name for name in names for path in list_images(directory / name)[:max_count]}


def _unpack_fashion(split: str, directory: Path, max_count: int) -> None:
    def read_idx(name: str, header_size: int) -> np.ndarray:
        compressed = (_FASHION_FILES / f"{split}-{name}-ubyte.gz").read_bytes()
        return np.frombuffer(gzip.decompress(compressed), np.uint8, offset=header_size)

    images, labels = read_idx("images-idx3", 16).reshape(-1, 28, 28), read_idx("labels-idx1", 8)
    for label in range(10):
        (directory / str(label)).mkdir(parents=True)
        for index, image in enumerate(images[labels == label][:max_count]):
            cv2.imwrite(str(directory / str(label) / f"{index:03}.png"), image)


DATASETS: dict[str, Callable[[Path, Path], tuple[LabelsByPath, LabelsByPath]]] = {
    **{f"grocery-{trial}": partial(_split_grocery, trial) for trial in range(3)},
    "broad": partial(_split_grocery_groups, 0),
    "cifar10": _split_cifar10,
    "fashion": _split_fashion,
    **{f"first-{k}x{n}": partial(_split_few_shot, k, n) for k in (1, 2, 3) for n in (5, 20)},
}
