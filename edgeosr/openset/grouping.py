"""Near-duplicate detection and clustering of features, scaled by a classifier's threshold."""

import numpy as np

from edgeosr.openset.classifier import OpenSetClassifier
from edgeosr.openset.gaussian_rule import KERNEL_GAMMA
from edgeosr.openset.size_rule import MIN_TOLERANCE
from edgeosr.openset.vectors import compute_dot_products, group_rows_by_class

# Multiples of `_compute_distance_scale`, chosen on the grocery training images.
_NEAR_DUPLICATE_RATIO = 0.18
_SAME_ITEM_RATIO = 1.3
# A floor on the cut distance: new classes are looser than those that a network was trained on.
_MIN_CUT_DISTANCE = 0.25


def is_new_view(
    classifier: OpenSetClassifier, direction: np.ndarray, other_directions: np.ndarray
) -> bool:
    """Return True if the (d,) `direction` is not a near-duplicate of any (n, d) other direction.

    Both arrays come from `project_views`.
    """
    similarity = compute_dot_products(direction[None], other_directions).max(initial=-1)
    return bool(1 - similarity > _NEAR_DUPLICATE_RATIO * _compute_distance_scale(classifier))


def project_views(classifier: OpenSetClassifier, features: np.ndarray) -> np.ndarray:
    """Return the (n, d) directions of (n, d) `features`, for `is_new_view`."""
    return classifier.rule.compute_directions(features)


def count_distinct_views(classifier: OpenSetClassifier, features: np.ndarray) -> int:
    """Return the number of (n, d) `features`, counting each set of near-duplicates once."""
    directions = project_views(classifier, features)
    distinct_rows: list[int] = []
    for row, direction in enumerate(directions):
        if is_new_view(classifier, direction, directions[distinct_rows]):
            distinct_rows.append(row)
    return len(distinct_rows)


def group_items(classifier: OpenSetClassifier, features: np.ndarray) -> list[np.ndarray]:
    """Cluster (n, d) `features` into candidate classes; return each one's rows, largest first."""
    from scipy.cluster.hierarchy import fcluster, linkage
    from scipy.spatial.distance import squareform

    if len(features) < 2:
        return [np.arange(1)] * len(features)
    whitened = classifier.rule.project(features)[1]
    distances = squareform(np.maximum(1 - whitened @ whitened.T, 0), checks=False)
    cut_distance = max(_SAME_ITEM_RATIO * _compute_distance_scale(classifier), _MIN_CUT_DISTANCE)
    groups = fcluster(linkage(distances, "average"), cut_distance, "distance")
    return _sort_groups(group_rows_by_class(groups))


def split_groups_by_size(
    groups: list[np.ndarray], sizes: np.ndarray, is_size_rejected: np.ndarray
) -> list[np.ndarray]:
    """Split each result of `group_items` that has size-rejected items at the gaps in its sizes.

    Args:
        groups: The rows of each group.
        sizes: (n,) item sizes.
        is_size_rejected: (n,) True for the items that are unknown only for their size.
    """
    split_groups: list[np.ndarray] = []
    for rows in groups:
        if is_size_rejected[rows].any():
            sorted_rows = rows[np.argsort(sizes[rows])]
            gap_indices = np.flatnonzero(np.diff(np.log(sizes[sorted_rows])) > MIN_TOLERANCE)
            split_groups += map(np.sort, np.split(sorted_rows, gap_indices + 1))
        else:
            split_groups.append(rows)
    return _sort_groups(split_groups)


def _sort_groups(groups: list[np.ndarray]) -> list[np.ndarray]:
    return sorted(groups, key=lambda rows: (-len(rows), rows[0]))


def _compute_distance_scale(classifier: OpenSetClassifier) -> float:
    """Return the cosine distance at which one Gaussian's unknown score reaches the threshold."""
    return float(-np.log(1 - min(classifier.calibration.threshold, 0.9)) / KERNEL_GAMMA)
