"""Deterministic augmentations of stored crops, for registration and the empty state."""

from collections.abc import Iterator

import cv2
import numpy as np

from edgeosr.imaging.codec import decode_stored_crop, encode_image

# (zoom, x offset, y offset), in order of priority. Offsets are fractions of the side from the
# center. They substitute for the random crops that a trained class gets.
_SCALE_TRANSFORMS = (
    (1.8, 0, 0),
    (0.75, 0, 0),
    (2, 0.22, 0.22),
    (2, -0.22, -0.22),
    (1.35, 0, 0),
    (0.55, 0, 0),
    (2, 0.22, -0.22),
    (2, -0.22, 0.22),
)
_TARGET_VARIANTS_PER_CLASS = 20
_MIN_VARIANTS_PER_IMAGE = 2
_TARGET_ROTATIONS_PER_CLASS = 36
_MIN_ROTATIONS_PER_IMAGE = 3


def generate_scale_variants(crop: np.ndarray, image_count: int) -> Iterator[np.ndarray]:
    """Yield zoomed copies of a square BGR `crop`: more of them for a smaller `image_count`."""
    variant_count = max(_TARGET_VARIANTS_PER_CLASS // image_count, _MIN_VARIANTS_PER_IMAGE)
    for zoom, *offset in _SCALE_TRANSFORMS[:variant_count]:
        translation = len(crop) * (0.5 - zoom * (0.5 + np.array(offset)))
        matrix = np.column_stack([zoom * np.eye(2), translation])
        yield cv2.warpAffine(crop, matrix, crop.shape[1::-1], borderMode=cv2.BORDER_REFLECT)


def generate_rotation_variants(
    crop: np.ndarray, image_index: int, image_count: int
) -> Iterator[np.ndarray]:
    """Yield rotated copies of an item's `crop`, which is one of `image_count`.

    The angles of the images interleave, so that they cover the circle even if all show one pose.
    """
    variant_count = max(_TARGET_ROTATIONS_PER_CLASS // image_count, _MIN_ROTATIONS_PER_IMAGE)
    for step in range(variant_count):
        yield rotate_crop(crop, 360 * (step + (image_index + 0.5) / image_count) / variant_count)


def rotate_crop(crop: np.ndarray, degrees: float) -> np.ndarray:
    """Return an item's `crop` rotated about its center, with the same shape."""
    height, width = crop.shape[:2]
    matrix = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), degrees, 1)
    return cv2.warpAffine(
        crop, matrix, (width, height), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
    )


def generate_photometric_variants(crop: np.ndarray) -> Iterator[np.ndarray]:
    """Yield copies of a BGR `crop` with motion blur, JPEG artifacts and changed exposure."""
    blur_length = max(len(crop) // 50, 3)
    yield cv2.blur(crop, (blur_length, 1))
    yield cv2.blur(crop, (1, blur_length))
    yield decode_stored_crop(encode_image(crop, ".jpg", jpeg_quality=60))
    yield cv2.convertScaleAbs(crop, alpha=0.7)
    yield np.clip(np.random.default_rng(0).normal(1.25 * crop, 4), 0, 255).astype(np.uint8)
