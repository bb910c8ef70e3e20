"""Extraction of item outlines from the per-pixel deviations.

All masks are (height, width) uint8 with the values 0 and 1. Kernel sizes are in pixels of the
working resolution.
"""

import cv2
import numpy as np

from edgeosr.imaging.segmentation.foreground import KERNEL_3X3, TOLERANCE, Deviation
from edgeosr.imaging.segmentation.merging import merge_fragments
from edgeosr.imaging.segmentation.splitting import split_contour

# The smallest item as a fraction of the image area: a square of 2% of the side. Less is dust.
_MIN_AREA_FRACTION = 4e-4
# The narrower a region, the higher the score that it needs. Dark regions start below the
# tolerance, because their outline is tested too.
_DARK_SCORE, _SEED_SCORE, _STRONG_SCORE, _THIN_SCORE = (
    round(multiple * TOLERANCE) for multiple in (0.7, 1.7, 2.5, 4.0)
)
# Hysteresis: an item contains seed pixels amounting to this fraction of the smallest item.
_MIN_SEED_FRACTION = 0.5
# A pixel below this fraction of its neighbour's score is blur or chroma bleeding at an edge.
_BLUR_LEVEL = 0.3
# A dark region is an item, not a shadow, if along this fraction of its outline it reaches
# `_MIN_STEP` of its depth within one pixel.
_MIN_SHARP_FRACTION, _MIN_STEP = 0.25, 0.7
# A shadow borders on the item that casts it, so a smaller step suffices if this fraction of the
# outline is free. The shadow of a distant object is free too, but softer still.
_MIN_FREE_FRACTION, _MIN_FREE_STEP = 0.9, 0.4
# An item has this many edge pixels per pixel of its box's perimeter. A patch of light has none,
# and the region that an item has left has them only in the reference.
_MIN_EDGE_FRACTION = 0.4
# A strip along the border this thin, relative to the short side, is the rim of the surface or the
# shadow of something out of view.
_MAX_SLIVER_THICKNESS, _MIN_SLIVER_ELONGATION = 0.04, 3

_CROSS_KERNEL = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
# Covers the blur around an edge.
_EDGE_KERNEL = np.ones((5, 5), np.uint8)
# Reaches across a penumbra.
_PENUMBRA_KERNEL = np.ones((7, 7), np.uint8)
# Wider than the grain of a surface, and than the zone around an edge of the scene.
_WIDE_KERNEL = np.ones((9, 9), np.uint8)
# Reaches across the featureless interior of an item.
_INTERIOR_KERNEL = np.ones((27, 27), np.uint8)


def find_item_contours(deviation: Deviation) -> list[np.ndarray]:
    """Return an (m, 1, 2) int32 outline for each item, in descending order of area."""
    min_area = _MIN_AREA_FRACTION * deviation.score.size
    mask = _resolve_scene_edges(_compute_mask(deviation, min_area), deviation)
    is_seed: np.ndarray = cv2.erode(mask & deviation.find_deviating_pixels(_SEED_SCORE), KERNEL_3X3)
    is_seed |= cv2.erode(mask, _PENUMBRA_KERNEL) | (mask & _exceeds(deviation.score, _THIN_SCORE))
    is_edge = deviation.is_edge & cv2.dilate(mask, KERNEL_3X3)
    mask = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, _CROSS_KERNEL)
    is_unreliable = cv2.dilate(deviation.is_on_scene_edge, _WIDE_KERNEL)
    contours = [
        piece
        for contour in _trace_contours(mask, min_area)
        for piece in split_contour(contour, min_area, is_unreliable)
    ]
    return merge_fragments([c for c in contours if _is_item(c, is_seed, is_edge, min_area)])


def _exceeds(plane: np.ndarray, threshold: np.ndarray | int) -> np.ndarray:
    return (plane > threshold).view(np.uint8)


