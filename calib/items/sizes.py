"""Recognition of one rendered part in three sizes, 20% apart, and rejection of two other sizes.

Run from `calib/`:

    python -m items.sizes [--part nut] [--images 24] [--test-images 50] [--seed 100]
"""

import argparse
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from edgeosr import Predictions, Recognizer
from edgeosr.bundle.store import open_store
from edgeosr.demo.parts import SHAPES, draw_part
from edgeosr.export.from_run import export_run
from edgeosr.export.options import ExportOptions
from edgeosr.openset.classifier import fit_samples
from edgeosr.openset.decider import Decider
from edgeosr.recognition.locating import predict_located_items
from edgeosr.train.options import TrainOptions
from edgeosr.train.trainer import train

KNOWN_SIZES = {"small": 1.0, "medium": 1.2, "large": 1.2**2}
UNKNOWN_SIZES = {"too small": 1 / 1.2, "too large": 1.2**3}

_FRAME_SHAPE = (360, 480)
_SMALL_SPRITE_SIDE = 90
_OTHER_CAMERA_SCALE = 1.2
_FEW_IMAGE_COUNT = 5


class Camera:
    """Renders frames of one part at a random position, rotation, color and exposure."""

    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        noise = self._rng.standard_normal(_FRAME_SHAPE, dtype=np.float32)
        texture = 1 + 0.35 * cv2.blur(noise, (45, 3)) + 0.12 * cv2.blur(noise, (2, 2))
        self._belt = texture[..., None] * np.array([74, 70, 44], dtype=np.float32)

    def render_frames(self, part: str, size: float, count: int) -> Iterator[np.ndarray]:
        """Yield `count` frames of `part`, at `size` times the size of the small class."""
        side = round(size * _SMALL_SPRITE_SIDE)
        for _ in range(count):
            sprite = draw_part(part, self._rng, scale_range=(0.99, 1.01))
            transmittance, foreground = (
                cv2.resize(layer, (side, side), interpolation=cv2.INTER_AREA)
                for layer in (sprite.transmittance, sprite.foreground)
            )
            scene = np.roll(self._belt, self._rng.integers(_FRAME_SHAPE), axis=(0, 1))
            top, left = self._rng.integers(np.subtract(_FRAME_SHAPE, side))
            patch = scene[top : top + side, left : left + side]
            patch[:] = patch * transmittance[..., None] + foreground
            noise = 3 * self._rng.standard_normal((*_FRAME_SHAPE, 1), dtype=np.float32)
            yield np.clip(scene * self._rng.uniform(0.85, 1.15) + noise, 0, 255).astype(np.uint8)

    def write_dataset(
        self, directory: Path, classes: dict[str, tuple[str, float]], count: int
    ) -> Path:
        """Write `count` frames of each class's (part, size) to `directory`, and return it."""
        for name, (part, size) in classes.items():
            (directory / name).mkdir(parents=True)
            for index, frame in enumerate(self.render_frames(part, size, count)):
                cv2.imwrite(str(directory / name / f"{index}.png"), frame)
        return directory


def render_test_frames(
    camera: Camera, part: str, scale: float, count: int
) -> dict[str, list[np.ndarray]]:
    """Return `count` frames of each known and unknown size, magnified by `scale`."""
    sizes = KNOWN_SIZES | UNKNOWN_SIZES
    return {
        name: list(camera.render_frames(part, scale * size, count)) for name, size in sizes.items()
    }


def print_row(
    title: str,
    predict_items: Callable[[np.ndarray], Predictions],
    test_frames: dict[str, list[np.ndarray]],
) -> None:
    """Print the results of `predict_items` on `test_frames`. A missed item counts as an error."""
    known_results, unknown_results = [], []
    for name, frames in test_frames.items():
        for frame in frames:
            item = next(iter(predict_items(frame)), None)
            is_unknown = item is not None and item.state == "unknown"
            if name in KNOWN_SIZES:
                nearest, label = (item.nearest, item.label) if item else (None, None)
                is_wrong = label not in (name, None)
                known_results.append((nearest == name, label == name, is_unknown, is_wrong))
            else:
                unknown_results.append(is_unknown)
    rates = [*np.mean(known_results, axis=0), np.mean(unknown_results)]
    print(f"| {title} | {' | '.join(f'{rate:.1%}' for rate in rates)} |", flush=True)


