"""The CUDA kernels around the function of each type of phase.

A column of threads is a chain, and a row takes nodes in a grid-stride loop. So a warp processes one node in 32 chains,
with coalesced accesses and the same loop bounds. An array takes at least 56 of the 4,096 bytes of parameters that older
GPUs allow, so a launch passes `ABSENT` for the buffers that its phase does not use.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from hermes_pl.backends.compiler.cuda.kernels import cuda_kernel, get_flat_index, get_grid_position
from hermes_pl.backends.compiler.jit import device_function
from hermes_pl.backends.compiler.lanes import SIMD_WIDTH, synchronize_threads
from hermes_pl.backends.compiler.rng import derive_key
from hermes_pl.backends.compiler.specialization import is_present
from hermes_pl.backends.compiler.structures import ABSENT
from hermes_pl.backends.phases import Context
from hermes_pl.backends.workspace import HubInfectors, NodeWorkspace, ScanOrder, Scratch, ThreadGroup
from hermes_pl.data.model_data import ModelData
from hermes_pl.model.density import build_model
from hermes_pl.model.state import State, select_chains

ITERATION_KEY, ITERATION, RUN_KEY, IS_ACTIVE = range(4)
"""The rows of `Resident.counters`. `IS_ACTIVE` is 0 from a `Guard` that failed to the end of its update."""

COUNTER_COUNT = 4


class Resident(NamedTuple):
    """The arguments of every kernel."""

    data: ModelData
    state: State
    counters: np.ndarray  # (batch, row, lane). They are in device memory so that a graph can be replayed unchanged.


class NodeBuffers(NamedTuple):
    """The memory behind the `NodeWorkspace` of all threads."""

    scratch: Any  # (batch, thread row, field of `Scratch`, time, lane)
    partial_sums: Any  # (batch, thread row, row of the statistics, lane)
    hub_infectors: Any = ABSENT  # With (batch, hub, lane) arrays.
    is_reversed: Any = ABSENT  # By batch.
    ranks: Any = ABSENT  # By node.


class WorkItems(NamedTuple):
    """A launch's nodes."""

    forward: np.ndarray
    reverse: Any  # For the batches whose scan is reversed.


@device_function
def _build_context(resident: Resident, batch: int, lane: int, stream_id: int) -> Context:
    chains = batch, slice(None), lane
    state = select_chains(resident.state, chains)
    key = derive_key(resident.counters[batch, ITERATION_KEY, lane], stream_id)
    iteration = resident.counters[batch, ITERATION, lane]
    return Context(resident.data, state, build_model(resident.data, state), key, iteration, batch, chains, chains, 0)


@device_function
def _build_workspace(buffers: NodeBuffers, batch: int, lane: int, row: int, group: ThreadGroup) -> NodeWorkspace:
    if is_present(buffers.scratch):
        rows = buffers.scratch[batch, row, :, :, lane]
        scratch: Any = Scratch(rows[0], rows[1], rows[2], rows[3], rows[4], rows[5])
    else:
        scratch = ABSENT
    if is_present(buffers.hub_infectors):
        hub_index, infector, within_step_time = buffers.hub_infectors
        hub_infectors: Any = HubInfectors(hub_index, infector[batch, :, lane], within_step_time[batch, :, lane])
    else:
        hub_infectors = ABSENT
    order: Any = ScanOrder(buffers.is_reversed[batch], buffers.ranks) if is_present(buffers.is_reversed) else ABSENT
    return NodeWorkspace(scratch, buffers.partial_sums[batch, row, :, lane], group, hub_infectors, order)


@device_function
def _orient_items(items: WorkItems, buffers: NodeBuffers, batch: int) -> WorkItems:
    """Return `items` with those of `batch` as `forward`."""
    if is_present(buffers.is_reversed):
        return WorkItems(items.reverse if buffers.is_reversed[batch] else items.forward, ABSENT)
    return items


@cache
def build_node_kernel(function: Callable[..., None]) -> Any:
    def run_nodes(resident: Resident, buffers: NodeBuffers, items: WorkItems, stream_id: int, arguments: Any) -> None:
        chain, row, row_count = get_grid_position()
        batch, lane = divide_chain_index(chain)
        if not resident.counters[batch, IS_ACTIVE, lane]:
            return
        context = _build_context(resident, batch, lane, stream_id)
        workspace = _build_workspace(buffers, batch, lane, row, ABSENT)
        nodes = _orient_items(items, buffers, batch).forward
        for index in range(row, len(nodes), row_count):
            function(context, np.int64(nodes[index]), workspace, arguments)

    return cuda_kernel(run_nodes)


