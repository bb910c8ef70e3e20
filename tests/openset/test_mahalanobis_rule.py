import numpy as np
import pytest
from scipy.spatial.distance import mahalanobis

from edgeosr.openset.mahalanobis_rule import MahalanobisRule


def sample_gaussians(samples_per_class, seed, dimension=6):
    labels = np.repeat([0, 1], samples_per_class)
    transforms = np.random.default_rng(0).normal(size=(2, dimension, dimension)) + 3 * np.eye(
        dimension
    )
    noise = np.random.default_rng(seed).normal(size=(2 * samples_per_class, dimension))
    return np.einsum("nd,nde->ne", noise, transforms[labels]) + 10 * labels[:, None], labels


def test_score_is_distance_to_class_selected_by_logits():
    features, labels = sample_gaussians(50, seed=1)
    selected_labels = 1 - labels
    nearest, distances = MahalanobisRule.fit(features, labels).score(
        features, np.eye(2)[selected_labels]
    )
    class_features = [features[labels == label] for label in selected_labels]
    expected = [
        mahalanobis(point, rows.mean(axis=0), np.linalg.inv(np.cov(rows.T)))
        for point, rows in zip(features, class_features, strict=True)
    ]
    np.testing.assert_array_equal(nearest, selected_labels)
    np.testing.assert_allclose(distances, expected, rtol=1e-3)


@pytest.mark.parametrize("padding", [0, 20])
def test_confidence_region_covers_95_percent_of_gaussian_samples(padding):
    (features, labels), (new_features, true_labels) = (
        sample_gaussians(5000, seed=1),
        sample_gaussians(5000, seed=2),
    )
    features, new_features = (
        np.pad(values, [(0, 0), (0, padding)]) for values in (features, new_features)
    )
    rule = MahalanobisRule.fit(features, labels)
    assert rule.compute_threshold(0.05) == pytest.approx(np.sqrt(12.592), abs=1e-3)
    is_rejected = rule.score(new_features, np.eye(2)[true_labels])[1] > rule.compute_threshold(0.05)
    assert is_rejected.mean() == pytest.approx(0.05, abs=0.01)


@pytest.mark.parametrize("features", [np.ones((4, 8)), np.eye(4, 8)], ids=["identical", "few"])
def test_singular_covariance_gives_finite_distances(features):
    rule = MahalanobisRule.fit(features, np.array([0, 0, 0, 1]))
    assert np.isfinite(rule.score(features + 1, np.eye(4, 2))[1]).all()
