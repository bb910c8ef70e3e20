"""Temporal voting: from a track's per-frame predictions to one event for each item.

A partly visible item scores as unknown or as another class, and a static one near the threshold
flickers. So a vote counts once the item is at rest or clearly recognised, and its result is
replaced only after the image has changed. Distances are squared, between unit vectors.
"""

import math
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from edgeosr.errors import InputError
from edgeosr.openset.predictions import FAULT, Prediction
from edgeosr.tracking.motion import measure_unchanged_fraction
from edgeosr.tracking.observations import (
    Observation,
    aggregate_observations,
    compute_distance,
    compute_steps,
)
from edgeosr.tracking.rest import DISPLACEMENT_DISTANCE, SLOW_ENTRY_WINDOWS, RestDetector

# Features within this many frame-to-frame steps of each other show the same image.
_NOISE_RADIUS_IN_STEPS = 3.0
# The level of sensor noise. A compressed stream repeats a static scene until its key frame.
_MIN_FEATURE_STEP = 0.003
# Features this far apart show different items, even at the same position.
_OTHER_ITEM_FEATURE_DISTANCE = 0.4
# Signatures closer than this show the same outline at the same position.
_SAME_POSITION_DISTANCE = 0.05
# An image that returns unchanged was only covered, unless a frame kept less of it than this.
_MAX_UNCHANGED_FRACTION = 0.15
# Scores below this fraction of the threshold identify an item even while it moves.
_CONFIDENT_SCORE_RATIO = 0.5
_MAJORITY_FRACTION = 0.8
_TIMEOUT_WINDOWS = 18
_MAX_WINDOW_SIZE = 100


@dataclass(frozen=True)
class Steadiness:
    """How much evidence an event takes.

    Attributes:
        frames: The size of the voting window. With 1, every change of prediction is an event.
        gap: The number of empty frames that end an item. By default two fifths of `frames`.
        departures: True also emits an event when an item leaves.
        every_frame: True runs the network even while the scene is static and decided.
    """

    frames: int = 5
    gap: int | None = None
    departures: bool = False
    every_frame: bool = False

    def __post_init__(self) -> None:
        for name, value in (("frames", self.frames), ("gap", self.gap_frames)):
            if not 1 <= value <= _MAX_WINDOW_SIZE:
                raise InputError(f"{name} must be from 1 to {_MAX_WINDOW_SIZE}; got {value}.")

    @property
    def gap_frames(self) -> int:
        return math.ceil(0.4 * self.frames) if self.gap is None else self.gap

    @property
    def min_item_frames(self) -> int:
        """The number of frames for which an item must be visible to count."""
        return math.ceil(0.6 * self.frames)


TransitionType = Literal["arrived", "changed", "left", "fault", "recovered"]
Transition = tuple[TransitionType, Observation]


@dataclass
class _Item:
    """The item whose event was emitted last.

    Attributes:
        feature: The mean feature of its vote; None after the network was replaced.
        noise_radius: The feature distance within which a frame shows the same image.
        has_rested: False while it has only been seen in motion.
        has_left: True once a frame since its vote did not show it.
        has_vanished: True once such a frame showed no part of it in place.
        mismatched_frames: The latest frames with another label or, after a rest, another image.
        is_outdated: True from a change of the classes until its label is confirmed.
    """

    prediction: Prediction
    feature: np.ndarray | None
    signature: np.ndarray
    noise_radius: float
    has_rested: bool
    has_left: bool = False
    has_vanished: bool = False
    mismatched_frames: int = 0
    is_outdated: bool = False

    def measure_distance(self, feature: np.ndarray) -> float:
        return 0.0 if self.feature is None else compute_distance(self.feature, feature)


