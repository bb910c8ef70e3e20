"""The default decision rule: kernel ridge regression over Gaussians with a shared covariance."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace

import numpy as np

from edgeosr.errors import InputError
from edgeosr.openset.bandwidth import compute_class_bandwidths, compute_mean_spread
from edgeosr.openset.decision_rule import DecisionRule
from edgeosr.openset.folds import ClusteringFunction, cluster_by_farthest_points, cluster_by_ward
from edgeosr.openset.model_outputs import ModelOutputs
from edgeosr.openset.threshold import Calibration
from edgeosr.openset.vectors import (
    compute_dot_products,
    compute_group_means,
    group_rows_by_class,
    normalize_rows,
    validate_features,
)

KERNEL_GAMMA = 3.0
# The relative change of a few-shot class's bandwidth at margin 0, and from `CLEAR_MARGIN` upward.
TIED_BANDWIDTH_ADJUSTMENT, CLEAR_BANDWIDTH_ADJUSTMENT, CLEAR_MARGIN = -0.15, 0.4, 0.3

_SHRINKAGE = 0.7
_RIDGE = 0.1
# The mean of a few classes is a poor origin (with one class it is that class), so it is weighted.
_CLASSES_FOR_HALF_CENTERING = 4
# The cost per frame grows with the number of Gaussians, so the classes share a fixed budget.
_GAUSSIAN_BUDGET = 2048
_GAUSSIANS_PER_CLASS_LIMITS = (4, 128)
# With more classes than this, only a shortlist with the highest kernel values gets class scores.
_MAX_CLASSES_WITHOUT_SHORTLIST = 128
_SHORTLIST_SIZE = 16
_MAX_BATCH_ROWS = 1024
# The block update for an added class uses this many of the nearest existing Gaussians.
_UPDATE_NEIGHBOR_COUNT = 512

# Modifies in place the (b, k) class scores of a batch, which is the given slice of all rows.
ClassScoreAdjustment = Callable[[np.ndarray, slice], None]


@dataclass(frozen=True, eq=False)
class GaussianRule(DecisionRule):
    """Scores d-dimensional features against m Gaussian components of k classes.

    A feature x has the direction u = normalize(normalize(x) - origin), and the whitened direction
    z = normalize(whitening @ u). The kernel is exp(KERNEL_GAMMA * (cosine - 1)), which is the RBF
    kernel on the unit sphere.

    - The class scores are weights @ kernel(z, whitened_means): one-vs-rest kernel ridge regression.
      The nearest class has the highest score. The regression overshoots beside a very tight class,
      so that score is capped at the square root of the highest kernel value.
    - The similarity is the highest kernel(u, means) in the nearest class. It is not whitened,
      because whitening suppresses the directions in which a broad class differs from unknown items.

    The unknown score is 1 - ((class_score + similarity) / 2) ** (1 / bandwidth). New images of a
    few-shot class score higher than those that calibrated the threshold, so its bandwidth is
    adjusted by the margin over the runner-up class.

    Attributes:
        origin: (d,) the point that directions are measured from.
        whitening: (d, d) inverse square root of the shrunk within-class covariance.
        means: (m, d) unit mean direction of each component.
        whitened_means: (m, d) the same in the whitened space.
        bounds: (k + 1,) class i has the components bounds[i]:bounds[i + 1].
        weights: (k, m) regression coefficients.
        mean_spread: () the result of `compute_mean_spread`.
        bandwidths: (k,) the result of `compute_class_bandwidths`.
        few_shot_weights: (k,) from 0 to 1, the weight of the margin-dependent adjustment.
    """

    name = "default"
    title = "the default rule"
    uses_logits = False
    uses_held_out_threshold = True

    origin: np.ndarray
    whitening: np.ndarray
    means: np.ndarray
    whitened_means: np.ndarray
    bounds: np.ndarray
    weights: np.ndarray
    mean_spread: np.ndarray
    bandwidths: np.ndarray
    few_shot_weights: np.ndarray

    def __post_init__(self) -> None:
        (m, d), k = self.means.shape, len(self.bandwidths)
        expected_shapes = [(d,), (d, d), (m, d), (m, d), (k + 1,), (k, m), (), (k,), (k,)]
        for field, expected_shape in zip(fields(self), expected_shapes, strict=True):
            if (shape := getattr(self, field.name).shape) != expected_shape:
                raise InputError(
                    f"GaussianRule.{field.name} must have shape {expected_shape}; got {shape}."
                )
        if not (self.bounds[-1] == m and np.diff(self.bounds).min() > 0):
            raise InputError(
                f"GaussianRule.bounds must increase strictly and end at {m}; got {self.bounds}."
            )

    @classmethod
    def fit(
        cls, features: np.ndarray, labels: np.ndarray, few_shot_weights: np.ndarray | float = 0
    ) -> "GaussianRule":
        """Fit the rule. One image per class is enough.

        Args:
            features: (n, d) features.
            labels: (n,) class indices that cover 0 to k - 1.
            few_shot_weights: (k,) weights from 0 to 1, or one for all classes.
        """
        vectors = normalize_rows(features)
        class_means = compute_group_means(vectors, labels)
        origin = class_means.mean(axis=0) * compute_centering_weight(len(class_means))
        whitening = compute_shrunk_whitening(vectors - class_means[labels], _SHRINKAGE)
        directions = normalize_rows(vectors - origin)
        whitened = normalize_rows(directions @ whitening.T)
        component_indices, bounds = _assign_gaussians(whitened, labels, len(class_means))
        means, whitened_means = (
            normalize_rows(compute_group_means(rows, component_indices))
            for rows in (directions, whitened)
        )
        gram_matrix = _compute_gram_matrix(whitened_means, np.bincount(component_indices))
        targets = np.repeat(np.eye(len(class_means), dtype=np.float32), np.diff(bounds), axis=0)
        weights = np.ascontiguousarray(np.linalg.solve(gram_matrix, targets).T)
        few_shot_weights = np.full(len(class_means), few_shot_weights, dtype=np.float32)
        mean_spread = compute_mean_spread(directions, labels, few_shot_weights)
        bandwidths = compute_class_bandwidths(directions, labels, mean_spread, few_shot_weights)
        return cls(
            origin,
            whitening,
            means,
            whitened_means,
            bounds,
            weights,
            mean_spread,
            bandwidths,
            few_shot_weights,
        )

    def with_added_class(self, features: np.ndarray, few_shot_weight: float) -> "GaussianRule":
        """Return a copy with one more class at the last index, without reading the other images.

        The origin and the whitening are unchanged. The weights get a block update of the
        regression, approximated with the nearest existing components.

        Args:
            features: (n, d) features of the new class.
            few_shot_weight: Its few-shot weight, from 0 to 1.
        """
        directions, whitened = self.project(features)
        labels = np.zeros(len(features), dtype=np.intp)
        new_few_shot_weights = np.full(1, few_shot_weight, np.float32)
        component_indices, (_, component_count) = _assign_gaussians(
            whitened, labels, len(self.bandwidths), cluster_by_farthest_points
        )
        means, whitened_means = (
            normalize_rows(compute_group_means(rows, component_indices))
            for rows in (directions, whitened)
        )
        cross_kernel = _apply_kernel(self.whitened_means @ whitened_means.T)
        neighbors = np.argsort(-cross_kernel.max(axis=1))[:_UPDATE_NEIGHBOR_COUNT]
        projection = np.linalg.solve(
            _compute_gram_matrix(self.whitened_means[neighbors], 1), cross_kernel[neighbors]
        )
        schur_complement = (
            _compute_gram_matrix(whitened_means, np.bincount(component_indices))
            - cross_kernel[neighbors].T @ projection
        )
        residuals = np.vstack(
            [-self.weights @ cross_kernel, np.ones((1, component_count), np.float32)]
        )
        weights = np.pad(self.weights, ((0, 1), (0, component_count)))
        weights[:, -component_count:] = new_weights = np.linalg.solve(
            schur_complement, residuals.T
        ).T
        weights[:, neighbors] -= new_weights @ projection.T
        return replace(
            self,
            means=np.vstack([self.means, means]),
            whitened_means=np.vstack([self.whitened_means, whitened_means]),
            bounds=np.append(self.bounds, self.bounds[-1] + component_count),
            weights=weights,
            bandwidths=np.append(
                self.bandwidths,
                compute_class_bandwidths(
                    directions, labels, self.mean_spread, new_few_shot_weights
                ),
            ),
            few_shot_weights=np.append(self.few_shot_weights, new_few_shot_weights),
        )

    def compute_directions(self, features: np.ndarray) -> np.ndarray:
        """Return the (n, d) directions u of (n, d) `features`."""
        return normalize_rows(normalize_rows(features) - self.origin)

    def project(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (n, d) directions u and whitened directions z of (n, d) `features`."""
        directions = self.compute_directions(features)
        return directions, normalize_rows(compute_dot_products(directions, self.whitening))

    def score(
        self, features: np.ndarray, adjust_class_scores: ClassScoreAdjustment | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the (n,) nearest class indices and (n,) unknown scores of (n, d) `features`."""
        if len(features) <= _MAX_BATCH_ROWS:
            return self._score_batch(features, slice(None), adjust_class_scores)
        batches = np.array_split(np.arange(len(features)), len(features) // _MAX_BATCH_ROWS + 1)
        results = (
            self._score_batch(features, slice(rows[0], rows[-1] + 1), adjust_class_scores)
            for rows in batches
        )
        classes, scores = zip(*results, strict=True)
        return np.concatenate(classes), np.concatenate(scores)

    def _score_batch(
        self, features: np.ndarray, rows: slice, adjust_class_scores: ClassScoreAdjustment | None
    ) -> tuple[np.ndarray, np.ndarray]:
        directions, whitened = self.project(features[rows])
        kernel_values = self._compute_kernel_values(whitened)
        class_scores = self._compute_class_scores(kernel_values)
        if adjust_class_scores:
            adjust_class_scores(class_scores, rows)
        nearest, top_scores = class_scores.argmax(axis=1), class_scores.max(axis=1)
        cosines = [
            (self.means[self.bounds[label] : self.bounds[label + 1]] @ direction).max()
            for label, direction in zip(nearest, directions, strict=True)
        ]
        capped_scores = np.minimum(top_scores, np.sqrt(kernel_values.max(axis=1)))
        bandwidths, few_shot_weights = self.bandwidths[nearest], self.few_shot_weights[nearest]
        if few_shot_weights.any():
            runner_up_scores = np.where(
                np.arange(class_scores.shape[1]) == nearest[:, None], 0, class_scores
            ).max(axis=1)
            adjustments = np.interp(
                top_scores - runner_up_scores,
                [0, CLEAR_MARGIN],
                [TIED_BANDWIDTH_ADJUSTMENT, CLEAR_BANDWIDTH_ADJUSTMENT],
            )
            bandwidths = bandwidths * (1 + few_shot_weights * adjustments.astype(np.float32))
        similarities = _apply_kernel(np.array(cosines))
        return nearest, 1 - (np.maximum(capped_scores + similarities, 0) / 2) ** (1 / bandwidths)

    def score_outputs(self, outputs: ModelOutputs) -> tuple[np.ndarray, np.ndarray]:
        return self.score(validate_features(outputs.features, len(self.origin)))

    def calibrate(self, held_out_calibration: Calibration) -> Calibration:
        return held_out_calibration

    def compute_margins(self, features: np.ndarray) -> np.ndarray:
        """Return the (n,) differences of the two highest class scores; infinite with one class."""
        class_scores = np.sort(
            self._compute_class_scores(self._compute_kernel_values(self.project(features)[1])),
            axis=1,
        )
        return class_scores[:, -1] - (class_scores[:, -2] if class_scores.shape[1] > 1 else -np.inf)

    def find_closest_classes(self, features: np.ndarray, count: int) -> np.ndarray:
        """Return the sorted indices of the `count` classes closest to any of (n, d) `features`."""
        return self._select_top_classes(
            self._compute_kernel_values(self.project(features)[1]).max(axis=0), count
        )

    def _compute_kernel_values(self, whitened: np.ndarray) -> np.ndarray:
        return _apply_kernel(compute_dot_products(whitened, self.whitened_means))

    def _select_top_classes(self, kernel_values: np.ndarray, count: int) -> np.ndarray:
        class_maxima = np.maximum.reduceat(kernel_values, self.bounds[:-1])
        return np.sort(np.argpartition(-class_maxima, min(count, len(class_maxima)) - 1)[:count])

    def _compute_class_scores(self, kernel_values: np.ndarray) -> np.ndarray:
        """Return (n, k) class scores for (n, m) `kernel_values`; -inf outside the shortlist."""
        if len(self.weights) <= _MAX_CLASSES_WITHOUT_SHORTLIST:
            return compute_dot_products(kernel_values, self.weights)
        class_scores = np.full((len(kernel_values), len(self.weights)), -np.inf, dtype=np.float32)
        for row_scores, row_kernel_values in zip(class_scores, kernel_values, strict=True):
            shortlist = self._select_top_classes(row_kernel_values, _SHORTLIST_SIZE)
            row_scores[shortlist] = compute_dot_products(
                row_kernel_values[None], self.weights[shortlist]
            )[0]
        return class_scores


def compute_centering_weight(class_count: int) -> float:
    """Return the factor by which the mean of the class means is scaled to give the origin."""
    return (class_count - 1) / (class_count - 1 + _CLASSES_FOR_HALF_CENTERING)


def compute_shrunk_whitening(residuals: np.ndarray, shrinkage: float) -> np.ndarray:
    """Return the symmetric (d, d) ZCA whitening matrix of (n, d) `residuals`.

    The covariance C is scaled to a mean variance of 1 and replaced by
    (1 - shrinkage) * C + shrinkage * I, so it is invertible for any n. Zero residuals give a
    multiple of the identity.
    """
    variances, eigenvectors = np.linalg.eigh((residuals.T @ residuals).astype(np.float64))
    # The floor keeps the rounding error of identical images from being scaled up to unit variance.
    relative_variances = variances / max(variances.mean(), 1e-8 * len(residuals) / len(variances))
    return np.asarray(
        eigenvectors / np.sqrt((1 - shrinkage) * relative_variances + shrinkage) @ eigenvectors.T,
        np.float32,
    )


def _compute_gram_matrix(whitened_means: np.ndarray, image_counts: np.ndarray | int) -> np.ndarray:
    """Return the (m, m) kernel matrix with the ridge term, which falls with `image_counts`."""
    gram_matrix = _apply_kernel(whitened_means @ whitened_means.T)
    gram_matrix[np.diag_indices_from(gram_matrix)] += _RIDGE / image_counts
    return gram_matrix


def _assign_gaussians(
    whitened: np.ndarray,
    labels: np.ndarray,
    class_count: int,
    cluster: ClusteringFunction = cluster_by_ward,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (n,) component index of each row, and `GaussianRule.bounds`.

    Each image is its own component, unless its class exceeds the budget and is clustered.
    """
    max_components = int(np.clip(_GAUSSIAN_BUDGET // class_count, *_GAUSSIANS_PER_CLASS_LIMITS))
    component_indices = np.empty(len(labels), dtype=np.intp)
    bounds = [0]
    for rows in group_rows_by_class(labels):
        cluster_indices = (
            cluster(whitened[rows], max_components)
            if len(rows) > max_components
            else np.arange(len(rows))
        )
        component_indices[rows] = bounds[-1] + cluster_indices
        bounds.append(bounds[-1] + int(cluster_indices.max()) + 1)
    return component_indices, np.array(bounds)


def _apply_kernel(cosines: np.ndarray) -> np.ndarray:
    return np.exp(KERNEL_GAMMA * (cosines - 1))
