"""OpenVINO, which runs INT8 graphs faster than ONNX Runtime does on an x86 CPU."""

import importlib
import sys
import threading
from typing import Any

import numpy as np

from edgeosr.bundle.manifest import FEATURES_NAME, LOGITS_NAME
from edgeosr.engines.base import BackendMissingError, Engine
from edgeosr.engines.onnx_runtime import resolve_thread_count
from edgeosr.errors import EdgeOSRError, get_first_line
from edgeosr.openset.model_outputs import ModelOutputs


class OpenVinoEngine(Engine):
    """A model compiled for the CPU with a batch size of 1.

    Args:
        model: The serialized ONNX model.
        input_size: The side of the model's square input, in pixels.
        thread_count: The number of threads; see `resolve_thread_count`.
    """

    name = "OpenVINO on the CPU"

    def __init__(self, model: bytes, input_size: int, thread_count: int | None = None) -> None:
        core = import_openvino().Core()
        config = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": resolve_thread_count(thread_count),
            # The default is bfloat16 on CPUs that support it.
            "INFERENCE_PRECISION_HINT": "f32",
        }
        try:
            graph = core.read_model(model)
            graph.reshape([1, input_size, input_size, 3])
            self._request = core.compile_model(graph, "CPU", config).create_infer_request()
        except Exception as error:
            raise EdgeOSRError(
                f"{self.name} cannot load the model: {get_first_line(error)}. Use --backend cpu."
            ) from error
        self._lock = threading.Lock()

    def _run_batch(self, images: np.ndarray) -> ModelOutputs:
        with self._lock:
            outputs = self._request.infer(images)
        return ModelOutputs(outputs[FEATURES_NAME], outputs[LOGITS_NAME])

    def close(self) -> None:
        self._request = None


def import_openvino() -> Any:
    """Return the `openvino` module, or raise `BackendMissingError`."""
    # Block the optional model converter, which sends telemetry to Intel when it is imported.
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
    try:
        return importlib.import_module("openvino")
    except ImportError as error:
        raise BackendMissingError(
            "OpenVINO is not installed. Run `pip install openvino`."
        ) from error
