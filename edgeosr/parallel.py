"""A threaded map with bounded prefetch."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

_DEFAULT_THREAD_COUNT = min(8, os.cpu_count() or 1)

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def map_with_prefetch(
    function: Callable[[_Item], _Result],
    items: Iterable[_Item],
    threads: int = _DEFAULT_THREAD_COUNT,
) -> Iterator[_Result]:
    """Yield `function(item)` in order, computed in `threads` threads.

    Unlike `Executor.map`, it runs at most 2 * `threads` items ahead of the consumer.
    """
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[_Result]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
