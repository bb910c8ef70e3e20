"""Measuring how far the content of a region has moved since a reference frame."""

import cv2
import numpy as np

TRACKING_SIDE = 96
_GRID_STEP = 3
# Lengths are fractions of the region's side.
_CENTER_RADIUS = 0.3
_MIN_POINT_DISPLACEMENT = 0.04
# With less than this fraction of the center's texture in motion, the motion is not the item's.
_MIN_MOVING_WEIGHT = 0.15
# The length of the mean offset over the mean length of the offsets.
_MIN_COHERENCE = 0.8
# In gray levels. It keeps sensor noise on a plain surface from counting as texture.
_NOISE_FLOOR = 4.0
# In squared gray levels.
_MIN_FLOW_GAIN = 0.5


class DisplacementTracker:
    """Advects a grid of points with the dense optical flow from frame to frame.

    The points of a rotating item stay inside its outline. Those of an item on a belt leave
    the region.

    Attributes:
        residual: The difference between the last two frames that the flow does not explain,
            relative to their contrast. It is near 0 for motion and near 1 for unrelated frames.
    """

    def __init__(self, image: np.ndarray) -> None:
        """Start from `image`, a preprocessed (size, size, 3) RGB frame."""
        self.residual = 0.0
        self._flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
        self._flow.setFinestScale(0)
        self._gray = _downscale_to_gray(image)
        rows, columns = np.mgrid[:TRACKING_SIDE, :TRACKING_SIDE]
        self._pixel_grid = np.dstack([columns, rows]).astype(np.float32)
        grid = np.s_[_GRID_STEP // 2 :: _GRID_STEP, _GRID_STEP // 2 :: _GRID_STEP]
        self._origins = self._pixel_grid[grid].copy()
        self._points = self._origins.copy()
        gradients = np.gradient(self._gray.astype(np.float32))
        texture = cv2.blur(np.hypot(*gradients), (_GRID_STEP, _GRID_STEP))
        # Flow is only measurable where there is texture.
        self._weights = texture[grid] ** 2 + 1e-3
        is_central = np.abs(self._origins / TRACKING_SIDE - 0.5).max(axis=2) <= _CENTER_RADIUS
        self._center_weights = self._weights * is_central

    @property
    def displacement(self) -> float:
        """The mean translation of the central points that moved, in sides of the region."""
        offsets = (self._points - self._origins) / TRACKING_SIDE
        weights = self._center_weights * (np.linalg.norm(offsets, axis=2) > _MIN_POINT_DISPLACEMENT)
        if weights.sum() < _MIN_MOVING_WEIGHT * self._center_weights.sum():
            return 0.0
        return float(np.linalg.norm((offsets * weights[..., None]).sum((0, 1)) / weights.sum()))

    @property
    def drift(self) -> float:
        """The sum of `displacement` and `exited_fraction`."""
        return self.displacement + self.exited_fraction

    @property
    def is_translation(self) -> bool:
        """True if all points moved in one direction, as on a belt."""
        offsets = (self._points - self._origins) * self._weights[..., None]
        net_length = np.linalg.norm(offsets.sum((0, 1)))
        return bool(net_length >= _MIN_COHERENCE * np.linalg.norm(offsets, axis=2).sum())

    @property
    def exited_fraction(self) -> float:
        """The fraction of the reference frame's texture that has left the region."""
        is_outside = ((self._points < -1) | (self._points > TRACKING_SIDE)).any(axis=2)
        return float(self._weights[is_outside].sum() / self._weights.sum())

    def add_frame(self, image: np.ndarray) -> None:
        """Move the points to `image`, the next preprocessed RGB frame."""
        gray = _downscale_to_gray(image)
        flow = self._flow.calc(self._gray, gray, None)  # type: ignore[call-overload]
        targets = self._pixel_grid + flow
        # The flow of a rotating item bleeds onto an untextured background and would displace its
        # points. So flow only applies where it has a lower photometric error than zero motion.
        previous = self._gray.astype(np.float32)
        warped = _sample_bilinear(gray.astype(np.float32), targets)
        gain = cv2.blur(np.square(previous - gray) - np.square(previous - warped), (3, 3))
        self._points += _sample_bilinear(flow * (gain > _MIN_FLOW_GAIN)[..., None], self._points)
        is_inside = ((targets >= 0) & (targets <= TRACKING_SIDE - 1)).all(axis=2)
        before, after = (
            _apply_band_pass(self._gray),
            _sample_bilinear(_apply_band_pass(gray), targets),
        )
        error = np.square(before - after)[is_inside].sum()
        energy = (np.square(before) + np.square(after) + _NOISE_FLOOR**2)[is_inside].sum()
        self.residual = float(error / energy) if energy else 1.0
        self._gray = gray


def _downscale_to_gray(image: np.ndarray) -> np.ndarray:
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    return cv2.resize(gray, (TRACKING_SIDE, TRACKING_SIDE), interpolation=cv2.INTER_AREA)


def _apply_band_pass(gray: np.ndarray) -> np.ndarray:
    """Apply a band-pass filter, which removes changes of exposure and most of the noise."""
    values = gray.astype(np.float32)
    return np.subtract(cv2.GaussianBlur(values, (0, 0), 0.7), cv2.GaussianBlur(values, (0, 0), 4))


def _sample_bilinear(values: np.ndarray, points: np.ndarray) -> np.ndarray:
    columns, rows = points[..., 0], points[..., 1]
    return cv2.remap(values, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
