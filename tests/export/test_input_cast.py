"""TensorRT accepts a uint8 input only if a `Cast` is its sole consumer."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import helper
from torch import nn

from edgeosr import EdgeOSRError
from edgeosr.engines.input_cast import isolate_input_cast
from edgeosr.engines.onnx_runtime import OnnxEngine
from edgeosr.engines.tensorrt.builder import build_plan
from edgeosr.export.fp16 import convert_to_fp16
from edgeosr.export.from_module import export_module
from edgeosr.export.from_onnx import export_onnx
from edgeosr.export.from_run import export_run
from edgeosr.export.options import ExportOptions
from edgeosr.export.qdq import Quantizer
from edgeosr.train.model_input import ModelInput


def list_input_consumers(model):
    return [node.op_type for node in model.graph.node if "images" in node.input]


@pytest.fixture(scope="module", params=["run", "module", "onnx"])
def exported_graph(request, parts, tmp_path_factory):
    bundle = tmp_path_factory.mktemp("export") / "model.bundle"
    options = ExportOptions("fp32")
    torch.manual_seed(0)
    layers = nn.Conv2d(1, 8, 5, 4), nn.ReLU(), nn.Conv2d(8, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3)
    module = nn.Sequential(*layers, nn.Flatten(), nn.Linear(72, 3)).eval()
    model_input = ModelInput((0.3,), (0.2,), "gray", 32)
    kwargs = {"model_input": model_input, "held_out": parts, "options": options}
    if request.param == "run":
        export_run(request.getfixturevalue("parts_run"), bundle, options)
    elif request.param == "module":
        export_module(module, parts, bundle, **kwargs)
    else:
        path, example = bundle.with_suffix(".onnx"), (torch.zeros(2, 1, 32, 32),)
        torch.onnx.export(module, example, path, dynamic_shapes=({0: "batch"},))
        export_onnx(path, parts, bundle, **kwargs)
    return onnx.load(bundle / "model.onnx")


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8-cpu", "int8-tensorrt"])
@pytest.mark.slow
def test_cast_is_only_consumer_of_exported_input(exported_graph, precision):
    graph = exported_graph
    size = graph.graph.input[0].type.tensor_type.shape.dim[1].dim_value
    images = np.random.default_rng(0).integers(0, 256, (3, size, size, 3), dtype=np.uint8)
    if precision == "fp16":
        graph = convert_to_fp16(graph)
    elif precision != "fp32":
        quantizer = Quantizer(graph, images, precision.removeprefix("int8-"))
        graph = quantizer.quantize_layers(quantizer.layers)
    assert list_input_consumers(graph) == ["Cast"]
    onnx.checker.check_model(graph, full_check=True)
    session = onnxruntime.InferenceSession(
        graph.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    assert len(session.run(["features"], {"images": images})[0]) == 3


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.slow
def test_plan_builds_from_stored_graph_with_shape_consumer(fake_trt, rtx, fp32_graph, precision):
    graph = onnx.load_from_string(fp32_graph.SerializeToString())
    [index] = [i for i, node in enumerate(graph.graph.node) if node.op_type == "Shape"]
    shape_node = graph.graph.node.pop(index)
    shape_node.input[0] = "images"
    graph.graph.node.insert(0, shape_node)
    graph = convert_to_fp16(graph) if precision == "fp16" else graph
    assert sorted(list_input_consumers(graph)) == ["Cast", "Shape"]
    model = graph.SerializeToString()

    # A plan of the fake TensorRT is the graph that it parsed.
    plan = build_plan(fake_trt, model)
    assert list_input_consumers(onnx.load_from_string(plan)) == ["Cast"]
    onnx.checker.check_model(plan, full_check=True)
    image = np.random.default_rng(0).integers(0, 256, (224, 224, 3), dtype=np.uint8)
    actual, expected = (OnnxEngine(data).infer(image[None]).features for data in (plan, model))
    np.testing.assert_allclose(actual, expected, atol=1e-2 if precision == "fp16" else 1e-5)
    assert len(build_plan(rtx, model)) > 1_000_000


def test_computation_on_uint8_input_raises_error():
    source = helper.make_tensor_value_info("images", onnx.TensorProto.UINT8, [1, 8, 8, 3])
    graph = helper.make_graph([helper.make_node("Transpose", ["images"], ["y"])], "g", [source], [])
    with pytest.raises(EdgeOSRError, match="Transpose"):
        isolate_input_cast(helper.make_model(graph))
