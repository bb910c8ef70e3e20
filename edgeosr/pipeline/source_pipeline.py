"""The state of one source in the camera loop: its stages, frame rate and last frame."""

import time
from collections import deque
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING

from edgeosr.events.event import Event
from edgeosr.pipeline.discovery import Discovery
from edgeosr.pipeline.scenes import Decision, Scene
from edgeosr.pipeline.stages import RegionStages
from edgeosr.recognition.locating import Locator
from edgeosr.tracking.smoothing import Steadiness
from edgeosr.video.sources import Frame, Source

if TYPE_CHECKING:
    from edgeosr.pipeline.item_stages import ItemStages

_FPS_WINDOW_FRAMES = 30


class SourcePipeline:
    """Creates the scenes of one source, and switches between fixed regions and located items.

    Attributes:
        region_stages: The stages that are in use while there is no locator.
    """

    def __init__(
        self,
        source: Source,
        steadiness: Steadiness,
        discovery: Discovery | None,
        locator: Locator | None,
    ) -> None:
        self._source, self._steadiness = source, steadiness
        self._discovery, self._locator = discovery, locator
        self.region_stages = RegionStages(source, steadiness, discovery)
        self._has_locator = False
        self._frame_times = deque([time.perf_counter()], maxlen=_FPS_WINDOW_FRAMES)
        self._last_frame: Frame | None = None
        self._pending_events: list[Event] = []

    @cached_property
    def item_stages(self) -> "ItemStages":
        """The stages that are in use with a locator."""
        # Imported here, so that the tracker does not slow the start-up of other bundles.
        from edgeosr.pipeline.item_stages import ItemStages

        return ItemStages(self._source, self._steadiness, self._discovery, self._locator)

    def select_stages(self, *, has_locator: bool) -> None:
        """Switch stages if necessary. The next scene has the last events of the previous ones."""
        if has_locator != self._has_locator:
            self._pending_events = self._collect_last_events()
            self._has_locator = has_locator
            self.region_stages = RegionStages(self._source, self._steadiness, self._discovery)

    def create_scene(
        self, frame: Frame, decisions: Iterable[Decision], events: Iterable[Event]
    ) -> Scene:
        """Return the scene of the next `frame`, given the results of the stages."""
        all_events = (*self._pending_events, *events)
        self._last_frame, self._pending_events = frame, []
        return Scene(self._source, frame, tuple(decisions), all_events, self._measure_fps())

    def close_votes(self) -> Scene | None:
        """Return a scene with the events of the items that are still undecided, if any are."""
        events, self._pending_events = self._collect_last_events(), []
        if not (events and self._last_frame):
            return None
        return Scene(self._source, self._last_frame, (), tuple(events), 0.0)

    def _collect_last_events(self) -> list[Event]:
        if self._last_frame is None:
            return []
        stages = self.item_stages if self._has_locator else self.region_stages
        return self._pending_events + stages.close_votes(self._last_frame)

    def _measure_fps(self) -> float:
        self._frame_times.append(time.perf_counter())
        return (len(self._frame_times) - 1) / (self._frame_times[-1] - self._frame_times[0])
