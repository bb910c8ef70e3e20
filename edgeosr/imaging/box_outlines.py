"""A fast estimate of the convex outline of the item in a box, from the pixels around the box."""

import cv2
import numpy as np

# The box is sampled with this many pixels along its longer side, and this margin around it.
_WORKING_SIDE, _MARGIN = 48, 5
# BGR to luma and two chroma components, weighted so that their noise is about equal.
_COLOR_MATRIX = np.array(
    [[0.114, 0.587, 0.299], [-0.203, -1.047, 1.25], [1.25, -0.828, -0.422]], np.float32
)
# A shadow keeps this fraction of the surface's luma. A loss of luma within that range counts with
# a reduced weight, so that it outlines an item only if nothing else does.
_MIN_SHADOW_RATIO, _SHADOW_WEIGHT = 0.55, 0.3
# The threshold is this fraction of the item's contrast, within multiples of the surface's noise.
_CONTRAST_FRACTION, _CONTRAST_QUANTILE = 0.3, 0.95
_MIN_NOISE_MULTIPLE, _MAX_NOISE_MULTIPLE, _MIN_NOISE = 3.0, 8.0, 2.0
# A smaller region, relative to the largest one, is noise or the edge of a neighbor.
_MIN_REGION_FRACTION = 0.25
# An outline that spans less of its box's longer side may have missed a part of the item. The
# second value applies to the lowest threshold, and admits loosely drawn boxes.
_MIN_BOX_COVERAGES = 0.85, 0.6


def estimate_outline(frame: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Return the (m, 2) float32 x, y of the convex outline of the item in `box`, in `frame` pixels.

    The outline lies within `box`. It is `box` itself if no item is distinguishable from the
    surface around it. Coordinates refer to pixel corners, like those of a box.

    Args:
        frame: (height, width, 3) uint8 BGR.
        box: (4,) left, top, right and bottom, within `frame`.
    """
    box_size = box[2:] - box[:2]
    working_size = np.maximum(np.rint(box_size * _WORKING_SIDE / box_size.max()), 1).astype(int)
    scale = box_size / working_size
    # Sampling at twice the working resolution retains thin parts and averages noise.
    matrix = np.column_stack([np.diag(scale / 2), box[:2] + (0.25 - _MARGIN) * scale - 0.5])
    window = cv2.warpAffine(
        frame,
        matrix,
        (2 * (working_size + 2 * _MARGIN)).tolist(),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    distance, max_shadow_distance = _compute_surface_distance(
        cv2.resize(window, None, fx=0.5, fy=0.5)
    )
    noise = _estimate_noise(distance)
    interior = distance[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
    contrast = float(_compute_quantile(interior.ravel(), _CONTRAST_QUANTILE))
    min_threshold = _MIN_NOISE_MULTIPLE * noise
    max_threshold = max(_MAX_NOISE_MULTIPLE * noise, max_shadow_distance)
    thresholds = (
        min(max(_CONTRAST_FRACTION * contrast, min_threshold), max_threshold),
        min_threshold,
    )
    for threshold, min_coverage in zip(thresholds, _MIN_BOX_COVERAGES, strict=True):
        hull = _find_hull(interior > threshold)
        if len(hull) > 2 and max(cv2.boundingRect(hull)[2:]) >= min_coverage * _WORKING_SIDE:
            return np.asarray((hull + 0.5) * scale + box[:2], np.float32)
    return np.asarray(box[[[0, 1], [2, 1], [2, 3], [0, 3]]], np.float32)


def find_surface_pixels(image: np.ndarray) -> np.ndarray:
    """Return a bool mask of the pixels of the BGR `image` that have the color of its border."""
    distance, _ = _compute_surface_distance(image)
    return distance <= _MIN_NOISE_MULTIPLE * _estimate_noise(distance)


def _estimate_noise(distance: np.ndarray) -> float:
    return max(float(_compute_quantile(_get_ring(distance), 0.5)), _MIN_NOISE)


def _compute_surface_distance(window: np.ndarray) -> tuple[np.ndarray, float]:
    """Return each pixel's color distance from the border of `window`, and that of a shadow."""
    pixels = cv2.transform(window.astype(np.float32), _COLOR_MATRIX)
    surface = _compute_quantile(_get_ring(pixels), 0.5)
    luma, red, blue = cv2.split(pixels)
    # A shadow scales the chroma with the luma.
    ratio = np.clip(luma / max(surface[0], 1), _MIN_SHADOW_RATIO, 1)
    luma_distance = np.abs(luma - ratio * surface[0]) + (_SHADOW_WEIGHT * surface[0]) * (1 - ratio)
    distance = cv2.magnitude(
        luma_distance, cv2.magnitude(red - ratio * surface[1], blue - ratio * surface[2])
    )
    return distance, float(_SHADOW_WEIGHT * (1 - _MIN_SHADOW_RATIO) * surface[0])


def _find_hull(mask: np.ndarray) -> np.ndarray:
    """Return the (m, 2) convex hull of the larger regions of the bool `mask`; m = 0 if none."""
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if not contours:
        return np.empty((0, 2), np.int32)
    # The perimeter term counts the boundary pixels, which are all that a thin region has.
    areas = np.array([cv2.contourArea(c) + cv2.arcLength(c, True) / 2 for c in contours])
    indices = np.flatnonzero(areas >= _MIN_REGION_FRACTION * areas.max()).tolist()
    return cv2.convexHull(np.concatenate([contours[index] for index in indices])).reshape(-1, 2)


def _get_ring(image: np.ndarray) -> np.ndarray:
    """Return the pixels of the outermost rows and columns of `image`."""
    return np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])


def _compute_quantile(values: np.ndarray, fraction: float) -> np.ndarray:
    """Return an order statistic along axis 0, several times faster than `np.quantile`."""
    rank = int(fraction * len(values))
    return np.partition(values, rank, axis=0)[rank]
