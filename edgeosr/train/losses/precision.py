"""Losses run in full precision, because their sums overflow or underflow in float16."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def use_full_precision(values: torch.Tensor) -> Iterator[torch.Tensor]:
    """Disable autocast within the block, and yield `values` promoted to at least float32."""
    with torch.autocast(values.device.type, enabled=False):
        yield values.to(torch.promote_types(values.dtype, torch.float32))
