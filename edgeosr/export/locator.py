"""Converting a run's trained locator to ONNX."""

import numpy as np

from edgeosr.engines.onnx_runtime import OnnxEngine
from edgeosr.errors import EdgeOSRError
from edgeosr.export.torch_graph import convert_to_onnx
from edgeosr.train.locator.network import LocatorNetwork
from edgeosr.train.torch_engine import TorchEngine

_TOLERANCE = 1e-2


def convert_locator(network: LocatorNetwork) -> bytes:
    """Return `network` as a serialized fp32 ONNX model.

    Raises:
        EdgeOSRError: The model's outputs differ from those of PyTorch.
    """
    model = convert_to_onnx(network, network.size).SerializeToString()
    blocks = np.random.default_rng(0).integers(0, 256, (1, 16, 16, 3), np.uint8)
    image = blocks.repeat(network.size // 16, axis=1).repeat(network.size // 16, axis=2)
    outputs = zip(OnnxEngine(model).infer(image), TorchEngine(network).infer(image), strict=True)
    if not all(
        np.allclose(actual, expected, _TOLERANCE, _TOLERANCE) for actual, expected in outputs
    ):
        raise EdgeOSRError(
            "The locator's ONNX model differs from its PyTorch network. Update torch, onnxscript "
            "and onnxruntime, then export again."
        )
    return model