def _compute_mask(deviation: Deviation, min_area: float) -> np.ndarray:
    """Return a mask of the pixels that belong to items."""
    blur_level = cv2.convertScaleAbs(cv2.dilate(deviation.score, KERNEL_3X3), alpha=_BLUR_LEVEL)
    score = deviation.score * _exceeds(deviation.score, blur_level)
    is_weak, is_strong = _exceeds(score, TOLERANCE), _exceeds(score, _STRONG_SCORE)
    # A weak deviation is a reflection or uneven light, unless it is near an edge or enclosed.
    mask = is_strong | (is_weak & cv2.dilate(deviation.is_edge, _EDGE_KERNEL))
    mask = cv2.morphologyEx(mask, cv2.MORPH_OPEN, _CROSS_KERNEL) | _exceeds(score, _THIN_SCORE)
    mask |= is_weak & cv2.morphologyEx(mask, cv2.MORPH_CLOSE, _INTERIOR_KERNEL)
    dark_contours = _find_dark_items(deviation, is_strong, min_area)
    return cv2.drawContours(mask, dark_contours, -1, 1, cv2.FILLED)


def _find_dark_items(
    deviation: Deviation, is_strong: np.ndarray, min_area: float
) -> list[np.ndarray]:
    """Return the outlines of regions that have the colour of a shadow but are none."""
    darkness = deviation.darkness
    is_dark = cv2.subtract(_exceeds(darkness, _DARK_SCORE), is_strong)
    # The opening removes seams and scratches.
    contours = _trace_contours(cv2.morphologyEx(is_dark, cv2.MORPH_OPEN, KERNEL_3X3), min_area)
    if not contours:
        return []
    x, y = np.concatenate(contours)[:, 0].T
    indices = y * darkness.shape[1] + x
    is_free = cv2.dilate(is_strong, KERNEL_3X3).take(indices) == 0
    step = cv2.morphologyEx(darkness, cv2.MORPH_GRADIENT, _CROSS_KERNEL).take(indices)
    # The tolerance changes at an edge of the scene, which looks like a step.
    step[deviation.is_near_scene_edge.take(indices) > 0] = 0
    depth = cv2.dilate(darkness, _PENUMBRA_KERNEL).take(indices)
    is_sharp = (step > _MIN_STEP * depth) & (depth > _SEED_SCORE) & is_free
    is_defined = (step > _MIN_FREE_STEP * depth) & (depth > TOLERANCE)
    lengths = np.array([len(contour) for contour in contours])
    sharp, free, defined = (
        np.add.reduceat([is_sharp, is_free, is_defined], lengths.cumsum() - lengths, axis=1)
        / lengths
    )
    is_item = (sharp >= _MIN_SHARP_FRACTION) | (
        (free >= _MIN_FREE_FRACTION) & (defined >= _MIN_SHARP_FRACTION)
    )
    return [contours[index] for index in np.flatnonzero(is_item)]


def _resolve_scene_edges(mask: np.ndarray, deviation: Deviation) -> np.ndarray:
    """Return `mask` with the unreliable pixels at the scene's edges set by their neighbours."""
    if not cv2.countNonZero(mask & deviation.is_near_scene_edge):
        return mask
    reliable: np.ndarray = cv2.subtract(mask, deviation.is_near_scene_edge)
    reliable |= cv2.morphologyEx(mask, cv2.MORPH_OPEN, _EDGE_KERNEL)
    candidates = mask | deviation.is_on_scene_edge
    return reliable | (candidates & cv2.morphologyEx(reliable, cv2.MORPH_CLOSE, _WIDE_KERNEL))


def _trace_contours(mask: np.ndarray, min_area: float) -> list[np.ndarray]:
    """Return the outer contours in `mask` that enclose at least `min_area` pixels."""
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    # By Pick's theorem, half of the boundary pixels lie outside the polygon.
    return [c for c in contours if cv2.contourArea(c) + len(c) / 2 + 1 >= min_area]


def _is_item(
    contour: np.ndarray, is_seed: np.ndarray, is_edge: np.ndarray, min_area: float
) -> bool:
    """Return whether `contour` has enough seeds and edges, and is no strip along the border."""
    x, y, width, height = cv2.boundingRect(contour)
    rows, columns = is_seed.shape
    thickness = min(width, height)
    start, side = (y, rows) if width > height else (x, columns)
    if (
        start in (0, side - thickness)
        and thickness <= _MAX_SLIVER_THICKNESS * min(rows, columns)
        and max(width, height) >= _MIN_SLIVER_ELONGATION * thickness
    ):
        return False
    window = np.s_[y : y + height, x : x + width]
    if cv2.countNonZero(is_seed[window]) < _MIN_SEED_FRACTION * min_area:
        return False
    return cv2.countNonZero(is_edge[window]) >= _MIN_EDGE_FRACTION * 2 * (width + height)
