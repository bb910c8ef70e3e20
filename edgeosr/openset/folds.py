"""Cross-validation folds that keep near-duplicates together.

An image whose near-duplicate is in the fit scores too low, so a threshold calibrated on such images
rejects several times the target fraction of new ones.
"""

from collections.abc import Callable

import numpy as np

from edgeosr.openset.vectors import compute_group_means, group_rows_by_class, normalize_rows

FOLD_COUNT = 4
NEVER_HELD_OUT = -1

_IMAGES_PER_GROUP = 8
# Ranges of the nearest-neighbor distance, relative to the ninth-nearest and to the median distance.
# Below a range, images come in series of near-duplicates; above it, they are independent.
_INDEPENDENCE_RATIO_RANGES = (0.72, 0.8), (0.58, 0.66)
# Two images are near-duplicates up to this fraction of the median distance within their class.
_NEAR_DUPLICATE_RATIO = 0.35
# Ward's method is quadratic, so a larger class is subsampled and then assigned to the centroids.
_MAX_CLUSTERED_ROWS = 1500

ClusteringFunction = Callable[[np.ndarray, int], np.ndarray]


def cluster_by_ward(vectors: np.ndarray, max_clusters: int) -> np.ndarray:
    """Return (n,) cluster indices from 0 for (n, d) `vectors`, by Ward's method."""
    from scipy.cluster.hierarchy import fcluster, linkage

    if len(vectors) < 2:
        return np.zeros(len(vectors), dtype=np.intp)
    subsample = _subsample_for_clustering(vectors)
    groups = fcluster(linkage(subsample, "ward"), max_clusters, "maxclust")
    if len(subsample) < len(vectors):
        groups = _compute_squared_distances(
            vectors, compute_group_means(subsample, groups - 1)
        ).argmin(axis=1)
    return np.unique(groups, return_inverse=True)[1]


def cluster_by_farthest_points(vectors: np.ndarray, max_clusters: int) -> np.ndarray:
    """Return (n,) cluster indices from 0 for (n, d) `vectors`, by farthest-point clustering.

    Registration uses this, because importing SciPy would take longer than the rest of its fit.
    """
    distances = [np.square(vectors - vectors[0]).sum(axis=1)]
    while len(distances) < max_clusters and (min_distances := np.min(distances, axis=0)).any():
        distances.append(np.square(vectors - vectors[min_distances.argmax()]).sum(axis=1))
    return np.argmin(distances, axis=0)


def assign_grouped_folds(
    features: np.ndarray,
    labels: np.ndarray,
    seed: int = 0,
    cluster: ClusteringFunction = cluster_by_ward,
) -> np.ndarray:
    """Cluster each class into groups of similar images, and assign whole groups to folds.

    Args:
        features: (n, d) features from a network that was not trained on these images.
        labels: (n,) class of each row.
        seed: The seed of the assignment of groups to folds.
        cluster: The clustering function that makes the groups.

    Returns:
        (n,) folds below `FOLD_COUNT`, or `NEVER_HELD_OUT` for a class with a single group. Fold 0
        has at most half of a class, so that training can leave it out.
    """
    generator = np.random.default_rng(seed)
    folds = np.full(len(labels), NEVER_HELD_OUT)
    rows_by_class = group_rows_by_class(labels)
    group_size = _estimate_group_size(
        [normalize_rows(_subsample_for_clustering(features[rows])) for rows in rows_by_class]
    )
    for rows in rows_by_class:
        vectors = normalize_rows(features[rows])
        groups = cluster(
            vectors, max(FOLD_COUNT, round(_count_distinct_images(vectors) / group_size))
        )
        if groups.max() == 0:
            continue
        class_folds = generator.permutation(groups.max() + 1)[groups] % FOLD_COUNT
        if np.mean(class_folds == 0) > 0.5:
            class_folds = (class_folds - 1) % (class_folds.max() + 1)
        folds[rows] = class_folds
    return folds


def _estimate_group_size(vectors_by_class: list[np.ndarray]) -> float:
    """Return the number of images per group: from `_IMAGES_PER_GROUP` down to 1.

    In a dataset of independent images, such as a catalog, holding out a whole cluster removes a
    mode of the class and overestimates the scores of new images. In such a dataset the nearest
    neighbor is hardly closer than the next ones.
    """
    ratios_by_class = []
    for vectors in vectors_by_class:
        if len(vectors) < 2 * _IMAGES_PER_GROUP:
            continue
        squared_distances = _compute_squared_distances(vectors, vectors)
        distances = np.sqrt(np.sort(squared_distances, axis=1)[:, 1:]) + 1e-9
        references = distances[:, _IMAGES_PER_GROUP], np.median(distances)
        ratios_by_class.append([np.median(distances[:, 0] / reference) for reference in references])
    if 2 * len(ratios_by_class) <= len(vectors_by_class):
        return _IMAGES_PER_GROUP
    ratios = np.quantile(ratios_by_class, 0.25, axis=0)
    return max(
        float(np.interp(ratio, ratio_range, (_IMAGES_PER_GROUP, 1)))
        for ratio, ratio_range in zip(ratios, _INDEPENDENCE_RATIO_RANGES, strict=True)
    )


def _count_distinct_images(vectors: np.ndarray) -> float:
    """Return the number of images, counting each set of near-duplicates once."""
    subsample = _subsample_for_clustering(vectors)
    distances = _compute_squared_distances(subsample, subsample)
    np.fill_diagonal(distances, 0)
    duplicate_counts = (distances <= _NEAR_DUPLICATE_RATIO**2 * np.median(distances)).sum(axis=1)
    return float((1 / duplicate_counts).sum())


def _subsample_for_clustering(vectors: np.ndarray) -> np.ndarray:
    return vectors[:: -(-len(vectors) // _MAX_CLUSTERED_ROWS)]


def _compute_squared_distances(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    squared_norms = (left**2).sum(axis=1)[:, None] + (right**2).sum(axis=1)
    return np.maximum(squared_norms - 2 * left @ right.T, 0)
