"""The `Capture` interface, and its implementations for OpenCV and image directories."""

import re
import sys
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from edgeosr.errors import InputError
from edgeosr.imaging.image_files import expand_image_paths, read_image
from edgeosr.progress import log
from edgeosr.video.paths import to_opencv_path
from edgeosr.video.sources.matching import get_source_name, is_gstreamer_pipeline

TIMEOUT_SECONDS = 10
DEFAULT_FPS = 30.0


@dataclass(frozen=True)
class CameraSettings:
    """The frame size and rate to request. None keeps the camera's current value."""

    size: tuple[int, int] | None = None
    fps: float | None = None


class Capture(ABC):
    """One kind of source, listed in `registry.CAPTURE_TYPES`. A live one is reopened on failure.

    Args:
        location: A string for which `accepts_location` is true.
        settings: Must be the default unless `is_camera` is true.

    Attributes:
        frame_count: The length of a recording, if known. `open` sets it, and `fps` too.
    """

    is_camera = False
    is_live = True
    fps = DEFAULT_FPS
    frame_count: int | None = None

    def __init__(self, location: str, settings: CameraSettings) -> None:
        self._location, self._settings = location, settings

    @staticmethod
    @abstractmethod
    def accepts_location(location: str) -> bool:
        """Return whether `location` denotes this kind of source, without opening it."""

    @property
    @abstractmethod
    def failure_message(self) -> str:
        """The error message for a source that delivers no first frame, without credentials."""

    @abstractmethod
    def open(self) -> None:
        """Connect. If that fails, `read` returns None."""

    @abstractmethod
    def read(self) -> np.ndarray | None:
        """Wait for the next BGR frame. Return None on failure or at a recording's end."""

    @abstractmethod
    def release(self) -> None:
        """Close the device or file, if it is open."""

    def get_frame_time(self, index: int) -> float:
        """Return the timestamp in seconds of the recording's frame that was just read."""
        return index / self.fps


class _OpenCVCapture(Capture):
    _video_capture: cv2.VideoCapture | None = None

    @abstractmethod
    def _connect(self) -> cv2.VideoCapture: ...

    def open(self) -> None:
        self._video_capture = self._connect()
        fps, frame_count = (
            self._video_capture.get(cv2.CAP_PROP_FPS),
            self._video_capture.get(cv2.CAP_PROP_FRAME_COUNT),
        )
        self.fps = fps if 0 < fps <= 1000 else DEFAULT_FPS
        self.frame_count = int(frame_count) if frame_count > 0 and not self.is_camera else None

    def read(self) -> np.ndarray | None:
        # An empty MJPG frame from a USB camera raises.
        with suppress(cv2.error):
            return self._video_capture.read()[1] if self._video_capture else None
        return None

    def release(self) -> None:
        if self._video_capture:
            self._video_capture.release()
        self._video_capture = None

    def get_frame_time(self, index: int) -> float:
        return self._video_capture.get(cv2.CAP_PROP_POS_MSEC) / 1000 if self._video_capture else 0.0


class CameraCapture(_OpenCVCapture):
    is_camera = True

    @staticmethod
    def accepts_location(location: str) -> bool:
        return location.isdecimal() or location.startswith(("/dev/video", "/dev/v4l/"))

    @property
    def failure_message(self) -> str:
        return (
            f"Cannot open camera {self._location}. Check that it is connected and that no other "
            "program is using it, or try another index."
        )

    def _connect(self) -> cv2.VideoCapture:
        if self._location.isdecimal():
            # Distribution builds of OpenCV try GStreamer first, which ignores CAP_PROP_FOURCC.
            backend = cv2.CAP_V4L2 if sys.platform == "linux" else cv2.CAP_ANY
            video_capture = cv2.VideoCapture(min(int(self._location), 2**31 - 1), backend)
        else:
            video_capture = cv2.VideoCapture(self._location, cv2.CAP_V4L2)
        if self._settings.size:
            # Large raw frames exceed USB's bandwidth. A camera without MJPG ignores this.
            video_capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG"))
            video_capture.set(cv2.CAP_PROP_FRAME_WIDTH, self._settings.size[0])
            video_capture.set(cv2.CAP_PROP_FRAME_HEIGHT, self._settings.size[1])
        if self._settings.fps:
            video_capture.set(cv2.CAP_PROP_FPS, self._settings.fps)
        return video_capture


