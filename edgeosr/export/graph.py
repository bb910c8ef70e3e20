"""Inspecting and extending ONNX graphs."""

from collections.abc import Iterable, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgeosr.bundle.manifest import FEATURES_NAME

# The oldest opset that torch exports without conversion. TensorRT 10.3 supports it.
OPSET = 18

_RESHAPING_OPERATORS = {"Flatten", "Identity", "Reshape", "Squeeze", "GlobalAveragePool"}


class GraphBuilder:
    """Collects nodes and initializers whose names share a prefix."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []

    def add(
        self, operator: str, *inputs: str | np.ndarray, output: str = "", **attributes: object
    ) -> str:
        """Add a node, and return its output name. Arrays in `inputs` become initializers."""
        name = f"{self._prefix}/{len(self.nodes)}_{operator}"
        names = [
            value if isinstance(value, str) else self._add_initializer(value) for value in inputs
        ]
        node = helper.make_node(operator, names, [output or name], name)
        node.attribute.extend(helper.make_attribute(*item) for item in attributes.items())
        self.nodes.append(node)
        return output or name

    def _add_initializer(self, value: np.ndarray) -> str:
        name = f"{self._prefix}/constant_{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(value, name))
        return name


def wrap_graph(
    model: onnx.ModelProto,
    prologue: GraphBuilder,
    epilogue: GraphBuilder,
    graph_input: onnx.ValueInfoProto,
    graph_outputs: list[onnx.ValueInfoProto],
) -> onnx.ModelProto:
    """Return `model` between new nodes, pruned to what the new outputs depend on.

    Args:
        model: The graph to wrap.
        prologue: Nodes that compute the input of `model` from `graph_input`.
        epilogue: Nodes that compute `graph_outputs` from tensors of `model`.
        graph_input: The input of the result.
        graph_outputs: The outputs of the result.
    """
    all_nodes = [*prologue.nodes, *model.graph.node, *epilogue.nodes]
    nodes = find_ancestor_nodes(all_nodes, [output.name for output in graph_outputs])
    used_names = {name for node in nodes for name in node.input}
    initializers = [*prologue.initializers, *model.graph.initializer, *epilogue.initializers]
    used_initializers = [tensor for tensor in initializers if tensor.name in used_names]
    graph = helper.make_graph(nodes, "edgeosr", [graph_input], graph_outputs, used_initializers)
    # Use the lowest IR version, because the device's ONNX Runtime may be older than this one.
    ir_version = max(8, helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True))
    return helper.make_model(
        graph, opset_imports=model.opset_import, ir_version=ir_version, functions=model.functions
    )


def find_ancestor_nodes(
    nodes: Sequence[onnx.NodeProto], tensor_names: Iterable[str]
) -> list[onnx.NodeProto]:
    """Return the `nodes` that `tensor_names` depend on, in their topological order."""
    used_names, ancestors = set(tensor_names), []
    for node in reversed(nodes):
        if used_names & set(node.output):
            used_names.update(node.input)
            ancestors.append(node)
    return ancestors[::-1]


def strip_metadata(model: onnx.ModelProto) -> None:
    """Remove exporter metadata in place. It contains stack traces with local paths."""
    graph = model.graph
    for element in (graph, *graph.node, *graph.value_info, *graph.input, *graph.output):
        element.ClearField("metadata_props")
        element.ClearField("doc_string")
    for tensor in graph.initializer:
        tensor.ClearField("metadata_props")


def map_producers(model: onnx.ModelProto) -> dict[str, onnx.NodeProto]:
    """Return the node that outputs each tensor, by tensor name."""
    return {name: node for node in model.graph.node for name in node.output}


def find_head_nodes(model: onnx.ModelProto) -> list[str]:
    """Return the names of the node that computes the features and of all its descendants."""
    producers = map_producers(model)
    tensor_name = FEATURES_NAME
    while (
        producers[tensor_name].op_type in _RESHAPING_OPERATORS
        and producers[tensor_name].input[0] in producers
    ):
        tensor_name = producers[tensor_name].input[0]
    head_tensors, names = {tensor_name}, []
    for node in model.graph.node:
        if head_tensors & {*node.input, *node.output}:
            head_tensors.update(node.output)
            names.append(node.name)
    return names


def has_only_dense_convolutions(model: onnx.ModelProto) -> bool:
    """Return whether `model` has several convolutions and no grouped one, as a ResNet does."""
    convolutions = [node for node in model.graph.node if node.op_type == "Conv"]
    has_groups = any(
        attribute.name == "group" and attribute.i > 1
        for node in convolutions
        for attribute in node.attribute
    )
    return len(convolutions) > 1 and not has_groups


def is_float32(model: onnx.ModelProto) -> bool:
    """Return whether `model` has no fp16 or 8-bit initializers."""
    reduced_types = {onnx.TensorProto.FLOAT16, onnx.TensorProto.INT8, onnx.TensorProto.UINT8}
    return not any(tensor.data_type in reduced_types for tensor in model.graph.initializer)
