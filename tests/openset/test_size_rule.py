from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgeosr import InputError
from edgeosr.openset.classifier import fit_samples
from edgeosr.openset.decider import Decider
from edgeosr.openset.grouping import split_groups_by_size
from edgeosr.openset.model_outputs import ModelOutputs
from edgeosr.openset.samples import Samples
from edgeosr.openset.size_calibration import convert_to_site_sizes
from edgeosr.openset.size_rule import SizeRule, merge_size_classes
from tests.helpers import make_blobs

# The index of each class's appearance, and its size.
CLASSES = {"large": (0, 144), "medium": (0, 120), "small": (0, 100), "other": (1, 60)}
SEEDS = st.integers(0, 1000)


def make_samples(classes, count, seed=0, *, size_deviation=0.012, registered=False):
    appearances, sizes = np.array(list(classes.values())).T
    features = np.concatenate(
        [
            make_blobs(1, count, seed=10 * seed + index, first=int(appearance))[0]
            for index, appearance in enumerate(appearances)
        ]
    )
    labels = np.repeat(np.array(list(classes), dtype=object), count)
    noise = np.random.default_rng(seed).normal(0, size_deviation, len(labels))
    return Samples(
        features,
        labels,
        np.arange(len(labels)) % 4,
        np.full(len(labels), registered),
        np.repeat(sizes, count) * np.exp(noise),
    )


def predict_samples(classifier, samples, scale=1):
    return classifier.predict_with_sizes(samples.features, scale * samples.sizes)[0]


@pytest.fixture(scope="module")
def classifier():
    return fit_samples(make_samples(CLASSES, 80), 0.05)[0]


def test_sizes_select_the_class_and_keep_the_false_reject_rate(classifier):
    # More rows than one scoring batch.
    samples = make_samples(CLASSES, 300, seed=1)
    predictions = predict_samples(classifier, samples)
    assert classifier.size_classes == ("large", "medium", "small")
    assert list(predictions.nearest) == list(samples.labels)
    assert 0.02 <= 1 - predictions.known.mean() <= 0.08


@pytest.mark.parametrize("size", [83, 110, 173, np.nan])
def test_other_or_unmeasured_size_is_unknown(classifier, size):
    samples = make_samples({"part": (0, size)}, 40, seed=1, size_deviation=0.005)
    predictions, is_size_rejected = classifier.predict_with_sizes(samples.features, samples.sizes)
    assert not predictions.known.any()
    assert not predictions.fault.any()
    assert (is_size_rejected.mean() > 0.5) == np.isfinite(size)


def test_matching_size_does_not_accept_another_appearance(classifier):
    assert not predict_samples(classifier, make_samples({"part": (7, 120)}, 40)).known.any()


def test_decider_without_sizes_names_only_the_other_classes(classifier):
    features = make_samples(CLASSES, 10, seed=1).features
    predictions = Decider(classifier, classifier.rule).decide(ModelOutputs(features, features))
    assert set(predictions.label) == {"other", None}


@given(st.floats(0.2, 5))
def test_class_of_its_own_appearance_ignores_the_scale(classifier, scale):
    samples = make_samples({"other": CLASSES["other"]}, 20, seed=1)
    expected_labels = predict_samples(classifier, samples).label
    assert list(predict_samples(classifier, samples, scale).label) == list(expected_labels)


@given(SEEDS, st.integers(1, 20))
def test_registered_classes_pair_from_any_image_count(seed, count):
    samples = make_samples(CLASSES, count, seed, registered=True)
    # Nearly identical features, as for one specimen in one pose.
    features = samples.features[np.where(samples.labels == "other", -1, 0)] + samples.features / 4
    assert list(SizeRule.fit(replace(samples, features=features)).class_indices) == [0, 1, 3]


