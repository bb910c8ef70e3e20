"""Events on rendered belts of fruit: how many each item gives, and whether they are right.

Run from `calib/`, with the image sets in EDGEOSR_DATA and a bundle that was trained with
`--locate` on the known classes of `fruits/train`:

    python -m items.belt_events BUNDLE [--held-out] [--touching 0.33] [--items 1000]
"""

import argparse
import os
import tempfile
from collections import Counter
from collections.abc import Collection, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from edgeosr import Event, Recognizer, Source, watch
from edgeosr.openset.localization import MIN_IOU
from edgeosr.recognition.locating import Locator
from edgeosr.tracking.box_geometry import compute_iou
from items.rendered_belt import TEXTURES, Belt, Sprite, load_sprites, render_belt, write_belt

# The mean number of items in view, for each of `TEXTURES`.
_ITEMS_IN_VIEW = (10, 7, 13, 10, 10)


def collect_events(recognizer: Recognizer, belt: Belt, locator: Locator | None) -> list[Event]:
    """Return the "arrived" events of the camera loop."""
    with Source(belt.video) as source:
        scenes = watch(recognizer, source, locator=locator)
        return [event for scene in scenes for event in scene.events if event.type == "arrived"]


def score_events(events: Sequence[Event], belt: Belt, classes: Collection[str]) -> Counter[str]:
    """Assign each event to the item that its box overlaps most in its frame, and count outcomes."""
    counts, item_events = Counter(events=len(events)), Counter()
    for event in events:
        frame = belt.frames[event.frame]
        ious = [compute_iou(event.box, box) for box in frame.boxes.tolist()]
        if max(ious, default=0) < MIN_IOU:
            continue
        index = int(np.argmax(ious))
        item_events[frame.item_ids[index]] += 1
        expected_label = frame.labels[index] if frame.labels[index] in classes else None
        counts["right"] += event.label == expected_label
        counts["known"] += expected_label is not None
        counts["rejected"] += expected_label is not None and event.label is None
    counts["items"] = len({item_id for frame in belt.frames for item_id in frame.item_ids})
    counts["once"] = list(item_events.values()).count(1)
    counts["extra"] = len(events) - len(item_events)
    return counts


def measure_texture(
    index: int, sprites: Sequence[Sprite], args: argparse.Namespace
) -> dict[str, Counter[str]]:
    """Return the outcomes on texture `index`, for the bundle's locator and for the true boxes."""
    cv2.setNumThreads(1)
    frames = render_belt(
        sprites,
        frame_size=(args.height * 16 // 9, args.height),
        item_count=args.items // len(TEXTURES),
        touching_fraction=args.touching,
        texture=list(TEXTURES)[index],
        seed=args.seed + index,
        items_in_view=_ITEMS_IN_VIEW[index],
        crossing_frames=args.crossing_frames,
    )
    with (
        tempfile.TemporaryDirectory() as directory,
        Recognizer.open(args.bundle, threads=1) as recognizer,
    ):
        belt = write_belt(frames, Path(directory) / "belt.mp4")
        true_boxes = (frame.boxes for frame in belt.frames)
        locators: dict[str, Locator | None] = {"located": None}
        if not args.touching:
            locators["true boxes"] = lambda _: next(true_boxes)
        return {
            name: score_events(collect_events(recognizer, belt, locator), belt, recognizer.classes)
            for name, locator in locators.items()
        }


def describe_counts(counts: Counter[str]) -> str:
    """Return one row of the report."""
    ratios = {
        "one event": ("once", "items"),
        "extra": ("extra", "items"),
        "right": ("right", "events"),
        "false rejects": ("rejected", "known"),
    }
    return "  ".join(
        f"{name} {counts[part] / max(1, counts[whole]):.1%} ({counts[part]}/{counts[whole]})"
        for name, (part, whole) in ratios.items()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure the events on rendered belts of fruit.")
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--held-out", action="store_true", help="use the test images")
    parser.add_argument("--touching", type=float, default=0.0, help="fraction of touching items")
    parser.add_argument("--items", type=int, default=1000, help="total over all belt textures")
    parser.add_argument("--height", type=int, default=540, help="of a frame, in pixels")
    parser.add_argument("--crossing-frames", type=int, default=40, help="frames per frame width")
    parser.add_argument("--jobs", type=int, default=2, help="number of processes")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if "EDGEOSR_DATA" not in os.environ:
        parser.error("set EDGEOSR_DATA to the directory that contains fruits")
    split = "test" if args.held_out else "train"
    sprites = load_sprites(Path(os.environ["EDGEOSR_DATA"]) / "fruits" / split)
    totals: dict[str, Counter[str]] = {}
    with ProcessPoolExecutor(args.jobs) as pool:
        measure = partial(measure_texture, sprites=sprites, args=args)
        for texture, results in zip(TEXTURES, pool.map(measure, range(len(TEXTURES))), strict=True):
            print(f"{texture:15} {describe_counts(results['located'])}", flush=True)
            for name, counts in results.items():
                totals.setdefault(name, Counter()).update(counts)
    for name, counts in totals.items():
        print(f"{'all, ' + name:15} {describe_counts(counts)}")


if __name__ == "__main__":
    main()
