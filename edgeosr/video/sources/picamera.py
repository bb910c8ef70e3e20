"""A Raspberry Pi's CSI camera, which OpenCV cannot read."""

import importlib
import re
from concurrent.futures import TimeoutError as FrameTimeoutError
from contextlib import suppress
from typing import Any

import numpy as np

from edgeosr.errors import EdgeOSRError
from edgeosr.video.sources.captures import DEFAULT_FPS, TIMEOUT_SECONDS, CameraSettings, Capture

_DEFAULT_SIZE = (1280, 720)
_MAX_OPEN_FAILURES = 200


class PiCameraCapture(Capture):
    """The source "picamera", or "picamera:1" for the second camera."""

    is_camera = True

    def __init__(self, location: str, settings: CameraSettings) -> None:
        super().__init__(location, settings)
        try:
            self._picamera2 = importlib.import_module("picamera2")
        except ImportError as error:
            raise EdgeOSRError(
                "The Pi camera needs Picamera2. Run `sudo apt install python3-picamera2`, and "
                "create the virtual environment with --system-site-packages."
            ) from error
        self._index = int(location.partition(":")[2] or 0)
        self._size = settings.size or _DEFAULT_SIZE
        self._camera: Any = None
        self._open_failure_count = 0
        self.fps = settings.fps or DEFAULT_FPS

    @staticmethod
    def accepts_location(location: str) -> bool:
        return bool(re.fullmatch(r"picamera(:\d{1,2})?", location))

    @property
    def failure_message(self) -> str:
        return (
            f"Pi camera {self._index} delivers no frames. Check its cable with `rpicam-hello "
            "--list-cameras`, and that no other program is using it."
        )

    def open(self) -> None:
        # Picamera2 leaks a pipe whenever it fails to open a camera, so the retries are limited.
        if self._index >= len(self._picamera2.Picamera2.global_camera_info()):
            return
        if self._open_failure_count >= _MAX_OPEN_FAILURES:
            raise EdgeOSRError(self.failure_message)
        try:
            self._camera = self._picamera2.Picamera2(self._index)
            # libcamera's RGB888 has the byte order blue, green, red.
            stream, controls = {"format": "RGB888", "size": self._size}, {"FrameRate": self.fps}
            self._camera.configure(
                self._camera.create_video_configuration(stream, controls=controls)
            )
            self._camera.start()
        except (IndexError, RuntimeError, OSError):
            self._open_failure_count += self._camera is None
            self.release()

    def read(self) -> np.ndarray | None:
        with suppress(FrameTimeoutError, TimeoutError, RuntimeError):
            return self._camera and self._camera.capture_array(wait=TIMEOUT_SECONDS)
        return None

    def release(self) -> None:
        camera, self._camera = self._camera, None
        if camera:
            with suppress(RuntimeError, OSError):
                # A read that timed out would keep the camera from stopping.
                camera.cancel_all_and_flush()
                camera.close()
