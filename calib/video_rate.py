"""Train on the first halves of two clips, and count the rejected frames of the second halves.

The second halves are test data: use this to report, never to choose a setting.
"""

import argparse
import gzip
import tempfile
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from edgeosr import Recognizer
from edgeosr.cli.main import main as run_cli
from edgeosr.imaging.image_files import list_images, read_image

OPENCV_DOC_DIRECTORY = Path("/usr/share/doc/opencv-doc")
CLIP_ARCHIVES = {
    name: OPENCV_DOC_DIRECTORY / "opencv4" / "html" / f"{name}.mp4.gz" for name in ("box", "cup")
}


def read_frames(path: Path) -> Iterator[np.ndarray]:
    """Yield every frame of the video at `path`."""
    video = cv2.VideoCapture(str(path))
    while (result := video.read())[0]:
        yield result[1]
    video.release()


def run_command(*arguments: object) -> None:
    """Run an `edgeosr` command, and raise `RuntimeError` if it fails."""
    if exit_code := run_cli([str(argument) for argument in arguments]):
        raise RuntimeError(f"edgeosr {arguments[0]} exited with code {exit_code}.")


def build_bundle(work_directory: Path) -> tuple[Path, dict[str, list[np.ndarray]]]:
    """Return a bundle captured from the clips' first halves, and the second halves' frames."""
    data, run, bundle = (work_directory / name for name in ("images", "clips.run", "clips.bundle"))
    second_halves = {}
    for name, archive in CLIP_ARCHIVES.items():
        clip, first_half = work_directory / f"{name}.mp4", work_directory / f"{name}.avi"
        clip.write_bytes(gzip.decompress(archive.read_bytes()))
        frames = list(read_frames(clip))
        middle, (height, width, _) = len(frames) // 2, frames[0].shape
        codec = cv2.VideoWriter.fourcc(*"MJPG")
        writer = cv2.VideoWriter(str(first_half), codec, 30, (width, height))
        for frame in frames[:middle]:
            writer.write(frame)
        writer.release()
        second_halves[name] = frames[middle:]
        run_command("capture", name, "--source", first_half, "--into", data)
    run_command("train", data, "--epochs", 0, "--out", run)
    run_command("export", run, "--out", bundle)
    return bundle, second_halves


def read_other_clips() -> list[np.ndarray]:
    """Return every 20th frame of the package's other videos."""
    paths = sorted((OPENCV_DOC_DIRECTORY / "examples" / "data").glob("*.avi"))
    return [
        frame for path in paths for index, frame in enumerate(read_frames(path)) if index % 20 == 0
    ]


def main() -> None:
    """Print the fraction of each input that is unknown, with both classes and with each alone."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("unknown", type=Path, help="images of other items; every 20th is used")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        bundle, inputs = build_bundle(Path(temporary_directory))
        inputs["other clips"] = read_other_clips()
        inputs["images"] = [read_image(path) for path in list_images(args.unknown)[::20]]
        with Recognizer.open(bundle) as recognizer:
            features = [recognizer.features(frames) for frames in inputs.values()]
            print("| classes | threshold |", " | ".join(inputs), "|")
            print("| --- " * (len(inputs) + 2) + "|")
            for removed_class in (None, *CLIP_ARCHIVES):
                if removed_class:
                    recognizer.remove(removed_class)
                classifier = recognizer.model.decider.classifier
                cells = [", ".join(recognizer.classes), f"{classifier.calibration.threshold:.2f}"]
                cells += [f"{1 - classifier.predict(rows).known.mean():.1%}" for rows in features]
                print("|", " | ".join(cells), "|")
                if removed_class:
                    recognizer.undo()


if __name__ == "__main__":
    main()
