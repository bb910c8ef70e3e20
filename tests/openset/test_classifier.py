import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgeosr import InputError, OpenSetClassifier
from tests.helpers import make_blobs


@pytest.mark.parametrize("class_count", [1, 2, 3, 10])
@pytest.mark.parametrize("images_per_class", [1, 5, 30])
def test_accepts_known_and_rejects_unknown_features(class_count, images_per_class):
    classifier = OpenSetClassifier.fit(*make_blobs(class_count, images_per_class, width=128))
    features, labels = make_blobs(class_count, 40, seed=1, width=128)
    assert np.mean(classifier.predict(features).label == labels) > 0.85
    assert classifier.predict(make_blobs(20, 5, first=50, width=128)[0]).known.mean() < 0.2


def test_class_of_identical_images_accepts_new_images():
    classifier = OpenSetClassifier.fit(*make_blobs(2, 50, spread=0))
    features, labels = make_blobs(2, 20, seed=1)
    assert list(classifier.predict(features).label) == list(labels)
    assert not classifier.calibration.measured


@given(st.integers(-20, 20))
def test_predictions_are_invariant_to_feature_scale(exponent):
    (features, labels), (new_features, _) = make_blobs(3, 8), make_blobs(5, 4, seed=1)
    unscaled = OpenSetClassifier.fit(features, labels).predict(new_features)
    scale = 10.0**exponent
    scaled = OpenSetClassifier.fit(features * scale, labels).predict(new_features * scale)
    assert list(scaled.label) == list(unscaled.label)
    np.testing.assert_allclose(scaled.unknown_score, unscaled.unknown_score, atol=1e-4)


def test_single_row_scores_equal_batch_scores():
    classifier, new_features = (
        OpenSetClassifier.fit(*make_blobs(4, 10)),
        make_blobs(6, 2, seed=1)[0],
    )
    single_scores = [classifier.predict(row[None])[0].unknown_score for row in new_features]
    np.testing.assert_allclose(
        single_scores, classifier.predict(new_features).unknown_score, atol=1e-5
    )


# Holding out whole clusters of these independent triplets is conservative: about a quarter of the
# target rate. `min_rate` detects a threshold that is looser still.
@pytest.mark.parametrize(("target_rate", "min_rate"), [(0.05, 0.01), (0.2, 0.06)])
def test_near_duplicates_do_not_raise_false_reject_rate_above_target(target_rate, min_rate):
    features, labels = make_blobs(20, 24, spread=0.8)
    jitter = 0.02 * np.random.default_rng(5).normal(size=(3 * len(features), 32))
    near_duplicates = np.repeat(features, 3, axis=0) + jitter
    classifier = OpenSetClassifier.fit(
        near_duplicates, np.repeat(labels, 3), false_reject=target_rate
    )
    false_reject_rate = (
        1 - classifier.predict(make_blobs(20, 100, seed=1, spread=0.8)[0]).known.mean()
    )
    assert min_rate <= false_reject_rate <= target_rate


def test_bimodal_class_scores_midpoints_higher_than_its_modes():
    (mode_features, _), (other_features, labels) = make_blobs(2, 20), make_blobs(1, 20, first=5)
    classifier = OpenSetClassifier.fit(
        np.vstack([mode_features, other_features]), ["both"] * 40 + list(labels)
    )
    new_features = make_blobs(2, 20, seed=1)[0]
    midpoints = (new_features[:20] + new_features[20:]) / 2
    assert (
        classifier.predict(new_features).unknown_score.mean()
        < classifier.predict(midpoints).unknown_score.mean()
    )


def test_only_held_out_images_calibrate_the_threshold():
    features, labels = make_blobs(4, 50)
    classifier = OpenSetClassifier.fit(features, labels, held_out=np.arange(200) % 4 == 0)
    assert classifier.calibration.held_out_photos == 50


def test_component_count_is_bounded():
    classifier = OpenSetClassifier.fit(*make_blobs(2, 2000))
    assert len(classifier.rule.means) <= 256
    assert classifier.predict(make_blobs(2, 200, seed=1)[0]).known.mean() > 0.9


@pytest.mark.parametrize(
    ("features", "labels", "message"),
    [
        pytest.param([[1, np.nan]], ["a"], "NaN", id="nan"),
        pytest.param([1, 2], ["a", "b"], "shape", id="flat"),
        pytest.param([[1, 2]], ["a", "b"], "2 labels and 1 features", id="misaligned"),
        pytest.param(np.empty((0, 4)), [], "one or more", id="empty"),
    ],
)
def test_invalid_arrays_are_rejected(features, labels, message):
    with pytest.raises(InputError, match=message):
        OpenSetClassifier.fit(features, labels)


def test_features_of_another_dimension_are_rejected():
    with pytest.raises(InputError, match=r"\(n, 32\); got \(1, 5\)"):
        OpenSetClassifier.fit(*make_blobs(2, 3)).predict(np.ones((1, 5)))


def test_one_shot_classes_on_a_shared_background_reject_unknowns():
    background_offset = 2 * np.random.default_rng(9).normal(size=128)
    features, labels = make_blobs(3, 1, width=128)
    classifier = OpenSetClassifier.fit(features + background_offset, labels)
    assert classifier.predict(
        make_blobs(3, 20, seed=1, width=128)[0] + background_offset
    ).known.all()
    assert (
        classifier.predict(
            make_blobs(20, 5, first=50, width=128)[0] + background_offset
        ).known.mean()
        < 0.5
    )


def test_tight_classes_meet_target_rate_and_reject_nearby_unknowns():
    (features, labels), (new_features, _) = (
        make_blobs(4, 500, seed=seed, spread=0.05) for seed in (0, 1)
    )
    classifier = OpenSetClassifier.fit(features, labels, held_out=np.arange(2000) % 4 == 0)
    assert 0.03 <= 1 - classifier.predict(new_features).known.mean() <= 0.08
    nearby_unknowns = (
        new_features + make_blobs(1, 2000, seed=2, spread=0.2)[0] - make_blobs(1, 1, spread=0)[0]
    )
    assert classifier.predict(nearby_unknowns).known.mean() < 0.01
    assert (
        classifier.predict(np.concatenate([new_features, nearby_unknowns])).unknown_score.min() >= 0
    )
