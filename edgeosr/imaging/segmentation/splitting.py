"""Separation of touching items at the neck between two concavities of their common outline."""

import math
from collections.abc import Sequence
from itertools import combinations

import cv2
import numpy as np

# A concavity counts if it is this deep, in pixels and relative to the square root of the area.
_MIN_DEPTH, _MIN_RELATIVE_DEPTH = 1.5, 0.05
# A neck is narrower than this fraction of the width of each part. The shank of a bolt or the
# handle of a spanner is as wide as the cut, so neither is split off.
_MAX_CONVEX_NECK_RATIO = 0.92
# A part that fills less of its convex hull may owe its neck to gaps in the mask.
_MIN_SOLIDITY, _MAX_NECK_RATIO = 0.88, 0.75
# Shadows and highlights vary the width of a rod, so a long outline needs a narrower neck.
_MIN_ROD_ELONGATION, _MAX_ROD_NECK_RATIO = 3.5, 0.55
# A smaller part is a stem or a cap, not an item.
_MIN_PART_FRACTION = 0.07
# An outline that fills this fraction of its convex hull has no neck.
_MAX_SPLIT_SOLIDITY = 0.95
# Bounds the time for a ragged outline.
_MAX_CONCAVITIES, _MAX_CUTS = 8, 3


def split_contour(
    contour: np.ndarray, min_area: float, is_unreliable: np.ndarray
) -> list[np.ndarray]:
    """Return the outlines of the items within one outline.

    Args:
        contour: (m, 1, 2) int32, with every boundary pixel.
        min_area: The area of the smallest item in pixels.
        is_unreliable: (height, width), non-zero where a concavity may be a gap in the mask.
    """
    area = cv2.contourArea(contour)
    if area < 2 * min_area or _is_convex(contour, area, _MAX_SPLIT_SOLIDITY):
        return [contour]
    indices = _find_concavities(contour, max(_MIN_DEPTH, _MIN_RELATIVE_DEPTH * area**0.5))
    indices = [i for i in indices if not is_unreliable[contour[i, 0, 1], contour[i, 0, 0]]]
    if len(indices) < 2:
        return [contour]
    points = contour[indices, 0].tolist()
    cuts = sorted(
        (math.dist(points[i], points[j]), indices[i], indices[j])
        for i, j in combinations(range(len(indices)), 2)
    )
    attempt_count = 0
    for length, start, stop in cuts:
        parts = contour[start : stop + 1], np.concatenate([contour[stop:], contour[: start + 1]])
        areas = [cv2.contourArea(part) for part in parts]
        if min(areas) < max(min_area, _MIN_PART_FRACTION * area) or sum(areas) > area + 1:
            continue
        if _is_neck(length + 1, parts, areas):
            return [
                piece for part in parts for piece in split_contour(part, min_area, is_unreliable)
            ]
        attempt_count += 1
        if attempt_count == _MAX_CUTS:
            break
    return [contour]


def _find_concavities(contour: np.ndarray, min_depth: float) -> list[int]:
    """Return the ascending indices of the deepest points of the concavities of `contour`."""
    hull = np.sort(cv2.convexHull(contour, returnPoints=False), axis=0)
    defects = cv2.convexityDefects(contour, hull)
    if defects is None:
        return []
    # OpenCV returns the depth in fixed point with 8 fractional bits.
    rows = [row for row in defects.reshape(-1, 4).tolist() if row[3] >= 256 * min_depth]
    rows.sort(key=lambda row: -row[3])
    return sorted(int(row[2]) for row in rows[:_MAX_CONCAVITIES])


def _is_neck(cut_length: float, parts: Sequence[np.ndarray], areas: Sequence[float]) -> bool:
    """Return whether a cut of `cut_length` pixels is narrow for two `parts` with `areas`."""
    # A disc is the widest shape of an area, which bounds the width without a distance transform.
    if cut_length >= _MAX_CONVEX_NECK_RATIO * 2 * (min(areas) / math.pi) ** 0.5 + 1:
        return False
    ratio = cut_length / min(_measure_width(part) for part in parts)
    width, length = sorted(cv2.minAreaRect(np.concatenate(parts))[1])
    if length >= _MIN_ROD_ELONGATION * width:
        return ratio < _MAX_ROD_NECK_RATIO
    if not _MAX_NECK_RATIO <= ratio < _MAX_CONVEX_NECK_RATIO:
        return ratio < _MAX_NECK_RATIO
    return all(
        _is_convex(part, area, _MIN_SOLIDITY) for part, area in zip(parts, areas, strict=True)
    )


def _is_convex(contour: np.ndarray, area: float, min_solidity: float) -> bool:
    """Return whether `contour`, which has `area`, fills `min_solidity` of its convex hull."""
    return area >= min_solidity * cv2.contourArea(cv2.convexHull(contour))


def _measure_width(contour: np.ndarray) -> float:
    """Return the diameter of the largest circle inside `contour`."""
    x, y, width, height = cv2.boundingRect(contour)
    mask = np.zeros((height + 2, width + 2), np.uint8)
    cv2.drawContours(mask, [contour], 0, 1, cv2.FILLED, offset=(1 - x, 1 - y))
    return 2 * float(cv2.distanceTransform(mask, cv2.DIST_L2, 3).max()) - 1
