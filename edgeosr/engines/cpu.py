"""ONNX Runtime on the CPU, with one image per core for long sequences of images."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain, islice

import numpy as np

from edgeosr.engines.onnx_runtime import OnnxEngine, resolve_thread_count
from edgeosr.openset.model_outputs import ModelOutputs
from edgeosr.parallel import map_with_prefetch

# The number of images after which the speed-up outweighs the cost of loading a second session.
_PARALLEL_THRESHOLD = 48


class CpuEngine(OnnxEngine):
    """Runs a single image on all threads, and many images on one thread each.

    The second mode has the higher throughput, because no thread waits for another between layers.

    Args:
        model: The serialized ONNX model.
        precision: The bundle's precision. An fp16 graph runs in fp32.
        thread_count: The number of threads; see `resolve_thread_count`.
    """

    def __init__(self, model: bytes, precision: str, thread_count: int | None = None) -> None:
        if precision == "fp16":
            from edgeosr.engines.upcast import upcast_to_fp32

            model = upcast_to_fp32(model)
        super().__init__(model, thread_count)
        self._model = model
        self._thread_count = resolve_thread_count(thread_count)
        self._parallelizable_image_count = 0

    def infer_stream(self, images: Iterable[np.ndarray]) -> Iterator[ModelOutputs]:
        batches = (image[None] for image in images)
        while chunk := list(islice(batches, self._thread_count)):
            if len(chunk) == self._thread_count > 1:
                self._parallelizable_image_count += len(chunk)
                if self._parallelizable_image_count > _PARALLEL_THRESHOLD:
                    yield from map_with_prefetch(
                        self._single_thread_engine.infer, chain(chunk, batches), self._thread_count
                    )
                    return
            yield from map(self.infer, chunk)

    def close(self) -> None:
        super().close()
        self._model = b""
        vars(self).pop("_single_thread_engine", None)

    @cached_property
    def _single_thread_engine(self) -> OnnxEngine:
        return OnnxEngine(self._model, thread_count=1)
