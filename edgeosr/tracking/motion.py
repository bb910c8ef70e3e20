"""Motion in a crop, measured on a thumbnail: whether inference is needed, and how far it moved."""

import cv2
import numpy as np

# An item a twentieth of the crop wide still fills a cell, and sensor noise averages out.
_THUMBNAIL_SIDE, _SAMPLE_GRID_SIDE = 28, 224
_MAX_STATIC_DIFFERENCE = 5
_MAX_SKIPPED_FRAMES = 30

# Standard deviations, in cells, of a band-pass filter that drops camera shake and illumination.
_FINE_SIGMA, _COARSE_SIGMA = 1.3, 5.0
# Contrast below about one grey level is noise, and must not be scaled up to unit length.
_MIN_SIGNATURE_NORM = 20.0
# Rails and neighbouring items lie at the border, so the centre has the highest weight.
_WINDOW_PROFILE = np.hanning(_THUMBNAIL_SIDE + 6)[3:-3].astype(np.float32) ** 0.5
_WINDOW = np.outer(_WINDOW_PROFILE, _WINDOW_PROFILE)[..., None]
_BLOCK_COUNT, _MIN_UNCHANGED_COSINE = 4, 0.9


def make_thumbnail(pixels: np.ndarray) -> np.ndarray:
    """Return the (28, 28, 3) uint8 cell means of a crop of any size."""
    samples = cv2.resize(pixels, (_SAMPLE_GRID_SIDE,) * 2)
    return cv2.resize(samples, (_THUMBNAIL_SIDE,) * 2, interpolation=cv2.INTER_AREA)


def compute_signature(thumbnail: np.ndarray) -> np.ndarray:
    """Return a vector of at most unit length that describes where the crop's structure lies.

    A network's feature hardly changes when an item moves; the signature does. The squared
    distance between two signatures is 0 for a static scene and about 2 for unrelated ones.
    """
    cells = thumbnail.astype(np.float32)
    fine = cv2.GaussianBlur(cells, (0, 0), _FINE_SIGMA)
    coarse = cv2.GaussianBlur(cells, (0, 0), _COARSE_SIGMA)
    signature = ((fine - coarse) * _WINDOW).ravel()
    return signature / np.hypot(np.linalg.norm(signature), _MIN_SIGNATURE_NORM)


def measure_unchanged_fraction(reference: np.ndarray, signature: np.ndarray) -> float:
    """Return the fraction of the structure in `reference` that `signature` has in place.

    Each block is compared by its cosine, so a shadow leaves it unchanged, and a hand changes only
    the blocks that it covers. Motion changes all of them.
    """
    side = _THUMBNAIL_SIDE // _BLOCK_COUNT
    first, second = (
        vector.reshape(_BLOCK_COUNT, side, _BLOCK_COUNT, -1) for vector in (reference, signature)
    )
    energies, other_energies, products = (
        (left * right).sum(axis=(1, 3))
        for left, right in ((first, first), (second, second), (first, second))
    )
    is_unchanged = products >= _MIN_UNCHANGED_COSINE * np.sqrt(energies * other_energies)
    return float(energies[is_unchanged].sum() / max(energies.sum(), 1e-12))


class MotionDetector:
    """Compares each thumbnail with the last one that changed, so a slow drift accumulates."""

    def __init__(self) -> None:
        self._reference: np.ndarray | None = None
        self._frames_since_change = 0

    def has_changed(self, thumbnail: np.ndarray) -> bool:
        """Return True if the caller must run inference; at least once in 30 frames."""
        self._frames_since_change += 1
        if (
            self._reference is not None
            and self._frames_since_change < _MAX_SKIPPED_FRAMES
            and cv2.norm(thumbnail, self._reference, cv2.NORM_INF) <= _MAX_STATIC_DIFFERENCE
        ):
            return False
        self._reference, self._frames_since_change = thumbnail, 0
        return True
