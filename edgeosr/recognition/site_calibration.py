"""Recalibrating a bundle's threshold for another false-reject rate, or from site images."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgeosr.bundle.store import ClassStore
from edgeosr.bundle.transactions import open_write_transaction
from edgeosr.errors import InputError
from edgeosr.imaging.codec import encode_image
from edgeosr.imaging.dataset_directories import EVAL_SPLITS, VALIDATION_SPLITS, list_labeled_images
from edgeosr.imaging.image_files import read_crop, read_valid_files
from edgeosr.names import find_name
from edgeosr.openset.classifier import OpenSetClassifier
from edgeosr.openset.threshold import check_false_reject
from edgeosr.openset.vectors import group_rows_by_class, is_duplicate, subsample_evenly
from edgeosr.progress import format_count, format_names, log
from edgeosr.recognition.fitting import refit_classes
from edgeosr.recognition.item_views import read_item_crops
from edgeosr.recognition.model import LoadedModel
from edgeosr.recognition.site_images import replace_site_images

MAX_SITE_IMAGES = 500

# A directory is reported when this fraction of its images is predicted as one other class.
_MIN_MISLABELED_FRACTION = 1 / 3


def recalibrate_bundle(
    bundle: Path, model: LoadedModel, data_directory: Path | None, false_reject: float | None
) -> None:
    """Refit `bundle` and store its new threshold.

    Args:
        bundle: The bundle to change.
        model: Its current model.
        data_directory: A dataset of site images. They join their classes, and replace the
            previous site images. None keeps those.
        false_reject: The new target false-reject rate. None keeps the current one.
    """
    if data_directory is None and false_reject is None:
        raise InputError("Pass a directory of site images, --false-reject RATE, or both.")
    if false_reject is not None:
        check_false_reject(false_reject)
    labels, crops = _read_site_images(data_directory, model) if data_directory else ([], [])
    with open_write_transaction(bundle) as (store, revision):
        model.require_same_network(bundle, store)
        if data_directory:
            features = model.embedder.embed_crops(crops)
            rows = _select_usable_rows(store, model, features, data_directory)
            labels, crops = [labels[row] for row in rows], [crops[row] for row in rows]
            _log_mislabeled_images(labels, model.decider.classifier, features[rows])
            revision = replace_site_images(store, revision, labels, crops, features[rows])
        if false_reject is not None:
            calibration = replace(revision.calibration, false_reject=false_reject)
            revision = replace(revision, calibration=calibration, is_rate_calibrated=True)
        change = f"calibrate for {100 * revision.calibration.false_reject:g}% false rejects"
        revision, *_ = refit_classes(store, revision)
        store.commit(replace(revision, change=change))


def _read_site_images(data_directory: Path, model: LoadedModel) -> tuple[list[str], list[bytes]]:
    """Return the class name and the PNG crop of each image that belongs to a class of `model`."""
    directory_names = list_labeled_images(data_directory, (*VALIDATION_SPLITS, *EVAL_SPLITS))
    classes = model.revision.classes
    class_names = {name: find_name(name, classes) for name in set(directory_names.values())}
    labels = {path: label for path, name in directory_names.items() if (label := class_names[name])}
    if not labels:
        raise InputError(
            f"No directory in {data_directory} is named after a class. `edgeosr classes list` "
            "shows the names."
        )
    if unexpected_names := sorted(name for name, label in class_names.items() if not label):
        log.warning("Skipped, as the bundle has no such class: %s.", format_names(unexpected_names))
    if missing_names := sorted(set(classes) - set(labels.values())):
        log.warning(
            "These classes have no site images, and may be rejected on site: %s.",
            format_names(missing_names),
        )

    def read_encoded_crops(path: Path) -> list[bytes]:
        if model.manifest.preprocessing.locate:
            return list(map(encode_image, read_item_crops(path, model)))
        return [encode_image(read_crop(path, model.embedder.preprocessing))]

    paths = list(labels)
    paths = [paths[row] for row in _subsample_rows(list(labels.values()))]
    files = read_valid_files(paths, read_encoded_crops, "Reading images")
    labeled_crops = [(labels[path], crop) for path, crops in files for crop in crops]
    rows = _subsample_rows([label for label, _ in labeled_crops])
    return [labeled_crops[row][0] for row in rows], [labeled_crops[row][1] for row in rows]


def _subsample_rows(labels: list[str]) -> list[int]:
    """Return the indices of `labels`, with an equal limit per class if there are too many."""
    if len(labels) <= MAX_SITE_IMAGES:
        return list(range(len(labels)))
    class_rows = group_rows_by_class(np.array(labels, dtype=object))
    max_per_class = max(MAX_SITE_IMAGES // len(class_rows), 1)
    log.info("Using up to %s of each class.", format_count(max_per_class, "image"))
    return [row for rows in class_rows for row in subsample_evenly(rows, max_per_class)]


def _select_usable_rows(
    store: ClassStore, model: LoadedModel, features: np.ndarray, data_directory: Path
) -> list[int]:
    """Return the rows of the (n, d) `features` that are neither background nor already stored."""
    revision, background = store.read_revision(), model.decider.background
    site_ids = set(revision.site)
    other_ids = [image_id for image_id in revision.image_ids if image_id not in site_ids]
    stored_features = store.read_features(other_ids) if other_ids else features[:0]
    is_stored = is_duplicate(features, stored_features)
    is_background = background.is_background(features) if background else np.zeros_like(is_stored)
    if is_stored.all():
        raise InputError(
            f"The bundle was made from the images in {data_directory}. Capture new ones on site."
        )
    if np.all(is_stored | is_background):
        raise InputError(
            f"The images in {data_directory} show only the background. Put the items in view."
        )
    reasons = {"that the bundle already has": is_stored, "of the background": is_background}
    for reason, is_skipped in reasons.items():
        if is_skipped.any():
            log.warning("Skipped: %s %s.", format_count(int(is_skipped.sum()), "image"), reason)
    return np.flatnonzero(~is_stored & ~is_background).tolist()


def _log_mislabeled_images(
    labels: list[str], classifier: OpenSetClassifier, features: np.ndarray
) -> None:
    image_counts, predicted_labels = Counter(labels), classifier.predict(features).label
    for (label, predicted), count in Counter(zip(labels, predicted_labels, strict=True)).items():
        is_frequent = count >= _MIN_MISLABELED_FRACTION * image_counts[label]
        # The stored sizes may be from another camera, and the features cannot separate these.
        needs_size = {label, predicted} <= set(classifier.size_classes)
        if is_frequent and predicted not in (label, None) and not needs_size:
            log.warning(
                "%.0f%% of the images for %r are predicted as %r, and will take over its "
                "predictions. If they are in the wrong directory, run `edgeosr classes undo`.",
                100 * count / image_counts[label],
                label,
                predicted,
            )
