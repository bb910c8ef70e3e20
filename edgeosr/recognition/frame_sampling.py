"""Sampling a stream of unknown length evenly in time."""

import numpy as np

from edgeosr.imaging.preprocessing import Preprocessing, extract_crop, is_black
from edgeosr.recognition.registration.frames import MAX_REGISTERED_IMAGES

_CANDIDATES_PER_SELECTED_FRAME = 4
_MIN_CANDIDATES = 40
# 100 MB at 1080p. The median of half as many frames already removes a passing item.
MAX_WHOLE_FRAMES = 16


class EvenFrameSampler:
    """Retains the crops of at most `max_count` evenly spaced frames, without black ones.

    Background outliers are found by majority. `FrameSelector` would collapse a static
    background into one frame and keep every frame of a passing item, which reverses the majority.

    For a model that locates items, it retains up to `MAX_WHOLE_FRAMES` frames without cropping.
    """

    def __init__(self, selection_count: int, preprocessing: Preprocessing) -> None:
        """Retain enough candidates to select `selection_count` diverse frames from."""
        candidate_count = max(_CANDIDATES_PER_SELECTED_FRAME * selection_count, _MIN_CANDIDATES)
        limit = MAX_WHOLE_FRAMES if preprocessing.locate else MAX_REGISTERED_IMAGES
        self.max_count = min(candidate_count, limit)
        self.preprocessing = preprocessing
        self.frames: list[np.ndarray] = []
        self._frame_count, self._stride = 0, 1

    def add_frame(self, pixels: np.ndarray) -> None:
        """Add the region's next BGR frame."""
        crop = pixels if self.preprocessing.locate else extract_crop(pixels, self.preprocessing)
        if is_black(crop):
            return
        if self._frame_count % self._stride == 0:
            self.frames.append(crop.copy())
        self._frame_count += 1
        if len(self.frames) > self.max_count:
            self.frames, self._stride = self.frames[::2], 2 * self._stride
