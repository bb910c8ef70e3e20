"""The center-loss paper's protocol: six known classes, four unknown ones, and five rules."""

import numpy as np
import torch
from pytorch_ood.detector import MaxSoftmax, OpenMax

from edgeosr import OpenSetClassifier, Predictions
from edgeosr.openset.mahalanobis_rule import MahalanobisRule
from edgeosr.openset.metrics import compute_metrics
from edgeosr.openset.model_outputs import ModelOutputs
from edgeosr.openset.threshold import DEFAULT_FALSE_REJECT
from papers.datasets import LabeledImages
from papers.experiment import Scores
from papers.fitting import Classifier

SOFTMAX, OPENMAX = "Softmax", "OpenMax"
PAPER_RULE, RECALIBRATED, OUR_RULE = (
    "the paper's rule",
    "its distance, held-out threshold",
    "our rule",
)


def evaluate_rules(
    model: Classifier, training: LabeledImages, held_out: LabeledImages, test: LabeledImages
) -> Scores:
    """Score every rule on one network's outputs. No threshold sees a test image."""
    classes = np.unique(training.labels).astype(object)
    training_outputs, held_out_outputs, test_outputs = (
        model.infer(dataset.images) for dataset in (training, held_out, test)
    )
    paper_rule = MahalanobisRule.fit(training_outputs.features, training.class_indices)
    openmax = OpenMax(None).fit_logits(
        torch.tensor(training_outputs.logits), torch.tensor(training.class_indices)
    )

    def compute_scores(outputs: ModelOutputs) -> dict[str, np.ndarray]:
        logits = torch.tensor(outputs.logits).double()
        return {
            SOFTMAX: MaxSoftmax(None).predict_logits(logits).numpy(),
            OPENMAX: openmax.predict_logits(logits).numpy(),
            RECALIBRATED: paper_rule.score(*outputs)[1],
        }

    nearest, test_scores = classes[test_outputs.logits.argmax(axis=1)], compute_scores(test_outputs)
    predictions_by_rule = {
        rule: Predictions(nearest, test_scores[rule], np.quantile(values, 1 - DEFAULT_FALSE_REJECT))
        for rule, values in compute_scores(held_out_outputs).items()
    }
    predictions_by_rule[PAPER_RULE] = Predictions(
        nearest, test_scores[RECALIBRATED], paper_rule.compute_threshold(DEFAULT_FALSE_REJECT)
    )
    predictions_by_rule[OUR_RULE] = OpenSetClassifier.fit(
        np.concatenate([training_outputs.features, held_out_outputs.features]),
        [*training.labels, *held_out.labels],
        held_out=np.arange(len(training) + len(held_out)) >= len(training),
    ).predict(test_outputs.features)
    true_labels = [label if label in classes else None for label in test.labels.tolist()]
    return {
        f"{rule}: {name}": value
        for rule, predictions in predictions_by_rule.items()
        for name, value in vars(compute_metrics(true_labels, predictions)).items()
    }
