"""Count the events on a simulated belt of grocery images, and measure the inbox groups' purity.

This reads the test images: use it to report, never to choose a setting.
"""

import argparse
import shutil
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

import numpy as np

from belt import TRAJECTORIES, Belt
from edgeosr import Discovery, Recognizer, Source, watch
from edgeosr.bundle.inbox import MAX_INBOX_SIZE
from edgeosr.imaging.dataset_directories import list_labeled_images
from edgeosr.imaging.image_files import read_crop
from edgeosr.pipeline.discovery import list_inbox_groups
from edgeosr.video.writer import VideoFile

BACKGROUND_FRAME_COUNT = 10
# One item in this many is followed by an identical one.
DUPLICATE_INTERVAL = 5


def write_belt_video(path: Path, images: list[np.ndarray], trajectory: np.ndarray) -> np.ndarray:
    """Write the belt video to `path`, and return the item index of each frame, or -1."""
    item_indices = []
    with closing(VideoFile(path, 30)) as video:
        for frame, item in Belt(seed=1).render_video(images, trajectory):
            video.write(frame)
            item_indices.append(-1 if item is None else item)
    return np.array(item_indices)


def measure_belt(
    recognizer: Recognizer, video: Path, item_indices: np.ndarray, names: list[str]
) -> list[str]:
    """Run the loop on `video`, and return the cells of one table row."""
    true_labels = [name if name in recognizer.classes else None for name in names]
    event_labels: list[list[str | None]] = [[] for _ in names]
    frame_results: list[list[bool]] = [[] for _ in names]
    # An event on a background frame is attributed to the preceding item.
    latest_item_indices, crop_names = np.maximum.accumulate(item_indices), {}
    with Source(video) as source, Discovery(recognizer, size=MAX_INBOX_SIZE) as discovery:
        for scene in watch(recognizer, source, discovery=discovery):
            for event in scene.events:
                event_labels[latest_item_indices[event.frame]].append(event.label)
            discovery.flush()
            crop_frame_index = scene.events[0].frame if scene.events else scene.frame.index
            crop_names.setdefault(
                discovery.stored_count, names[latest_item_indices[crop_frame_index]]
            )
            if scene.decisions and (item := item_indices[scene.frame.index]) >= 0:
                raw = scene.decisions[0].raw
                frame_results[item].append(raw.state != "empty" and raw.label == true_labels[item])
    groups = [[crop_names[crop] for crop in crops] for crops in list_inbox_groups(recognizer)[:10]]
    purities = [max(Counter(group).values()) / len(group) for group in groups]
    metrics = (
        [len(results) == 1 for results in event_labels],
        [
            results == [true_label]
            for results, true_label in zip(event_labels, true_labels, strict=True)
        ],
        np.concatenate(frame_results),
        [results[len(results) // 2] for results in frame_results],
        purities,
        min(purities),
    )
    return [
        *(f"{np.mean(values):.1%}" for values in metrics),
        f"{len(groups[-1])} to {len(groups[0])}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path, help="as benchmark.py leaves it; it is not changed")
    parser.add_argument("images", type=Path, help="one subdirectory per class, known or not")
    parser.add_argument("--items", type=int, default=500, help="default: %(default)s")
    args = parser.parse_args()
    labels_by_path = list_labeled_images(args.images, ())
    shuffled_paths = np.random.default_rng(0).permutation(list(labels_by_path))
    paths = np.repeat(
        shuffled_paths, 1 + (np.arange(len(shuffled_paths)) % DUPLICATE_INTERVAL == 0)
    )[: args.items]
    names = [labels_by_path[path] for path in paths]
    header = "each item", "one event", "right event", "right frames", "right middle frame"
    header += "purity", "least pure", "crops a group"
    print("|", " | ".join(header), "|\n" + "| --- " * len(header) + "|")
    for title, trajectory in TRAJECTORIES.items():
        with tempfile.TemporaryDirectory() as temporary_directory:
            bundle, video = (
                Path(temporary_directory, "bundle"),
                Path(temporary_directory, "belt.avi"),
            )
            with Recognizer.open(shutil.copytree(args.bundle, bundle)) as recognizer:
                images = [read_crop(path, recognizer.manifest.preprocessing) for path in paths]
                item_indices, belt = write_belt_video(video, images, trajectory), Belt(seed=1)
                recognizer.learn_empty(
                    belt.render_background() for _ in range(BACKGROUND_FRAME_COUNT)
                )
                print(
                    "|",
                    " | ".join([title, *measure_belt(recognizer, video, item_indices, names)]),
                    "|",
                )


if __name__ == "__main__":
    main()
