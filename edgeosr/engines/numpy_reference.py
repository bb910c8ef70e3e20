"""The engine that TensorRT is verified against. It needs neither ONNX Runtime nor a GPU."""

import numpy as np
from onnx.reference import ReferenceEvaluator

from edgeosr.bundle.manifest import FEATURES_NAME, INPUT_NAME, LOGITS_NAME
from edgeosr.engines.base import Engine
from edgeosr.engines.numpy_operators import OPERATORS
from edgeosr.engines.upcast import upcast_to_fp32
from edgeosr.errors import EdgeOSRError, get_first_line
from edgeosr.openset.model_outputs import ModelOutputs


class NumpyReferenceEngine(Engine):
    """Evaluates a graph node by node with the `onnx` package's reference implementation.

    Args:
        model: The serialized ONNX model.
        precision: The bundle's precision. An fp16 graph is evaluated in fp32.
    """

    name = "the ONNX reference implementation"

    def __init__(self, model: bytes, precision: str) -> None:
        try:
            model = upcast_to_fp32(model) if precision == "fp16" else model
            self._evaluator = ReferenceEvaluator(model, new_ops=OPERATORS)
        except Exception as error:
            raise self._make_error(error) from error

    def _run_batch(self, images: np.ndarray) -> ModelOutputs:
        try:
            # Sigmoid evaluates both of its branches, and the discarded one may overflow.
            with np.errstate(over="ignore", invalid="ignore"):
                outputs = self._evaluator.run([FEATURES_NAME, LOGITS_NAME], {INPUT_NAME: images})
        except Exception as error:
            raise self._make_error(error) from error
        return ModelOutputs(*(np.asarray(output, np.float32) for output in outputs))

    def close(self) -> None:
        """Do nothing: the evaluator holds only Python objects."""

    def _make_error(self, error: Exception) -> EdgeOSRError:
        return EdgeOSRError(
            f"The engine cannot be verified, because {self.name} cannot evaluate the model: "
            f"{get_first_line(error)}. Upgrade the onnx package, or use another backend."
        )
