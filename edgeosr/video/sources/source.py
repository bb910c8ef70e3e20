"""Sources that read on their own threads, and the scheduling of their frames."""

import queue
import threading
import time
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path

import numpy as np

from edgeosr.errors import EdgeOSRError
from edgeosr.imaging.regions import Region, validate_regions
from edgeosr.names import normalize_name
from edgeosr.progress import log
from edgeosr.video.sources.captures import CameraSettings
from edgeosr.video.sources.matching import find_source_key, get_source_name
from edgeosr.video.sources.registry import create_capture

_RECONNECT_SECONDS = 1.0
_POLL_SECONDS = 0.1
_CLOSE_TIMEOUT_SECONDS = 2.0
_RECORDING_PREFETCH_FRAMES = 4
_FALLBACK_SIZE = (640, 480)


@dataclass(frozen=True)
class Frame:
    """One image from a source.

    Attributes:
        pixels: BGR uint8, or None when a live source failed to deliver a frame.
        index: Starts at 0. A gap means that frames of a live source were skipped.
        time: Seconds into a recording; Unix time for a live source.
    """

    pixels: np.ndarray | None
    index: int
    time: float


class Source:
    """A context manager that yields every `Frame` of a recording, or the newest of a live source.

    A live source that fails yields a frame without pixels after each reconnection attempt.

    Args:
        where: A camera's index or device path, "picamera", a video file, a directory of images, a
            URL, or a GStreamer pipeline that ends in appsink.
        settings: The frame size and rate, for a camera only.
        name: Used in events and for stored regions. Defaults to `where` without credentials.
        regions: Override the regions that the bundle stores for this source.
        patient: If true, a live source that is down at the start is a fault, not an error.

    Raises:
        EdgeOSRError: The source cannot be opened or delivers no frame.
    """

    def __init__(
        self,
        where: str | int | Path,
        settings: CameraSettings | None = None,
        *,
        name: str | None = None,
        regions: Iterable[Region] = (),
        patient: bool = False,
    ) -> None:
        settings = settings or CameraSettings()
        self._capture = capture = create_capture(str(where), settings)
        self.name = get_source_name(str(where)) if name is None else normalize_name(name, "source")
        self._default_name = get_source_name(str(where))
        self.regions = validate_regions(regions)
        capture.open()
        first_pixels = capture.read()
        if first_pixels is None and not (patient and capture.is_live):
            capture.release()
            raise EdgeOSRError(capture.failure_message)
        self.is_live, self.fps = capture.is_live, capture.fps
        self.frame_count = None if self.is_live else capture.frame_count
        self.size = (
            _FALLBACK_SIZE
            if first_pixels is None
            else (first_pixels.shape[1], first_pixels.shape[0])
        )
        self.was_down_at_start = first_pixels is None
        if first_pixels is not None:
            self._warn_if_settings_ignored(settings)
        self._frame_queue: queue.Queue[Frame] = queue.Queue(
            1 if self.is_live else _RECORDING_PREFETCH_FRAMES
        )
        self._peeked_frames: deque[Frame] = deque()
        self._has_ended = False
        self._error: Exception | None = None
        self._closed, self._frame_ready = threading.Event(), threading.Event()
        self._reader_thread = threading.Thread(
            target=self._read_frames, args=(first_pixels,), daemon=True
        )
        self._reader_thread.start()

    def __iter__(self) -> Iterator[Frame]:
        return (frame for batch in schedule_frames([self]) for _, frame in batch if frame)

    def resolve_regions_key(self, stored_names: Collection[str]) -> str:
        """Return the key under which a bundle stores this source's regions.

        Args:
            stored_names: The keys of `Revision.regions`.

        Returns:
            `name` if it is stored; else a stored spelling of the camera, path or URL; else `name`.
        """
        if self.name in stored_names:
            return self.name
        return find_source_key(self._default_name, stored_names) or self.name

    def close(self) -> None:
        self._closed.set()
        # A dead stream blocks the thread until its read timeout; it then releases the capture.
        self._reader_thread.join(_CLOSE_TIMEOUT_SECONDS)

    def __enter__(self) -> "Source":
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _peek_frames(self, max_count: int) -> Sequence[Frame | None]:
        """Return up to `max_count` ready frames without consuming them; `[None]` at the end."""
        has_ended = self._has_ended or self._closed.is_set()
        with suppress(queue.Empty):
            while len(self._peeked_frames) < max_count:
                self._peeked_frames.append(self._frame_queue.get_nowait())
        return list(self._peeked_frames)[:max_count] or [None] * has_ended

    def _consume_frame(self) -> None:
        if self._peeked_frames:
            self._peeked_frames.popleft()
        elif self._error:
            raise EdgeOSRError(f"Reading {self.name} failed: {self._error}") from self._error

    def _warn_if_settings_ignored(self, requested: CameraSettings) -> None:
        if requested.size and requested.size != self.size:
            log.warning(
                "Camera %s delivers %dx%d, not %dx%d.", self.name, *self.size, *requested.size
            )
        if requested.fps and abs(requested.fps - self.fps) > 0.5:
            log.warning("Camera %s delivers %g fps, not %g.", self.name, self.fps, requested.fps)

    def _read_frames(self, first_pixels: np.ndarray | None) -> None:
        try:
            (self._read_live if self.is_live else self._read_recording)(first_pixels)
        except Exception as error:
            self._error = error
        finally:
            self._has_ended = True
            self._frame_ready.set()
            self._capture.release()

    def _read_recording(self, pixels: np.ndarray | None) -> None:
        index = 0
        while pixels is not None:
            if not self._enqueue_frame(Frame(pixels, index, self._capture.get_frame_time(index))):
                return
            pixels, index = self._capture.read(), index + 1
        # Some containers only estimate their length.
        if self.frame_count and index < 0.9 * self.frame_count:
            log.warning("%s ended after %d of its %d frames.", self.name, index, self.frame_count)

    def _read_live(self, pixels: np.ndarray | None) -> None:
        index, is_failing = 0, False
        while not self._closed.is_set():
            with suppress(queue.Empty):
                self._frame_queue.get_nowait()
            self._enqueue_frame(Frame(pixels, index, time.time()))
            if is_failing != (pixels is None):
                is_failing = not is_failing
                status = "delivers no frames; reconnecting" if is_failing else "has recovered"
                log.warning("The source %s %s.", self.name, status)
            if is_failing:
                self._capture.release()
                if self._closed.wait(_RECONNECT_SECONDS):
                    return
                self._capture.open()
            pixels, index = self._capture.read(), index + 1

    def _enqueue_frame(self, frame: Frame) -> bool:
        """Block until `frame` is queued. Return False if the source is closed first."""
        while not self._closed.is_set():
            with suppress(queue.Full):
                self._frame_queue.put(frame, timeout=_POLL_SECONDS)
                self._frame_ready.set()
                return True
        return False


