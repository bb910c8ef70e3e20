"""The demo's panel with the running total of each class."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np

_WIDTH, _MARGIN, _ROW_HEIGHT = 270, 18, 42
_FONT, _FONT_SCALE = cv2.FONT_HERSHEY_SIMPLEX, 0.7
_BACKGROUND, _TEXT_COLOR, _UNKNOWN_COLOR = (34, 28, 24), (240, 240, 240), (60, 146, 251)


def append_totals_panel(
    frame: np.ndarray, title: str, classes: Sequence[str], totals: Mapping[str | None, int]
) -> np.ndarray:
    """Return `frame` with a panel on its right: `title`, then `classes` and the unknown items."""
    panel = np.full((len(frame), _WIDTH, 3), _BACKGROUND, np.uint8)
    _draw_row(panel, 1, title, "", _TEXT_COLOR)
    rule_y = round(1.45 * _ROW_HEIGHT)
    cv2.line(panel, (_MARGIN, rule_y), (_WIDTH - _MARGIN, rule_y), (110, 100, 90))
    for row, label in enumerate([*classes, None], 2):
        color = _TEXT_COLOR if label else _UNKNOWN_COLOR
        _draw_row(panel, row + 0.4, label or "unknown", str(totals.get(label, 0)), color)
    return np.hstack([frame, panel])


def _draw_row(
    panel: np.ndarray, row: float, name: str, value: str, color: tuple[int, int, int]
) -> None:
    value_left = _WIDTH - _MARGIN - cv2.getTextSize(value, _FONT, _FONT_SCALE, 1)[0][0]
    for text, left in ((name, _MARGIN), (value, value_left)):
        origin = left, round(row * _ROW_HEIGHT)
        cv2.putText(panel, text, origin, _FONT, _FONT_SCALE, color, 1, cv2.LINE_AA)
