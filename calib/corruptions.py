"""Image corruptions: blur, low light, noise, JPEG compression and occlusion."""

from collections.abc import Iterable, Iterator
from itertools import cycle

import cv2
import numpy as np

from edgeosr.imaging.codec import decode_stored_crop, encode_image

LEVELS = ("mild", "strong")


def corrupt_frames(
    frames: Iterable[np.ndarray], kind: str | None = None, level: str = "strong"
) -> Iterator[np.ndarray]:
    """Yield BGR `frames` corrupted deterministically by `kind`, or by each kind in rotation."""
    rng = np.random.default_rng(0)
    for frame, name in zip(frames, cycle([kind] if kind else CORRUPTIONS)):
        corrupt, *strengths = CORRUPTIONS[name]
        yield corrupt(frame, strengths[LEVELS.index(level)], rng)


def _blur(frame: np.ndarray, fraction: float, rng: np.random.Generator) -> np.ndarray:
    return cv2.GaussianBlur(frame, (0, 0), fraction * min(frame.shape[:2]))


def _darken(frame: np.ndarray, gain: float, rng: np.random.Generator) -> np.ndarray:
    return _add_noise(gain * frame, 3, rng)


def _add_noise(frame: np.ndarray, noise_std: float, rng: np.random.Generator) -> np.ndarray:
    return np.clip(rng.normal(frame, noise_std), 0, 255).astype(np.uint8)


def _compress_jpeg(frame: np.ndarray, quality: float, rng: np.random.Generator) -> np.ndarray:
    return decode_stored_crop(encode_image(frame, ".jpg", jpeg_quality=int(quality)))


def _occlude(frame: np.ndarray, fraction: float, rng: np.random.Generator) -> np.ndarray:
    occluded, side = frame.copy(), round(fraction * min(frame.shape[:2]))
    y, x = rng.integers(np.array(frame.shape[:2]) - side + 1)
    occluded[y : y + side, x : x + side] = rng.integers(256, size=3)
    return occluded


# The function, and its strength for each of `LEVELS`.
CORRUPTIONS = {
    "blur": (_blur, 1 / 256, 1 / 150),
    "low light": (_darken, 0.6, 0.35),
    "noise": (_add_noise, 8, 15),
    "JPEG": (_compress_jpeg, 40, 15),
    "cover": (_occlude, 0.25, 0.4),
}
