"""The crop of a located item."""

import cv2
import numpy as np
import pytest

from edgeosr.imaging.item_crops import crop_items
from edgeosr.imaging.preprocessing import Preprocessing

LOCATING = Preprocessing(32, locate=True)
ITEM_COLOR, GRAY = (30, 40, 200), (128, 128, 128)
LENGTH = 120


def draw_rod(degrees, surface=(84, 122, 44), width=12):
    """Return a frame with a rod and its shadow, and the rod's box."""
    frame = np.full((200, 200, 3), surface, np.uint8)
    corners = cv2.boxPoints(((100, 100), (LENGTH, width), degrees)).round().astype(np.int32)
    cv2.fillConvexPoly(frame, corners + 8, [0.65 * value for value in surface])
    cv2.fillConvexPoly(frame, corners, ITEM_COLOR)
    return frame, [*corners.min(axis=0), *(corners.max(axis=0) + 1)]


def find_color(crop, color):
    return np.abs(crop.astype(int) - color).max(axis=2) < 20


@pytest.mark.parametrize("width", [3, 12])
@pytest.mark.parametrize("degrees", [0, 20, 45, 90, 120])
def test_rod_is_whole_and_horizontal_at_any_rotation(degrees, width):
    frame, box = draw_rod(degrees, width=width)
    [crop] = crop_items(frame, [box], LOCATING)
    assert crop.shape[0] == crop.shape[1] == pytest.approx(1.15 * LENGTH, rel=0.05)
    rows, columns = np.nonzero(find_color(crop, ITEM_COLOR))
    assert np.ptp(columns) == pytest.approx(LENGTH, rel=0.05)
    assert np.ptp(rows) <= width + 4


@pytest.mark.parametrize("surface", [(255, 255, 255), (170, 104, 44), (40, 40, 40)])
def test_surface_and_neighbor_are_masked(surface):
    frame, box = draw_rod(45, surface)
    cv2.circle(frame, (150, 50), 18, (0, 255, 255), -1)
    [crop] = crop_items(frame, [box], LOCATING)
    assert (find_color(crop, GRAY) | find_color(crop, ITEM_COLOR)).mean() > 0.95
    assert not find_color(crop, (0, 255, 255)).any()


def test_box_without_contrast_is_retained_whole():
    [crop] = crop_items(np.full((99, 99, 3), 30, np.uint8), [[10, 10, 70, 40]], LOCATING)
    assert (crop[..., 0] == 30).sum() == pytest.approx(60 * 30, rel=0.1)


@pytest.mark.parametrize("box", [[0, 0, 1, 1], [-50, 95, 500, 96], [0, 0, 200, 200]], ids=str)
def test_extreme_box_gives_square_crop(box):
    [crop] = crop_items(draw_rod(0)[0], [box], LOCATING)
    assert crop.shape[0] == crop.shape[1] > 0
