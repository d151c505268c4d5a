"""The `Backend` of the CPU."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from hermes_pl.backends.compiler.jit import device_function
from hermes_pl.backends.compiler.lanes import SIMD_WIDTH, allocate_lanes, store
from hermes_pl.backends.compiler.native_calls import NativeCall, bind_call, get_type_key
from hermes_pl.backends.compiler.rng import get_stream_id
from hermes_pl.backends.compiler.structures import Absent, map_arrays
from hermes_pl.backends.compiler.threads import count_cores, run_in_parallel
from hermes_pl.backends.cpu import executors
from hermes_pl.backends.phases import (
    Context,
    DevicePhase,
    FunctionPhase,
    Guard,
    PerChain,
    PerColor,
    PerNode,
    Reduction,
    ReversibleScan,
)
from hermes_pl.backends.workspace import Scratch
from hermes_pl.data.model_data import ModelData
from hermes_pl.model.state import State
from hermes_pl.model.statistics import count_statistics_rows
from hermes_pl.system.memory import get_available_memory


class _BoundPhase(NamedTuple):
    call: NativeCall
    stream_id: int


class CpuBackend:
    """Its `device_state` is the chains' state itself, so host code can change it in place."""

    is_host = True

    def __init__(self, data: ModelData, state: State) -> None:
        batch_count = len(state.parameters)
        self.data = data
        self.device_state = state
        self.statistics = allocate_lanes((batch_count, count_statistics_rows(data)), np.float64)
        self.worker_count = min(count_cores(), batch_count)
        self._scratch = [Scratch.allocate(data) for _ in range(self.worker_count)]
        self._iteration_keys = allocate_lanes((self.worker_count, 1), np.uint32)

    def set_state(self, state: State) -> None:
        if get_type_key(state) != get_type_key(self.device_state):  # The bound phases would misread its memory.
            raise TypeError("`state` must have the array types and layouts of the state that it replaces.")
        self.device_state = state

    def allocate(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        return allocate_lanes(shape[:-1], dtype) if shape[-1] == SIMD_WIDTH else np.zeros(shape, dtype)

    def allocate_workspace(self, row_count: int, dtype: Any) -> np.ndarray:
        return allocate_lanes((self.worker_count, row_count), dtype)

    def to_device(self, structure: Any) -> Any:
        return structure

    def to_host(self, structure: Any) -> Any:
        return structure

    def copy(self, structure: Any) -> Any:
        return map_arrays(np.copy, structure)

    def overwrite(self, destination: Any, source: Any) -> None:
        map_arrays(np.copyto, destination, source)

    def get_available_bytes(self) -> float:
        return get_available_memory()

    def spawn(self, device_state: State) -> CpuBackend:
        return CpuBackend(self.data, device_state)

    def bind(self, phases: Sequence[DevicePhase]) -> list[_BoundPhase]:
        arrays = self._get_worker_arrays(0)
        bound_phases = []
        for phase in _flatten_reductions(phases):
            arguments = (phase.is_reversed, phase.arguments) if isinstance(phase, ReversibleScan) else phase.arguments
            call = bind_call(_select_executor(phase)(phase.function), arrays, arguments)
            bound_phases.append(_BoundPhase(call, get_stream_id(phase.stream_name)))
        return bound_phases

    def run(self, updates: Sequence[tuple[list[_BoundPhase], int]], iterations: range, keys: np.ndarray) -> None:
        rows: list[tuple[int, ...]] = []
        for phases, interval in updates:
            next_update = len(rows) + len(phases)
            rows += [
                (call.function_address, call.arguments_address, stream_id, interval, next_update)
                for call, stream_id in phases
            ]
        if not rows:
            return
        table = np.array(rows, np.int64)

        def run_batches(worker: int, start: int, stop: int) -> None:
            arrays = self._get_worker_arrays(worker)
            executors.run_phase_table(arrays, table, keys, (start, stop), (iterations.start, iterations.stop))

        run_in_parallel(run_batches, len(keys), self.data.size * len(iterations))

    def map_elements(self, function: Callable[[int, Any], None], count: int, arguments: Any) -> None:
        executors.build_element_kernel(function)(count, arguments)

    def _get_worker_arrays(self, worker: int) -> executors.WorkerArrays:
        return executors.WorkerArrays(
            self.data, self.device_state, self.statistics, self._scratch[worker], self._iteration_keys[worker], worker
        )


@device_function
def _clear_statistics(context: Context, statistics: np.ndarray, arguments: Absent) -> None:
    for row in range(len(statistics)):
        store(statistics, row, 0.0)


def _flatten_reductions(phases: Sequence[DevicePhase]) -> Iterator[FunctionPhase]:
    """A thread visits all the nodes of its batch, so its partial sums are the totals."""
    for phase in phases:
        if isinstance(phase, Reduction):
            yield PerChain(_clear_statistics)
            yield from phase.phases
        else:
            yield phase


def _select_executor(phase: FunctionPhase) -> Callable[..., Any]:
    match phase:
        case PerNode():
            return executors.build_scalar_node_executor if phase.is_scalar else executors.build_node_executor
        case PerColor():
            return executors.build_color_executor
        case ReversibleScan():
            return executors.build_scan_executor
        case PerChain():
            return executors.build_scalar_chain_executor if phase.is_scalar else executors.build_chain_executor
        case Guard():
            return executors.build_guard_executor
    raise TypeError(f"The CPU back end has no executor for a {type(phase).__name__}.")
