"""The interface that each kind of output implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from edgeosr.events.event import Event

ProblemReporter = Callable[[str | None], None]


class RetryableError(Exception):
    """The receiver may accept this event later. The message contains no credentials."""


class Transport(ABC):
    """Delivers one event at a time. `Output` adds the queue, the retries and the counters.

    Attributes:
        name: Identifies the receiver in messages. It contains no credentials.
    """

    name: str

    @abstractmethod
    def send(self, event: Event) -> None:
        """Block until the receiver has accepted `event`. Called on the dispatcher's thread.

        Raises:
            RetryableError: The call must be repeated. Any other exception drops the event.
        """

    def start(self, report_problem: ProblemReporter) -> None:  # noqa: B027
        """Start any background work, before the first `send`.

        Args:
            report_problem: Sets `Output.problem` from any thread; None clears it.
        """

    def raise_if_terminated(self) -> None:  # noqa: B027
        """Raise to stop the camera loop. Called on its thread before an event is queued."""

    def close(self) -> None:  # noqa: B027
        """Release all resources. A `send` may still be in progress."""
