"""Measure a locating bundle of the known fruits on the true boxes of rendered belts.

Each item is classified from one view, so the result excludes the locator, tracking and voting.
"""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from calib.items.rendered_belt import TEXTURES, Sprite, load_sprites, render_belt
from edgeosr import Recognizer
from edgeosr.imaging.item_crops import crop_items
from edgeosr.imaging.preprocessing import Preprocessing


def iter_labeled_crops(
    sprites: Sequence[Sprite], item_count: int, preprocessing: Preprocessing
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the label and the first whole view of `item_count` items on each belt texture."""
    for seed, texture in enumerate(TEXTURES):
        seen_ids: set[int] = set()
        for frame in render_belt(
            sprites, item_count=item_count, texture=texture, seed=seed, crossing_frames=2
        ):
            rows = np.flatnonzero(frame.is_whole & ~np.isin(frame.item_ids, list(seen_ids)))
            seen_ids.update(frame.item_ids[rows].tolist())
            crops = crop_items(frame.image, frame.boxes[rows], preprocessing)
            yield from zip((frame.labels[row] for row in rows), crops, strict=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("sprite_directory", type=Path, help="such as fruits/test")
    parser.add_argument("--items", type=int, default=160, help="for each belt texture")
    args = parser.parse_args()
    recognizer = Recognizer(args.bundle)
    sprites = load_sprites(args.sprite_directory)
    labels, crops = zip(
        *iter_labeled_crops(sprites, args.items, recognizer.manifest.preprocessing), strict=True
    )
    predictions = recognizer.predict_batch(crops)
    is_known = np.isin(labels, recognizer.manifest.logit_classes)
    is_rejected = predictions.unknown_score > predictions.threshold
    is_named = (predictions.nearest == np.array(labels, object)) & ~is_rejected
    print(
        f"{is_known.sum()} known items: {is_named[is_known].mean():.1%} named, "
        f"{is_rejected[is_known].mean():.1%} rejected."
    )
    if not is_known.all():
        print(f"{(~is_known).sum()} unknown items: {is_rejected[~is_known].mean():.1%} rejected.")


if __name__ == "__main__":
    main()
