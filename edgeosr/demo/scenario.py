"""Train on eight parts, count them on a belt with an unknown ninth, register it, count again."""

import shutil
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from edgeosr.demo.belt import RunningBelt
from edgeosr.demo.conveyor import FPS
from edgeosr.demo.parts import SHAPES
from edgeosr.demo.totals_panel import append_totals_panel
from edgeosr.errors import InputError
from edgeosr.events.totals import ItemTotals
from edgeosr.export.from_run import export_run
from edgeosr.files import is_absent_or_empty, is_record, write_record
from edgeosr.imaging.codec import encode_image
from edgeosr.imaging.dataset_writer import save_images
from edgeosr.imaging.regions import WHOLE_FRAME
from edgeosr.pipeline.loop import watch
from edgeosr.pipeline.scenes import Scene
from edgeosr.pipeline.screen import render_scene
from edgeosr.pipeline.track_views import LocatingViewSelector
from edgeosr.progress import log, show_progress
from edgeosr.recognition.recognizer import Recognizer
from edgeosr.tracking.locators import create_video_locator
from edgeosr.train.options import TrainOptions
from edgeosr.train.trainer import train
from edgeosr.video.frame_collection import collect_frames
from edgeosr.video.sources import Source
from edgeosr.video.writer import VideoFile

NEW_PART = "gear"

_KNOWN_PARTS = [part for part in SHAPES if part != NEW_PART]
_IMAGES_PER_PART = 20
_SPECIMENS_PER_IMAGE = 3
# The pretrained features separate these parts, and six epochs gave no clear gain.
_EPOCHS = 0
_PARTS_PER_PASS = 45
_REGISTERED_SPECIMENS = 6
_REGISTERED_VIEWS = 12
_MARKER_FILE = "demo.json"
_OUTPUT_NAMES = (
    *("photos", "parts.run", "parts.bundle"),
    *("pass-1.mp4", "pass-2.mp4", "new-part.mp4", "annotated.mp4", "demo.jpg"),
)


@dataclass(frozen=True)
class BeltPass:
    """The results of one pass of the belt.

    Attributes:
        true_counts: The number of rendered specimens of each part.
        totals: The number of items that the events report for each label; None is unknown.
        sample_frame: An annotated frame that shows the new part among others.
    """

    true_counts: Counter[str]
    totals: Counter[str | None]
    sample_frame: np.ndarray
    fps: float


@dataclass(frozen=True)
class DemoResult:
    """The results before and after registration, and the paths of the outputs."""

    before: BeltPass
    after: BeltPass
    registered_view_count: int
    registration_seconds: float
    total_seconds: float
    bundle: Path
    belt_video_path: Path
    annotated_video_path: Path
    image_path: Path


def run_demo(output_directory: Path) -> DemoResult:
    """Run the scenario, and write all of its files to `output_directory`."""
    start_time = time.perf_counter()
    (
        image_directory,
        run_directory,
        bundle,
        first_pass_path,
        second_pass_path,
        clip_path,
        annotated_path,
        image_path,
    ) = _prepare_output_directory(output_directory)
    log.info("1/5 Rendering images of: %s.", ", ".join(_KNOWN_PARTS))
    _render_training_images(image_directory)
    log.info("2/5 Training and exporting.")
    options = TrainOptions(epochs=_EPOCHS, locate=True)
    export_run(train(image_directory, run_directory, options), bundle)
    with Recognizer.open(bundle) as recognizer, closing(VideoFile(annotated_path, FPS)) as video:
        log.info("3/5 Running the belt, now with a %s on it too.", NEW_PART)
        before = _run_belt(recognizer, first_pass_path, video, seed=2)
        log.info("4/5 Registering the %s from a short video.", NEW_PART)
        _write_video(clip_path, RunningBelt(3).render_video([NEW_PART] * _REGISTERED_SPECIMENS))
        registration_start_time = time.perf_counter()
        view_count = _register_new_part(recognizer, clip_path)
        registration_seconds = time.perf_counter() - registration_start_time
        log.info("5/5 Running the belt again, with new specimens.")
        after = _run_belt(recognizer, second_pass_path, video, seed=4)
    image_path.write_bytes(encode_image(_compose_summary_image(before, after), ".jpg"))
    seconds = time.perf_counter() - start_time
    return DemoResult(
        before,
        after,
        view_count,
        registration_seconds,
        seconds,
        bundle,
        second_pass_path,
        annotated_path,
        image_path,
    )


