"""Unknown events of a region whose empty scene has not been learned."""

from collections import deque

import numpy as np

from edgeosr.openset.background import Background, compute_nearest_distances
from edgeosr.progress import log
from edgeosr.tracking.observations import Observation
from edgeosr.tracking.smoothing import Transition

# Within this many radii of the empty state, an unknown item may be the region's own background.
_MIN_ITEM_DISTANCE_IN_RADII = 2.0
_MAX_WITHHELD_EVENTS = 1000


class BackgroundGate:
    """Withholds unknown events until the region has been seen empty.

    The background of such a region scores as an unknown item. An empty frame proves that the
    stored empty state covers the region; the events that lie well outside it are then released.

    Attributes:
        needs_background: True if an event is or may be withheld, so the operator must act.
    """

    def __init__(self, source_name: str, region_name: str) -> None:
        self.needs_background = True
        self._names = region_name, source_name
        self._withheld: deque[Transition] = deque(maxlen=_MAX_WITHHELD_EVENTS)
        self._was_empty = self._is_distinct_item = self._has_warned = False

    def filter_transitions(
        self, transitions: list[Transition], observation: Observation, background: Background
    ) -> list[Transition]:
        """Return the transitions that may be emitted at the frame of `observation`."""
        if observation.prediction.state == "empty" and not self._was_empty:
            self._was_empty, self.needs_background = True, False
        passed = []
        for event_type, result in transitions:
            if event_type == "recovered" or result.prediction.state != "unknown":
                passed.append((event_type, result))
                continue
            if event_type != "left":
                self._is_distinct_item = _is_distinct(result.feature, background)
            if self._is_distinct_item:
                self._withheld.append((event_type, result))
            if not (self._is_distinct_item and self._was_empty):
                self._request_background()
        if self._was_empty and self._withheld:
            passed, self._withheld = [*self._withheld, *passed], deque(maxlen=_MAX_WITHHELD_EVENTS)
        return passed

    def _request_background(self) -> None:
        self.needs_background = True
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "The empty scene was not learned for region %r of %s, so its unknown events are "
                "withheld. Clear the view, then run `edgeosr empty learn` with the same source "
                "and regions, or learn the empty scene in the console.",
                *self._names,
            )


def _is_distinct(feature: np.ndarray, background: Background) -> bool:
    [distance] = compute_nearest_distances(feature[None], background.reference_vectors)
    return bool(distance > _MIN_ITEM_DISTANCE_IN_RADII * background.radius)
