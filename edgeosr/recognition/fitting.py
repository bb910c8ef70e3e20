"""Fitting the decision rule and the background model of a revision to its images."""

from dataclasses import replace

import numpy as np

from edgeosr.bundle.revision import Revision
from edgeosr.bundle.store import ClassStore, ImageRecord
from edgeosr.errors import InputError
from edgeosr.openset.background import Background
from edgeosr.openset.classifier import (
    OpenSetClassifier,
    compute_few_shot_weights,
    fit_samples,
    predict_out_of_fold,
)
from edgeosr.openset.decider import Decider
from edgeosr.openset.predictions import Predictions
from edgeosr.openset.samples import Samples
from edgeosr.openset.size_calibration import convert_to_site_sizes
from edgeosr.openset.size_rule import compute_size_statistics, find_similar_classes
from edgeosr.progress import format_names, log
from edgeosr.recognition.site_images import drop_duplicate_site_images
from edgeosr.recognition.size_warnings import log_size_class_changes

# The number of nearest classes that a new class is compared with.
NEIGHBOR_COUNT = 8

# A rule of at least this many classes is extended incrementally, until the classes added since
# its last full fit reach this fraction.
_MIN_CLASSES_TO_EXTEND = 200
_MAX_EXTENDED_FRACTION = 0.1


def create_first_revision(
    store: ClassStore, samples: Samples, decider: Decider, view_features: np.ndarray | None = None
) -> Revision:
    """Store the training `samples` and the rules of `decider`, and return their revision.

    `view_features` are the (n, v, d) features of the synthetic views of the n samples, if any.
    """
    image_ids = store.add_images(
        ImageRecord(
            name,
            int(samples.folds[row]),
            samples.features[row],
            None if view_features is None else view_features[row],
        )
        for row, name in enumerate(samples.labels)
    )
    store.add_sizes(image_ids, samples.sizes)
    classifier = decider.classifier
    if decider.uses_sizes:
        log_size_class_changes(classifier)
    classes: dict[str, list[int]] = {name: [] for name in classifier.classes}
    for name, image_id in zip(samples.labels, image_ids, strict=True):
        classes[name].append(image_id)
    return Revision("export", classes, classifier.calibration, store.add_rules(decider))


def refit_classes(store: ClassStore, revision: Revision) -> tuple[Revision, Samples, Predictions]:
    """Fit the rule, the threshold and the background model to all images of `revision`.

    Returns:
        The refitted revision, the samples of the fit, and their out-of-fold predictions.

    Raises:
        InputError: The revision's rule takes its classes from the network's logits.
    """
    if revision.rule_type.uses_logits:
        raise InputError(
            f"The classes of {revision.rule_type.title} are those of the logits, so they cannot be "
            "added to, removed or calibrated. Export the run with the default rule."
        )
    revision = drop_duplicate_site_images(store, revision)
    samples = store.read_samples(revision)
    is_site_image = np.isin(revision.image_ids, revision.site)
    # The augmented samples follow the images.
    is_site_image = np.pad(is_site_image, (0, len(samples) - len(is_site_image)))
    site_sizes = convert_to_site_sizes(samples, is_site_image)
    samples = replace(samples, sizes=site_sizes.sizes)
    classifier, predictions = fit_samples(samples, revision.calibration.false_reject, is_site_image)
    if store.has_item_crops:
        previous_classifier = store.read_decider(store.read_revision()).classifier
        log_size_class_changes(classifier, previous_classifier.size_classes)
    if site_sizes.has_stale_registrations:
        _log_unconverted_classes(classifier, samples, is_site_image)
    fits = {kind: fit_id for kind, fit_id in revision.fits.items() if kind != "sizes"}
    refitted_revision = replace(
        revision,
        classes={name: revision.classes[name] for name in classifier.classes},
        calibration=classifier.calibration,
        fits=fits | store.add_rules(Decider(classifier, classifier.rule)),
        site=np.intersect1d(revision.image_ids, revision.site).astype(int).tolist(),
        added_classes=0,
    )
    return refit_background(store, refitted_revision), samples, predictions


def _log_unconverted_classes(
    classifier: OpenSetClassifier, samples: Samples, is_site_image: np.ndarray
) -> None:
    converted_names = set(samples.labels[is_site_image | ~samples.registered])
    if names := sorted(set(classifier.size_classes) - converted_names):
        log.warning(
            "Registered items have another size in the site images. These classes are separated "
            "by size and have no site images, so their sizes may be outdated: %s. Run `edgeosr "
            "calibrate` with images of them too.",
            format_names(names),
        )


def can_extend(revision: Revision) -> bool:
    """Return whether the rule is so large that one more class would barely change the others."""
    class_count = len(revision.classes)
    return (
        class_count >= _MIN_CLASSES_TO_EXTEND
        and revision.added_classes < _MAX_EXTENDED_FRACTION * class_count
        and not revision.rule_type.uses_logits
    )


def extend_classes(
    store: ClassStore, revision: Revision, name: str, image_ids: list[int]
) -> tuple[Revision, Samples, Predictions]:
    """Add the class `name` incrementally, with the threshold unchanged.

    If its size may separate it from another class, all classes are refitted instead.

    Returns:
        The extended revision, the samples of the new class and its nearest classes, and their
        out-of-fold predictions.
    """
    new_samples = store.read_samples(replace(revision, classes={name: image_ids}))
    rule, class_names = store.read_decider(revision).classifier.rule, list(revision.classes)
    neighbor_indices = rule.find_closest_classes(new_samples.features, NEIGHBOR_COUNT)
    neighbor_names = {class_names[index] for index in neighbor_indices}
    neighbors = {other: revision.classes[other] for other in class_names if other in neighbor_names}
    samples = store.read_samples(replace(revision, classes=neighbors)) + new_samples
    if _may_differ_only_in_size(samples, name):
        return refit_classes(store, replace(revision, classes=revision.classes | {name: image_ids}))
    predictions = predict_out_of_fold(samples, revision.calibration.threshold)
    class_indices = np.zeros(len(new_samples), dtype=int)
    [few_shot_weight] = compute_few_shot_weights(class_indices, new_samples.registered)
    extended_rule = rule.with_added_class(new_samples.features, few_shot_weight)
    extended_revision = replace(
        revision,
        classes=revision.classes | {name: image_ids},
        fits=revision.fits | {"rule": store.add_fit(extended_rule)},
        added_classes=revision.added_classes + 1,
    )
    return refit_background(store, extended_revision), samples, predictions


def _may_differ_only_in_size(samples: Samples, name: str) -> bool:
    """Return whether the class `name` and a similar class of `samples` have constant sizes."""
    has_constant_size = ~np.isnan(compute_size_statistics(samples)[0])
    index = np.unique(samples.labels).tolist().index(name)
    return bool(
        has_constant_size[index] and has_constant_size[find_similar_classes(samples)[index]].any()
    )


def refit_background(store: ClassStore, revision: Revision) -> Revision:
    """Return `revision` with a new background model, or none if it has no background images."""
    fits = {kind: fit_id for kind, fit_id in revision.fits.items() if kind != "background"}
    if background_ids := revision.background:
        _, variant_features = store.read_variants(background_ids)
        item_features = store.read_features(revision.image_ids)
        background_features = store.read_features(background_ids)
        background = Background.fit(background_features, variant_features, item_features)
        fits["background"] = store.add_fit(background)
    return replace(revision, fits=fits)
