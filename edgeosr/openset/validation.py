"""Estimating open-set performance from known classes only, by leaving classes out."""

from dataclasses import dataclass

import numpy as np

from edgeosr.openset.gaussian_rule import GaussianRule
from edgeosr.openset.metrics import Metrics, compute_metrics
from edgeosr.openset.predictions import Predictions
from edgeosr.openset.size_rule import merge_size_classes
from edgeosr.openset.threshold import DEFAULT_FALSE_REJECT, calibrate_threshold

_ROUND_COUNT = 4


@dataclass(frozen=True)
class ValidationMetrics:
    """Closed-set accuracy, and means of `Metrics` over the rounds of `validate_open_set`."""

    accuracy: float
    auroc: float
    oscr: float
    macro_f1: float


def validate_open_set(
    features: np.ndarray, labels: np.ndarray, held_out: np.ndarray, sizes: np.ndarray | None = None
) -> ValidationMetrics | None:
    """Evaluate the held-out images in rounds that each treat a subset of the classes as unknown.

    The result is optimistic for a network trained on these classes, so use it only to compare.

    Args:
        features: (n, d) features.
        labels: (n,) class names.
        held_out: (n,) True for the images that the network was not trained on.
        sizes: (n,) item sizes. Classes that their sizes separate count as one class, because the
            features need not separate them.

    Returns:
        The metrics, or None unless two classes have both held-out and training images.
    """
    if sizes is not None:
        labels = merge_size_classes(features, labels, sizes)
    classes = np.intersect1d(labels[held_out], labels[~held_out])
    if len(classes) < 2:
        return None

    def evaluate_without(unknown_classes: np.ndarray) -> Metrics:
        is_fitted = ~held_out & ~np.isin(labels, unknown_classes)
        names, class_indices = np.unique(labels[is_fitted], return_inverse=True)
        nearest, scores = GaussianRule.fit(features[is_fitted], class_indices).score(
            features[held_out]
        )
        is_known = np.isin(labels[held_out], names)
        threshold = calibrate_threshold(scores[is_known], DEFAULT_FALSE_REJECT).threshold
        true_labels = list(np.where(is_known, labels[held_out], np.array(None)))
        return compute_metrics(true_labels, Predictions(names[nearest], scores, threshold))

    round_metrics = [
        evaluate_without(classes[round_index::_ROUND_COUNT])
        for round_index in range(min(_ROUND_COUNT, len(classes)))
    ]
    means = np.array(
        [[metrics.auroc, metrics.oscr, metrics.macro_f1] for metrics in round_metrics], float
    ).mean(axis=0)
    return ValidationMetrics(
        evaluate_without(classes[:0]).closed_set_accuracy or 0.0, *means.tolist()
    )
