"""AVI, continued in AVIX chunks when it exceeds the size limit of one RIFF chunk."""

import struct

from edgeosr.video.recording.encoder import AVI_INDEX_ENTRY, AVI_KEYFRAME_FLAG, Segment
from edgeosr.video.recording.muxer import Muxer

_MAX_RIFF_BYTES = 2**30
# The byte offsets of dwTotalFrames in the main header and of dwLength in the stream header.
_FRAME_COUNT_OFFSETS = (48, 140)
_VIDEO_CHUNK_ID = b"00dc"
_EXTENSION_HEADER = struct.pack("<4sI4s4sI4s", b"RIFF", 16, b"AVIX", b"LIST", 4, b"movi")


class AviMuxer(Muxer):
    """Keeps the sizes and frame counts in the header current. The index covers the first chunk."""

    def _write_header(self) -> None:
        self._index = bytearray()
        self._begin_riff(self._stream.avi_header)

    def append_segment(self, segment: Segment) -> None:
        if self._end_offset - self._riff_offset > _MAX_RIFF_BYTES:
            self.write_index()
            self._begin_riff(_EXTENSION_HEADER)
        chunks, index = bytearray(), bytearray()
        for packet in segment.packets:
            flags = AVI_KEYFRAME_FLAG if packet.is_keyframe else 0
            position = self._end_offset + len(chunks) - self._list_offset
            index += AVI_INDEX_ENTRY.pack(_VIDEO_CHUNK_ID, flags, position, len(packet.data))
            chunks += _build_chunk(_VIDEO_CHUNK_ID, packet.data)
        self._extend_riff(bytes(chunks))
        self.frame_count += len(segment.packets)
        if self._riff_offset == 0:
            self._index += index
        self._write_integer(self._list_offset - 4, self._end_offset - self._list_offset)
        for offset in _FRAME_COUNT_OFFSETS:
            self._write_integer(offset, self.frame_count)

    def write_index(self) -> None:
        if self._index:
            self._extend_riff(_build_chunk(b"idx1", bytes(self._index)))
            self._index.clear()

    def _begin_riff(self, header: bytes) -> None:
        self._riff_offset = self._append(header)
        self._end_offset = self._riff_offset + len(header)
        self._list_offset = self._end_offset - len(b"movi")

    def _extend_riff(self, data: bytes) -> None:
        self._end_offset = self._append(data) + len(data)
        self._write_integer(self._riff_offset + 4, self._end_offset - self._riff_offset - 8)

    def _write_integer(self, offset: int, value: int) -> None:
        self._write_at(offset, struct.pack("<I", value))


def _build_chunk(chunk_id: bytes, data: bytes) -> bytes:
    return struct.pack("<4sI", chunk_id, len(data)) + data + bytes(len(data) % 2)
