"""Saving frames into the class directories of a dataset."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from edgeosr.errors import InputError
from edgeosr.files import write_atomically
from edgeosr.imaging.codec import encode_image
from edgeosr.imaging.image_files import is_hidden
from edgeosr.names import find_name, normalize_class_name


def resolve_class_directory(data_directory: Path, name: str) -> Path:
    """Return the directory of the class `name`, in its existing spelling if there is one."""
    name = normalize_class_name(name)
    if is_hidden(name) or set(name) & set("/\\:"):
        raise InputError(
            f"{name!r} cannot name a directory. Remove slashes, colons and a leading dot."
        )
    if data_directory.exists() and not data_directory.is_dir():
        raise InputError(f"{data_directory} is a file. Pass a directory for the images.")
    existing_name = find_name(name, (path.name for path in data_directory.glob("*/")))
    return data_directory / (existing_name or name)


def save_images(frames: Iterable[np.ndarray], directory: Path) -> None:
    """Write BGR `frames` as JPEGs named by content hash, so none overwrites a different image."""
    for frame in frames:
        jpeg = encode_image(frame, ".jpg")
        path = directory / f"{hashlib.sha256(jpeg).hexdigest()[:16]}.jpg"
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(jpeg)
