"""What the camera loop yields for each frame."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from edgeosr.events.event import Event
from edgeosr.imaging.regions import Region
from edgeosr.key_tables import KeyTable
from edgeosr.openset.predictions import Prediction
from edgeosr.video.sources import Frame, Source

if TYPE_CHECKING:
    from edgeosr.tracking.item_voting import TrackedItem

PREDICTION_KEYS = KeyTable(
    Prediction, state="state", label="label", nearest="nearest", unknown_score="unknown_score"
)


def encode_item(box: Iterable[float], prediction: Prediction) -> dict[str, Any]:
    """Return one element of `items` in the JSON output."""
    return {"box": [round(float(edge)) for edge in box], **PREDICTION_KEYS.encode(prediction)}


@dataclass(frozen=True)
class Decision:
    """The result for one region of one frame.

    Attributes:
        prediction: `raw`, except that an unchanged image keeps the result of its vote. With a
            locator, that of the largest item, or "empty".
        raw: The prediction for this frame alone. With a locator, the same as `prediction`.
        is_pending: True if an item is in view and its vote is open; with a locator, the largest.
        needs_background: True if unknown events are withheld until the empty scene is learned.
        items: The located items in view that count for `region`, largest first.
        has_locator: False if the region is classified as a whole, so that `items` is always empty.
    """

    region: Region
    prediction: Prediction
    raw: Prediction
    is_pending: bool = False
    needs_background: bool = False
    items: tuple["TrackedItem", ...] = ()
    has_locator: bool = False


@dataclass(frozen=True)
class Scene:
    """One frame of one source, with its decisions and events.

    An item that is undecided when the loop ends gets its event in one more scene, which repeats
    the last frame and has no decisions.
    """

    source: Source
    frame: Frame
    decisions: tuple[Decision, ...]
    events: tuple[Event, ...]
    fps: float

    def to_json_records(self) -> list[dict[str, Any]]:
        """Return the line of `run --json` for each region."""
        timing = {"frame": self.frame.index, "time": round(self.frame.time, 3)}
        return [
            {"source": self.source.name, "region": decision.region.name, **timing}
            | PREDICTION_KEYS.encode(decision.prediction)
            | {"raw_state": decision.raw.state, "raw_label": decision.raw.label}
            | ({"items": _encode_tracked_items(decision.items)} if decision.has_locator else {})
            for decision in self.decisions
        ]


def _encode_tracked_items(items: Iterable["TrackedItem"]) -> list[dict[str, Any]]:
    return [encode_item(item.box, item.prediction) | {"track_id": item.track_id} for item in items]
