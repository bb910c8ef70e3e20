"""Adapting a third-party ONNX classifier to the input and outputs of a bundle."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

from edgeosr.bundle.manifest import BATCH_NAME, FEATURES_NAME, INPUT_NAME, LOGITS_NAME
from edgeosr.errors import InputError, get_first_line
from edgeosr.export.graph import (
    OPSET,
    GraphBuilder,
    is_float32,
    map_producers,
    strip_metadata,
    wrap_graph,
)
from edgeosr.train.model_input import GRAY_WEIGHTS, ModelInput

_PREFIX = "model/"
_OUTPUT_ACTIVATIONS = {"Softmax", "LogSoftmax", "Sigmoid"}
_LINEAR_OPERATORS = {"Gemm", "MatMul", "Conv"}
_POOLING_OPERATORS = {"GlobalAveragePool", "AveragePool"}
# Operators that may occur between a classifier's last layer and its output.
_PASS_THROUGH_OPERATORS = {
    "Identity",
    "Reshape",
    "Flatten",
    "Squeeze",
    "Cast",
    "Add",
    "Relu",
    "Dropout",
}


@dataclass(frozen=True)
class OnnxClassifier:
    """An ONNX model with the names of its input, feature and logit tensors.

    Attributes:
        input_shape: The input's dimensions, with None for a dynamic one.
        has_feature_map: Whether the feature tensor is (n, c, h, w) and needs average pooling.
    """

    model: onnx.ModelProto
    input_name: str
    input_shape: tuple[int | None, ...]
    features_name: str
    has_feature_map: bool
    logits_name: str

    @property
    def channels_first(self) -> bool:
        return self.input_shape[1] in (1, 3)

    @property
    def channel_count(self) -> int | None:
        return self.input_shape[1 if self.channels_first else 3]

    @property
    def spatial_shape(self) -> tuple[int | None, ...]:
        return self.input_shape[2:] if self.channels_first else self.input_shape[1:3]


def read_classifier(path: Path, features: str | None) -> OnnxClassifier:
    """Load the model at `path`, and locate its input, features and logits.

    Args:
        path: An ONNX file.
        features: The name of the feature tensor, or None for the input of the last layer.

    Raises:
        InputError: The model is not an fp32 image classifier, or its features cannot be located.
    """
    model = _load_model(path)
    initializer_names = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in initializer_names]
    tensor = inputs[0].type.tensor_type if len(inputs) == 1 else None
    shape = tuple(max(dim.dim_value, 0) or None for dim in tensor.shape.dim) if tensor else ()
    if not tensor or len(shape) != 4 or not {shape[1], shape[3]} & {1, 3}:
        raise InputError(f"{path} must take one batch of images, with 1 or 3 channels.")
    if tensor.elem_type != TensorProto.FLOAT or not is_float32(model):
        raise InputError(f"{path} is not an fp32 model. Pass the fp32 original, and set --engine.")
    if shape[0] not in (1, None):
        raise InputError(
            f"{path} takes batches of {shape[0]}. Export it with a dynamic batch size, or 1."
        )
    producers = map_producers(model)
    logits = model.graph.output[0].name
    while producers[logits].op_type in {"Identity", *_OUTPUT_ACTIVATIONS}:
        logits = producers[logits].input[0]
    if features is None and len(model.graph.output) == 1:
        features = _find_last_layer_input(logits, producers)
    if features is None or features not in producers:
        last_tensors = ", ".join(node.output[0] for node in model.graph.node[-6:])
        cause = (
            f"has no tensor {features!r}" if features else "does not end in a single linear layer"
        )
        raise InputError(
            f"{path} {cause}. Name the feature tensor with --features; the last tensors "
            f"are {last_tensors}."
        )
    consumer_types = {node.op_type for node in model.graph.node if features in node.input}
    has_feature_map = bool(consumer_types & {"Conv", *_POOLING_OPERATORS})
    return OnnxClassifier(model, inputs[0].name, shape, features, has_feature_map, logits)


def adapt_classifier(
    classifier: OnnxClassifier, model_input: ModelInput, size: int
) -> onnx.ModelProto:
    """Return a graph from (n, size, size, 3) RGB uint8 images to features and logits."""
    model = onnx.compose.add_prefix(classifier.model, _PREFIX)
    for index, node in enumerate(model.graph.node):
        node.name = f"{_PREFIX}{index}_{node.op_type}"
    prologue, epilogue = GraphBuilder("input"), GraphBuilder("output")
    pixels = prologue.add("Cast", INPUT_NAME, to=TensorProto.FLOAT)
    if model_input.channels == "bgr":
        pixels = prologue.add("Gather", pixels, np.array([2, 1, 0]), axis=3)
    elif model_input.channels == "gray":
        pixels = prologue.add("MatMul", pixels, np.array(GRAY_WEIGHTS, np.float32)[:, None])
    mean, std = (
        255 * np.array(values, np.float32) for values in (model_input.mean, model_input.std)
    )
    if classifier.channels_first:
        pixels = prologue.add("Transpose", pixels, perm=[0, 3, 1, 2])
        mean, std = mean[:, None, None], std[:, None, None]
    prologue.add(
        "Mul", prologue.add("Sub", pixels, mean), 1 / std, output=_PREFIX + classifier.input_name
    )
    features = _PREFIX + classifier.features_name
    if classifier.has_feature_map:
        features = epilogue.add("GlobalAveragePool", features)
    epilogue.add("Flatten", features, output=FEATURES_NAME)
    epilogue.add("Flatten", _PREFIX + classifier.logits_name, output=LOGITS_NAME)
    batch_size = classifier.input_shape[0] or BATCH_NAME
    graph_input = helper.make_tensor_value_info(
        INPUT_NAME, TensorProto.UINT8, [batch_size, size, size, 3]
    )
    graph_outputs = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [batch_size, None])
        for name in (FEATURES_NAME, LOGITS_NAME)
    ]
    adapted = wrap_graph(model, prologue, epilogue, graph_input, graph_outputs)
    strip_metadata(adapted)
    return adapted


def _load_model(path: Path) -> onnx.ModelProto:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path of the model.")
    try:
        model = onnx.load(path, format="protobuf")
        onnx.checker.check_model(model)
        opset = next(
            entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")
        )
        # INT8 graphs and standalone files use operator versions that older opsets lack.
        return model if opset >= OPSET else onnx.version_converter.convert_version(model, OPSET)
    except Exception as error:
        raise InputError(
            f"{path} is not a usable ONNX model ({get_first_line(error)}). Export it again, with "
            f"opset {OPSET}."
        ) from error


def _find_last_layer_input(logits: str, producers: dict[str, onnx.NodeProto]) -> str | None:
    """Return the input name of the layer that computes `logits`, or None if there is none."""
    node = producers[logits]
    while node.op_type in _PASS_THROUGH_OPERATORS | _POOLING_OPERATORS:
        # The other inputs are a bias or a shape; a bias may come first.
        parents = [
            producers[name]
            for name in node.input
            if name in producers and producers[name].op_type != "Constant"
        ]
        if not parents:
            return None
        node = parents[0]
    return node.input[0] if node.op_type in _LINEAR_OPERATORS else None
