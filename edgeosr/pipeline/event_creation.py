"""Creating events from the results of votes."""

import platform

from edgeosr.events.event import Event
from edgeosr.recognition.model import LoadedModel
from edgeosr.tracking.observations import Observation
from edgeosr.tracking.smoothing import TransitionType
from edgeosr.video.sources import Frame, Source


def create_event(
    event_type: TransitionType,
    result: Observation,
    source: Source,
    region_name: str,
    frame: Frame,
    model: LoadedModel,
    *,
    track_id: int | None = None,
    box: tuple[int, int, int, int] | None = None,
) -> Event:
    """Return the event for `result`, which `model` decided at `frame`."""
    prediction = result.prediction
    return Event(
        type=event_type,
        source=source.name,
        region=region_name,
        frame=result.frame_index,
        time=round(result.time, 3),
        decided_at=round(frame.time, 3),
        state=prediction.state,
        label=prediction.label,
        nearest=prediction.nearest,
        unknown_score=prediction.unknown_score,
        track_id=track_id,
        box=box,
        device=platform.node() or None,
        revision=model.revision_hash,
        threshold=model.decider.calibration.threshold,
    )
