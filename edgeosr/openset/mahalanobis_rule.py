"""The center-loss paper's decision rule."""

from dataclasses import dataclass

import numpy as np

from edgeosr.openset.decision_rule import DecisionRule
from edgeosr.openset.model_outputs import ModelOutputs
from edgeosr.openset.threshold import Calibration
from edgeosr.openset.vectors import group_rows_by_class, validate_features

# Relative to the mean variance. It makes the covariance of fewer than d images invertible.
_RIDGE = 1e-6


@dataclass(frozen=True, eq=False)
class MahalanobisRule(DecisionRule):
    """One full-covariance Gaussian for each of k classes, on raw d-dimensional features.

    From Kanaoka, Tanaka and Tamukoh, equation 4. The network's logits select the class, and the
    unknown score is the Mahalanobis distance, not squared, to that class's Gaussian.

    Attributes:
        means: (k, d) class means.
        whitenings: (k, d, d) W for each class, with W.T @ W the inverse of its covariance.
        dimensions: () the rank of the features' covariance: the chi-squared degrees of freedom.
    """

    name = "paper"
    title = "the paper's rule"
    uses_logits = True
    uses_held_out_threshold = False

    means: np.ndarray
    whitenings: np.ndarray
    dimensions: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray, labels: np.ndarray) -> "MahalanobisRule":
        """Fit on (n, d) `features` with (n,) `labels` that are column indices of the logits."""
        points = features.astype(np.float64)
        ridge = _RIDGE * (points.var(axis=0).mean() or 1.0)
        means, whitenings = [], []
        for rows in group_rows_by_class(labels):
            variances, eigenvectors = np.linalg.eigh(_compute_covariance(points[rows]))
            means.append(points[rows].mean(axis=0))
            whitenings.append((eigenvectors / np.sqrt(variances + ridge)).T)
        dimensions = max((np.linalg.eigvalsh(_compute_covariance(points)) > ridge).sum(), 1)
        return cls(
            np.array(means, np.float32), np.array(whitenings, np.float32), np.array(dimensions)
        )

    def score(self, features: np.ndarray, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (n,) class indices and distances for (n, d) `features` and (n, k) `logits`."""
        nearest = logits.argmax(axis=1)
        distances = np.empty(len(features))
        for label in np.unique(nearest):
            rows = nearest == label
            whitened = (features[rows] - self.means[label]) @ self.whitenings[label].T
            distances[rows] = np.linalg.norm(whitened, axis=1)
        return nearest, distances

    def score_outputs(self, outputs: ModelOutputs) -> tuple[np.ndarray, np.ndarray]:
        return self.score(validate_features(outputs.features), validate_features(outputs.logits))

    def calibrate(self, held_out_calibration: Calibration) -> Calibration:
        false_reject = held_out_calibration.false_reject
        threshold = self.compute_threshold(false_reject)
        return Calibration(threshold, false_reject, held_out_photos=0, measured=False)

    def compute_threshold(self, false_reject: float) -> float:
        """Return the radius of the 1 - `false_reject` confidence region; the paper uses 95%."""
        from scipy.stats import chi2

        return float(np.sqrt(chi2.isf(false_reject, self.dimensions)))


def _compute_covariance(points: np.ndarray) -> np.ndarray:
    residuals = points - points.mean(axis=0)
    return residuals.T @ residuals / max(len(points) - 1, 1)
