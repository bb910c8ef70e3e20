"""Batch buckets: the few batch sizes for which a GPU engine prepares kernels and buffers."""

from bisect import bisect_left
from collections.abc import Sequence

GPU_BATCH_SIZES = (1, 2, 4, 8, 16, 32, 64)


def select_bucket(batch_sizes: Sequence[int], image_count: int) -> int:
    """Return the smallest of the ascending `batch_sizes` that is at least `image_count`."""
    return batch_sizes[bisect_left(batch_sizes, image_count)]
