"""Small metal parts, drawn as lit height maps."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

SPRITE_SIDE = 300

_LIGHT_DIRECTION = np.array([-0.45, -0.55, 0.70], dtype=np.float32)
# The Blinn-Phong half vector between the light and the camera.
_HALF_VECTOR = np.array([-0.244, -0.298, 0.923], dtype=np.float32)
_METAL_COLORS = np.array(
    [[205, 198, 192], [110, 185, 215], [190, 180, 165], [120, 150, 205]], np.float32
)

# Maps x and y in [-1, 1] to the signed distance inside the outline, and a height offset.
Shape = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray | float]]


def _compute_hexagon_radius(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.maximum(np.abs(y), 0.866 * np.abs(x) + 0.5 * np.abs(y))


def _compute_box_depth(
    x: np.ndarray, y: np.ndarray, half_width: float, half_height: float
) -> np.ndarray:
    return np.minimum(half_width - np.abs(x), half_height - np.abs(y))


def _model_nut(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    radius = np.hypot(x, y)
    chamfer = -0.6 * np.maximum(radius - 0.54, 0) - 0.7 * np.maximum(0.38 - radius, 0)
    return np.minimum(0.58 - _compute_hexagon_radius(x, y), radius - 0.29), chamfer


def _model_washer(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, float]:
    radius = np.hypot(x, y)
    return np.minimum(0.68 - radius, radius - 0.34), 0.0


def _model_split_washer(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, float]:
    return np.minimum(_model_washer(x, y)[0], -_compute_box_depth(x - 0.5, y, 0.3, 0.02)), 0.0


def _model_bolt(
    x: np.ndarray, y: np.ndarray, thread_start: float = -0.56
) -> tuple[np.ndarray, np.ndarray]:
    thread = 0.014 * np.sin(70 * x + 9 * y) * (x > thread_start)
    shank = _compute_box_depth(x - 0.12, y, 0.72, 0.16) + thread
    roundness = np.sqrt(np.maximum(0.19**2 - y**2, 0)) + thread
    height = np.where(x > -0.56, roundness, 0.25 - 0.5 * np.maximum(np.abs(y) - 0.15, 0))
    return np.maximum(shank, _compute_box_depth(x + 0.69, y, 0.13, 0.32)), height


def _model_bracket(x: np.ndarray, y: np.ndarray, hole_count: int = 3) -> tuple[np.ndarray, float]:
    plate = np.maximum(
        _compute_box_depth(x, y - 0.36, 0.58, 0.2), _compute_box_depth(x + 0.38, y, 0.2, 0.56)
    )
    for hole_x, hole_y in ((0.36, 0.36), (-0.38, -0.34), (-0.38, 0.36))[:hole_count]:
        plate = np.minimum(plate, np.hypot(x - hole_x, y - hole_y) - 0.09)
    return plate, 0.0


def _model_gear(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    radius, angle = np.hypot(x, y), np.arctan2(y, x)
    rim = 0.68 + 0.075 * np.clip(1.8 * np.sin(14 * angle), -1, 1)
    groove = -0.05 * np.clip((0.11 - np.abs(radius - 0.39)) * 25, 0, 1)
    return np.minimum(rim - radius, radius - 0.14), groove


SHAPES: dict[str, Shape] = {
    "nut": _model_nut,
    "washer": _model_washer,
    "split washer": _model_split_washer,
    "bolt": _model_bolt,
    "shank bolt": partial(_model_bolt, thread_start=0.15),
    "pin": partial(_model_bolt, thread_start=1),
    "bracket": _model_bracket,
    "2-hole bracket": partial(_model_bracket, hole_count=2),
    "gear": _model_gear,
}


@dataclass(frozen=True, eq=False)
class Sprite:
    """A part with its shadow, composited as `scene * transmittance + foreground`."""

    transmittance: np.ndarray
    foreground: np.ndarray


def draw_part(
    name: str,
    rng: np.random.Generator,
    side: int = SPRITE_SIDE,
    scale_range: tuple[float, float] = (0.82, 1.05),
) -> Sprite:
    """Render a specimen of `name` on `side` pixels, with a random color, scale and rotation."""
    scale, angle = rng.uniform(*scale_range), rng.uniform(0, 2 * np.pi)
    axis = np.linspace(-1, 1, side, dtype=np.float32) / np.float32(scale)
    x, y = np.meshgrid(axis, axis)
    cos, sin = float(np.cos(angle)), float(np.sin(angle))
    depth, relief = SHAPES[name](cos * x + sin * y, cos * y - sin * x)
    pixel_size = axis[1] - axis[0]
    alpha = np.clip(depth / pixel_size + 0.5, 0, 1)[..., None]
    grain = cv2.blur(rng.standard_normal(depth.shape, dtype=np.float32), (9, 2))
    height = 0.8 * np.minimum(depth, 0.035) + relief + 0.0007 * grain
    slope_y, slope_x = np.gradient(height, pixel_size)
    normals = np.dstack([-slope_x, -slope_y, np.ones_like(height)])
    normals /= np.linalg.norm(normals, axis=2, keepdims=True)
    diffuse = 0.25 + 0.75 * np.maximum(normals @ _LIGHT_DIRECTION, 0) - 0.1 * (x + y)
    specular = 110 * np.maximum(normals @ _HALF_VECTOR, 0) ** 24
    metal_color = rng.choice(_METAL_COLORS) * rng.uniform(0.85, 1.1)
    zoom = side / SPRITE_SIDE
    shifted_alpha = np.roll(alpha, (round(7 * zoom), round(5 * zoom)), axis=(0, 1))
    shadow = cv2.GaussianBlur(shifted_alpha, (0, 0), 4 * zoom)[..., None]
    color = diffuse[..., None] * metal_color + specular[..., None]
    return Sprite((1 - 0.6 * shadow) * (1 - alpha), color * alpha)
