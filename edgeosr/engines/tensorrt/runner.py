"""The engine that runs a TensorRT plan."""

import threading
import weakref
from contextlib import ExitStack
from typing import Any

import numpy as np

from edgeosr.bundle.manifest import INPUT_NAME
from edgeosr.engines.base import Engine
from edgeosr.engines.buckets import GPU_BATCH_SIZES, select_bucket
from edgeosr.engines.tensorrt.builder import BATCH_PROFILE_INDEX
from edgeosr.engines.tensorrt.cuda import check_status, import_cudart
from edgeosr.engines.tensorrt.executor import BucketExecutor
from edgeosr.engines.tensorrt.library import create_with_logger, make_error
from edgeosr.errors import EdgeOSRError
from edgeosr.openset.model_outputs import ModelOutputs
from edgeosr.progress import log


class TensorRTEngine(Engine):
    """A deserialized plan, a CUDA stream, and one `BucketExecutor` for each batch bucket in use.

    The executors for batches are created on first use, so a single camera needs no memory for them.
    If one cannot be created, `batch_sizes` shrinks and the batch is split.

    Args:
        trt: The TensorRT module.
        plan: A result of `build_plan`.
        input_size: The side of the model's square input, in pixels.
        name: The engine's name in messages.
    """

    avoids_onnxruntime = True

    def __init__(self, trt: Any, plan: bytes, input_size: int, name: str) -> None:
        self.name = name
        self._trt, self._image_shape = trt, (input_size, input_size, 3)
        self._lock = threading.Lock()
        self._executors: dict[int, BucketExecutor] = {}
        # TensorRT frees an object with its last reference. These lists hold the only ones, so that
        # `resources` can release the contexts first, then the engine, and the runtime last.
        self._runtimes: list[Any] = []
        self._cuda_engines: list[Any] = []
        cudart = import_cudart()
        with ExitStack() as resources:
            self._stream = check_status(
                cudart.cudaStreamCreateWithFlags(cudart.cudaStreamNonBlocking)
            )
            resources.callback(cudart.cudaStreamDestroy, self._stream)
            resources.callback(self._runtimes.clear)
            resources.callback(self._cuda_engines.clear)
            resources.callback(_close_executors, self._executors)
            self._load_plan(plan)
            self._create_executor(1)
            # This also runs on garbage collection, and at exit while CUDA is still initialized.
            self._finalizer = weakref.finalize(self, resources.pop_all().close)

    def close(self) -> None:
        with self._lock:
            self._finalizer()

    def _run_batch(self, images: np.ndarray) -> ModelOutputs:
        with self._lock:
            if not self._finalizer.alive:
                raise EdgeOSRError("This engine is closed. Open the bundle again.")
            if executor := self._get_executor(len(images)):
                return executor.run(images)
        return self.infer_all(images)

    def _load_plan(self, plan: bytes) -> None:
        runtime = create_with_logger(self._trt.Runtime, self._trt)
        self._runtimes.append(runtime)
        if (cuda_engine := runtime.deserialize_cuda_engine(plan)) is None:
            raise make_error("load the plan")
        self._cuda_engines.append(cuda_engine)
        if cuda_engine.num_optimization_profiles > BATCH_PROFILE_INDEX:
            *_, max_shape = cuda_engine.get_tensor_profile_shape(INPUT_NAME, BATCH_PROFILE_INDEX)
            self.batch_sizes = tuple(size for size in GPU_BATCH_SIZES if size <= max_shape[0])

    def _get_executor(self, image_count: int) -> BucketExecutor | None:
        """Return the executor for `image_count` images, or None if the batch must be split."""
        # Another thread may have reduced `batch_sizes` since `infer` read it.
        if image_count > self.batch_sizes[-1]:
            return None
        batch_size = select_bucket(self.batch_sizes, image_count)
        try:
            return self._executors.get(batch_size) or self._create_executor(batch_size)
        except EdgeOSRError as error:
            import_cudart().cudaGetLastError()
            self.batch_sizes = self.batch_sizes[: self.batch_sizes.index(batch_size)]
            log.warning("The batch size is limited to %d. %s", self.batch_sizes[-1], error)
            return None

    def _create_executor(self, batch_size: int) -> BucketExecutor:
        input_shape = (batch_size, *self._image_shape)
        executor = BucketExecutor(self._trt, self._cuda_engines[0], self._stream, input_shape)
        self._executors[batch_size] = executor
        return executor


def _close_executors(executors: dict[int, BucketExecutor]) -> None:
    while executors:
        executors.popitem()[1].close()
