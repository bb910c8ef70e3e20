import os
import struct
import sys
import time
from concurrent import futures
from contextlib import closing
from itertools import islice, takewhile
from pathlib import Path
from types import SimpleNamespace
from typing import ClassVar
from unittest.mock import Mock

import cv2
import numpy as np
import pytest

from edgeosr import EdgeOSRError, InputError
from edgeosr.imaging.image_files import expand_image_paths
from edgeosr.urls import redact_url
from edgeosr.video.sources import CameraSettings, Source, captures, schedule_frames
from edgeosr.video.sources.matching import get_source_name
from edgeosr.video.writer import VideoFile
from tests.helpers import read_video, write_video


def test_file_yields_every_frame_with_timestamp(belt_video):
    with Source(belt_video) as source:
        frames = list(source)
    assert [frame.index for frame in frames] == list(range(20))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(20) / 30, abs=1e-3)


@pytest.mark.slow
def test_slow_reader_gets_newest_frame(stream):
    with Source(stream.url) as source:
        frames = iter(source)
        first = next(frames)
        time.sleep(1)
        assert next(frames).index - first.index > 5


@pytest.mark.slow
def test_interrupted_stream_is_fault_and_recovers(stream):
    with Source(stream.url) as source:
        frames = islice(source, 500)
        stream.on.clear()
        assert any(frame.pixels is None for frame in frames)
        stream.on.set()
        assert any(frame.pixels is not None for frame in frames)


class FakeCamera:
    """Accepts any frame rate, and any size up to 1280x720."""

    LIMITS: ClassVar = {cv2.CAP_PROP_FRAME_WIDTH: 1280, cv2.CAP_PROP_FRAME_HEIGHT: 720}

    def __init__(self, device, backend):
        self.values = {cv2.CAP_PROP_FRAME_WIDTH: 640, cv2.CAP_PROP_FRAME_HEIGHT: 480}

    def set(self, name, value):
        self.values[name] = min(value, self.LIMITS.get(name, value))

    def get(self, name):
        return self.values.get(name, 0)

    def read(self):
        time.sleep(0.005)
        shape = self.get(cv2.CAP_PROP_FRAME_HEIGHT), self.get(cv2.CAP_PROP_FRAME_WIDTH), 3
        return True, np.zeros(shape, np.uint8)

    def release(self):
        pass


@pytest.mark.parametrize(
    ("requested_size", "expected_size", "expects_warning"),
    [((800, 600), (800, 600), False), ((3840, 2160), (1280, 720), True)],
)
def test_camera_size_and_rate_are_set_and_checked(
    monkeypatch, caplog, requested_size, expected_size, expects_warning
):
    monkeypatch.setattr(cv2, "VideoCapture", FakeCamera)
    with Source(0, CameraSettings(requested_size, 15)) as source:
        assert (source.size, source.fps, source.is_live) == (expected_size, 15, True)
    assert ("delivers 1280x720, not 3840x2160" in caplog.text) is expects_warning


@pytest.mark.parametrize(
    ("platform", "device", "expected_arguments"),
    [
        ("linux", 1, (1, cv2.CAP_V4L2)),
        ("linux", "/dev/video1", ("/dev/video1", cv2.CAP_V4L2)),
        ("darwin", 1, (1, cv2.CAP_ANY)),
        ("win32", 1, (1, cv2.CAP_ANY)),
    ],
)
def test_camera_uses_v4l2_on_linux_only(monkeypatch, platform, device, expected_arguments):
    video_capture = Mock(wraps=FakeCamera)
    monkeypatch.setattr(cv2, "VideoCapture", video_capture)
    monkeypatch.setattr(captures, "sys", SimpleNamespace(platform=platform))
    with Source(device):
        video_capture.assert_called_once_with(*expected_arguments)


def test_camera_settings_are_rejected_for_file(belt_video):
    with pytest.raises(InputError, match="for a camera"):
        Source(belt_video, CameraSettings(fps=5))


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("rtsp://me:p@ss@cam:554/live", "rtsp://cam:554"),
        ("rtsp://me:p/s?s@cam/live", "rtsp://..."),
        ("http://cam?user=me&pwd=secret", "http://cam"),
        ("http://cam/video?user=me&pwd=p@ssw0rd", "http://..."),
        ("rtsp://cam/user=me&password=secret&channel=1.sdp", "rtsp://cam"),
    ],
)
def test_redacted_url_has_no_password(url, name):
    assert redact_url(url) == name


def test_directory_yields_images_in_natural_order(tmp_path, caplog):
    for index in (10, 2, 1):
        cv2.imwrite(str(tmp_path / f"shot{index}.png"), np.full((8, 8, 3), 10 * index, np.uint8))
    (tmp_path / "shot3.png").write_text("not an image")
    with Source(tmp_path) as source:
        assert [frame.pixels.max() for frame in source] == [10, 20, 0, 100]
    assert "shot3.png is not a readable image" in caplog.text


