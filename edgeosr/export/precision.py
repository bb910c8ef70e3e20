"""Selecting the precision of the exported model, subject to parity and quality checks."""

import numpy as np
import onnx

from edgeosr.errors import EdgeOSRError
from edgeosr.export.candidates import Candidate, CandidateEvaluator
from edgeosr.export.fp16 import convert_to_fp16
from edgeosr.export.graph import has_only_dense_convolutions
from edgeosr.export.int8 import CALIBRATION_IMAGE_COUNT, SENSITIVITY_IMAGE_COUNT, iter_int8_models
from edgeosr.export.options import ExportOptions
from edgeosr.openset.gaussian_rule import GaussianRule
from edgeosr.openset.validation import ValidationMetrics
from edgeosr.progress import log

_MAX_INT8_METRIC_DROP = 0.01


def select_candidate(
    graph: onnx.ModelProto, evaluator: CandidateEvaluator, options: ExportOptions
) -> Candidate:
    """Return the fp32 `graph` in `options.precision`, or else in the fastest one that passes.

    Raises:
        EdgeOSRError: The model fails its checks in the requested precision.
    """
    precision = options.precision
    if precision == "fp16" or (precision is None and options.target == "tensorrt"):
        fp16_candidate = evaluator.evaluate("fp16", convert_to_fp16(graph))
        return _require_parity(fp16_candidate, "Export with --engine fp32")
    fp32_candidate = _require_parity(evaluator.evaluate("fp32", graph), "Try another model")
    # On a CPU, INT8 accelerates dense convolutions and little else.
    if precision == "fp32" or (precision is None and not has_only_dense_convolutions(graph)):
        return fp32_candidate
    baseline = evaluator.compute_metrics(fp32_candidate)
    if precision is None and baseline is None:
        return fp32_candidate
    if candidate := _find_int8_candidate(
        graph, fp32_candidate, baseline, evaluator, options.target
    ):
        return candidate
    failure = (
        f"No INT8 graph keeps the decisions, and AUROC and macro-F1 within {_MAX_INT8_METRIC_DROP}"
    )
    if precision == "int8":
        raise EdgeOSRError(f"{failure}. Export with --engine fp32 or fp16.")
    log.info("%s, so this bundle is fp32.", failure)
    return fp32_candidate


def _require_parity(candidate: Candidate, remedy: str) -> Candidate:
    if not candidate.passes_parity:
        raise EdgeOSRError(
            f"The {candidate.precision} model fails the parity check against the original: "
            f"{candidate.parity.describe()}. {remedy}."
        )
    return candidate


def _find_int8_candidate(
    graph: onnx.ModelProto,
    fp32_candidate: Candidate,
    baseline: ValidationMetrics | None,
    evaluator: CandidateEvaluator,
    target: str,
) -> Candidate | None:
    """Return the most quantised candidate that passes parity and stays close to `baseline`."""
    class_indices = np.unique(fp32_candidate.samples.labels, return_inverse=True)[1]
    rule = GaussianRule.fit(fp32_candidate.samples.features, class_indices)
    calibration_images = evaluator.sample_inputs(CALIBRATION_IMAGE_COUNT, held_out=False)
    sensitivity_images = evaluator.sample_inputs(SENSITIVITY_IMAGE_COUNT, held_out=True)
    models = iter_int8_models(graph, calibration_images, sensitivity_images, rule, target)
    for model, description in models:
        candidate = evaluator.evaluate("int8", model)
        if not candidate.passes_parity:
            log.info(
                "%s: fails the parity check, with %s.", description, candidate.parity.describe()
            )
            continue
        metrics = evaluator.compute_metrics(candidate)
        if baseline is None or metrics is None:
            log.info("%s; there are too few images to measure the loss of quality.", description)
            return candidate
        log.info(
            "%s: held-out AUROC %.3f (fp32: %.3f), macro-F1 %.3f (%.3f).",
            description,
            metrics.auroc,
            baseline.auroc,
            metrics.macro_f1,
            baseline.macro_f1,
        )
        metric_drop = max(baseline.auroc - metrics.auroc, baseline.macro_f1 - metrics.macro_f1)
        if metric_drop <= _MAX_INT8_METRIC_DROP:
            return candidate
    return None
