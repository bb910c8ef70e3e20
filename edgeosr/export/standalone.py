"""Standalone ONNX files, which include normalisation and the decision, for other languages."""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

from edgeosr.bundle.manifest import FEATURES_NAME, INPUT_NAME, PREPROCESSING_KEYS
from edgeosr.bundle.stored_model import StoredModel
from edgeosr.errors import InputError
from edgeosr.export.graph import GraphBuilder, wrap_graph
from edgeosr.files import has_signature, write_atomically
from edgeosr.imaging.preprocessing import Preprocessing
from edgeosr.openset.classifier import OpenSetClassifier
from edgeosr.openset.decision_rule import DecisionRule
from edgeosr.openset.gaussian_rule import (
    CLEAR_BANDWIDTH_ADJUSTMENT,
    CLEAR_MARGIN,
    KERNEL_GAMMA,
    TIED_BANDWIDTH_ADJUSTMENT,
    GaussianRule,
)
from edgeosr.progress import log

PIXELS_NAME = "pixels"
CLASS_INDEX_NAME = "class_index"
UNKNOWN_SCORE_NAME = "unknown_score"

_PRODUCER_NAME = "edgeosr standalone"


def export_standalone(bundle: Path, out: Path) -> Path:
    """Write the model and current classes of `bundle` to the ONNX file `out`, and return `out`.

    The input is (n, 3, size, size) RGB float32 from 0 to 255. The outputs are (n, 1) each: the
    class index or -1 for unknown, and the unknown score. The metadata holds the class names, the
    threshold and the preprocessing, each as JSON.

    Raises:
        InputError: `out` is another kind of file, the bundle locates items, or its rule has no
            ONNX form.
    """
    out = Path(out)
    check_standalone_destination(out)
    stored_model = StoredModel.read(Path(bundle))
    rule = stored_model.decider.rule
    if type(rule) not in _DECISION_BUILDERS:
        raise InputError(
            f"A standalone file supports only the default rule. Omit --rule {rule.name}."
        )
    check_standalone_preprocessing(stored_model.manifest.preprocessing)
    if stored_model.decider.background:
        log.warning(
            "A standalone file has no empty state: it classifies an empty scene as an item."
        )
    if stored_model.manifest.target == "cpu":
        log.warning("The model is INT8 for CPUs. For TensorRT, export with --engine fp16.")
    model = onnx.load_from_string(stored_model.model)
    batch_dimension = model.graph.input[0].type.tensor_type.shape.dim[0]
    batch_size, size = (
        batch_dimension.dim_param or batch_dimension.dim_value,
        stored_model.manifest.preprocessing.size,
    )
    prologue, epilogue = GraphBuilder("pixels"), GraphBuilder("decision")
    # The graph's first node is a Cast to float, which also accepts a float input.
    prologue.add("Transpose", PIXELS_NAME, perm=[0, 2, 3, 1], output=INPUT_NAME)
    _DECISION_BUILDERS[type(rule)](epilogue, stored_model.classifier)
    graph_input = helper.make_tensor_value_info(
        PIXELS_NAME, TensorProto.FLOAT, [batch_size, 3, size, size]
    )
    graph_outputs = [
        helper.make_tensor_value_info(CLASS_INDEX_NAME, TensorProto.INT32, [batch_size, 1]),
        helper.make_tensor_value_info(UNKNOWN_SCORE_NAME, TensorProto.FLOAT, [batch_size, 1]),
    ]
    standalone_model = wrap_graph(model, prologue, epilogue, graph_input, graph_outputs)
    standalone_model.producer_name = _PRODUCER_NAME
    metadata = {
        "classes": stored_model.classifier.classes,
        "threshold": stored_model.classifier.calibration.threshold,
        "preprocessing": PREPROCESSING_KEYS.encode(stored_model.manifest.preprocessing),
    }
    helper.set_model_props(
        standalone_model, {key: json.dumps(value) for key, value in metadata.items()}
    )
    with write_atomically(out) as temporary_path:
        temporary_path.write_bytes(standalone_model.SerializeToString())
    return out


def check_standalone_preprocessing(preprocessing: Preprocessing) -> None:
    """Raise `InputError` if `preprocessing` belongs to a model of located items."""
    if preprocessing.locate:
        raise InputError(
            "This model classifies located items, whose masked and rotated crops a standalone file "
            "cannot produce. Use `Recognizer.predict_items`, or train with --no-locate on images "
            "that are cropped as your program will crop them."
        )


