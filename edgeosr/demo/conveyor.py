"""A camera above a belt, and an indexing belt that stops with each part under the lens."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from edgeosr.demo.parts import SPRITE_SIDE, Sprite, draw_part

FPS = 30
RAIL_HEIGHT = 16

_WIDTH, _HEIGHT = 640, 360
_PITCH = 340
_MOVING_FRAMES, _RESTING_FRAMES = 8, 16
_MAX_PLACEMENT_OFFSET = 14
_SENSOR_NOISE_STD = 3


class PlacedSprite(NamedTuple):
    """A sprite with the position of its top left corner in the frame."""

    sprite: Sprite
    left: int
    top: int


class BeltCamera:
    """Composites sprites over a belt, with texture, exposure and noise drawn from `rng`."""

    def __init__(self, rng: np.random.Generator, width: int, height: int) -> None:
        self._rng, self._width = rng, width
        noise = rng.standard_normal((height, 2 * width), dtype=np.float32)
        texture = 1 + 0.35 * cv2.blur(noise, (45, 3)) + 0.12 * cv2.blur(noise, (2, 2))
        self._belt = texture[..., None] * np.array([74, 70, 44], dtype=np.float32)
        self._belt[:RAIL_HEIGHT] = self._belt[-RAIL_HEIGHT:] = 120

    def render_frame(
        self, belt_offset: int, sprites: Sequence[PlacedSprite], exposure_jitter: float
    ) -> np.ndarray:
        """Return a BGR frame of the belt after it has advanced by `belt_offset` pixels."""
        scene = self._belt.take(np.arange(self._width) - belt_offset, axis=1, mode="wrap")
        for sprite, left, top in sprites:
            side = len(sprite.foreground)
            start, stop = max(left, 0), min(left + side, self._width)
            if start < stop:
                patch = scene[top : top + side, start:stop]
                columns = slice(start - left, stop - left)
                patch[:] = patch * sprite.transmittance[:, columns] + sprite.foreground[:, columns]
        noise = self._rng.standard_normal((len(scene), self._width, 1), dtype=np.float32)
        exposure = 1 + self._rng.uniform(-exposure_jitter, exposure_jitter)
        return np.clip(scene * exposure + _SENSOR_NOISE_STD * noise, 0, 255).astype(np.uint8)


class Conveyor:
    """Renders frames. `seed` determines the specimens, the belt texture and the exposure."""

    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        self._camera = BeltCamera(self._rng, _WIDTH, _HEIGHT)

    def render_image(self, part: str) -> np.ndarray:
        """Return a frame of one new specimen at rest."""
        sprite, offset = self._sample_part(part)
        return self._render_frame(int(self._rng.integers(2 * _WIDTH)), [(sprite, offset)], 0.15)

    def render_background(self) -> np.ndarray:
        """Return a frame of the empty belt at a random offset."""
        return self._render_frame(int(self._rng.integers(2 * _WIDTH)), [], 0.15)

    def render_video(self, parts: Sequence[str]) -> Iterator[tuple[np.ndarray, str | None]]:
        """Yield each frame with the part at rest in it, or None while the belt moves."""
        specimens = [self._sample_part(part) for part in parts]
        easing = (1 - np.cos(np.linspace(0, np.pi, _MOVING_FRAMES + 2)[1:-1])) / 2
        for index, part in enumerate(parts):
            moving_positions = [] if index == 0 else list(index - 1 + easing)
            for position in moving_positions + [index] * _RESTING_FRAMES:
                belt_offset = round(position * _PITCH)
                shifted_specimens = [
                    (sprite, offset + np.array([belt_offset - specimen_index * _PITCH, 0]))
                    for specimen_index, (sprite, offset) in enumerate(specimens)
                ]
                yield (
                    self._render_frame(belt_offset, shifted_specimens, 0.01),
                    part if position == index else None,
                )

    def _sample_part(self, part: str) -> tuple[Sprite, np.ndarray]:
        return draw_part(part, self._rng), self._rng.integers(
            -_MAX_PLACEMENT_OFFSET, _MAX_PLACEMENT_OFFSET, 2
        )

    def _render_frame(
        self, belt_offset: int, parts: list[tuple[Sprite, np.ndarray]], exposure_jitter: float
    ) -> np.ndarray:
        left, top = (_WIDTH - SPRITE_SIDE) // 2, (_HEIGHT - SPRITE_SIDE) // 2
        sprites = [PlacedSprite(sprite, left + x, top + y) for sprite, (x, y) in parts]
        return self._camera.render_frame(belt_offset, sprites, exposure_jitter)
