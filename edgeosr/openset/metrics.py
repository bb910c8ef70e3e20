"""Open-set metrics. A higher score is more likely unknown; the true label None marks an unknown."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgeosr.key_tables import KeyTable
from edgeosr.openset.predictions import Predictions


@dataclass(frozen=True)
class Metrics:
    """Counts, and fractions from 0 to 1. A metric is None if the images that it needs are absent.

    Attributes:
        known_count: The number of images of known classes.
        unknown_count: The number of images of unknown classes.
        closed_set_accuracy: The fraction of known images whose nearest class is correct.
        auroc: The probability that an unknown image scores higher than a known one.
        oscr: The area under the correct classification rate against the false positive rate
            (Dhamija et al., "Reducing Network Agnostophobia", 2018).
        macro_f1: The mean F1 of the classes, with unknown as one of them.
        unknown_recall: The fraction of unknown images predicted as unknown.
        false_reject_rate: The fraction of known images predicted as unknown.
    """

    known_count: int
    unknown_count: int
    closed_set_accuracy: float | None
    auroc: float | None
    oscr: float | None
    macro_f1: float
    unknown_recall: float | None
    false_reject_rate: float | None


METRICS_KEYS = KeyTable(
    Metrics,
    known_count="known_photos",
    unknown_count="unknown_photos",
    closed_set_accuracy="closed_set_accuracy",
    auroc="auroc",
    oscr="oscr",
    macro_f1="macro_f1",
    unknown_recall="unknown_recall",
    false_reject_rate="false_reject_rate",
)


def compute_metrics(true_labels: Sequence[str | None], predictions: Predictions) -> Metrics:
    """Return the metrics of `predictions`, which must not be empty or contain a fault."""
    is_known = np.array([label is not None for label in true_labels])
    is_correct = (predictions.nearest == np.array(true_labels, dtype=object))[is_known]
    known_scores, unknown_scores = (
        predictions.unknown_score[is_known],
        predictions.unknown_score[~is_known],
    )
    has_both = len(known_scores) > 0 and len(unknown_scores) > 0
    return Metrics(
        known_count=len(known_scores),
        unknown_count=len(unknown_scores),
        closed_set_accuracy=_compute_fraction(is_correct),
        auroc=float(compute_fraction_above(known_scores, unknown_scores).mean())
        if has_both
        else None,
        oscr=float((compute_fraction_above(known_scores, unknown_scores) * is_correct).mean())
        if has_both
        else None,
        macro_f1=compute_macro_f1(true_labels, list(predictions.label)),
        unknown_recall=_compute_fraction(~predictions.known[~is_known]),
        false_reject_rate=_compute_fraction(~predictions.known[is_known]),
    )


def compute_fraction_above(known_scores: np.ndarray, unknown_scores: np.ndarray) -> np.ndarray:
    """Return the fraction of `unknown_scores` above each known score. Ties count half."""
    sorted_scores = np.sort(unknown_scores)
    rank_sums = np.searchsorted(sorted_scores, known_scores, "left") + np.searchsorted(
        sorted_scores, known_scores, "right"
    )
    return 1 - rank_sums / (2 * len(sorted_scores))


def compute_macro_f1(
    true_labels: Sequence[str | None], predicted_labels: Sequence[str | None]
) -> float:
    """Return the mean F1 over every label that is true or predicted at least once."""
    true_positives = Counter(
        true_label
        for true_label, predicted_label in zip(true_labels, predicted_labels, strict=True)
        if true_label == predicted_label
    )
    label_counts = Counter(true_labels) + Counter(predicted_labels)
    return float(
        np.mean([2 * true_positives[label] / count for label, count in label_counts.items()])
    )


def _compute_fraction(mask: np.ndarray) -> float | None:
    return float(mask.mean()) if len(mask) else None
