"""An open-set classifier on plain feature arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from edgeosr.errors import InputError
from edgeosr.openset.folds import FOLD_COUNT, NEVER_HELD_OUT, assign_grouped_folds
from edgeosr.openset.gaussian_rule import GaussianRule
from edgeosr.openset.predictions import Predictions
from edgeosr.openset.samples import Samples, select_capped_rows
from edgeosr.openset.sequence_threshold import (
    ClassCalibration,
    calibrate_classes,
    compute_sequence_prior,
)
from edgeosr.openset.sequences import mark_sequence_folds
from edgeosr.openset.size_rule import SizeRule, apply_size_errors
from edgeosr.openset.threshold import DEFAULT_FALSE_REJECT, Calibration
from edgeosr.openset.variants import UNCALIBRATED_FOLD_OFFSET
from edgeosr.openset.vectors import validate_features

MAX_CLASSES = 2000

# A registered class is fully few-shot up to this many samples: 30 images and 60 augmentations.
_FEW_SHOT_SAMPLE_COUNT = 90


@dataclass(frozen=True, eq=False)
class OpenSetClassifier:
    """Classifies feature vectors from any model as a known class or as unknown.

    Attributes:
        classes: The k class names, in the order of the rule's class indices.
        rule: The fitted rule.
        calibration: The threshold on the rule's unknown score.
        size_rule: The sizes of the classes that differ only in size, if there are any.
    """

    classes: tuple[str, ...]
    rule: GaussianRule
    calibration: Calibration
    size_rule: SizeRule | None = None

    def __post_init__(self) -> None:
        if len(self.classes) != len(self.rule.bandwidths):
            raise InputError(
                f"classes must have a name for each of the rule's {len(self.rule.bandwidths)} "
                f"classes; got {len(self.classes)}."
            )
        size_indices = self.size_rule.class_indices if self.size_rule else ()
        if not set(size_indices) <= set(range(len(self.classes))):
            raise InputError(
                f"size_rule.class_indices must be below {len(self.classes)}; got {size_indices}."
            )

    @classmethod
    def fit(
        cls,
        features: ArrayLike,
        labels: Sequence[str],
        *,
        false_reject: float = DEFAULT_FALSE_REJECT,
        held_out: ArrayLike | None = None,
    ) -> "OpenSetClassifier":
        """Fit the Gaussians, and calibrate the threshold for a false-reject rate.

        Args:
            features: (n, d) features of images of the known classes.
            labels: (n,) class names.
            false_reject: The target fraction of new images of these classes predicted as unknown.
            held_out: (n,) True for the images that the model was not trained on. Omit it only if
                the model was trained on none of them.

        Raises:
            InputError: The arrays are empty, differ in length, or are not finite.
        """
        vectors = validate_features(features)
        names = np.array([str(label) for label in labels], dtype=object)
        if not 0 < len(vectors) == len(names):
            raise InputError(
                "labels must have one entry for each of one or more features; got "
                f"{len(names)} labels and {len(vectors)} features."
            )
        if held_out is None:
            folds = assign_grouped_folds(vectors, names)
        else:
            folds = np.where(np.asarray(held_out, dtype=bool), 0, NEVER_HELD_OUT)
        rows = select_capped_rows(names, folds == 0)
        folds = mark_sequence_folds(folds, vectors, names)
        samples = Samples(vectors, names, folds, np.zeros(len(names), dtype=bool))
        return fit_samples(samples[rows], false_reject)[0]

    def predict(self, features: ArrayLike) -> Predictions:
        """Return the predictions for (n, d) `features`, from the appearance alone."""
        nearest, scores = self.rule.score(validate_features(features, len(self.rule.origin)))
        return Predictions(
            self.class_array[nearest], scores.astype(float), self.calibration.threshold
        )

    def predict_with_sizes(
        self, features: np.ndarray, sizes: np.ndarray
    ) -> tuple[Predictions, np.ndarray]:
        """Classify n items by (n, d) `features` and (n,) `sizes`, which are NaN where unmeasured.

        Returns:
            The predictions, and an (n,) mask of the items that are unknown only for their size.
        """
        if self.size_rule is None:
            return self.predict(features), np.zeros(len(features), dtype=bool)
        threshold = self.calibration.threshold
        nearest, scores, size_errors = self.size_rule.score(
            self.rule, validate_features(features, len(self.rule.origin)), sizes
        )
        combined_scores = apply_size_errors(scores, size_errors, threshold)
        is_size_rejected = (scores <= threshold) & (combined_scores > threshold)
        return Predictions(self.class_array[nearest], combined_scores, threshold), is_size_rejected

    @cached_property
    def size_classes(self) -> tuple[str, ...]:
        """The names of the classes of `size_rule`, in its order."""
        return tuple(self.class_array[self.size_rule.class_indices]) if self.size_rule else ()

    @cached_property
    def class_array(self) -> np.ndarray:
        """`classes` as a (k,) object array, for indexing with class indices."""
        return np.array(self.classes, dtype=object)


def check_class_count(class_count: int) -> None:
    """Raise `InputError` if `class_count` exceeds `MAX_CLASSES`."""
    if class_count > MAX_CLASSES:
        raise InputError(
            f"There would be {class_count:,} classes, and the limit is {MAX_CLASSES:,}. Split them "
            "among several bundles."
        )


def fit_samples(
    samples: Samples, false_reject: float, site_mask: np.ndarray | None = None
) -> tuple[OpenSetClassifier, Predictions]:
    """Fit a classifier on all samples, and calibrate its threshold on their out-of-fold scores.

    Video frames never measure the rate; see `calibrate_classes`.

    Args:
        samples: The n samples.
        false_reject: The target false-reject rate.
        site_mask: (n,) True for site images, which then set the threshold. If they are too few to
            measure the rate, they can only raise the threshold, to their highest score.

    Returns:
        The classifier, and the result of `predict_out_of_fold` with the calibrated threshold.
    """
    classes, labels = np.unique(samples.labels, return_inverse=True)
    check_class_count(len(classes))
    size_rule = SizeRule.fit(samples)
    predictions, size_errors = _score_out_of_fold(samples, size_rule)
    scores = np.where(samples.folds < UNCALIBRATED_FOLD_OFFSET, predictions.unknown_score, np.nan)
    scores = _count_size_rejections(scores, size_errors, false_reject)
    result = _calibrate_samples(samples, labels, scores, false_reject, site_mask)
    rule = GaussianRule.fit(
        samples.features, labels, compute_few_shot_weights(labels, samples.registered)
    )
    if result.min_thresholds.any():
        bandwidths = result.widen_bandwidths(rule.bandwidths)
        exponents = dict(zip(classes, rule.bandwidths / bandwidths, strict=True))
        similarities = np.maximum(1 - predictions.unknown_score, 0)
        scores = 1 - similarities ** np.array(
            [exponents.get(name, 1) for name in predictions.nearest]
        )
        rule = replace(rule, bandwidths=bandwidths)
        predictions = replace(predictions, unknown_score=scores)
    predictions = _apply_threshold(predictions, size_errors, result.calibration.threshold)
    return OpenSetClassifier(tuple(classes), rule, result.calibration, size_rule), predictions


def _count_size_rejections(
    scores: np.ndarray, size_errors: np.ndarray, false_reject: float
) -> np.ndarray:
    """Return `scores` with the highest score for the samples that their size rejects.

    They then count toward `false_reject`, but for at most half of it: a higher threshold would
    accept more unknown items, and none of these samples.
    """
    is_scored = ~np.isnan(scores)
    max_count = int(false_reject / 2 * is_scored.sum())
    rejected_rows = np.flatnonzero(is_scored & (size_errors > 1))[:max_count]
    adjusted_scores = scores.copy()
    adjusted_scores[rejected_rows] = np.nanmax(scores, initial=0)
    return adjusted_scores


def _apply_threshold(
    predictions: Predictions, size_errors: np.ndarray, threshold: float
) -> Predictions:
    scores = predictions.unknown_score
    if size_errors.any():
        scores = apply_size_errors(scores, size_errors, threshold)
    return replace(predictions, unknown_score=scores, threshold=threshold)


def _calibrate_samples(
    samples: Samples,
    labels: np.ndarray,
    scores: np.ndarray,
    false_reject: float,
    site_mask: np.ndarray | None,
) -> ClassCalibration:
    """Calibrate on the out-of-fold `scores`, which are NaN for samples that have none."""
    class_count = int(labels.max()) + 1
    is_scored = ~np.isnan(scores)
    is_frame = samples.folds >= FOLD_COUNT
    is_trained = is_scored & ~samples.registered
    is_reference = is_trained if is_trained.any() else is_scored
    is_site = np.zeros_like(is_scored) if site_mask is None else is_scored & site_mask
    impostor_score = np.inf
    if class_count > 1 and (is_frame[is_reference | is_site].any() or not is_scored.any()):
        impostor_score = _compute_impostor_score(samples.features, labels)
    prior_threshold = min(compute_sequence_prior(class_count, false_reject), impostor_score)

    def calibrate_rows(mask: np.ndarray) -> ClassCalibration:
        return calibrate_classes(
            scores[mask], labels[mask], is_frame[mask], false_reject, prior_threshold, class_count
        )

    result = calibrate_rows(is_reference)
    calibration, min_thresholds = result.calibration, result.min_thresholds
    if not is_trained.any():
        calibration = replace(calibration, measured=False)
    if not is_scored.any():
        calibration = replace(calibration, threshold=min(calibration.threshold, impostor_score))
    if is_site.any():
        site_result = calibrate_rows(is_site)
        if site_result.calibration.measured:
            calibration = site_result.calibration
            min_thresholds[labels[is_site]] = 0
        else:
            threshold = max(calibration.threshold, float(scores[is_site].max()))
            calibration = replace(site_result.calibration, threshold=threshold)
        min_thresholds = np.maximum(min_thresholds, site_result.min_thresholds)
    return ClassCalibration(calibration, min_thresholds)


def predict_out_of_fold(samples: Samples, threshold: float = np.inf) -> Predictions:
    """Predict each sample with a rule fitted without its fold; a fault if it is never held out."""
    return _apply_threshold(*_score_out_of_fold(samples, SizeRule.fit(samples)), threshold)


def _score_out_of_fold(
    samples: Samples, size_rule: SizeRule | None
) -> tuple[Predictions, np.ndarray]:
    """Return the out-of-fold predictions without a threshold, and the (n,) size errors."""
    classes, labels = np.unique(samples.labels, return_inverse=True)
    few_shot_weights = compute_few_shot_weights(labels, samples.registered)
    nearest = np.full(len(samples), None)
    scores, size_errors = np.full(len(samples), np.nan), np.zeros(len(samples))
    sizes = size_rule.impute_sizes(samples.sizes, labels) if size_rule else samples.sizes
    folds = np.where(samples.folds == NEVER_HELD_OUT, NEVER_HELD_OUT, samples.folds % FOLD_COUNT)
    for fold in np.unique(folds[folds != NEVER_HELD_OUT]):
        # A class that lies entirely in this fold stays in the fit, or it would be an unknown class.
        is_held_out = (folds == fold) & np.isin(labels, labels[folds != fold])
        if is_held_out.any():
            rule = GaussianRule.fit(
                samples.features[~is_held_out], labels[~is_held_out], few_shot_weights
            )
            features = samples.features[is_held_out]
            if size_rule:
                class_indices, scores[is_held_out], size_errors[is_held_out] = size_rule.score(
                    rule, features, sizes[is_held_out]
                )
            else:
                class_indices, scores[is_held_out] = rule.score(features)
            nearest[is_held_out] = classes[class_indices]
    return Predictions(nearest, scores, np.inf), size_errors


def compute_few_shot_weights(labels: np.ndarray, registered: np.ndarray) -> np.ndarray:
    """Return (k,) weights: 1 for a small registered class, 0 for a trained or large one.

    Args:
        labels: (n,) class indices that cover 0 to k - 1.
        registered: (n,) True for the samples that were added after export.
    """
    is_trained = np.bincount(labels, ~registered) > 0
    return np.clip(2 - np.bincount(labels) / _FEW_SHOT_SAMPLE_COUNT, 0, 1) * ~is_trained


def _compute_impostor_score(features: np.ndarray, labels: np.ndarray) -> float:
    """Return the median unknown score of the samples of classes that are left out of the fit."""
    scores = []
    for round_index in range(min(FOLD_COUNT, labels.max() + 1)):
        is_left_out = labels % FOLD_COUNT == round_index
        rule = GaussianRule.fit(
            features[~is_left_out], np.unique(labels[~is_left_out], return_inverse=True)[1]
        )
        scores.append(rule.score(features[is_left_out])[1])
    return float(np.median(np.concatenate(scores)))
