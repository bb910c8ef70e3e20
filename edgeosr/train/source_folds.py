"""Folds for item crops, which keep all crops of one source image together."""

import re
from pathlib import Path

import numpy as np

from edgeosr.openset.folds import NEVER_HELD_OUT, assign_grouped_folds
from edgeosr.openset.vectors import compute_group_means, group_rows_by_class, normalize_rows

# Roboflow names each augmented copy of an image ORIGINAL.rf.HASH.SUFFIX.
_COPY_SUFFIX = re.compile(r"\.rf\.[0-9a-f]{32}\.\w+$")


def get_source_key(path: Path) -> Path:
    """Return a key that is equal for the image `path` and for its augmented copies."""
    return path.parent / _COPY_SUFFIX.sub("", path.name)


def assign_source_folds(
    features: np.ndarray, class_indices: np.ndarray, source_indices: np.ndarray, seed: int
) -> np.ndarray:
    """Return (n,) folds that split neither a source image nor a group of similar source images.

    Args:
        features: (n, d) features of the crops.
        class_indices: (n,) class of each crop.
        source_indices: (n,) source image of each crop, covering 0 to the maximum.
        seed: The seed of the assignment of groups to folds.
    """
    class_sizes = np.bincount(class_indices)
    # A source with several classes is stratified by its rarest one.
    source_classes = np.array(
        [
            min(class_indices[rows], key=lambda index: (class_sizes[index], index))
            for rows in group_rows_by_class(source_indices)
        ]
    )
    source_features = compute_group_means(normalize_rows(features), source_indices)
    source_folds = assign_grouped_folds(source_features, source_classes, seed)
    for rows in group_rows_by_class(class_indices):
        # Training needs at least one crop of each class.
        if (source_folds[source_indices[rows]] == 0).all():
            source_folds[source_indices[rows[0]]] = NEVER_HELD_OUT
    return source_folds[source_indices]
