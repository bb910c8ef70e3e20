"""Reunion of the fragments of an item whose colour partly matches the surface."""

from collections.abc import Sequence

import cv2
import numpy as np

# A fragment has less than this fraction of its item's area; items of similar size stay separate.
_MAX_FRAGMENT_RATIO = 0.6
# A fragment continues a long item if they are this close in pixels, the item has this ratio of
# length to width, and the fragment widens it by no more than the head of a screw does.
_MAX_GAP, _MIN_ELONGATION, _MAX_WIDENING = 5, 2.3, 1.6
# A neighbour with less than this fraction of an item's area is a stem, a highlight or a crumb.
_MAX_DETAIL_RATIO = 0.06


def merge_fragments(contours: list[np.ndarray]) -> list[np.ndarray]:
    """Return the (m, 1, 2) int32 `contours` in descending order of area, fragments merged."""
    areas = [cv2.contourArea(contour) for contour in contours]
    order = sorted(range(len(contours)), key=lambda index: -areas[index])
    items: list[tuple[np.ndarray, float, Sequence[int]]] = []
    for index in order:
        fragment, fragment_area = contours[index], areas[index]
        x, y, width, height = box = cv2.boundingRect(fragment)
        for item_index, (item, area, (left, top, item_width, item_height)) in enumerate(items):
            if (
                fragment_area < _MAX_FRAGMENT_RATIO * area
                and -width - _MAX_GAP <= x - left <= item_width + _MAX_GAP
                and -height - _MAX_GAP <= y - top <= item_height + _MAX_GAP
                and (fragment_area < _MAX_DETAIL_RATIO * area or _is_continuation(item, fragment))
                and (union := _join_contours(item, fragment)) is not None
            ):
                items[item_index] = union, area + fragment_area, cv2.boundingRect(union)
                break
        else:
            items.append((fragment, fragment_area, box))
    return [item for item, _, _ in items]


def _is_continuation(item: np.ndarray, fragment: np.ndarray) -> bool:
    """Return whether `item` is long, and `fragment` lies on its axis."""
    width, length = sorted(cv2.minAreaRect(item)[1])
    if length < _MIN_ELONGATION * width:
        return False
    return min(cv2.minAreaRect(np.concatenate([item, fragment]))[1]) <= _MAX_WIDENING * width + 1


def _join_contours(first: np.ndarray, second: np.ndarray) -> np.ndarray | None:
    """Return one outline through the closest points of both, or None beyond `_MAX_GAP`."""
    distances, indices = cv2.batchDistance(
        first[:, 0].astype(np.float32), second[:, 0].astype(np.float32), cv2.CV_32F, K=1
    )
    start = int(distances.argmin())
    if distances[start, 0] > _MAX_GAP + 1:
        return None
    stop = indices[start, 0]
    return np.concatenate([first[: start + 1], second[stop:], second[: stop + 1], first[start:]])
