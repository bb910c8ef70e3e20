"""Matroska (RFC 9559) with MPEG-4 video, and WebM with VP8."""

import struct

from edgeosr.video.recording.encoder import Segment
from edgeosr.video.recording.muxer import Muxer

_ELEMENT_IDS = {
    "EBML": "1A45DFA3",
    "DocType": "4282",
    "DocTypeVersion": "4287",
    "DocTypeReadVersion": "4285",
    "Void": "EC",
    "Segment": "18538067",
    "SeekHead": "114D9B74",
    "Seek": "4DBB",
    "SeekID": "53AB",
    "SeekPosition": "53AC",
    "Info": "1549A966",
    "TimestampScale": "2AD7B1",
    "MuxingApp": "4D80",
    "WritingApp": "5741",
    "Duration": "4489",
    "Tracks": "1654AE6B",
    "TrackEntry": "AE",
    "TrackNumber": "D7",
    "TrackUID": "73C5",
    "TrackType": "83",
    "DefaultDuration": "23E383",
    "CodecID": "86",
    "CodecPrivate": "63A2",
    "Video": "E0",
    "PixelWidth": "B0",
    "PixelHeight": "BA",
    "Cluster": "1F43B675",
    "Timestamp": "E7",
    "SimpleBlock": "A3",
    "Cues": "1C53BB6B",
    "CuePoint": "BB",
    "CueTime": "B3",
    "CueTrackPositions": "B7",
    "CueTrack": "F7",
    "CueClusterPosition": "F1",
}
_UNKNOWN_SIZE = 2**56 - 1
_NANOSECONDS_PER_MILLISECOND = 10**6
_TRACK_NUMBER = _VIDEO_TRACK_TYPE = 1
_KEYFRAME_FLAG = 0x80


class MatroskaMuxer(Muxer):
    """Writes one cluster per segment, and keeps the duration in the header current."""

    _document_type = b"matroska"

    def _build_codec_elements(self) -> bytes:
        configuration = self._stream.get_mpeg4_configuration()
        return _build_elements(CodecID=b"V_MPEG4/ISO/ASP", CodecPrivate=configuration)

    def _write_header(self) -> None:
        self._cue_points = bytearray()
        document = _build_elements(
            DocType=self._document_type, DocTypeVersion=2, DocTypeReadVersion=2
        )
        self._append(_build_elements(EBML=document) + bytes.fromhex(_ELEMENT_IDS["Segment"]))
        self._size_offset = self._append(_encode_size(_UNKNOWN_SIZE))
        # Reserves the space of the SeekHead.
        padding = bytes(len(_build_seek_head(0)) - len(_build_elements(Void=b"")))
        self._body_offset = self._append(_build_elements(Void=padding))
        self._info_offset = self._append(self._build_info())
        width, height = self._stream.size
        track = _build_elements(
            TrackNumber=_TRACK_NUMBER,
            TrackUID=_TRACK_NUMBER,
            TrackType=_VIDEO_TRACK_TYPE,
            DefaultDuration=round(self._convert_to_milliseconds(_NANOSECONDS_PER_MILLISECOND)),
            Video=_build_elements(PixelWidth=width, PixelHeight=height),
        )
        entry = _build_elements(TrackEntry=track + self._build_codec_elements())
        self._append(_build_elements(Tracks=entry))

    def append_segment(self, segment: Segment) -> None:
        start_time = round(self._convert_to_milliseconds(self.frame_count))
        elements = [_build_elements(Timestamp=start_time)]
        for frame_index, packet in enumerate(segment.packets, self.frame_count):
            time_offset = round(self._convert_to_milliseconds(frame_index)) - start_time
            flags = _KEYFRAME_FLAG if packet.is_keyframe else 0
            block_header = struct.pack(">BhB", 0x80 | _TRACK_NUMBER, time_offset, flags)
            elements.append(_build_elements(SimpleBlock=block_header + packet.data))
        position = self._append(_build_elements(Cluster=b"".join(elements))) - self._body_offset
        self.frame_count += len(segment.packets)
        positions = _build_elements(CueTrack=_TRACK_NUMBER, CueClusterPosition=position)
        cue_point = _build_elements(CueTime=start_time, CueTrackPositions=positions)
        self._cue_points += _build_elements(CuePoint=cue_point)
        self._write_at(self._info_offset, self._build_info())

    def write_index(self) -> None:
        cues = _build_elements(Cues=bytes(self._cue_points))
        position = self._append(cues) - self._body_offset
        body_size = _encode_size(position + len(cues))
        self._write_at(self._size_offset, body_size + _build_seek_head(position))

    def _build_info(self) -> bytes:
        info = _build_elements(
            TimestampScale=_NANOSECONDS_PER_MILLISECOND,
            MuxingApp=b"edgeosr",
            WritingApp=b"edgeosr",
            Duration=struct.pack(">d", self._convert_to_milliseconds(self.frame_count)),
        )
        return _build_elements(Info=info)


class WebmMuxer(MatroskaMuxer):
    """The subset of Matroska that browsers play."""

    _document_type = b"webm"

    def _build_codec_elements(self) -> bytes:
        return _build_elements(CodecID=b"V_VP8")


def _build_seek_head(cues_position: int) -> bytes:
    seek = _build_elements(SeekID=bytes.fromhex(_ELEMENT_IDS["Cues"]), SeekPosition=cues_position)
    return _build_elements(SeekHead=_build_elements(Seek=seek))


def _build_elements(**values: bytes | int) -> bytes:
    """Encode EBML elements with fixed-width sizes and integers, so that they can be overwritten."""
    parts = []
    for name, value in values.items():
        payload = value.to_bytes(8, "big") if isinstance(value, int) else value
        parts += [bytes.fromhex(_ELEMENT_IDS[name]), _encode_size(len(payload)), payload]
    return b"".join(parts)


def _encode_size(size: int) -> bytes:
    return b"\x01" + size.to_bytes(7, "big")
