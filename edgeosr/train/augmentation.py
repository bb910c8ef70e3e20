"""Random geometric and photometric augmentation of training images."""

import math

import cv2
import numpy as np

_MIN_AREA_FRACTION = 0.35
_MAX_LOG_STRETCH = 0.15
_MAX_ROTATION_DEGREES = 15
_MAX_LOG_EXPOSURE = 0.2
_MAX_CONTRAST_CHANGE = 0.2
# Small, because colour is often the only difference between two classes.
_MAX_LOG_CHANNEL_GAIN = 0.04
_PIXEL_VALUES = np.arange(256).reshape(256, 1, 1)
_CONTRAST_PIVOT = 115


def augment_image(
    crop: np.ndarray,
    size: int,
    rng: np.random.Generator,
    min_area_fraction: float = _MIN_AREA_FRACTION,
) -> np.ndarray:
    """Return a (size, size, 3) RGB uint8 augmentation of the square BGR image `crop`."""
    warped = cv2.warpAffine(
        crop,
        _sample_affine_transform(len(crop), size, min_area_fraction, rng),
        (size, size),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REFLECT,
    )
    return cv2.cvtColor(cv2.LUT(warped, _sample_tone_curve(rng)), cv2.COLOR_BGR2RGB)


def _sample_affine_transform(
    source_size: int, size: int, min_area_fraction: float, rng: np.random.Generator
) -> np.ndarray:
    """Return a (2, 3) output-to-source matrix: a random crop, stretch, rotation and flip."""
    side = source_size * math.sqrt(rng.uniform(min_area_fraction, 1))
    center = rng.uniform(side / 2, source_size - side / 2, 2)
    stretch = math.exp(rng.uniform(-_MAX_LOG_STRETCH, _MAX_LOG_STRETCH))
    angle = math.radians(rng.uniform(-_MAX_ROTATION_DEGREES, _MAX_ROTATION_DEGREES))
    rotation = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
    linear = rotation * [rng.choice([-1, 1]) * stretch, 1 / stretch] * side / size
    return np.column_stack([linear, center - 0.5 - linear @ np.full(2, (size - 1) / 2)])


def _sample_tone_curve(rng: np.random.Generator) -> np.ndarray:
    """Return a (256, 1, 3) uint8 lookup table with random contrast, exposure and colour gains."""
    contrast = 1 + rng.uniform(-_MAX_CONTRAST_CHANGE, _MAX_CONTRAST_CHANGE)
    log_exposure = rng.uniform(-_MAX_LOG_EXPOSURE, _MAX_LOG_EXPOSURE)
    gains = np.exp(log_exposure + rng.uniform(-_MAX_LOG_CHANNEL_GAIN, _MAX_LOG_CHANNEL_GAIN, 3))
    curve = ((_PIXEL_VALUES - _CONTRAST_PIVOT) * contrast + _CONTRAST_PIVOT) * gains
    return np.clip(curve, 0, 255).astype(np.uint8)
