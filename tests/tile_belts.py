"""Belts of colored squares, and a locating bundle for them whose model has no weights."""

from dataclasses import replace

import cv2
import numpy as np

from edgeosr import Recognizer
from edgeosr.bundle.manifest import Manifest
from edgeosr.imaging.item_crops import crop_items
from edgeosr.imaging.preprocessing import Preprocessing
from tests.tiles import COLOURS, copy_tile_bundle

WIDTH, HEIGHT, SIDE, SPEED = 320, 180, 30, 10
UPPER_LANE, LOWER_LANE = 30, 110


def draw_tiles(tiles, seed=0):
    """Return a frame with a square for each (color, left, top, side) of `tiles`."""
    frame = np.full((HEIGHT, WIDTH, 3), 120, np.float32)
    for color, left, top, side in tiles:
        frame[top : top + side, max(left, 0) : max(left + side, 0)] = COLOURS[color]
    noise = np.random.default_rng(seed).standard_normal((HEIGHT, WIDTH, 1), dtype=np.float32)
    return (frame + 2 * noise).astype(np.uint8)


def render_tile_belt(colors):
    """Return the frames in which `colors` cross the view, in the two lanes alternately."""
    lanes, pitch = (UPPER_LANE, LOWER_LANE), 50
    return [
        draw_tiles(
            [
                (color, offset - SIDE - index * pitch, lanes[index % 2], SIDE)
                for index, color in enumerate(colors)
            ],
            seed=offset,
        )
        for offset in range(0, WIDTH + len(colors) * pitch + 4 * SPEED, SPEED)
    ]


def set_locating(bundle, *, locate=True):
    manifest = Manifest.read(bundle)
    replace(manifest, preprocessing=replace(manifest.preprocessing, locate=locate)).write(bundle)


def create_locating_bundle(directory):
    """Create a bundle that locates squares, and knows the red, green, blue and yellow ones."""
    bundle = copy_tile_bundle(directory)
    box = np.array([100, 50, 100 + SIDE, 50 + SIDE])
    boxes = box + np.random.default_rng(0).integers(-2, 3, (16, 4))
    with Recognizer.open(bundle) as recognizer:
        recognizer.rename("blå", "blue")
        for color in recognizer.classes:
            frame = draw_tiles([(color, *box[:2], SIDE)])
            recognizer.register(color, crop_items(frame, boxes, Preprocessing(16, locate=True)))
    set_locating(bundle)
    return bundle


def write_yolo_image(directory, stem, tiles, labeled_tiles=None):
    """Add a frame of `tiles` to a YOLO dataset. By default every tile is labeled."""
    directory.mkdir(exist_ok=True)
    (directory / "classes.txt").write_text("\n".join(COLOURS), encoding="utf-8")
    cv2.imwrite(str(directory / f"{stem}.png"), draw_tiles(tiles))
    lines = [
        f"{list(COLOURS).index(color)} {(left + side / 2) / WIDTH} {(top + side / 2) / HEIGHT} "
        f"{side / WIDTH} {side / HEIGHT}"
        for color, left, top, side in (tiles if labeled_tiles is None else labeled_tiles)
    ]
    (directory / f"{stem}.txt").write_text("\n".join(lines))
