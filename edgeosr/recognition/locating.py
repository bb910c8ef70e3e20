"""Locating and classifying the items in a still image."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from edgeosr.imaging.item_crops import crop_items
from edgeosr.imaging.preprocessing import check_frame, is_black
from edgeosr.imaging.segmentation import locate_items
from edgeosr.openset.predictions import EMPTY, FAULT, Prediction, Predictions
from edgeosr.recognition.model import LoadedModel

# From a BGR frame to the (n, 4) left, top, right and bottom of its items in pixels.
Locator = Callable[[np.ndarray], ArrayLike]


def locate_boxes(model: LoadedModel, frame: np.ndarray) -> np.ndarray:
    """Return the (n, 4) boxes that the bundle's locator finds in `frame`, largest first."""
    check_frame(frame)
    if model.trained_locator:
        return model.trained_locator(frame)
    return locate_items(frame, model.empty_scenes)


def predict_located_items(model: LoadedModel, frame: np.ndarray) -> Predictions:
    """Return a prediction with a box for each item in `frame`, largest first."""
    boxes = locate_boxes(model, frame)
    crops = crop_items(frame, boxes, model.manifest.preprocessing)
    return replace(model.predict_with_features(crops)[0], boxes=boxes)


def describe_frame(
    model: LoadedModel, frame: np.ndarray
) -> tuple[Prediction, list[tuple[np.ndarray, Prediction]]]:
    """Return the prediction for `frame` as a whole, and each item's (4,) box and prediction."""
    if is_black(frame):
        return FAULT, []
    predictions = predict_located_items(model, frame)
    assert predictions.boxes is not None
    items = list(zip(predictions.boxes, predictions, strict=True))
    return predictions[0] if items else EMPTY, items


def predict_largest_items(model: LoadedModel, frames: Iterable[np.ndarray]) -> Predictions:
    """Return one prediction for each of `frames`: of its largest item, or empty, or a fault."""
    item_flags, black_flags = [], []

    def crop_largest_items() -> Iterator[np.ndarray]:
        for frame in frames:
            check_frame(frame)
            black_flags.append(is_black(frame))
            boxes = np.empty((0, 4)) if black_flags[-1] else locate_boxes(model, frame)[:1]
            item_flags.append(len(boxes) > 0)
            yield from crop_items(frame, boxes, model.manifest.preprocessing)

    items, _ = model.predict_with_features(crop_largest_items())
    has_item = np.array(item_flags, dtype=bool)
    nearest, scores = np.full(len(has_item), None), np.full(len(has_item), np.nan)
    is_empty = ~np.array(black_flags, dtype=bool)
    nearest[has_item], scores[has_item] = items.nearest, items.unknown_score
    is_empty[has_item] = items.empty
    return Predictions(nearest, scores, items.threshold, is_empty)
