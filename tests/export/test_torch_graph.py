import numpy as np
import pytest
import torch

from edgeosr.engines.onnx_runtime import OnnxEngine
from edgeosr.export.torch_graph import convert_to_onnx
from edgeosr.train.torch_engine import TorchEngine


@pytest.mark.parametrize("approximate", ["none", "tanh"])
@pytest.mark.slow
def test_exported_gelu_matches_pytorch(approximate):
    class GeluModel(torch.nn.Module):
        def forward(self, images):
            values = images.float().flatten(1) / 32 - 4
            return torch.nn.functional.gelu(values, approximate=approximate), -values

    image = np.arange(192, dtype=np.uint8).reshape(8, 8, 3)
    exported = OnnxEngine(convert_to_onnx(GeluModel(), 8).SerializeToString())
    expected = TorchEngine(GeluModel()).infer(image[None]).features
    np.testing.assert_allclose(exported.infer(image[None]).features, expected, atol=1e-5)