@dataclass(frozen=True)
class FrameBatch:
    """Frames that are `ready`. Each is consumed from its source when iteration reaches it."""

    ready: list[tuple[Source, Frame | None]]

    def __iter__(self) -> Iterator[tuple[Source, Frame | None]]:
        for source, frame in self.ready:
            source._consume_frame()
            yield source, frame


def schedule_frames(sources: Sequence[Source]) -> Iterator[FrameBatch]:
    """Yield the ready frames of `sources` round-robin. Each source ends with one None.

    A batch of recordings contains several rounds. While any source is live, a batch is one frame,
    so that no frame becomes stale while it waits.
    """
    active_sources, frame_ready = list(sources), threading.Event()
    for source in active_sources:
        source._frame_ready = frame_ready
    while active_sources:
        frame_ready.clear()
        has_live_source = any(source.is_live for source in active_sources)
        for group in (
            [[source] for source in active_sources] if has_live_source else [active_sources]
        ):
            max_count = 1 if has_live_source else _RECORDING_PREFETCH_FRAMES
            peeked_frames = (
                [(source, frame) for frame in source._peek_frames(max_count)] for source in group
            )
            if ready := list(filter(None, chain(*zip_longest(*peeked_frames)))):
                frame_ready.set()
                active_sources = [
                    source for source in active_sources if (source, None) not in ready
                ]
                yield FrameBatch(ready)
        frame_ready.wait(_POLL_SECONDS)