def check_standalone_destination(out: Path) -> None:
    """Raise `InputError` if `out` exists and is not a standalone file."""
    # The producer name is the second field of an ONNX file.
    if out.exists() and not has_signature(out, _PRODUCER_NAME):
        raise InputError(f"{out} exists and is not a standalone file. Choose another --out.")


def _add_gaussian_decision(builder: GraphBuilder, classifier: OpenSetClassifier) -> None:
    """Add `GaussianRule.score` and the threshold test, in operators that TensorRT supports."""
    rule, add = classifier.rule, builder.add
    class_indices = np.arange(len(classifier.classes), dtype=np.int32)
    row_axis = np.array([1])

    def make_scalar(value: float) -> np.ndarray:
        return np.array(value, np.float32)

    def add_normalization(vectors: str) -> str:
        return add(
            "Div", vectors, add("Max", add("ReduceL2", vectors, row_axis), make_scalar(1e-18))
        )

    def add_kernel(cosines: str) -> str:
        return add(
            "Exp", add("Mul", add("Sub", cosines, make_scalar(1)), make_scalar(KERNEL_GAMMA))
        )

    # Kernel ridge regression on the whitened features selects the nearest class.
    directions = add_normalization(add("Sub", add_normalization(FEATURES_NAME), rule.origin))
    whitened = add_normalization(add("MatMul", directions, rule.whitening.T))
    kernel_values = add_kernel(add("MatMul", whitened, rule.whitened_means.T))
    class_scores = add("MatMul", kernel_values, rule.weights.T)
    best_score = add(
        "Min",
        add("ReduceMax", class_scores, row_axis),
        add("Sqrt", add("ReduceMax", kernel_values, row_axis)),
    )
    nearest = add("Cast", add("ArgMax", class_scores, axis=1), to=TensorProto.INT32)
    # The second similarity is to that class's closest mean, without whitening.
    component_classes = np.repeat(class_indices, np.diff(rule.bounds))
    cosines = add("MatMul", directions, rule.means.T)
    nearest_cosines = add(
        "Where", add("Equal", nearest, component_classes[None]), cosines, make_scalar(-1)
    )
    similarity_sum = add(
        "Relu", add("Add", best_score, add_kernel(add("ReduceMax", nearest_cosines, row_axis)))
    )
    # For a few-shot class, the bandwidth depends on the margin over the runner-up.
    is_nearest = add("Equal", nearest, class_indices[None])
    runner_up_score = add(
        "ReduceMax", add("Where", is_nearest, make_scalar(0), class_scores), row_axis
    )
    margin = add("Relu", add("Sub", add("ReduceMax", class_scores, row_axis), runner_up_score))
    slope = make_scalar((CLEAR_BANDWIDTH_ADJUSTMENT - TIED_BANDWIDTH_ADJUSTMENT) / CLEAR_MARGIN)
    bandwidth_adjustment = add(
        "Add",
        add("Mul", add("Min", margin, make_scalar(CLEAR_MARGIN)), slope),
        make_scalar(TIED_BANDWIDTH_ADJUSTMENT),
    )
    few_shot_weights, class_bandwidths = (
        add("ReduceMax", add("Where", is_nearest, values[None], make_scalar(0)), row_axis)
        for values in (rule.few_shot_weights, rule.bandwidths)
    )
    bandwidths = add(
        "Mul",
        class_bandwidths,
        add("Add", add("Mul", few_shot_weights, bandwidth_adjustment), make_scalar(1)),
    )
    similarity = add(
        "Pow", add("Mul", similarity_sum, make_scalar(0.5)), add("Div", make_scalar(1), bandwidths)
    )
    score = add("Sub", make_scalar(1), similarity, output=UNKNOWN_SCORE_NAME)
    is_known = add("LessOrEqual", score, make_scalar(classifier.calibration.threshold))
    add("Where", is_known, nearest, np.array(-1, np.int32), output=CLASS_INDEX_NAME)


_DECISION_BUILDERS: dict[type[DecisionRule], Callable[[GraphBuilder, OpenSetClassifier], None]] = {
    GaussianRule: _add_gaussian_decision
}
