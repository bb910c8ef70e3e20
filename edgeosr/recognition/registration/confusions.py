"""Measuring and describing what a registration does to the existing classes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgeosr.bundle.revision import Revision
from edgeosr.bundle.store import ClassStore
from edgeosr.openset.classifier import OpenSetClassifier, predict_out_of_fold
from edgeosr.openset.gaussian_rule import GaussianRule
from edgeosr.openset.predictions import Predictions
from edgeosr.openset.samples import Samples
from edgeosr.openset.vectors import normalize_rows
from edgeosr.progress import format_count
from edgeosr.recognition.fitting import NEIGHBOR_COUNT

# An existing class is reported when it loses this fraction of its held-out images.
_MIN_LOST_FRACTION = 1 / 3
# A class of this size holds out too few images to measure that, so it is also checked by
# leave-one-out. That check ignores the augmented variants, so it needs a higher fraction.
_SMALL_CLASS_SIZES, _MIN_LEAVE_ONE_OUT_FRACTION = range(3, 31), 0.5


@dataclass(frozen=True)
class Confusion:
    """The effect of registering images as `taken_by` on the existing class `name`.

    Attributes:
        share: The fraction of its held-out images that would be labeled `taken_by`.
        unknown_share: The fraction that would become unknown.
        moved_images: How many of its stored images are being registered again, and would move.
        is_removed: True if that leaves it with no image, so that it would be removed.
    """

    name: str
    share: float
    taken_by: str
    unknown_share: float = 0.0
    moved_images: int = 0
    is_removed: bool = False


def describe_confusions(confusions: Sequence[Confusion]) -> str:
    """Return the confirmation prompt for a registration with `confusions`."""
    sentences, losses = [], []
    for confusion in confusions:
        name, taken_by = repr(confusion.name), repr(confusion.taken_by)
        if confusion.moved_images:
            removal = f", and {name} would be removed" if confusion.is_removed else ""
            count = format_count(confusion.moved_images, "image")
            sentences.append(
                f"Already stored: {count} of {name} would be named {taken_by} and move to that "
                f"class{removal}."
            )
        if confusion.share:
            losses.append(f"{confusion.share:.0%} of {name} would be named {taken_by}")
        if confusion.unknown_share:
            losses.append(f"{confusion.unknown_share:.0%} of {name} would become unknown")
    if losses:
        sentences.append(f"This is similar to an existing class: {' and '.join(losses)}.")
    return " ".join(sentences)


def find_confusions(
    store: ClassStore,
    previous_revision: Revision,
    revision: Revision,
    samples: Samples,
    predictions: Predictions,
    moved_counts: dict[tuple[str, str], int],
    registered_names: list[str],
) -> tuple[Confusion, ...]:
    """Return the existing classes that lose images or predictions, the most affected first.

    Args:
        store: The class store.
        previous_revision: The revision without the registration.
        revision: The refitted revision with it.
        samples: The samples that `revision` was fitted on.
        predictions: Their out-of-fold predictions.
        moved_counts: The number of moved images for each (existing, registered) class pair.
        registered_names: The classes that gain images.
    """
    confusions = {
        (name, taken_by): Confusion(name, 0.0, taken_by, 0.0, count, name not in revision.classes)
        for (name, taken_by), count in moved_counts.items()
    }
    for loss in _measure_losses(
        store, previous_revision, revision, samples, predictions, registered_names
    ):
        pair = loss.name, loss.taken_by
        confusions[pair] = replace(loss, moved_images=moved_counts.get(pair, 0))
    return tuple(sorted(confusions.values(), key=_get_sort_key))


def _get_sort_key(confusion: Confusion) -> tuple[int, float]:
    return -confusion.moved_images, -confusion.share - confusion.unknown_share


def _measure_losses(
    store: ClassStore,
    previous_revision: Revision,
    revision: Revision,
    samples: Samples,
    predictions: Predictions,
    registered_names: list[str],
) -> list[Confusion]:
    classifier = store.read_decider(revision).classifier
    registered_features = {
        name: samples.features[samples.labels == name] for name in registered_names
    }
    # Only the nearest classes are checked for images that become unknown.
    neighbors = {
        classifier.classes[index]
        for features in registered_features.values()
        for index in classifier.rule.find_closest_classes(features, NEIGHBOR_COUNT + 1)
    }
    predicted_labels, is_scored = predictions.label, ~predictions.fault
    is_confused = np.isin(predicted_labels, registered_names)
    candidates = (neighbors | set(samples.labels[is_confused])) & set(samples.labels)
    baseline_rates: dict[str, float] | None = None
    losses = []
    for name in sorted(candidates - set(registered_names)):
        rows = samples.labels == name
        if (rows & is_scored).any():
            labels = predicted_labels[rows & is_scored]
        else:
            # A class with a single view has no fold. It must at least keep its own images.
            labels = _predict_own_labels(classifier, samples[rows])
        lost_fractions = {other: float(np.mean(labels == other)) for other in registered_names}
        if len(revision.classes[name]) in _SMALL_CLASS_SIZES:
            for other in set(registered_names) - _find_size_partners(classifier, name):
                fraction = _measure_leave_one_out(store, revision, classifier.rule, name, other)
                if fraction >= _MIN_LEAVE_ONE_OUT_FRACTION:
                    lost_fractions[other] = max(lost_fractions[other], fraction)
        closest = _find_closest_class(samples.features[rows], registered_features)
        unknown_fraction = float(np.mean([label is None for label in labels]))
        if unknown_fraction and lost_fractions[closest] + unknown_fraction >= _MIN_LOST_FRACTION:
            if baseline_rates is None:
                baseline_rates = _measure_unknown_rates(
                    store, previous_revision, samples, predictions.threshold
                )
            unknown_fraction = max(unknown_fraction - baseline_rates.get(name, 0.0), 0.0)
            unknown_fraction = min(unknown_fraction, 1 - lost_fractions[closest])
        for taken_by, fraction in lost_fractions.items():
            loss = Confusion(
                name, fraction, taken_by, unknown_fraction if taken_by == closest else 0.0
            )
            if loss.share + loss.unknown_share >= _MIN_LOST_FRACTION:
                losses.append(loss)
    return losses


def _measure_leave_one_out(
    store: ClassStore, revision: Revision, rule: GaussianRule, name: str, other: str
) -> float:
    """Return the fraction of the images of `name` whose nearest other image belongs to `other`."""
    image_count = len(revision.classes[name])
    features = store.read_features(revision.classes[name] + revision.classes[other])
    whitened = rule.project(features)[1]
    similarities = whitened[:image_count] @ whitened.T
    np.fill_diagonal(similarities, -np.inf)
    return float(np.mean(similarities.argmax(axis=1) >= image_count))


def _find_size_partners(classifier: OpenSetClassifier, name: str) -> set[str]:
    """Return the classes that the item's size separates from the class `name`."""
    names, pairs = (
        classifier.size_classes,
        classifier.size_rule.pairs if classifier.size_rule else (),
    )
    return {names[second] for first, second in pairs if names[first] == name}


def _predict_own_labels(classifier: OpenSetClassifier, samples: Samples) -> np.ndarray:
    """Return the labels of the `samples` of one class. Augmentations take the size of its first."""
    sizes = np.where(np.isnan(samples.sizes), samples.sizes[0], samples.sizes)
    return classifier.predict_with_sizes(samples.features, sizes)[0].label


def _find_closest_class(features: np.ndarray, features_by_class: dict[str, np.ndarray]) -> str:
    centroid = normalize_rows(features).mean(axis=0)
    return max(
        features_by_class,
        key=lambda name: (normalize_rows(features_by_class[name]) @ centroid).max(),
    )


def _measure_unknown_rates(
    store: ClassStore, revision: Revision, fitted_samples: Samples, threshold: float
) -> dict[str, float]:
    """Return each class's fraction of held-out images that is unknown without the registration."""
    names = set(fitted_samples.labels)
    classes = {name: image_ids for name, image_ids in revision.classes.items() if name in names}
    samples = store.read_samples(replace(revision, classes=classes))
    predictions = predict_out_of_fold(samples, threshold)
    labels, is_unknown = samples.labels[~predictions.fault], ~predictions.known[~predictions.fault]
    return {name: float(is_unknown[labels == name].mean()) for name in set(labels)}