class StreamCapture(_OpenCVCapture):
    """A URL. A video file served over HTTP is a recording; everything else is live."""

    @staticmethod
    def accepts_location(location: str) -> bool:
        return "://" in location

    @property
    def failure_message(self) -> str:
        return (
            f"The stream {get_source_name(self._location)} delivers no frames. "
            "Check its address and password."
        )

    def _connect(self) -> cv2.VideoCapture:
        timeouts = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, 1000 * TIMEOUT_SECONDS]
        timeouts += [cv2.CAP_PROP_READ_TIMEOUT_MSEC, 1000 * TIMEOUT_SECONDS]
        return cv2.VideoCapture(self._location, cv2.CAP_FFMPEG, timeouts)

    def open(self) -> None:
        super().open()
        self.is_live = self.frame_count is None or self._location.lower().startswith(
            ("rtsp", "rtmp")
        )


class GStreamerCapture(_OpenCVCapture):
    @staticmethod
    def accepts_location(location: str) -> bool:
        return is_gstreamer_pipeline(location)

    @property
    def failure_message(self) -> str:
        return (
            f"The pipeline {get_source_name(self._location)} delivers no frames. Test it with "
            "gst-launch-1.0, and check with `edgeosr doctor` that OpenCV has GStreamer."
        )

    def _connect(self) -> cv2.VideoCapture:
        return cv2.VideoCapture(self._location, cv2.CAP_GSTREAMER)

    def open(self) -> None:
        super().open()
        self.is_live = self.frame_count is None

    def read(self) -> np.ndarray | None:
        pixels = super().read()
        if pixels is not None and pixels.ndim != 3:
            raise InputError(
                "The pipeline delivers frames that are not BGR. End it in "
                "`videoconvert ! video/x-raw,format=BGR ! appsink`."
            )
        return None if pixels is None else np.ascontiguousarray(pixels[..., :3])


class VideoFileCapture(_OpenCVCapture):
    is_live = False

    @staticmethod
    def accepts_location(location: str) -> bool:
        return Path(location).is_file()

    @property
    def failure_message(self) -> str:
        return f"{self._location} is not a readable video. Re-encode it as MP4."

    def _connect(self) -> cv2.VideoCapture:
        video_capture = cv2.VideoCapture(to_opencv_path(Path(self._location)))
        # OpenCV 4.11 ignores the rotation metadata by default, and 4.6 applies it in reverse.
        video_capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        is_portrait = video_capture.get(cv2.CAP_PROP_ORIENTATION_META) in (90, 270)
        self._is_upside_down = is_portrait and cv2.__version__.startswith("4.6.")
        return video_capture

    def read(self) -> np.ndarray | None:
        pixels = super().read()
        return cv2.flip(pixels, -1) if pixels is not None and self._is_upside_down else pixels


class ImageDirectoryCapture(Capture):
    """Images as the frames of a recording, in natural order: 2.jpg before 10.jpg."""

    is_live = False

    @staticmethod
    def accepts_location(location: str) -> bool:
        return bool(location) and Path(location).is_dir()

    @property
    def failure_message(self) -> str:
        return f"{self._location} contains no images."

    def open(self) -> None:
        paths = sorted(expand_image_paths([Path(self._location)]), key=_get_natural_sort_key)
        self.frame_count, self._paths = len(paths), iter(paths)

    def read(self) -> np.ndarray | None:
        if (path := next(self._paths, None)) is None:
            return None
        try:
            return read_image(path)
        except InputError as error:
            log.warning("%s", error)
            # A black frame is classified as a fault, and later frames keep their indices.
            return np.zeros((480, 640, 3), dtype=np.uint8)

    def release(self) -> None:
        """No file stays open."""


def _get_natural_sort_key(path: Path) -> list[str | int]:
    parts = re.split(r"(\d+)", str(path))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]
