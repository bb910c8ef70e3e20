"""Storing site images: members of their classes that also determine the threshold."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from edgeosr.bundle.revision import Revision
from edgeosr.bundle.store import ClassStore, ImageRecord
from edgeosr.errors import InputError
from edgeosr.names import find_name
from edgeosr.openset.folds import assign_grouped_folds
from edgeosr.openset.sequences import make_thumbnail, mark_sequence_folds
from edgeosr.openset.vectors import is_duplicate
from edgeosr.progress import format_count, format_names, log
from edgeosr.recognition.embedding import Embedder
from edgeosr.recognition.removal import drop_empty_classes, exclude_images


def replace_site_images(
    store: ClassStore,
    revision: Revision,
    class_names: Sequence[str],
    crops: Sequence[bytes],
    features: np.ndarray,
) -> Revision:
    """Return `revision` with n new site images in place of its own. The caller must refit it.

    Args:
        store: The class store, which receives the images.
        revision: The revision to change.
        class_names: The class of each image.
        crops: The images, as PNG.
        features: Their (n, d) features.
    """
    labels = np.array(class_names, dtype=object)
    images = (cv2.imdecode(np.frombuffer(crop, np.uint8), cv2.IMREAD_COLOR) for crop in crops)
    thumbnails = np.array([make_thumbnail(np.asarray(image)) for image in images])
    grouped_folds = assign_grouped_folds(features, labels)
    folds = mark_sequence_folds(grouped_folds, features, labels, thumbnails).tolist()
    rows = zip(folds, features, crops, strict=True)
    site_ids = store.add_images(
        ImageRecord(None, fold, feature, None, crop) for fold, feature, crop in rows
    )
    classes = exclude_images(revision.classes, set(revision.site))
    for name, image_id in zip(class_names, site_ids, strict=True):
        if name not in classes:
            raise InputError(
                f"The class {name!r} was renamed or removed during this change. Repeat the change."
            )
        classes[name].append(image_id)
    return replace(revision, classes=drop_empty_classes(classes), site=site_ids)


def migrate_site_images(
    store: ClassStore,
    revision: Revision,
    crops_by_class: dict[str, list[bytes]],
    resolved_names: dict[str, str],
    embedder: Embedder,
) -> Revision:
    """Return `revision` with the site images of another bundle. The caller must refit it.

    Args:
        store: The class store, which receives the images.
        revision: The revision to change.
        crops_by_class: The site images, by the other bundle's class names.
        resolved_names: For the classes that the other bundle renamed, their names in `revision`.
        embedder: The model of `store`.
    """
    target_names = {
        name: resolved_names.get(name) or find_name(name, revision.classes)
        for name in crops_by_class
    }
    if missing_names := [name for name, target in target_names.items() if not target]:
        log.warning(
            "These classes no longer exist, so their site images are dropped: %s.",
            format_names(missing_names),
        )
    labeled_crops = [
        (target, crop)
        for name, target in target_names.items()
        if target
        for crop in crops_by_class[name]
    ]
    if not labeled_crops:
        return revision
    class_names, crops = zip(*labeled_crops, strict=True)
    return replace_site_images(store, revision, class_names, crops, embedder.embed_crops(crops))


def drop_duplicate_site_images(store: ClassStore, revision: Revision) -> Revision:
    """Drop the site images that were later trained on or registered: they would score near 0."""
    all_site_ids = set(revision.site)
    site_ids = [image_id for image_id in revision.image_ids if image_id in all_site_ids]
    other_ids = [image_id for image_id in revision.image_ids if image_id not in all_site_ids]
    if not (site_ids and other_ids):
        return revision
    duplicate_mask = is_duplicate(store.read_features(site_ids), store.read_features(other_ids))
    duplicate_ids = set(np.compress(duplicate_mask, site_ids).tolist())
    if duplicate_ids:
        log.warning(
            "Dropped from the calibration set, as duplicates of other stored images: %s.",
            format_count(len(duplicate_ids), "site image"),
        )
    classes = exclude_images(revision.classes, duplicate_ids)
    return replace(revision, classes=drop_empty_classes(classes))
