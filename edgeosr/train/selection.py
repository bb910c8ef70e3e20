"""Model selection between the pretrained and the fine-tuned network.

Fine-tuning discards the features that do not separate the known classes, and unknowns are detected
by those features. Held-out images of the known classes cannot measure that loss. A fine-tuned
network must therefore win by a margin, and the criterion is stricter with fewer classes.
"""

from dataclasses import dataclass

import torch

from edgeosr.openset.validation import ValidationMetrics

MIN_HELD_OUT_IMAGES = 10

_MIN_CLASSES_FOR_OSCR = 4
_MIN_CLASSES_WITHOUT_INTERPOLATION = 8
_MIN_OSCR_GAIN = 0.05
_MIN_ACCURACY_GAIN = 0.1


@dataclass(frozen=True)
class AcceptanceCriterion:
    """The improvement that a fine-tuned network needs in order to be kept.

    Attributes:
        metric_name: "OSCR" or "accuracy".
        baseline: The metric of the pretrained network.
        min_gain: The required increase over `baseline`.
    """

    metric_name: str
    baseline: float
    min_gain: float

    @classmethod
    def from_baseline(
        cls, pretrained: ValidationMetrics, class_count: int
    ) -> "AcceptanceCriterion":
        """Return the criterion for a pretrained network with the held-out metrics `pretrained`."""
        if class_count >= _MIN_CLASSES_FOR_OSCR:
            return cls("OSCR", pretrained.oscr, _MIN_OSCR_GAIN)
        # With so few classes, fine-tuning almost always degrades the detection of unknowns. It is
        # worthwhile only if the pretrained network confuses the known classes.
        return cls("accuracy", pretrained.accuracy, _MIN_ACCURACY_GAIN)

    @property
    def is_attainable(self) -> bool:
        return self.baseline + self.min_gain <= 1

    def get_metric(self, metrics: ValidationMetrics) -> float:
        return metrics.oscr if self.metric_name == "OSCR" else metrics.accuracy

    def is_met_by(self, metrics: ValidationMetrics) -> bool:
        return self.get_metric(metrics) >= self.baseline + self.min_gain


@torch.no_grad()
def interpolate_weights(
    trained: torch.nn.Module, pretrained: torch.nn.Module, class_count: int
) -> None:
    """With few classes, set `trained` to the mean of both (Wortsman et al., WiSE-FT, 2022)."""
    if class_count < _MIN_CLASSES_WITHOUT_INTERPOLATION:
        for parameter, initial in zip(trained.parameters(), pretrained.parameters(), strict=True):
            parameter.lerp_(initial.to(parameter.device), 0.5)
