"""Synthetic surfaces and items for the tests of the locators."""

import cv2
import numpy as np

WIDTH, HEIGHT = 480, 270
GREEN, WHITE, BLACK = (80, 120, 45), (215, 215, 215), (40, 40, 40)
RED, YELLOW, STEEL = (40, 40, 200), (40, 200, 220), (190, 185, 180)


def make_belt(color=GREEN, offset=0):
    """Return a float32 textured belt between rails, advanced by `offset` pixels."""
    noise = np.random.default_rng(0).standard_normal((HEIGHT // 3, WIDTH // 12))
    texture = np.roll(1 + 0.04 * cv2.resize(noise, (WIDTH, HEIGHT)), offset, axis=1)
    scene = (texture[..., None] * color).astype(np.float32)
    scene[:12] = scene[-12:] = 140
    return scene


def draw_disc(scene, x, y, radius, color=RED):
    """Draw a disc with a soft shadow in `scene`, and return its box."""
    shadow = cv2.circle(np.zeros(scene.shape[:2], np.float32), (x + 8, y + 8), radius, 0.35, -1)
    scene *= 1 - cv2.GaussianBlur(shadow, (0, 0), 3)[..., None]
    cv2.circle(scene, (x, y), radius, color, -1)
    return [x - radius, y - radius, x + radius + 1, y + radius + 1]


def draw_rod(scene, center, length, width, angle, color=STEEL):
    """Draw a rotated rectangle in `scene`, and return its box."""
    corners = cv2.boxPoints((center, (length, width), angle)).round().astype(np.int32)
    cv2.fillConvexPoly(scene, corners, color)
    return [*corners.min(axis=0), *(corners.max(axis=0) + 1)]


def expose_scene(scene, gain=1.0, seed=0):
    """Return `scene` as a uint8 frame with vignetting, `gain` and sensor noise."""
    height, width = scene.shape[:2]
    squared_radius = np.linspace(-1, 1, width) ** 2 + np.linspace(-1, 1, height)[:, None] ** 2
    light = (gain * (1 - 0.1 * squared_radius)).astype(np.float32)
    noise = np.random.default_rng(seed).standard_normal((height, width), dtype=np.float32)
    return np.clip(scene * light[..., None] + 2 * noise[..., None], 0, 255).astype(np.uint8)


def assert_boxes_match(boxes, expected, tolerance=3):
    """Assert that both have the same boxes in any order, within `tolerance` pixels."""
    assert boxes.dtype == np.float32
    assert boxes.shape == (len(expected), 4), boxes
    for expected_box in expected:
        assert np.abs(boxes - expected_box).max(axis=1).min() <= tolerance, (boxes, expected_box)
