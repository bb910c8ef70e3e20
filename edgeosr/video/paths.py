"""Paths of video files."""

from pathlib import Path

from edgeosr.errors import InputError


def to_opencv_path(path: Path) -> str:
    """Return `path` as an absolute path, so that FFmpeg parses no leading "name:" as a protocol."""
    name = str(path.absolute())
    try:
        name.encode()
    except UnicodeEncodeError:
        raise InputError(
            f"OpenCV cannot open the path {name!r}: it is not UTF-8. Rename it."
        ) from None
    return name
