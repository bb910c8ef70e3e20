"""The stored form of the empty scenes that a bundle's locator compares frames with."""

import io

import numpy as np

from edgeosr.files import read_arrays
from edgeosr.imaging.segmentation import BackgroundModel

MAX_EMPTY_SCENES = 32


def encode_empty_scene(scene: BackgroundModel) -> bytes:
    """Return `scene` as an uncompressed .npz file."""
    blob = io.BytesIO()
    np.savez(blob, mean=scene.mean, sigma=scene.sigma)
    return blob.getvalue()


def decode_empty_scene(blob: bytes) -> BackgroundModel:
    """Restore the result of `encode_empty_scene`. Damage raises `ValueError` or similar."""
    return BackgroundModel.from_arrays(read_arrays(io.BytesIO(blob), len(blob)))
