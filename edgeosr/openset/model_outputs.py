"""The output tensors of a bundle's model."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np


class ModelOutputs(NamedTuple):
    """A model's (n, d) features and (n, k) logits."""

    features: np.ndarray
    logits: np.ndarray

    @classmethod
    def concatenate(cls, batches: Iterable[Sequence[np.ndarray]]) -> "ModelOutputs":
        """Concatenate one or more (features, logits) pairs along the batch axis."""
        return cls(*map(np.concatenate, zip(*batches, strict=True)))
