"""Execution of a TensorRT engine for one batch bucket."""

import ctypes
import math
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgeosr.bundle.manifest import FEATURES_NAME, INPUT_NAME, LOGITS_NAME
from edgeosr.engines.tensorrt.builder import BATCH_PROFILE_INDEX, SINGLE_PROFILE_INDEX
from edgeosr.engines.tensorrt.cuda import check_status, import_cudart
from edgeosr.engines.tensorrt.library import make_error
from edgeosr.errors import EdgeOSRError
from edgeosr.openset.model_outputs import ModelOutputs
from edgeosr.progress import log

_TENSOR_TYPES = {INPUT_NAME: np.uint8, FEATURES_NAME: np.float32, LOGITS_NAME: np.float32}


@dataclass(frozen=True)
class _Buffer:
    """A tensor's device memory and pinned host memory. `array` is a view of the latter."""

    device_address: int
    host_address: int
    array: np.ndarray


class BucketExecutor:
    """An execution context with fixed shapes, its buffers, and a CUDA graph of one inference.

    A captured graph is valid only while the shapes and addresses of its context stay unchanged, so
    buckets cannot share a context. This class is not thread-safe.

    Args:
        trt: The TensorRT module.
        cuda_engine: The deserialized plan.
        stream: The CUDA stream to run on.
        input_shape: (batch size, size, size, 3).

    Raises:
        EdgeOSRError: If a resource cannot be created. Those created so far are released.
    """

    def __init__(
        self, trt: Any, cuda_engine: Any, stream: Any, input_shape: tuple[int, ...]
    ) -> None:
        self._cudart, self._stream = import_cudart(), stream
        self._context: Any = None
        self._runtime_config: Any = None
        self._graph: Any = None
        self._buffers: list[_Buffer] = []
        self._resources = ExitStack()
        try:
            self._create_context(trt, cuda_engine, input_shape)
            self._bind_memory(batch_size=input_shape[0])
            # The first run does one-time work for the shapes, which must not be captured.
            self._enqueue()
            self._synchronize()
            self._capture_graph()
        except BaseException:
            self.close()
            raise

    def run(self, images: np.ndarray) -> ModelOutputs:
        """Return copies of the outputs for (n, size, size, 3) images, with n up to the bucket."""
        cudart, image_count = self._cudart, len(images)
        input_buffer, *output_buffers = self._buffers
        # The remaining rows keep earlier images, whose outputs are ignored.
        input_buffer.array[:image_count] = images
        if self._graph is None:
            self._enqueue()
        else:
            check_status(cudart.cudaGraphLaunch(self._graph, self._stream))
        self._synchronize()
        return ModelOutputs(*(buffer.array[:image_count].copy() for buffer in output_buffers))

    def close(self) -> None:
        """Wait for the stream, and release the graph, the memory and the context."""
        self._cudart.cudaStreamSynchronize(self._stream)
        self._buffers.clear()
        self._resources.close()
        self._context = None
        self._runtime_config = None

    def _create_context(self, trt: Any, cuda_engine: Any, input_shape: tuple[int, ...]) -> None:
        # By default, every context would allocate activation memory for the largest batch.
        strategy = trt.ExecutionContextAllocationStrategy.USER_MANAGED
        if hasattr(trt, "DynamicShapesKernelSpecializationStrategy"):
            self._runtime_config = _make_rtx_runtime_config(trt, cuda_engine, strategy)
        context = cuda_engine.create_execution_context(self._runtime_config or strategy)
        if context is None:
            raise make_error("create an execution context")
        self._context = context
        profile_index = SINGLE_PROFILE_INDEX if input_shape[0] == 1 else BATCH_PROFILE_INDEX
        if not context.set_optimization_profile_async(profile_index, int(self._stream)):
            raise make_error(f"select optimization profile {profile_index}")
        if not context.set_input_shape(INPUT_NAME, input_shape):
            raise make_error(f"set the input shape {input_shape}")

    def _bind_memory(self, batch_size: int) -> None:
        """Allocate the activation memory and the tensors' buffers, and bind them to the context."""
        context = self._context
        activation_bytes = max(context.update_device_memory_size_for_shapes(), 1)
        context.set_device_memory(self._allocate_device_memory(activation_bytes), activation_bytes)
        for name, dtype in _TENSOR_TYPES.items():
            shape = tuple(context.get_tensor_shape(name))
            if shape[:1] != (batch_size,):
                raise EdgeOSRError(f"{name!r} must have {batch_size} rows; got the shape {shape}.")
            self._buffers.append(buffer := self._allocate_buffer(shape, np.dtype(dtype)))
            if not context.set_tensor_address(name, buffer.device_address):
                raise make_error(f"bind the tensor {name!r}")

    def _allocate_device_memory(self, byte_count: int) -> int:
        cudart = self._cudart
        address = int(check_status(cudart.cudaMalloc(byte_count)))
        self._resources.callback(cudart.cudaFree, address)
        return address

    def _allocate_buffer(self, shape: tuple[int, ...], dtype: np.dtype) -> _Buffer:
        cudart, byte_count = self._cudart, math.prod(shape) * dtype.itemsize
        device_address = self._allocate_device_memory(byte_count)
        host_address = int(check_status(cudart.cudaMallocHost(byte_count)))
        self._resources.callback(cudart.cudaFreeHost, host_address)
        host_memory = (ctypes.c_byte * byte_count).from_address(host_address)
        array = np.asarray(host_memory).view(dtype).reshape(shape)
        array.fill(0)
        return _Buffer(device_address, host_address, array)

    def _enqueue(self) -> None:
        """Enqueue the upload, the network and the downloads."""
        cudart, context = self._cudart, self._context
        upload = cudart.cudaMemcpyKind.cudaMemcpyHostToDevice
        download = cudart.cudaMemcpyKind.cudaMemcpyDeviceToHost
        buffer, *output_buffers = self._buffers
        self._copy(buffer.device_address, buffer.host_address, buffer.array.nbytes, upload)
        if not context.execute_async_v3(int(self._stream)):
            raise make_error("run the model")
        for buffer in output_buffers:
            self._copy(buffer.host_address, buffer.device_address, buffer.array.nbytes, download)

    def _copy(self, destination: int, source: int, byte_count: int, kind: Any) -> None:
        cudart = self._cudart
        check_status(cudart.cudaMemcpyAsync(destination, source, byte_count, kind, self._stream))

    def _synchronize(self) -> None:
        cudart = self._cudart
        check_status(cudart.cudaStreamSynchronize(self._stream))

    def _capture_graph(self) -> None:
        """Capture `_enqueue` as a CUDA graph. If the network does not allow that, log a warning."""
        cudart = self._cudart
        # Thread-local mode lets the program's other threads use CUDA during the capture.
        mode = cudart.cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal
        try:
            check_status(cudart.cudaStreamBeginCapture(self._stream, mode))
            try:
                self._enqueue()
            finally:
                graph = check_status(cudart.cudaStreamEndCapture(self._stream))
                self._resources.callback(cudart.cudaGraphDestroy, graph)
            self._graph = check_status(cudart.cudaGraphInstantiate(graph, 0))
            self._resources.callback(cudart.cudaGraphExecDestroy, self._graph)
        except EdgeOSRError as error:
            cudart.cudaGetLastError()
            log.warning("Running without a CUDA graph, which adds launch overhead. %s", error)


def _make_rtx_runtime_config(rtx: Any, rtx_engine: Any, allocation_strategy: Any) -> Any:
    """Make TensorRT-RTX compile a shape's kernels before the capture, not in the background.

    Otherwise the CUDA graph would keep the slow fallback kernels.
    """
    rtx_config = rtx_engine.create_runtime_config()
    rtx_config.set_execution_context_allocation_strategy(allocation_strategy)
    rtx_config.dynamic_shapes_kernel_specialization_strategy = (
        rtx.DynamicShapesKernelSpecializationStrategy.EAGER
    )
    return rtx_config
