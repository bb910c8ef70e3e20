"""Fitting the decision rule that an export selects."""

from collections.abc import Callable

import numpy as np

from edgeosr.export.candidates import Candidate
from edgeosr.openset.decision_rule import DecisionRule
from edgeosr.openset.gaussian_rule import GaussianRule
from edgeosr.openset.mahalanobis_rule import MahalanobisRule
from edgeosr.progress import format_count, log
from edgeosr.recognition.embedding import Embedder
from edgeosr.train.image_set import ImageSet


def _get_default_rule(
    candidate: Candidate, images: ImageSet, held_out: np.ndarray, false_reject: float
) -> GaussianRule:
    """Return the default rule, which the parity check has already fitted."""
    return candidate.classifier.rule


def _fit_mahalanobis_rule(
    candidate: Candidate, images: ImageSet, held_out: np.ndarray, false_reject: float
) -> MahalanobisRule:
    """Fit the rule on the training images, and log its rejections of the held-out ones."""
    crops = images.iter_crops(np.arange(len(images)), "Fitting the paper's rule")
    features, logits = Embedder(candidate.engine, images.preprocessing).infer_frames(crops)
    held_out = held_out & np.isin(images.class_indices, images.class_indices[~held_out])
    rule = MahalanobisRule.fit(features[~held_out], images.class_indices[~held_out])
    _, scores = rule.score(features[held_out], logits[held_out])
    is_rejected = scores > rule.compute_threshold(false_reject)
    log.warning(
        "The paper's rule does not guarantee the false-reject rate: its threshold is the %g%% "
        "region of a Gaussian. It rejects %d of %s. It needs far more than %d images per class.",
        100 * (1 - false_reject),
        is_rejected.sum(),
        format_count(len(is_rejected), "held-out image"),
        features.shape[1],
    )
    return rule


# Each function takes the exported model, the images, their (n,) held-out mask and the target rate.
RULE_FITTERS: dict[
    type[DecisionRule], Callable[[Candidate, ImageSet, np.ndarray, float], DecisionRule]
] = {GaussianRule: _get_default_rule, MahalanobisRule: _fit_mahalanobis_rule}
