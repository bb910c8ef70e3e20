"""Learning the empty state from frames, some of which may show a passing item."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from edgeosr.bundle.keys import Box
from edgeosr.bundle.revision import list_default_boxes
from edgeosr.bundle.transactions import open_write_transaction
from edgeosr.bundle.user_data import UserData
from edgeosr.errors import InputError
from edgeosr.imaging.codec import encode_image
from edgeosr.imaging.regions import WHOLE_FRAME, Region
from edgeosr.openset.background import find_outliers, select_diverse_rows
from edgeosr.recognition.empty_scene_learning import fit_empty_scene, reject_known_items
from edgeosr.recognition.model import LoadedModel
from edgeosr.recognition.registration.frames import extract_crops
from edgeosr.recognition.registration.user_data import apply_user_data

BackgroundFrames = Iterable[np.ndarray] | Mapping[Region, Iterable[np.ndarray]]


@dataclass(frozen=True)
class BackgroundResult:
    """The result of learning the empty state.

    Attributes:
        view_count: The number of stored frames, or of frames that the empty scenes were fitted to.
        outlier_count: The number of frames that were excluded for differing from the majority.
    """

    view_count: int
    outlier_count: int


def learn_background(
    bundle: Path,
    model: LoadedModel,
    frames: BackgroundFrames,
    regions: Iterable[Region] | None = None,
    max_views: int | None = None,
) -> BackgroundResult:
    """Add `frames` to the empty state of `bundle`. See `Recognizer.learn_empty`."""
    if max_views is not None and max_views < 1:
        raise InputError(f"max_views must be at least 1; got {max_views}.")
    if regions is None and isinstance(frames, Mapping):
        regions = frames.keys()
    boxes = None if regions is None else tuple(dict.fromkeys(region.box for region in regions))
    if boxes == ():
        raise InputError("regions must contain at least one Region; got none.")
    if isinstance(frames, Mapping):
        groups = [(f"the region {region.name!r}", group) for region, group in frames.items()]
        background_count = 1
    else:
        groups = [("the background", frames)]
        background_count = len(boxes) if boxes else 1
    if model.manifest.preprocessing.locate:
        user_data, result = _fit_empty_scenes(model, [group for _, group in groups], boxes)
    else:
        user_data, result = _select_background_crops(model, groups, background_count, max_views)
    with open_write_transaction(bundle) as (store, revision):
        model.require_same_network(bundle, store)
        if user_data.background:
            boxes = boxes or list_default_boxes(revision.regions)
            user_data = replace(user_data, background_boxes=boxes)
        revision, _ = apply_user_data(store, revision, user_data, model.embedder)
        store.commit(replace(revision, change="learn the empty state"))
    return result


def _fit_empty_scenes(
    model: LoadedModel, cameras: Iterable[Iterable[np.ndarray]], boxes: tuple[Box, ...] | None
) -> tuple[UserData, BackgroundResult]:
    """Fit one scene to the whole frames of each of `cameras`."""
    if boxes not in (None, (WHOLE_FRAME.box,)):
        raise InputError(
            "This bundle locates items in the whole frame, so it learns the empty scene from whole "
            "frames. Do not specify a region."
        )
    fits = [fit_empty_scene(model, frames, "the empty scene") for frames in cameras]
    scenes, view_counts, outlier_counts = zip(*fits, strict=True)
    return UserData(empty_scenes=scenes), BackgroundResult(sum(view_counts), sum(outlier_counts))


def _select_background_crops(
    model: LoadedModel,
    groups: Iterable[tuple[str, Iterable[np.ndarray]]],
    background_count: int,
    max_views: int | None,
) -> tuple[UserData, BackgroundResult]:
    """Select the crops to store from `groups`, each of which is a subject with its frames."""
    crops, outlier_count = [], 0
    for subject, group in groups:
        candidates = extract_crops(model, group, subject)
        rows, features = _find_background_rows(model, candidates, background_count)
        outlier_count += len(candidates) - len(rows)
        if max_views:
            rows = rows[select_diverse_rows(features, max_views * background_count)]
        crops += [encode_image(candidates[row]) for row in rows]
    return UserData(background=crops), BackgroundResult(len(crops), outlier_count)


def _find_background_rows(
    model: LoadedModel, crops: list[np.ndarray], background_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (m,) indices and (m, d) features of the `crops` that are not outliers."""
    predictions, features = model.predict_with_features(crops)
    rows = np.flatnonzero(~find_outliers(features, background_count) | predictions.empty)
    reject_known_items(predictions, rows.tolist())
    return rows, features[rows]
