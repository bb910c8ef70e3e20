"""Fakes of cuda-bindings and TensorRT that enforce the rules in NVIDIA's documentation.

Work on a stream runs only when the stream is synchronized, so code that reads a result too early
gets stale data. A plan is the ONNX model with its optimization profiles in the metadata, and ONNX
Runtime runs it on the fake device memory.

The rules of dynamic shapes that are enforced:
    - A dynamic input needs a profile, with minimum <= optimum <= maximum.
    - An input shape must be within the context's profile, or equal to a static input's shape.
    - The first run after a change of shape, profile or address cannot be captured.
    - Such a change invalidates the CUDA graphs that were captured from the context.
    - Activation memory and tensor buffers must be large enough for the current shapes.
"""

import ctypes
import enum
import importlib.machinery
import itertools
import json
import math
import sys
import types
import weakref
from collections import Counter
from types import SimpleNamespace

import numpy as np
import onnx

Status = enum.IntEnum(
    "Status", {"cudaSuccess": 0, "cudaErrorMemoryAllocation": 2, "cudaErrorUnknown": 999}
)
ILLEGAL_DURING_CAPTURE = {"cudaMalloc", "cudaMallocHost", "cudaStreamSynchronize"}
OUTPUT_NAMES = ["features", "logits"]
ACTIVATION_BYTES_PER_IMAGE = 4096


class FakeCuda:
    """A fake `cuda.bindings.runtime`.

    Attributes:
        properties: What `cudaGetDeviceProperties` returns. `totalGlobalMem` limits `cudaMalloc`.
        call_counts: The number of calls of each CUDA function and each fallible TensorRT step.
        injected_failure: Set it to (name, n) to make the n-th call of that name fail.
    """

    cudaStreamNonBlocking = 1
    cudaMemcpyKind = SimpleNamespace(
        cudaMemcpyHostToDevice="upload", cudaMemcpyDeviceToHost="download"
    )
    cudaStreamCaptureMode = SimpleNamespace(cudaStreamCaptureModeThreadLocal=1)

    def __init__(self):
        uuid = SimpleNamespace(bytes=b"first")
        self.properties = SimpleNamespace(
            name=b"Orin", major=8, minor=7, uuid=uuid, totalGlobalMem=2**32
        )
        self.call_counts = Counter()
        self.injected_failure = None
        self.device_memory, self.pinned_memory, self.streams, self.graphs = {}, {}, {}, {}
        self.captured_operations = None
        self._handles = itertools.count(1)

    @property
    def resource_count(self):
        return sum(map(len, (self.device_memory, self.pinned_memory, self.streams, self.graphs)))

    @property
    def allocated_bytes(self):
        return sum(map(len, self.device_memory.values()))

    @property
    def is_capturing(self):
        return self.captured_operations is not None

    def __getattr__(self, name):
        function = object.__getattribute__(self, f"_{name}")

        def call(*args):
            assert not (self.is_capturing and name in ILLEGAL_DURING_CAPTURE), f"captured {name}"
            if self.should_fail(name):
                if name == "cudaStreamEndCapture":
                    self.captured_operations = None
                if name == "cudaStreamSynchronize":
                    self.streams[args[0]].clear()
                return Status.cudaErrorUnknown, None
            try:
                value = function(*args)
            except MemoryError:
                return Status.cudaErrorMemoryAllocation, None
            return (Status.cudaSuccess,) if value is None else (Status.cudaSuccess, value)

        return call

    def should_fail(self, name):
        """Count a call, and return whether it is the injected failure."""
        self.call_counts[name] += 1
        return self.injected_failure == (name, self.call_counts[name])

    def enqueue(self, stream, operation):
        assert stream in self.streams, "the default stream or a destroyed stream was used"
        (self.captured_operations if self.is_capturing else self.streams[stream]).append(operation)

    def _allocate(self, pool, byte_count):
        memory = (ctypes.c_byte * byte_count)()
        ctypes.memset(memory, 0x7F, byte_count)
        pool[ctypes.addressof(memory)] = memory
        return ctypes.addressof(memory)

    def _free(self, pool, handle):
        assert not any(self.streams.values()), "freed while a stream has pending work"
        del pool[handle]

    def _cudaGetDeviceCount(self):
        return 1

    def _cudaGetDeviceProperties(self, device_index):
        return self.properties

    def _cudaGetLastError(self):
        pass

    def _cudaMalloc(self, byte_count):
        if self.allocated_bytes + byte_count > self.properties.totalGlobalMem:
            raise MemoryError
        return self._allocate(self.device_memory, byte_count)

    def _cudaMallocHost(self, byte_count):
        return self._allocate(self.pinned_memory, byte_count)

    def _cudaFree(self, address):
        self._free(self.device_memory, address)

    def _cudaFreeHost(self, address):
        self._free(self.pinned_memory, address)

    def _cudaStreamCreateWithFlags(self, flags):
        self.streams[handle := next(self._handles)] = []
        return handle

    def _cudaStreamDestroy(self, stream):
        self._free(self.streams, stream)

    def _cudaStreamSynchronize(self, stream):
        while self.streams[stream]:
            self.streams[stream].pop(0)()

    def _cudaMemcpyAsync(self, destination, source, byte_count, kind, stream):
        pools = self.device_memory, self.pinned_memory
        destination_pool, source_pool = pools if kind == "upload" else reversed(pools)

        def copy():
            assert len(destination_pool[destination]) == len(source_pool[source]) == byte_count
            ctypes.memmove(destination, source, byte_count)

        self.enqueue(stream, copy)

    def _cudaStreamBeginCapture(self, stream, mode):
        assert stream in self.streams
        assert not self.is_capturing
        self.captured_operations = []

    def _cudaStreamEndCapture(self, stream):
        self.graphs[handle := next(self._handles)] = self.captured_operations
        self.captured_operations = None
        return handle

    def _cudaGraphInstantiate(self, graph, flags):
        self.graphs[handle := next(self._handles)] = tuple(self.graphs[graph])
        return handle

    def _cudaGraphLaunch(self, executable, stream):
        assert isinstance(self.graphs[executable], tuple), "the graph was not instantiated"
        self.streams[stream].extend(self.graphs[executable])

    def _cudaGraphDestroy(self, graph):
        del self.graphs[graph]

    def _cudaGraphExecDestroy(self, executable):
        self._free(self.graphs, executable)


