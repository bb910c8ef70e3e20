"""A camera above a running belt, with several parts in view at any position and angle."""

from collections.abc import Iterator, Sequence

import numpy as np

from edgeosr.demo.conveyor import RAIL_HEIGHT, BeltCamera, PlacedSprite
from edgeosr.demo.parts import draw_part

_WIDTH, _HEIGHT = 960, 540
_SPRITE_SIDE = 170
# Between the centers of two parts, so that not even two bolts touch.
_MIN_DISTANCE = 160
_PIXELS_PER_FRAME = 16


class RunningBelt:
    """Renders frames. `seed` determines the specimens, their positions and the belt texture."""

    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        self._camera = BeltCamera(self._rng, _WIDTH, _HEIGHT)

    def render_image(self, parts: Sequence[str]) -> np.ndarray:
        """Return a frame with a new specimen of each of up to five `parts`, all whole."""
        sprites = self._arrange_parts(parts)
        length = _SPRITE_SIDE - sprites[-1].left
        shift = length - _SPRITE_SIDE + int(self._rng.integers(_WIDTH - length + 1))
        belt_offset = int(self._rng.integers(2 * _WIDTH))
        return self._camera.render_frame(belt_offset, _shift_sprites(sprites, shift), 0.15)

    def render_video(self, parts: Sequence[str]) -> Iterator[np.ndarray]:
        """Yield frames from before the first of `parts` enters until the last has left."""
        sprites = self._arrange_parts(parts)
        for shift in range(-_SPRITE_SIDE, _WIDTH - sprites[-1].left, _PIXELS_PER_FRAME):
            yield self._camera.render_frame(shift, _shift_sprites(sprites, shift), 0.01)

    def _arrange_parts(self, parts: Sequence[str]) -> list[PlacedSprite]:
        """Return `parts` in order of arrival. `left` is 0 for the first, and then descends."""
        sprites: list[PlacedSprite] = []
        for part in parts:
            top = int(self._rng.integers(RAIL_HEIGHT, _HEIGHT - RAIL_HEIGHT - _SPRITE_SIDE))
            left = sprites[-1].left - int(self._rng.integers(20, 90)) if sprites else 0
            while any(np.hypot(left - s.left, top - s.top) < _MIN_DISTANCE for s in sprites):
                left -= 4
            sprites.append(PlacedSprite(draw_part(part, self._rng, _SPRITE_SIDE), left, top))
        return sprites


def _shift_sprites(sprites: Sequence[PlacedSprite], shift: int) -> list[PlacedSprite]:
    return [sprite._replace(left=sprite.left + shift) for sprite in sprites]
