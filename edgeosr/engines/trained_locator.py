"""Running a trained locator network: from a frame to its input, and from its outputs to boxes."""

import math

import cv2
import numpy as np

from edgeosr.bundle.manifest import LOCATOR_FILE, make_damage_error
from edgeosr.bundle.stored_model import StoredModel
from edgeosr.engines.base import Engine
from edgeosr.engines.onnx_runtime import OnnxEngine
from edgeosr.imaging.preprocessing import check_frame
from edgeosr.openset.localization import compute_areas, compute_ious

PADDING_VALUE = 114
# The side of an output cell in input pixels.
STRIDE = 8

_MIN_SCORE = 0.45
# Cells whose boxes overlap this much describe one item.
_SAME_ITEM_IOU = 0.55


class TrainedLocator:
    """A thread-safe callable from a BGR frame to the (n, 4) boxes of its items, largest first.

    Args:
        engine: Maps (1, size, size, 3) RGB uint8 to the boxes of a grid of k cells, as (1, 4k)
            features in input pixels, and to their (1, k) logits.
        size: The side of the input in pixels.
    """

    def __init__(self, engine: Engine, size: int) -> None:
        self._engine, self._size = engine, size

    def __call__(self, frame: np.ndarray) -> np.ndarray:
        check_frame(frame)
        image = resize_longer_side(frame, self._size)
        height, width = image.shape[:2]
        model_input = np.full((1, self._size, self._size, 3), PADDING_VALUE, np.uint8)
        model_input[0, :height, :width] = image[..., ::-1]
        cell_boxes, logits = self._engine.infer(model_input)
        boxes = _merge_cells(cell_boxes.reshape(-1, 4), 1 / (1 + np.exp(-logits[0].clip(-30, 30))))
        boxes = boxes[(boxes[:, :2] + boxes[:, 2:] < (2 * width, 2 * height)).all(axis=1)]
        limits = np.tile(frame.shape[1::-1], 2)
        boxes = np.clip(boxes * limits / (width, height, width, height), 0, limits).round()
        boxes = boxes[(boxes[:, 2:] > boxes[:, :2]).all(axis=1)]
        return boxes[np.argsort(-compute_areas(boxes), kind="stable")].astype(np.float32)


def open_trained_locator(stored: StoredModel, thread_count: int | None) -> TrainedLocator | None:
    """Load the bundle's trained locator on the CPU and run it once, or return None if it has none.

    Raises:
        EdgeOSRError: The model cannot be run, or does not have the outputs of a locator.
    """
    if stored.locator_model is None or not (size := stored.manifest.locator_size):
        return None
    engine = OnnxEngine(stored.locator_model, thread_count)
    boxes, logits = engine.infer(np.full((1, size, size, 3), PADDING_VALUE, np.uint8))
    cell_count = (size // STRIDE) ** 2
    if (boxes.shape, logits.shape) != ((1, 4 * cell_count), (1, cell_count)):
        raise make_damage_error(stored.bundle, f"{LOCATOR_FILE} is not a locator")
    return TrainedLocator(engine, size)


def resize_longer_side(frame: np.ndarray, side: int) -> np.ndarray:
    """Return `frame` scaled so that its longer side is `side` pixels."""
    size = np.maximum(1, np.round(np.multiply(frame.shape[1::-1], side / max(frame.shape[:2]))))
    width, height = size.astype(int).tolist()
    # A bilinear resize and then a halving approximate area averaging, many times faster.
    if max(frame.shape[:2]) > 2 * side:
        frame = cv2.resize(frame, (2 * width, 2 * height))
    return cv2.resize(frame, (width, height))


def _merge_cells(cell_boxes: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the score-weighted mean box around each local maximum of the square grid `scores`."""
    grid = scores.reshape(math.isqrt(len(scores)), -1)
    is_peak = (grid == cv2.dilate(grid, np.ones((3, 3), np.uint8))).ravel() & (scores >= _MIN_SCORE)
    cells, boxes = np.flatnonzero(scores >= _MIN_SCORE / 2), []
    while len(peaks := cells[is_peak[cells]]):
        peak = peaks[scores[peaks].argmax()]
        is_same = compute_ious(cell_boxes[[peak]], cell_boxes[cells])[0] >= _SAME_ITEM_IOU
        is_same |= cells == peak
        boxes.append(np.average(cell_boxes[cells[is_same]], axis=0, weights=scores[cells[is_same]]))
        cells = cells[~is_same]
    return np.array(boxes).reshape(-1, 4)
