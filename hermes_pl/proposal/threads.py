"""Multithreaded network inference on the CPU, with results that do not depend on the thread count."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from hermes_pl.backends.compiler.threads import run_in_parallel


@contextmanager
def limit_torch_threads() -> Iterator[None]:
    """Limit PyTorch to one thread. Floating-point rounding depends on the thread count and can change a sample."""
    previous_thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(previous_thread_count)


def map_chunks[T](function: Callable[[int], T], chunk_count: int, x: torch.Tensor) -> list[T]:
    """Return `function(index)` for each index in `range(chunk_count)`.

    In inference mode on the CPU under `limit_torch_threads`, the chunks are distributed over threads, one thread per
    chunk. Otherwise they run sequentially. `x` holds the node states of all chunks; only its device and size are used.
    """
    if chunk_count == 1 or not (x.is_cpu and torch.is_inference_mode_enabled() and torch.get_num_threads() == 1):
        return list(map(function, range(chunk_count)))

    def map_range(thread_index: int, start_chunk: int, stop_chunk: int) -> list[T]:
        torch.set_num_threads(1)  # The thread count and inference mode are both thread-local.
        with torch.inference_mode():
            return list(map(function, range(start_chunk, stop_chunk)))

    return [result for results in run_in_parallel(map_range, chunk_count, len(x) // chunk_count) for result in results]
