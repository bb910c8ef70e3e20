"""Conversion of an fp16 graph to fp32, for CPUs.

ONNX Runtime computes in fp32 on a CPU in any case, but inserts casts between the layers of an fp16
graph, which prevent its optimizations and double the latency.
"""

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper


def upcast_to_fp32(fp16_model: bytes) -> bytes:
    """Return the serialized model with all fp16 constants and casts changed to fp32."""
    model = onnx.load_from_string(fp16_model)
    tensors = list(model.graph.initializer)
    for node in model.graph.node:
        for attribute in node.attribute:
            if attribute.name == "to" and attribute.i == TensorProto.FLOAT16:
                attribute.i = TensorProto.FLOAT
            elif attribute.HasField("t"):
                tensors.append(attribute.t)
    for tensor in tensors:
        if tensor.data_type == TensorProto.FLOAT16 and not tensor.external_data:
            values = numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    del model.graph.value_info[:]
    return bytes(model.SerializeToString())
