from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgeosr.openset.gaussian_rule import GaussianRule, compute_shrunk_whitening
from edgeosr.openset.vectors import compute_group_means
from tests.helpers import make_blobs


@given(st.integers(1, 30), st.floats(0.05, 1), st.integers(0, 99))
def test_whitening_inverts_the_shrunk_covariance(row_count, shrinkage, seed):
    residuals = np.random.default_rng(seed).normal(size=(row_count, 8))
    scatter = residuals.T @ residuals
    shrunk = (1 - shrinkage) * scatter * 8 / np.trace(scatter) + shrinkage * np.eye(8)
    whitening = compute_shrunk_whitening(residuals, shrinkage)
    np.testing.assert_allclose(whitening @ shrunk @ whitening, np.eye(8), atol=1e-4)


def test_score_of_single_image_class_matches_hand_computation():
    rule = GaussianRule.fit(np.float32([[2, 0]]), np.array([0]))
    _, scores = rule.score(np.float32([[5, 0], [0, 1]]))
    value_at_mean = (1 / 1.1 + 1) / 2
    assert scores == pytest.approx([1 - value_at_mean, 1 - value_at_mean * np.exp(-3)], abs=1e-6)


@given(st.lists(st.integers(0, 3), max_size=20))
def test_group_means_match_a_loop(extra_groups):
    groups = np.array([*extra_groups, 3, 1, 0, 2])
    vectors = np.random.default_rng(0).normal(size=(len(groups), 3))
    expected = [vectors[groups == group].mean(axis=0) for group in range(4)]
    np.testing.assert_allclose(compute_group_means(vectors, groups), expected)


def make_indexed_blobs(*arguments, **options):
    features, labels = make_blobs(*arguments, **options)
    return features, np.unique(labels, return_inverse=True)[1]


@given(st.integers(1, 6), st.integers(1, 8), st.integers(0, 99))
def test_block_update_solves_the_full_regression(class_count, images_per_class, seed):
    rule = GaussianRule.fit(*make_indexed_blobs(class_count, images_per_class, seed=seed))
    rule = rule.with_added_class(make_blobs(1, 5, first=40, seed=seed)[0], few_shot_weight=1)
    gram_matrix = np.exp(3 * (rule.whitened_means @ rule.whitened_means.T - 1))
    targets = np.repeat(np.eye(class_count + 1), np.diff(rule.bounds), axis=1)
    fitted = rule.weights @ (gram_matrix + 0.1 * np.eye(len(gram_matrix)))
    np.testing.assert_allclose(fitted, targets, atol=1e-3)


def test_shortlist_and_block_update_preserve_predictions_for_many_classes(monkeypatch):
    (features, labels), (new_features, _) = (
        make_indexed_blobs(200, n, seed=n, width=128, spread=0.8) for n in (4, 6)
    )
    is_existing = labels < 199
    extended = GaussianRule.fit(features[is_existing], labels[is_existing]).with_added_class(
        features[~is_existing], few_shot_weight=0
    )
    nearest, scores = extended.score(new_features)
    monkeypatch.setattr("edgeosr.openset.gaussian_rule._MAX_CLASSES_WITHOUT_SHORTLIST", 1000)
    expected = GaussianRule.fit(features, labels).score(new_features)
    assert np.array_equal(nearest, expected[0])
    np.testing.assert_allclose(scores, expected[1], atol=0.02)


def test_bandwidth_grows_with_class_spread():
    def make_features(seed):
        spreads = enumerate((0.25, 0.4))
        return np.vstack(
            [
                make_blobs(1, 60, seed=seed, first=index, spread=spread)[0]
                for index, spread in spreads
            ]
        )

    rule = GaussianRule.fit(make_features(0), np.repeat([0, 1], 60))
    score_gaps = [
        abs(np.diff(candidate.score(make_features(1))[1].reshape(2, 60).mean(axis=1)))
        for candidate in (rule, replace(rule, bandwidths=np.ones(2)))
    ]
    assert rule.bandwidths[0] < 1 < rule.bandwidths[1]
    assert score_gaps[0] < score_gaps[1] / 2
