"""Selecting a few sharp, diverse frames from a video or a live camera."""

import copy
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import cv2
import numpy as np

from edgeosr.errors import InputError
from edgeosr.imaging.preprocessing import Preprocessing, is_black, preprocess_frame
from edgeosr.imaging.regions import Region
from edgeosr.names import find_name

DEFAULT_ITEM_FRAME_COUNT = 20
DEFAULT_BACKGROUND_FRAME_COUNT = 10

_DEFAULT_PREPROCESSING = Preprocessing(size=192)
_THUMBNAIL_SIDE = 16
# RMS difference in gray levels. Closer thumbnails differ only by sensor noise.
_NEAR_DUPLICATE_DISTANCE = 3.0
# A frame below this fraction of the median sharpness of the recent frames is blurred.
_MIN_SHARPNESS_RATIO = 0.4
_SHARPNESS_WINDOW_FRAMES = 300


class FrameAccumulator(Protocol):
    """Reduces the frames of one region to at most `max_count`."""

    max_count: int
    preprocessing: Preprocessing

    @property
    def frames(self) -> list[np.ndarray]:
        """The frames selected so far."""

    def add_frame(self, pixels: np.ndarray) -> None:
        """Add the region's next BGR frame."""


@dataclass(frozen=True, eq=False)
class _Candidate:
    pixels: np.ndarray
    thumbnail: np.ndarray
    sharpness: float


class FrameSelector:
    """Retains the most diverse frames of a stream, in memory bounded by `max_count`.

    Black, blurred and near-duplicate frames are dropped. Sharpness is the variance of the
    Laplacian. When there are too many frames, the less sharp one of the closest pair is dropped.

    Args:
        max_count: The maximum number of retained frames.
        preprocessing: Determines the part of a frame that is compared.
        is_background: Frames for which it returns True are skipped.
    """

    def __init__(
        self,
        max_count: int,
        preprocessing: Preprocessing = _DEFAULT_PREPROCESSING,
        is_background: Callable[[np.ndarray], bool] | None = None,
    ) -> None:
        self.max_count = max_count
        self.preprocessing = preprocessing
        self._is_background = is_background
        self._candidates: list[_Candidate] = []
        # (n, n) pairwise thumbnail distances, with an infinite diagonal.
        self._distances = np.empty((0, 0))
        self._recent_sharpness: deque[float] = deque(maxlen=_SHARPNESS_WINDOW_FRAMES)

    @property
    def frames(self) -> list[np.ndarray]:
        """The frames selected so far, in stream order."""
        return [candidate.pixels for candidate in self._candidates]

    def add_frame(self, pixels: np.ndarray, crop: np.ndarray | None = None) -> None:
        """Add the next (height, width, 3) BGR frame. It is retained without a copy.

        If `crop` is set, it is compared in place of the frame.
        """
        image = preprocess_frame(pixels if crop is None else crop, self.preprocessing)
        if is_black(image) or (self._is_background and self._is_background(pixels)):
            return
        laplacian = cv2.Laplacian(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.CV_32F)
        thumbnail = cv2.resize(image, (_THUMBNAIL_SIDE,) * 2, interpolation=cv2.INTER_AREA)
        self._add_candidate(
            _Candidate(pixels, thumbnail.astype(np.float32), float(laplacian.var()))
        )
        # Earlier frames are checked again, because a video may start out of focus.
        min_sharpness = _MIN_SHARPNESS_RATIO * np.median(self._recent_sharpness)
        for index in reversed(range(len(self._candidates))):
            if self._candidates[index].sharpness < min_sharpness:
                self._drop_candidate(index)
        has_near_duplicates = self._distances.min(initial=np.inf) < _NEAR_DUPLICATE_DISTANCE
        if len(self._candidates) > self.max_count or has_near_duplicates:
            closest_pair = divmod(int(self._distances.argmin()), len(self._candidates))
            self._drop_candidate(
                min(closest_pair, key=lambda index: self._candidates[index].sharpness)
            )

    def copy(self) -> "FrameSelector":
        """Return an independent selector with the same selection. The pixels are shared."""
        duplicate = copy.copy(self)
        duplicate._candidates = self._candidates.copy()
        duplicate._distances = self._distances.copy()
        duplicate._recent_sharpness = self._recent_sharpness.copy()
        return duplicate

    def _add_candidate(self, candidate: _Candidate) -> None:
        distances = [
            np.sqrt(np.mean((candidate.thumbnail - other.thumbnail) ** 2))
            for other in self._candidates
        ]
        self._distances = np.pad(self._distances, (0, 1), constant_values=np.inf)
        self._distances[-1, :-1] = self._distances[:-1, -1] = distances
        self._candidates.append(candidate)
        self._recent_sharpness.append(candidate.sharpness)

    def _drop_candidate(self, index: int) -> None:
        del self._candidates[index]
        self._distances = np.delete(np.delete(self._distances, index, axis=0), index, axis=1)


def add_region_frames(accumulators: Mapping[Region, FrameAccumulator], pixels: np.ndarray) -> None:
    """Add each region's crop of the BGR frame `pixels` to that region's accumulator."""
    for region, accumulator in accumulators.items():
        accumulator.add_frame(region.crop_frame(pixels))


def get_selected_frames(accumulators: Mapping[Region, FrameAccumulator]) -> list[np.ndarray]:
    """Return the selected frames of all regions."""
    return [pixels for accumulator in accumulators.values() for pixels in accumulator.frames]


def select_region(regions: Sequence[Region], name: str | None) -> Region:
    """Return the region called `name`, or the only region if `name` is None."""
    regions_by_name = {region.name: region for region in regions}
    if name is None and len(regions_by_name) == 1:
        return regions[0]
    if stored_name := find_name(name or "", regions_by_name):
        return regions_by_name[stored_name]
    reason = "" if name is None else f"There is no region {name!r}. "
    raise InputError(
        f"{reason}Name the region that shows the item, with --in: {', '.join(regions_by_name)}."
    )
