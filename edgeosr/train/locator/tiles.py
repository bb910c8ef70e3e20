"""Augmented square tiles of labeled images, on which the locator is trained."""

from typing import NamedTuple

import cv2
import numpy as np

from edgeosr.engines.trained_locator import PADDING_VALUE, resize_longer_side
from edgeosr.openset.localization import compute_areas, compute_ious

TILE_SIZE = 192

_MAX_ZOOM = 1.35
# The other tiles are placed anywhere, so that all of the background is seen.
_ITEM_TILE_FRACTION = 0.7
_COLOR_SHUFFLE_FRACTION = 0.3
# Items of random shape and color teach the network to find items unlike the labeled ones.
_SYNTHETIC_ITEM_FRACTION = 0.3
_SYNTHETIC_SIDE_RANGE = (16, 100)
_MIN_VISIBLE_FRACTION = 0.25
# Touching items are the hardest case and rare in datasets, so copies are pasted beside items.
_PASTE_FRACTION, _MAX_PASTE_IOU = 0.5, 0.3
# A pasted pixel goes from transparent to opaque over these differences from the surface's color.
_OPACITY_RAMP, _MIN_MEAN_OPACITY = (12, 30), 0.03


class LabeledImage(NamedTuple):
    """A BGR uint8 image with its (n, 4) boxes in pixels."""

    pixels: np.ndarray
    boxes: np.ndarray


def create_tile(image: LabeledImage, size: int, generator: np.random.Generator) -> LabeledImage:
    """Return a random tile of `image`, at about the scale of a locator input of side `size`."""
    pixels = resize_longer_side(image.pixels, round(size * _MAX_ZOOM ** generator.uniform(-1, 1)))
    boxes = image.boxes * np.tile(np.divide(pixels.shape[1::-1], image.pixels.shape[1::-1]), 2)
    if generator.random() < _PASTE_FRACTION:
        pixels, boxes = _paste_neighbor(pixels, boxes, generator)
    pixels, boxes = _flip_randomly(pixels, boxes, generator)
    extent = np.array(pixels.shape[1::-1])
    center = generator.uniform(0, extent)
    if len(boxes) and generator.random() < _ITEM_TILE_FRACTION:
        center = generator.choice(boxes).reshape(2, 2).mean(axis=0)
        center += generator.uniform(-0.3, 0.3, 2) * TILE_SIZE
    # As in the locator's input, there is padding only to the right and below.
    max_start = np.maximum(0, extent - 0.9 * TILE_SIZE)
    left, top = np.clip(center - TILE_SIZE / 2, 0, max_start).astype(int)
    pixels = pixels[top : top + TILE_SIZE, left : left + TILE_SIZE].copy()
    boxes = boxes - (left, top, left, top)
    clipped = np.clip(boxes, 0, np.tile(pixels.shape[1::-1], 2))
    boxes = clipped[compute_areas(clipped) > _MIN_VISIBLE_FRACTION * compute_areas(boxes)]
    if generator.random() < _SYNTHETIC_ITEM_FRACTION:
        boxes = _draw_synthetic_item(pixels, boxes, generator)
    tile = np.full((TILE_SIZE, TILE_SIZE, 3), PADDING_VALUE, np.uint8)
    tile[: len(pixels), : pixels.shape[1]] = _jitter_colors(pixels, generator)
    return LabeledImage(tile, boxes)


def _flip_randomly(
    pixels: np.ndarray, boxes: np.ndarray, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Apply one of the square's eight symmetries. Any other rotation would loosen the boxes."""
    for _ in range(generator.integers(4)):
        width = pixels.shape[1]
        pixels = np.rot90(pixels)
        boxes = boxes[:, [1, 2, 3, 0]] * (1, -1, 1, -1) + (0, width, 0, width)
    if generator.random() < 0.5:
        pixels, boxes = pixels.transpose(1, 0, 2), boxes[:, [1, 0, 3, 2]]
    return pixels, boxes


def _paste_neighbor(
    pixels: np.ndarray, boxes: np.ndarray, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Paste a flipped copy of an isolated item so that its box touches or overlaps another."""
    isolated_boxes = boxes[(compute_ious(boxes, boxes) > 0).sum(axis=1) == 1]
    if not len(isolated_boxes):
        return pixels, boxes
    left, top, right, bottom = generator.choice(isolated_boxes).round().astype(int)
    patch = _flip_randomly(pixels[top:bottom, left:right], boxes[:0], generator)[0]
    size, (start, end) = np.array(patch.shape[1::-1]), generator.choice(boxes).reshape(2, 2)
    corner = generator.uniform(start - 0.8 * size, end - 0.2 * size).astype(int)
    box = np.r_[corner, corner + size][None]
    is_inside = corner.min() >= 0 and (corner + size <= pixels.shape[1::-1]).all()
    if not (patch.size and is_inside) or compute_ious(box, boxes).max() > _MAX_PASTE_IOU:
        return pixels, boxes
    window = pixels[max(0, top - 3) : bottom + 3, max(0, left - 3) : right + 3]
    border = np.concatenate([window[0], window[-1], window[:, 0], window[:, -1]])
    difference = np.abs(patch - np.median(border, axis=0)).max(axis=2)
    opacity = np.interp(difference, _OPACITY_RAMP, (0, 1))[..., None]
    if opacity.mean() < _MIN_MEAN_OPACITY:
        return pixels, boxes
    pixels = pixels.copy()
    target = pixels[box[0, 1] : box[0, 3], box[0, 0] : box[0, 2]]
    target[:] = opacity * patch + (1 - opacity) * target
    return pixels, np.vstack([boxes, box])


def _jitter_colors(pixels: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    matrix = np.diag(generator.uniform(0.7, 1.3) * generator.uniform(0.9, 1.1, 3))
    if generator.random() < _COLOR_SHUFFLE_FRACTION:
        matrix = generator.permutation(matrix)
    return cv2.transform(pixels, np.c_[matrix, np.full(3, generator.uniform(-20, 20))])


def _draw_synthetic_item(
    pixels: np.ndarray, boxes: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    """Draw a textured polygon on `pixels` unless it would cover a box, and return all boxes."""
    angles = np.linspace(0, 2 * np.pi, generator.choice([4, 5, 6, 24]), endpoint=False)
    radii = np.exp(generator.uniform(*np.log(_SYNTHETIC_SIDE_RANGE))) / 2
    points = np.cos(angles) + 1j * generator.uniform(0.3, 1.1) * np.sin(angles)
    points *= radii * np.exp(2j * np.pi * generator.random())
    extent = np.array(pixels.shape[1::-1])
    polygon = (np.c_[points.real, points.imag] + generator.uniform(0.2, 0.8, 2) * extent).round()
    box = np.clip([*polygon.min(axis=0), *polygon.max(axis=0) + 1], 0, np.tile(extent, 2))[None]
    if not compute_areas(box).all() or compute_ious(box, boxes).max(initial=0) > 0.03:
        return boxes
    mask = np.zeros(pixels.shape[:2], np.uint8)
    cv2.fillPoly(mask, [polygon.astype(np.int32)], (255,), cv2.LINE_AA)
    grid_side = generator.integers(6, 60)
    shading = generator.normal(0, generator.uniform(5, 45), (grid_side, grid_side))
    color = generator.uniform(0, 255) + generator.normal(0, generator.uniform(0, 70), 3)
    texture = np.clip(color + cv2.resize(shading, extent.tolist())[..., None], 0, 255)
    pixels[:] = pixels + (texture - pixels) * (mask[..., None] / 255)
    return np.vstack([boxes, box])
