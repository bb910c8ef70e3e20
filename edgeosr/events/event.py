"""The event that is emitted once for each item, and its JSON form."""

import json
import uuid
from dataclasses import dataclass, field

from edgeosr.key_tables import KeyTable
from edgeosr.openset.predictions import State
from edgeosr.tracking.smoothing import TransitionType


@dataclass(frozen=True)
class Event:
    """An item, or a change of state, in one region. docs/events.md describes all fields.

    Attributes:
        frame: The index of the item's most representative frame; `time` is its timestamp.
        decided_at: The timestamp of the frame that decided the vote.
        id: A UUID, with which a receiver can remove the duplicates that retries cause.
        track_id: The item's number in its source; None without a locator, and for a fault.
        box: The item's left, top, right and bottom in pixels of `frame`; None as `track_id`.
        device: The host name of the machine that runs the loop.
        revision: A hash that identifies the state of the bundle that decided.
        threshold: The score above which that state reports an item as unknown.
    """

    type: TransitionType
    source: str
    region: str
    frame: int
    time: float
    decided_at: float
    state: State
    label: str | None
    nearest: str | None
    unknown_score: float | None
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    track_id: int | None = None
    box: tuple[int, int, int, int] | None = None
    device: str | None = None
    revision: str | None = None
    threshold: float | None = None

    def to_json(self) -> str:
        return json.dumps(EVENT_KEYS.encode(self), allow_nan=False)


# `JsonLines` recognises its own files by the first key.
EVENT_KEYS = KeyTable(
    Event,
    type="type",
    source="source",
    region="region",
    frame="frame",
    time="time",
    decided_at="decided_at",
    state="state",
    label="label",
    nearest="nearest",
    unknown_score="unknown_score",
    id="id",
    track_id="track_id",
    box="box",
    device="device",
    revision="revision",
    threshold="threshold",
)
