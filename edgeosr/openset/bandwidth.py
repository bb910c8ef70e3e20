"""Per-class kernel bandwidths, which grow with the spread of a class's images.

The spread of a class is the mean cosine distance between two of its images.
"""

import numpy as np

from edgeosr.openset.vectors import compute_group_means

# The bandwidth is the relative spread to this power.
_SPREAD_EXPONENT = 0.65
# The relative spread is shrunk toward 1 with the weight of this many images.
_PRIOR_IMAGE_COUNT = 4
_BANDWIDTH_LIMITS = (0.6, 1.6)


def compute_mean_spread(
    directions: np.ndarray, labels: np.ndarray, few_shot_weights: np.ndarray
) -> np.ndarray:
    """Return the () mean spread. The arguments are those of `compute_class_bandwidths`.

    Few-shot and single-image classes have almost no weight, so registration leaves the mean as it
    was when the threshold was calibrated.
    """
    class_weights = (np.bincount(labels) > 1) * (1.0 - few_shot_weights) + 1e-6
    return np.array(
        max(np.average(_compute_spreads(directions, labels), weights=class_weights), 1e-3),
        np.float32,
    )


def compute_class_bandwidths(
    directions: np.ndarray,
    labels: np.ndarray,
    mean_spread: np.ndarray,
    few_shot_weights: np.ndarray,
) -> np.ndarray:
    """Return the (k,) bandwidths; 1 for a class whose spread is `mean_spread`.

    Args:
        directions: (n, d) unit vectors.
        labels: (n,) class indices that cover 0 to k - 1.
        mean_spread: () the result of `compute_mean_spread`.
        few_shot_weights: (k,) from 0 to 1. A class of weight 1 gets bandwidth 1.
    """
    degrees_of_freedom = np.bincount(labels) - 1
    relative_spreads = (
        degrees_of_freedom * _compute_spreads(directions, labels) / mean_spread + _PRIOR_IMAGE_COUNT
    ) / (degrees_of_freedom + _PRIOR_IMAGE_COUNT)
    bandwidths = np.clip(relative_spreads**_SPREAD_EXPONENT, *_BANDWIDTH_LIMITS)
    # A few-shot class's spread is unreliable. `GaussianRule.score` adjusts its bandwidth instead.
    return (bandwidths ** (1 - few_shot_weights)).astype(np.float32)


def _compute_spreads(directions: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the (k,) spreads; 0 for a class with one image."""
    image_counts = np.bincount(labels)
    variances = 1 - np.square(compute_group_means(directions, labels)).sum(axis=1)
    return np.maximum(variances, 0) * image_counts / np.maximum(image_counts - 1, 1)
