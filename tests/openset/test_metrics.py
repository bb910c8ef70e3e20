import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgeosr import Predictions
from edgeosr.openset.metrics import compute_metrics

sklearn_metrics = pytest.importorskip("sklearn.metrics")

NAMES = st.sampled_from(["a", "b", "c"])
# Few distinct scores, so that ties are common.
ROWS = st.tuples(st.none() | NAMES, NAMES, st.integers(0, 6).map(lambda score: score / 6))
TABLES = st.lists(ROWS, max_size=40).map(lambda table: [*table, ("a", "a", 0.5), (None, "b", 0.5)])


def compute_table_metrics(table, threshold=0.5):
    true_labels, nearest, scores = zip(*table, strict=True)
    return compute_metrics(
        true_labels, Predictions(np.array(nearest, dtype=object), np.array(scores), threshold)
    )


@given(TABLES)
def test_auroc_matches_scikit_learn(table):
    expected = sklearn_metrics.roc_auc_score(
        [row[0] is None for row in table], [row[2] for row in table]
    )
    assert compute_table_metrics(table).auroc == pytest.approx(expected)


@given(TABLES)
def test_thresholded_metrics_match_scikit_learn(table):
    true_labels = np.array([row[0] or "?" for row in table])
    predicted_labels = np.array([nearest if score <= 0.5 else "?" for _, nearest, score in table])
    recall, metrics = sklearn_metrics.recall_score, compute_table_metrics(table)
    assert metrics.macro_f1 == pytest.approx(
        sklearn_metrics.f1_score(true_labels, predicted_labels, average="macro")
    )
    assert metrics.unknown_recall == pytest.approx(
        recall(true_labels == "?", predicted_labels == "?")
    )
    assert metrics.false_reject_rate == pytest.approx(
        1 - recall(true_labels != "?", predicted_labels != "?")
    )


@given(TABLES)
def test_accuracy_matches_scikit_learn(table):
    true_labels, nearest, _ = zip(*(row for row in table if row[0]), strict=True)
    expected = sklearn_metrics.accuracy_score(true_labels, nearest)
    assert compute_table_metrics(table).closed_set_accuracy == pytest.approx(expected)


@given(TABLES)
def test_oscr_is_the_area_under_its_curve(table):
    known, unknown = [row for row in table if row[0]], [row for row in table if not row[0]]
    thresholds = [-1, *sorted({row[2] for row in table})]
    correct = [
        np.mean([row[0] == row[1] and row[2] <= threshold for row in known])
        for threshold in thresholds
    ]
    accepted = [np.mean([row[2] <= threshold for row in unknown]) for threshold in thresholds]
    assert compute_table_metrics(table).oscr == pytest.approx(
        sklearn_metrics.auc(accepted, correct)
    )


def test_open_set_metrics_are_none_without_unknown_images():
    metrics = compute_table_metrics([("a", "a", 0.1), ("b", "a", 0.9)])
    assert (metrics.auroc, metrics.oscr, metrics.unknown_recall) == (None, None, None)
    assert (metrics.closed_set_accuracy, metrics.false_reject_rate) == (0.5, 0.5)
