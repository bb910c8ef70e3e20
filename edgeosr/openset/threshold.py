"""Calibration of the threshold on the unknown score for a target false-reject rate."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from edgeosr.errors import InputError
from edgeosr.progress import format_count

DEFAULT_FALSE_REJECT = 0.05

# A normal prior on log(-log(1 - score)) for new images of a small known class, and its weight in
# images. See docs/decision.md.
_PRIOR_MEAN = 0.3
_PRIOR_DEVIATION = 0.3
_PRIOR_IMAGE_COUNT = 4
# Sensor noise alone can score this much, so a few lower scores indicate duplicates. Many of them
# indicate a network with very tight classes, so the floor decays above this image count.
_SCORE_FLOOR = 0.1
_FLOOR_DECAY_IMAGE_COUNT = 100


@dataclass(frozen=True)
class Calibration:
    """A threshold and the evidence for it.

    Attributes:
        threshold: Scores above it are unknown.
        false_reject: The target fraction of known images that are predicted as unknown.
        held_out_photos: The number of held-out images. A class of video frames counts as one.
        measured: False if they were too few or not independent, so that a prior was used.
    """

    threshold: float
    false_reject: float
    held_out_photos: int
    measured: bool

    def __post_init__(self) -> None:
        check_false_reject(self.false_reject)
        if not math.isfinite(self.threshold):
            raise InputError(f"threshold must be finite; got {self.threshold}.")
        if not self.held_out_photos >= 0:
            raise InputError(f"held_out_photos must be at least 0; got {self.held_out_photos}.")

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval of the true rate, for images distributed like the held-out ones."""
        return compute_wilson_interval(self.false_reject, self.held_out_photos)

    def describe(self) -> str:
        """Return a sentence that states the target rate and whether it was measured."""
        interval = "between {:.1%} and {:.1%}".format(*self.interval)
        target = f"{self.false_reject * 100:g}% false rejects"
        images = format_count(self.held_out_photos, "held-out image")
        if self.measured:
            return f"The threshold is set for {target}, measured on {images}: expect {interval}."
        required_count = get_min_sample_count(self.false_reject)
        if self.held_out_photos >= required_count:
            return (
                f"The threshold targets {target}, but that rate is unmeasured: it is based on "
                f"{images}, and some classes have only video frames or registered images."
            )
        return (
            f"The threshold targets {target}, but that rate is unmeasured, and many unknowns may "
            f"be accepted: it is based on {images}, where {required_count} independent ones are "
            f"needed and the frames of a video count as one. The true rate may be {interval}."
        )


def check_false_reject(rate: float) -> None:
    """Raise `InputError` unless 0 < `rate` <= 0.5."""
    if not 0 < rate <= 0.5:
        raise InputError(
            f"The false-reject rate must be above 0 and at most 0.5, such as 0.05; got {rate:g}."
        )


def compute_wilson_interval(fraction: float, sample_count: int) -> tuple[float, float]:
    """Return the 95% Wilson score interval of a `fraction` observed in `sample_count` trials."""
    z_squared = NormalDist().inv_cdf(0.975) ** 2
    center = (fraction * sample_count + z_squared / 2) / (sample_count + z_squared)
    half_width = math.sqrt(
        z_squared * (sample_count * fraction * (1 - fraction) + z_squared / 4)
    ) / (sample_count + z_squared)
    return max(center - half_width, 0.0), min(center + half_width, 1.0)


def get_min_sample_count(false_reject: float) -> int:
    """Return the smallest sample count at which two scores are expected above the threshold."""
    return math.ceil(2 / false_reject)


def calibrate_threshold(held_out_scores: np.ndarray, false_reject: float) -> Calibration:
    """Calibrate the threshold on the (n,) unknown scores of held-out images of known classes."""
    check_false_reject(false_reject)
    floor = _SCORE_FLOOR / max(len(held_out_scores) / _FLOOR_DECAY_IMAGE_COUNT, 1) ** 3
    scores = np.maximum(held_out_scores.astype(np.float64), floor)
    measured = len(scores) >= get_min_sample_count(false_reject)
    # A new score exceeds the order statistic of rank (n + 1)(1 - rate) with probability `rate`.
    threshold = np.quantile(scores, 1 - false_reject, method="weibull") if len(scores) else 0.0
    if not measured:
        threshold = max(threshold, _estimate_threshold_with_prior(scores, false_reject))
    return Calibration(float(threshold), false_reject, len(scores), measured)


def _estimate_threshold_with_prior(scores: np.ndarray, false_reject: float) -> float:
    """Return the quantile of a normal fit to the transformed `scores`, shrunk toward the prior."""
    values = np.log(-np.log1p(-np.minimum(scores, 0.99)))
    total_count = len(values) + _PRIOR_IMAGE_COUNT
    mean = (values.sum() + _PRIOR_IMAGE_COUNT * _PRIOR_MEAN) / total_count
    scatter = len(values) * values.var() if len(values) else 0.0
    variance = (
        (scatter + _PRIOR_IMAGE_COUNT * _PRIOR_DEVIATION**2) / total_count * (1 + 1 / total_count)
    )
    return 1 - math.exp(-math.exp(NormalDist(mean, math.sqrt(variance)).inv_cdf(1 - false_reject)))
