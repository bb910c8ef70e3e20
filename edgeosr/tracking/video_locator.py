"""Location of items in the frames of one fixed camera, against an adaptive background."""

import cv2
import numpy as np

from edgeosr.errors import InputError
from edgeosr.imaging.segmentation.background import Backgrounds, match_background
from edgeosr.imaging.segmentation.contours import find_item_contours
from edgeosr.imaging.segmentation.downsampling import (
    VIDEO_PIXEL_COUNT,
    compute_boxes,
    compute_working_size,
    downsample_frame,
    validate_frame,
)
from edgeosr.imaging.segmentation.foreground import Deviation, ReferenceImage
from edgeosr.imaging.segmentation.surface import estimate_surface
from edgeosr.progress import log

# An update costs about as much as two frames, so it runs once in this many frames.
_UPDATE_INTERVAL = 32
# The first frames update more often, to correct the estimate from a single frame.
_WARM_UP_FRAMES, _WARM_UP_INTERVAL = 32, 3
# The weight of a frame in the running mean: a time constant of about 150 frames.
_LEARNING_RATE = 0.2
# Pixels this close to an item are not learned: they hold its shadow and undetected parts.
_ITEM_MARGIN_KERNEL = np.ones((11, 11), np.uint8)
# The light under an item follows the surface around it: a window of samples at this stride, wider
# than most items.
_LIGHT_STRIDE, _LIGHT_WINDOW = 4, (17, 17)
# The scene has changed (lights switched, camera moved) if the gain exceeds this factor in either
# direction, or this fraction of the pixels that matched in its first frame now deviates.
_MAX_GAIN, _MAX_DEVIATING_FRACTION = 3.0, 0.6
# Shorter changes, such as a flash or a corrupt frame, keep the background.
_SCENE_CHANGE_FRAMES = 8


class VideoLocator:
    """A callable from each successive frame of one fixed camera to the boxes of its items.

    The background follows the light, and learns the scene only where there is no item, so an
    item is found for as long as it rests. A change of the frame size or of the whole scene
    starts a new background. An instance is not thread-safe.

    Args:
        background: The empty scene, or one for each camera. If it is None, or the first frame shows
            another scene, the surface is estimated from the first frame.
        pixel_count: The number of pixels to which frames are reduced. The default resolves items
            about 1% of the frame's width across; thinner items need more, and more time.
    """

    def __init__(
        self, background: Backgrounds = None, *, pixel_count: int = VIDEO_PIXEL_COUNT
    ) -> None:
        if pixel_count < 1:
            raise InputError(f"pixel_count must be positive; got {pixel_count}.")
        self._pixel_count = pixel_count
        self._background = background
        self._has_warned = False
        self._frame_shape: tuple[int, ...] = ()
        self._changed_frame_count = 0

    def __call__(self, frame: np.ndarray) -> np.ndarray:
        """Return the boxes of the items in `frame`, largest item first.

        Args:
            frame: (height, width, 3) uint8 BGR, or (height, width) greyscale.

        Returns:
            (n, 4) float32 left, top, right, bottom in pixels of `frame`. An item that the border
            cuts has its visible box. While the whole scene changes, n is 0.

        Raises:
            InputError: If `frame` is not such an image.
        """
        validate_frame(frame)
        size = compute_working_size(frame.shape, self._pixel_count)
        # Bilinear sampling reads only two source rows for each row of the result.
        image = downsample_frame(frame, size, cv2.INTER_LINEAR)
        if frame.shape != self._frame_shape or self._changed_frame_count >= _SCENE_CHANGE_FRAMES:
            self._frame_shape = frame.shape
            self._initialize_background(image)
        gain = self._reference.estimate_gain(image, self._is_item)
        deviation = self._reference.compute_deviation(image, gain)
        if self._has_scene_changed(gain, deviation):
            self._changed_frame_count += 1
            return np.empty((0, 4), np.float32)
        self._changed_frame_count = 0
        contours = find_item_contours(deviation)
        interval = _WARM_UP_INTERVAL if self._frame_count < _WARM_UP_FRAMES else _UPDATE_INTERVAL
        if self._frame_count % interval == 0:
            self._update_background(image, gain, contours)
        self._frame_count += 1
        return compute_boxes(contours, image.shape, frame.shape)

    def _initialize_background(self, image: np.ndarray) -> None:
        match = match_background(image, self._background)
        if self._background and not (match or self._has_warned):
            self._has_warned = True
            log.warning(
                "A source does not show the learned empty scene, so its surface is estimated from "
                "the frame. Run `edgeosr empty learn` for that source."
            )
        mean, self._sigma = match or estimate_surface(image)
        self._reference = ReferenceImage(mean, self._sigma)
        self._initial_level = cv2.mean(mean)[1] + 1
        deviation = self._reference.compute_deviation(image)
        self._is_item = deviation.find_deviating_pixels()
        self._initial_match_count = self._is_item.size - cv2.countNonZero(self._is_item)
        self._frame_count = 0

    def _has_scene_changed(self, gain: np.ndarray, deviation: Deviation) -> bool:
        if not 1 / _MAX_GAIN < sorted(gain.tolist())[1] < _MAX_GAIN:
            return True
        match_count = deviation.score.size - cv2.countNonZero(deviation.find_deviating_pixels())
        return match_count < (1 - _MAX_DEVIATING_FRACTION) * self._initial_match_count

    def _update_background(
        self, image: np.ndarray, gain: np.ndarray, contours: list[np.ndarray]
    ) -> None:
        """Adopt the exposure of `image`, and blend in its pixels outside of `contours`."""
        is_item = np.zeros(image.shape[:2], np.uint8)
        for contour in contours:
            cv2.fillConvexPoly(is_item, cv2.convexHull(contour), 1)
        self._is_item = cv2.dilate(is_item, _ITEM_MARGIN_KERNEL)
        is_surface = 1 - self._is_item
        previous_mean = cv2.transform(self._reference.mean, np.diag(1 / gain))
        mean = previous_mean.copy()
        cv2.accumulateWeighted(image, mean, _LEARNING_RATE, is_surface)
        if contours:
            light_change = _estimate_light_change(previous_mean, mean, is_surface)
            cv2.copyTo(previous_mean * light_change, self._is_item, mean)
        # Texture scales with the light, but sensor noise does not fall with it.
        sigma_scale = max(1.0, (cv2.mean(mean)[1] + 1) / self._initial_level)
        self._reference = ReferenceImage(np.minimum(mean, 255), sigma_scale * self._sigma)


def _estimate_light_change(
    previous_mean: np.ndarray, mean: np.ndarray, is_surface: np.ndarray
) -> np.ndarray:
    """Return the (height, width, 3) local ratio of `mean` to `previous_mean` on the surface."""
    grid = np.s_[::_LIGHT_STRIDE, ::_LIGHT_STRIDE]
    before, after = (
        cv2.blur(cv2.copyTo(image[grid], is_surface[grid]), _LIGHT_WINDOW)
        for image in (previous_mean, mean)
    )
    # The offset gives a ratio of 1 where the window contains no surface.
    return cv2.resize((after + 0.1) / (before + 0.1), is_surface.shape[::-1])