@given(SEEDS)
def test_uninformative_sizes_give_no_rule(seed):
    distinct_appearances = {f"part {index}": (index, 100 * 1.2**index) for index in range(4)}
    assert SizeRule.fit(make_samples(distinct_appearances, 12, seed)) is None
    assert SizeRule.fit(make_samples(dict.fromkeys("abc", (0, 100)), 12, seed)) is None
    assert SizeRule.fit(make_samples(CLASSES, 12, seed, size_deviation=0.2)) is None
    assert SizeRule.fit(make_samples(CLASSES, 3, seed)) is None


def test_fit_without_a_size_rule_equals_the_fit_without_sizes():
    samples = make_samples(CLASSES, 12, size_deviation=0.3)
    actual, expected = (
        fit_samples(replace(samples, sizes=sizes), 0.05)[0]
        for sizes in (samples.sizes, np.array(np.nan))
    )
    assert actual.calibration == expected.calibration
    assert list(predict_samples(actual, samples)) == list(expected.predict(samples.features))


def test_size_outliers_do_not_disable_the_threshold():
    samples = make_samples(CLASSES, 80)
    samples.sizes[::12] *= 3
    classifier, _ = fit_samples(samples, 0.01)
    assert classifier.size_rule
    assert not predict_samples(classifier, make_samples({"part": (7, 120)}, 40)).known.any()


def test_sizes_work_with_a_shortlist_of_classes():
    classes = CLASSES | {f"part {index}": (index, 100) for index in range(2, 132)}
    classifier, _ = fit_samples(make_samples(classes, 6), 0.05)
    samples = make_samples(CLASSES, 10, seed=1)
    predictions = predict_samples(classifier, samples)
    assert list(predictions.nearest) == list(samples.labels)
    assert predictions.known.mean() > 0.8


def test_paired_classes_share_a_label_for_validation():
    samples = make_samples(CLASSES, 12)
    labels = merge_size_classes(samples.features, samples.labels, samples.sizes)
    assert list(labels) == ["large"] * 36 + ["other"] * 12


def convert_sizes(samples, site_samples):
    samples += replace(site_samples, registered=np.ones(len(site_samples), bool))
    result = convert_to_site_sizes(samples, np.arange(len(samples))[::-1] < len(site_samples))
    return replace(samples, sizes=result.sizes), result.has_stale_registrations


@given(SEEDS, st.floats(0.3, 3), st.sampled_from(list(CLASSES)))
def test_site_images_of_any_class_rescale_all_trained_sizes(seed, scale, name):
    appearance, size = CLASSES[name]
    site_samples = make_samples({name: (appearance, scale * size)}, 5, seed + 1)
    samples, _ = convert_sizes(make_samples(CLASSES, 12, seed), site_samples)
    expected_sizes = scale * np.array([144, 120, 100])
    np.testing.assert_allclose(SizeRule.fit(samples).sizes, expected_sizes, rtol=0.04)


def test_site_images_of_arbitrary_sizes_remove_the_rule():
    site_samples = make_samples(CLASSES, 2, seed=1, size_deviation=0.3)
    assert SizeRule.fit(convert_sizes(make_samples(CLASSES, 40), site_samples)[0]) is None


def test_site_images_replace_the_sizes_of_their_registered_class():
    registered_samples = make_samples(CLASSES, 12, registered=True)
    samples, is_stale = convert_sizes(registered_samples, make_samples({"large": (0, 200)}, 3))
    assert is_stale
    np.testing.assert_allclose(SizeRule.fit(samples).sizes, [200, 120, 100], rtol=0.03)


def test_only_groups_with_size_rejections_are_split():
    sizes, is_size_rejected = np.array([80, 170, 81, 50, 90]), np.arange(5) < 3
    groups = split_groups_by_size([np.arange(3), np.arange(3, 5)], sizes, is_size_rejected)
    assert [rows.tolist() for rows in groups] == [[0, 2], [3, 4], [1]]


@pytest.mark.parametrize(
    "arrays",
    [{"sizes": np.zeros(3)}, {"tolerances": np.ones(2)}, {"pairs": np.array([[0, 3], [3, 0]])}],
)
def test_inconsistent_arrays_are_rejected(classifier, arrays):
    with pytest.raises(InputError, match="SizeRule"):
        replace(classifier.size_rule, **arrays)
