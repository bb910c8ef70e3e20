"""Applying `UserData` to a revision: renames, regions, background, class images and site images."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from edgeosr.bundle.empty_scenes import MAX_EMPTY_SCENES
from edgeosr.bundle.revision import Revision
from edgeosr.bundle.store import ClassStore, ImageRecord
from edgeosr.bundle.user_data import UserData
from edgeosr.errors import InputError
from edgeosr.names import find_name, get_name_key
from edgeosr.openset.classifier import check_class_count
from edgeosr.openset.samples import Samples
from edgeosr.progress import log
from edgeosr.recognition.embedding import Embedder
from edgeosr.recognition.fitting import can_extend, extend_classes, refit_background, refit_classes
from edgeosr.recognition.registration.confusions import Confusion, find_confusions
from edgeosr.recognition.registration.duplicates import find_duplicates_by_class
from edgeosr.recognition.removal import (
    clear_removal_records,
    drop_empty_classes,
    exclude_images,
    remove_classes,
)
from edgeosr.recognition.site_images import migrate_site_images

MAX_BACKGROUND_IMAGES = 300


def apply_user_data(
    store: ClassStore,
    revision: Revision,
    user_data: UserData,
    embedder: Embedder,
    *,
    replace_copies: bool = False,
) -> tuple[Revision, tuple[Confusion, ...]]:
    """Add `user_data` to `revision` and refit it, without committing.

    An image that another class already has moves to its new class.

    Args:
        store: The class store, in a write transaction.
        revision: The revision to change.
        user_data: The data to add.
        embedder: The model of `store`.
        replace_copies: If True, an image that its own class or the empty state already has is
            stored only once.

    Returns:
        The new revision, and the existing classes that lose images or predictions in it.
    """
    revision, resolved_names = _apply_renames(store, revision, user_data.renames)
    crops_by_class: dict[str, list[bytes]] = {}
    for requested_name, crops in user_data.images.items():
        class_names = [*revision.classes, *crops_by_class]
        name = resolved_names.get(requested_name) or find_name(requested_name, class_names)
        crops_by_class.setdefault(name or requested_name, []).extend(crops)
    if replace_copies:
        revision = _drop_copies(store, revision, crops_by_class, user_data.background)
    revision = replace(revision, regions=revision.regions | user_data.regions)
    revision = _add_background_images(store, revision, user_data, embedder)
    revision = _add_empty_scenes(store, revision, user_data)
    if not (user_data.images or user_data.site):
        return refit_background(store, revision), ()

    check_class_count(len({get_name_key(name) for name in (*revision.classes, *crops_by_class)}))
    previous_revision = revision
    added_ids, moved_ids = _store_class_images(store, revision, crops_by_class, embedder)
    new_names = [name for name in added_ids if name not in revision.classes]
    revision = clear_removal_records(revision, new_names)
    is_one_new_class = len(added_ids) == len(new_names) == 1 and not (user_data.site or moved_ids)
    if is_one_new_class and can_extend(revision):
        [(new_name, image_ids)] = added_ids.items()
        revision, samples, predictions = extend_classes(store, revision, new_name, image_ids)
    else:
        dropped_ids = {image_id for matches in moved_ids.values() for image_id in matches}
        revision = _reassign_images(store, revision, added_ids, dropped_ids)
        revision = migrate_site_images(store, revision, user_data.site, resolved_names, embedder)
        revision, samples, predictions = refit_classes(store, revision)
    moved_counts = {pair: len(matches) for pair, matches in moved_ids.items()}
    return revision, find_confusions(
        store, previous_revision, revision, samples, predictions, moved_counts, list(added_ids)
    )


def drop_duplicate_images(store: ClassStore, revision: Revision, user_data: UserData) -> Revision:
    """Return `revision` without the images that `user_data` also has, under any class."""
    crops = {crop for class_crops in user_data.images.values() for crop in class_crops}
    crops_by_class = dict.fromkeys(revision.classes, crops)
    return _drop_copies(store, revision, crops_by_class, user_data.background)


def _add_background_images(
    store: ClassStore, revision: Revision, user_data: UserData, embedder: Embedder
) -> Revision:
    crops = user_data.background
    if (image_count := len(revision.background) + len(crops)) > MAX_BACKGROUND_IMAGES:
        raise InputError(
            f"The empty state can have at most {MAX_BACKGROUND_IMAGES} images; this would make "
            f"{image_count}. Run `edgeosr empty forget` first."
        )
    if not crops:
        return revision
    features = embedder.embed_crops(crops)
    rows = zip(features, embedder.embed_photometric_augmentations(crops), crops, strict=True)
    image_ids = store.add_images(ImageRecord(None, None, *row) for row in rows)
    boxes = tuple(dict.fromkeys(revision.background_boxes + user_data.background_boxes))
    return replace(revision, background=revision.background + image_ids, background_boxes=boxes)


def _add_empty_scenes(store: ClassStore, revision: Revision, user_data: UserData) -> Revision:
    if not user_data.empty_scenes:
        return revision
    stored_scenes = store.read_empty_scenes(revision)
    scenes = [
        scene for scene in dict.fromkeys(user_data.empty_scenes) if scene not in stored_scenes
    ]
    if (scene_count := len(stored_scenes) + len(scenes)) > MAX_EMPTY_SCENES:
        raise InputError(
            f"A bundle can have at most {MAX_EMPTY_SCENES} empty scenes; this would make "
            f"{scene_count}. Run `edgeosr empty forget` first."
        )
    fit_ids = [*revision.empty_scenes, *map(store.add_empty_scene, scenes)]
    return replace(revision, empty_scenes=fit_ids)


def _store_class_images(
    store: ClassStore,
    revision: Revision,
    crops_by_class: dict[str, list[bytes]],
    embedder: Embedder,
) -> tuple[dict[str, list[int]], dict[tuple[str, str], list[int]]]:
    """Embed and store the crops.

    Returns:
        The new image IDs by class, and the IDs of the stored images that they duplicate, by
        (existing class, registered class).
    """
    added_ids: dict[str, list[int]] = {}
    moved_ids: dict[tuple[str, str], list[int]] = {}
    for name, crops in crops_by_class.items():
        features = embedder.embed_crops(crops)
        duplicates = find_duplicates_by_class(store, revision, name, crops, features)
        moved_ids |= {(other, name): image_ids for other, image_ids in duplicates.items()}
        folds = Samples.for_registration(features, np.full(len(crops), name)).folds.tolist()
        rows = zip(
            folds, features, embedder.embed_geometric_augmentations(crops), crops, strict=True
        )
        added_ids[name] = store.add_images(ImageRecord(None, *row) for row in rows)
    return added_ids, moved_ids


def _drop_copies(
    store: ClassStore,
    revision: Revision,
    crops_by_class: Mapping[str, Collection[bytes]],
    background_crops: Collection[bytes],
) -> Revision:
    """Return `revision` without the images whose stored crop is byte-identical to a given one."""

    def filter_ids(image_ids: list[int], crops: Collection[bytes]) -> list[int]:
        if not crops:
            return image_ids
        unique_crops = set(crops)
        pairs = zip(image_ids, store.read_column("crop", image_ids), strict=True)
        return [image_id for image_id, crop in pairs if crop not in unique_crops]

    classes = {
        name: retained_ids
        for name, image_ids in revision.classes.items()
        if (retained_ids := filter_ids(image_ids, crops_by_class.get(name, ())))
    }
    # A rule that lost images is stale. Counting all its classes as added forces a full fit.
    added_count = revision.added_classes if classes == revision.classes else len(revision.classes)
    background = filter_ids(revision.background, background_crops)
    return replace(revision, classes=classes, background=background, added_classes=added_count)


def _reassign_images(
    store: ClassStore, revision: Revision, added_ids: dict[str, list[int]], dropped_ids: set[int]
) -> Revision:
    """Add and drop images, and remove each class that is left with none."""
    classes = exclude_images(revision.classes, dropped_ids)
    for name, image_ids in added_ids.items():
        classes[name] = classes.get(name, []) + image_ids
    revision = remove_classes(store, revision, [name for name in classes if not classes[name]])
    return replace(revision, classes=drop_empty_classes(classes))


def _apply_renames(
    store: ClassStore, revision: Revision, renames: dict[str, str]
) -> tuple[Revision, dict[str, str]]:
    """Rename trained classes, except where two classes would get the same name.

    Args:
        store: The store of `revision`.
        revision: The revision to change.
        renames: The requested name of each class, by its export-time name.

    Returns:
        The new revision, and the resulting name of each of those classes by its requested name.
    """
    if not renames:
        return revision, {}
    renames_by_key = {get_name_key(trained_name): name for trained_name, name in renames.items()}
    requested_names = {
        name: renames_by_key[key]
        for name, image_ids in revision.classes.items()
        if (key := get_name_key(store.get_trained_name(image_ids) or "")) in renames_by_key
    }
    new_names = {name: requested_names.get(name, name) for name in revision.classes}
    # Canceling one rename can make another collide.
    while conflicting_names := _find_conflicting_renames(new_names):
        for name in conflicting_names:
            log.warning("%r is not renamed, because the class %r exists.", name, new_names[name])
            new_names[name] = name
    classes = {new_names[name]: image_ids for name, image_ids in revision.classes.items()}
    resolved_names = {requested: new_names[name] for name, requested in requested_names.items()}
    return replace(revision, classes=classes), resolved_names


def _find_conflicting_renames(new_names: dict[str, str]) -> list[str]:
    key_counts = Counter(map(get_name_key, new_names.values()))
    return [
        name
        for name, new_name in new_names.items()
        if new_name != name and key_counts[get_name_key(new_name)] > 1
    ]
