"""The CPU's loops around the function of each type of phase, and the driver that calls them in order."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from hermes_pl.backends.compiler.jit import device_function, kernel
from hermes_pl.backends.compiler.lanes import SIMD_WIDTH, load
from hermes_pl.backends.compiler.native_calls import call_native, dereference, entry_point, get_address
from hermes_pl.backends.compiler.rng import derive_key
from hermes_pl.backends.compiler.structures import ABSENT
from hermes_pl.backends.phases import Context
from hermes_pl.backends.workspace import NodeWorkspace, ScanOrder, Scratch
from hermes_pl.data.model_data import ModelData
from hermes_pl.model.density import build_model
from hermes_pl.model.state import State, has_censored_time, select_chains

FUNCTION, ARGUMENTS, STREAM_ID, INTERVAL, NEXT_UPDATE = range(5)
"""The columns of the driver's table, which has a row for each phase. The last is the row to skip to."""


class WorkerArrays(NamedTuple):
    """What one thread's phases share."""

    data: ModelData
    state: State
    statistics: np.ndarray
    scratch: Scratch
    iteration_keys: np.ndarray  # (1, lane)
    worker: int


@kernel
def run_phase_table(
    arrays: WorkerArrays, table: np.ndarray, keys: np.ndarray, batches: tuple[int, int], iterations: tuple[int, int]
) -> None:
    """Run all of the (start, stop) `iterations` on one batch before the next, so that its state stays in cache."""
    pointer = get_address(arrays)
    for batch in range(batches[0], batches[1]):
        for iteration in range(iterations[0], iterations[1]):
            for lane in range(SIMD_WIDTH):
                arrays.iteration_keys[0, lane] = derive_key(keys[batch, 0, lane], iteration)
            row = 0
            while row < len(table):
                integers = batch, iteration, table[row, STREAM_ID]
                is_due = (iteration + 1) % table[row, INTERVAL] == 0
                if is_due and call_native(table[row, FUNCTION], pointer, table[row, ARGUMENTS], integers):
                    row += 1
                else:
                    row = table[row, NEXT_UPDATE]


@device_function
def _build_batch_context(arrays: WorkerArrays, batch: int, iteration: int, stream_id: int) -> Context:
    state = select_chains(arrays.state, batch)
    key = derive_key(load(arrays.iteration_keys, 0), stream_id)
    model = build_model(arrays.data, state)
    return Context(arrays.data, state, model, key, iteration, batch, batch, arrays.worker, arrays.worker)


@device_function
def _build_lane_context(arrays: WorkerArrays, batch: int, lane: int, iteration: int, stream_id: int) -> Context:
    chains = batch, slice(None), lane
    workspace = arrays.worker, slice(None), lane
    key = derive_key(arrays.iteration_keys[0, lane], stream_id)
    state = select_chains(arrays.state, chains)
    return Context(arrays.data, state, ABSENT, key, iteration, batch, chains, workspace, arrays.worker)


@cache
def build_node_executor(function: Callable[..., None]) -> Any:
    def run_nodes(pointer: Any, arguments_pointer: Any, batch: int, iteration: int, stream_id: int) -> bool:
        arrays = dereference(pointer)
        arguments = dereference(arguments_pointer)
        context = _build_batch_context(arrays, batch, iteration, stream_id)
        workspace = NodeWorkspace(ABSENT, arrays.statistics[batch], ABSENT, ABSENT, ABSENT)
        for node in range(arrays.data.sink + 1):
            function(context, node, workspace, arguments)
        return True

    return entry_point(run_nodes)


@cache
def build_scalar_node_executor(function: Callable[..., None]) -> Any:
    def run_scalar_nodes(pointer: Any, arguments_pointer: Any, batch: int, iteration: int, stream_id: int) -> bool:
        arrays = dereference(pointer)
        arguments = dereference(arguments_pointer)
        for node in range(arrays.data.sink + 1):
            for lane in range(SIMD_WIDTH):
                context = _build_lane_context(arrays, batch, lane, iteration, stream_id)
                workspace = NodeWorkspace(ABSENT, arrays.statistics[batch, :, lane], ABSENT, ABSENT, ABSENT)
                function(context, node, workspace, arguments)
        return True

    return entry_point(run_scalar_nodes)


@cache
def build_color_executor(function: Callable[..., None]) -> Any:
    """A serial loop needs no coloring, so it visits the nodes by index."""

    def run_censored_nodes(pointer: Any, arguments_pointer: Any, batch: int, iteration: int, stream_id: int) -> bool:
        arrays = dereference(pointer)
        arguments = dereference(arguments_pointer)
        context = _build_batch_context(arrays, batch, iteration, stream_id)
        workspace = NodeWorkspace(arrays.scratch, arrays.statistics[batch], ABSENT, ABSENT, ABSENT)
        for node in range(arrays.data.sink):
            if has_censored_time(node, arrays.data):
                function(context, node, workspace, arguments)
        return True

    return entry_point(run_censored_nodes)


@cache
def build_scan_executor(function: Callable[..., None]) -> Any:
    """Its arguments are the pair of the phase's `is_reversed` and `arguments`."""

    def run_scan(pointer: Any, arguments_pointer: Any, batch: int, iteration: int, stream_id: int) -> bool:
        arrays = dereference(pointer)
        is_reversed, arguments = dereference(arguments_pointer)
        context = _build_batch_context(arrays, batch, iteration, stream_id)
        order = ScanOrder(is_reversed[batch], ABSENT)
        workspace = NodeWorkspace(arrays.scratch, arrays.statistics[batch], ABSENT, ABSENT, order)
        for index in range(arrays.data.sink):
            function(context, arrays.data.sink - 1 - index if order.is_reversed else index, workspace, arguments)
        return True

    return entry_point(run_scan)


@cache
def build_chain_executor(function: Callable[..., None]) -> Any:
    def run_chains(pointer: Any, arguments_pointer: Any, batch: int, iteration: int, stream_id: int) -> bool:
        arrays = dereference(pointer)
        context = _build_batch_context(arrays, batch, iteration, stream_id)
        function(context, arrays.statistics[batch], dereference(arguments_pointer))
        return True

    return entry_point(run_chains)


@cache
def build_scalar_chain_executor(function: Callable[..., None]) -> Any:
    def run_scalar_chains(pointer: Any, arguments_pointer: Any, batch: int, iteration: int, stream_id: int) -> bool:
        arrays = dereference(pointer)
        arguments = dereference(arguments_pointer)
        for lane in range(SIMD_WIDTH):
            context = _build_lane_context(arrays, batch, lane, iteration, stream_id)
            function(context, arrays.statistics[batch, :, lane], arguments)
        return True

    return entry_point(run_scalar_chains)


@cache
def build_guard_executor(function: Callable[..., bool]) -> Any:
    def run_guard(pointer: Any, arguments_pointer: Any, batch: int, iteration: int, stream_id: int) -> bool:
        arrays = dereference(pointer)
        arguments = dereference(arguments_pointer)
        is_active = False
        for lane in range(SIMD_WIDTH):
            context = _build_lane_context(arrays, batch, lane, iteration, stream_id)
            is_active |= function(context, arrays.statistics[batch, :, lane], arguments)
        return is_active

    return entry_point(run_guard)


@cache
def build_element_kernel(function: Callable[..., None]) -> Any:
    def run_elements(count: int, arguments: Any) -> None:
        for index in range(count):
            function(index, arguments)

    return kernel(run_elements)
