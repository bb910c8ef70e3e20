"""Detection of classes whose images are frames of one or a few videos.

Any fold of such a class is a few frames away from the others, so its scores are not independent
samples of what new images score.
"""

import numpy as np

from edgeosr.openset.folds import FOLD_COUNT, NEVER_HELD_OUT
from edgeosr.openset.vectors import group_rows_by_class, normalize_rows, subsample_evenly

# Neighbor distances shrink as a class grows, so a larger class is subsampled to this size.
_MAX_IMAGE_COUNT = 64
_NEIGHBOR_COUNT = 3
_MIN_SEQUENCE_LENGTH = 6
# The longest link between two frames, as a fraction of the median distance within their class.
_MAX_THUMBNAIL_RATIO, _MAX_FEATURE_RATIO = 0.55, 0.6
# Thumbnails whose RMS difference is below this many gray levels differ by sensor noise only.
_NOISE_LEVEL = 3.0
_THUMBNAIL_SIZE = 16


def make_thumbnail(image: np.ndarray) -> np.ndarray:
    """Return the flattened thumbnail of a (height, width, 3) uint8 image."""
    for _ in range(2):
        starts = np.arange(_THUMBNAIL_SIZE) * len(image) // _THUMBNAIL_SIZE
        row_counts = np.maximum(np.diff(starts, append=len(image)), 1)
        sums = np.add.reduceat(image, starts, dtype=np.float32)
        image = (sums / row_counts[:, None, None]).swapaxes(0, 1)
    return image.ravel().astype(np.float32)


def mark_sequence_folds(
    folds: np.ndarray,
    features: np.ndarray,
    labels: np.ndarray,
    thumbnails: np.ndarray | None = None,
) -> np.ndarray:
    """Add `FOLD_COUNT` to the fold of each held-out image of a class that consists of video frames.

    A refit has no pixels, so the stored fold carries the result. File names and row order are
    not used.

    Args:
        folds: (n,) folds below `FOLD_COUNT`, or `NEVER_HELD_OUT`.
        features: (n, d) features.
        labels: (n,) class of each row.
        thumbnails: (n, p) results of `make_thumbnail`. Without them, independent images that
            differ in one factor only, such as rotation, can be taken for frames.

    Returns:
        (n,) folds. `fold % FOLD_COUNT` is the original fold of a held-out image.
    """
    marked_folds = folds.copy()
    for class_rows in group_rows_by_class(labels):
        is_held_out = folds[class_rows] != NEVER_HELD_OUT
        held_out_rows, other_rows = class_rows[is_held_out], class_rows[~is_held_out]
        if len(class_rows) < _MIN_SEQUENCE_LENGTH or not len(held_out_rows):
            continue
        held_out_count = max(_MAX_IMAGE_COUNT // FOLD_COUNT, _MAX_IMAGE_COUNT - len(other_rows))
        scored_rows = subsample_evenly(held_out_rows, held_out_count)
        context_rows = subsample_evenly(other_rows, _MAX_IMAGE_COUNT - len(scored_rows))
        rows = np.concatenate([scored_rows, context_rows])
        lengths = _compute_sequence_lengths(
            features[rows], None if thumbnails is None else thumbnails[rows]
        )
        if np.mean(lengths[: len(scored_rows)] >= _MIN_SEQUENCE_LENGTH) > 0.5:
            marked_folds[held_out_rows] += FOLD_COUNT
    return marked_folds


def _compute_sequence_lengths(features: np.ndarray, thumbnails: np.ndarray | None) -> np.ndarray:
    """Return the size of each image's connected component in the graph of adjacent frames.

    Two images are adjacent if they are nearest neighbors in feature space and close in pixels.
    Independent images with similar features still differ in position, light or background.
    """
    feature_distances = _compute_distances(normalize_rows(features))
    if thumbnails is None:
        distances, ratio, noise_level = feature_distances, _MAX_FEATURE_RATIO, 0.0
    else:
        distances = _compute_distances(thumbnails)
        ratio, noise_level = _MAX_THUMBNAIL_RATIO, _NOISE_LEVEL
    median_distance = np.median(distances[np.triu_indices_from(distances, 1)])
    is_neighbor = feature_distances <= np.sort(feature_distances, axis=1)[:, [_NEIGHBOR_COUNT]]
    is_linked = (is_neighbor | is_neighbor.T) & (distances <= ratio * median_distance)
    is_linked |= distances <= noise_level
    # Each squaring doubles the length of the paths that the matrix covers.
    for _ in range(len(is_linked).bit_length()):
        weights = is_linked.astype(np.float32)
        is_linked = weights @ weights > 0
    return is_linked.sum(axis=1)


def _compute_distances(vectors: np.ndarray) -> np.ndarray:
    """Return the (n, n) RMS differences between the rows of `vectors`."""
    # Centering on the first row makes the distance between its exact copies exactly 0.
    centered = vectors.astype(np.float64) - vectors[0]
    gram = centered @ centered.T
    squares = gram.diagonal()
    return np.sqrt(np.maximum(squares[:, None] + squares - 2 * gram, 0) / vectors.shape[1])
