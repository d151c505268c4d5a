"""The thread pool that runs CPU kernels.

Numba's `prange` aborts in forked DataLoader workers and resets PyTorch's thread count, so kernels are serial and
release the GIL instead.
"""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache

import numba
import numpy as np

MIN_PARALLEL_WORK = 2000  # In node visits. Less work runs on the calling thread.
_THREAD_NAME_PREFIX = "hermes_pl"


def count_cores() -> int:
    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(available, numba.config.NUMBA_NUM_THREADS)


def limit_threads(count: int) -> None:
    numba.config.NUMBA_NUM_THREADS = count


def run_in_parallel[T](work: Callable[[int, int, int], T], item_count: int, work_per_item: int) -> list[T]:
    """Split `range(item_count)` evenly among threads, and return each one's result.

    Args:
        work: Called as `work(thread_index, start, stop)`.
        item_count: The number of independent items.
        work_per_item: The number of node visits that an item costs.
    """
    is_nested = threading.current_thread().name.startswith(_THREAD_NAME_PREFIX)  # Waiting there could deadlock.
    is_parallel = item_count > 1 and item_count * work_per_item > MIN_PARALLEL_WORK and not is_nested
    thread_count = min(count_cores(), item_count) if is_parallel else 1
    if thread_count == 1:
        return [work(0, 0, item_count)]
    bounds = np.linspace(0, item_count, thread_count + 1).astype(int).tolist()
    pool = _get_pool(os.getpid())
    futures = [pool.submit(work, index, bounds[index], bounds[index + 1]) for index in range(1, thread_count)]
    try:
        return [work(0, 0, bounds[1]), *(future.result() for future in futures)]
    finally:
        wait(futures)  # No thread may still be writing after a KeyboardInterrupt.


@cache
def _get_pool(process_id: int) -> ThreadPoolExecutor:
    """Return the pool of this process. A forked process does not inherit threads."""
    return ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS, _THREAD_NAME_PREFIX)
