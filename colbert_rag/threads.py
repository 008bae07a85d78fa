"""Worker threads for kernels that release the GIL. The library never starts a process."""

import functools
import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numba

T = TypeVar("T")
R = TypeVar("R")
_NAME = "colbert-rag-worker"


def thread_count() -> int:
    """The cores that this process may use, or NUMBA_NUM_THREADS when that is set."""
    return int(numba.config.NUMBA_NUM_THREADS)


@functools.cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_count(), thread_name_prefix=_NAME)


def submit(function: Callable[[T], R], item: T) -> Future[R]:
    try:
        return _pool(os.getpid()).submit(function, item)  # threads do not survive a fork, so each process has a pool
    except RuntimeError:  # the main thread has ended, and pools take no more work
        future: Future[R] = Future()
        future.set_result(function(item))
        return future


def on_workers(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    futures = [submit(function, item) for item in items]
    try:
        return [future.result() for future in futures]
    finally:
        for future in futures:
            future.cancel()


def parallel_map(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`function` of each item, in order."""
    items = list(items)
    # A worker that waited for other workers could wait for ever.
    if len(items) < 2 or threading.current_thread().name.startswith(_NAME):
        return [function(item) for item in items]
    return on_workers(function, items)


def slices(length: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]
