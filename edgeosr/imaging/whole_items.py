"""Selecting the located items that an image shows completely."""

import numpy as np

from edgeosr.imaging.regions import WHOLE_FRAME, Region

# Locators work on a downsampled frame, so the box of a cut item may end this far from the border.
_BORDER_MARGIN_FRACTION, _MIN_BORDER_MARGIN = 0.004, 1.0
# A box below this fraction of the area of the largest whole box is debris.
_MIN_AREA_FRACTION = 0.1


def find_cut_edges(boxes: np.ndarray, frame_size: tuple[int, int]) -> np.ndarray:
    """Return (n, 4) True for each edge of the (n, 4) `boxes` that is at the frame's border."""
    margin = max(_MIN_BORDER_MARGIN, _BORDER_MARGIN_FRACTION * max(frame_size))
    return np.abs(boxes - (0, 0, *frame_size)) <= margin


def is_centered_in(boxes: np.ndarray, frame_shape: tuple[int, ...], region: Region) -> np.ndarray:
    """Return (n,) True for those of the (n, 4) pixel `boxes` whose center is in `region`."""
    centers = (boxes[:, :2] + boxes[:, 2:]) / 2 / frame_shape[1::-1]
    return np.asarray(((region.box[:2] <= centers) & (centers <= region.box[2:])).all(axis=1))


def find_whole_items(
    boxes: np.ndarray, frame_shape: tuple[int, ...], region: Region = WHOLE_FRAME
) -> tuple[np.ndarray, int]:
    """Return the (m, 4) `boxes` of the whole items in `region`, and the number of cut items."""
    boxes = boxes[is_centered_in(boxes, frame_shape, region)]
    is_cut = find_cut_edges(boxes, (frame_shape[1], frame_shape[0])).any(axis=1)
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
    is_item = areas >= _MIN_AREA_FRACTION * areas[~is_cut].max(initial=0)
    return boxes[is_item & ~is_cut], int((is_item & is_cut).sum())
