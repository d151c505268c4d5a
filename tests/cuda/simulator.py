"""Patches Numba's CUDA simulator to run a block's threads as greenlets, as its scheduler spends most time polling."""

import threading

import numpy as np
from greenlet import getcurrent, greenlet
from numba.cuda.simulator.kernel import BlockManager
from numba.cuda.simulator.kernelapi import Dim3


def _unwrap_arrays(value):
    """Replace the simulator's array wrappers in `value` by NumPy arrays, which are several times faster to index."""
    if isinstance(value, tuple):
        return type(value)(*map(_unwrap_arrays, value))
    return getattr(getattr(value, "__dict__", {}).get("_item", value), "_ary", value)


def _run_block(self, block_index, *arguments):
    """Run the block's threads round-robin, each up to its next barrier."""
    arguments = [*map(_unwrap_arrays, arguments)]
    host_thread = threading.current_thread()  # The simulator reads the CUDA indices from its attributes.
    host_thread.blockIdx = Dim3(*block_index)
    host_thread.syncthreads = getcurrent().switch
    run_kernel = np.errstate(all="ignore")(lambda: self._f(*arguments))
    threads = {thread_index: greenlet(run_kernel) for thread_index in np.ndindex(*self._block_dim)}
    while not any(thread.dead for thread in threads.values()):
        for thread_index, thread in threads.items():
            host_thread.threadIdx = Dim3(*thread_index)
            thread.switch()
    assert all(thread.dead for thread in threads.values()), "some threads missed a barrier"


BlockManager.run = _run_block
