"""Registering frames as a class."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import numpy as np

from edgeosr.bundle.revision import Revision
from edgeosr.bundle.store import ClassStore
from edgeosr.bundle.user_data import UserData
from edgeosr.errors import EdgeOSRError, InputError
from edgeosr.imaging.codec import encode_image
from edgeosr.imaging.preprocessing import extract_crop, is_black, preprocess_frame
from edgeosr.names import find_name, normalize_class_name
from edgeosr.openset.grouping import count_distinct_views
from edgeosr.progress import format_count
from edgeosr.recognition.item_views import extract_item_crops, limit_crop_size
from edgeosr.recognition.model import LoadedModel
from edgeosr.recognition.registration.confirmation import Proposal, commit_with_confirmation
from edgeosr.recognition.registration.confusions import Confusion, describe_confusions
from edgeosr.recognition.registration.user_data import apply_user_data

MAX_REGISTERED_IMAGES = 500
MIN_DISTINCT_VIEWS = 4


@dataclass(frozen=True)
class Registration:
    """The result of a registration, or its preview before confirmation.

    Attributes:
        name: The stored spelling of the class name.
        photos: The number of added images.
        is_new: False if the class already existed.
        views: The number of near-duplicate groups among all images of the class.
        confusions: The existing classes that lose images or predictions to it.
        excluded_frames: The number of frames in which no usable item was located.
    """

    name: str
    photos: int
    is_new: bool
    views: int
    confusions: tuple[Confusion, ...]
    excluded_frames: int = 0

    @property
    def advice(self) -> str | None:
        """A request for more images if the class has too few distinct views, or else None."""
        if self.views >= MIN_DISTINCT_VIEWS:
            return None
        return (
            f"{self.name!r} has {format_count(self.views, 'distinct view')} and may be rejected in "
            "others. Add images under the same name: rotate or move the item, or change the light."
        )

    def describe_confusions(self) -> str:
        """Return `confusions` as text for the user."""
        return describe_confusions(self.confusions)


Confirm = Callable[[Registration], bool]


def register_frames(
    bundle: Path, model: LoadedModel, name: str, frames: Iterable[np.ndarray], confirm: Confirm
) -> Registration:
    """Add `frames`, except background, to the class `name`. See `Recognizer.register`."""
    name = normalize_class_name(name)
    if not model.manifest.preprocessing.locate:
        return register_crops(bundle, model, name, frames, confirm)
    crops, excluded_count = extract_item_crops(model, _limit_count(frames, repr(name)), repr(name))
    return register_crops(bundle, model, name, crops, confirm, excluded_count)


def register_crops(
    bundle: Path,
    model: LoadedModel,
    name: str,
    crops: Iterable[np.ndarray],
    confirm: Confirm,
    excluded_count: int = 0,
) -> Registration:
    """Like `register_frames`, for images in which no item is to be located any more."""
    name = normalize_class_name(name)
    if model.manifest.preprocessing.locate:
        crops = list(map(limit_crop_size, _limit_count(crops, repr(name))))
        _reject_black_crops(model, crops, repr(name))
    else:
        crops = extract_crops(model, crops, repr(name))
    if model.decider.background:
        shows_item = ~model.predict_with_features(crops)[0].empty
        if not shows_item.any():
            raise InputError(
                f"Every frame of {name!r} shows only the background. Put the item in view."
            )
        crops = list(compress(crops, shows_item))
    encoded_crops, embedder = list(map(encode_image, crops)), model.embedder.with_cache()

    def propose_change(store: ClassStore, revision: Revision) -> Proposal[Registration]:
        model.require_same_network(bundle, store)
        existing_name = find_name(name, revision.classes)
        class_name = existing_name or name
        revision, confusions = apply_user_data(
            store, revision, UserData({class_name: encoded_crops}), embedder
        )
        class_features = store.read_features(revision.classes[class_name])
        view_count = count_distinct_views(model.decider.classifier, class_features)
        summary = Registration(
            class_name,
            len(encoded_crops),
            not existing_name,
            view_count,
            confusions,
            excluded_count,
        )
        action = f"add {format_count(summary.photos, 'image')} to" if existing_name else "register"
        revision = replace(revision, change=f"{action} {class_name!r}")
        return Proposal(revision, summary, bool(confusions))

    if registration := commit_with_confirmation(bundle, propose_change, confirm):
        return registration
    raise EdgeOSRError(f"{name!r} was not registered; {bundle} is unchanged.")


def extract_crops(
    model: LoadedModel, frames: Iterable[np.ndarray], subject: str
) -> list[np.ndarray]:
    """Validate `frames`, and return copies of their crops. `subject` names them in errors."""
    preprocessing = model.manifest.preprocessing
    crops = [extract_crop(frame, preprocessing).copy() for frame in _limit_count(frames, subject)]
    _reject_black_crops(model, crops, subject)
    return crops


def _limit_count(frames: Iterable[np.ndarray], subject: str) -> Iterator[np.ndarray]:
    """Yield `frames`, and raise `InputError` if there are none or too many."""
    frame_count = 0
    for frame_count, frame in enumerate(frames, 1):
        if frame_count > MAX_REGISTERED_IMAGES:
            break
        yield frame
    if not 0 < frame_count <= MAX_REGISTERED_IMAGES:
        raise InputError(
            f"Pass 1 to {MAX_REGISTERED_IMAGES} images of {subject} at a time; "
            f"got {'more' if frame_count else 'none'}."
        )


def _reject_black_crops(model: LoadedModel, crops: list[np.ndarray], subject: str) -> None:
    for index, crop in enumerate(crops):
        if is_black(preprocess_frame(crop, model.manifest.preprocessing)):
            raise InputError(f"Frame {index} of {subject} is all black. Check the camera.")
