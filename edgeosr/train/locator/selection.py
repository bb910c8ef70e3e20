"""Training a locator, and keeping it only if it beats the label-free one on held-out images."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np
import torch

from edgeosr.engines.trained_locator import TrainedLocator, resize_longer_side
from edgeosr.imaging.box_datasets import LabeledBox, convert_to_pixels
from edgeosr.imaging.image_files import read_files, read_image
from edgeosr.imaging.segmentation import locate_items
from edgeosr.openset.folds import cluster_by_ward
from edgeosr.openset.localization import (
    LocalizationMetrics,
    compute_areas,
    compute_localization_metrics,
    pad_boxes,
)
from edgeosr.openset.vectors import group_rows_by_class, normalize_rows
from edgeosr.progress import format_count, show_progress
from edgeosr.train.locator.fitting import fit_locator
from edgeosr.train.locator.network import LocatorNetwork, Trunk
from edgeosr.train.locator.tiles import LabeledImage
from edgeosr.train.source_folds import get_source_key
from edgeosr.train.torch_engine import TorchEngine

_MAX_IMAGE_COUNT, _MAX_IMAGE_SIDE = 500, 768
_HELD_OUT_FRACTION, _MIN_HELD_OUT_BOXES = 0.2, 20
_MIN_SOURCE_COUNT, _SOURCES_PER_GROUP, _GROUPING_SIDE = 15, 3, 96
# A trained locator is slower, and less certain to find items that are unlike the labeled ones.
_MIN_F1_GAIN = 0.02
# The label-free locator is compared at its best padding, so that loose labels do not decide.
_PADDINGS = (0.0, 0.025, 0.05, 0.075, 0.1, 0.15)
# The input size gives nine of ten items at least this geometric mean of width and height.
_MIN_ITEM_SIDE, _INPUT_SIZES = 22, range(256, 641, 64)


def train_locator(
    annotations: Mapping[Path, Sequence[LabeledBox]], seed: int
) -> tuple[LocatorNetwork | None, str]:
    """Return the trained locator, or None if the label-free one is preferable, and the reason."""
    paths, images, label_free_boxes = _read_images(annotations)
    sources = np.array([str(get_source_key(path)) for path in paths])
    if len(set(sources)) < _MIN_SOURCE_COUNT:
        return _keep_label_free(f"training one needs {_MIN_SOURCE_COUNT} different images")
    metrics = _measure_with_padding(label_free_boxes, images)
    if metrics.f1 > 1 - _MIN_F1_GAIN:
        return _keep_label_free(f"it leaves training nothing to gain ({_format_metrics(metrics)})")
    is_held_out = select_held_out_images(_embed_images(images), sources, seed)
    held_out = [images[row] for row in np.flatnonzero(is_held_out)]
    training = [images[row] for row in np.flatnonzero(~is_held_out)]
    if min(sum(len(x.boxes) for x in part) for part in (held_out, training)) < _MIN_HELD_OUT_BOXES:
        return _keep_label_free("there are too few boxes to train and validate another")
    network = fit_locator(training, _select_input_size(training), seed)
    locator = TrainedLocator(TorchEngine(network), network.size)
    trained = compute_localization_metrics((locator(x.pixels), x.boxes) for x in held_out)
    baseline = _measure_with_padding(
        [label_free_boxes[row] for row in np.flatnonzero(is_held_out)], held_out
    )
    comparison = (
        f"on {format_count(len(held_out), 'held-out image')}: {_format_metrics(trained)} trained, "
        f"{_format_metrics(baseline)} label-free"
    )
    if trained.f1 < baseline.f1 + _MIN_F1_GAIN:
        return _keep_label_free(f"training gave no clear gain ({comparison})")
    return network, f"Using the trained locator ({comparison})."


def select_held_out_images(features: np.ndarray, sources: np.ndarray, seed: int) -> np.ndarray:
    """Return an (n,) mask of whole groups of similar images, with at most half of the images.

    Args:
        features: (n, d) features of the images.
        sources: (n,) keys that are equal for augmented copies of one image.
    """
    source_rows = group_rows_by_class(sources)
    means = np.stack([features[rows].mean(axis=0) for rows in source_rows])
    groups = cluster_by_ward(normalize_rows(means), len(means) // _SOURCES_PER_GROUP)
    is_held_out = np.zeros(len(features), bool)
    for group in np.random.default_rng(seed).permutation(groups.max() + 1):
        rows = np.concatenate([source_rows[index] for index in np.flatnonzero(groups == group)])
        is_incomplete = is_held_out.mean() < _HELD_OUT_FRACTION
        is_held_out[rows] = is_incomplete and is_held_out.sum() + len(rows) <= len(features) / 2
    return is_held_out


def _read_images(
    annotations: Mapping[Path, Sequence[LabeledBox]],
) -> tuple[list[Path], list[LabeledImage], list[np.ndarray]]:
    """Return the paths, reduced pixels and label-free boxes of a subsample of readable images."""

    def read_labeled_image(path: Path) -> tuple[LabeledImage, np.ndarray]:
        frame = read_image(path)
        frame = resize_longer_side(frame, min(_MAX_IMAGE_SIDE, max(frame.shape[:2])))
        boxes = convert_to_pixels(annotations[path], frame.shape)
        return LabeledImage(frame, boxes), locate_items(frame)

    paths = list(annotations)[:: math.ceil(len(annotations) / _MAX_IMAGE_COUNT)]
    results = show_progress(read_files(paths, read_labeled_image), "Locating", len(paths))
    # Storing the classifier's images has already reported the unreadable ones.
    valid = {path: result for path, result in results if isinstance(result, tuple)}
    return list(valid), [image for image, _ in valid.values()], [x for _, x in valid.values()]


@torch.no_grad()
def _embed_images(images: Sequence[LabeledImage]) -> np.ndarray:
    trunk, size = Trunk(pretrained=True).eval(), (_GROUPING_SIDE, _GROUPING_SIDE)
    pixels = np.stack([cv2.resize(x.pixels, size, interpolation=cv2.INTER_AREA) for x in images])
    batches = torch.tensor(pixels).flip(3).split(32)
    return torch.cat([trunk(batch)[1].flatten(1) for batch in batches]).numpy()


def _select_input_size(images: Sequence[LabeledImage]) -> int:
    sides = [np.sqrt(compute_areas(image.boxes)) / max(image.pixels.shape[:2]) for image in images]
    min_size = _MIN_ITEM_SIDE / np.quantile(np.concatenate(sides), 0.1)
    return next((size for size in _INPUT_SIZES if size >= min_size), _INPUT_SIZES[-1])


def _measure_with_padding(
    located_boxes: Sequence[np.ndarray], images: Sequence[LabeledImage]
) -> LocalizationMetrics:
    pairs = list(zip(located_boxes, images, strict=True))
    candidates = (
        compute_localization_metrics((pad_boxes(boxes, padding), x.boxes) for boxes, x in pairs)
        for padding in _PADDINGS
    )
    return max(candidates, key=lambda metrics: metrics.f1)


def _format_metrics(metrics: LocalizationMetrics) -> str:
    return f"recall {metrics.recall or 0:.3f} and precision {metrics.precision or 0:.3f}"


def _keep_label_free(reason: str) -> tuple[None, str]:
    return None, f"Using the label-free locator: {reason}."
