"""A moving belt made of images, seen by a shaking, noisy camera."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

SIDE = 256
VISIBLE_FRAME_COUNT = 8
# An item's offset from the center in each frame, in frame widths.
TRAJECTORIES = {
    "passes in 8 frames": np.linspace(1, -1, VISIBLE_FRAME_COUNT + 2)[1:-1],
    "whole for 8 frames": np.array(
        [0.7, 0.35, *np.linspace(0.08, -0.08, VISIBLE_FRAME_COUNT), -0.35, -0.7]
    ),
}

_MAX_SHAKE = 5
_NOISE_STD = 5
_GAP_FRAME_RANGE = (2, 5)


class Belt:
    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        texture = cv2.blur(self._rng.standard_normal((2 * SIDE, 4 * SIDE)), (31, 3))
        self._background = ((1 + texture[..., None]) * (70, 66, 58)).astype(np.float32)

    def render_background(self) -> np.ndarray:
        return self._render_frame(None, 0)

    def render_video(
        self, images: Sequence[np.ndarray], trajectory: np.ndarray
    ) -> Iterator[tuple[np.ndarray, int | None]]:
        """Yield each frame with the index of the image in view, or None in a gap."""
        for index, image in enumerate(images):
            item = cv2.resize(image, (SIDE, SIDE))
            yield from ((self._render_frame(item, offset), index) for offset in trajectory)
            yield from (
                (self.render_background(), None)
                for _ in range(self._rng.integers(*_GAP_FRAME_RANGE))
            )

    def _render_frame(self, item: np.ndarray | None, offset: float) -> np.ndarray:
        x, y = self._rng.integers(-_MAX_SHAKE, _MAX_SHAKE + 1, 2)
        belt_offset = self._rng.integers(3 * SIDE)
        scene = self._background[SIDE // 2 + y :][:SIDE, belt_offset : belt_offset + SIDE].copy()
        if item is not None:
            translation = np.float32([[1, 0, round(offset * SIDE) + x], [0, 1, y]])
            cv2.warpAffine(
                item.astype(np.float32),
                translation,
                (SIDE, SIDE),
                scene,
                borderMode=cv2.BORDER_TRANSPARENT,
            )
        noise = _NOISE_STD * self._rng.standard_normal(scene.shape, dtype=np.float32)
        return np.clip(scene * self._rng.uniform(0.95, 1.05) + noise, 0, 255).astype(np.uint8)
