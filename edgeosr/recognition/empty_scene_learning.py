"""Fitting the empty scene of one camera, for a bundle that locates items."""

from collections.abc import Iterable

import numpy as np

from edgeosr.errors import InputError
from edgeosr.imaging.item_crops import crop_items
from edgeosr.imaging.preprocessing import check_frame, is_black
from edgeosr.imaging.segmentation import BackgroundModel, locate_items
from edgeosr.openset.predictions import Predictions
from edgeosr.progress import log
from edgeosr.recognition.frame_sampling import EvenFrameSampler
from edgeosr.recognition.model import LoadedModel


def fit_empty_scene(
    model: LoadedModel, frames: Iterable[np.ndarray], subject: str
) -> tuple[BackgroundModel, int, int]:
    """Return the scene of whole `frames`, and the numbers of frames used and left out.

    Raises:
        InputError: A frame is invalid, there is none, or a known item rests in the scene.
    """
    sampler = EvenFrameSampler(1, model.manifest.preprocessing)
    for index, frame in enumerate(frames):
        check_frame(frame)
        if is_black(frame):
            raise InputError(f"Frame {index} of {subject} is all black. Check the camera.")
        sampler.add_frame(frame)
    if not (samples := sampler.frames):
        raise InputError(f"Pass at least one frame of {subject}; got none.")
    scene = BackgroundModel.fit(samples)
    # Passing items inflate the variance that would reveal them, so that of one frame is used.
    median_scene = BackgroundModel(scene.mean, BackgroundModel.fit(samples[:1]).sigma)
    clear_samples = [frame for frame in samples if not len(locate_items(frame, median_scene))]
    outlier_count = len(samples) - len(clear_samples)
    if outlier_count >= len(clear_samples):
        # A belt with cleats or marks does this too, and learning them is the remedy.
        log.warning(
            "Something moves in %d of %d frames of %s, and is learned as part of it. If those are "
            "items, undo this change and clear the view.",
            outlier_count,
            len(samples),
            subject,
        )
        clear_samples, outlier_count = samples, 0
    _check_resting_items(model, clear_samples[len(clear_samples) // 2], subject)
    if outlier_count:
        scene = BackgroundModel.fit(clear_samples)
    return scene, len(clear_samples), outlier_count


def reject_known_items(predictions: Predictions, rows: Iterable[int]) -> None:
    """Raise `InputError` if one of `rows`, which should be background, is clearly a known item."""
    for prediction in (predictions[row] for row in rows):
        # A high threshold may accept the background as a class, but not with such a low score.
        if prediction.label and (prediction.unknown_score or 0) < predictions.threshold / 2:
            raise InputError(
                f"A frame shows {prediction.label!r}, not the background. Clear the view; or if "
                "that class is the background, remove it first."
            )


def _check_resting_items(model: LoadedModel, frame: np.ndarray, subject: str) -> None:
    """Report what stands out from the surface of `frame`, since it becomes part of the scene."""
    crops = crop_items(frame, locate_items(frame), model.manifest.preprocessing)
    reject_known_items(model.predict_with_features(crops)[0], range(len(crops)))
    if crops:
        log.warning(
            "Objects that stay in view are learned as part of %s; found %d. If one is an item, "
            "undo this change and clear the view.",
            subject,
            len(crops),
        )
