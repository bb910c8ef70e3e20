"""The interface of a container format, and the file operations that all formats share."""

import os
from abc import ABC, abstractmethod
from typing import BinaryIO

from edgeosr.video.recording.encoder import Segment


class Muxer(ABC):
    """Appends segments to a file, which is playable after each of them.

    Args:
        file: Empty, seekable and unbuffered.
        first_segment: Supplies the stream's parameters. The caller must still append it.
    """

    def __init__(self, file: BinaryIO, first_segment: Segment) -> None:
        self._file, self._stream = file, first_segment
        self.frame_count = 0
        self._write_header()

    @abstractmethod
    def _write_header(self) -> None:
        """Write everything that precedes the first segment."""

    @abstractmethod
    def append_segment(self, segment: Segment) -> None:
        """Append all packets of `segment`, or raise `OSError` and append none."""

    @abstractmethod
    def write_index(self) -> None:
        """Append the index that players use for seeking. No segment may follow."""

    def _convert_to_milliseconds(self, frame_count: int) -> float:
        return 1000 * frame_count * self._stream.ticks_per_frame / self._stream.ticks_per_second

    def _append(self, data: bytes) -> int:
        """Append all of `data` or none of it, and return its offset."""
        offset = self._file.seek(0, os.SEEK_END)
        try:
            self._write_at(offset, data)
        except BaseException:
            self._file.truncate(offset)
            raise
        return offset

    def _write_at(self, offset: int, data: bytes) -> None:
        self._file.seek(offset)
        while data:
            data = data[self._file.write(data) :]
