"""Writing video files, and recognising them by their extension."""

import errno
import uuid
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np

from edgeosr.errors import EdgeOSRError, InputError
from edgeosr.progress import format_count, log
from edgeosr.video.paths import to_opencv_path
from edgeosr.video.recording.avi import AviMuxer
from edgeosr.video.recording.encoder import SegmentEncoder
from edgeosr.video.recording.matroska import MatroskaMuxer, WebmMuxer
from edgeosr.video.recording.mp4 import Mp4Muxer
from edgeosr.video.recording.muxer import Muxer

_FORMATS: dict[str, tuple[str, type[Muxer]]] = {
    ".mp4": ("mp4v", Mp4Muxer),
    ".mov": ("mp4v", Mp4Muxer),
    ".mkv": ("mp4v", MatroskaMuxer),
    ".avi": ("MJPG", AviMuxer),
    ".webm": ("VP80", WebmMuxer),
}
_SEGMENT_SECONDS = 1
# A longer gap means a clock adjustment or a camera outage, and is not filled.
_MAX_GAP_SECONDS = 2


class VideoFile:
    """A new video that takes its size from the first frame.

    The file is playable at any time, and lacks at most the last second until `close`.

    Attributes:
        error: Why the recording stopped, such as a full disk; otherwise None. It is logged once,
            later frames are discarded, and the frames already in the file stay playable.
    """

    def __init__(self, path: Path, fps: float) -> None:
        if path.suffix.lower() not in _FORMATS:
            raise InputError(
                f"Cannot write {path}. Its extension must be one of {', '.join(_FORMATS)}."
            )
        if path.exists():
            raise InputError(f"{path} exists already. Choose another name, or delete it first.")
        self.error: str | None = None
        self._absolute_path = Path(to_opencv_path(path))
        path.parent.mkdir(parents=True, exist_ok=True)
        # MPEG-4 stores the frame rate as a fraction of at most 16 bits.
        self._path, self._fps = path, round(fps, 2 if fps < 655 else 0)
        self._codec, self._muxer_type = _FORMATS[path.suffix.lower()]
        self._file: BinaryIO | None = None
        self._encoder: SegmentEncoder | None = None
        self._muxer: Muxer | None = None
        self._size = (0, 0)
        self._next_frame_time: float | None = None

    def write(self, pixels: np.ndarray, time: float | None = None) -> None:
        """Add a frame. If `time` is set, repeat or skip the frame to keep playback in real time.

        Raises:
            EdgeOSRError: The file cannot be created, for a reason other than a full disk.
        """
        if self.error:
            return
        size = pixels.shape[1], pixels.shape[0]
        try:
            if self._file is None:
                self._file, self._size = self._absolute_path.open("xb", buffering=0), size
            if size != self._size:
                pixels = cv2.resize(pixels, self._size)
            for _ in range(1 if time is None else self._advance_timeline(time)):
                self._add_frame(pixels)
        except OSError as error:
            if self._file is None and error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise EdgeOSRError(
                    f"Cannot write {self._path}: {error.strerror}. Check its directory."
                ) from error
            self._record_error(error)
            self.close()

    def close(self) -> None:
        """Write the remaining frames and the index. A failure sets `error`."""
        if self._file is None or self._file.closed:
            return
        with self._file:
            try:
                self._flush_segment()
            except OSError as error:
                self._record_error(error)
            try:
                if self._muxer and self._muxer.frame_count:
                    self._muxer.write_index()
            except OSError as error:
                self._record_error(error)
        if not (self._muxer and self._muxer.frame_count):
            self._absolute_path.unlink(missing_ok=True)

    def _add_frame(self, pixels: np.ndarray) -> None:
        if self._encoder is None:
            temporary_path = self._absolute_path.with_name(f".{uuid.uuid4().hex}.avi")
            self._encoder = SegmentEncoder(temporary_path, self._codec, self._fps, self._size)
        self._encoder.add_frame(pixels)
        # The first frame is a segment of its own, so that the file is playable from the start.
        if self._muxer is None or self._encoder.frame_count >= _SEGMENT_SECONDS * self._fps:
            self._flush_segment()

    def _flush_segment(self) -> None:
        encoder, self._encoder = self._encoder, None
        if encoder and self._file and (segment := encoder.finish()).packets:
            self._muxer = self._muxer or self._muxer_type(self._file, segment)
            self._muxer.append_segment(segment)

    def _record_error(self, error: OSError) -> None:
        if self.error is None:
            frames = format_count(self._muxer.frame_count if self._muxer else 0, "frame")
            self.error = f"Recording {self._path} stopped after {frames}: {error.strerror}."
            log.warning("%s", self.error)

    def _advance_timeline(self, time: float) -> int:
        """Return the number of output frames that fill the video up to `time`."""
        if self._next_frame_time is None or abs(time - self._next_frame_time) > _MAX_GAP_SECONDS:
            self._next_frame_time = time
        repeat_count = max(0, round((time - self._next_frame_time) * self._fps) + 1)
        self._next_frame_time += repeat_count / self._fps
        return repeat_count


def is_video(path: Path) -> bool:
    return path.suffix.lower() in {*_FORMATS, ".m4v", ".mpg", ".mpeg", ".3gp", ".wmv", ".h264"}
