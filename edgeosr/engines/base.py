"""The interface of all inference engines."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from edgeosr.errors import EdgeOSRError
from edgeosr.openset.model_outputs import ModelOutputs


class BackendMissingError(EdgeOSRError):
    """A backend's package or GPU is absent, as opposed to present and failing."""


class Engine(ABC):
    """A loaded model. All methods are thread-safe.

    A subclass implements `_run_batch` and `close`, and sets `batch_sizes` if it can run several
    images in one launch. Results are owned by the caller: later calls do not overwrite them.

    Attributes:
        name: The backend and the device, for messages.
        batch_sizes: The batch buckets in ascending order. A batch is padded to the smallest bucket
            that holds it, and split if it exceeds the largest.
        avoids_onnxruntime: Whether the engine serves boards on which importing ONNX Runtime may
            abort the process.
    """

    name: str
    batch_sizes: tuple[int, ...] = (1,)
    avoids_onnxruntime = False

    def infer(self, images: np.ndarray) -> ModelOutputs:
        """Run the model on a batch of any size.

        Args:
            images: (n, size, size, 3) uint8 model inputs, with n >= 1.

        Returns:
            The (n, d) features and (n, k) logits.

        Raises:
            ValueError: If `images` is not a non-empty batch.
        """
        if images.ndim != 4 or not len(images):
            raise ValueError(
                f"images must have shape (n, size, size, 3) with n >= 1; got {images.shape}."
            )
        if len(images) > self.batch_sizes[-1]:
            return self.infer_all(images)
        return self._run_batch(images)

    def infer_stream(self, images: Iterable[np.ndarray]) -> Iterator[ModelOutputs]:
        """Yield (1, d) features and (1, k) logits for each (size, size, 3) image, in order.

        The engine reads ahead, so `images` must neither wait for results nor reuse a buffer.
        """
        images, max_batch_size = iter(images), self.batch_sizes[-1]
        while batch := list(islice(images, max_batch_size)):
            if len(batch) == 1:
                yield self.infer(batch[0][None])
                continue
            features, logits = self.infer(np.stack(batch))
            yield from map(ModelOutputs, features[:, None], logits[:, None])

    def infer_all(self, images: Iterable[np.ndarray]) -> ModelOutputs:
        """Return the concatenated results of `infer_stream` for one or more images."""
        return ModelOutputs.concatenate(self.infer_stream(images))

    @abstractmethod
    def close(self) -> None:
        """Release the engine's resources."""

    @abstractmethod
    def _run_batch(self, images: np.ndarray) -> ModelOutputs:
        """Run (n, size, size, 3) images in one launch, with 1 <= n <= `batch_sizes[-1]`."""
