"""The steps of every export: precision, parity check, decision rule, bundle and TensorRT plan."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx

from edgeosr.bundle.manifest import Manifest, compute_model_hash
from edgeosr.bundle.stored_model import StoredModel
from edgeosr.engines.base import BackendMissingError, Engine
from edgeosr.engines.tensorrt.cache import open_tensorrt
from edgeosr.errors import EdgeOSRError, InputError
from edgeosr.export.bundling import write_bundle
from edgeosr.export.candidates import CandidateEvaluator
from edgeosr.export.decision_rules import RULE_FITTERS
from edgeosr.export.options import ExportOptions
from edgeosr.export.precision import select_candidate
from edgeosr.export.probes import create_probes
from edgeosr.openset.decider import Decider
from edgeosr.openset.rules import RULE_TYPES
from edgeosr.openset.threshold import DEFAULT_FALSE_REJECT
from edgeosr.progress import log
from edgeosr.recognition.user_data_migration import read_calibrated_rate
from edgeosr.train.image_set import ImageSet


@dataclass(frozen=True)
class SourceModel:
    """The model to export.

    Attributes:
        name: The backbone name for the manifest.
        graph: The fp32 ONNX graph, with the input and outputs of a bundle.
        engine: Runs the original model, as the reference for parity checks.
        logit_classes: The class name of each logit, if known.
        weights_sha256: The hash of the run's weights file, if the model comes from a run.
        locator_model: The serialized trained locator, if the run has one.
        locator_size: The side of that locator's input in pixels.
    """

    name: str
    graph: onnx.ModelProto
    engine: Engine
    logit_classes: list[str] = field(default_factory=list)
    weights_sha256: str | None = None
    locator_model: bytes | None = None
    locator_size: int | None = None


def export_source_model(
    source: SourceModel, images: ImageSet, folds: np.ndarray, bundle: Path, options: ExportOptions
) -> None:
    """Write `bundle` from `source`, `images` and their (n,) `folds`, of which 0 is held out.

    Raises:
        EdgeOSRError: The exported model fails a check, or its TensorRT plan fails to build.
    """
    rule_type = RULE_TYPES[options.rule]
    if rule_type.uses_logits and not source.logit_classes:
        raise InputError(
            f"{rule_type.title.capitalize()} needs the class of each logit, so it takes a run of "
            "`edgeosr train`. Export your own model with the default rule."
        )
    false_reject = options.false_reject or read_calibrated_rate(bundle) or DEFAULT_FALSE_REJECT
    evaluator = CandidateEvaluator(source.engine, images, folds, false_reject)
    candidate = select_candidate(source.graph, evaluator, options)
    log.info(
        "%s, against %s: %s.", candidate.precision, source.engine.name, candidate.parity.describe()
    )
    manifest = Manifest(
        model_sha256=compute_model_hash(candidate.model),
        weights_sha256=source.weights_sha256,
        backbone=source.name,
        precision=candidate.precision,
        target=options.target if candidate.precision == "int8" else "any",
        preprocessing=images.preprocessing,
        logit_classes=source.logit_classes,
        calibration={},
        locator_sha256=compute_model_hash(source.locator_model) if source.locator_model else None,
        locator_size=source.locator_size,
    )
    probes = create_probes(images.preprocessing.size, source.engine, candidate.engine)
    rule = RULE_FITTERS[rule_type](candidate, images, folds == 0, false_reject)
    decider, keep_rate = Decider(candidate.classifier, rule), options.false_reject is None
    calibration = write_bundle(
        bundle, candidate, decider, manifest, probes, source.locator_model, keep_rate=keep_rate
    )
    if rule.uses_held_out_threshold:
        log.info("%s", calibration.describe())
    if candidate.precision == "fp16" or options.target == "tensorrt":
        _build_plan_if_possible(bundle)


def _build_plan_if_possible(bundle: Path) -> None:
    try:
        open_tensorrt(StoredModel.read(bundle)).close()
    except BackendMissingError:
        log.info(
            "This machine has no TensorRT with a GPU. The TensorRT plan will be built on the "
            "device, by `edgeosr build` or the first run. The bundle already runs on a CPU."
        )
    except EdgeOSRError as error:
        raise EdgeOSRError(
            f"{bundle} is written and runs on a CPU, but its TensorRT plan failed: {error}"
        ) from error
