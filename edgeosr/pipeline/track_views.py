"""Selecting the views of tracked items from a stream, for registration."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from edgeosr.errors import InputError
from edgeosr.imaging.frame_selection import FrameSelector
from edgeosr.imaging.item_crops import crop_items
from edgeosr.imaging.regions import WHOLE_FRAME, Region
from edgeosr.imaging.whole_items import find_whole_items
from edgeosr.openset.vectors import normalize_rows, subsample_evenly
from edgeosr.recognition.item_selection import compute_max_feature_step
from edgeosr.recognition.item_views import count_item_kinds
from edgeosr.recognition.locating import Locator
from edgeosr.recognition.model import LoadedModel
from edgeosr.tracking.box_geometry import Box
from edgeosr.tracking.box_tracker import BoxTracker

# Consecutive frames show an item in nearly the same pose, so only every n-th is embedded.
_FRAME_STRIDE = 3
# After this many frames without a whole view, another item may have taken over the track.
_MAX_GAP_FRAMES = 6
# Bounds the memory and the time of the comparison, for a long recording.
_MAX_ITEM_COUNT = 50


@dataclass
class _ItemViews:
    """The views of one track for as long as it verifiably shows one item."""

    selector: FrameSelector
    feature: np.ndarray
    sample_index: int
    feature_step: float = 1.0
    gap_length: int = 0


class TrackViewSelector:
    """Selects sharp, diverse crops of whole items from the boxes of their tracks.

    Args:
        model: Provides the crop, the features and the empty state.
        max_count: The maximum number of crops.
        first_only: If True, only the items of the first frame that has any are selected, until
            they are replaced or lost. If False, the items of the whole stream are selected.

    Attributes:
        excluded_count: The number of frames that showed none of the selected items whole.
    """

    def __init__(self, model: LoadedModel, max_count: int, *, first_only: bool) -> None:
        self.max_count, self.preprocessing = max_count, model.manifest.preprocessing
        self.excluded_count = 0
        self._model, self._first_only = model, first_only
        self._items: list[_ItemViews] = []
        self._open_items: dict[int, _ItemViews] = {}
        self._frame_index = 0

    @property
    def frames(self) -> list[np.ndarray]:
        """The crops selected so far, evenly from all items."""
        crops = [crop for item in self._items for crop in item.selector.frames]
        return [crops[index] for index in subsample_evenly(np.arange(len(crops)), self.max_count)]

    @property
    def is_finished(self) -> bool:
        """Whether no later frame can add a view."""
        return self._first_only and bool(self._items) and not self._open_items

    def add_boxes(self, pixels: np.ndarray, boxes: Mapping[int, Box]) -> None:
        """Add the next BGR frame, with the box of each whole item by its track ID."""
        self._frame_index += 1
        for track_id, item in list(self._open_items.items()):
            item.gap_length = 0 if track_id in boxes else item.gap_length + 1
            if item.gap_length > _MAX_GAP_FRAMES:
                del self._open_items[track_id]
        accepts_new = len(self._items) < (1 if self._first_only else _MAX_ITEM_COUNT)
        due_ids = [
            track_id
            for track_id in boxes
            if (self._is_due(track_id) if track_id in self._open_items else accepts_new)
        ]
        crops = crop_items(pixels, [boxes[track_id] for track_id in due_ids], self.preprocessing)
        predictions, features = self._model.predict_with_features(crops)
        for row in np.flatnonzero(~predictions.empty & ~predictions.fault):
            feature = normalize_rows(features[row : row + 1])[0]
            self._add_view(due_ids[row], crops[row], feature, accepts_new)
        self.excluded_count += self._open_items.keys().isdisjoint(boxes)

    def require_one_kind(self, source_name: str) -> None:
        """Raise `InputError` if the selected items are not all alike."""
        views = [item.selector.frames for item in self._items]
        kind_count = count_item_kinds(self._model, [crops[len(crops) // 2] for crops in views])
        if kind_count > 1:
            raise InputError(
                f"{source_name} shows {kind_count} different kinds of item. Show only the one to "
                "register, or select it in the console."
            )

    def _is_due(self, track_id: int) -> bool:
        return self._frame_index - self._open_items[track_id].sample_index >= _FRAME_STRIDE

    def _add_view(
        self, track_id: int, crop: np.ndarray, feature: np.ndarray, accepts_new: bool
    ) -> None:
        item = self._open_items.pop(track_id, None)
        step = 1 - float(feature @ item.feature) if item else np.inf
        if item and step <= compute_max_feature_step(item.feature_step):
            item.feature, item.feature_step, item.sample_index = feature, step, self._frame_index
        elif accepts_new:
            selector = FrameSelector(self.max_count, self.preprocessing)
            self._items.append(item := _ItemViews(selector, feature, self._frame_index))
        else:
            return
        item.selector.add_frame(crop)
        self._open_items[track_id] = item


class LocatingViewSelector(TrackViewSelector):
    """A `TrackViewSelector` that locates and tracks the items of whole frames itself.

    Args:
        locator: Returns the (n, 4) boxes of each successive frame.
        region: Only items whose center is in it are selected.
    """

    def __init__(
        self,
        model: LoadedModel,
        max_count: int,
        locator: Locator,
        region: Region = WHOLE_FRAME,
        *,
        first_only: bool,
    ) -> None:
        super().__init__(model, max_count, first_only=first_only)
        self._locator, self._region, self._tracker = locator, region, BoxTracker()

    def add_frame(self, pixels: np.ndarray) -> None:
        """Add the source's next BGR frame."""
        tracks = [
            track
            for track in self._tracker.update(self._locator(pixels), pixels)
            if track.is_whole
            and track.is_established
            and track.stable_count >= self._tracker.min_hit_count
        ]
        boxes = np.array([track.detection.box for track in tracks]).reshape(-1, 4)
        item_boxes = find_whole_items(boxes, pixels.shape, self._region)[0].tolist()
        self.add_boxes(
            pixels,
            {
                track.track_id: track.detection.box
                for track in tracks
                if track.detection.box in item_boxes
            },
        )