@cache
def build_group_kernel(function: Callable[..., None]) -> Any:
    """The kernel's `groups` are those of `sizes.build_thread_groups`.

    A thread block holds whole groups and chains of one batch, so all of its threads reach the same barriers.
    """

    def run_groups(
        resident: Resident, buffers: NodeBuffers, groups: np.ndarray, stream_id: int, arguments: Any
    ) -> None:
        chain, row, row_count = get_grid_position()
        batch, lane = divide_chain_index(chain)
        if not resident.counters[batch, IS_ACTIVE, lane]:
            return
        context = _build_context(resident, batch, lane, stream_id)
        for index in range(row, len(groups), row_count):
            thread_index = groups[index, 1]
            leader_row = row - thread_index
            group = ThreadGroup(
                thread_index, buffers.scratch[batch, leader_row : leader_row + groups[index, 2], :, :, lane]
            )
            function(context, np.int64(groups[index, 0]), _build_workspace(buffers, batch, lane, row, group), arguments)

    return cuda_kernel(run_groups)


@cache
def build_chain_kernel(function: Callable[..., None]) -> Any:
    def run_chains(resident: Resident, statistics: np.ndarray, stream_id: int, arguments: Any) -> None:
        batch, lane = divide_chain_index(get_flat_index())
        if batch < len(statistics) and resident.counters[batch, IS_ACTIVE, lane]:
            function(_build_context(resident, batch, lane, stream_id), statistics[batch, :, lane], arguments)

    return cuda_kernel(run_chains)


@cache
def build_guard_kernel(function: Callable[..., bool]) -> Any:
    """One thread evaluates the guard for a whole batch."""

    def run_guard(resident: Resident, statistics: np.ndarray, stream_id: int, arguments: Any) -> None:
        batch = get_flat_index()
        if batch < len(statistics) and resident.counters[batch, IS_ACTIVE, 0]:
            is_active = False
            for lane in range(SIMD_WIDTH):
                context = _build_context(resident, batch, lane, stream_id)
                is_active |= function(context, statistics[batch, :, lane], arguments)
            for lane in range(SIMD_WIDTH):
                resident.counters[batch, IS_ACTIVE, lane] = is_active

    return cuda_kernel(run_guard)


@cache
def build_element_kernel(function: Callable[..., None]) -> Any:
    def run_elements(count: int, arguments: Any) -> None:
        index = get_flat_index()
        if index < count:
            function(index, arguments)

    return cuda_kernel(run_elements)


@device_function
def divide_chain_index(chain: int) -> tuple[int, int]:
    """Return the chain's batch and lane."""
    return chain // SIMD_WIDTH, chain % SIMD_WIDTH


@cuda_kernel
def clear_partial_sums(partial_sums: np.ndarray) -> None:
    chain, row, _ = get_grid_position()
    batch, lane = divide_chain_index(chain)
    for index in range(partial_sums.shape[2]):
        partial_sums[batch, row, index, lane] = 0


@cuda_kernel
def reduce_partial_sums(
    partial_sums: np.ndarray, statistics: np.ndarray, counters: np.ndarray, block_height: int
) -> None:
    """Sum `partial_sums` over the thread rows, in a fixed order so that results repeat.

    A thread block takes one row of the statistics. Each of its `block_height` rows adds a stride of the partial sums.
    """
    chain, row, row_count = get_grid_position()
    batch, lane = divide_chain_index(chain)
    if not counters[batch, IS_ACTIVE, lane]:
        return
    thread_index = row % block_height
    for index in range(row // block_height, partial_sums.shape[2], row_count // block_height):
        terms = partial_sums[batch, :, index, lane]
        total = terms[thread_index]
        for term_index in range(thread_index + block_height, len(terms), block_height):
            total += terms[term_index]
        terms[thread_index] = total
        synchronize_threads()
        if thread_index == 0:
            for term_index in range(1, block_height):
                total += terms[term_index]
            statistics[batch, index, lane] = total


@cuda_kernel
def advance_counters(counters: np.ndarray, iteration_count: int) -> None:
    """Reactivate every chain, and advance its iteration by `iteration_count`, which may be 0."""
    batch, lane = divide_chain_index(get_flat_index())
    if batch < len(counters):
        counters[batch, IS_ACTIVE, lane] = 1
        counters[batch, ITERATION, lane] += iteration_count
        counters[batch, ITERATION_KEY, lane] = derive_key(
            counters[batch, RUN_KEY, lane], counters[batch, ITERATION, lane]
        )
