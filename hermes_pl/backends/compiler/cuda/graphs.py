"""CUDA graphs: sequences of kernel launches with fixed arguments, which one driver call replays."""

import warnings
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from numba import config, cuda

from hermes_pl.backends.compiler.pipelines import disable_garbage_collection

if not config.ENABLE_CUDASIM:
    from cuda.bindings.driver import CUstream_flags, CUstreamCaptureMode, cuGraphExecDestroy
    from numba.cuda.cudadrv.driver import driver


class Launch(NamedTuple):
    """A kernel with its launch configuration and its arguments. Calling it enqueues the kernel on `stream`."""

    kernel: Any
    grid: tuple[int, int]
    block_shape: tuple[int, int]  # The numbers of chains and of rows in a thread block.
    arguments: tuple[Any, ...]

    def __call__(self, stream: Any = 0) -> None:
        with warnings.catch_warnings():
            # Numba warns of low occupancy, which is unavoidable for a color with few nodes.
            warnings.filterwarnings("ignore", ".*Grid size")
            self.kernel[self.grid, self.block_shape, stream](*self.arguments)


class Graph:
    """A CUDA graph. Calling it enqueues the launches on the default stream, which orders them with all memory copies.

    The simulator has no graphs, so there the launches run one by one.
    """

    def __init__(self, launches: Sequence[Launch]) -> None:
        self.launches = launches  # Keeps their arrays alive, as the graph holds only the addresses.
        self._handle = None
        if not config.ENABLE_CUDASIM:
            self._handle = _capture_graph(launches)
            weakref.finalize(self, cuGraphExecDestroy, self._handle).atexit = False

    def __call__(self) -> None:
        if self._handle is not None:
            driver.cuGraphLaunch(self._handle, 0)
            return
        for launch in self.launches:
            launch()


def _capture_graph(launches: Sequence[Launch]) -> Any:
    """Record `launches` without running them, and return the handle of an executable graph.

    A non-blocking stream and the relaxed capture mode let the rest of the process use CUDA during the capture.
    """
    # Compile and load the kernels first, because loading may synchronize, which is an error during a capture.
    with disable_garbage_collection():
        for kernel, arguments in {launch.kernel: launch.arguments for launch in launches}.items():
            kernel.compile(tuple(map(kernel.typeof_pyval, arguments))).bind()
    stream = driver.cuStreamCreate(CUstream_flags.CU_STREAM_NON_BLOCKING.value)
    try:
        with cuda.defer_cleanup():
            driver.cuStreamBeginCapture(stream, CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
            try:
                for launch in launches:
                    launch(cuda.external_stream(int(stream)))
            finally:
                graph = driver.cuStreamEndCapture(stream)
    finally:
        driver.cuStreamDestroy(stream)
    try:
        return driver.cuGraphInstantiate(graph, 0)
    finally:
        driver.cuGraphDestroy(graph)
