"""The speed benchmark's inputs, each created once and cached in the work directory."""

import shutil
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from edgeosr.bundle.manifest import Manifest
from edgeosr.bundle.replacement import copy_bundle
from edgeosr.bundle.store import STORE_FILE, create_store, open_store
from edgeosr.files import write_atomically
from edgeosr.openset.classifier import fit_samples
from edgeosr.openset.decider import Decider
from edgeosr.openset.samples import Samples
from edgeosr.recognition.fitting import create_first_revision
from edgeosr.video.writer import VideoFile
from recognition.sets import Trial, prepare_trial
from speed import peer_models

FULL_HD = 1920, 1080

_DATASET = "grocery-0"
_SAMPLES_PER_CLASS = 20


@dataclass(frozen=True)
class Inputs:
    """The datasets, and the work directory in which the recognition benchmark has run."""

    data: Path
    work_directory: Path

    @cached_property
    def trial(self) -> Trial:
        return prepare_trial(_DATASET, self.data, self.work_directory / "recognition")

    def get_trained_path(self, name: str) -> Path:
        return self.work_directory / "recognition" / _DATASET / name

    @property
    def bundle(self) -> Path:
        return self.get_trained_path("default.bundle")

    def create_frames(self, count: int, size: tuple[int, int] = FULL_HD) -> list[np.ndarray]:
        """Return test images resized to `size`, with sensor noise for realistic JPEG sizes."""
        paths = list(self.trial.test)[:: len(self.trial.test) // count][:count]
        return [add_sensor_noise(cv2.resize(cv2.imread(path), size)) for path in paths]

    def get_tuned_model(self) -> Path:
        weights = self.get_trained_path("peer-0.safetensors")
        return self.get_or_create(
            "int8.onnx",
            lambda temporary_path: peer_models.export_int8_resnet18(
                weights, self.trial, temporary_path
            ),
        )

    def get_moving_video(self) -> Path:
        panned_frames = (
            np.roll(frame, 8 * n, axis=1) for frame in self.create_frames(10) for n in range(40)
        )
        return self.get_or_create(
            "moving.mp4", lambda temporary_path: _write_video(temporary_path, panned_frames)
        )

    def get_static_video(self) -> Path:
        """Five items that each stay for four seconds."""
        static_frames = (
            add_sensor_noise(frame) for frame in self.create_frames(5) for _ in range(120)
        )
        return self.get_or_create(
            "still.mp4", lambda temporary_path: _write_video(temporary_path, static_frames)
        )

    def get_image_directory(self, count: int, size: tuple[int, int]) -> Path:
        def save(temporary_path: Path) -> None:
            temporary_path.mkdir()
            for index, frame in enumerate(self.create_frames(count, size)):
                cv2.imwrite(temporary_path / f"{index}.jpg", frame, [cv2.IMWRITE_JPEG_QUALITY, 90])

        return self.get_or_create(f"photos-{count}-{size[0]}", save)

    def get_synthetic_bundle(self, count: int) -> Path:
        """Return the bundle's network with synthetic classes."""

        def write_bundle(temporary_path: Path) -> None:
            copy_bundle(self.bundle, temporary_path)
            (temporary_path / STORE_FILE).unlink()
            create_store(temporary_path, Manifest.read(temporary_path).model_sha256)
            labels, rng = np.repeat(np.arange(count), _SAMPLES_PER_CLASS), np.random.default_rng(0)
            features = rng.normal(rng.normal(size=(count, 512))[labels]).astype(np.float32)
            folds = np.where(np.arange(len(labels)) % 4, -1, 0)
            samples = Samples(features, labels.astype(str).astype(object), folds, labels < 0)
            with open_store(temporary_path, write=True) as store:
                classifier = fit_samples(samples, 0.05)[0]
                store.commit(
                    create_first_revision(store, samples, Decider(classifier, classifier.rule))
                )

        return self.get_or_create(f"{count}-classes", write_bundle)

    def copy_to_temporary(self, bundle: Path) -> Path:
        copy = self.work_directory / "speed" / "scratch"
        shutil.rmtree(copy, ignore_errors=True)
        return Path(shutil.copytree(bundle, copy))

    def get_or_create(self, name: str, create: Callable[[Path], object]) -> Path:
        path = self.work_directory / "speed" / name
        if not path.exists():
            with write_atomically(path) as temporary_path:
                create(temporary_path)
        return path


def add_sensor_noise(frame: np.ndarray) -> np.ndarray:
    return cv2.add(frame, cv2.randu(np.empty_like(frame), (0,) * 3, (12,) * 3))


def _write_video(path: Path, frames: Iterable[np.ndarray]) -> None:
    with closing(VideoFile(path.with_suffix(".mp4"), 30)) as video:
        for frame in frames:
            video.write(frame)
    path.with_suffix(".mp4").rename(path)
