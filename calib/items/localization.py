"""Recall, precision and speed of the locators that need no labels.

Run from `calib/`, with the image sets in EDGEOSR_DATA:

    python -m items.localization belts [--touching 0.33] [--held-out]
    python -m items.localization screws [--held-out]
    python -m items.localization speed
"""

import argparse
import os
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from edgeosr.imaging.segmentation import BackgroundModel, locate_items
from edgeosr.openset.localization import (
    MIN_IOU,
    compute_areas,
    compute_intersections,
    match_boxes,
    pad_boxes,
)
from edgeosr.tracking.video_locator import VideoLocator
from items.rendered_belt import (
    TEXTURES,
    BeltFrame,
    Sprite,
    load_sprites,
    read_known_classes,
    render_belt,
    render_empty_frames,
    write_belt,
)

# Candidate paddings of each side, as fractions of the longer side of a box.
_PADDINGS = (0.0, 0.025, 0.05, 0.075, 0.1, 0.125, 0.15)


@dataclass
class MatchCounts:
    """The numbers of correct, missed and false boxes."""

    correct: int = 0
    missed: int = 0
    false: int = 0

    def add_frame(
        self, boxes: np.ndarray, true_boxes: np.ndarray, is_required: np.ndarray | None = None
    ) -> np.ndarray:
        """Count one frame, and return for each of the (m, 4) `true_boxes` whether it matched.

        A true box whose `is_required` is False is neither correct nor missed, and neither is a
        box that lies mostly inside it false.
        """
        is_required = np.ones(len(true_boxes), bool) if is_required is None else is_required
        box_indices, true_indices = match_boxes(boxes, true_boxes).T
        is_matched, is_used = np.zeros(len(true_boxes), bool), np.zeros(len(boxes), bool)
        is_used[box_indices] = is_matched[true_indices] = True
        optional_areas = compute_intersections(boxes, true_boxes[~is_required])
        is_used |= (optional_areas / compute_areas(boxes)[:, None]).sum(axis=1) >= MIN_IOU
        self.correct += int((is_matched & is_required).sum())
        self.missed += int((~is_matched & is_required).sum())
        self.false += int((~is_used).sum())
        return is_matched

    def compute_f1(self) -> float:
        """Return the harmonic mean of recall and precision."""
        return 2 * self.correct / max(1, 2 * self.correct + self.missed + self.false)

    def __str__(self) -> str:
        true_count = self.correct + self.missed
        recall = self.correct / max(1, true_count)
        precision = self.correct / max(1, self.correct + self.false)
        return f"recall {recall:.4f}  precision {precision:.4f}  ({true_count} boxes)"


def read_screws(directory: Path) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each image of a YOLO split `directory` with its (m, 4) boxes in pixels."""
    for path in sorted((directory / "images").iterdir()):
        image = cv2.imread(str(path))
        text = (directory / "labels" / f"{path.stem}.txt").read_text()
        rows = np.array(text.split(), float).reshape(-1, 5)[:, 1:] * (image.shape[1::-1] * 2)
        yield image, np.hstack([rows[:, :2] - rows[:, 2:] / 2, rows[:, :2] + rows[:, 2:] / 2])


def transcode_frames(frames: Iterable[BeltFrame]) -> Iterator[BeltFrame]:
    """Yield `frames` after H.264 encoding and decoding."""
    with tempfile.TemporaryDirectory() as directory:
        belt = write_belt(frames, Path(directory) / "belt.mp4")
        capture = cv2.VideoCapture(str(belt.video))
        for annotation in belt.frames:
            yield replace(annotation, image=capture.read()[1])
        capture.release()


def report_screws(data_directory: Path, *, held_out: bool) -> None:
    """Print the results for tight boxes, and for the padding that is best on `train`."""
    padding = None
    for splits in [("train",), ("valid", "test")][: 1 + held_out]:
        counts = {candidate: MatchCounts() for candidate in _PADDINGS}
        for split in splits:
            for image, true_boxes in read_screws(data_directory / "screws" / split):
                boxes = locate_items(image)
                for candidate, count in counts.items():
                    count.add_frame(pad_boxes(boxes, candidate), true_boxes)
        if padding is None:
            padding = max(counts, key=lambda candidate: counts[candidate].compute_f1())
        print(f"{'+'.join(splits):10} tight          {counts[0.0]}")
        print(f"{'+'.join(splits):10} padding {padding:.3f}  {counts[padding]}")


def report_belts(sprites: Sequence[Sprite], args: argparse.Namespace) -> None:
    """Print the results for whole items, and how many are found in 80% of their whole views."""
    totals, view_fractions = MatchCounts(), []
    for seed, texture in enumerate(TEXTURES, args.seed):
        empty_frames = render_empty_frames(10, texture=texture, seed=seed)
        locator = VideoLocator(BackgroundModel.fit(empty_frames) if args.background else None)
        frames = render_belt(
            sprites,
            item_count=args.items // len(TEXTURES),
            touching_fraction=args.touching,
            texture=texture,
            seed=seed,
            crossing_frames=args.crossing_frames,
            start_empty=False,
        )
        counts = MatchCounts()
        matches: dict[int, list[bool]] = {}
        for frame in transcode_frames(frames):
            boxes = locator(frame.image)
            totals.add_frame(boxes, frame.boxes, frame.is_whole)
            is_matched = counts.add_frame(boxes, frame.boxes, frame.is_whole)
            for index in np.flatnonzero(frame.is_whole):
                matches.setdefault(frame.item_ids[index], []).append(is_matched[index])
        view_fractions += [np.mean(views) for views in matches.values()]
        print(f"{texture:13} {counts}")
    print(f"{'all':13} {totals}")
    stable_count = np.count_nonzero(np.array(view_fractions) >= 0.8)
    print(f"{stable_count} of {len(view_fractions)} items found in at least 80% of whole views")


def report_speed(sprites: Sequence[Sprite]) -> None:
    """Print the CPU time per 1080p frame with 10 items in view, initialization included."""
    cv2.setNumThreads(1)
    locator, durations = VideoLocator(), []
    frames = render_belt(sprites, frame_size=(1920, 1080), item_count=120, start_empty=False)
    for frame in islice(frames, 600):
        start = time.process_time()
        locator(frame.image)
        durations.append(1000 * (time.process_time() - start))
    print(f"mean {np.mean(durations):.2f} ms  median {np.median(durations):.2f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure the locators that need no labels.")
    parser.add_argument("benchmark", choices=["belts", "screws", "speed"])
    parser.add_argument("--held-out", action="store_true", help="use the test images")
    parser.add_argument("--background", action="store_true", help="learn the empty belt first")
    parser.add_argument("--touching", type=float, default=0.0, help="fraction of touching items")
    parser.add_argument("--items", type=int, default=1000, help="total over all belt textures")
    parser.add_argument("--crossing-frames", type=int, default=60, help="frames per frame width")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if "EDGEOSR_DATA" not in os.environ:
        parser.error("set EDGEOSR_DATA to the directory that contains fruits and screws")
    data_directory = Path(os.environ["EDGEOSR_DATA"])
    if args.benchmark == "screws":
        report_screws(data_directory, held_out=args.held_out)
        return
    if args.held_out:
        sprites = load_sprites(data_directory / "fruits/test")
    else:
        sprites = load_sprites(data_directory / "fruits/train", read_known_classes(data_directory))
    if args.benchmark == "belts":
        report_belts(sprites, args)
    else:
        report_speed(sprites)


if __name__ == "__main__":
    main()
