"""Separating classes of the same appearance by the item's size in pixels.

A size is the side of an item's crop. It is valid for one camera, distance and resolution only, so
it is used only for pairs of classes that the features barely separate. All statistics are of the
natural logarithm of the size. See docs/decision.md.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from edgeosr.errors import InputError
from edgeosr.openset.gaussian_rule import GaussianRule
from edgeosr.openset.samples import Samples
from edgeosr.openset.vectors import compute_group_means, group_rows_by_class, normalize_rows

# A size is constant if _MIN_INLIER_FRACTION of its logs are within MIN_TOLERANCE of their median.
MIN_TOLERANCE = 0.07
_MIN_INLIER_FRACTION = 0.9
# Fewer training images can have equal sizes by chance. A registered class is from a fixed camera.
_MIN_TRAINED_IMAGE_COUNT = 4
_TOLERANCE_DEVIATIONS = 4
# Two sizes are distinct if they differ by this much, and by this multiple of the sum of their
# standard deviations.
_MIN_GAP, _MIN_GAP_DEVIATIONS = 0.1, 3
# A size near the midpoint of two paired classes matches neither.
_MAX_TOLERANCE_GAP_RATIO = 0.45
# The largest squared distance between the mean unit features of two similar classes is a constant,
# plus multiples of their summed variances and of the means' sampling variances, up to a limit.
_BASE_DISTANCE, _VARIANCE_WEIGHT, _SAMPLING_VARIANCE_WEIGHT, _MAX_DISTANCE = 0.03, 0.05, 3, 0.2
_MIN_SAMPLING_COUNT = 5


@dataclass(frozen=True, eq=False)
class SizeRule:
    """The sizes of s classes, which form p pairs of the same appearance and distinct sizes.

    Attributes:
        class_indices: (s,) increasing class indices of the `GaussianRule`.
        sizes: (s,) the median size of each class in pixels.
        tolerances: (s,) the largest accepted absolute log ratio to that size.
        pairs: (p, 2) indices into `class_indices`. Each pair is listed in both orders.
    """

    class_indices: np.ndarray
    sizes: np.ndarray
    tolerances: np.ndarray
    pairs: np.ndarray

    def __post_init__(self) -> None:
        count = len(self.class_indices)
        for name in ("sizes", "tolerances"):
            values = getattr(self, name)
            if values.shape != (count,) or not (np.isfinite(values) & (values > 0)).all():
                raise InputError(f"SizeRule.{name} must be {count} positive values; got {values}.")
        if self.pairs.shape[1:] != (2,) or not np.array_equal(np.unique(self.pairs), range(count)):
            raise InputError(
                f"SizeRule.pairs must have shape (p, 2) and cover 0 to {count - 1}; "
                f"got {self.pairs}."
            )

    @classmethod
    def fit(cls, samples: Samples) -> "SizeRule | None":
        """Return the rule for the sorted classes of `samples`; None if no two classes pair."""
        if np.isnan(samples.sizes).all():
            return None
        medians, deviations = compute_size_statistics(samples)
        gaps = np.abs(medians[:, None] - medians)
        min_gaps = np.maximum(_MIN_GAP_DEVIATIONS * (deviations[:, None] + deviations), _MIN_GAP)
        is_paired = (gaps >= min_gaps) & find_similar_classes(samples)
        class_indices = np.flatnonzero(is_paired.any(axis=1))
        if not len(class_indices):
            return None
        tolerances = np.minimum(
            np.maximum(_TOLERANCE_DEVIATIONS * deviations, MIN_TOLERANCE),
            _MAX_TOLERANCE_GAP_RATIO * np.where(is_paired, gaps, np.inf).min(axis=1),
        )
        pairs = np.argwhere(is_paired[np.ix_(class_indices, class_indices)])
        return cls(class_indices, np.exp(medians[class_indices]), tolerances[class_indices], pairs)

    def score(
        self, rule: GaussianRule, features: np.ndarray, sizes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Score n items by (n, d) `features` and (n,) `sizes`, which are NaN where unmeasured.

        Returns:
            The (n,) nearest class indices, the (n,) unknown scores of the appearance, and the (n,)
            size errors in units of the nearest class's tolerance. The error is 0 for a class
            outside `class_indices`, and otherwise infinite for an unmeasured size.
        """
        errors = np.abs(np.log(sizes[:, None] / self.sizes)) / self.tolerances
        errors[np.isnan(errors)] = np.inf
        nearest, scores = rule.score(features, partial(self._transfer_class_scores, errors))
        is_nearest = nearest[:, None] == self.class_indices
        return nearest, scores, np.where(is_nearest, errors, 0).max(axis=1)

    def impute_sizes(self, sizes: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return (n,) `sizes` with each NaN replaced by the size of its class index in `labels`."""
        class_sizes = np.full(max(labels.max(), self.class_indices[-1]) + 1, np.nan)
        class_sizes[self.class_indices] = self.sizes
        return np.where(np.isnan(sizes), class_sizes[labels], sizes)

    def _transfer_class_scores(
        self, errors: np.ndarray, class_scores: np.ndarray, rows: slice
    ) -> None:
        """Add the score of each class of the wrong size to its paired classes of a closer size.

        Classes of one appearance share a total score of about 1 in the regression, so without the
        transfer their items would score as unknown.
        """
        errors, (sources, targets) = errors[rows], self.pairs.T
        row_indices, pair_indices = np.nonzero(
            errors[:, sources] > np.maximum(errors[:, targets], 1)
        )
        source_cells = row_indices, self.class_indices[sources[pair_indices]]
        target_cells = row_indices, self.class_indices[targets[pair_indices]]
        # A class outside the rule's shortlist has a score of -inf.
        transferred_scores = np.nan_to_num(class_scores[source_cells], neginf=0)
        class_scores[target_cells] = np.nan_to_num(class_scores[target_cells], neginf=0)
        np.add.at(class_scores, target_cells, transferred_scores)
        class_scores[source_cells] = -np.inf


def compute_size_statistics(samples: Samples) -> tuple[np.ndarray, np.ndarray]:
    """Return the (k,) medians and standard deviations of the log sizes of the sorted classes.

    Both are NaN for a class whose size is not constant, or is measured on too few images.
    """
    rows_by_class = group_rows_by_class(samples.labels)
    medians, deviations = np.full((2, len(rows_by_class)), np.nan)
    for class_index, class_rows in enumerate(rows_by_class):
        rows = class_rows[~np.isnan(samples.sizes[class_rows])]
        if len(rows) < (1 if samples.registered[class_rows].all() else _MIN_TRAINED_IMAGE_COUNT):
            continue
        log_sizes = np.log(samples.sizes[rows])
        if is_constant(log_sizes):
            medians[class_index] = np.median(log_sizes)
            deviations[class_index] = log_sizes[_find_inliers(log_sizes)].std()
    return medians, deviations


def is_constant(log_sizes: np.ndarray) -> bool:
    """Return whether one or more `log_sizes` are measurements of one size, up to a few outliers."""
    return bool(_find_inliers(log_sizes).mean() >= _MIN_INLIER_FRACTION)


def _find_inliers(log_sizes: np.ndarray) -> np.ndarray:
    return np.abs(log_sizes - np.median(log_sizes)) <= MIN_TOLERANCE


def find_similar_classes(samples: Samples) -> np.ndarray:
    """Return a (k, k) mask of the pairs of different sorted classes with the same appearance."""
    labels = np.unique(samples.labels, return_inverse=True)[1]
    means = compute_group_means(normalize_rows(samples.features), labels)
    squared_norms = np.square(means).sum(axis=1)
    distances = squared_norms[:, None] + squared_norms - 2 * means @ means.T
    # Augmentations have no size, and are not independent samples.
    image_counts = np.maximum(np.bincount(labels, ~np.isnan(samples.sizes)), _MIN_SAMPLING_COUNT)
    margins = (1 - squared_norms) * (_VARIANCE_WEIGHT + _SAMPLING_VARIANCE_WEIGHT / image_counts)
    is_similar = distances <= np.minimum(_BASE_DISTANCE + margins[:, None] + margins, _MAX_DISTANCE)
    return is_similar & is_similar.T & ~np.eye(len(means), dtype=bool)


def merge_size_classes(features: np.ndarray, labels: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return the (n,) `labels` of training images, with one name for each set of paired classes."""
    zeros = np.zeros(len(labels), dtype=int)
    size_rule = SizeRule.fit(Samples(features, labels, zeros, zeros.astype(bool), sizes))
    if size_rule is None:
        return labels
    names, class_indices = np.unique(labels, return_inverse=True)
    for first_index, second_index in size_rule.class_indices[size_rule.pairs]:
        names[names == names[second_index]] = names[first_index]
    return names[class_indices]


def apply_size_errors(scores: np.ndarray, size_errors: np.ndarray, threshold: float) -> np.ndarray:
    """Return the (n,) `scores`, raised so that a size error above 1 exceeds `threshold`."""
    size_scores = 1 - max(1 - threshold, 0) ** np.square(size_errors)
    return np.where(size_errors > 0, np.maximum(scores, size_scores), scores)
