"""The `Backend` of a GPU. Each update is captured once as a CUDA graph."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from hermes_pl.backends.compiler.cuda.arrays import (
    allocate_device_array,
    copy_to_device,
    copy_to_host,
    overwrite_device_arrays,
)
from hermes_pl.backends.compiler.cuda.context import get_free_bytes, select_device, synchronize_device
from hermes_pl.backends.compiler.cuda.graphs import Graph
from hermes_pl.backends.compiler.lanes import SIMD_WIDTH
from hermes_pl.backends.compiler.rng import derive_key
from hermes_pl.backends.compiler.structures import ABSENT
from hermes_pl.backends.cuda import executors, sizes
from hermes_pl.backends.cuda.coloring import find_hubs
from hermes_pl.backends.cuda.executors import Resident
from hermes_pl.backends.cuda.geometry import build_flat_launch
from hermes_pl.backends.cuda.launches import LaunchBuilder
from hermes_pl.backends.cuda.placement import count_processes_per_gpu
from hermes_pl.backends.phases import DevicePhase
from hermes_pl.data.model_data import ModelData
from hermes_pl.model.state import State

MAX_QUEUED_ITERATIONS = 16  # The host waits for the GPU this often, so that Ctrl-C takes effect soon.


class CudaBackend:
    """Keeps the chains in the current GPU's memory.

    Args:
        data: The problem, in host memory.
        device_data: The same in device memory.
        device_state: The chains, in device memory.
        hubs: The nodes that get thread groups.
    """

    is_host = False
    worker_count = 1

    def __init__(self, data: ModelData, device_data: ModelData, device_state: State, hubs: np.ndarray) -> None:
        self.data = data
        self.device_state = device_state
        self._batch_count = len(device_state.parameters)
        counters = allocate_device_array((self._batch_count, executors.COUNTER_COUNT, SIMD_WIDTH), np.int64)
        self._resident = Resident(device_data, device_state, counters)
        self.launch_builder = LaunchBuilder(data, self._resident, hubs)
        self.statistics = self.launch_builder.statistics
        self._next_iteration = Graph([self.launch_builder.build_counter_update(1)])
        self._counter_position: tuple[bytes, int] | None = None  # The run's keys and the iteration in `counters`.

    @classmethod
    def from_host(cls, data: ModelData, state: State, gpu_index: int) -> CudaBackend:
        torch.cuda.empty_cache()  # Return the memory of the network's pass to the driver.
        select_device(gpu_index)
        # Kernels read neither array of node indices, and the CPU's vectors round the log-ratios to float32 too.
        tests = data.tests._replace(node=ABSENT, log_ratio=data.tests.log_ratio.astype(np.float32))
        device_data = copy_to_device(data._replace(node_indices=ABSENT, tests=tests))
        return cls(data, device_data, copy_to_device(state), find_hubs(data))

    def set_state(self, state: State) -> None:
        overwrite_device_arrays(self.device_state, state)

    def allocate(self, shape: tuple[int, ...], dtype: Any) -> Any:
        return allocate_device_array(shape, dtype)

    def allocate_workspace(self, row_count: int, dtype: Any) -> Any:
        return allocate_device_array((self._batch_count, row_count, SIMD_WIDTH), dtype)

    def to_device(self, structure: Any) -> Any:
        return copy_to_device(structure)

    def to_host(self, structure: Any) -> Any:
        return copy_to_host(structure)

    def copy(self, structure: Any) -> Any:
        return copy_to_device(structure)

    def overwrite(self, destination: Any, source: Any) -> None:
        overwrite_device_arrays(destination, source)

    def get_available_bytes(self) -> float:
        return get_free_bytes() / count_processes_per_gpu()

    def spawn(self, device_state: State) -> CudaBackend:
        """It is meant for thousands of chains, which fill the GPU without thread groups."""
        return CudaBackend(self.data, self._resident.data, device_state, np.zeros(0, np.int32))

    def bind(self, phases: Sequence[DevicePhase]) -> Graph:
        return Graph(self.launch_builder.build_update(phases))

    def run(self, updates: Sequence[tuple[Graph, int]], iterations: range, keys: np.ndarray) -> None:
        is_current = self._counter_position == (keys.tobytes(), iterations.start)
        self._counter_position = None  # It is unknown if this call is interrupted.
        if not is_current:
            rows = np.broadcast_arrays(derive_key(keys.astype(np.int64), iterations.start), iterations.start, keys, 1)
            overwrite_device_arrays(self._resident.counters, np.concatenate(rows, axis=1).astype(np.int64, order="C"))
        for queued_count, iteration in enumerate(iterations, 1):
            for graph, interval in updates:
                if (iteration + 1) % interval == 0:
                    graph()
            self._next_iteration()
            if queued_count % MAX_QUEUED_ITERATIONS == 0 or queued_count == len(iterations):
                synchronize_device()
        self._counter_position = keys.tobytes(), iterations.stop

    def map_elements(self, function: Callable[[int, Any], None], count: int, arguments: Any) -> None:
        block_size = sizes.BLOCK_WIDTH * sizes.BLOCK_HEIGHT
        build_flat_launch(executors.build_element_kernel(function), count, block_size, count, arguments)()
