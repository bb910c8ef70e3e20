"""From boxes to one "arrived" transition for each item, with as few classified views as possible.

For each frame, call `ItemCounter.request_views`, classify the requested crops, and pass the
results to `ItemCounter.add_results`, also if there were no requests.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from edgeosr.errors import InputError
from edgeosr.openset.predictions import Prediction
from edgeosr.tracking.box_geometry import Box, compute_area, intersect_boxes, round_box
from edgeosr.tracking.box_track import BoxTrack
from edgeosr.tracking.box_tracker import BoxTracker
from edgeosr.tracking.item_state import ItemState, ItemTransition, TransitionType
from edgeosr.tracking.observations import Observation
from edgeosr.tracking.view_voting import ViewRequest

# Durations, in multiples of `window_size`.
_UNSTABLE_WINDOWS = 3  # After this long, a box whose size keeps changing is classified anyway.
_OCCLUDED_WINDOWS = 6  # After this long under a cover, an item is decided from its earlier views.
# A track that is never whole is an item if it travels this fraction of the frame along one axis,
_MIN_CROSSING_FRACTION = 0.5
# or if it moves at the velocity of the whole items in this fraction of its detections.
_MIN_BELT_FRACTION = 0.7

_UNCLASSIFIED = Prediction("unknown", None, None, None)
_NO_SIGNATURE = np.empty(0)


@dataclass(frozen=True)
class TrackedItem:
    """An item in the current frame, for display and JSON.

    Attributes:
        box: Left, top, right and bottom inside the frame; an estimate while the item is covered.
        prediction: Unknown, with no nearest class and no score, while `is_pending`.
        region: The region for which the item counts; None if no regions are in use.
        is_whole: True if this frame shows all of the item, uncovered, so that `box` is measured.
    """

    track_id: int
    box: tuple[int, int, int, int]
    prediction: Prediction
    is_pending: bool
    region: str | None
    is_whole: bool = False


class ItemCounter:
    """Tracks the items of one source and decides each of them once.

    It keeps references to the frames of undecided items, so the caller must not overwrite them.

    Args:
        window_size: The number of detections that an item needs, and the interval between its
            views. Other durations are multiples of it.
        departures: True also emits "left" when a counted item is no longer in view.
        find_region: Returns the name of the region that contains a box, or None. An item is
            ignored until it has been in a region, and counts for the one in which it is decided.
    """

    def __init__(
        self,
        window_size: int = 5,
        *,
        departures: bool = False,
        find_region: Callable[[Box], str | None] | None = None,
    ) -> None:
        self._tracker = BoxTracker(window_size)
        self._window_size, self._departures = window_size, departures
        self._find_region = find_region
        self._states: dict[BoxTrack, ItemState] = {}
        self._frame_index: int | None = None
        self._requested: dict[ViewRequest, ItemState] = {}
        # The items whose vote or stay ends with the next `add_results`.
        self._ending: list[ItemState] = []

    @property
    def items(self) -> list[TrackedItem]:
        """The items in the last frame, oldest first."""
        items, frame_box = [], (0, 0, *self._tracker.frame_size)
        for track, state in self._states.items():
            is_visible = track.is_in_view and track.missed_count < self._tracker.min_hit_count
            if is_visible and (state.result or self._is_pending_item(state)):
                box = round_box(intersect_boxes(track.box, frame_box))
                result = None if state.vote or state.change_count else state.result
                prediction = result.prediction if result else _UNCLASSIFIED
                items.append(
                    TrackedItem(
                        track.track_id, box, prediction, not result, state.region, track.is_whole
                    )
                )
        return items

    def request_views(
        self, frame: np.ndarray, frame_index: int, time: float, boxes: ArrayLike
    ) -> list[ViewRequest]:
        """Track `boxes` and return the views to classify, at most one for each item.

        Args:
            frame: (height, width, 3) uint8 BGR.
            frame_index: The index in the source. A step of more than 1 means dropped frames.
            time: The time of the frame, which is only passed on.
            boxes: (n, 4) left, top, right and bottom in pixels.

        Raises:
            InputError: `frame` or `boxes` is malformed, or earlier requests have no results.
        """
        if self._requested:
            raise InputError("Pass the last requests to add_results before the next frame.")
        elapsed_frames = 1 if self._frame_index is None else max(1, frame_index - self._frame_index)
        tracks = self._tracker.update(boxes, frame, elapsed_frames)
        self._frame_index = frame_index
        old_states, self._states = self._states, {}
        for track in tracks:
            self._states[track] = state = old_states.pop(track, None) or ItemState(track)
            if track.unseen_count:
                self._update_unseen(state)
            else:
                self._update_seen(state, frame, frame_index, time)
        for state in old_states.values():
            self._end_stay(state)
        return list(self._requested)

    def add_results(
        self,
        requests: Sequence[ViewRequest],
        predictions: Iterable[Prediction],
        unit_features: Iterable[np.ndarray],
        threshold: float,
    ) -> list[ItemTransition]:
        """Return the transitions of the frame, given the results of all n `requests`.

        Args:
            requests: From the last `request_views` or `close`.
            predictions: One for each request. "empty" and "fault" mean that there is no item.
            unit_features: (n, d) features of length 1.
            threshold: Scores above it are unknown.
        """
        predictions, unit_features = list(predictions), list(unit_features)
        if not len(requests) == len(predictions) == len(unit_features):
            raise InputError(
                "requests, predictions and unit_features must have the same length; "
                f"got {len(requests)}, {len(predictions)} and {len(unit_features)}."
            )
        if self._requested.keys() != set(requests):
            raise InputError("requests must be those of the last call of request_views or close.")
        transitions = []
        for view, prediction, feature in zip(requests, predictions, unit_features, strict=True):
            state = self._requested.pop(view)
            assert state.vote
            observation = Observation(
                view.frame_index, view.time, prediction, np.array(feature), _NO_SIGNATURE
            )
            state.vote.views.append((view, observation))
            transitions += self._update_vote(state, threshold)
        for state in dict.fromkeys(self._ending):
            if state.is_final:
                transitions += self._update_vote(state, threshold)
            if state.has_left and state.result and self._departures:
                transitions.append(state.create_departure())
        self._ending.clear()
        return transitions

    def close(self) -> list[ViewRequest]:
        """End all votes, at the end of the source or at a fault. Pass the result to `add_results`.

        The result includes the requests of `request_views` that have no results yet.
        If frames follow, an item that is at rest is checked again but not counted again.
        """
        for state in self._states.values():
            if self._finalize_vote(state, has_stopped=True):
                self._ending.append(state)
            elif state.result:
                state.reopen_vote()
        self._tracker.end_moving_tracks()
        self._states = {track: self._states[track] for track in self._tracker.tracks}
        self._frame_index = None
        return list(self._requested)

    def invalidate_labels(self) -> None:
        """Classify every item again, because the classes or the network have changed.

        Call it between frames, not between `request_views` and `add_results`.
        """
        for state in self._states.values():
            state.reopen_vote()
            state.is_outdated = state.result is not None

    def _is_candidate(self, state: ItemState) -> bool:
        """Return whether the track is neither noise, a part of another, nor outside the regions."""
        track = state.track
        return (
            track.hit_count >= self._tracker.min_hit_count
            and not (track.origin or (track.is_absorbed and not track.is_established))
            and (self._find_region is None or state.region is not None)
        )

    def _is_pending_item(self, state: ItemState) -> bool:
        if state.vote is None or not self._is_candidate(state):
            return False
        return state.track.whole_count > 0 or self._is_item(state.track, has_stopped=True)

    def _update_seen(
        self, state: ItemState, frame: np.ndarray, frame_index: int, time: float
    ) -> None:
        track, is_whole = state.track, state.track.is_whole
        state.last_seen = frame_index, time
        if self._find_region and not state.result:
            region = self._find_region(track.detection.box)
            state.region = state.region if region is None else region
        if is_whole and state.reference:
            state.change_count = state.change_count + 1 if state.has_changed_appearance() else 0
            if state.change_count >= self._tracker.min_hit_count:
                state.reopen_vote()
        elif is_whole and state.vote is None:
            # The item was decided from an earlier view, which may not show what is there now.
            state.reopen_vote()
        if state.vote is None:
            return
        box = round_box(track.detection.box)
        view = ViewRequest(track.track_id, frame, frame_index, time, box)
        if not state.result:
            stability = min(track.stable_count, self._window_size)
            quality = is_whole, not track.is_occluded, stability, compute_area(box)
            if state.fallback_view is None or quality > state.fallback_view[0]:
                state.fallback_view = quality, view
        is_stable = (
            track.stable_count >= self._tracker.min_hit_count
            or track.whole_count >= _UNSTABLE_WINDOWS * self._window_size
        )
        is_due = track.hit_count >= self._window_size and track.age >= state.next_view_age
        is_good_view = is_whole and is_stable and not state.change_count
        if is_good_view and is_due and self._is_candidate(state):
            state.reference = track.detection
            state.next_view_age = track.age + self._window_size
            self._requested[view] = state

    def _update_unseen(self, state: ItemState) -> None:
        track, min_count = state.track, self._tracker.min_hit_count
        if max(track.hidden_count, track.missed_count) >= min_count and state.vote is None:
            state.reopen_vote()
        if not track.is_in_view:
            if track.unseen_count >= min_count:
                self._end_stay(state)
        elif track.is_occluded and track.is_established:
            is_overdue = track.unseen_count >= _OCCLUDED_WINDOWS * self._window_size
            if is_overdue and self._finalize_vote(state, has_stopped=True):
                self._ending.append(state)

    def _end_stay(self, state: ItemState) -> None:
        if state.has_left:
            return
        if self._finalize_vote(state, has_stopped=False) or state.result:
            state.has_left = True
            self._ending.append(state)
        elif not state.track.is_in_view:
            state.fallback_view = None

    def _finalize_vote(self, state: ItemState, *, has_stopped: bool) -> bool:
        """End the vote of an uncounted item with the views it has. Return False for no item."""
        if state.result or state.vote is None or not self._is_candidate(state):
            return False
        if not state.vote.views and state not in self._requested.values():
            if state.fallback_view is None or not self._is_item(state.track, has_stopped):
                return False
            self._requested[state.fallback_view[1]] = state
        state.is_final = True
        return True

    def _is_item(self, track: BoxTrack, has_stopped: bool) -> bool:
        """Return whether a track with no classified view is an item, not a hand or clutter."""
        frame_size, min_count = self._tracker.frame_size, self._tracker.min_hit_count
        cut_edges = track.detection.cut_edges
        if track.whole_count >= min_count and (has_stopped or track.hit_count >= self._window_size):
            return True
        if has_stopped and track.belt_count >= _MIN_BELT_FRACTION * (track.hit_count - 1) > 0:
            return True
        for axis, travel in enumerate(track.detected_travel):
            # An arm that reaches in or withdraws stays attached to one border.
            trailing_edge, leading_edge = (axis, axis + 2) if travel > 0 else (axis + 2, axis)
            is_detached = not (cut_edges[trailing_edge] or track.first_cut_edges[leading_edge])
            has_crossed = abs(travel) >= _MIN_CROSSING_FRACTION * frame_size[axis]
            has_exited = not 0 < track.box[trailing_edge] < frame_size[axis]
            if is_detached and has_crossed and (has_stopped or has_exited):
                return True
        return False

    def _update_vote(self, state: ItemState, threshold: float) -> list[ItemTransition]:
        """End the vote of `state` if its views suffice, and return the resulting transitions."""
        vote, old_result, track = state.vote, state.result, state.track
        if vote is None or not vote.views:
            return []
        outcome = vote.compute_result(threshold)
        is_recheck = old_result is not None and not state.is_outdated
        is_confirmed = bool(is_recheck and outcome and state.is_same_item(outcome[1]))
        # It takes a full vote to overturn a result.
        is_complete = (is_confirmed or vote.is_full) if is_recheck else vote.is_complete(threshold)
        if not (is_complete or state.is_final):
            return []
        state.vote = state.fallback_view = None
        state.is_final = state.is_outdated = False
        state.result_color = track.detection.color
        has_split, state.split_count = state.split_count != track.split_count, track.split_count
        if is_confirmed:
            return []
        transitions = []
        # An item that moves in view cannot have been replaced, and a split adds no item here.
        is_replaceable = state.has_left or self._tracker.is_at_rest(track)
        is_replaced = is_recheck and is_replaceable and not has_split
        if old_result and (is_replaced or outcome is None):
            if not is_replaced and is_recheck:
                return []
            if self._departures and not state.has_left:
                transitions.append(state.create_departure())
            self._tracker.renew_track_id(track)
            state.result = old_result = None
            state.has_left = False
        if outcome is None:
            return transitions
        view, state.result = outcome
        event_type: TransitionType = "changed" if old_result else "arrived"
        if old_result is None or (not is_recheck and old_result.label != state.result.label):
            transitions.append(
                ItemTransition(
                    event_type, track.track_id, state.result, view.box, state.region, view
                )
            )
        return transitions
