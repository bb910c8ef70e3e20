"""TensorRT-RTX, which builds without a GPU, accepts the optimization profiles."""

import onnx
import pytest

from edgeosr.bundle.probes import Probes
from edgeosr.engines.tensorrt.builder import build_plan
from edgeosr.export.fp16 import convert_to_fp16
from edgeosr.export.qdq import Quantizer
from tests.engines.models import make_pixel_model

pytestmark = pytest.mark.slow


@pytest.fixture
def rtx():
    return pytest.importorskip("tensorrt_rtx")


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_exported_graph_builds_with_batch_profile(rtx, exported_bundle, caplog, precision):
    graph = onnx.load(exported_bundle / "model.onnx")
    if precision == "fp16":
        graph = convert_to_fp16(graph)
    elif precision == "int8":
        quantizer = Quantizer(graph, Probes.read(exported_bundle).images[:2], "tensorrt")
        graph = quantizer.quantize_layers(quantizer.layers)
    assert build_plan(rtx, graph.SerializeToString(), max_workspace_bytes=2**30)
    assert "single images only" not in caplog.text


def test_graph_with_hard_coded_reshape_builds_for_single_images(rtx, caplog):
    assert build_plan(rtx, make_pixel_model(output_shape=(1, 48)))
    assert "single images only" in caplog.text
