import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgeosr import InputError
from edgeosr.openset.folds import NEVER_HELD_OUT, assign_grouped_folds
from edgeosr.openset.threshold import calibrate_threshold, compute_wilson_interval
from edgeosr.openset.vectors import normalize_rows
from tests.helpers import make_blobs

SCORES = st.lists(st.floats(0, 1.2), max_size=120).map(np.array)


def test_new_score_exceeds_threshold_at_target_rate():
    samples = np.random.default_rng(0).uniform(0.1, 1.1, size=(2000, 59))
    thresholds = np.array([calibrate_threshold(sample, 0.05).threshold for sample in samples])
    assert np.mean(1.1 - thresholds) == pytest.approx(0.05, abs=0.002)


@given(SCORES)
def test_lower_target_rate_never_lowers_threshold(scores):
    thresholds = [calibrate_threshold(scores, rate).threshold for rate in (0.2, 0.05, 0.01, 0.001)]
    assert thresholds == sorted(thresholds)


@pytest.mark.parametrize(("image_count", "measured"), [(0, False), (39, False), (40, True)])
def test_rate_is_unmeasured_below_min_sample_count(image_count, measured):
    calibration = calibrate_threshold(np.linspace(0.2, 0.6, image_count), 0.05)
    assert calibration.measured is measured
    assert ("unmeasured" in calibration.describe()) is not measured


@pytest.mark.parametrize("rate", [0, -0.1, 5, float("nan")])
def test_invalid_rate_is_rejected(rate):
    with pytest.raises(InputError, match="false-reject rate"):
        calibrate_threshold(np.ones(3), rate)


@given(st.integers(2, 40), st.integers(1, 30), st.integers(0, 99))
def test_near_duplicates_share_a_fold_and_fold_0_has_at_most_half(cluster_count, copy_count, seed):
    features, _ = make_blobs(max(cluster_count, 4), copy_count, spread=0.001, seed=seed)
    folds = assign_grouped_folds(features, np.zeros(len(features)), seed)
    assert np.ptp(folds.reshape(-1, copy_count), axis=1).max() == 0
    assert 0 < np.mean(folds == 0) <= 0.5


def test_single_image_class_is_never_held_out():
    assert assign_grouped_folds(*make_blobs(2, 1)).tolist() == [NEVER_HELD_OUT] * 2


def test_interval_matches_wilson_score_interval():
    assert compute_wilson_interval(0.05, 100) == pytest.approx((0.0215, 0.1118), abs=1e-4)
    assert compute_wilson_interval(0.05, 0) == pytest.approx((0, 1))
    assert (
        "between 2.2% and 11.2%" in calibrate_threshold(np.linspace(0.2, 0.6, 100), 0.05).describe()
    )


@pytest.mark.parametrize(
    ("cluster_count", "cluster_size", "is_grouped"), [(12, 8, True), (96, 1, False)]
)
def test_series_are_held_out_in_groups_and_independent_images_singly(
    cluster_count, cluster_size, is_grouped
):
    features, _ = make_blobs(cluster_count, cluster_size, spread=0.6, width=64)
    folds = assign_grouped_folds(features, np.zeros(96))
    distances = np.linalg.norm(
        normalize_rows(features)[:, None] - normalize_rows(features), axis=2
    ) + 9 * np.eye(96)
    same_fold_fraction = np.mean(folds[distances.argmin(axis=1)] == folds)
    assert same_fold_fraction > 0.95 if is_grouped else same_fold_fraction < 0.4