def _prepare_output_directory(output_directory: Path) -> list[Path]:
    """Delete only the outputs of an earlier demo, and return the paths of `_OUTPUT_NAMES`."""
    if not is_absent_or_empty(output_directory) and not is_record(
        output_directory / _MARKER_FILE, "demo"
    ):
        raise InputError(f"{output_directory} exists and is not a demo directory. Change --out.")
    paths = [output_directory / name for name in _OUTPUT_NAMES]
    for path in paths:
        if path.is_dir():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)
    write_record(output_directory / _MARKER_FILE, "demo", 1, {})
    return paths


def _render_training_images(image_directory: Path) -> None:
    belt = RunningBelt(seed=1)
    for part in show_progress(_KNOWN_PARTS, "Rendering"):
        images = (belt.render_image([part] * _SPECIMENS_PER_IMAGE) for _ in range(_IMAGES_PER_PART))
        save_images(images, image_directory / part)


def _write_video(path: Path, frames: Iterable[np.ndarray]) -> None:
    with closing(VideoFile(path, FPS)) as video:
        for frame in frames:
            video.write(frame)


def _register_new_part(recognizer: Recognizer, clip_path: Path) -> int:
    """Register the items in the video `clip_path`, and return the number of stored views."""
    model = recognizer.model
    selector = LocatingViewSelector(
        model, _REGISTERED_VIEWS, create_video_locator(model), first_only=False
    )
    with Source(clip_path) as source:
        crops = collect_frames(source, {WHOLE_FRAME: selector}, NEW_PART, seconds=0)
    selector.require_one_kind(clip_path.name)
    return recognizer.register_crops(NEW_PART, crops).photos


def _run_belt(
    recognizer: Recognizer, path: Path, annotated_video: VideoFile, seed: int
) -> BeltPass:
    rng = np.random.default_rng(seed)
    # Every part occurs, and the true counts differ.
    parts = [*SHAPES, NEW_PART]
    parts += rng.choice(parts, _PARTS_PER_PASS - len(parts)).tolist()
    _write_video(path, RunningBelt(seed).render_video(rng.permutation(parts).tolist()))
    new_label = NEW_PART if NEW_PART in recognizer.classes else None
    title = "After registering" if new_label else "Before registering"
    totals, best_rank, sample_frame = ItemTotals(), (-1, -1), np.empty(0)
    frame_count, start_time = 0, time.perf_counter()
    with Source(path) as source:
        for scene in watch(recognizer, source):
            totals.add_events(scene.events)
            if not scene.decisions:
                continue
            frame = append_totals_panel(
                render_scene(scene, recognizer), title, recognizer.classes, totals.counts
            )
            annotated_video.write(frame)
            frame_count += 1
            if (rank := _rank_scene(scene, new_label)) >= best_rank:
                best_rank, sample_frame = rank, frame
    fps = frame_count / (time.perf_counter() - start_time)
    return BeltPass(Counter(parts), totals.counts, sample_frame, fps)


def _rank_scene(scene: Scene, new_label: str | None) -> tuple[int, int]:
    """Return a key that is highest for a scene with the new part and many other whole parts."""
    items = (item for decision in scene.decisions for item in decision.items)
    labels = {item.prediction.label for item in items if item.is_whole and not item.is_pending}
    return new_label in labels, len(labels)


def _compose_summary_image(before: BeltPass, after: BeltPass) -> np.ndarray:
    """Return a frame with the new part before registration, beside one after it."""
    gap = np.full((len(before.sample_frame), 12, 3), 255, np.uint8)
    image = np.hstack([before.sample_frame, gap, after.sample_frame])
    return cv2.resize(image, None, fx=0.75, fy=0.75, interpolation=cv2.INTER_AREA)
