"""The learned empty scene of one fixed camera."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from edgeosr.errors import InputError
from edgeosr.imaging.segmentation.downsampling import (
    STILL_PIXEL_COUNT,
    compute_working_size,
    downsample_frame,
    validate_frame,
)
from edgeosr.imaging.segmentation.foreground import ReferenceImage, apply_gain
from edgeosr.imaging.segmentation.surface import estimate_surface

# 320 x 180, or 400 kB: between the working resolutions for video and for still images.
_MODEL_PIXEL_COUNT = 57_600
# More frames no longer change the median, and memory stays bounded for a long recording.
_MAX_FRAME_COUNT = 32
# The variance is pooled over this window in pixels, as a few frames estimate it poorly.
_VARIANCE_WINDOW = (15, 15)
# Covers the rounding of a frame's size to the working resolution.
_ASPECT_TOLERANCE = 0.02
# With fewer matching pixels than this, an image shows another scene.
_MIN_MATCHING_FRACTION = 0.4
# White balance changes the ratio of two channels by less; more is a surface of another colour.
_MAX_GAIN_SPREAD = 1.6


@dataclass(frozen=True, eq=False)
class BackgroundModel:
    """The appearance of a scene without items, at a reduced resolution.

    Attributes:
        mean: (height, width, 3) uint8 BGR.
        sigma: (height, width, 2) float16 standard deviations of luma and chroma in grey levels.
    """

    mean: np.ndarray
    sigma: np.ndarray

    def __post_init__(self) -> None:
        if self.mean.dtype != np.uint8 or self.mean.shape[2:] != (3,) or not self.mean.size:
            raise InputError(
                "BackgroundModel.mean must be uint8 with shape (height, width, 3); "
                f"got {self.mean.dtype} with shape {self.mean.shape}."
            )
        expected_shape = (*self.mean.shape[:2], 2)
        if self.sigma.dtype != np.float16 or self.sigma.shape != expected_shape:
            raise InputError(
                f"BackgroundModel.sigma must be float16 with shape {expected_shape}; "
                f"got {self.sigma.dtype} with shape {self.sigma.shape}."
            )
        if not (np.isfinite(self.sigma) & (self.sigma >= 0)).all():
            raise InputError("BackgroundModel.sigma must be finite and non-negative.")

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, BackgroundModel):
            return NotImplemented
        return np.array_equal(self.mean, other.mean) and np.array_equal(self.sigma, other.sigma)

    def __hash__(self) -> int:
        return hash(self.mean.tobytes())

    @classmethod
    def fit(cls, empty_frames: Iterable[np.ndarray]) -> "BackgroundModel":
        """Learn the scene from one or more uint8 BGR frames without items.

        For a belt, use frames of several belt positions. Their exposure may differ.

        Raises:
            InputError: If there is no frame, or the aspect ratios differ.
        """
        images = _collect_images(empty_frames)
        no_sigma = np.zeros(2, np.float32)
        reference = ReferenceImage(np.mean(images, axis=0, dtype=np.float32), no_sigma)
        images = [apply_gain(image, reference.estimate_gain(image)) for image in images]
        mean = np.median(images, axis=0).astype(np.float32)
        reference = ReferenceImage(mean, no_sigma)
        squares = np.zeros((*mean.shape[:2], 2), np.float32)
        for image in images:
            squares += np.dstack(reference.compute_residuals(image)) ** 2
        # The chroma residual is the length of a vector with two components.
        squares[..., 1] /= 2
        variance = cv2.blur(squares / len(images), _VARIANCE_WINDOW)
        # Frames of a stopped belt do not vary, but its texture will move.
        sigma = np.maximum(np.sqrt(np.maximum(variance, 0)), estimate_surface(images[0])[1])
        size = compute_working_size(mean.shape, _MODEL_PIXEL_COUNT)
        return cls(
            cv2.convertScaleAbs(downsample_frame(mean, size)),
            cv2.resize(sigma, size, interpolation=cv2.INTER_AREA).astype(np.float16),
        )

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "BackgroundModel":
        """Restore a model from the result of `to_arrays`.

        Raises:
            InputError: If an array is missing or invalid.
        """
        missing_keys = [key for key in ("mean", "sigma") if key not in arrays]
        if missing_keys:
            raise InputError(f"The arrays of a BackgroundModel lack the keys {missing_keys}.")
        return cls(np.asarray(arrays["mean"]), np.asarray(arrays["sigma"]))

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the model as keyword arguments for `np.savez`."""
        return {"mean": self.mean, "sigma": self.sigma}


# No empty scene, that of one camera, or those of several.
Backgrounds = BackgroundModel | Sequence[BackgroundModel] | None


def estimate_empty_scene(
    image: np.ndarray, background: Backgrounds
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `mean` and `sigma` of a `ReferenceImage` with the size and exposure of `image`.

    They come from `background` if the BGR `image` shows its scene, and otherwise from `image`.
    """
    return match_background(image, background) or estimate_surface(image)


def match_background(
    image: np.ndarray, background: Backgrounds
) -> tuple[np.ndarray, np.ndarray] | None:
    """Like `estimate_empty_scene`, but return None if `image` shows no scene of `background`.

    Of several scenes, the one with the most matching pixels is used, and of equals the last.
    """
    best_fraction, best_match = _MIN_MATCHING_FRACTION, None
    for model in [background] if isinstance(background, BackgroundModel) else background or ():
        if not _has_same_aspect(image.shape, model.mean.shape):
            continue
        mean, sigma = (
            cv2.resize(array.astype(np.float32), image.shape[1::-1])
            for array in (model.mean, model.sigma)
        )
        gain = ReferenceImage(mean, sigma).estimate_gain(image)
        mean, sigma = np.minimum(mean / gain, 255), sigma / gain.mean()
        deviation = ReferenceImage(mean, sigma).compute_deviation(image)
        matching_fraction = 1 - deviation.find_deviating_pixels().mean()
        if matching_fraction >= best_fraction and gain.max() <= _MAX_GAIN_SPREAD * gain.min():
            best_fraction, best_match = matching_fraction, (mean, sigma)
    return best_match


def _has_same_aspect(shape: Sequence[int], other_shape: Sequence[int]) -> bool:
    """Return whether two image shapes have the same ratio of width to height."""
    return abs(shape[1] * other_shape[0] / (shape[0] * other_shape[1]) - 1) <= _ASPECT_TOLERANCE


def _collect_images(frames: Iterable[np.ndarray]) -> list[np.ndarray]:
    """Return at most `_MAX_FRAME_COUNT` evenly spaced `frames` at one working resolution."""
    images: list[np.ndarray] = []
    stride = 1
    for index, frame in enumerate(frames):
        validate_frame(frame)
        if index == 0:
            first_shape, size = frame.shape, compute_working_size(frame.shape, STILL_PIXEL_COUNT)
        if not _has_same_aspect(frame.shape, first_shape):
            raise InputError(
                f"empty_frames must have one aspect ratio; got shapes {first_shape} and "
                f"{frame.shape}."
            )
        if index % stride == 0:
            images.append(downsample_frame(frame, size))
        if len(images) > _MAX_FRAME_COUNT:
            images, stride = images[::2], 2 * stride
    if not images:
        raise InputError("empty_frames must contain at least one frame.")
    return images