def create_baseline(recognizer: Recognizer) -> Callable[[np.ndarray], Predictions]:
    """Return `predict_items` for the same model and images, with a fit that ignores the sizes."""
    model = recognizer.model
    with open_store(recognizer.bundle) as store:
        samples = replace(store.read_samples(model.revision), sizes=np.array(np.nan))
    classifier, _ = fit_samples(samples, recognizer.calibration.false_reject)
    decider = Decider(classifier, classifier.rule)
    return partial(predict_located_items, replace(model, decider=decider))


def export_dataset(data_directory: Path, epochs: int | None = None) -> Path:
    """Train and export on the items in `data_directory`, and return the bundle."""
    run = train(
        data_directory, data_directory.with_suffix(".run"), TrainOptions(epochs=epochs, locate=True)
    )
    return export_run(run, data_directory.with_suffix(".bundle"), ExportOptions(precision="fp32"))


def run_benchmark(directory: Path, args: argparse.Namespace) -> None:
    """Print the table. `directory` receives the datasets, runs and bundles."""
    camera = Camera(args.seed)
    classes = {name: (args.part, size) for name, size in KNOWN_SIZES.items()}
    bundle = export_dataset(camera.write_dataset(directory / "sizes", classes, args.images))
    test_frames = render_test_frames(camera, args.part, 1, args.test_images)
    print("| classes | nearest is right | named | unknown | wrong label | other sizes unknown |")
    print("| --- | --- | --- | --- | --- | --- |")
    with Recognizer.open(shutil.copytree(bundle, directory / "copy.bundle")) as recognizer:
        print_row("trained", recognizer.predict_items, test_frames)
        print_row("the same without sizes", create_baseline(recognizer), test_frames)
        recognizer.calibrate(false_reject=0.01)
        print_row("trained, 1% false rejects", recognizer.predict_items, test_frames)

    other_classes = {name: (name, 1.2) for name in ("gear", "bracket")}
    other_data = camera.write_dataset(directory / "others", other_classes, args.images)
    with Recognizer.open(export_dataset(other_data, epochs=0)) as recognizer:
        for name, size in KNOWN_SIZES.items():
            recognizer.register(name, camera.render_frames(args.part, size, 2 * _FEW_IMAGE_COUNT))
        print_row(
            f"registered from {2 * _FEW_IMAGE_COUNT} images", recognizer.predict_items, test_frames
        )

    test_frames = render_test_frames(camera, args.part, _OTHER_CAMERA_SCALE, args.test_images // 2)
    site_classes = {"medium": (args.part, _OTHER_CAMERA_SCALE * KNOWN_SIZES["medium"])}
    with Recognizer.open(bundle) as recognizer:
        print_row("trained, camera 20% closer", recognizer.predict_items, test_frames)
        print_row("the same without sizes", create_baseline(recognizer), test_frames)
        recognizer.calibrate(
            camera.write_dataset(directory / "site", site_classes, _FEW_IMAGE_COUNT)
        )
        print_row(
            f"closer, {_FEW_IMAGE_COUNT} site images of one size",
            recognizer.predict_items,
            test_frames,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--part", choices=sorted(set(SHAPES) - {"gear", "bracket"}), default="nut")
    parser.add_argument("--images", type=int, default=24, help="training images per class")
    parser.add_argument("--test-images", type=int, default=50, help="test images per size")
    parser.add_argument("--seed", type=int, default=100, help="the defaults were chosen on seed 0")
    with tempfile.TemporaryDirectory() as directory:
        run_benchmark(Path(directory), parser.parse_args())


if __name__ == "__main__":
    main()
