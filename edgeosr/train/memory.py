"""glibc allocator settings that reuse freed memory between batches."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# `mallopt` parameters, from glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4
_RETAINING_SETTINGS = {_M_MMAP_MAX: 0, _M_TRIM_THRESHOLD: -1}
# The values that glibc's dynamic thresholds converge to in a program with large arrays.
_DEFAULT_SETTINGS = {_M_MMAP_MAX: 65536, _M_MMAP_THRESHOLD: 32 << 20, _M_TRIM_THRESHOLD: 64 << 20}


@contextmanager
def retain_freed_memory() -> Iterator[None]:
    """Keep freed memory on the heap within the block. Without glibc this does nothing.

    By default glibc calls mmap for each large tensor, and the resulting page faults take a third
    of the training time on a CPU.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    for parameter, value in _RETAINING_SETTINGS.items():
        libc.mallopt(parameter, value)
    try:
        yield
    finally:
        for parameter, value in _DEFAULT_SETTINGS.items():
            libc.mallopt(parameter, value)
        libc.malloc_trim(0)
