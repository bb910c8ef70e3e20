"""Listing and reading image files."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from edgeosr.errors import InputError
from edgeosr.imaging.codec import decode_image
from edgeosr.imaging.preprocessing import Preprocessing, extract_crop, is_black, preprocess_frame
from edgeosr.imaging.regions import WHOLE_FRAME, Region
from edgeosr.parallel import map_with_prefetch
from edgeosr.progress import log, show_progress

# Includes formats that OpenCV cannot decode, so that such files are reported and not ignored.
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".pgm", ".ppm"}
    | {".gif", ".avif", ".heic", ".heif"}
)
MAX_FILE_BYTES = 512 << 20

# A JPEG decoded to at least this multiple of the input size passes through the same final resize
# steps as a full-resolution frame.
_MIN_DECODED_SCALE = 2

_Result = TypeVar("_Result")


def read_image(path: Path) -> np.ndarray:
    """Return the image at `path` as a (height, width, 3) BGR uint8 array."""
    return decode_image(read_file(path), path)


def read_file(path: Path) -> bytes:
    """Return the content of `path`. Raise `InputError` if it is unreadable or too large."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is over {MAX_FILE_BYTES >> 20} MB. Save it as JPEG.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the file.") from error


def decode_crop(
    data: bytes, name: object, preprocessing: Preprocessing, region: Region = WHOLE_FRAME
) -> np.ndarray:
    """Return the square BGR crop of `region`, decoded at the lowest sufficient resolution.

    Args:
        data: The content of an image file.
        name: The image's name in error messages.
        preprocessing: The preprocessing that the crop is for. See `extract_crop`.
        region: The part of the image to crop.
    """
    left, top, right, bottom = region.box
    min_region_side = _MIN_DECODED_SCALE * preprocessing.size / preprocessing.crop
    min_side = min_region_side / min(right - left, bottom - top)
    return extract_crop(region.crop_frame(decode_image(data, name, min_side)), preprocessing)


def read_crop(path: Path, preprocessing: Preprocessing, region: Region = WHOLE_FRAME) -> np.ndarray:
    """Apply `decode_crop` to the file `path`. Raise `InputError` if the crop is black."""
    crop = decode_crop(read_file(path), path, preprocessing, region)
    if is_black(preprocess_frame(crop, preprocessing)):
        raise InputError(f"{path} is all black. Capture it again or remove it.")
    return crop


def read_files(
    paths: Sequence[Path], read: Callable[[Path], _Result]
) -> Iterator[tuple[Path, _Result | InputError]]:
    """Apply `read` in a thread pool. Yield each path with its result or error, in order."""

    def try_read(path: Path) -> tuple[Path, _Result | InputError]:
        try:
            return path, read(path)
        except InputError as error:
            return path, error

    return map_with_prefetch(try_read, paths)


def read_valid_files(
    paths: Sequence[Path], read: Callable[[Path], _Result], label: str
) -> Iterator[tuple[Path, _Result]]:
    """Like `read_files`, but log and skip invalid files, with a progress bar named `label`.

    Raises:
        InputError: Every file is invalid.
    """
    errors = []
    for path, result in show_progress(read_files(paths, read), label, len(paths)):
        if isinstance(result, InputError):
            errors.append(result)
        else:
            yield path, result
    if errors and len(errors) == len(paths):
        suffix = " No other image is usable either." if len(errors) > 1 else ""
        raise InputError(f"{errors[0]}{suffix}")
    for error in errors:
        log.warning("Skipped: %s", error)
    if len(errors) > 1:
        log.warning("Skipped %d of the %d images.", len(errors), len(paths))


def is_hidden(name: str) -> bool:
    """Return whether `name` is a dotfile, or a metadata directory of macOS or Synology."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def list_subdirectories(directory: Path) -> list[Path]:
    """Return the sorted immediate subdirectories of `directory` that are not hidden."""
    return sorted(
        path for path in directory.iterdir() if not is_hidden(path.name) and path.is_dir()
    )


def list_images(directory: Path) -> list[Path]:
    """Return the images under `directory` at any depth, following symlinks, in a stable order."""
    return list(_walk_images(directory))


def has_images(directory: Path) -> bool:
    """Return whether `directory` contains an image at any depth."""
    return any(_walk_images(directory))


def expand_image_paths(paths: Iterable[Path]) -> list[Path]:
    """Replace each directory in `paths` by its images. Files are kept whatever their suffix."""
    image_paths = []
    for path in paths:
        if not path.exists() and re.match(r"\w\w+:/", str(path)):
            # The message omits the URL, which may contain a password.
            raise InputError(
                "A URL is not a file path. Pass a stream with --source, or download the image."
            )
        if not path.exists():
            raise InputError(f"{path} does not exist. Check the path.")
        matches = list_images(path) if path.is_dir() else [path]
        if not matches:
            raise InputError(f"{path} contains no images. Pass a directory with JPEG or PNG files.")
        image_paths += matches
    return image_paths


def walk_files(directory: Path) -> Iterator[Path]:
    """Yield the files under `directory` that are not hidden, in the order of `list_images`."""
    visited = set()
    for parent, subdirectories, files in os.walk(directory, onerror=_raise_error, followlinks=True):
        resolved_parent = Path(parent).resolve()
        if resolved_parent in visited:
            subdirectories.clear()
            continue
        visited.add(resolved_parent)
        subdirectories[:] = sorted(name for name in subdirectories if not is_hidden(name))
        yield from (Path(parent, name) for name in sorted(files) if not is_hidden(name))


def _walk_images(directory: Path) -> Iterator[Path]:
    return (path for path in walk_files(directory) if path.suffix.lower() in IMAGE_SUFFIXES)


def _raise_error(error: OSError) -> None:
    raise error
