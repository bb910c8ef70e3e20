"""Synthetic views of a training item: at any rotation, on other surfaces, beside other items."""

import cv2
import numpy as np

from edgeosr.imaging.codec import decode_stored_crop, encode_image
from edgeosr.imaging.item_crops import crop_items
from edgeosr.imaging.preprocessing import Preprocessing

# Lengths are fractions of the cut-out's side.
_MAX_SHADOW_OFFSET, _SHADOW_SIGMA_RANGE, _MAX_SHADOW_DEPTH = 0.08, (0.01, 0.04), 0.5
_NEIGHBOR_DISTANCE_RANGE, _NEIGHBOR_PROBABILITY = (0.5, 0.75), 0.4
_MAX_TEXTURE_CONTRAST = 0.08
# An item that erosion reduces below this fraction of its area is too thin for it.
_MIN_ERODED_FRACTION = 0.7
# The error of a locator, as a fraction of the box's longer side.
_BOX_ERROR_SIGMA = 0.02
_MAX_LOG_EXPOSURE, _MAX_NOISE_SIGMA, _JPEG_QUALITY_RANGE = 0.25, 4, (50, 100)
# The standard deviation of uniformly distributed int8 values.
_INT8_SIGMA = 74


def render_view(
    cutout: np.ndarray, preprocessing: Preprocessing, degrees: float, rng: np.random.Generator
) -> np.ndarray:
    """Return the BGR crop that the camera would produce for the item in a random scene.

    Args:
        cutout: A `TrainingItem.cutout`.
        preprocessing: The preprocessing of the locating model.
        degrees: The item's rotation.
        rng: Determines the surface, the shadow, the neighbor, the noise and the box's error.
    """
    side = len(cutout)
    rotation = cv2.getRotationMatrix2D(((side - 1) / 2,) * 2, degrees, 1)
    rotated = cv2.warpAffine(cutout, rotation, (side, side), borderMode=cv2.BORDER_REPLICATE)
    image, alpha = np.ascontiguousarray(rotated[..., :3]), np.ascontiguousarray(rotated[..., 3])
    x, y, width, height = cv2.boundingRect(alpha)
    max_error = max(min(width, height) - 2, 0) / 4
    errors = rng.normal(0, _BOX_ERROR_SIGMA * max(width, height), 4).clip(-max_error, max_error)
    box = np.array([x, y, x + max(width, 1), y + max(height, 1)]) + errors
    scene = _simulate_camera(_composite_item(image, alpha, rng), rng)
    return crop_items(scene, [box], preprocessing)[0]


def _composite_item(image: np.ndarray, alpha: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the item of `image` on a random surface, with a shadow and possibly a neighbor."""
    side = len(image)
    # The outermost pixels of an item are blended with its original surface.
    eroded = cv2.erode(alpha, np.ones((3, 3), np.uint8))
    if eroded.sum() > _MIN_ERODED_FRACTION * alpha.sum():
        alpha = eroded
    weights = cv2.blur(alpha, (2, 2)).astype(np.float32) / 255
    shadow = _translate_image(
        weights, rng.uniform(0, _MAX_SHADOW_OFFSET), rng.uniform(0, 2 * np.pi)
    )
    shadow_side = round(3.5 * side * rng.uniform(*_SHADOW_SIGMA_RANGE)) | 1
    shading = 1 - rng.uniform(0, _MAX_SHADOW_DEPTH) * cv2.blur(shadow, (shadow_side, shadow_side))
    for cell_count in (4, side // 3):
        grid = rng.integers(cell_count // 4, cell_count, 2, endpoint=True) + 1
        texture = cv2.resize(rng.standard_normal(grid, np.float32), (side, side))
        shading *= 1 + rng.uniform(0, _MAX_TEXTURE_CONTRAST) * texture
    color = rng.uniform(30, 240) * (1 - rng.uniform(0, 1) ** 2 * rng.uniform(0, 1, 3))
    scene = cv2.merge([cv2.convertScaleAbs(shading, alpha=channel) for channel in color])
    if rng.random() < _NEIGHBOR_PROBABILITY:
        # The neighbor is the item itself in other colors, so a view depends on no other image.
        offset = rng.uniform(*_NEIGHBOR_DISTANCE_RANGE), rng.uniform(0, 2 * np.pi)
        neighbor = _translate_image(np.ascontiguousarray(image[..., rng.permutation(3)]), *offset)
        neighbor_weights = _translate_image(weights, *offset)
        scene = cv2.blendLinear(neighbor, scene, neighbor_weights, 1 - neighbor_weights)
    return cv2.blendLinear(image, scene, weights, 1 - weights)


def _translate_image(image: np.ndarray, distance: float, radians: float) -> np.ndarray:
    """Return the square `image` shifted by the fraction `distance` of its side, padded with 0."""
    shift = len(image) * distance * np.array([np.cos(radians), np.sin(radians)])
    return cv2.warpAffine(
        image, np.column_stack([np.eye(2), shift]), image.shape[:2], flags=cv2.INTER_NEAREST
    )


def _simulate_camera(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return `image` with a random exposure, sensor noise and compression artifacts."""
    gain = np.exp(rng.uniform(-_MAX_LOG_EXPOSURE, _MAX_LOG_EXPOSURE))
    noise = rng.integers(-128, 128, image.shape, np.int8)
    noisy = cv2.addWeighted(
        image, gain, noise, rng.uniform(0, _MAX_NOISE_SIGMA) / _INT8_SIGMA, 0, dtype=cv2.CV_8U
    )
    quality = int(rng.integers(*_JPEG_QUALITY_RANGE))
    return decode_stored_crop(encode_image(noisy, ".jpg", jpeg_quality=quality))
