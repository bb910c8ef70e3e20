"""The interface of a decision rule."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from edgeosr.openset.model_outputs import ModelOutputs
from edgeosr.openset.threshold import Calibration


class DecisionRule(ABC):
    """Maps model outputs to a class and an unknown score, and defines the threshold on that score.

    To add a rule, subclass this as a dataclass of arrays, and add it to
    `edgeosr.openset.rules.RULE_TYPES`, `edgeosr.bundle.keys.FIT_KEYS` and
    `edgeosr.export.decision_rules.RULE_FITTERS`.

    Attributes:
        name: The value of `export --rule` that selects the rule.
        title: The name of the rule in messages.
        uses_logits: True if the logits select the class. Such a rule needs the class of each
            logit, and its classes are fixed at export.
        uses_held_out_threshold: True if the threshold is calibrated on held-out images.
    """

    name: ClassVar[str]
    title: ClassVar[str]
    uses_logits: ClassVar[bool]
    uses_held_out_threshold: ClassVar[bool]

    @abstractmethod
    def score_outputs(self, outputs: ModelOutputs) -> tuple[np.ndarray, np.ndarray]:
        """Return the (n,) class indices and (n,) unknown scores. Higher is more likely unknown.

        Raises:
            InputError: An output that the rule reads has the wrong shape or is not finite.
        """

    @abstractmethod
    def calibrate(self, held_out_calibration: Calibration) -> Calibration:
        """Return the rule's calibration for the false-reject rate of `held_out_calibration`.

        Args:
            held_out_calibration: The calibration of the default rule on held-out images.
        """
