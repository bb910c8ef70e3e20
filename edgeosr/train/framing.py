"""Selecting what the model sees of an image: its central square, all of it, or each item."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from edgeosr.errors import InputError
from edgeosr.imaging.image_files import read_crop, read_files, read_image
from edgeosr.imaging.preprocessing import Preprocessing, extract_crop
from edgeosr.openset.classifier import predict_out_of_fold
from edgeosr.openset.folds import NEVER_HELD_OUT, assign_grouped_folds
from edgeosr.openset.samples import Samples
from edgeosr.openset.vectors import group_rows_by_class, normalize_rows, subsample_evenly
from edgeosr.progress import log, show_progress
from edgeosr.train.dataset import Dataset
from edgeosr.train.item_extraction import extract_items
from edgeosr.train.network import Network
from edgeosr.train.options import TrainOptions

# The comparison uses a subset, so that its cost does not depend on the size of the dataset.
_MAX_CLASS_COUNT, _MAX_IMAGE_COUNT, _ASPECT_IMAGE_COUNT = 12, 144, 9
# From this median aspect ratio on, the central square omits at least half of an image.
_MIN_ELONGATED_ASPECT = 2.0
# A clear win, in standard deviations of McNemar's test on the images that only one framing names.
_MIN_Z_SCORE = 2.5
_MIN_USABLE_FRACTION = 0.9


def select_framing(network: Network, dataset: Dataset, options: TrainOptions) -> Preprocessing:
    """Return the preprocessing that `options` or `dataset` require, or that is clearly best.

    The default is the network's own. It is compared with locating unless `options.locate` is
    False, and with the whole image if the images are elongated. The choice is logged.
    """
    default = network.preprocessing
    locating, stretching = replace(default, locate=True), replace(default, stretch=True)
    if options.locate or (dataset.boxes and options.locate is None):
        return locating
    if options.stretch:
        return stretching
    # Random weights have no features to compare, and a checkpoint prescribes its preprocessing.
    if dataset.boxes or options.weights or not options.pretrained:
        return default
    paths = _sample_paths(dataset)
    alternatives = {"whole images": stretching} if _is_elongated(paths) else {}
    if options.locate is None:
        alternatives["located items"] = locating
    if not alternatives:
        return default
    preprocessing, reason = _compare_framings(network, dataset, paths, alternatives)
    if preprocessing.locate:
        log.info("Locating items: %s. --no-locate turns this off.", reason)
    elif preprocessing.stretch:
        log.info("Using the whole of each image, resized to a square: %s.", reason)
    else:
        hint = " --locate finds the items in each image." if options.locate is None else ""
        log.info("Using the central square of each image: %s.%s", reason, hint)
    return preprocessing


def _sample_paths(dataset: Dataset) -> list[Path]:
    """Return evenly spaced training images of evenly spaced classes."""
    paths = [path for path in dataset.images if path not in dataset.held_out]
    rows_by_class = group_rows_by_class(np.array([dataset.images[path] for path in paths], object))
    class_indices = subsample_evenly(np.arange(len(rows_by_class)), _MAX_CLASS_COUNT)
    max_count = _MAX_IMAGE_COUNT // len(class_indices)
    return [
        paths[row]
        for class_index in class_indices
        for row in subsample_evenly(rows_by_class[class_index], max_count)
    ]


def _is_elongated(paths: list[Path]) -> bool:
    subset = [paths[row] for row in subsample_evenly(np.arange(len(paths)), _ASPECT_IMAGE_COUNT)]
    aspects = [
        max(shape) / min(shape)
        for _, shape in read_files(subset, lambda path: read_image(path).shape[:2])
        if not isinstance(shape, InputError)
    ]
    return bool(aspects and np.median(aspects) >= _MIN_ELONGATED_ASPECT)


def _compare_framings(
    network: Network, dataset: Dataset, paths: list[Path], alternatives: dict[str, Preprocessing]
) -> tuple[Preprocessing, str]:
    """Return the alternative that beats the network's preprocessing or else that one, and why."""
    default = network.preprocessing
    labels = np.array([dataset.images[path] for path in paths], object)
    if len(set(labels)) < 2 or len(paths) < _MIN_Z_SCORE**2:
        return default, "there are too few classes or images for a comparison"

    def embed_with(preprocessing: Preprocessing) -> np.ndarray:
        return _embed_images(network, paths, partial(_read_framed_crop, dataset, preprocessing))

    default_features = embed_with(default)
    assign_folds = partial(assign_grouped_folds, labels=labels)
    is_correct = _cross_validate(default_features, labels, assign_folds(default_features))
    if not _is_clear_win(np.ones_like(is_correct), is_correct):
        return default, f"it names {is_correct.sum()} of {len(paths)} held-out images"
    selected, max_correct_count, comparisons = default, 0, []
    for name, preprocessing in alternatives.items():
        features = embed_with(preprocessing)
        if (usable_count := features.any(axis=1).sum()) < _MIN_USABLE_FRACTION * len(paths):
            comparisons.append(f"only {usable_count} of {len(paths)} images yield {name}")
            continue
        # The folds come from the features of both framings, so that they favor neither.
        folds = assign_folds(np.hstack([default_features, features]))
        is_correct = _cross_validate(features, labels, folds)
        is_default_correct = _cross_validate(default_features, labels, folds)
        comparisons.append(
            f"{name} name {is_correct.sum()} of {len(paths)} held-out images, and central squares "
            f"{is_default_correct.sum()}"
        )
        if _is_clear_win(is_correct, is_default_correct) and is_correct.sum() > max_correct_count:
            selected, max_correct_count = preprocessing, is_correct.sum()
    return selected, "; ".join(comparisons)


def _read_framed_crop(dataset: Dataset, preprocessing: Preprocessing, path: Path) -> np.ndarray:
    """Return the square crop of the image `path`, or of its largest item."""
    if preprocessing.locate:
        return extract_crop(extract_items(path, dataset, preprocessing)[0].crop, preprocessing)
    return read_crop(path, preprocessing)


def _embed_images(
    network: Network, paths: list[Path], read: Callable[[Path], np.ndarray]
) -> np.ndarray:
    """Return (n, d) unit features of `paths`, with a zero row where `read` fails."""
    results = show_progress(read_files(paths, read), "Comparing crops", len(paths))
    crops = {row: crop for row, (_, crop) in enumerate(results) if isinstance(crop, np.ndarray)}
    features = np.zeros((len(paths), len(network.origin)), np.float32)
    if crops:
        features[list(crops)] = normalize_rows(network.infer(crops.values()).features)
    return features


def _cross_validate(features: np.ndarray, labels: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Return (n,) whether each image is named correctly when held out. A zero row is not."""
    is_correct, is_usable = np.zeros(len(labels), bool), features.any(axis=1)
    if (folds[is_usable] != NEVER_HELD_OUT).any():
        samples = Samples(features, labels, folds, np.zeros(len(labels), bool))[is_usable]
        is_correct[is_usable] = predict_out_of_fold(samples).nearest == samples.labels
    return is_correct


def _is_clear_win(is_correct: np.ndarray, is_default_correct: np.ndarray) -> bool:
    gain = int(is_correct.sum()) - int(is_default_correct.sum())
    return gain > _MIN_Z_SCORE * math.sqrt((is_correct != is_default_correct).sum())
