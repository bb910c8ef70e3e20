"""Colored tiles and a bundle for them whose model has no weights, for fast tests."""

import shutil
from pathlib import Path

import numpy as np

from edgeosr.imaging.dataset_writer import save_images

FORMAT_1 = Path(__file__).parent / "fixtures" / "format-1"
COLOURS = {
    "red": (40, 40, 220),
    "green": (40, 200, 40),
    "blue": (220, 60, 40),
    "yellow": (30, 220, 230),
    "purple": (200, 30, 190),
    "cyan": (220, 220, 30),
    "bare": (120, 120, 120),
}


def make_tiles(color, count, seed=0):
    generator, frames = np.random.default_rng(seed), []
    for _ in range(count):
        frame = np.full((48, 48, 3), 120.0)
        y, x = generator.integers(4, 14, 2)
        frame[y : y + 30, x : x + 30] = COLOURS[color]
        frames.append(np.clip(generator.normal(frame, 2), 0, 255).astype(np.uint8))
    return frames


def write_tile_dataset(directory, colors, count, seed=0):
    for color in colors:
        save_images(make_tiles(color, count, seed), directory / color)
    return directory


def copy_tile_bundle(directory):
    """Copy the bundle that was trained on red, green and blue, with yellow registered."""
    return Path(shutil.copytree(FORMAT_1 / "bundle", directory / "tiles.bundle"))
