import numpy as np
import pytest

from edgeosr import OpenSetClassifier
from edgeosr.openset.model_outputs import ModelOutputs
from edgeosr.openset.parity import TOLERANCES, compare_outputs
from tests.helpers import make_blobs

FEATURES = make_blobs(6, 50, seed=1)[0]
LOGITS = np.zeros((300, 3))


def add_noise(rows, deviation):
    features = FEATURES.copy()
    features[rows] += deviation * np.random.default_rng(0).normal(size=features[rows].shape)
    return features


@pytest.mark.parametrize(
    ("features", "expected_precisions"),
    [
        pytest.param(FEATURES, {"fp32", "fp16", "int8"}, id="identical"),
        pytest.param(add_noise(slice(None), 0.02), {"fp16", "int8"}, id="slight noise"),
        pytest.param(add_noise(slice(None), 0.08), {"int8"}, id="more noise"),
        pytest.param(add_noise(slice(None), 0.5), set(), id="heavy noise"),
        pytest.param(add_noise(0, 10), set(), id="one outlier"),
        pytest.param(add_noise(0, np.nan), set(), id="overflow"),
    ],
)
def test_tolerance_depends_on_precision(features, expected_precisions):
    classifier = OpenSetClassifier.fit(*make_blobs(3, 30))
    outputs = ModelOutputs(FEATURES, LOGITS), ModelOutputs(features, LOGITS)
    passed_precisions = {
        name
        for name, tolerance in TOLERANCES.items()
        if compare_outputs(*outputs, classifier, tolerance).is_within(tolerance)
    }
    assert passed_precisions == expected_precisions
