import numpy as np
import pytest

from edgeosr import OpenSetClassifier
from edgeosr.openset.classifier import fit_samples
from edgeosr.openset.folds import FOLD_COUNT, NEVER_HELD_OUT, assign_grouped_folds
from edgeosr.openset.samples import Samples
from edgeosr.openset.sequences import make_thumbnail, mark_sequence_folds
from tests.helpers import make_blobs

DIMENSION = 128


def make_video(class_index, frame_count=80, seed=0):
    """Return the features of a random walk from a class center, and their labels."""
    centers, labels = make_blobs(1, frame_count, spread=0, first=class_index, width=DIMENSION)
    steps = np.random.default_rng([class_index, seed]).normal(scale=0.1, size=centers.shape)
    return (centers + steps.cumsum(axis=0)).astype(np.float32), labels


def make_samples(features, labels, registered=False):
    folds = mark_sequence_folds(assign_grouped_folds(features, labels), features, labels)
    return Samples(features, labels, folds, np.full(len(labels), registered))


@pytest.mark.parametrize("class_count", [1, 3])
@pytest.mark.parametrize("is_fine_tuned", [False, True])
def test_later_frames_are_accepted_and_rate_is_unmeasured(class_count, is_fine_tuned):
    videos = [make_video(index, 100) for index in range(class_count)]
    features, labels = (np.concatenate([video[i][:60] for video in videos]) for i in (0, 1))
    order = np.random.default_rng(0).permutation(len(labels))
    held_out = (np.arange(len(labels)) % 60 < 15)[order] if is_fine_tuned else None
    classifier = OpenSetClassifier.fit(features[order], labels[order], held_out=held_out)
    assert not classifier.calibration.measured
    assert classifier.calibration.held_out_photos == class_count
    for frames, _ in videos:
        assert classifier.predict(frames[60:]).known.mean() >= 0.9
    assert not classifier.predict(make_blobs(20, 5, first=50, width=DIMENSION)[0]).known.any()


def test_video_class_among_independent_classes_gets_wider_bandwidth():
    independent_samples, (frames, labels) = (
        make_samples(*make_blobs(4, 30, width=DIMENSION)),
        make_video(9, 100),
    )
    classifier, _ = fit_samples(independent_samples + make_samples(frames[:60], labels[:60]), 0.05)
    assert classifier.calibration.held_out_photos == 121
    assert "unmeasured" in classifier.calibration.describe()
    assert classifier.calibration.threshold < 0.4
    assert classifier.predict(frames[60:]).known.mean() >= 0.9


def test_site_frames_do_not_measure_the_rate():
    independent_samples, (frames, labels) = (
        make_samples(*make_blobs(2, 30, width=DIMENSION)),
        make_video(0, 100),
    )
    samples = independent_samples + make_samples(frames[:60], labels[:60], registered=True)
    classifier, _ = fit_samples(samples, 0.05, samples.registered)
    assert not classifier.calibration.measured
    assert classifier.predict(frames[60:]).known.mean() >= 0.9


@pytest.mark.parametrize(
    ("pixel_source", "expected"), [("video", True), ("still item", True), ("images", False)]
)
def test_thumbnails_decide_whether_similar_features_are_frames(pixel_source, expected):
    features, labels = make_video(0)
    noise = np.random.default_rng(0).normal(size=(len(labels), 768))
    thumbnails = {"video": 5 * noise.cumsum(axis=0), "still item": noise, "images": 20 * noise}
    folds = np.where(np.arange(len(labels)) < 20, 0, NEVER_HELD_OUT)
    marked_folds = mark_sequence_folds(folds, features, labels, thumbnails[pixel_source])
    assert marked_folds.tolist() == [FOLD_COUNT if expected else 0] * 20 + [NEVER_HELD_OUT] * 60


@pytest.mark.parametrize("side", [8, 32, 100])
def test_thumbnail_averages_blocks(side):
    image = np.zeros((side, side, 3), np.uint8)
    image[: side // 2] = 200
    thumbnail = make_thumbnail(image).reshape(16, 16, 3)
    assert (thumbnail[:8] == 200).all()
    assert not thumbnail[8:].any()
