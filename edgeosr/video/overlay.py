"""The overlay: each region's input window with its caption, or each located item's box."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import cv2
import numpy as np

from edgeosr.imaging.preprocessing import Preprocessing, get_input_window
from edgeosr.imaging.regions import WHOLE_FRAME, Region

Color = tuple[int, int, int]

# BGR. Green and orange differ in lightness too, for viewers who cannot distinguish the hues.
NEUTRAL: Color = (230, 170, 90)
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_MIN_SIDE = 240
_MIN_BANNER_HEIGHT = 16


@dataclass(frozen=True)
class Caption:
    title: str
    status: str
    color: Color = NEUTRAL


@dataclass(frozen=True)
class LabeledBox:
    """An item's left, top, right and bottom in pixels of the frame, with its text."""

    box: tuple[int, int, int, int]
    text: str
    color: Color


def draw_overlay(
    pixels: np.ndarray, captions: Mapping[Region, Caption], preprocessing: Preprocessing
) -> np.ndarray:
    """Return a copy of `pixels` with the captions, dimmed outside the model's input windows."""
    pixels = _upscale_frame(pixels)

    def get_input_view(image: np.ndarray, region: Region) -> np.ndarray:
        return region.crop_frame(image)[get_input_window(region.crop_frame(image), preprocessing)]

    canvas = cv2.convertScaleAbs(pixels, alpha=0.45)
    for region in captions:
        get_input_view(canvas, region)[:] = get_input_view(pixels, region)
    for region, caption in captions.items():
        view = get_input_view(canvas, region)
        height, width = view.shape[:2]
        title_height, status_height = (
            max(height // divisor, _MIN_BANNER_HEIGHT) for divisor in (9, 14)
        )
        _draw_banner(view[:title_height], caption.title, caption.color, (20, 20, 20))
        _draw_banner(view[-status_height:], caption.status, (30, 30, 30), (240, 240, 240))
        cv2.rectangle(view, (0, 0), (width - 1, height - 1), caption.color, max(2, height // 90))
    return canvas


def draw_item_overlay(
    pixels: np.ndarray, regions: Iterable[Region], boxes: Iterable[LabeledBox], status: str
) -> np.ndarray:
    """Return a copy of `pixels` with `boxes`, the outlines of `regions` and a `status` line."""
    canvas = _upscale_frame(pixels).copy()
    scale, short_side = len(canvas) / len(pixels), min(canvas.shape[:2])
    text_height, thickness = max(short_side // 24, _MIN_BANNER_HEIGHT), max(2, short_side // 240)
    for region in regions:
        if region != WHOLE_FRAME:
            view = region.crop_frame(canvas)
            cv2.rectangle(view, (0, 0), (view.shape[1] - 1, len(view) - 1), NEUTRAL, thickness)
            _draw_tag(view, region.name, (0, 0), text_height, NEUTRAL)
    scaled_boxes = [([round(scale * edge) for edge in entry.box], entry) for entry in boxes]
    for (left, top, right, bottom), entry in scaled_boxes:
        cv2.rectangle(canvas, (left, top), (right - 1, bottom - 1), entry.color, thickness)
    # After all boxes, so that no outline crosses a text.
    for (left, top, _, _), entry in scaled_boxes:
        _draw_tag(canvas, entry.text, (left, top - text_height), text_height, entry.color)
    _draw_tag(canvas, status, (0, len(canvas)), text_height, (30, 30, 30), (240, 240, 240))
    return canvas


def _upscale_frame(pixels: np.ndarray) -> np.ndarray:
    """Return `pixels`, enlarged if it is too small for legible text."""
    scale = _MIN_SIDE / min(pixels.shape[:2])
    return cv2.resize(pixels, None, fx=scale, fy=scale) if scale > 1 else pixels


def _draw_tag(
    canvas: np.ndarray,
    text: str,
    origin: tuple[int, int],
    height: int,
    background: Color,
    text_color: Color = (20, 20, 20),
) -> None:
    """Draw a banner as wide as `text`, with its top left at `origin` or shifted into `canvas`."""
    width = cv2.getTextSize(text, _FONT, height / 48, 1)[0][0] + height
    left = max(0, min(origin[0], canvas.shape[1] - width))
    top = max(0, min(origin[1], len(canvas) - height))
    _draw_banner(canvas[top : top + height, left : left + width], text, background, text_color)


def _draw_banner(strip: np.ndarray, text: str, background: Color, text_color: Color) -> None:
    height, width = strip.shape[:2]
    cv2.rectangle(strip, (0, 0), (width, height), background, cv2.FILLED)
    margin, thickness = height // 2, max(1, height // 24)
    text_width = cv2.getTextSize(text, _FONT, 1, thickness)[0][0]
    scale = min(height / 48, (width - 2 * margin) / max(text_width, 1))
    if scale > 0:
        origin = margin, height * 7 // 10
        cv2.putText(strip, text, origin, _FONT, scale, text_color, thickness, cv2.LINE_AA)
