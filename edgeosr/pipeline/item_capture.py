"""Selecting training frames without a model, also if the item is small or off-center."""

import numpy as np

from edgeosr.imaging.frame_selection import FrameSelector
from edgeosr.imaging.item_crops import crop_items
from edgeosr.imaging.preprocessing import Preprocessing
from edgeosr.imaging.whole_items import find_whole_items
from edgeosr.tracking.video_locator import VideoLocator

_ITEM_PREPROCESSING = Preprocessing(size=192, locate=True)
# Of the frames in which anything is located. In front of a cluttered scene there are almost none.
_MIN_SINGLE_ITEM_FRACTION = 0.3
# An item that spans more of the frame's shorter side is compared well enough in whole frames.
_MAX_SMALL_ITEM_FRACTION = 0.5


class CaptureSelector:
    """Selects whole frames, by the diversity either of the frames or of the item in them.

    Args:
        max_count: The maximum number of frames.
        locate: True selects only frames that show exactly one item, whole. False does not locate.
            None acts like True if the stream often shows one small item on a surface.
    """

    def __init__(self, max_count: int, locate: bool | None) -> None:
        self._frame_selector = FrameSelector(max_count)
        self._item_selector = FrameSelector(max_count, _ITEM_PREPROCESSING)
        self.max_count, self.preprocessing = max_count, self._frame_selector.preprocessing
        self._locate, self._locator = locate, VideoLocator()
        self._occupied_count = self._small_item_count = 0

    @property
    def is_locating(self) -> bool:
        """Whether `frames` are selected by their item."""
        if self._locate is not None:
            return self._locate
        return self._small_item_count > _MIN_SINGLE_ITEM_FRACTION * self._occupied_count

    @property
    def frames(self) -> list[np.ndarray]:
        """The frames selected so far."""
        return (self._item_selector if self.is_locating else self._frame_selector).frames

    def add_frame(self, pixels: np.ndarray) -> None:
        """Add the region's next BGR frame."""
        if not self._locate:
            self._frame_selector.add_frame(pixels)
        if self._locate is False:
            return
        boxes, cut_count = find_whole_items(self._locator(pixels), pixels.shape)
        self._occupied_count += bool(len(boxes) or cut_count)
        if len(boxes) == 1 and not cut_count:
            side = (boxes[0, 2:] - boxes[0, :2]).max()
            self._small_item_count += bool(side <= _MAX_SMALL_ITEM_FRACTION * min(pixels.shape[:2]))
            [crop] = crop_items(pixels, boxes, _ITEM_PREPROCESSING)
            self._item_selector.add_frame(pixels, crop)
