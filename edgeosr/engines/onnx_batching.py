"""Batched inference on one of ONNX Runtime's GPU providers."""

import numpy as np

from edgeosr.engines.base import Engine
from edgeosr.engines.buckets import GPU_BATCH_SIZES, select_bucket
from edgeosr.engines.onnx_runtime import OnnxEngine, Provider
from edgeosr.errors import EdgeOSRError
from edgeosr.openset.model_outputs import ModelOutputs
from edgeosr.progress import log


class BatchedOnnxEngine(Engine):
    """Two sessions: one with static shapes for single images, and one for batches.

    Batches are padded to a bucket, because cuDNN selects its algorithms anew for each input shape.
    `batch_sizes` ends before the first bucket that fails at start-up, because the graph has a fixed
    batch size or the GPU lacks the memory.

    Args:
        model: The serialized ONNX model.
        input_size: The side of the model's square input, in pixels.
        thread_count: The number of threads for the nodes that run on the CPU.
        provider: The execution provider.
    """

    def __init__(
        self, model: bytes, input_size: int, thread_count: int | None, provider: Provider
    ) -> None:
        self.name = provider.engine_name
        self._single_engine = self._batch_engine = OnnxEngine(model, thread_count, [provider])
        try:
            self._batch_engine = OnnxEngine(model, thread_count, [provider], dynamic_batch=True)
            for batch_size in GPU_BATCH_SIZES[1:]:
                self._warm_up(np.zeros((batch_size, input_size, input_size, 3), np.uint8))
                self.batch_sizes += (batch_size,)
        except EdgeOSRError as error:
            log.info("The batch size is limited to %d. %s", self.batch_sizes[-1], error)
        if self.batch_sizes == (1,):
            self._batch_engine = self._single_engine

    def close(self) -> None:
        self._single_engine.close()
        self._batch_engine.close()

    def _run_batch(self, images: np.ndarray) -> ModelOutputs:
        image_count = len(images)
        if image_count == 1:
            return self._single_engine.infer(images)
        if padding_count := select_bucket(self.batch_sizes, image_count) - image_count:
            padding = np.zeros_like(images, shape=(padding_count, *images.shape[1:]))
            images = np.concatenate([images, padding])
        features, logits = self._batch_engine.compute_outputs(images)
        return ModelOutputs(features[:image_count], logits[:image_count])

    def _warm_up(self, images: np.ndarray) -> None:
        """Run a batch, and reject a graph that declares a dynamic batch but flattens it."""
        row_counts = [len(output) for output in self._batch_engine.compute_outputs(images)]
        if set(row_counts) != {len(images)}:
            raise EdgeOSRError(f"The outputs for {len(images)} images have {row_counts} rows.")
