"""The CUDA context."""

from numba import cuda


def is_cuda_available() -> bool:
    return bool(cuda.is_available())


def select_device(index: int) -> None:
    cuda.select_device(index)


def get_free_bytes() -> float:
    """Return the current GPU's free memory. It is infinite in the simulator."""
    return cuda.current_context().get_memory_info().free


def synchronize_device() -> None:
    cuda.synchronize()
