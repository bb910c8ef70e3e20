"""The papers' datasets, as arrays."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from scipy.io import loadmat

from edgeosr.errors import InputError
from edgeosr.imaging.dataset_directories import list_labeled_images
from edgeosr.imaging.image_files import read_image

_GRAYSCALE_DATASETS = ("mnist", "cmu_faces")


@dataclass(frozen=True)
class LabeledImages:
    """(n, height, width, channels) uint8 images, RGB or grayscale, with their (n,) class names."""

    images: np.ndarray
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: np.ndarray | slice) -> "LabeledImages":
        return LabeledImages(self.images[rows], self.labels[rows])

    @property
    def class_indices(self) -> np.ndarray:
        """(n,) the index of each image's label in the sorted class names."""
        return np.unique(self.labels, return_inverse=True)[1]

    def shuffle(self, seed: int) -> "LabeledImages":
        return self[np.random.default_rng(seed).permutation(len(self))]


def load_split(data: Path, name: str, split: str) -> LabeledImages:
    """Read DATA/name/split/CLASS/*, or for SVHN the original DATA/svhn/split_32x32.mat."""
    if name == "svhn":
        return _load_svhn(data / "svhn" / f"{split}_32x32.mat")
    labels_by_path = list_labeled_images(data / name / split, ())
    conversion = cv2.COLOR_BGR2GRAY if name in _GRAYSCALE_DATASETS else cv2.COLOR_BGR2RGB
    images = [np.atleast_3d(cv2.cvtColor(read_image(path), conversion)) for path in labels_by_path]
    return LabeledImages(np.stack(images), np.array(list(labels_by_path.values())))


def _load_svhn(path: Path) -> LabeledImages:
    if not path.is_file():
        raise InputError(f"{path} is missing. Download SVHN's cropped digits to that path.")
    arrays = loadmat(path)
    # Images are the last axis there, and the digit 0 has the label 10.
    return LabeledImages(np.moveaxis(arrays["X"], 3, 0), (arrays["y"].ravel() % 10).astype(str))
