"""Signals that end a command."""

import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from edgeosr.video.sources import Source

_STOP_TIMEOUT_SECONDS = 5


def list_stop_signals() -> list[signal.Signals]:
    """Return SIGINT, SIGTERM and, unless it is ignored as under `nohup`, SIGHUP.

    SIGINT is always listed, because a script's background job starts with it ignored.
    """
    signals = [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signals.append(signal.SIGHUP)
    return signals


def interrupt_on_signals() -> None:
    """Make every stop signal raise `KeyboardInterrupt`, so that open files are finished."""
    for signal_number in list_stop_signals():
        signal.signal(signal_number, signal.default_int_handler)


@dataclass
class StopRequest:
    """A request to stop the camera loop.

    Attributes:
        event: Ends the loop after its current frame.
        by_signal: True if a signal set `event`.
    """

    event: threading.Event = field(default_factory=threading.Event)
    by_signal: bool = False


@contextmanager
def stop_on_signals(sources: Sequence[Source]) -> Iterator[StopRequest]:
    """Let a signal end the loop between two frames, where no event is half processed.

    A second signal, or a loop that is still blocked after five seconds, raises
    `KeyboardInterrupt` instead.
    """
    request, has_exited = StopRequest(), threading.Event()

    def stop_loop() -> None:
        request.event.set()
        for source in sources:
            source.close()
        if not has_exited.wait(_STOP_TIMEOUT_SECONDS):
            _interrupt_main_thread()

    def handle_signal(signal_number: int, frame: object) -> None:
        request.by_signal = True
        interrupt_on_signals()
        # A handler must take no lock, since the interrupted code may hold it.
        threading.Thread(target=stop_loop, daemon=True).start()

    for signal_number in list_stop_signals():
        signal.signal(signal_number, handle_signal)
    try:
        yield request
    finally:
        has_exited.set()
        interrupt_on_signals()


def _interrupt_main_thread() -> None:
    if hasattr(signal, "pthread_kill"):
        # Only a signal to that thread ends its blocking system call.
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
    else:
        signal.raise_signal(signal.SIGINT)
