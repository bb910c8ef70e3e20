"""The mapping from a model's outputs to predictions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from edgeosr.openset.background import Background
from edgeosr.openset.classifier import OpenSetClassifier
from edgeosr.openset.decision_rule import DecisionRule
from edgeosr.openset.model_outputs import ModelOutputs
from edgeosr.openset.predictions import Predictions
from edgeosr.openset.threshold import Calibration


@dataclass(frozen=True, eq=False)
class Decider:
    """A bundle's classes, decision rule and background model.

    Attributes:
        classifier: The class names and the default rule. Parity checks, discovery and reports use
            it whichever rule decides.
        rule: The rule that decides; `classifier.rule` unless export selected another.
        background: The background model, if one was learned.
    """

    classifier: OpenSetClassifier
    rule: DecisionRule
    background: Background | None = None

    @cached_property
    def calibration(self) -> Calibration:
        """The calibration of `rule`."""
        return self.rule.calibrate(self.classifier.calibration)

    @property
    def uses_sizes(self) -> bool:
        """Whether the item's size selects among some classes. Only the default rule has sizes."""
        return self.classifier.size_rule is not None and self.rule is self.classifier.rule

    def decide(
        self,
        outputs: ModelOutputs,
        sizes: ArrayLike | None = None,
        record_size_results: Callable[[np.ndarray], None] | None = None,
    ) -> Predictions:
        """Return one prediction for each of the n rows of `outputs`.

        Args:
            outputs: The network's outputs.
            sizes: (n,) item sizes in pixels. Without its size, an item of a size class is unknown.
            record_size_results: Called with a mask over the items that have the appearance of a
                size class, which is True where the size was rejected.
        """
        if self.uses_sizes:
            item_sizes = np.full(len(outputs.features), np.nan if sizes is None else sizes, float)
            predictions, is_rejected = self.classifier.predict_with_sizes(
                outputs.features, item_sizes
            )
            if record_size_results:
                is_size_class = np.isin(predictions.nearest, self.classifier.size_classes)
                record_size_results(is_rejected[is_rejected | (is_size_class & predictions.known)])
        else:
            class_indices, scores = self.rule.score_outputs(outputs)
            nearest = self.classifier.class_array[class_indices]
            predictions = Predictions(nearest, scores.astype(float), self.calibration.threshold)
        if self.background is None:
            return predictions
        return replace(predictions, empty=self.background.is_background(outputs.features))
