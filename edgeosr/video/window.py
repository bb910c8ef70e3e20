"""The preview window."""

import os
import sys
import time

import cv2
import numpy as np

from edgeosr.errors import EdgeOSRError

_MIN_INITIAL_SIZE, _MAX_INITIAL_SIZE = (480, 480), (1280, 720)
_REDRAW_INTERVAL_SECONDS = 1 / 60


def has_display() -> bool:
    if sys.platform in ("win32", "darwin"):
        return True
    return bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


class Window:
    """Shows frames until the user closes it or presses Q or Escape. Use it on the main thread."""

    def __init__(self, title: str, size: tuple[int, int]) -> None:
        # pygame prints a banner to standard output, which is reserved for --json.
        os.environ["PYGAME_HIDE_SUPPORT_PROMPT"] = "1"
        import pygame

        self._pygame = pygame
        self._next_redraw_time = 0.0
        self.is_closed = False
        try:
            pygame.display.init()
            if pygame.display.get_driver() in ("offscreen", "dummy"):
                raise pygame.error("the display is not available")
            pygame.display.set_caption(title)
            max_size = _scale_to_fit(size, _MAX_INITIAL_SIZE)
            pygame.display.set_mode(
                min(max_size, max(size, _scale_to_fit(size, _MIN_INITIAL_SIZE))), pygame.RESIZABLE
            )
        except pygame.error as error:
            pygame.display.quit()
            raise EdgeOSRError(f"Cannot open a window: {error}.") from error

    @property
    def is_redraw_due(self) -> bool:
        """False while another frame would exceed the display's refresh rate."""
        return time.monotonic() >= self._next_redraw_time

    def show(self, pixels: np.ndarray) -> None:
        pygame = self._pygame
        self._next_redraw_time = time.monotonic() + _REDRAW_INTERVAL_SECONDS
        for event in pygame.event.get():
            is_quit_key = event.type == pygame.KEYDOWN and event.key in (
                pygame.K_q,
                pygame.K_ESCAPE,
            )
            self.is_closed |= is_quit_key or event.type == pygame.QUIT
        screen = pygame.display.get_surface()
        assert screen is not None
        size = _scale_to_fit((pixels.shape[1], pixels.shape[0]), screen.get_size())
        surface = pygame.image.frombuffer(cv2.resize(pixels, size).data, size, "BGR")
        screen.fill("black")
        screen.blit(surface, surface.get_rect(center=screen.get_rect().center))
        pygame.display.flip()

    def close(self) -> None:
        self._pygame.display.quit()


def _scale_to_fit(size: tuple[int, int], bounds: tuple[int, int]) -> tuple[int, int]:
    scale = min(bounds[0] / size[0], bounds[1] / size[1])
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))
