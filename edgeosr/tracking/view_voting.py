"""The vote on the views of one item, which ends as soon as more views would not change it."""

from dataclasses import dataclass, field

import numpy as np

from edgeosr.tracking.observations import Observation, aggregate_observations

# One view decides if its score is outside this range of multiples of the threshold. On rendered
# belts, nine in ten views of an item score within 8% of its mean.
_UNCERTAIN_SCORE_RATIOS = (0.9, 1.1)
_MAX_VIEW_COUNT = 3


@dataclass(frozen=True, eq=False)
class ViewRequest:
    """A crop that the caller must classify.

    Attributes:
        frame: (height, width, 3) uint8 BGR. It may be an earlier frame than the current one.
        box: Left, top, right and bottom in pixels, inside `frame`.
    """

    track_id: int
    frame: np.ndarray = field(repr=False)
    frame_index: int
    time: float
    box: tuple[int, int, int, int]


class ViewVote:
    """The classified views of one item."""

    def __init__(self) -> None:
        self.views: list[tuple[ViewRequest, Observation]] = []

    def is_complete(self, threshold: float) -> bool:
        """Return True after one confident view, two that agree, or three."""
        observations = [observation for _, observation in self.views]
        if len(observations) == 1:
            low, high = _UNCERTAIN_SCORE_RATIOS
            [observation] = observations
            is_uncertain = low * threshold < observation.score < high * threshold
            return _shows_item(observation) and not is_uncertain
        results = {(other.prediction.state, other.label) for other in observations}
        return len(results) == 1 or self.is_full

    @property
    def is_full(self) -> bool:
        return len(self.views) >= _MAX_VIEW_COUNT

    def compute_result(self, threshold: float) -> tuple[ViewRequest, Observation] | None:
        """Return the best view with the joint prediction; None if most views show no item."""
        observations = [observation for _, observation in self.views if _shows_item(observation)]
        if not observations or 2 * len(observations) < len(self.views):
            return None
        result = aggregate_observations(observations, threshold)
        return next(view for view, other in self.views if other.feature is result.feature), result


def _shows_item(observation: Observation) -> bool:
    return observation.prediction.state in ("known", "unknown")
