"""The image variations on which the diversity paper tests."""

import math
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from edgeosr.imaging.image_files import expand_image_paths, read_image
from edgeosr.openset.vectors import subsample_evenly
from papers.datasets import LabeledImages

_BACKGROUND_IMAGE_COUNT = 20
_MIN_PATCH_STD = 25
_HEAD_SHAPE = (32, 28)
# The rows above the shoulders, and a level that the dark room stays under.
_HEAD_ROWS = 42
_SKIN_LEVEL = 0.45


def create_mnist_variations(digits: LabeledImages, scenes: Path) -> dict[str, LabeledImages]:
    """Make the sets of Larochelle et al. (ICML 2007), with backgrounds cut from these images."""
    rng = np.random.default_rng(0)
    plain = digits.images[..., 0]
    rotated = np.stack([_rotate(digit, rng.uniform(0, 360)) for digit in plain])
    paths = subsample_evenly(np.array(expand_image_paths([scenes])), _BACKGROUND_IMAGE_COUNT)
    backgrounds = [cv2.cvtColor(read_image(path), cv2.COLOR_BGR2GRAY) for path in paths]
    patches = np.stack([_sample_patch(backgrounds, plain.shape[1], rng) for _ in plain])
    variations = {
        "basic": plain,
        "rot": rotated,
        "rand": np.maximum(plain, rng.integers(256, size=plain.shape, dtype=np.uint8)),
        "bg-img": np.maximum(plain, patches),
        "bg-rot": np.maximum(rotated, patches),
    }
    return {name: replace(digits, images=images[..., None]) for name, images in variations.items()}


def add_noise_blocks(dataset: LabeledImages, fraction: float) -> LabeledImages:
    """Cover `fraction` of each image with a randomly positioned square of uniform noise."""
    rng, images = np.random.default_rng(0), dataset.images.copy()
    _, height, width, channels = images.shape
    side = round(math.sqrt(fraction * height * width))
    for image in images:
        y, x = rng.integers([height - side + 1, width - side + 1])
        image[y : y + side, x : x + side] = rng.integers(256, size=(side, side, channels))
    return replace(dataset, images=images)


def crop_heads(faces: LabeledImages) -> LabeledImages:
    """Crop the CMU faces to the head, since the background and clothing identify the person."""

    def crop_head(image: np.ndarray) -> np.ndarray:
        upper = image[:_HEAD_ROWS, :, 0]
        rows, columns = np.nonzero(upper > _SKIN_LEVEL * upper.max())
        center = float(np.median(columns)), float(np.median(rows)) - 3
        return cv2.resize(cv2.getRectSubPix(image, _HEAD_SHAPE[::-1], center), (32, 32))[..., None]

    return replace(faces, images=np.stack([crop_head(image) for image in faces.images]))


def _rotate(digit: np.ndarray, degrees: float) -> np.ndarray:
    center = (len(digit) - 1) / 2
    return cv2.warpAffine(digit, cv2.getRotationMatrix2D((center, center), degrees, 1), digit.shape)


def _sample_patch(scenes: list[np.ndarray], side: int, rng: np.random.Generator) -> np.ndarray:
    """Return a patch with some contrast, or the last of a hundred tries."""
    for _ in range(100):
        scene = scenes[rng.integers(len(scenes))]
        y, x = rng.integers(np.array(scene.shape) - side + 1)
        patch = scene[y : y + side, x : x + side]
        if patch.std() >= _MIN_PATCH_STD:
            break
    return patch
