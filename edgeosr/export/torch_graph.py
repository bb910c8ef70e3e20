"""Exporting PyTorch modules that map uint8 images to features and logits."""

import logging
import math
import warnings
from typing import Any

import onnx
import torch
from onnxscript import opset18 as op

from edgeosr.bundle.manifest import BATCH_NAME, FEATURES_NAME, INPUT_NAME, LOGITS_NAME
from edgeosr.engines.input_cast import isolate_input_cast
from edgeosr.errors import EdgeOSRError, get_first_line
from edgeosr.export.graph import OPSET, strip_metadata


def _translate_gelu(x: Any, approximate: str = "none") -> Any:
    """Emit GELU in the pattern that ONNX Runtime fuses, which saves 10% on a transformer."""

    def make_scalar(value: float) -> Any:
        constant: Any = op.Constant(value_float=value)
        return op.CastLike(constant, x)

    if approximate == "tanh":
        polynomial = op.Add(x, op.Mul(op.Pow(x, make_scalar(3.0)), make_scalar(0.044715)))
        erf_value = op.Tanh(op.Mul(polynomial, make_scalar(math.sqrt(2 / math.pi))))
    else:
        erf_value = op.Erf(op.Div(x, make_scalar(math.sqrt(2))))
    return op.Mul(op.Mul(x, op.Add(erf_value, make_scalar(1.0))), make_scalar(0.5))


def convert_to_onnx(module: torch.nn.Module, size: int) -> onnx.ModelProto:
    """Return `module` as an ONNX graph with an (n, size, size, 3) uint8 input and dynamic n.

    Raises:
        EdgeOSRError: The exporter does not support `module`.
    """
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            program = torch.onnx.export(
                module.eval(),
                (torch.zeros(2, size, size, 3, dtype=torch.uint8),),
                input_names=[INPUT_NAME],
                output_names=[FEATURES_NAME, LOGITS_NAME],
                dynamic_shapes=({0: BATCH_NAME},),
                opset_version=OPSET,
                dynamo=True,
                custom_translation_table={torch.ops.aten.gelu.default: _translate_gelu},
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = get_first_line(error.__cause__ or error)
        raise EdgeOSRError(
            f"The model cannot be converted to ONNX ({cause}). Try another model."
        ) from error
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    strip_metadata(model)
    isolate_input_cast(model)
    return model
