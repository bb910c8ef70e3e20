"""The real TensorRT-RTX parses and builds the exported graphs."""

import numpy as np
import pytest

from edgeosr import EdgeOSRError
from edgeosr.engines.tensorrt.builder import build_plan
from edgeosr.export.fp16 import convert_to_fp16
from edgeosr.export.qdq import Quantizer
from edgeosr.export.torch_graph import convert_to_onnx
from edgeosr.imaging.preprocessing import Preprocessing, preprocess_frame
from edgeosr.train.backbones import create_backbone
from edgeosr.train.network import Network

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=["default", "resnet34"])
def graph(request, fp32_graph):
    if request.param == "default":
        return fp32_graph
    return convert_to_onnx(Network(create_backbone("resnet34", 224, pretrained=True), 3), 224)


def quantize_graph(graph, frames, target, layer_stride=1):
    images = np.stack([preprocess_frame(frame, Preprocessing(224)) for frame in frames["nut"][:2]])
    quantizer = Quantizer(graph, images, target)
    return quantizer.quantize_layers(quantizer.layers[::layer_stride])


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8", "int8 in some layers"])
def test_every_precision_builds(rtx, graph, frames, precision):
    if precision == "fp16":
        graph = convert_to_fp16(graph)
    elif precision != "fp32":
        graph = quantize_graph(graph, frames, "tensorrt", 1 if precision == "int8" else 2)
    assert len(build_plan(rtx, graph.SerializeToString())) > 1_000_000


def test_parse_error_includes_parser_message(rtx, fp32_graph, frames):
    with pytest.raises(EdgeOSRError, match=r"cannot read the model: .*[Nn]ode"):
        build_plan(rtx, quantize_graph(fp32_graph, frames, "cpu").SerializeToString())
