"""Local outputs: a Python function, and a file of JSON lines."""

import json
import os
import stat
import sys
from collections.abc import Callable
from pathlib import Path

from edgeosr.errors import InputError
from edgeosr.events.event import Event
from edgeosr.events.outputs.dispatcher import Output
from edgeosr.events.outputs.transport import RetryableError, Transport
from edgeosr.progress import log

STANDARD_OUTPUT = "-"

_EVENT_PREFIX = b'{"type":'
_MAX_LINE_BYTES = 2**16


class Callback(Output):
    """Calls `function` with each event on a separate thread. An exception drops the event."""

    def __init__(self, function: Callable[[Event], object]) -> None:
        super().__init__(_CallbackTransport(function))


class JsonLines(Output):
    """Appends one line for each event to the file `path`, or to standard output if it is "-"."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(_JsonLinesTransport(path))


class _CallbackTransport(Transport):
    name = "The callback"

    def __init__(self, function: Callable[[Event], object]) -> None:
        self._function = function

    def send(self, event: Event) -> None:
        self._function(event)


class _JsonLinesTransport(Transport):
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = None if str(path) == STANDARD_OUTPUT else Path(path).absolute()
        if self._path and not self._path.is_fifo():
            self._path.parent.mkdir(parents=True, exist_ok=True)
            _prepare_file(self._path)
        self._is_pipe_closed = False
        self.name = str(path) if self._path else "Standard output"

    def raise_if_terminated(self) -> None:
        if self._is_pipe_closed:
            # Like any program in a shell pipeline, exit when the reader closes the pipe.
            raise BrokenPipeError

    def send(self, event: Event) -> None:
        line = event.to_json().encode() + b"\n"
        try:
            if self._path is None:
                # Unbuffered: with a stalled reader, the buffer's lock would still be held at exit.
                _write_whole_line(sys.stdout.fileno(), line)
            else:
                # Reopened for each event, so that the file can be rotated.
                with self._path.open("ab", buffering=0) as file:
                    _write_whole_line(file.fileno(), line)
        except OSError as error:
            if self._path or not isinstance(error, BrokenPipeError):
                raise RetryableError(error.strerror) from error
            self._is_pipe_closed = True


def _write_whole_line(descriptor: int, line: bytes) -> None:
    """Write all of `line`. On an error, remove the part that a regular file has received."""
    written_bytes = 0
    try:
        while written_bytes < len(line):
            written_bytes += os.write(descriptor, line[written_bytes:])
    except OSError:
        if written_bytes and stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.ftruncate(descriptor, os.lseek(descriptor, -written_bytes, os.SEEK_CUR))
        raise


def _prepare_file(path: Path) -> None:
    """Check that `path` is writable and contains events, and repair an unterminated last line."""
    with path.open("ab") as file:
        if not (size := path.stat().st_size):
            return
        with path.open("rb") as reader:
            if not _EVENT_PREFIX.startswith(reader.read(len(_EVENT_PREFIX))):
                raise InputError(f"{path} contains data other than events. Choose another file.")
            reader.seek(max(0, size - _MAX_LINE_BYTES))
            last_line = reader.read().rpartition(b"\n")[2]
        if _is_truncated_event(last_line):
            log.warning("Removed an incomplete event from the end of %s.", path)
            file.truncate(size - len(last_line))
        elif last_line:
            file.write(b"\n")


def _is_truncated_event(line: bytes) -> bool:
    try:
        json.loads(line)
    except ValueError:
        return bool(line) and _EVENT_PREFIX.startswith(line[: len(_EVENT_PREFIX)])
    return False
