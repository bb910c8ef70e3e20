"""Per-pixel comparison of an image with the expected appearance of the empty scene."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

# Deviations are uint8, on which morphology is four times as fast as on float32. This value is a
# deviation of one tolerance.
TOLERANCE = 10
KERNEL_3X3 = np.ones((3, 3), np.uint8)

# A deviation is significant at this many standard deviations of the surface's texture and noise.
_SIGMA_MULTIPLE = 4.0
# Lower limits of the tolerances in grey levels, for gloss and codec artefacts.
_MIN_LUMA_TOLERANCE, _MIN_CHROMA_TOLERANCE = 10.0, 5.0
# Uneven light changes luma and chroma by up to these fractions.
_RELATIVE_LUMA_TOLERANCE, _RELATIVE_CHROMA_TOLERANCE = 0.10, 0.08
# Vibration and resampling move a static edge, which changes luma and chroma by up to these
# fractions of its contrast.
_EDGE_LUMA_TOLERANCE, _EDGE_CHROMA_TOLERANCE = 0.5, 0.15
# Ambient light keeps a shadow above this fraction of the surface's luma.
_MIN_SHADOW_RATIO = 0.5
# Grain, stains and light reflected into a shadow saturate the surface's own hue. They at most
# double its chroma, and add at most this many grey levels.
_MAX_SATURATION_LEVELS = 12.0
# The gain is a median over these fractions of the flattened image. A regular grid would alias
# with the seams of a belt.
_GAIN_POSITIONS = np.sort(np.random.default_rng(0).random(256))
# Added to grey levels in a ratio, so that it is stable near black.
_RATIO_OFFSET = 2.0
# BGR to Y, Cr, Cb by ITU-R BT.601, in which cameras and codecs quantize.
_COLOR_MATRIX = np.array(
    [[0.114, 0.587, 0.299], [-0.081, -0.419, 0.5], [0.5, -0.331, -0.169]], np.float32
)
_CHROMA_ZERO = 128
_COLOR_OFFSET = np.array([0, _CHROMA_ZERO, _CHROMA_ZERO], np.float32)


@dataclass(frozen=True)
class Deviation:
    """The (height, width) uint8 differences between an image and the empty scene.

    Attributes:
        score: The deviation that no shadow explains, on the scale of `TOLERANCE`.
        darkness: The loss of luma, on the scale of `TOLERANCE`.
        is_edge: 1 at edges of the image that the empty scene lacks, otherwise 0.
        is_near_scene_edge: 1 within two pixels of an edge of the empty scene, where a deviation
            may come from a displacement of that edge.
        is_on_scene_edge: 1 where an edge of the empty scene raises the tolerance enough to hide
            an item.
    """

    score: np.ndarray
    darkness: np.ndarray
    is_edge: np.ndarray
    is_near_scene_edge: np.ndarray
    is_on_scene_edge: np.ndarray

    def find_deviating_pixels(self, threshold: int = TOLERANCE) -> np.ndarray:
        """Return a uint8 mask that is 1 where `score` or `darkness` exceeds `threshold`."""
        return (cv2.max(self.score, self.darkness) > threshold).view(np.uint8)


class ReferenceImage:
    """The empty scene at the working resolution, with precomputed per-pixel tolerances.

    Args:
        mean: (height, width, 3) float32 BGR.
        sigma: Standard deviations of luma and of each chroma component in grey levels, float32
            with shape (2,) or (height, width, 2).

    Attributes:
        mean: The argument, not copied.
    """

    def __init__(self, mean: np.ndarray, sigma: np.ndarray) -> None:
        self.mean = mean
        planes = _convert_to_planes(cv2.convertScaleAbs(mean), None)
        luma, red, blue = _center_planes(planes)
        chroma = cv2.magnitude(red, blue) + np.float32(1e-3)
        self._luma = luma
        self._hue = red / chroma, blue / chroma
        self._chroma_per_luma = chroma / np.maximum(luma, _RATIO_OFFSET)
        self._max_chroma = chroma + np.minimum(chroma, _MAX_SATURATION_LEVELS)

        luma_tolerance = np.maximum(
            _RELATIVE_LUMA_TOLERANCE * luma,
            np.maximum(_SIGMA_MULTIPLE * sigma[..., 0], _MIN_LUMA_TOLERANCE),
        )
        chroma_tolerance = _RELATIVE_CHROMA_TOLERANCE * chroma
        chroma_tolerance += np.maximum(_SIGMA_MULTIPLE * sigma[..., 1], _MIN_CHROMA_TOLERANCE)
        gradient = _compute_gradient(planes)
        nearby_gradient = cv2.dilate(gradient, KERNEL_3X3)
        min_contrast = cv2.convertScaleAbs(luma_tolerance)
        self._is_near_edge = (nearby_gradient > min_contrast).view(np.uint8)
        self._edge_threshold = cv2.max(
            min_contrast, cv2.addWeighted(nearby_gradient, 1, min_contrast, 0.5, 0)
        )

        edge_contrast = gradient.astype(np.float32)
        self._is_on_edge = (_EDGE_LUMA_TOLERANCE * edge_contrast > 2 * luma_tolerance).view(
            np.uint8
        )
        luma_tolerance = np.maximum(luma_tolerance, _EDGE_LUMA_TOLERANCE * edge_contrast)
        chroma_tolerance = np.maximum(chroma_tolerance, _EDGE_CHROMA_TOLERANCE * edge_contrast)
        self._luma_weight = TOLERANCE / luma_tolerance
        self._chroma_weight = TOLERANCE / chroma_tolerance
        # Subtracted from the darkness, this leaves a score of one tolerance at the darkest shadow.
        max_shadow = cv2.convertScaleAbs(luma * self._luma_weight, alpha=1 - _MIN_SHADOW_RATIO)
        self._shadow_darkness = np.maximum(max_shadow, TOLERANCE) - TOLERANCE

    def estimate_gain(self, image: np.ndarray, is_item: np.ndarray | None = None) -> np.ndarray:
        """Return the (3,) factors that give the BGR `image` the exposure of the reference.

        Args:
            image: (height, width, 3) uint8.
            is_item: (height, width), non-zero at pixels to ignore.
        """
        indices = (_GAIN_POSITIONS * (image.size // 3)).astype(np.intp)
        if is_item is not None and (is_surface := is_item.take(indices) == 0).any():
            indices = indices[is_surface]
        expected, actual = (
            array.reshape(-1, 3).take(indices, axis=0) for array in (self.mean, image)
        )
        ratios = (expected + _RATIO_OFFSET) / (actual + np.float32(_RATIO_OFFSET))
        return np.partition(ratios, len(ratios) // 2, axis=0)[len(ratios) // 2]

    def compute_residuals(
        self, image: np.ndarray, gain: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the luma loss and the unexplained chroma distance, in float32 grey levels.

        Args:
            image: (height, width, 3) uint8 BGR.
            gain: The (3,) factors to apply to `image`, if any.
        """
        return self._compare_planes(_convert_to_planes(image, gain))

    def compute_deviation(self, image: np.ndarray, gain: np.ndarray | None = None) -> Deviation:
        """Return the deviation of `image`. The arguments are those of `compute_residuals`."""
        planes = _convert_to_planes(image, gain)
        luma_loss, chroma_distance = self._compare_planes(planes)
        luma_loss *= self._luma_weight
        chroma_distance *= self._chroma_weight
        contrast = cv2.convertScaleAbs(luma_loss)
        darkness = contrast * (luma_loss > 0).view(np.uint8)
        score = cv2.max(contrast - darkness, cv2.subtract(darkness, self._shadow_darkness))
        score = cv2.max(score, cv2.convertScaleAbs(chroma_distance))
        is_edge = _compute_gradient(planes) > self._edge_threshold
        return Deviation(
            score, darkness, is_edge.view(np.uint8), self._is_near_edge, self._is_on_edge
        )

    def _compare_planes(self, planes: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        luma, red, blue = _center_planes(planes)
        # Of the chroma values that a shadow or a stain can have, subtract the nearest.
        chroma = red * self._hue[0]
        cv2.accumulateProduct(blue, self._hue[1], chroma)
        cv2.min(chroma, self._max_chroma, chroma)
        cv2.max(chroma, luma * self._chroma_per_luma, chroma)
        np.negative(chroma, out=chroma)
        cv2.accumulateProduct(chroma, self._hue[0], red)
        cv2.accumulateProduct(chroma, self._hue[1], blue)
        return np.subtract(self._luma, luma, out=luma), cv2.magnitude(red, blue, chroma)


def apply_gain(image: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """Return the uint8 BGR `image` with each channel multiplied by its element of `gain`."""
    return cv2.transform(image, np.diag(gain))


def _convert_to_planes(image: np.ndarray, gain: np.ndarray | None) -> Sequence[np.ndarray]:
    """Return the uint8 Y, Cr and Cb planes of the uint8 BGR `image`, multiplied by `gain`."""
    matrix = _COLOR_MATRIX if gain is None else _COLOR_MATRIX * gain
    return cv2.split(cv2.transform(image, np.column_stack([matrix, _COLOR_OFFSET])))


def _center_planes(planes: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return Y, Cr and Cb `planes` as float32, with grey at zero chroma."""
    # Flipping the sign bit subtracts 128 without a pass over float32 values.
    signed = [(plane ^ _CHROMA_ZERO).view(np.int8) for plane in planes[1:]]
    return [plane.astype(np.float32) for plane in (planes[0], *signed)]


def _compute_gradient(planes: Sequence[np.ndarray]) -> np.ndarray:
    """Return the uint8 range of luma or of chroma in each 3 x 3 window, whichever is larger."""
    luma, red, blue = (cv2.morphologyEx(plane, cv2.MORPH_GRADIENT, KERNEL_3X3) for plane in planes)
    chroma = cv2.max(red, blue)
    # Chroma spans about half of the range that the same colours span in BGR.
    return cv2.max(luma, cv2.add(chroma, chroma))
