"""Count events and stale labels on a belt whose known and unknown images follow with no gap.

This reads test images: use it to report, never to choose a setting.
"""

import argparse
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

import numpy as np

from edgeosr import Recognizer, Source, watch
from edgeosr.imaging.dataset_directories import list_labeled_images
from edgeosr.imaging.image_files import read_crop
from edgeosr.video.writer import VideoFile
from gapless import render_gapless_belt

# One item in this many is followed by an identical one.
DUPLICATE_INTERVAL = 5


def measure_belt(recognizer: Recognizer, images: list[np.ndarray], rest_frames: int) -> str:
    """Return a table row: items with one event, and resting frames with another item's label."""
    item_indices = []
    with tempfile.TemporaryDirectory() as temporary_directory:
        path = Path(temporary_directory, "belt.mp4")
        with closing(VideoFile(path, 30)) as video:
            for frame, item_index in render_gapless_belt(images, rest_frames):
                video.write(frame)
                item_indices.append(-1 if item_index is None else item_index)
        with Source(path) as source:
            scenes = [(scene.decisions, scene.events) for scene in watch(recognizer, source)]
    resting_frames = np.flatnonzero(np.array(item_indices) >= 0)
    event_counts = Counter(
        item_indices[resting_frames[np.abs(resting_frames - event.frame).argmin()]]
        for _, events in scenes
        for event in events
    )
    stale_count = 0
    for frame_indices in resting_frames.reshape(len(images), rest_frames):
        decisions = [scenes[index][0][0] for index in frame_indices]
        own_labels = {None, *(decision.raw.label for decision in decisions)}
        stale_count += sum(decision.prediction.label not in own_labels for decision in decisions)
    single_count = sum(count == 1 for count in event_counts.values())
    return f"| {rest_frames} | {single_count} of {len(images)} | {stale_count} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("data", type=Path, help="one subdirectory for each class, known or not")
    parser.add_argument("--items", type=int, default=100, help="default: %(default)s")
    args = parser.parse_args()
    paths = np.random.default_rng(0).permutation(list(list_labeled_images(args.data, ())))
    paths = np.repeat(paths, 1 + (np.arange(len(paths)) % DUPLICATE_INTERVAL == 0))[: args.items]
    print("| frames at rest | items with exactly one event | frames with a stale label |")
    print("| --- | --- | --- |")
    with Recognizer.open(args.bundle) as recognizer:
        images = [read_crop(path, recognizer.manifest.preprocessing) for path in paths]
        for rest_frames in (10, 5):
            print(measure_belt(recognizer, images, rest_frames), flush=True)


if __name__ == "__main__":
    main()
