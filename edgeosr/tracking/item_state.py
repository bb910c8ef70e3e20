"""What is known about the item of one track, and how a classified view changes it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from edgeosr.tracking.box_geometry import compute_area, round_box
from edgeosr.tracking.box_track import BoxTrack
from edgeosr.tracking.detections import Detection
from edgeosr.tracking.observations import Observation, compute_distance
from edgeosr.tracking.view_voting import ViewRequest, ViewVote

# Unit features with this squared distance show different items, even at the same position.
_OTHER_ITEM_FEATURE_DISTANCE = 0.4
# An item looks different if its mean colour moves by this BGR distance plus this fraction of its
# norm, which is more than vignetting and noise cause, or if its area changes by this factor.
_MIN_COLOR_CHANGE, _MIN_RELATIVE_COLOR_CHANGE = 20.0, 0.2
_MIN_AREA_CHANGE = 1.5

TransitionType = Literal["arrived", "changed", "left"]


@dataclass(frozen=True, eq=False)
class ItemTransition:
    """The content of one event.

    Attributes:
        observation: The item's prediction and feature, with the frame index and time of `box`.
        box: Left, top, right and bottom in the best view; for "left", in the last detection.
        region: The region for which the item counts; None if no regions are in use.
        view: The best view, whose frame gives the crop for the inbox; None for "left".
    """

    event_type: TransitionType
    track_id: int
    observation: Observation
    box: tuple[int, int, int, int]
    region: str | None
    view: ViewRequest | None = None


@dataclass(eq=False)
class ItemState:
    """The item of one track.

    Attributes:
        region: The region of its event, or until then the last one that it was in.
        vote: The open vote; None while `result` is valid.
        result: The outcome of the last vote; None before the first, or if that found no item.
        result_color: The mean colour of the item when its last vote ended.
        reference: The detection of the last view, with which later ones are compared.
        fallback_view: The best view so far, with its quality, until the first vote has ended.
        last_seen: The frame index and time of the last detection.
        next_view_age: The track's age from which another view may be requested.
        change_count: The consecutive whole detections that differ from `reference`.
        split_count: That of the track when the last vote ended.
        is_outdated: True from a change of the classes until the next vote has ended.
        is_final: True if the open vote ends with the views that have been requested.
        has_left: True once the track has been out of view or missing for long enough.
    """

    track: BoxTrack
    region: str | None = None
    vote: ViewVote | None = field(default_factory=ViewVote)
    result: Observation | None = None
    result_color: Sequence[float] = ()
    reference: Detection | None = None
    fallback_view: tuple[tuple[float, ...], ViewRequest] | None = None
    last_seen: tuple[int, float] = (0, 0.0)
    next_view_age: int = 0
    change_count: int = 0
    split_count: int = 0
    is_outdated: bool = False
    is_final: bool = False
    has_left: bool = False

    def reopen_vote(self) -> None:
        """Discard the views of any open vote, and withhold the label until a new vote has ended."""
        self.vote, self.reference = ViewVote(), None
        self.next_view_age = self.change_count = 0

    def has_changed_appearance(self) -> bool:
        """Return whether the last detection differs from `reference` in colour or size."""
        old, new = self.reference, self.track.detection
        if old is None:
            return False
        area_ratio = compute_area(new.box) / compute_area(old.box)
        is_same_size = 1 / _MIN_AREA_CHANGE < area_ratio < _MIN_AREA_CHANGE
        return not (is_same_size and _have_same_color(old.color, new.color))

    def is_same_item(self, observation: Observation) -> bool:
        """Return whether `observation` confirms `result`, by its feature, class or colour."""
        assert self.result
        if (
            compute_distance(self.result.feature, observation.feature)
            < _OTHER_ITEM_FEATURE_DISTANCE
        ):
            return True
        if self.result.label != observation.label:
            return False
        # The features of an unknown item vary too much with its pose to show that it is another.
        color = self.track.detection.color
        return observation.label is not None or _have_same_color(self.result_color, color)

    def create_departure(self) -> ItemTransition:
        assert self.result
        frame_index, time = self.last_seen
        observation = replace(self.result, frame_index=frame_index, time=time)
        box = round_box(self.track.detection.box)
        return ItemTransition("left", self.track.track_id, observation, box, self.region)


def _have_same_color(old: Sequence[float], new: Sequence[float]) -> bool:
    return math.dist(old, new) <= _MIN_COLOR_CHANGE + _MIN_RELATIVE_COLOR_CHANGE * math.hypot(*old)
