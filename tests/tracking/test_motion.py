import cv2
import numpy as np
import pytest

from edgeosr import Source, Steadiness, watch
from edgeosr.engines.onnx_runtime import OnnxEngine
from edgeosr.tracking.motion import MotionDetector, make_thumbnail
from tests.helpers import write_video


def make_noisy_frames(frame, count):
    generator = np.random.default_rng(count)
    return [
        cv2.add(frame, generator.integers(8, size=frame.shape, dtype=np.uint8))
        for _ in range(count)
    ]


@pytest.mark.slow
def test_motion_gating_emits_same_events_with_fewer_inferences(
    recognizer, frames, background_frames, tmp_path, monkeypatch
):
    recognizer.learn_empty(background_frames[:4])
    scenes = background_frames[0], frames["nut"][0], background_frames[0], frames["gear"][0]
    video = write_video(
        tmp_path / "still.avi",
        [frame for scene in scenes for frame in make_noisy_frames(scene, 40)],
    )
    infer, calls = OnnxEngine.infer, []
    monkeypatch.setattr(OnnxEngine, "infer", lambda *args: calls.append(1) or infer(*args))

    def collect_events(**options):
        calls.clear()
        with Source(video) as source:
            scenes = watch(recognizer, source, steadiness=Steadiness(departures=True, **options))
            return [
                (event.type, event.label, event.frame, event.decided_at)
                for scene in scenes
                for event in scene.events
            ]

    expected = collect_events(every_frame=True)
    assert (len(expected), len(calls)) == (3, 160)
    assert (collect_events(), len(calls) < 32) == (expected, True)


@pytest.mark.parametrize("change", ["small item", "slow drift", "nothing"])
def test_number_of_skipped_frames_depends_on_change(change):
    detector, image = MotionDetector(), np.full((224, 224, 3), 100, np.uint8)
    assert detector.has_changed(make_thumbnail(image))
    skipped_count = 0
    while not detector.has_changed(make_thumbnail(image)):
        skipped_count += 1
        image[50:61, 50:61] += 25 * (change == "small item")
        image += change == "slow drift"
    assert skipped_count == {"small item": 1, "slow drift": 6, "nothing": 29}[change]


@pytest.mark.parametrize("side", [240, 1080, 2160])
@pytest.mark.slow
def test_thin_wire_is_motion_and_noise_is_not(side):
    detector, generator = MotionDetector(), np.random.default_rng(0)
    first, second = generator.normal(100, 4, (2, side, side, 3)).astype(np.uint8)
    assert (
        detector.has_changed(make_thumbnail(first)),
        detector.has_changed(make_thumbnail(second)),
    ) == (True, False)
    for top in range(side // 3, side // 3 + 12):
        with_wire = second.copy()
        with_wire[top : top + side // 224 + 1] += 120
        assert (
            detector.has_changed(make_thumbnail(with_wire)),
            detector.has_changed(make_thumbnail(second)),
        ) == (True, True)
