"""Measure a bundle's metrics under blur, low light, noise, JPEG compression and occlusion."""

import argparse
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from corruptions import CORRUPTIONS, LEVELS, corrupt_frames
from edgeosr import Recognizer
from edgeosr.imaging.dataset_directories import EVAL_SPLITS, list_labeled_images
from edgeosr.imaging.image_files import read_crop
from edgeosr.names import find_name
from edgeosr.openset.metrics import compute_metrics


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("images", type=Path, help="one subdirectory per class, known or not")
    parser.add_argument("--every", type=int, default=2, help="take every second image by default")
    args = parser.parse_args()
    labeled_paths = list(list_labeled_images(args.images, EVAL_SPLITS).items())[:: args.every]
    with Recognizer.open(args.bundle) as recognizer:
        crops = [read_crop(path, recognizer.manifest.preprocessing) for path, _ in labeled_paths]
        true_labels = [find_name(directory, recognizer.classes) for _, directory in labeled_paths]

        def measure_frames(frames: Iterable[np.ndarray]) -> str:
            metrics = compute_metrics(true_labels, recognizer.predict_batch(frames))
            return f"{metrics.macro_f1:.3f} | {metrics.auroc:.3f} | {metrics.false_reject_rate:.1%}"

        print("| |", *(f"{level}: macro-F1 | AUROC | false rejects |" for level in LEVELS))
        print("| --- " * 7 + "|")
        print(f"| clean | {measure_frames(crops)} | | | |")
        for kind in CORRUPTIONS:
            print(
                f"| {kind} |",
                *(f"{measure_frames(corrupt_frames(crops, kind, level))} |" for level in LEVELS),
            )


if __name__ == "__main__":
    main()