class FakeTensorRT(types.ModuleType):
    """A fake `tensorrt` module.

    Attributes:
        cuda: Its `FakeCuda`.
        compile: Maps the serialized model to the one in the plan. Replace it to corrupt a build.
        build_count: The number of attempted builds.
        max_workspace_bytes: The last workspace limit that was set.
        live_objects: The runtimes, engines and contexts that are still referenced.
    """

    NetworkDefinitionCreationFlag = SimpleNamespace(STRONGLY_TYPED=1)
    BuilderFlag = SimpleNamespace(TF32=0)
    MemoryPoolType = SimpleNamespace(WORKSPACE=0)
    ExecutionContextAllocationStrategy = SimpleNamespace(USER_MANAGED=2)

    class ILogger:
        Severity = SimpleNamespace(ERROR=1)

    def __init__(self, cuda):
        super().__init__("tensorrt")
        self.__version__ = "10.3.0"
        self.__spec__ = importlib.machinery.ModuleSpec("tensorrt", None)
        self.cuda, self.compile, self.build_count = cuda, bytes, 0
        self.max_workspace_bytes = None
        self.live_objects = weakref.WeakSet()

    def create_session(self, plan):
        """Return the object whose `run` method evaluates a plan. Tests may replace this."""
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        return onnxruntime.InferenceSession(plan, options, providers=["CPUExecutionProvider"])

    def should_fail(self, name, logger):
        """Like `FakeCuda.should_fail`, but also log the failure as TensorRT does."""
        if is_failure := self.cuda.should_fail(name):
            logger.log(self.ILogger.Severity.ERROR, f"{name} failed\nsecond line")
        return is_failure

    def Builder(self, logger):
        return _Builder(self, logger)

    def OnnxParser(self, network, logger):
        def parse(model):
            graph = onnx.load_from_string(model).graph
            tensor = SimpleNamespace(name="images", shape=_get_input_shape(graph))
            network.model, network.get_input = model, lambda index: tensor
            return [node.op_type for node in graph.node if "images" in node.input] == ["Cast"]

        error = "the only consumer of a uint8 input must be a Cast"
        return SimpleNamespace(parse=parse, num_errors=1, get_error=lambda index: error)

    def Runtime(self, logger):
        return _Runtime(self, logger)


