"""NumPy implementations of the operators that `onnx.reference` lacks or evaluates too slowly.

`onnx.reference` selects a replacement by its class name, and passes every attribute by keyword.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from onnx.reference.op_run import OpRun
from scipy import special


class Conv(OpRun):
    """A convolution with any number of groups and spatial axes."""

    def _run(
        self, x: np.ndarray, weights: np.ndarray, bias: np.ndarray | None = None, **attributes: Any
    ) -> tuple[np.ndarray]:
        group_count = attributes["group"]
        windows = _extract_windows(x, weights.shape[2:], attributes, fill_value=0)
        columns = np.stack(list(windows), axis=2)
        output_sides = columns.shape[3:]
        kernels = weights.reshape(group_count, len(weights) // group_count, -1)
        result = kernels @ columns.reshape(len(x), group_count, kernels.shape[2], -1)
        result = result.reshape(len(x), len(weights), *output_sides)
        if bias is not None:
            result += bias.reshape(-1, *[1] * len(output_sides))
        return (result,)


class MaxPool(OpRun):
    """Max pooling, without the optional output of indices."""

    def _run(self, x: np.ndarray, **attributes: Any) -> tuple[np.ndarray]:
        windows = _extract_windows(x, attributes["kernel_shape"], attributes, fill_value=-np.inf)
        return (np.max(list(windows), axis=0),)


class AveragePool(OpRun):
    """Average pooling."""

    def _run(self, x: np.ndarray, **attributes: Any) -> tuple[np.ndarray]:
        kernel_shape, pad_weight = attributes["kernel_shape"], attributes["count_include_pad"]
        totals = sum(_extract_windows(x, kernel_shape, attributes, fill_value=0))
        mask = np.ones_like(x[:1, :1])
        counts = sum(_extract_windows(mask, kernel_shape, attributes, 0, pad_value=pad_weight))
        return (np.asarray(totals / counts, dtype=x.dtype),)


class Erf(OpRun):
    """The error function, which GELU consists of."""

    def _run(self, x: np.ndarray) -> tuple[np.ndarray]:
        return (special.erf(x),)


class DequantizeLinear(OpRun):
    """Per-tensor and per-axis dequantization, which `onnx.reference` lacks below opset 19."""

    def _run(
        self, x: np.ndarray, scale: np.ndarray, zero_point: Any = None, **attributes: Any
    ) -> tuple[np.ndarray]:
        shape = [1] * x.ndim
        if scale.size > 1:
            shape[attributes["axis"]] = scale.size
        offset = 0 if zero_point is None else zero_point.reshape(shape)
        return ((x.astype(np.float32) - offset) * scale.reshape(shape),)


OPERATORS: list[type[OpRun]] = [Conv, MaxPool, AveragePool, Erf, DequantizeLinear]


def _extract_windows(
    x: np.ndarray,
    kernel_shape: Sequence[int],
    attributes: dict[str, Any],
    fill_value: float,
    pad_value: float | None = None,
) -> Iterator[np.ndarray]:
    """Yield, for each kernel offset in row-major order, the values that it reads.

    Args:
        x: The (n, channels, *sides) input.
        kernel_shape: The kernel's size on each spatial axis.
        attributes: The node's `strides`, `dilations`, `pads`, `auto_pad` and `ceil_mode`.
        fill_value: The value outside `x`.
        pad_value: The value inside the declared padding, if that differs from `fill_value`.

    Yields:
        Arrays of shape (n, channels, *output_sides).
    """
    axis_count = len(kernel_shape)
    strides = attributes.get("strides") or [1] * axis_count
    dilations = attributes.get("dilations") or [1] * axis_count
    pads = attributes.get("pads") or [0] * (2 * axis_count)
    padding, overhang, slices = [(0, 0)] * 2, [(0, 0)] * 2, []
    for axis, side in enumerate(x.shape[2:]):
        stride, dilation = strides[axis], dilations[axis]
        extent = (kernel_shape[axis] - 1) * dilation + 1
        before, after = pads[axis], pads[axis + axis_count]
        if attributes["auto_pad"] in ("SAME_UPPER", "SAME_LOWER"):
            total = max((side - 1) // stride * stride + extent - side, 0)
            before = (total + (attributes["auto_pad"] == "SAME_LOWER")) // 2
            after = total - before
        slack = before + side + after - extent
        last_start = slack // stride * stride
        # With ceil_mode, a partial window counts unless it starts in the trailing padding.
        if attributes.get("ceil_mode") and last_start < min(slack, before + side - stride):
            last_start += stride
        padding.append((before, after))
        overhang.append((0, max(last_start - slack, 0)))
        offsets = range(0, extent, dilation)
        slices.append([slice(offset, offset + last_start + 1, stride) for offset in offsets])
    if np.any(padding):
        x = np.pad(x, padding, constant_values=fill_value if pad_value is None else pad_value)
    if np.any(overhang):
        x = np.pad(x, overhang, constant_values=fill_value)
    for window in itertools.product(*slices):
        yield x[(slice(None), slice(None), *window)]
