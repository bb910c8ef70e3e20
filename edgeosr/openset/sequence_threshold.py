"""The threshold for classes whose held-out images are video frames."""

import math
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from edgeosr.openset.gaussian_rule import compute_centering_weight
from edgeosr.openset.threshold import Calibration, calibrate_threshold

# The distribution of log(-log(1 - score)) for views that a video did not contain. The mean rises
# with the rule's centering weight. See docs/decision.md.
_PRIOR_MEAN, _PRIOR_MEAN_PER_CENTERING, _PRIOR_DEVIATION = -1.05, 0.35, 0.6
# From this fraction of video classes on, the others are assumed to be undetected videos.
_MAJORITY_FRACTION = 0.5
# Up to this fraction of video classes, the other classes' images measure the overall rate.
_MAX_MEASURED_FRACTION = 0.1


@dataclass(frozen=True, eq=False)
class ClassCalibration:
    """A calibration, and the lowest threshold that each video class needs.

    Attributes:
        calibration: The threshold that all classes share.
        min_thresholds: (k,) 0 for a class that was calibrated on independent images.
    """

    calibration: Calibration
    min_thresholds: np.ndarray

    def widen_bandwidths(self, bandwidths: np.ndarray) -> np.ndarray:
        """Return the (k,) `bandwidths`, scaled so that the shared threshold meets `min_thresholds`.

        A video class has a small spread, and so a narrower bandwidth than classes of independent
        images. That is compensated on average, which preserves the ratios between video classes.
        """
        thresholds = np.minimum(np.append(self.min_thresholds, self.calibration.threshold), 0.99)
        distances = -np.log1p(-thresholds)
        relative_bandwidth = bandwidths[self.min_thresholds > 0].mean() / bandwidths.mean()
        factors = distances[:-1] / distances[-1] / relative_bandwidth
        return (bandwidths * np.maximum(factors, 1)).astype(np.float32)


def compute_sequence_prior(class_count: int, false_reject: float) -> float:
    """Return the score that the fraction `false_reject` of a video class's new views exceed."""
    mean = _PRIOR_MEAN + _PRIOR_MEAN_PER_CENTERING * compute_centering_weight(class_count)
    return 1 - math.exp(-math.exp(NormalDist(mean, _PRIOR_DEVIATION).inv_cdf(1 - false_reject)))


def calibrate_classes(
    scores: np.ndarray,
    labels: np.ndarray,
    is_frame: np.ndarray,
    false_reject: float,
    prior_threshold: float,
    class_count: int,
) -> ClassCalibration:
    """Calibrate on held-out scores, some of which may be of video frames.

    Args:
        scores: (n,) held-out unknown scores.
        labels: (n,) class indices below `class_count`.
        is_frame: (n,) True for the frames of a video. They count as one image per class.
        false_reject: The target false-reject rate.
        prior_threshold: The lowest threshold of a class that consists of frames.
        class_count: The number of classes in the rule.
    """
    calibration = calibrate_threshold(scores[~is_frame], false_reject)
    min_thresholds = np.zeros(class_count)
    if not is_frame.any():
        return ClassCalibration(calibration, min_thresholds)
    scored_classes, video_classes = np.unique(labels), np.unique(labels[is_frame])
    video_fraction = len(video_classes) / len(scored_classes)
    if video_fraction >= _MAJORITY_FRACTION:
        threshold = max(calibrate_threshold(scores, false_reject).threshold, prior_threshold)
        min_thresholds[scored_classes] = threshold
    else:
        threshold = calibration.threshold
        frame_threshold = calibrate_threshold(scores[is_frame], false_reject).threshold
        min_thresholds[video_classes] = max(frame_threshold, prior_threshold)
    calibration = replace(
        calibration,
        threshold=threshold,
        held_out_photos=calibration.held_out_photos + len(video_classes),
        measured=calibration.measured and video_fraction <= _MAX_MEASURED_FRACTION,
    )
    return ClassCalibration(calibration, min_thresholds)
