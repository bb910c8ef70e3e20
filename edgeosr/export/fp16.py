"""Conversion to fp16. A strongly typed TensorRT network takes its precision from the graph."""

import warnings

import onnx
from onnx.utils import Extractor
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel

from edgeosr.errors import EdgeOSRError
from edgeosr.export.graph import find_ancestor_nodes, find_head_nodes

_FP32_SUFFIX = "/fp32"


def convert_to_fp16(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return a copy of `model` with an fp16 backbone. The head stays fp32, as norms can overflow.

    Raises:
        EdgeOSRError: The graph cannot be split between backbone and head.
    """
    # The converter also rounds the inputs of block-listed nodes to fp16, so the head is split off.
    backbone, head = _split_at_head(onnx.shape_inference.infer_shapes(model))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        converted: onnx.ModelProto = convert_float_to_float16(backbone, keep_io_types=True)
    # An initializer that both parts use is now fp16, so the head's copy needs its own name.
    initializer_names = {tensor.name for tensor in head.initializer}
    for node in head.node:
        node.input[:] = [
            name + _FP32_SUFFIX if name in initializer_names else name for name in node.input
        ]
    for tensor in head.initializer:
        tensor.name += _FP32_SUFFIX
    converted.graph.node.extend(head.node)
    converted.graph.initializer.extend(head.initializer)
    del converted.graph.output[:], converted.graph.value_info[:]
    converted.graph.output.extend(head.output)
    OnnxModel(converted).topological_sort(is_deterministic=True)
    return converted


def _split_at_head(model: onnx.ModelProto) -> tuple[onnx.ModelProto, onnx.GraphProto]:
    """Return the backbone and the head of `model`, whose tensor types must have been inferred."""
    graph, feature_layer = model.graph, find_head_nodes(model)[0]
    feature_inputs = next(node.input for node in graph.node if node.name == feature_layer)
    backbone_tensors = {
        name for node in find_ancestor_nodes(graph.node, feature_inputs) for name in node.output
    }
    head_nodes = [node for node in graph.node if backbone_tensors.isdisjoint(node.output)]
    boundary = sorted(
        backbone_tensors & {name for node in head_nodes for name in node.input if name}
    )
    input_names = [value.name for value in graph.input]
    extractor = Extractor(model)
    try:
        backbone = extractor.extract_model(input_names, boundary)
        head = extractor.extract_model(
            input_names + boundary, [value.name for value in graph.output]
        )
    except (KeyError, ValueError) as error:
        raise EdgeOSRError(
            f"The graph cannot be split at {boundary} for fp16: {error}. Export with --engine fp32."
        ) from error
    # The backbone becomes the result, so it must keep the name and functions of the whole model.
    backbone.graph.name = graph.name
    del backbone.graph.value_info[:], backbone.functions[:]
    backbone.functions.extend(model.functions)
    backbone.ClearField("producer_name")
    return backbone, head.graph