class NumpySession:
    """A `create_session` that does not import ONNX Runtime. It evaluates each image only once."""

    def __init__(self, plan):
        from edgeosr.engines.numpy_reference import NumpyReferenceEngine

        self._engine, self._outputs_by_image = NumpyReferenceEngine(plan, "fp32"), {}

    def run(self, output_names, inputs):
        assert output_names == OUTPUT_NAMES
        rows = map(self._infer_image, inputs["images"])
        return [np.concatenate(column) for column in zip(*rows, strict=True)]

    def _infer_image(self, image):
        if (key := image.tobytes()) not in self._outputs_by_image:
            self._outputs_by_image[key] = self._engine.infer(image[None])
        return self._outputs_by_image[key]


def _get_input_shape(graph):
    return tuple(axis.dim_value or -1 for axis in graph.input[0].type.tensor_type.shape.dim)


class _Profile:
    def set_shape(self, name, minimum, optimum, maximum):
        self.shapes = [minimum, optimum, maximum]
        assert name == "images"
        assert (np.diff(self.shapes, axis=0) >= 0).all(), "a profile's shapes must ascend"


class _Builder:
    def __init__(self, trt, logger):
        self.trt, self.logger = trt, logger

    def create_network(self, flags):
        assert flags == 1 << self.trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED
        return SimpleNamespace()

    def create_builder_config(self):
        profiles = []
        return SimpleNamespace(
            profiles=profiles,
            add_optimization_profile=profiles.append,
            clear_flag=lambda flag: None,
            set_memory_pool_limit=lambda _, limit: setattr(self.trt, "max_workspace_bytes", limit),
        )

    def create_optimization_profile(self):
        return _Profile()

    def build_serialized_network(self, network, config):
        input_shape = network.get_input(0).shape
        profiles = [profile.shapes for profile in config.profiles]
        assert profiles or -1 not in input_shape, "a dynamic input needs a profile"
        for shape in itertools.chain(*profiles):
            assert all(
                declared in (-1, actual)
                for declared, actual in zip(input_shape, shape, strict=True)
            ), "a profile contradicts a static dimension"
        self.trt.build_count += 1
        if self.trt.should_fail("build", self.logger):
            return None
        model = onnx.load_from_string(self.trt.compile(network.model))
        model.metadata_props.add(key="profiles", value=json.dumps(profiles or [[input_shape] * 3]))
        return memoryview(model.SerializeToString())


class _Runtime:
    def __init__(self, trt, logger):
        self.trt, self.logger = trt, logger
        trt.live_objects.add(self)

    def deserialize_cuda_engine(self, plan):
        if self.trt.should_fail("deserialize", self.logger):
            return None
        return _CudaEngine(self.trt, self.logger, plan)


class _CudaEngine:
    def __init__(self, trt, logger, plan):
        self.trt, self.logger = trt, logger
        metadata = {entry.key: entry.value for entry in onnx.load_from_string(plan).metadata_props}
        self.profiles = json.loads(metadata["profiles"])
        self.num_optimization_profiles = len(self.profiles)
        self.session = trt.create_session(plan)
        trt.live_objects.add(self)

    def get_tensor_profile_shape(self, name, profile_index):
        return self.profiles[profile_index]

    def create_execution_context(self, strategy):
        assert strategy == self.trt.ExecutionContextAllocationStrategy.USER_MANAGED
        return None if self.trt.should_fail("context", self.logger) else _Context(self)


