"""Synthetic probe images, so that a bundle can be verified without any dataset image."""

import cv2
import numpy as np

from edgeosr.bundle.probes import Probes
from edgeosr.engines.base import Engine

_PROBE_COUNT = 8
_DISC_COUNT = 400


def create_probes(size: int, reference: Engine, exported: Engine) -> Probes:
    """Return probe images with the outputs of the `reference` and `exported` engines."""
    rng = np.random.default_rng(0)
    images = np.stack([_render_dead_leaves(size, rng) for _ in range(_PROBE_COUNT)])
    return Probes(images, *reference.infer_all(images), exported.infer_all(images).features)


def _render_dead_leaves(size: int, rng: np.random.Generator) -> np.ndarray:
    """Return a (size, size, 3) dead-leaves image: occluding discs, with edges at all scales."""
    base_color = rng.uniform(60, 190, 3)
    image = np.full((size, size, 3), base_color, dtype=np.uint8)
    for radius_fraction in np.sort(0.015 / np.sqrt(rng.uniform(0.002, 1, _DISC_COUNT)))[::-1]:
        color = np.clip(base_color + rng.normal(0, 40) + rng.normal(0, 20, 3), 0, 255)
        center = rng.integers(0, size, 2).tolist()
        cv2.circle(image, center, max(1, round(radius_fraction * size)), color.tolist(), cv2.FILLED)
    return cv2.GaussianBlur(image, (3, 3), 0)
