"""The queue, thread, retries and counters between the camera loop and a transport."""

import math
import threading
import time
from collections import deque
from typing import TypeVar

from edgeosr.errors import get_first_line
from edgeosr.events.event import Event
from edgeosr.events.outputs.transport import RetryableError, Transport
from edgeosr.progress import format_count, log

MAX_QUEUED_EVENTS = 1000

_MIN_RETRY_SECONDS, _MAX_RETRY_SECONDS = 0.25, 10.0
_CLOSE_TIMEOUT_SECONDS = 5.0
_DROP_WARNING_INTERVAL_SECONDS = 60.0

Self = TypeVar("Self", bound="Output")


class Output:
    """A context manager that sends events in order, and retries with exponential backoff.

    Attributes:
        name: Identifies the receiver. It contains no credentials.
        sent: The number of events that the receiver accepted.
        dropped: The number of events that were rejected, evicted from the full queue, or still
            queued when the output closed.
        problem: The cause of the last failure; None after a success.
    """

    def __init__(self, transport: Transport) -> None:
        self.name, self.sent, self.dropped = transport.name, 0, 0
        self.problem: str | None = None
        self._transport = transport
        self._queue: deque[Event] = deque()
        self._event_in_flight: Event | None = None
        self._state_changed = threading.Condition()
        self._closed = threading.Event()
        self._last_drop_warning_time = -math.inf
        transport.start(self._report_problem)
        threading.Thread(target=self._dispatch_events, daemon=True).start()

    @property
    def waiting(self) -> int:
        """The number of events that are queued or in flight."""
        return len(self._queue) + (self._event_in_flight is not None)

    def emit(self, event: Event) -> None:
        """Queue `event` without blocking."""
        self._transport.raise_if_terminated()
        with self._state_changed:
            self._queue.append(event)
            if len(self._queue) > MAX_QUEUED_EVENTS:
                self._queue.popleft()
                self._count_drop("its queue is full")
            self._state_changed.notify_all()

    def close(self) -> None:
        """Wait up to five seconds for the queue to drain, and log the number of drops."""
        with self._state_changed:
            if self._closed.is_set():
                return
            self._state_changed.wait_for(lambda: not self.waiting, _CLOSE_TIMEOUT_SECONDS)
            self._closed.set()
            self.dropped += self.waiting
            self._queue.clear()
            self._event_in_flight = None
            self._state_changed.notify_all()
        self._transport.close()
        if self.dropped:
            sent_events = format_count(self.sent, "event")
            log.warning("%s accepted %s; %d dropped.", self.name, sent_events, self.dropped)

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _report_problem(self, problem: str | None) -> None:
        """Set `problem`, and log it if it has changed."""
        if problem != self.problem and not self._closed.is_set():
            log.warning("%s: %s.", self.name, problem or "recovered")
        self.problem = problem

    def _count_drop(self, cause: str) -> None:
        self.dropped += 1
        if time.monotonic() - self._last_drop_warning_time >= _DROP_WARNING_INTERVAL_SECONDS:
            self._last_drop_warning_time = time.monotonic()
            dropped_events = format_count(self.dropped, "event")
            log.warning("%s: %s dropped so far; %s.", self.name, dropped_events, cause)

    def _dispatch_events(self) -> None:
        while True:
            with self._state_changed:
                self._state_changed.wait_for(lambda: self._queue or self._closed.is_set())
                if self._closed.is_set():
                    return
                event = self._event_in_flight = self._queue.popleft()
            drop_cause = self._send_with_retries(event)
            with self._state_changed:
                if self._closed.is_set():
                    return
                if drop_cause:
                    self._count_drop(drop_cause)
                else:
                    self.sent += 1
                self._event_in_flight = None
                self._state_changed.notify_all()

    def _send_with_retries(self, event: Event) -> str | None:
        """Return None once `event` is sent, or the cause if it must be dropped."""
        delay = _MIN_RETRY_SECONDS
        while True:
            try:
                self._transport.send(event)
            except RetryableError as error:
                self._report_problem(str(error))
            except Exception as error:
                self.problem = get_first_line(error) or type(error).__name__
                return self.problem
            else:
                self._report_problem(None)
                return None
            if self._closed.wait(delay):
                return self.problem
            delay = min(2 * delay, _MAX_RETRY_SECONDS)
