"""MP4 (ISO/IEC 14496-12) with MPEG-4 video."""

import struct
from array import array

from edgeosr.video.recording.encoder import Segment
from edgeosr.video.recording.muxer import Muxer

_TRACK_ID = 1
_IDENTITY_MATRIX = struct.pack(">9I", 1 << 16, 0, 0, 0, 1 << 16, 0, 0, 0, 1 << 30)
_UNDETERMINED_LANGUAGE = 0x55C4
_KEYFRAME_FLAGS, _DEPENDENT_FRAME_FLAGS = 0x02000000, 0x01010000
_BASE_IS_MOOF = 0x020000
_HAS_OFFSET_SIZES_AND_FLAGS = 0x000601
_BOX_HEADER_BYTES = 8


class Mp4Muxer(Muxer):
    """Writes a fragmented file, which `write_index` turns into an ordinary one in place."""

    def _write_header(self) -> None:
        self._sample_sizes, self._keyframe_numbers = array("I"), array("I")
        self._chunks: list[tuple[int, int]] = []
        self._append(_build_box(b"ftyp", b"isom", bytes(4), b"isomiso6mp41"))
        defaults = struct.pack(">5I", _TRACK_ID, 1, self._stream.ticks_per_frame, 0, 0)
        extension = _build_box(b"mvex", _build_full_box(b"trex", defaults))
        movie = self._build_movie(extension)
        self._movie_offset, self._movie_length = self._append(movie), len(movie)

    def append_segment(self, segment: Segment) -> None:
        packets = segment.packets
        fragment_length = len(self._build_fragment(segment, 0))
        data_offset = fragment_length + _BOX_HEADER_BYTES
        media = _build_box(b"mdat", *(packet.data for packet in packets))
        offset = self._append(self._build_fragment(segment, data_offset) + media)
        self._chunks.append((offset + data_offset, len(packets)))
        self._sample_sizes.extend(len(packet.data) for packet in packets)
        numbered_packets = enumerate(packets, self.frame_count + 1)
        self._keyframe_numbers.extend(n for n, packet in numbered_packets if packet.is_keyframe)
        self.frame_count += len(packets)

    def write_index(self) -> None:
        index_offset = self._append(self._build_movie())
        # One media box replaces the first movie box, and spans all fragments.
        media_header = struct.pack(">I4sQ", 1, b"mdat", index_offset - self._movie_offset)
        self._write_at(self._movie_offset, media_header.ljust(self._movie_length, b"\0"))

    def _build_fragment(self, segment: Segment, data_offset: int) -> bytes:
        samples = (
            struct.pack(
                ">II",
                len(packet.data),
                _KEYFRAME_FLAGS if packet.is_keyframe else _DEPENDENT_FRAME_FLAGS,
            )
            for packet in segment.packets
        )
        run = struct.pack(">Ii", len(segment.packets), data_offset) + b"".join(samples)
        start_ticks = self.frame_count * segment.ticks_per_frame
        track_fragment = _build_box(
            b"traf",
            _build_full_box(b"tfhd", struct.pack(">I", _TRACK_ID), flags=_BASE_IS_MOOF),
            _build_full_box(b"tfdt", struct.pack(">Q", start_ticks), version=1),
            _build_full_box(b"trun", run, flags=_HAS_OFFSET_SIZES_AND_FLAGS),
        )
        sequence_number = struct.pack(">I", len(self._chunks) + 1)
        return _build_box(b"moof", _build_full_box(b"mfhd", sequence_number), track_fragment)

    def _build_movie(self, extension: bytes = b"") -> bytes:
        """Return the movie box for the frames appended so far."""
        stream = self._stream
        milliseconds = min(round(self._convert_to_milliseconds(self.frame_count)), 2**32 - 1)
        ticks = self.frame_count * stream.ticks_per_frame
        movie_header = struct.pack(
            ">8xIIIH10x36s24xI", 1000, milliseconds, 1 << 16, 1 << 8, _IDENTITY_MATRIX, 2
        )
        track_header = struct.pack(
            ">8xI4xI16x36sH2xH2x", _TRACK_ID, milliseconds, _IDENTITY_MATRIX, *stream.size
        )
        media_header = struct.pack(
            ">16xIQH2x", stream.ticks_per_second, ticks, _UNDETERMINED_LANGUAGE
        )
        same_file = _build_full_box(b"url ", b"", flags=1)
        media_information = _build_box(
            b"minf",
            _build_full_box(b"vmhd", bytes(8), flags=1),
            _build_box(b"dinf", _build_table(b"dref", [same_file])),
            self._build_sample_table(),
        )
        media = _build_box(
            b"mdia",
            _build_full_box(b"mdhd", media_header, version=1),
            _build_full_box(b"hdlr", struct.pack(">4x4s13x", b"vide")),
            media_information,
        )
        track = _build_box(b"trak", _build_full_box(b"tkhd", track_header, flags=3), media)
        return _build_box(b"moov", _build_full_box(b"mvhd", movie_header), track, extension)

    def _build_sample_table(self) -> bytes:
        count, chunks = self.frame_count, self._chunks
        durations = [struct.pack(">II", count, self._stream.ticks_per_frame)] if count else []
        chunk_lengths = [
            struct.pack(">III", number, length, 1) for number, (_, length) in enumerate(chunks, 1)
        ]
        keyframes = [struct.pack(">I", number) for number in self._keyframe_numbers]
        sizes = struct.pack(f">4xI{count}I", count, *self._sample_sizes[:count])
        return _build_box(
            b"stbl",
            _build_table(b"stsd", [_build_sample_description(self._stream)]),
            _build_table(b"stts", durations),
            _build_table(b"stss", keyframes) if keyframes else b"",
            _build_table(b"stsc", chunk_lengths),
            _build_full_box(b"stsz", sizes),
            _build_table(b"co64", [struct.pack(">Q", offset) for offset, _ in chunks]),
        )


def _build_sample_description(stream: Segment) -> bytes:
    # ISO/IEC 14496-1: object type 0x20 is MPEG-4 Visual, and stream type 0x11 is video.
    configuration = _build_descriptor(5, stream.get_mpeg4_configuration())
    decoder = _build_descriptor(4, struct.pack(">BB11x", 0x20, 0x11) + configuration)
    elementary_stream = struct.pack(">Hx", _TRACK_ID) + decoder + _build_descriptor(6, b"\x02")
    # Data reference 1, the size, 72 dpi, one frame per sample, 24 bits, no colour table.
    fields = struct.pack(">6xH16xHHII4xH32xHh", 1, *stream.size, 72 << 16, 72 << 16, 1, 24, -1)
    descriptor = _build_full_box(b"esds", _build_descriptor(3, elementary_stream))
    return _build_box(b"mp4v", fields, descriptor)


def _build_descriptor(tag: int, payload: bytes) -> bytes:
    return bytes([tag, 0x80 | len(payload) >> 7, len(payload) & 0x7F]) + payload


def _build_box(box_type: bytes, *children: bytes) -> bytes:
    payload = b"".join(children)
    return struct.pack(">I4s", _BOX_HEADER_BYTES + len(payload), box_type) + payload


def _build_full_box(box_type: bytes, payload: bytes, version: int = 0, flags: int = 0) -> bytes:
    return _build_box(box_type, struct.pack(">I", version << 24 | flags), payload)


def _build_table(box_type: bytes, entries: list[bytes]) -> bytes:
    return _build_full_box(box_type, struct.pack(">I", len(entries)) + b"".join(entries))