class PredictionSmoother:
    """Votes on the observations of one track.

    Args:
        reported_labels: Labels (None for unknown) that an overlapping track has reported. An item
            with such a label that has not moved since the first observation emits no event.

    Attributes:
        prediction: The last frame's own prediction, or the item's if the image is unchanged.
        is_pending: True if the last frame shows an item whose vote is open.
        unknown_frames: For how many frames an unknown item has stayed since its event.
    """

    def __init__(self, steadiness: Steadiness, reported_labels: Iterable[str | None] = ()) -> None:
        self.prediction, self.is_pending, self.unknown_frames = FAULT, False, 0
        self._steadiness, self._inherited_labels = steadiness, set(reported_labels)
        self._item: _Item | None = None
        self._votes: deque[Observation] = deque(maxlen=_TIMEOUT_WINDOWS * steadiness.frames)
        self._window: deque[Observation] = deque(maxlen=steadiness.frames)
        self._rest_detector = RestDetector(steadiness.frames)
        self._empty_frames = self._fault_frames = 0

    @property
    def is_decided(self) -> bool:
        """True if no vote is open, so that repeating the last frame would change nothing."""
        return not self._votes

    @property
    def reported_labels(self) -> set[str | None]:
        """The label of the item in view, if its event has been emitted."""
        item = self._item
        return {item.prediction.label} if item and not item.has_left else self._inherited_labels

    def add_observation(self, observation: Observation, threshold: float) -> list[Transition]:
        """Process the next frame, and return the transitions that it causes."""
        raw = observation.prediction
        transitions = self._update_fault_state(observation, threshold)
        if raw.state != "fault":
            self._rest_detector.add_signature(observation.signature)
            self._empty_frames = self._empty_frames + 1 if raw.state == "empty" else 0
            if raw.state != "empty":
                transitions += self._add_vote(observation, threshold)
            elif self._empty_frames >= self._steadiness.gap_frames:
                transitions += self._end_item(observation, threshold)
        self._update_prediction(observation)
        is_staying = self._item and not transitions and self.prediction.state == "unknown"
        self.unknown_frames = self.unknown_frames + 1 if is_staying else 0
        return transitions

    def close_vote(self, threshold: float) -> list[Transition]:
        """Decide an undecided item from the frames so far, because no more will follow."""
        frame_count, votes = self._steadiness.min_item_frames, list(self._votes)
        if len(votes) < frame_count:
            return []
        for count in range(min(len(votes), self._steadiness.frames), frame_count - 1, -1):
            if self._rest_detector.has_stopped(count):
                return self._decide_at_rest(votes[-count:], threshold)
        if self._item is None:
            return self._report_item(votes, threshold, has_rested=False)
        # An item that is leaving also scores as unknown, so that label needs more frames.
        if votes[-1].label is None:
            frame_count = SLOW_ENTRY_WINDOWS * self._steadiness.frames
        voters = votes[-frame_count:]
        if self._is_new_unanimous_label(frame_count) and self._is_other_item(
            voters[0].label, voters
        ):
            return self._report_item(voters, threshold, has_rested=False)
        return []

    def invalidate_labels(self, *, has_new_network: bool) -> None:
        """Allow the same image to get another label, because the classes have changed."""
        if self._item:
            self._item.is_outdated = True
        if has_new_network:
            self._reset_votes()
            if self._item:
                self._item.feature = None

    def _update_fault_state(self, observation: Observation, threshold: float) -> list[Transition]:
        min_frames = self._steadiness.min_item_frames
        was_faulted = self._fault_frames >= min_frames
        if observation.prediction.state != "fault":
            self._fault_frames = 0
            return [("recovered", observation)] if was_faulted else []
        # A missing frame is a fault at once; one black frame may be a passing shadow.
        self._fault_frames += 1 if observation.feature.size else min_frames
        if was_faulted or self._fault_frames < min_frames:
            return []
        transitions = self.close_vote(threshold)
        self._reset_votes()
        if self._item:
            # Its last position tells whether it is still there after the fault.
            self._item.has_rested = True
        return [*transitions, ("fault", observation)]

    def _end_item(self, empty: Observation, threshold: float) -> list[Transition]:
        transitions = []
        if self._item is None and len(self._votes) >= self._steadiness.min_item_frames:
            transitions = self._report_item(self._votes, threshold, has_rested=False)
        if self._item and self._steadiness.departures:
            transitions.append(("left", replace(empty, prediction=self._item.prediction)))
        self._item, self._inherited_labels = None, set()
        self._reset_votes()
        return transitions

    def _reset_votes(self) -> None:
        self._votes.clear()
        self._window.clear()

    def _add_vote(self, observation: Observation, threshold: float) -> list[Transition]:
        window_size, item = self._steadiness.frames, self._item
        if window_size == 1:
            if item and item.prediction.label == observation.label:
                return []
            return self._report_item([observation], threshold, has_rested=False)
        self._window.append(observation)
        if item and self._follow_item(item, observation) and not self._votes:
            return []
        self._votes.append(observation)
        if len(self._window) < window_size:
            return []
        votes, window, detector = list(self._votes), list(self._window), self._rest_detector
        long_size = SLOW_ENTRY_WINDOWS * window_size
        if detector.has_stopped(window_size) or detector.is_stationary(long_size):
            return self._decide_at_rest(window, threshold)
        [(label, vote_count)] = Counter(vote.label for vote in window).most_common(1)
        has_majority = vote_count >= math.ceil(_MAJORITY_FRACTION * window_size)
        # Every item scores as unknown while it enters or leaves, so that label waits for a rest.
        if has_majority and label is not None and self._is_other_item(label, window):
            is_confident = all(vote.score <= _CONFIDENT_SCORE_RATIO * threshold for vote in window)
            is_slow = detector.is_stationary(window_size)
            if is_confident or is_slow or self._is_new_unanimous_label(long_size):
                voters = [vote for vote in window if vote.label == label]
                return self._report_item(voters, threshold, has_rested=False)
        is_overdue = len(votes) == self._votes.maxlen and not _is_drifting(votes)
        if is_overdue and (item is None or self._is_new_unanimous_label(len(votes))):
            return self._report_item(votes, threshold, has_rested=False)
        return []

    def _follow_item(self, item: _Item, observation: Observation) -> bool:
        """Update `item` with a frame. Return True if the frame needs no vote."""
        has_same_label = observation.label == item.prediction.label
        if not item.has_rested:
            item.mismatched_frames = 0 if has_same_label else item.mismatched_frames + 1
            if item.mismatched_frames >= self._steadiness.frames:
                item.has_left = item.has_vanished = True
            if has_same_label:
                item.signature, item.feature = observation.signature, observation.feature
            return False
        distance = compute_distance(item.signature, observation.signature)
        if not item.has_vanished and self._rest_detector.is_displaced(item.signature):
            item.has_left, item.mismatched_frames = True, item.mismatched_frames + 1
            fraction = measure_unchanged_fraction(item.signature, observation.signature)
            if fraction < _MAX_UNCHANGED_FRACTION:
                # The edge of a passing shadow changes every block too, but briefly and less.
                is_sustained = item.mismatched_frames >= self._steadiness.min_item_frames
                item.has_vanished = is_sustained or distance >= DISPLACEMENT_DISTANCE
        if distance <= _SAME_POSITION_DISTANCE and not item.has_vanished:
            item.has_left, item.mismatched_frames = False, 0
        is_unchanged = distance <= _SAME_POSITION_DISTANCE and not item.has_left
        return has_same_label and is_unchanged and not item.is_outdated

    def _decide_at_rest(self, window: list[Observation], threshold: float) -> list[Transition]:
        item = self._item
        if item is None or item.has_left:
            return self._report_item(window, threshold, has_rested=True)
        candidate = _summarize_item(window, threshold, has_rested=True)
        feature_distance = item.measure_distance(np.mean([v.feature for v in window], axis=0))
        has_moved = compute_distance(item.signature, candidate.signature) > _SAME_POSITION_DISTANCE
        noise_radius = max(item.noise_radius, candidate.noise_radius)
        if candidate.prediction.label == item.prediction.label:
            min_distance = max(_OTHER_ITEM_FEATURE_DISTANCE, noise_radius)
            if item.has_rested and has_moved and feature_distance >= min_distance:
                return self._report_item(window, threshold, has_rested=True)
            self._item = candidate
            self._votes.clear()
            return []
        is_overdue = self._is_new_unanimous_label(_TIMEOUT_WINDOWS * len(window))
        if feature_distance > noise_radius or item.is_outdated or is_overdue:
            return self._report_item(window, threshold, has_rested=True)
        return []

    def _is_other_item(self, label: str | None, window: list[Observation]) -> bool:
        """Return False for the last item's label, and for its image flickering to `label`."""
        if (item := self._item) is None:
            return True
        distance = item.measure_distance(np.mean([vote.feature for vote in window], axis=0))
        has_changed = item.has_left or item.is_outdated or distance > item.noise_radius
        return has_changed and label != item.prediction.label

    def _is_new_unanimous_label(self, frame_count: int) -> bool:
        labels = {vote.label for vote in list(self._votes)[-frame_count:]}
        is_new = self._item is None or self._item.prediction.label not in labels
        return len(self._votes) >= frame_count and len(labels) == 1 and is_new

    def _report_item(
        self, voters: Sequence[Observation], threshold: float, *, has_rested: bool
    ) -> list[Transition]:
        previous_item, result = self._item, aggregate_observations(voters, threshold)
        self._item = _summarize_item(voters, threshold, has_rested=has_rested)
        first_signature = (self._votes or voters)[0].signature
        has_moved = self._rest_detector.is_displaced(first_signature)
        is_repeat = result.label in self._inherited_labels and not has_moved
        self._inherited_labels = set()
        self._votes.clear()
        return [] if is_repeat else [("changed" if previous_item else "arrived", result)]

    def _update_prediction(self, observation: Observation) -> None:
        raw, item = observation.prediction, self._item
        self.prediction = raw
        shows_item = raw.state in ("known", "unknown")
        if item and shows_item and raw.label != item.prediction.label:
            is_same_image = (
                not (item.has_left or item.is_outdated)
                and item.prediction.label in (None, raw.nearest)
                and item.measure_distance(observation.feature) <= item.noise_radius
                and compute_distance(item.signature, observation.signature)
                <= _SAME_POSITION_DISTANCE
            )
            if is_same_image:
                held = item.prediction
                self.prediction = replace(raw, state=held.state, label=held.label)
        self.is_pending = shows_item and not (
            item and item.prediction.label == self.prediction.label
        )


def _summarize_item(voters: Sequence[Observation], threshold: float, *, has_rested: bool) -> _Item:
    features = [voter.feature for voter in voters]
    step = float(np.median(compute_steps(features))) if len(features) > 1 else 0.0
    return _Item(
        prediction=aggregate_observations(voters, threshold).prediction,
        feature=np.mean(features, axis=0),
        signature=voters[-1].signature,
        noise_radius=_NOISE_RADIUS_IN_STEPS * max(step, _MIN_FEATURE_STEP),
        has_rested=has_rested,
    )


def _is_drifting(observations: Sequence[Observation]) -> bool:
    """Return True if the features move in one direction, as opposed to back and forth."""
    features = [observation.feature for observation in observations]
    first, middle, last = (np.mean(part, axis=0) for part in np.array_split(features, 3))
    longest_step = max(
        *compute_steps([first, middle, last]), np.median(compute_steps(features)), _MIN_FEATURE_STEP
    )
    return compute_distance(first, last) > longest_step