def test_dead_source_blocks_no_other(stream, belt_video):
    stream.on.clear()
    with Source(stream.url, patient=True) as dead_source, Source(belt_video) as video:
        pairs = (pair for batch in schedule_frames([dead_source, video]) for pair in batch)
        scheduled = list(takewhile(lambda pair: pair[1] is not None, pairs))
    assert sum(source is video for source, _ in scheduled) == 20
    assert {frame.pixels is None for source, frame in scheduled if source is dead_source} == {True}


class FakePicamera2:
    """The part of Picamera2 0.3.38 that edgeosr uses. The third frame times out."""

    instances: ClassVar = []

    def __init__(self, camera_num=0):
        self.frame_count, self.is_closed = 0, False
        self.instances.append(self)

    def create_video_configuration(self, main, *, controls):
        return main

    def configure(self, configuration):
        self.main = configuration

    def capture_array(self, name="main", wait=None):
        time.sleep(0.02)
        self.frame_count += 1
        if self.frame_count == 3:
            raise futures.TimeoutError
        blue = {"RGB888": (255, 0, 0), "BGR888": (0, 0, 255)}[self.main["format"]]
        return np.full((*self.main["size"][::-1], 3), blue, np.uint8)

    def close(self):
        self.is_closed = True

    global_camera_info = staticmethod(lambda: [{}])
    start = cancel_all_and_flush = lambda self: None


@pytest.mark.slow
def test_pi_camera_yields_bgr_and_reopens_after_timeout(monkeypatch):
    monkeypatch.setitem(sys.modules, "picamera2", SimpleNamespace(Picamera2=FakePicamera2))
    with Source("picamera", CameraSettings((64, 48))) as source:
        frames = iter(source)
        assert any(frame.pixels is None for frame in frames)
        pixels = next(frame.pixels for frame in frames if frame.pixels is not None)
    assert (pixels.shape, pixels[0, 0].tolist()) == ((48, 64, 3), [255, 0, 0])
    assert [camera.is_closed for camera in FakePicamera2.instances] == [True, True]


@pytest.mark.parametrize("location", ["me:hunter2@cam/live", "rtspsrc user-pw=hunter2 ! fakesink"])
def test_invalid_location_is_not_echoed(location):
    with pytest.raises(InputError) as error_info:
        Source(location)
    assert "hunter2" not in str(error_info.value)


def test_source_name_depends_on_stream_but_not_password():
    urls = "rtsp://me:a@nvr/ch1", "rtsp://me:b@nvr/ch1", "rtsp://nvr/ch1", "rtsp://me:a@nvr/ch2"
    assert [get_source_name(url) == get_source_name(urls[0]) for url in urls] == [
        True,
        True,
        True,
        False,
    ]


def test_url_passed_as_image_path_is_not_echoed():
    with pytest.raises(InputError, match=r"^A URL is not a file path[^@]*$"):
        expand_image_paths([Path("rtsp://me:hunter2@cam/live")])


def test_live_recording_keeps_real_time(tmp_path, frames):
    with closing(VideoFile(tmp_path / "a.mp4", 30)) as video:
        for step in range(11):
            video.write(frames["nut"][0], time=100 + step / 10)
    assert len(read_video(tmp_path / "a.mp4")) == 31


def test_missing_pi_camera_is_never_constructed(monkeypatch):
    monkeypatch.setitem(sys.modules, "picamera2", SimpleNamespace(Picamera2=FakePicamera2))
    monkeypatch.setattr(FakePicamera2, "instances", [])
    with pytest.raises(EdgeOSRError, match="Pi camera 1 delivers no frames"):
        Source("picamera:1")
    assert FakePicamera2.instances == []


def test_portrait_video_is_upright(tmp_path):
    left_is_white = np.repeat(np.uint8([[[255] * 3, [0] * 3]]), 32, axis=1).repeat(32, axis=0)
    path = write_video(tmp_path / "phone.mp4", [left_is_white] * 3)
    data = bytearray(path.read_bytes())
    quarter_turn = 0, 1 << 16, 0, -1 << 16, 0, 0, 0, 0, 1 << 30
    struct.pack_into(">9i", data, data.index(b"tkhd") + 44, *quarter_turn)
    path.write_bytes(data)
    with Source(path) as source:
        pixels = next(iter(source)).pixels
    assert (pixels.shape, pixels[2, 2, 0] > 200) == ((64, 32, 3), True)


def test_non_utf8_video_path_is_rejected(tmp_path):
    (path := tmp_path / os.fsdecode(b"caf\xe9.avi")).touch()
    with pytest.raises(InputError, match="not UTF-8"):
        Source(path)


def test_video_with_high_fractional_rate_is_written(tmp_path):
    with closing(VideoFile(tmp_path / "fast.mp4", 119.947)) as video:
        video.write(np.zeros((32, 32, 3), np.uint8))
    assert len(read_video(tmp_path / "fast.mp4")) == 1
