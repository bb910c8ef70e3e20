"""The table of source kinds."""

import re

from edgeosr.errors import InputError
from edgeosr.video.sources import captures, picamera
from edgeosr.video.sources.captures import CameraSettings, Capture
from edgeosr.video.sources.matching import get_source_name

# The first type that accepts a location is used. A GStreamer pipeline may contain a URL.
CAPTURE_TYPES: tuple[type[Capture], ...] = (
    captures.CameraCapture,
    picamera.PiCameraCapture,
    captures.GStreamerCapture,
    captures.StreamCapture,
    captures.ImageDirectoryCapture,
    captures.VideoFileCapture,
)


def create_capture(location: str, settings: CameraSettings) -> Capture:
    """Return an unopened capture for `location`.

    Raises:
        InputError: No type accepts `location`, or `settings` are set for a non-camera source.
    """
    for capture_type in CAPTURE_TYPES:
        if not capture_type.accepts_location(location):
            continue
        if not capture_type.is_camera and settings != CameraSettings():
            raise InputError(
                f"size and fps can only be set for a camera, and {get_source_name(location)} is "
                "not one. Remove them."
            )
        return capture_type(location, settings)
    # A URL without its scheme, or a pipeline without its appsink, may contain a password.
    display_name = "of that name" if re.search(r":.*@|=", location) else location
    raise InputError(
        f"There is no file {display_name}. The source must be a video, a directory, a camera "
        "index or a URL."
    )
