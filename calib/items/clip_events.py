"""Events on real clips, and whether items registered from them are named on a mirrored replay.

Run from `calib/`, with the image sets in EDGEOSR_DATA and a locating bundle that knows none of the
items. The bundle is not changed.

    python -m items.clip_events BUNDLE
"""

import argparse
import os
import tempfile
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np

from edgeosr import Event, Recognizer, Source, watch
from edgeosr.imaging.item_crops import crop_items
from edgeosr.recognition.model_update import copy_live_bundle
from items.rendered_belt import write_h264

# The items of each clip in order of appearance, model-labelled.
CLIPS = {
    "fruit-and-vegetable-detection.gif": ("apple", "broccoli", "cauliflower", "orange"),
    "bolt-multi-size-detection.gif": ("long bolt",),
}


def watch_clip(
    recognizer: Recognizer, clip: Path
) -> tuple[list[Event], dict[int, list[np.ndarray]]]:
    """Return the events of `clip`, and the crops of each track's whole views."""
    events, track_crops = [], defaultdict(list)
    preprocessing = recognizer.manifest.preprocessing
    with Source(clip) as source:
        for scene in watch(recognizer, source):
            events += scene.events
            for item in (item for decision in scene.decisions for item in decision.items):
                if item.is_whole:
                    crops = crop_items(scene.frame.pixels, [item.box], preprocessing)
                    track_crops[item.track_id] += crops
    return sorted(events, key=lambda event: event.track_id or 0), track_crops


def report_clip(bundle: Path, clip: Path, names: tuple[str, ...], directory: Path) -> None:
    """Print the results of the first pass and the replay. `directory` takes the temporary files."""
    copy_live_bundle(bundle, directory / "bundle")
    with Recognizer.open(directory / "bundle") as recognizer:
        events, track_crops = watch_clip(recognizer, clip)
        print(f"{clip.name}: {len(events)} events, expected {len(names)}")
        if len(events) != len(names):
            return
        expected_labels = [f"clip {name}" for name in names]
        for label, event in zip(expected_labels, events, strict=True):
            if crops := track_crops[event.track_id]:
                recognizer.register_crops(label, crops)
            print(f"  {label}: was {event.label or 'unknown'}, {len(crops)} whole views")
        with Source(clip) as source:
            write_h264((cv2.flip(frame.pixels, 1) for frame in source), directory / "mirrored.mp4")
        labels = [event.label for event in watch_clip(recognizer, directory / "mirrored.mp4")[0]]
    print(f"  mirrored replay: {labels}, {'all' if labels == expected_labels else 'NOT all'} named")


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure the events on real clips.")
    parser.add_argument("bundle", type=Path)
    args = parser.parse_args()
    if "EDGEOSR_DATA" not in os.environ:
        parser.error("set EDGEOSR_DATA to the directory that contains clips")
    for file_name, names in CLIPS.items():
        with tempfile.TemporaryDirectory() as directory:
            clip = Path(os.environ["EDGEOSR_DATA"]) / "clips" / file_name
            report_clip(args.bundle, clip, names, Path(directory))


if __name__ == "__main__":
    main()
