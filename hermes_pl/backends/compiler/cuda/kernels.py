"""The decorator of CUDA kernels, and the thread's indices in a launch."""

from numba import config, cuda

from hermes_pl.backends.compiler.cuda import overloads  # noqa: F401 (It must be imported before any kernel compiles.)
from hermes_pl.backends.compiler.jit import cache_on_disk

cuda_kernel = cache_on_disk(cuda.jit, **({} if config.ENABLE_CUDASIM else {"lto": False, "max_registers": 128}))
"""Compiles a CUDA kernel.

A kernel is linked with nothing, so link-time optimization would only compile it twice. With more than 128 registers per
thread, a block of 512 threads could not be launched.
"""


@cuda.jit(device=True)
def get_grid_position() -> tuple[int, int, int]:
    """Return the thread's column and row, and the grid's number of rows.

    Columns run along `threadIdx.x`, so that a warp covers adjacent ones, and then along `blockIdx.y`. Rows run along
    `threadIdx.y` and then `blockIdx.x`, which has the larger limit.
    """
    column = cuda.blockIdx.y * cuda.blockDim.x + cuda.threadIdx.x
    row = cuda.blockIdx.x * cuda.blockDim.y + cuda.threadIdx.y
    return column, row, cuda.gridDim.x * cuda.blockDim.y


@cuda.jit(device=True)
def get_flat_index() -> int:
    """Return the thread's index in a one-dimensional launch."""
    return cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x
