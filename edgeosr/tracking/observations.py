"""One track in one frame, and statistics of a sequence of such observations."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgeosr.openset.predictions import Prediction

_MIN_VOTER_COUNT = 3


@dataclass(frozen=True, eq=False)
class Observation:
    """The evidence that one frame gives about a track.

    Attributes:
        feature: (d,) the network's unit feature; empty if the source gave no frame.
        signature: From `compute_signature`; empty if the source gave no frame.
        crop: The BGR crop, if the inbox needs it.
    """

    frame_index: int
    time: float
    prediction: Prediction
    feature: np.ndarray
    signature: np.ndarray
    crop: np.ndarray | None = None

    @property
    def label(self) -> str | None:
        return self.prediction.label

    @property
    def score(self) -> float:
        return self.prediction.unknown_score or 0.0


def aggregate_observations(observations: Sequence[Observation], threshold: float) -> Observation:
    """Return the best observation, with the joint prediction of the most typical half.

    Taking the observations with the lowest scores instead would give many unknown items a label.
    """
    mean_feature = np.mean([observation.feature for observation in observations], axis=0)
    ranked = sorted(observations, key=lambda other: compute_distance(other.feature, mean_feature))
    voters = sorted(ranked[: max(_MIN_VOTER_COUNT, len(ranked) // 2)], key=lambda v: v.score)
    [(nearest, _)] = Counter(voter.prediction.nearest for voter in voters).most_common(1)
    score = float(np.mean([voter.score for voter in voters]))
    if score <= threshold:
        return replace(voters[0], prediction=Prediction("known", nearest, nearest, score))
    return replace(voters[0], prediction=Prediction("unknown", None, nearest, score))


def compute_distance(first: np.ndarray, second: np.ndarray) -> float:
    """Return the squared Euclidean distance between two vectors."""
    difference = first - second
    return float(difference @ difference)


def compute_steps(vectors: Sequence[np.ndarray]) -> np.ndarray:
    """Return the (n - 1,) squared distances between consecutive vectors."""
    return np.array(list(map(compute_distance, vectors[:-1], vectors[1:])))
