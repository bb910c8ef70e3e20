"""Frames that run in parallel on the CPU get the same predictions as frames that run singly."""

import threading
import time
from itertools import islice

import cv2
import numpy as np
import pytest

from edgeosr import InputError, Recognizer, Source, Steadiness, watch
from edgeosr.cli.main import main
from edgeosr.engines.onnx_runtime import OnnxEngine
from edgeosr.openset.model_outputs import ModelOutputs
from tests.helpers import wait_until, write_video
from tests.tiles import make_tiles

COLORS = "red", "purple", "green", "cyan"


@pytest.fixture
def shuffled_frames():
    frames = np.concatenate([make_tiles(color, 30) for color in COLORS])
    return list(np.random.default_rng(0).permutation(frames))


@pytest.fixture
def recognizer(tile_bundle):
    with Recognizer.open(tile_bundle, threads=2) as two_thread_recognizer:
        yield two_thread_recognizer


def test_batch_preserves_order_and_faults(recognizer, shuffled_frames, monkeypatch):
    shuffled_frames[100] = np.zeros_like(shuffled_frames[0])
    expected = [recognizer.predict(frame) for frame in shuffled_frames]
    infer, thread_ids = OnnxEngine.infer, set()

    def record_thread(engine, images):
        thread_ids.add(threading.get_ident())
        return infer(engine, images)

    monkeypatch.setattr(OnnxEngine, "infer", record_thread)
    actual = recognizer.predict_batch(shuffled_frames)
    assert len(thread_ids) > 1
    assert [(prediction.state, prediction.nearest) for prediction in actual] == [
        (prediction.state, prediction.nearest) for prediction in expected
    ]
    expected_scores = np.array([prediction.unknown_score for prediction in expected], dtype=float)
    np.testing.assert_allclose(actual.unknown_score, expected_scores, atol=1e-4)


def test_frame_generator_may_reuse_its_buffer(recognizer, shuffled_frames):
    def generate_frames():
        buffer = np.empty_like(shuffled_frames[0])
        for frame in shuffled_frames:
            buffer[:] = frame
            yield buffer

    expected = recognizer.features(shuffled_frames)
    np.testing.assert_allclose(recognizer.features(generate_frames()), expected, atol=1e-5)


def test_invalid_last_frame_raises_and_leaks_no_thread(recognizer, shuffled_frames):
    initial_threads = set(threading.enumerate())
    with pytest.raises(InputError, match="failed read"):
        recognizer.predict_batch([*shuffled_frames, None])
    assert set(threading.enumerate()) <= initial_threads


@pytest.mark.slow
def test_registration_applies_to_prefetched_video_frames(recognizer, shuffled_frames, tmp_path):
    video, predictions = write_video(tmp_path / "tiles.avi", shuffled_frames), []
    with Source(video) as source:
        for scene in watch(recognizer, source, steadiness=Steadiness(every_frame=True)):
            predictions.append(scene.decisions[0].raw)
            assert predictions[-1] == recognizer.predict(scene.frame.pixels)
            # Consume more slowly than the decoder produces, so that frames are prefetched.
            time.sleep(0.002)
            if (frame_index := scene.frame.index) in (81, 82, 83):
                recognizer.register(f"new {frame_index}", make_tiles(COLORS[frame_index % 4], 5))
    assert len(predictions) == len(shuffled_frames)
    assert any(prediction.nearest.startswith("new") for prediction in predictions)


def test_video_files_alternate_and_restart_drops_no_frame(recognizer, shuffled_frames, tmp_path):
    video = write_video(tmp_path / "tiles.avi", shuffled_frames)
    with Source(video, name="a") as source_a, Source(video, name="b") as source_b:

        def watch_four_frames():
            scenes = islice(watch(recognizer, source_a, source_b), 4)
            return [(scene.source.name, scene.frame.index) for scene in scenes]

        # With full queues, each `watch` takes more frames than it yields before it is abandoned.
        wait_until(lambda: source_a._frame_queue.full() and source_b._frame_queue.full())
        expected = [(name, index) for index in range(4) for name in "ab"]
        assert watch_four_frames() + watch_four_frames() == expected
        assert next(iter(source_a)).index == 4
        assert [frame.index for frame in source_a] == list(range(5, len(shuffled_frames)))


@pytest.mark.slow
def test_live_frames_are_not_prefetched(recognizer, stream):
    with Source(stream.url, name="a") as source_a, Source(stream.url, name="b") as source_b:
        previous_scene_time = 0
        for scene in islice(watch(recognizer, source_a, source_b), 4):
            assert scene.frame.time > previous_scene_time
            previous_scene_time = time.time()
            time.sleep(0.7)


def test_predict_names_image_with_nan_features(
    tile_bundle, shuffled_frames, tmp_path, monkeypatch, capfd
):
    shuffled_frames[3] = np.full_like(shuffled_frames[3], 255)
    paths = [str(tmp_path / f"{index}.png") for index in range(6)]
    for path, frame in zip(paths, shuffled_frames, strict=False):
        cv2.imwrite(path, frame)
    infer = OnnxEngine.infer

    def infer_nan_for_white(engine, images):
        features, logits = infer(engine, images)
        return ModelOutputs(features * (np.nan if images.min() == 255 else 1), logits)

    monkeypatch.setattr(OnnxEngine, "infer", infer_nan_for_white)
    assert main(["predict", *paths, "--bundle", str(tile_bundle)]) == 1
    output = capfd.readouterr()
    assert len(output.out.splitlines()) == 3
    assert "3.png: " in output.err
    assert "NaN" in output.err.partition("3.png: ")[2]
