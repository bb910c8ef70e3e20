"""State shared between the camera thread, which only adds scenes, and the request handlers."""

import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from edgeosr.errors import InputError
from edgeosr.events.outputs import Output
from edgeosr.imaging.frame_selection import FrameAccumulator, add_region_frames, get_selected_frames
from edgeosr.imaging.regions import Region
from edgeosr.pipeline.discovery import Discovery
from edgeosr.pipeline.scenes import Scene
from edgeosr.pipeline.statistics import RunStatistics
from edgeosr.recognition.recognizer import Recognizer
from edgeosr.video.sources import Source

_STALL_TIMEOUT_SECONDS = 5
_POLL_SECONDS = 0.02
# If selecting is slower than the camera loop, the oldest queued frames are skipped.
_MAX_QUEUED_FRAMES = 16
# A tap refers to one of the last frames that were sent to a page.
_MAX_DISPLAYED_SCENES = 4


class ConsoleState:
    """The newest scene of each source, and the service's statistics."""

    def __init__(
        self,
        recognizer: Recognizer,
        sources: Sequence[Source],
        statistics: RunStatistics,
        outputs: Sequence[Output],
        discovery: Discovery | None,
    ) -> None:
        self.recognizer, self.outputs, self.discovery = recognizer, outputs, discovery
        self.sources = {source.name: source for source in sources}
        self.has_ended, self.closed = False, threading.Event()
        self._scenes: dict[Source, tuple[Scene, float]] = {}
        self.statistics = statistics
        self._scene_queues: dict[object, tuple[Source, deque[Scene]]] = {}
        self._displayed_scenes: deque[Scene] = deque(maxlen=_MAX_DISPLAYED_SCENES)
        self._lock = threading.Lock()

    def add_scene(self, scene: Scene) -> None:
        """Store `scene` as its source's latest, and queue it for active collections."""
        with self._lock:
            if scene.decisions:
                self._scenes[scene.source] = scene, time.monotonic()
                for source, scene_queue in self._scene_queues.values():
                    if source is scene.source and scene.frame.pixels is not None:
                        scene_queue.append(scene)

    def get_source(self, name: str | None) -> Source:
        """Return the source called `name`, or the first source if `name` is None."""
        if name is not None and name not in self.sources:
            raise InputError(f"There is no source {name!r}. Choose {', '.join(self.sources)}.")
        return self.sources[next(iter(self.sources)) if name is None else name]

    def get_scene(self, source: Source) -> Scene | None:
        return self._scenes.get(source, (None,))[0]

    def display_scene(self, source: Source) -> Scene | None:
        """Return the latest scene of `source`, and retain it if it has items that may be tapped."""
        with self._lock:
            scene = self.get_scene(source)
            if scene and any(decision.items for decision in scene.decisions):
                self._displayed_scenes.append(scene)
        return scene

    def get_displayed_scenes(self, source: Source) -> list[Scene]:
        """Return the scenes of `source` that `display_scene` has retained, oldest first."""
        with self._lock:
            return [scene for scene in self._displayed_scenes if scene.source is source]

    def get_condition(self, source: Source) -> str:
        """Return "live", "starting", "ended", or "fault" if frames are missing or stale."""
        if source not in self._scenes:
            return "starting"
        scene, received_at = self._scenes[source]
        is_stale = time.monotonic() - received_at > _STALL_TIMEOUT_SECONDS
        if self.has_ended or (is_stale and not source.is_live):
            return "ended"
        all_regions_faulted = all(decision.raw.state == "fault" for decision in scene.decisions)
        return "fault" if is_stale or all_regions_faulted else "live"

    def collect_frames(
        self, source: Source, selectors: Mapping[Region, FrameAccumulator], seconds: float
    ) -> list[np.ndarray]:
        """Feed the frames of `source` to `selectors` for `seconds`, and return the selection.

        Raises:
            InputError: The source is faulted, the console closed, or no frame was selected.
        """
        for scene in self.iterate_scenes(source, seconds):
            assert scene.frame.pixels is not None
            add_region_frames(selectors, scene.frame.pixels)
        if frames := get_selected_frames(selectors):
            return frames
        raise InputError("Nothing usable was in view. Check the light and the region.")

    def iterate_scenes(self, source: Source, seconds: float) -> Iterator[Scene]:
        """Yield the latest scene of `source` and those of the next `seconds`, if they have pixels.

        Raises:
            InputError: The source is faulted, or the console closed.
        """
        if self.get_condition(source) == "fault":
            raise InputError(f"{source.name} delivers no frames. Check the camera.")
        scene_queue: deque[Scene] = deque(maxlen=_MAX_QUEUED_FRAMES)
        queue_key, deadline = object(), time.monotonic() + seconds
        with self._lock:
            first_scene = self.get_scene(source)
            self._scene_queues[queue_key] = source, scene_queue
        try:
            if first_scene and first_scene.frame.pixels is not None:
                # The frame in view at the request identifies the item, so it is never skipped.
                yield first_scene
            while time.monotonic() < deadline and not self.closed.is_set():
                if scene_queue:
                    yield scene_queue.popleft()
                else:
                    self.closed.wait(_POLL_SECONDS)
        finally:
            with self._lock:
                del self._scene_queues[queue_key]
        yield from scene_queue
        if self.closed.is_set():
            raise InputError("The camera loop is stopping. Nothing was changed.")
