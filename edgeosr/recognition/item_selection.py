"""Selecting the frames of one item from a live camera, where other items may follow it."""

from collections import deque
from typing import Literal, NamedTuple

import cv2
import numpy as np

from edgeosr.imaging.displacement import TRACKING_SIDE, DisplacementTracker
from edgeosr.imaging.frame_selection import FrameSelector
from edgeosr.imaging.preprocessing import preprocess_frame
from edgeosr.openset.vectors import normalize_rows
from edgeosr.recognition.model import LoadedModel
from edgeosr.recognition.recognizer import Recognizer

# In `DisplacementTracker.drift`, a handheld item reached 0.5. An item on a belt passes 0.6
# before the next one reaches the center.
_STATIONARY_DRIFT = 0.08
_DEPARTED_DRIFT = 0.6
# The item has stopped or reversed if its drift grew by at most this much within a window.
_MAX_DRIFT_GROWTH = 0.005
_STOP_WINDOW_FRAMES = 10
_ARRIVAL_WINDOW_FRAMES = 3
# An item that enters an empty region and never stops is near the center after this displacement.
_ARRIVAL_DISPLACEMENT = 0.55
_MAX_EXITED_FRACTION_AT_END = 0.05
# A handheld item left a residual of up to 0.05 at 5 frames a second; unrelated images, 0.49.
_MAX_RESIDUAL = 0.15
# Feature distances are cosine distances. A step of this many times the previous one, within these
# bounds, is a change of item even if the flow explains it, as between two rings of one size.
_JUMP_RATIO = 10
_JUMP_DISTANCE_BOUNDS = (0.1, 0.3)
_REACQUISITION_DISTANCE = 0.08
_MAX_REFERENCE_VIEWS = 500


def compute_max_feature_step(previous_step: float) -> float:
    """Return the cosine distance between successive views above which the item has changed."""
    return float(np.clip(_JUMP_RATIO * previous_step, *_JUMP_DISTANCE_BOUNDS))


class _ReferenceView(NamedTuple):
    feature: np.ndarray
    thumbnail: np.ndarray


