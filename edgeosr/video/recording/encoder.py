"""Encoding frames into independently decodable segments."""

import errno
import struct
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

# Byte offsets in the header of an AVI file with one stream.
_FRAME_SIZE_OFFSET, _TIME_BASE_OFFSET = 64, 128
AVI_KEYFRAME_FLAG = 0x10
AVI_INDEX_ENTRY = struct.Struct("<4sIII")

_MPEG4_GROUP_START_CODE = b"\x00\x00\x01\xb3"
_INCOMPLETE_WRITE = "a write was incomplete, probably because the disk is full"


@dataclass(frozen=True)
class Packet:
    """One encoded frame."""

    data: bytes
    is_keyframe: bool


@dataclass(frozen=True)
class Segment:
    """Consecutive packets, of which the first is a keyframe.

    Attributes:
        size: The width and height in pixels.
        ticks_per_frame: With `ticks_per_second`, the exact duration of a frame.
        avi_header: The temporary file's bytes up to its first packet.
    """

    packets: list[Packet]
    size: tuple[int, int]
    ticks_per_frame: int
    ticks_per_second: int
    avi_header: bytes

    def get_mpeg4_configuration(self) -> bytes:
        """Return the decoder configuration that precedes an MPEG-4 keyframe."""
        return self.packets[0].data.partition(_MPEG4_GROUP_START_CODE)[0]


class SegmentEncoder:
    """Encodes one segment through a temporary AVI file. The caller must call `finish`.

    Args:
        temporary_path: An absolute path that ends in ".avi". It is overwritten and removed.
        codec: A FourCC code.
        fps: The frame rate.
        size: The width and height of every frame.

    Raises:
        OSError: The temporary file cannot be created.
    """

    def __init__(self, temporary_path: Path, codec: str, fps: float, size: tuple[int, int]) -> None:
        self.frame_count = 0
        self._path, self._file = temporary_path, temporary_path.open("w+b")
        fourcc = cv2.VideoWriter.fourcc(*codec)
        self._writer = cv2.VideoWriter(str(temporary_path), cv2.CAP_FFMPEG, fourcc, fps, size)
        # An unlinked file cannot outlive a killed process. Windows refuses while it is open.
        with suppress(PermissionError):
            temporary_path.unlink(missing_ok=True)
        if not self._writer.isOpened():
            self._release()
            raise OSError(
                errno.EIO,
                f"OpenCV's FFmpeg cannot encode {size[0]}x{size[1]} as {codec}, "
                "or the disk is full",
            )

    def add_frame(self, pixels: np.ndarray) -> None:
        """Encode a BGR frame. Raise `OSError` if the write fails."""
        # OpenCV 4 returns None in either case; `finish` detects its failures.
        result: object = self._writer.write(pixels)
        if result is False:
            self._release()
            raise OSError(errno.EIO, _INCOMPLETE_WRITE)
        self.frame_count += 1

    def finish(self) -> Segment:
        """Return the encoded frames. Raise `OSError` if they were not all written."""
        return _parse_avi(self._release())

    def _release(self) -> bytes:
        """Remove the temporary file and return its contents."""
        self._writer.release()
        if self._file.closed:
            return b""
        with self._file:
            data = self._file.read()
        self._path.unlink(missing_ok=True)
        return data


def _parse_avi(data: bytes) -> Segment:
    # FFmpeg writes the RIFF size last.
    if data[4:8] != (max(0, len(data) - 8)).to_bytes(4, "little"):
        raise OSError(errno.EIO, _INCOMPLETE_WRITE)
    list_offset = data.index(b"movi")
    index_offset = list_offset + struct.unpack_from("<I", data, list_offset - 4)[0] + 8
    packets = []
    for _, flags, offset, length in AVI_INDEX_ENTRY.iter_unpack(data[index_offset:]):
        start = list_offset + offset + 8
        packets.append(Packet(data[start : start + length], bool(flags & AVI_KEYFRAME_FLAG)))
    ticks_per_frame, ticks_per_second = struct.unpack_from("<II", data, _TIME_BASE_OFFSET)
    size = struct.unpack_from("<II", data, _FRAME_SIZE_OFFSET)
    return Segment(packets, size, ticks_per_frame, ticks_per_second, data[: list_offset + 4])
