"""The NumPy reference engine agrees with ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator

from edgeosr import EdgeOSRError
from edgeosr.bundle.probes import Probes
from edgeosr.engines.cpu import CpuEngine
from edgeosr.engines.numpy_operators import OPERATORS
from edgeosr.engines.numpy_reference import NumpyReferenceEngine
from edgeosr.export.fp16 import convert_to_fp16
from edgeosr.export.qdq import Quantizer

KERNEL = {"kernel_shape": [3, 2], "strides": [2, 3]}
PADS = {"pads": [1, 0, 2, 1]}


def make_model(operator, inputs, **attributes):
    values = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in inputs.items()
    ]
    node = helper.make_node(operator, list(inputs), ["y"], **attributes)
    output = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    graph = helper.make_graph([node], "test", values, [output])
    opsets = [helper.make_opsetid("", 18)]
    return helper.make_model(graph, ir_version=8, opset_imports=opsets).SerializeToString()


def assert_matches_onnxruntime(operator, inputs, **attributes):
    model = make_model(operator, inputs, **attributes)
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    [actual] = ReferenceEvaluator(model, new_ops=OPERATORS).run(None, inputs)
    [expected] = session.run(None, inputs)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("operator", "shapes", "attributes"),
    [
        ("Conv", [(2, 4, 9, 8), (6, 4, 1, 1)], {}),
        ("Conv", [(2, 4, 9, 8), (6, 2, 3, 2), (6,)], {"group": 2, **KERNEL, **PADS}),
        ("Conv", [(1, 4, 9, 8), (4, 1, 3, 3)], {"group": 4, "dilations": [2, 3], **PADS}),
        ("Conv", [(1, 4, 8, 7), (6, 4, 3, 2)], {"auto_pad": "SAME_UPPER", **KERNEL}),
        ("Conv", [(1, 4, 8, 7), (6, 4, 3, 2)], {"auto_pad": "SAME_LOWER", **KERNEL}),
        ("Conv", [(1, 1, 9), (1, 1, 3)], {"pads": [1, 1]}),
        ("MaxPool", [(2, 3, 9, 8)], KERNEL | PADS),
        ("MaxPool", [(2, 3, 8, 7)], {"ceil_mode": 1, **KERNEL}),
        ("AveragePool", [(2, 3, 9, 8)], KERNEL | PADS),
        ("AveragePool", [(2, 3, 9, 8)], {"count_include_pad": 1, **KERNEL, **PADS}),
        ("AveragePool", [(2, 3, 8, 7)], {"ceil_mode": 1, **KERNEL}),
        ("Erf", [(2, 9)], {}),
    ],
)
def test_operator_matches_onnxruntime(operator, shapes, attributes):
    random = np.random.default_rng(0)
    inputs = {f"x{i}": random.standard_normal(shape, np.float32) for i, shape in enumerate(shapes)}
    assert_matches_onnxruntime(operator, inputs, **attributes)


@pytest.mark.parametrize("parameter_shape", [(), (3,)])
def test_dequantization_matches_onnxruntime(parameter_shape):
    random = np.random.default_rng(0)
    inputs = {
        "x": random.integers(-128, 128, (3, 4, 2), dtype=np.int8),
        "scale": random.random(parameter_shape, np.float32),
        "zero_point": random.integers(-128, 128, parameter_shape, dtype=np.int8),
    }
    assert_matches_onnxruntime("DequantizeLinear", inputs, axis=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("precision", "max_error"), [("fp32", 1e-4), ("fp16", 1e-4), ("int8", 0.02)]
)
def test_bundle_graph_matches_onnxruntime(exported_bundle, precision, max_error):
    graph = onnx.load(exported_bundle / "model.onnx")
    images = Probes.read(exported_bundle).images[:2]
    if precision == "fp16":
        graph = convert_to_fp16(graph)
    elif precision == "int8":
        quantizer = Quantizer(graph, images, "tensorrt")
        graph = quantizer.quantize_layers(quantizer.layers[-6:])
    model = graph.SerializeToString()
    actual = NumpyReferenceEngine(model, precision).infer_all(images)
    expected = CpuEngine(model, precision).infer_all(images)
    np.testing.assert_allclose(actual.features, expected.features, atol=max_error)
    np.testing.assert_allclose(actual.logits, expected.logits, atol=10 * max_error)


def test_unsupported_operator_raises_error():
    model = make_model("Unsupported", {"images": np.zeros(1, np.uint8)})
    with pytest.raises(EdgeOSRError, match=r"cannot be verified.*Unsupported"):
        NumpyReferenceEngine(model, "fp32")