class SingleItemSelector:
    """Selects diverse frames of the first item in view, and excludes all later items.

    Features alone cannot do this: two views of one item differ as much as two items, and a belt
    blends one item into the next. So the item is tracked by optical flow. Frames in which it
    drifts are tentative; they count if it stops or returns, and are dropped if it departs.
    After a departure, an empty frame or a jump, only a close match of an accepted view resumes.
    """

    def __init__(self, model: LoadedModel, max_count: int) -> None:
        """Select at most `max_count` frames, with the features and the empty state of `model`."""
        self.max_count = max_count
        self.preprocessing = model.manifest.preprocessing
        self._model = model
        self._state: Literal["initial", "arriving", "tracking", "lost"] = "initial"
        self._confirmed = FrameSelector(max_count, self.preprocessing)
        self._tentative = FrameSelector(max_count, self.preprocessing)
        self._confirmed_views: deque[_ReferenceView] = deque(maxlen=_MAX_REFERENCE_VIEWS)
        self._tentative_views: list[_ReferenceView] = []
        self._tracker: DisplacementTracker | None = None
        self._drifts: deque[float] = deque(maxlen=_STOP_WINDOW_FRAMES + 1)
        self._last_feature: np.ndarray | None = None
        self._last_feature_step = 1.0
        self._unconfirmed_count = 0

    @property
    def frames(self) -> list[np.ndarray]:
        """The selected frames, if the stream ended now."""
        return (self._tentative if self._is_item_in_view() else self._confirmed).frames

    @property
    def excluded_count(self) -> int:
        """The number of added frames that did not show the item, or showed it leaving."""
        return self._unconfirmed_count - len(self._tentative_views) * self._is_item_in_view()

    def add_frame(self, pixels: np.ndarray) -> None:
        """Add the region's next BGR frame."""
        self._unconfirmed_count += 1
        predictions, features = self._model.predict_with_features([pixels])
        if predictions.fault[0]:
            return
        if predictions.empty[0]:
            self._lose_item()
            self._tracker = None
            return
        image, feature = preprocess_frame(pixels, self.preprocessing), normalize_rows(features)[0]
        is_continuous = self._advance_tracker(image, feature)
        if self._state == "tracking":
            if not is_continuous or self._drifts[-1] > _DEPARTED_DRIFT:
                self._lose_item()
                self._restart_tracker(image)
                return
        elif self._state == "initial" or (
            is_continuous and self._has_acquired_item(image, feature)
        ):
            self._state = "tracking"
            self._restart_tracker(image)
        else:
            if self._state == "lost" or not is_continuous:
                self._restart_tracker(image)
            return
        self._tentative.add_frame(pixels)
        thumbnail = cv2.resize(image, (TRACKING_SIDE,) * 2, interpolation=cv2.INTER_AREA)
        self._tentative_views.append(_ReferenceView(feature, thumbnail))
        if self._drifts[-1] <= _STATIONARY_DRIFT or self._has_stopped(_STOP_WINDOW_FRAMES):
            self._confirm_frames()

    def _advance_tracker(self, image: np.ndarray, feature: np.ndarray) -> bool:
        """Advance the tracker, and return whether motion explains the change of frame."""
        last_feature, self._last_feature = self._last_feature, feature
        if self._tracker is None or last_feature is None:
            return False
        self._tracker.add_frame(image)
        self._drifts.append(self._tracker.drift)
        max_step = compute_max_feature_step(self._last_feature_step)
        self._last_feature_step = 1 - float(feature @ last_feature)
        return self._tracker.residual <= _MAX_RESIDUAL and self._last_feature_step <= max_step

    def _restart_tracker(self, image: np.ndarray) -> None:
        self._tracker = DisplacementTracker(image)
        self._drifts.clear()
        self._drifts.append(0.0)

    def _has_acquired_item(self, image: np.ndarray, feature: np.ndarray) -> bool:
        assert self._tracker is not None
        if self._state == "arriving":
            is_central = self._tracker.displacement >= _ARRIVAL_DISPLACEMENT
            return is_central or self._has_stopped(_ARRIVAL_WINDOW_FRAMES)
        nearest = max(self._confirmed_views, key=lambda view: float(feature @ view.feature))
        if 1 - feature @ nearest.feature > _REACQUISITION_DISTANCE:
            return False
        # A trained network hardly notices that the next item fills a third of the region.
        alignment = DisplacementTracker(nearest.thumbnail)
        alignment.add_frame(image)
        return alignment.residual <= _MAX_RESIDUAL and alignment.drift <= _STATIONARY_DRIFT

    def _has_stopped(self, frame_count: int) -> bool:
        if len(self._drifts) <= frame_count:
            return False
        return self._drifts[-1] - self._drifts[-1 - frame_count] <= _MAX_DRIFT_GROWTH

    def _is_item_in_view(self) -> bool:
        if self._tracker is None or self._state != "tracking":
            return False
        has_exited = self._tracker.exited_fraction > _MAX_EXITED_FRACTION_AT_END
        return not (has_exited and self._tracker.is_translation)

    def _confirm_frames(self) -> None:
        self._confirmed = self._tentative.copy()
        self._confirmed_views.extend(self._tentative_views)
        self._unconfirmed_count -= len(self._tentative_views)
        self._tentative_views.clear()

    def _lose_item(self) -> None:
        self._state = "lost" if self._confirmed_views else "arriving"
        self._tentative = self._confirmed.copy()
        self._tentative_views.clear()


def create_recording_selector(recognizer: Recognizer, max_count: int) -> FrameSelector:
    """Return a selector for a recording of one class, which skips the background."""

    def is_background(pixels: np.ndarray) -> bool:
        return recognizer.predict(pixels).state == "empty"

    model = recognizer.model
    predicate = is_background if model.decider.background else None
    return FrameSelector(max_count, model.manifest.preprocessing, predicate)
