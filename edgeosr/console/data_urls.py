"""Images as data URLs, for JSON responses."""

import base64

import cv2
import numpy as np

from edgeosr.imaging.codec import encode_image

_JPEG_QUALITY = 75


def encode_data_url(pixels: np.ndarray, max_side: int) -> str:
    """Return BGR `pixels` as a JPEG data URL with no side longer than `max_side`."""
    if (scale := max_side / max(pixels.shape[:2])) < 1:
        size = [max(1, round(side * scale)) for side in pixels.shape[1::-1]]
        pixels = cv2.resize(pixels, size)
    jpeg = encode_image(pixels, ".jpg", _JPEG_QUALITY)
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"
