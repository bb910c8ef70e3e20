"""Making one `Cast` the only consumer of a graph's uint8 input, as TensorRT requires."""

import onnx

from edgeosr.bundle.manifest import INPUT_NAME
from edgeosr.errors import EdgeOSRError

# These operators return the same result for a uint8 tensor and for its floating-point copy.
_TYPE_INDEPENDENT_OPERATORS = {"Cast", "Shape", "Size"}
_FLOAT_TYPES = {onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16}


def isolate_input_cast(model: onnx.ModelProto) -> None:
    """Redirect all other consumers of the uint8 input to the output of its `Cast`, in place.

    PyTorch reads the batch size with a `Shape` node on the input. The outputs of the graph do not
    change. A graph without a uint8 input named `images` is left as it is.

    Args:
        model: The model to modify.

    Raises:
        EdgeOSRError: If the graph computes on the uint8 values before it casts them.
    """
    graph = model.graph
    input_types = {value.name: value.type.tensor_type.elem_type for value in graph.input}
    if input_types.get(INPUT_NAME) != onnx.TensorProto.UINT8:
        return
    consumer_indices = [index for index, node in enumerate(graph.node) if INPUT_NAME in node.input]
    operators = {graph.node[index].op_type for index in consumer_indices}
    cast_index = next((i for i in consumer_indices if _is_float_cast(graph.node[i])), None)
    if cast_index is None or operators - _TYPE_INDEPENDENT_OPERATORS:
        raise EdgeOSRError(
            f"The uint8 input {INPUT_NAME!r} must be cast to float before any computation; its "
            f"consumers are {sorted(operators)}. Export the model again."
        )
    cast = onnx.NodeProto()
    cast.CopyFrom(graph.node[cast_index])
    for index in consumer_indices:
        graph.node[index].input[0] = cast.output[0]
    del graph.node[cast_index]
    graph.node.insert(consumer_indices[0], cast)


def serialize_for_tensorrt(model: bytes) -> bytes:
    """Apply `isolate_input_cast` to a serialized model, such as that of an older bundle."""
    parsed_model = onnx.load_from_string(model)
    isolate_input_cast(parsed_model)
    return bytes(parsed_model.SerializeToString())


def _is_float_cast(node: onnx.NodeProto) -> bool:
    return node.op_type == "Cast" and any(
        attribute.name == "to" and attribute.i in _FLOAT_TYPES for attribute in node.attribute
    )
