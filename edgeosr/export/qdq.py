"""Static INT8 quantisation in QDQ form: QuantizeLinear and DequantizeLinear around layers."""

import copy
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgeosr.engines.onnx_runtime import OnnxEngine
from edgeosr.export.graph import find_head_nodes

# On x86 without VNNI, pairs of products are summed in 16 bits, and 8-bit weights overflow that.
_MAX_QUANTIZED_WEIGHT = {"cpu": 63, "tensorrt": 127}
# An activation range is this percentile of the per-image extrema, for robustness to outliers.
_RANGE_PERCENTILE = 90


@dataclass(frozen=True)
class _Layer:
    """A convolution or matrix product with constant weights.

    Attributes:
        input: The name of the input tensor.
        output: The name of the output tensor, after the activation that backends fuse, if any.
        channel_axis: The output-channel axis of the weights.
    """

    input: str
    output: str
    channel_axis: int


class Quantizer:
    """Calibrates an fp32 model once, and then builds INT8 graphs for any subset of its layers.

    For "cpu", a layer's input and output are uint8 with a zero point, which ONNX Runtime fuses
    into integer kernels. TensorRT takes only symmetric int8, and needs QDQ only on the input.

    Args:
        model: The fp32 graph.
        images: (n, size, size, 3) calibration inputs.
        target: "cpu" or "tensorrt".
    """

    def __init__(self, model: onnx.ModelProto, images: np.ndarray, target: str) -> None:
        self._model, self._target = model, target
        self._weights = {tensor.name: tensor for tensor in model.graph.initializer}
        self._layers = dict(self._find_layers())
        self._ranges, self._channel_means = self._calibrate(images)

    @property
    def layers(self) -> list[str]:
        """The node names of the quantisable layers. The head always stays in fp32."""
        return list(self._layers)

    def quantize_layers(self, layer_names: Collection[str]) -> onnx.ModelProto:
        """Return a copy of the model with the layers `layer_names` in INT8."""
        model = copy.deepcopy(self._model)
        quantized_tensors = {self._layers[name].input for name in layer_names}
        if self._target == "cpu":
            quantized_tensors |= {self._layers[name].output for name in layer_names}
        nodes: list[onnx.NodeProto] = []
        initializers: dict[str, np.ndarray] = {}
        for node in model.graph.node:
            # On TensorRT, a float layer that shares an INT8 layer's input reads it unquantised.
            if self._target == "cpu" or node.name in layer_names or node.op_type == "Add":
                node.input[:] = [
                    f"{name}/dq" if name in quantized_tensors else name for name in node.input
                ]
            if node.name in layer_names:
                nodes.append(self._quantize_weights(node, initializers))
            nodes.append(node)
            for name in node.output:
                if name in quantized_tensors:
                    nodes += self._quantize_tensor(name, initializers)
        used_names = {name for node in nodes for name in node.input}
        retained = [tensor for tensor in model.graph.initializer if tensor.name in used_names]
        added_initializers = [
            numpy_helper.from_array(value, name) for name, value in initializers.items()
        ]
        graph = helper.make_graph(
            nodes,
            model.graph.name,
            model.graph.input,
            model.graph.output,
            retained + added_initializers,
        )
        model.graph.CopyFrom(graph)
        return model

    def _find_layers(self) -> Iterator[tuple[str, _Layer]]:
        head_names = find_head_nodes(self._model)
        consumers: dict[str, list[onnx.NodeProto]] = {}
        for node in self._model.graph.node:
            for name in node.input:
                consumers.setdefault(name, []).append(node)
        for node in self._model.graph.node:
            if node.op_type not in ("Conv", "MatMul") or node.name in head_names:
                continue
            if node.input[1] in self._weights and node.input[0] not in self._weights:
                successors = consumers.get(node.output[0], [])
                is_fused = len(successors) == 1 and successors[0].op_type in ("Relu", "Clip")
                axis = 0 if node.op_type == "Conv" else len(self._weights[node.input[1]].dims) - 1
                output_name = (successors[0] if is_fused else node).output[0]
                yield node.name, _Layer(node.input[0], output_name, axis)

    def _calibrate(self, images: np.ndarray) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """Return each activation's (low, high) range, and each 4-d activation's channel means."""
        names = sorted(
            {name for layer in self._layers.values() for name in (layer.input, layer.output)}
        )
        instrumented = copy.deepcopy(self._model)
        instrumented.graph.output.extend(
            helper.make_empty_tensor_value_info(name) for name in names
        )
        engine = OnnxEngine(instrumented.SerializeToString())
        extrema: dict[str, list[tuple[float, float]]] = {name: [] for name in names}
        means: dict[str, np.ndarray] = {}
        for image in images if names else []:
            for name, value in zip(names, engine.compute_tensors(image[None], names), strict=True):
                extrema[name].append((-value.min(), value.max()))
                if value.ndim == 4:
                    means[name] = means.get(name, 0) + value.mean(axis=(0, 2, 3)) / len(images)
        bounds = {name: np.percentile(extrema[name], _RANGE_PERCENTILE, axis=0) for name in names}
        return {name: np.maximum(bounds[name], 0) * [-1, 1] for name in names}, means

    def _quantize_tensor(
        self, name: str, initializers: dict[str, np.ndarray]
    ) -> list[onnx.NodeProto]:
        """Return the QDQ pair of the tensor `name`, and add its parameters to `initializers`."""
        low, high = self._ranges[name]
        if self._target == "cpu":
            scale = max(high - low, 1e-6) / 255
            zero_point = np.array(round(-low / scale), np.uint8)
        else:
            scale, zero_point = max(high, -low, 1e-6) / 127, np.array(0, np.int8)
        parameters: dict[str, np.ndarray] = {
            f"{name}/scale": np.array(scale, np.float32),
            f"{name}/zero": zero_point,
        }
        initializers |= parameters
        return [
            helper.make_node("QuantizeLinear", [name, *parameters], [f"{name}/q"], f"{name}/q"),
            helper.make_node(
                "DequantizeLinear", [f"{name}/q", *parameters], [f"{name}/dq"], f"{name}/dq"
            ),
        ]

    def _quantize_weights(
        self, node: onnx.NodeProto, initializers: dict[str, np.ndarray]
    ) -> onnx.NodeProto:
        """Rewire `node` to per-channel int8 weights, and return their DequantizeLinear node."""
        layer, name = self._layers[node.name], f"{node.name}/weights"
        weights = numpy_helper.to_array(self._weights[node.input[1]])
        reduced_axes = tuple(axis for axis in range(weights.ndim) if axis != layer.channel_axis)
        max_magnitudes = np.abs(weights).max(axis=reduced_axes, keepdims=True)
        # The scale of a near-zero channel is floored, or its bias would overflow int32.
        scales = (
            np.maximum(max_magnitudes, 1e-3 * max_magnitudes.max() + 1e-9)
            / _MAX_QUANTIZED_WEIGHT[self._target]
        )
        rounded = np.round(weights / scales)
        parameters = {
            f"{name}/q": rounded.astype(np.int8),
            f"{name}/scale": scales.ravel().astype(np.float32),
            f"{name}/zero": np.zeros(scales.size, np.int8),
        }
        initializers |= parameters
        node.input[1] = name
        if weights.ndim == 4 and len(node.input) > 2 and node.input[2] in self._weights:
            # Bias correction: cancel the shift that rounding causes in each channel's mean output.
            errors = (weights - rounded * scales).sum(axis=(2, 3))
            means = self._channel_means[layer.input].reshape(-1, 1, errors.shape[1])
            shift = (errors.reshape(len(means), -1, errors.shape[1]) * means).sum(axis=2).ravel()
            bias = numpy_helper.to_array(self._weights[node.input[2]]) + shift
            node.input[2] = f"{node.name}/bias"
            initializers[node.input[2]] = bias.astype(np.float32)
        return helper.make_node(
            "DequantizeLinear", list(parameters), [name], name, axis=layer.channel_axis
        )
