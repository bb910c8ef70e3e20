"""The main job on grocery images. The full-size figures come from calib/benchmark.py."""

from itertools import compress

import numpy as np
import pytest

from belt import TRAJECTORIES, Belt
from belt_events import write_belt_video
from edgeosr import Recognizer, Source, watch
from edgeosr.export.from_run import export_run
from edgeosr.imaging.image_files import list_images, read_image
from edgeosr.recognition.evaluation import evaluate_dataset
from edgeosr.train.options import TrainOptions
from edgeosr.train.run import Run
from edgeosr.train.trainer import train
from gapless import render_gapless_belt
from papers.splits import link_classes
from tests.helpers import write_video

pytestmark = pytest.mark.slow


def build_recognizer(directory, dataset_directory, names, max_count=None, **options):
    data = link_classes(dataset_directory / "train", names, directory / "data", max_count)
    run = train(data, directory / "run", TrainOptions(**options))
    return Run.read(run), Recognizer.open(export_run(run, directory / "bundle"))


@pytest.mark.parametrize("classes", [1, 2, 3])
def test_five_images_per_class_meet_metric_bounds(grocery, tmp_path, classes):
    dataset_directory, split = grocery
    names = split["known"][::16][:classes]
    _, recognizer = build_recognizer(tmp_path, dataset_directory, names, max_count=5)
    test = link_classes(
        dataset_directory / "test", names + split["register"], tmp_path / "test", max_count=20
    )
    metrics = evaluate_dataset(recognizer, test).metrics
    assert not recognizer.calibration.measured
    assert metrics.auroc > 0.8
    assert metrics.false_reject_rate < 0.25
    assert metrics.unknown_recall > 0.4


def test_fine_tune_export_evaluate_and_register(grocery, tmp_path):
    dataset_directory, split = grocery
    names, new_names = split["known"][::4], split["register"][:8]
    run, recognizer = build_recognizer(tmp_path, dataset_directory, names, epochs=4)
    assert run.is_fine_tuned
    test = link_classes(dataset_directory / "test", names + new_names, tmp_path / "test")
    metrics = evaluate_dataset(recognizer, test).metrics
    assert metrics.closed_set_accuracy > 0.85
    assert metrics.auroc > 0.85
    assert metrics.false_reject_rate < 0.15
    for name in new_names:
        recognizer.register(
            name, map(read_image, list_images(dataset_directory / "train" / name)[:10])
        )
    after = evaluate_dataset(recognizer, test)
    true_labels = np.array(after.true_labels)
    assert np.mean((after.predictions.label == true_labels)[np.isin(true_labels, new_names)]) > 0.7
    assert np.mean(~after.predictions.known[np.isin(true_labels, new_names)]) < 0.15


def test_belt_emits_one_event_per_item(grocery, recognizer, tmp_path):
    paths = [
        list_images(directory)[0] for directory in sorted((grocery[0] / "test").iterdir())[:30]
    ]
    images, belt = [read_image(path) for path in np.repeat(paths, 2)], Belt(seed=1)
    items = write_belt_video(tmp_path / "belt.avi", images, TRAJECTORIES["passes in 8 frames"])
    recognizer.learn_empty(belt.render_background() for _ in range(10))
    with Source(tmp_path / "belt.avi") as source:
        events = [event for scene in watch(recognizer, source) for event in scene.events]
    assert [items[event.frame] for event in events] == list(range(60))


@pytest.mark.parametrize("rest_frames", [5, 10])
def test_gapless_belt_keeps_no_label_and_emits_one_event_each(grocery, tmp_path, rest_frames):
    dataset_directory, split = grocery
    known, unknown = split["known"][::8], split["register"][:6]
    _, recognizer = build_recognizer(tmp_path, dataset_directory, known, max_count=15, epochs=0)
    names = [name for pair in zip(known, unknown, strict=True) for name in pair] + unknown[:2]
    images = [read_image(list_images(dataset_directory / "test" / name)[0]) for name in names]
    images += images[-1:] + 2 * images[:1]
    frames, resting = zip(*render_gapless_belt(images, rest_frames), strict=True)
    with Source(write_video(tmp_path / "belt.mp4", frames)) as source:
        scenes = list(watch(recognizer, source))
    events = [event for scene in scenes for event in scene.events]
    assert len(events) == len(images)
    # Noise and compression may move a score that is close to the threshold to either side.
    expected = recognizer.predict_batch(images)
    is_clear = np.abs(expected.unknown_score - recognizer.calibration.threshold) > 0.05
    assert is_clear.sum() >= 14 and np.any(
        is_clear[1:] & ~expected.known[1:] & ~expected.known[:-1]
    )
    assert [event.label for event in compress(events, is_clear)] == list(expected.label[is_clear])
    for index, event in enumerate(events):
        decisions = [
            scene.decisions[0] for scene, i in zip(scenes, resting, strict=True) if i == index
        ]
        raw_labels = {decision.raw.label for decision in decisions}
        assert {event.label, *(decision.prediction.label for decision in decisions)} <= raw_labels