class _Context:
    def __init__(self, cuda_engine):
        self.cuda_engine, self.trt, self.logger = cuda_engine, cuda_engine.trt, cuda_engine.logger
        self.profile_index, self.shapes, self.addresses = 0, {}, {}
        self.activation_address = None
        # Every change of the context's state increments `version`.
        self.version, self.last_run_version = 0, None
        self.trt.live_objects.add(self)

    def set_optimization_profile_async(self, profile_index, stream):
        assert stream in self.trt.cuda.streams
        assert 0 <= profile_index < self.cuda_engine.num_optimization_profiles
        self.profile_index, self.shapes = profile_index, {}
        self.version += 1
        return not self.trt.should_fail("profile", self.logger)

    def set_input_shape(self, name, shape):
        minimum, _, maximum = self.cuda_engine.profiles[self.profile_index]
        if (np.diff([minimum, shape, maximum], axis=0) < 0).any():
            self.logger.log(self.trt.ILogger.Severity.ERROR, f"{shape} is outside the profile")
            return False
        outputs = self.cuda_engine.session.run(OUTPUT_NAMES, {name: np.zeros(shape, np.uint8)})
        self.shapes = {name: shape, "features": outputs[0].shape, "logits": outputs[1].shape}
        self.version += 1
        return not self.trt.should_fail("shape", self.logger)

    def get_tensor_shape(self, name):
        return self.shapes[name]

    def update_device_memory_size_for_shapes(self):
        assert self.shapes, "the input shape is not set"
        return ACTIVATION_BYTES_PER_IMAGE * self.shapes["images"][0]

    def set_device_memory(self, address, byte_count):
        assert len(self.trt.cuda.device_memory[address]) >= byte_count
        self.activation_address = address
        self.version += 1

    def set_tensor_address(self, name, address):
        assert address in self.trt.cuda.device_memory, "the address is not device memory"
        self.addresses[name] = address
        self.version += 1
        return not self.trt.should_fail("address", self.logger)

    def execute_async_v3(self, stream):
        cuda, version = self.trt.cuda, self.version
        assert self.shapes, "the input shape is not set"
        assert set(self.addresses) == set(self.shapes), "a tensor has no address"
        assert self.last_run_version == version or not cuda.is_capturing, "captured a first run"
        if self.trt.should_fail("execute", self.logger):
            return False
        self.last_run_version = version
        # A graph does not keep its context alive.
        context = weakref.proxy(self)
        cuda.enqueue(stream, lambda: context.run_network(version))
        return True

    def run_network(self, version):
        assert version == self.version, "the context changed after the run was enqueued or captured"
        activations = self.trt.cuda.device_memory.get(self.activation_address, b"")
        assert len(activations) >= self.update_device_memory_size_for_shapes(), "too little memory"
        inputs = {"images": self._view_tensor("images", np.uint8)}
        outputs = self.cuda_engine.session.run(OUTPUT_NAMES, inputs)
        for name, output in zip(OUTPUT_NAMES, outputs, strict=True):
            self._view_tensor(name, np.float32)[:] = output

    def _view_tensor(self, name, dtype):
        memory, shape = self.trt.cuda.device_memory[self.addresses[name]], self.shapes[name]
        return np.frombuffer(memory, dtype, count=math.prod(shape)).reshape(shape)


def install(monkeypatch, cache_directory):
    """Replace `tensorrt` and `cuda.bindings.runtime` with fakes, and return the `FakeTensorRT`."""
    trt = FakeTensorRT(FakeCuda())
    monkeypatch.setitem(sys.modules, "tensorrt", trt)
    monkeypatch.setitem(sys.modules, "cuda.bindings.runtime", trt.cuda)
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache_directory))
    return trt
