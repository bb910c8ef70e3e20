"""Numerical parity between the outputs of two models or engines."""

from dataclasses import dataclass

import numpy as np

from edgeosr.key_tables import KeyTable
from edgeosr.openset.classifier import OpenSetClassifier
from edgeosr.openset.model_outputs import ModelOutputs
from edgeosr.openset.vectors import normalize_rows


@dataclass(frozen=True)
class Tolerance:
    """The differences that rounding in one precision may cause.

    Attributes:
        tie_margin: A decision within this margin of the threshold is a tie and may change, as is
            one whose two highest class scores are within twice this margin.
        cosine_distance: The limit on the mean of 1 - cosine between the features. A single image
            may reach `_OUTLIER_FACTOR` times this.
        score_error: The limit on the mean absolute difference of the unknown scores.
        changed_decisions: The limit on the fraction of decisions that differ and are not ties.
    """

    tie_margin: float
    cosine_distance: float
    score_error: float
    changed_decisions: float


# The limits apply to means, because the worst case grows with the number of images.
_OUTLIER_FACTOR = 10

TOLERANCES = {
    "fp32": Tolerance(
        tie_margin=0.001, cosine_distance=1e-5, score_error=0.001, changed_decisions=0
    ),
    "fp16": Tolerance(
        tie_margin=0.01, cosine_distance=1e-3, score_error=0.01, changed_decisions=0.01
    ),
    "int8": Tolerance(
        tie_margin=0.05, cosine_distance=2e-2, score_error=0.04, changed_decisions=0.03
    ),
}


@dataclass(frozen=True)
class Parity:
    """The differences between two models' outputs on the same images.

    Attributes:
        image_count: The number of images.
        feature_cosine: The mean cosine between the features.
        lowest_feature_cosine: The lowest cosine between the features.
        logit_error: The largest absolute difference of the logits.
        score_error: The mean absolute difference of the unknown scores.
        same_decisions: The fraction of images with the same label, or unknown from both.
        changed_decisions: The fraction of decisions that differ and are not ties.
    """

    image_count: int
    feature_cosine: float
    lowest_feature_cosine: float
    logit_error: float
    score_error: float
    same_decisions: float
    changed_decisions: float

    def is_within(self, tolerance: Tolerance) -> bool:
        """Return True if no difference exceeds `tolerance`."""
        return (
            1 - self.feature_cosine <= tolerance.cosine_distance
            and 1 - self.lowest_feature_cosine <= _OUTLIER_FACTOR * tolerance.cosine_distance
            and self.score_error <= tolerance.score_error
            and self.changed_decisions <= tolerance.changed_decisions
        )

    def describe(self) -> str:
        """Return a one-line summary."""
        return (
            f"{self.same_decisions:.1%} of {self.image_count:,} decisions identical, "
            f"feature cosine {self.feature_cosine:.5f} (lowest {self.lowest_feature_cosine:.5f}), "
            f"logits within {self.logit_error:.2g}, mean score change {self.score_error:.2g}"
        )


PARITY_KEYS = KeyTable(
    Parity,
    image_count="pictures",
    feature_cosine="feature_cosine",
    lowest_feature_cosine="lowest_feature_cosine",
    logit_error="logit_error",
    score_error="score_error",
    same_decisions="same_decisions",
    changed_decisions="changed_decisions",
)


def compare_outputs(
    reference: ModelOutputs,
    actual: ModelOutputs,
    classifier: OpenSetClassifier,
    tolerance: Tolerance,
) -> Parity:
    """Compare the outputs for one or more images. NaN or infinity fails every tolerance."""
    image_count = len(reference.features)
    if not (np.isfinite(actual.features).all() and np.isfinite(actual.logits).all()):
        return Parity(image_count, -1.0, -1.0, 1.0, 1.0, 0.0, 1.0)
    reference_predictions, actual_predictions = (
        classifier.predict(reference.features),
        classifier.predict(actual.features),
    )
    is_same = reference_predictions.label == actual_predictions.label
    is_near_threshold = (
        np.abs(reference_predictions.unknown_score - reference_predictions.threshold)
        <= tolerance.tie_margin
    )
    is_tie = is_near_threshold | (
        classifier.rule.compute_margins(reference.features) <= 2 * tolerance.tie_margin
    )
    cosines = (normalize_rows(reference.features) * normalize_rows(actual.features)).sum(axis=1)
    return Parity(
        image_count=image_count,
        feature_cosine=float(cosines.mean()),
        lowest_feature_cosine=float(cosines.min()),
        logit_error=float(np.abs(reference.logits - actual.logits).max()),
        score_error=float(
            np.abs(reference_predictions.unknown_score - actual_predictions.unknown_score).mean()
        ),
        same_decisions=float(is_same.mean()),
        changed_decisions=float((~is_same & ~is_tie).mean()),
    )
