"""Measuring a bundle's latency per frame, by stage."""

import time
from dataclasses import dataclass

import cv2
import numpy as np

from edgeosr.imaging.preprocessing import preprocess_frame
from edgeosr.progress import show_progress
from edgeosr.recognition.model import LoadedModel

# The values of "stage" in `bench --json`. "shrink" is the preprocessing.
_STAGE_NAMES = ("shrink", "network", "decision", "total")
_WARM_UP_FRAME_COUNT = 10
# Cycling through several frames keeps them out of the CPU cache, like the frames of a camera.
_DISTINCT_FRAME_COUNT = 8


@dataclass(frozen=True)
class StageTime:
    """The median and 99th-percentile latency of one stage."""

    stage: str
    p50_ms: float
    p99_ms: float


def time_stages(
    model: LoadedModel, frame_size: tuple[int, int], frame_count: int
) -> list[StageTime]:
    """Time the classification of `frame_count` synthetic frames of (width, height) `frame_size`."""
    noise_images = np.random.default_rng(0).integers(256, size=(_DISTINCT_FRAME_COUNT, 32, 32, 3))
    frames = [cv2.resize(noise.astype(np.uint8), frame_size) for noise in noise_images]
    timestamps = []
    for index in show_progress(range(_WARM_UP_FRAME_COUNT + frame_count), "Timing"):
        start_time = time.perf_counter()
        image = preprocess_frame(frames[index % len(frames)], model.embedder.preprocessing)
        preprocessed_time = time.perf_counter()
        outputs = model.embedder.engine.infer(image[None])
        inferred_time = time.perf_counter()
        model.decider.decide(outputs)[0]
        timestamps.append((start_time, preprocessed_time, inferred_time, time.perf_counter()))
    durations_ms = 1000 * np.diff(timestamps[_WARM_UP_FRAME_COUNT:])
    durations_ms = np.column_stack([durations_ms, durations_ms.sum(axis=1)])
    percentiles = np.percentile(durations_ms, [50, 99], axis=0).T.tolist()
    return [StageTime(name, *row) for name, row in zip(_STAGE_NAMES, percentiles, strict=True)]
