"""An indexing belt made of images, which follow each other with no gap."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np


def render_gapless_belt(
    images: Sequence[np.ndarray],
    rest_frames: int = 10,
    slide_frames: int = 6,
    max_shake: int = 0,
    side: int = 256,
) -> Iterator[tuple[np.ndarray, int | None]]:
    """Yield each frame with the index of the image at rest in it, or None while the belt moves."""
    generator = np.random.default_rng(0)
    tiles = [cv2.resize(image, (side, side)) for image in images]
    offsets = np.linspace(0, side, slide_frames + 2)[1:-1].round().astype(int)

    def capture_frame(scene: np.ndarray) -> np.ndarray:
        shift = generator.integers(-max_shake, max_shake + 1, 2)
        noise = 3 * generator.standard_normal(scene.shape, dtype=np.float32)
        return np.clip(np.roll(scene, shift, axis=(0, 1)) + noise, 0, 255).astype(np.uint8)

    for index, tile in enumerate(tiles):
        strip = np.hstack([tiles[index - 1], tile])
        for offset in offsets if index else ():
            yield capture_frame(strip[:, offset : offset + side]), None
        for _ in range(rest_frames):
            yield capture_frame(tile), index
