"""Backend selection. Every engine but ONNX Runtime on the CPU is verified before it is used."""

import shutil
from collections.abc import Callable

from edgeosr.bundle.stored_model import StoredModel
from edgeosr.engines.base import BackendMissingError, Engine
from edgeosr.engines.cache_directory import get_cache_directory
from edgeosr.engines.cpu import CpuEngine
from edgeosr.engines.onnx_batching import BatchedOnnxEngine
from edgeosr.engines.onnx_runtime import (
    CUDA,
    CUDA_PROVIDER,
    TENSORRT_PROVIDER,
    OnnxEngine,
    has_provider,
    make_tensorrt_provider,
    require_provider,
)
from edgeosr.engines.openvino import OpenVinoEngine
from edgeosr.engines.tensorrt.cache import open_tensorrt
from edgeosr.engines.tensorrt.cuda import has_nvidia_driver, may_have_gpu
from edgeosr.engines.verification import require_verified
from edgeosr.errors import EdgeOSRError, InputError
from edgeosr.progress import log


def _open_cuda_provider(stored_model: StoredModel, thread_count: int | None) -> Engine:
    input_size = stored_model.manifest.preprocessing.size
    engine = BatchedOnnxEngine(stored_model.model, input_size, thread_count, CUDA)
    return require_verified(engine, stored_model)


def _open_tensorrt_provider(stored_model: StoredModel, thread_count: int | None) -> Engine:
    """Open the provider with a batch size of 1, because it rebuilds its engine for a new shape."""
    require_provider(TENSORRT_PROVIDER)
    from edgeosr.engines.input_cast import serialize_for_tensorrt

    model, manifest = serialize_for_tensorrt(stored_model.model), stored_model.manifest
    cache_directory = get_cache_directory() / f"onnxruntime-{manifest.model_sha256[:16]}"

    def open_verified_engine() -> Engine:
        cache_directory.mkdir(parents=True, exist_ok=True)
        providers = [make_tensorrt_provider(manifest, cache_directory), CUDA]
        return require_verified(OnnxEngine(model, thread_count, providers), stored_model)

    if any(cache_directory.glob("*")):
        try:
            return open_verified_engine()
        except EdgeOSRError:
            # The provider does not detect a cache that another TensorRT version wrote.
            shutil.rmtree(cache_directory)
    return open_verified_engine()


# In the order that "auto" tries them: fastest first.
_GPU_BACKENDS: dict[str, Callable[[StoredModel, int | None], Engine]] = {
    "tensorrt": lambda stored_model, _: open_tensorrt(stored_model),
    "ort-tensorrt": _open_tensorrt_provider,
    "cuda": _open_cuda_provider,
}
BACKENDS = ("auto", *_GPU_BACKENDS, "openvino", "cpu")


def open_engine(stored_model: StoredModel, backend: str, thread_count: int | None = None) -> Engine:
    """Load a bundle's model on a backend.

    Args:
        stored_model: The bundle's model.
        backend: One of `BACKENDS`. "auto" selects the first GPU backend that works, else the CPU.
        thread_count: The number of CPU threads; see `resolve_thread_count`.

    Raises:
        InputError: If `backend` is not in `BACKENDS`.
        EdgeOSRError: If an explicitly named backend is missing, fails or fails verification.
    """
    if backend not in BACKENDS:
        raise InputError(f"backend must be one of {', '.join(BACKENDS)}; got {backend!r}.")
    manifest = stored_model.manifest
    if backend == "openvino":
        engine = OpenVinoEngine(stored_model.model, manifest.preprocessing.size, thread_count)
        return require_verified(engine, stored_model)
    if backend in _GPU_BACKENDS:
        stored_model.require_gpu_graph()
        return _GPU_BACKENDS[backend](stored_model, thread_count)
    if backend == "auto" and manifest.target == "cpu":
        if has_nvidia_driver():
            log.warning("This INT8 bundle is for CPUs. To use the GPU, export with --engine fp16.")
    elif backend == "auto" and (may_have_gpu() or has_provider(CUDA_PROVIDER)):
        for name, open_backend in _GPU_BACKENDS.items():
            try:
                return open_backend(stored_model, thread_count)
            except BackendMissingError as error:
                log.debug("The backend %s is not available: %s", name, error)
            except (EdgeOSRError, OSError) as error:
                log.warning("Skipping the backend %s. %s", name, error)
    return CpuEngine(stored_model.model, manifest.precision, thread_count)
