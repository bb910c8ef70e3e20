"""ONNX Runtime, on the CPU or through one of its GPU providers.

Importing this module does not import `onnxruntime`. Version 1.23 can abort the process at import on
a Jetson Orin with cores offline, and the TensorRT backend must work there.
"""

import importlib
import io
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from edgeosr.bundle.manifest import BATCH_NAME, FEATURES_NAME, INPUT_NAME, LOGITS_NAME, Manifest
from edgeosr.engines.base import BackendMissingError, Engine
from edgeosr.engines.isolation import SubprocessCallError, call_in_subprocess
from edgeosr.errors import EdgeOSRError, InputError, get_first_line
from edgeosr.openset.model_outputs import ModelOutputs
from edgeosr.progress import log

CUDA_PROVIDER = "CUDAExecutionProvider"
TENSORRT_PROVIDER = "TensorrtExecutionProvider"

_LOG_SEVERITY_ERROR = 3
_MAX_THREAD_COUNT = 256
# A small network gains little from more threads.
_MAX_DEFAULT_THREAD_COUNT = 4
_JETSON_RELEASE_FILE = Path("/etc/nv_tegra_release")


@dataclass(frozen=True)
class Provider:
    """An execution provider.

    Attributes:
        name: Its identifier in ONNX Runtime.
        title: Its name in messages.
        options: Its provider options.
    """

    name: str
    title: str
    options: dict[str, str]

    @property
    def engine_name(self) -> str:
        return f"ONNX Runtime on {self.title}"


CPU = Provider("CPUExecutionProvider", "the CPU", {})
# TF32 would round an fp32 model's products to 10 bits.
CUDA = Provider(CUDA_PROVIDER, "CUDA", {"use_tf32": "0"})


class OnnxEngine(Engine):
    """An ONNX Runtime session.

    Args:
        model: The serialized ONNX model.
        thread_count: The number of intra-op threads; see `resolve_thread_count`.
        providers: The required provider, followed by those for the nodes it does not support.
        dynamic_batch: Whether `compute_outputs` accepts more than one image. By default the batch
            size is fixed at 1, which takes a third off the latency on a CPU.

    Raises:
        EdgeOSRError: If the model or the first provider cannot be loaded.
    """

    def __init__(
        self,
        model: bytes,
        thread_count: int | None = None,
        providers: Sequence[Provider] = (CPU,),
        *,
        dynamic_batch: bool = False,
    ) -> None:
        onnxruntime = import_onnxruntime()
        primary_provider = providers[0]
        self.name = primary_provider.engine_name
        if primary_provider != CPU:
            require_provider(primary_provider.name)
            _preload_cuda_libraries()
        try:
            self._session = onnxruntime.InferenceSession(
                model,
                _make_session_options(thread_count, dynamic_batch),
                [(provider.name, provider.options) for provider in providers],
                enable_fallback=False,
            )
        except Exception as error:
            raise EdgeOSRError(
                f"{self.name} cannot load the model: {get_first_line(error)}."
            ) from error
        # ONNX Runtime only logs a warning when it drops a provider whose libraries fail to load.
        if self._session.get_providers()[0] != primary_provider.name:
            raise EdgeOSRError(
                f"{self.name} cannot load its libraries or find a GPU. Run `edgeosr doctor`."
            )
        self._session.disable_fallback()

    def compute_tensors(self, images: np.ndarray, output_names: Sequence[str]) -> list[np.ndarray]:
        """Run the session once on (n, size, size, 3) images, and return the named outputs."""
        try:
            return list(self._session.run(output_names, {INPUT_NAME: images}))
        except Exception as error:
            raise EdgeOSRError(
                f"{self.name} cannot run the model: {get_first_line(error)}."
            ) from error

    def compute_outputs(self, images: np.ndarray) -> ModelOutputs:
        """Run the session once on (n, size, size, 3) images, and return features and logits."""
        return ModelOutputs(*self.compute_tensors(images, [FEATURES_NAME, LOGITS_NAME]))

    def close(self) -> None:
        self._session = None

    def _run_batch(self, images: np.ndarray) -> ModelOutputs:
        return self.compute_outputs(images)


def import_onnxruntime() -> Any:
    """Return the `onnxruntime` module. On a Jetson, first test the import in a subprocess.

    Raises:
        BackendMissingError: If it is not installed.
        EdgeOSRError: If the import fails, or would abort this process.
    """
    try:
        if "onnxruntime" not in sys.modules and _JETSON_RELEASE_FILE.exists():
            call_in_subprocess(query_installation)
        return importlib.import_module("onnxruntime")
    except (ImportError, OSError, SubprocessCallError) as error:
        is_missing = isinstance(error, ModuleNotFoundError)
        raise (BackendMissingError if is_missing else EdgeOSRError)(
            f"ONNX Runtime cannot be imported: {get_first_line(error)}. Run `edgeosr doctor`."
        ) from error


def query_installation() -> tuple[str, list[str]]:
    """Return ONNX Runtime's version and providers. Call this through `call_in_subprocess`."""
    onnxruntime = importlib.import_module("onnxruntime")
    return onnxruntime.__version__, onnxruntime.get_available_providers()


def make_tensorrt_provider(manifest: Manifest, cache_directory: Path) -> Provider:
    """Configure the TensorRT provider, which takes the precision from options, not the graph."""
    options = {
        "trt_fp16_enable": str(manifest.precision == "fp16"),
        "trt_int8_enable": str(manifest.precision == "int8"),
        "trt_engine_cache_enable": "True",
        "trt_engine_cache_path": str(cache_directory),
    }
    return Provider(TENSORRT_PROVIDER, "TensorRT", options)


def has_provider(name: str) -> bool:
    """Return whether ONNX Runtime lists the provider. A listed provider may still fail to load."""
    return name in import_onnxruntime().get_available_providers()


def require_provider(name: str) -> None:
    """Raise `BackendMissingError` unless ONNX Runtime lists the provider."""
    if not has_provider(name):
        raise BackendMissingError(
            f"This ONNX Runtime has no {name}. Uninstall onnxruntime, then install onnxruntime-gpu."
        )


def resolve_thread_count(thread_count: int | None = None) -> int:
    """Validate `thread_count`. For None, return the number of usable cores, but at most 4."""
    if thread_count is not None:
        if not 1 <= thread_count <= _MAX_THREAD_COUNT:
            raise InputError(
                f"threads must be 1 or more, and at most {_MAX_THREAD_COUNT}; got {thread_count}."
            )
        return thread_count
    has_affinity = hasattr(os, "sched_getaffinity")
    core_count = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count()
    return min(_MAX_DEFAULT_THREAD_COUNT, core_count or 1)


@cache
def _preload_cuda_libraries() -> None:
    """Load CUDA and cuDNN from their pip packages, if this ONNX Runtime supports that."""
    # preload_dlls prints its failures, and stdout is reserved for --json.
    with redirect_stdout(io.StringIO()) as captured_stdout:
        getattr(import_onnxruntime(), "preload_dlls", lambda: None)()
    if message := captured_stdout.getvalue():
        log.info("%s.", get_first_line(message))


def _make_session_options(thread_count: int | None, dynamic_batch: bool) -> Any:
    options = import_onnxruntime().SessionOptions()
    options.intra_op_num_threads = resolve_thread_count(thread_count)
    options.log_severity_level = _LOG_SEVERITY_ERROR
    if not dynamic_batch:
        options.add_free_dimension_override_by_name(BATCH_NAME, 1)
    # Threads spin between the layers of an inference, but yield to the decoder between frames.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options
