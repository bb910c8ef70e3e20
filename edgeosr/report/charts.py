"""Data series of the report's charts. `templates/charts.html` renders them as SVG."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from edgeosr.openset.vectors import normalize_rows, subsample_evenly
from edgeosr.recognition.evaluation import Evaluation
from edgeosr.report.tsne import compute_tsne_positions

MAX_MAP_IMAGES, MAX_MATRIX_CLASSES = 800, 50

_BIN_COUNT = 40
_CURVE_POINT_COUNT = 400


@dataclass(frozen=True)
class Histograms:
    """Score histograms of the known and the unknown images.

    Attributes:
        outlines: For "known" and "unknown", the (n, 2) polygon in fractions of the axes.
        max_fraction: The fraction of images in the highest bin.
    """

    outlines: dict[str, np.ndarray]
    min_score: float
    max_score: float
    max_fraction: float


def compute_histograms(
    known_scores: np.ndarray, unknown_scores: np.ndarray, threshold: float
) -> Histograms:
    """Return histograms over a range that includes 0, 1 and `threshold`."""
    all_scores = np.concatenate([known_scores, unknown_scores, [0, 1, threshold]])
    score_range = all_scores.min(), all_scores.max()
    fractions_by_state = {
        state: np.histogram(scores, _BIN_COUNT, score_range)[0] / max(len(scores), 1)
        for state, scores in (("known", known_scores), ("unknown", unknown_scores))
    }
    max_fraction = max(fractions.max() for fractions in fractions_by_state.values())
    edges = np.repeat(np.linspace(0, 1, _BIN_COUNT + 1), 2)
    outlines = {
        state: np.column_stack([edges, np.pad(np.repeat(fractions / max_fraction, 2), 1)])
        for state, fractions in fractions_by_state.items()
    }
    return Histograms(outlines, *score_range, max_fraction)


def compute_error_curve(
    known_scores: np.ndarray, unknown_scores: np.ndarray, threshold: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return (false-reject rate, false-accept rate) over all thresholds, and at `threshold`."""
    all_scores = np.concatenate([known_scores, unknown_scores])
    quantiles = np.quantile(all_scores, np.linspace(0, 1, _CURVE_POINT_COUNT))
    thresholds = np.concatenate([[threshold, -np.inf], quantiles])
    true_accepts, false_accepts = (
        np.searchsorted(np.sort(scores), thresholds, "right") / len(scores)
        for scores in (known_scores, unknown_scores)
    )
    rates = np.column_stack([1 - true_accepts, false_accepts])
    return rates[1:], rates[0]


def compute_confusion_matrix(
    evaluation: Evaluation,
) -> tuple[list[str | None], list[tuple[int, int, int, float]]]:
    """Return the confusion matrix of the `MAX_MATRIX_CLASSES` classes with the most errors.

    Returns:
        The labels, ending with None for unknown, and for each nonzero cell its row (true label),
        column (predicted label), image count and fraction of the true label's images.
    """
    pair_counts = Counter(zip(evaluation.true_labels, evaluation.predictions.label, strict=True))
    error_counts: Counter[str | None] = Counter()
    for (true_label, predicted_label), count in pair_counts.items():
        for label in (true_label, predicted_label):
            error_counts[label] += count * (true_label != predicted_label)
    class_names = [label for label, _ in error_counts.most_common() if label is not None]
    labels = [*sorted(class_names[:MAX_MATRIX_CLASSES]), None]
    indices = {label: index for index, label in enumerate(labels)}
    image_counts = Counter(evaluation.true_labels)
    return labels, [
        (indices[true_label], indices[predicted_label], count, count / image_counts[true_label])
        for (true_label, predicted_label), count in pair_counts.items()
        if true_label in indices and predicted_label in indices
    ]


def compute_feature_map(
    evaluation: Evaluation,
) -> tuple[dict[int, np.ndarray], dict[str, np.ndarray]]:
    """Return t-SNE positions in [0, 1] by image row, and the median position by class name."""
    rows = subsample_evenly(np.arange(len(evaluation.paths)), MAX_MAP_IMAGES)
    positions = compute_tsne_positions(normalize_rows(evaluation.whitened_features[rows]))
    labels = np.array(evaluation.true_labels, dtype=object)[rows]
    class_names = sorted(set(filter(None, labels)))
    centers = {name: np.median(positions[labels == name], axis=0) for name in class_names}
    return dict(zip(rows.tolist(), positions, strict=True)), centers
