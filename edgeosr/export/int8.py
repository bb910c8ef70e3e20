"""Mixed-precision INT8: selecting the layers to quantise by sensitivity analysis."""

from collections.abc import Iterator

import numpy as np
import onnx

from edgeosr.engines.onnx_runtime import OnnxEngine
from edgeosr.export.qdq import Quantizer
from edgeosr.openset.gaussian_rule import GaussianRule
from edgeosr.progress import show_progress

CALIBRATION_IMAGE_COUNT = 64
SENSITIVITY_IMAGE_COUNT = 16

# Limits on the summed cosine distance between fp32 and INT8 features, after whitening.
_ERROR_BUDGETS = (0.01, 0.005, 0.002)


def iter_int8_models(
    model: onnx.ModelProto,
    calibration_images: np.ndarray,
    sensitivity_images: np.ndarray,
    rule: GaussianRule,
    target: str,
) -> Iterator[tuple[onnx.ModelProto, str]]:
    """Yield (graph, description) pairs with a decreasing number of INT8 layers.

    A few layers cause most of the quantisation error, especially in MobileNets. Each layer's error
    is measured in isolation, and layers are added in ascending order of error up to a budget.

    Args:
        model: The fp32 graph.
        calibration_images: (n, size, size, 3) inputs that determine the activation ranges.
        sensitivity_images: (m, size, size, 3) inputs on which the errors are measured.
        rule: Provides the whitened space in which features are compared.
        target: "cpu" or "tensorrt".
    """
    quantizer = Quantizer(model, calibration_images, target)

    def compute_whitened_features(graph: onnx.ModelProto) -> np.ndarray:
        features = OnnxEngine(graph.SerializeToString()).infer_all(sensitivity_images).features
        return rule.project(features)[1]

    expected = compute_whitened_features(model)
    layers = quantizer.layers

    def measure_error(layer: str) -> float:
        return (
            1
            - (compute_whitened_features(quantizer.quantize_layers([layer])) * expected)
            .sum(axis=1)
            .mean()
        )

    errors = np.array(
        [measure_error(name) for name in show_progress(layers, "Finding sensitive layers")]
    )
    order = np.argsort(errors)
    layer_counts = np.searchsorted(np.cumsum(errors[order]), _ERROR_BUDGETS)
    for count in sorted(set(layer_counts.tolist()) - {0}, reverse=True):
        selected_layers = {layers[index] for index in order[:count]}
        yield (
            quantizer.quantize_layers(selected_layers),
            f"{count} of {len(layers)} layers are INT8",
        )
