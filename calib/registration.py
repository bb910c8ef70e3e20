"""Register 16 unknown grocery products from a few images each, and test them and the others.

This reads the test images: use it to report, never to choose a setting.
"""

import argparse
import json
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from belt import Belt
from edgeosr import Recognizer
from edgeosr.imaging.dataset_directories import list_labeled_images
from edgeosr.imaging.image_files import list_images, read_crop

FrameSelection = Callable[[list[np.ndarray]], list[np.ndarray]]


def render_clip(images: list[np.ndarray]) -> list[np.ndarray]:
    """Return ten consecutive frames of the first image, with camera shake and noise."""
    return [
        frame for frame, item in Belt(seed=1).render_video(images[:1], np.zeros(10)) if item == 0
    ]


FRAME_SELECTIONS: dict[str, FrameSelection] = {
    "nothing": lambda images: [],
    "1 image": lambda images: images[:1],
    "5 images": lambda images: images[:5],
    "10 images": lambda images: images,
    "10 video frames": render_clip,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path, help="as benchmark.py leaves it; it is not changed")
    parser.add_argument("data", type=Path, help="holds grocery/ and splits.json")
    parser.add_argument("--trial", type=int, default=0)
    args = parser.parse_args()
    split = json.loads((args.data / "splits.json").read_text())["grocery"][args.trial]
    test = list_labeled_images(args.data / "grocery" / "test", ())
    true_labels = np.array(list(test.values()), dtype=object)
    is_trained, is_registered = (
        np.isin(true_labels, split["known"]),
        np.isin(true_labels, split["register"]),
    )
    with Recognizer.open(args.bundle) as recognizer:
        preprocessing = recognizer.manifest.preprocessing
        features = recognizer.features(read_crop(path, preprocessing) for path in test)
    print("| registered from | false rejects | named | old named | the rest unknown | advised |")
    print("| --- " * 6 + "|")
    for title, select_frames in FRAME_SELECTIONS.items():
        with (
            tempfile.TemporaryDirectory() as temporary_directory,
            Recognizer.open(
                shutil.copytree(args.bundle, Path(temporary_directory, "bundle"))
            ) as recognizer,
        ):
            advice_count = 0
            for name in split["register"]:
                paths = list_images(args.data / "grocery" / "train" / name)[:10]
                if frames := select_frames([read_crop(path, preprocessing) for path in paths]):
                    advice_count += bool(
                        recognizer.register(name, frames, confirm=lambda _: True).advice
                    )
            predictions = recognizer.model.decider.classifier.predict(features)
        is_correct, is_rejected = predictions.label == true_labels, ~predictions.known
        outcomes = (
            is_rejected[is_registered],
            is_correct[is_registered],
            is_correct[is_trained],
            is_rejected[~is_trained & ~is_registered],
        )
        print(
            "|",
            " | ".join(
                [title, *(f"{outcome.mean():.1%}" for outcome in outcomes), str(advice_count)]
            ),
            "|",
        )


if __name__ == "__main__":
    main()
