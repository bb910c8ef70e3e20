"""Recall and precision of a locator that is trained from the boxes of `screws/train`.

Run from `calib/`, with the image sets in EDGEOSR_DATA:

    python -m items.trained_locator [--leave-out "Long screw"] [--held-out]
"""

import argparse
import os
import time
from pathlib import Path

import numpy as np

from edgeosr.engines.trained_locator import TrainedLocator
from edgeosr.imaging.box_datasets import convert_to_pixels, read_box_dataset
from edgeosr.imaging.image_files import read_image
from edgeosr.imaging.segmentation import locate_items
from edgeosr.openset.localization import compute_localization_metrics, match_boxes
from edgeosr.train.locator.selection import train_locator
from edgeosr.train.torch_engine import TorchEngine


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure the trained locator.")
    parser.add_argument("--leave-out", metavar="CLASS", help="train on no image with this class")
    parser.add_argument("--held-out", action="store_true", help="use the valid and test images")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if "EDGEOSR_DATA" not in os.environ:
        parser.error("set EDGEOSR_DATA to the directory that contains screws")
    directory = Path(os.environ["EDGEOSR_DATA"]) / "screws"
    annotations = {
        path: items
        for path, items in read_box_dataset(directory, ["train"]).items()
        if all(item.label != args.leave_out for item in items)
    }
    start = time.process_time()
    network, reason = train_locator(annotations, args.seed)
    print(f"{len(annotations)} images, {time.process_time() - start:.0f} CPU seconds. {reason}")
    if not args.held_out:
        return
    locate = TrainedLocator(TorchEngine(network), network.size) if network else locate_items
    box_pairs, matches_by_label = [], {}
    for split in ("valid", "test"):
        for path, items in read_box_dataset(directory, [split]).items():
            frame = read_image(path)
            box_pairs.append((locate(frame), convert_to_pixels(items, frame.shape)))
            matched_indices = match_boxes(*box_pairs[-1])[:, 1]
            for index, item in enumerate(items):
                matches_by_label.setdefault(item.label, []).append(index in matched_indices)
    metrics = compute_localization_metrics(box_pairs)
    print(
        f"valid+test    recall {metrics.recall:.3f}  precision {metrics.precision:.3f}  {metrics}"
    )
    for label, matches in sorted(matches_by_label.items()):
        print(f"{label:13} recall {np.mean(matches):.3f}  ({sum(matches)} of {len(matches)})")


if __name__ == "__main__":
    main()
