"""The counters of a running service, which the summary and the console both read."""

import threading
import time
from collections import Counter, deque

from edgeosr.events.event import Event
from edgeosr.events.totals import ItemTotals
from edgeosr.pipeline.scenes import Decision, Scene

_BUCKET_SECONDS = 10
_MAX_BUCKETS = 360
_MAX_RECENT_EVENTS = 30
UNKNOWN_RATE_WINDOW = 600


class RunStatistics:
    """Counts frames, decisions and events. One thread adds scenes, and any thread may read.

    Attributes:
        frame_count: The number of frames processed, over all sources.
        event_count: The number of events emitted.
        has_locator: True once a frame has been processed with a locator.
    """

    def __init__(self) -> None:
        self.frame_count = self.event_count = 0
        self.has_locator = False
        self._totals = ItemTotals()
        self._state_counts: Counter[str] = Counter()
        self._buckets: deque[tuple[int, Counter[str]]] = deque(maxlen=_MAX_BUCKETS)
        self._recent_events: deque[Event] = deque(maxlen=_MAX_RECENT_EVENTS)
        self._unknown_flags: deque[bool] = deque(maxlen=UNKNOWN_RATE_WINDOW)
        self._start_time = self._last_scene_time = time.perf_counter()
        self._lock = threading.Lock()

    @property
    def fps(self) -> float:
        """The mean frame rate from `restart_clock`, or construction, to the last scene."""
        return self.frame_count and self.frame_count / (self._last_scene_time - self._start_time)

    def restart_clock(self) -> None:
        """Exclude the time so far, such as start-up, from `fps`."""
        self._start_time = self._last_scene_time = time.perf_counter()

    def add_scene(self, scene: Scene) -> None:
        states = list(map(_get_state, scene.decisions))
        has_locator = any(decision.has_locator for decision in scene.decisions)
        # A located item counts once, however long it stays in view.
        item_states = (
            [event.state for event in scene.events if event.type == "arrived"]
            if has_locator
            else states
        )
        bucket_time = int(time.time()) // _BUCKET_SECONDS * _BUCKET_SECONDS
        with self._lock:
            self._last_scene_time = time.perf_counter()
            self.frame_count += bool(scene.decisions)
            self.event_count += len(scene.events)
            self._recent_events.extend(scene.events)
            self.has_locator |= has_locator
            self._totals.add_events(scene.events)
            self._state_counts.update(states)
            if not self._buckets or self._buckets[-1][0] != bucket_time:
                self._buckets.append((bucket_time, Counter()))
            self._buckets[-1][1].update(item_states)
            self._unknown_flags.extend(
                state == "unknown" for state in item_states if state in ("known", "unknown")
            )

    def get_state_counts(self) -> Counter[str]:
        """Return the number of decisions in each state since the start."""
        with self._lock:
            return self._state_counts.copy()

    def get_totals(self) -> Counter[str | None]:
        """Return the number of items of each class since the start; None is for unknown items."""
        with self._lock:
            return self._totals.counts

    def get_buckets(self) -> list[tuple[int, Counter[str]]]:
        """Return the Unix start time and the state counts of the last 360 ten-second buckets."""
        with self._lock:
            return [(start_time, counts.copy()) for start_time, counts in self._buckets]

    def get_recent_events(self) -> list[Event]:
        """Return the last 30 events, newest first."""
        with self._lock:
            return list(reversed(self._recent_events))

    def count_recent_unknowns(self) -> tuple[int, int]:
        """Return the unknown and total counts of the last `UNKNOWN_RATE_WINDOW` item decisions."""
        with self._lock:
            return sum(self._unknown_flags), len(self._unknown_flags)


def _get_state(decision: Decision) -> str:
    """Return the state of `decision`, or "pending" if its largest item has no result yet."""
    return "pending" if decision.has_locator and decision.is_pending else decision.prediction.state
