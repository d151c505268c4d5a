"""The thread counts and the device memory that a problem needs. This module needs no GPU, nor numba-cuda."""

import math
from typing import Any

import numpy as np

from hermes_pl.backends.compiler.lanes import SIMD_WIDTH
from hermes_pl.backends.cuda.coloring import MAX_NON_HUB_DEGREE, get_degrees
from hermes_pl.backends.workspace import Scratch
from hermes_pl.data.model_data import ModelData
from hermes_pl.model.state import NODE_FIELD_COUNT, is_heterogeneous
from hermes_pl.model.statistics import count_statistics_rows
from hermes_pl.system import memory

MAX_THREADS = 1 << 17  # This many fill a large GPU.
MAX_SCRATCH_BYTES = 1 << 29

BLOCK_WIDTH = 32  # Chains per thread block. A warp then processes one node, so its threads do not diverge.
BLOCK_HEIGHT = 8  # Rows per thread block.

# The edges per thread of the largest hub set the duration of a launch, so these blocks have more rows of fewer chains.
GROUP_BLOCK_WIDTH = 8  # It must divide `SIMD_WIDTH`.
GROUP_BLOCK_HEIGHT = 64
EDGES_PER_GROUP_THREAD = 12

DIVERGENT_WARPS = 2048  # The resident warps of a large GPU, at 128 registers per thread.
PROPOSAL_BYTES_PER_NODE = 57  # The mask (45), the remaining weight, the event times and the pressure (4 each).
MAX_PREFETCHED_PROPOSALS = 1 << 16  # This many fill all the threads of `DIVERGENT_WARPS`.
PREFETCH_MEMORY_FRACTION = 0.5  # Of the free memory. The rest is left for retained draws and for other programs.
MIN_INITIAL_PROPOSALS = 512  # The CPU samples fewer initial histories sooner.

RESERVED_BYTES = 1 << 28  # For the kernels' code, their stacks and the traces.


def count_thread_rows(data: ModelData, batch_count: int) -> int:
    """Return the maximum number of rows in a grid, as a multiple of both block heights."""
    thread_count = min(MAX_THREADS, MAX_SCRATCH_BYTES // _count_thread_bytes(data))
    block_count = min(
        thread_count // (batch_count * SIMD_WIDTH * GROUP_BLOCK_HEIGHT), math.ceil(data.size / GROUP_BLOCK_HEIGHT)
    )
    return GROUP_BLOCK_HEIGHT * max(block_count, 1)


def build_thread_groups(data: ModelData, hubs: np.ndarray) -> np.ndarray:
    """Return, for each row of threads, its hub, its index in the hub's group, and the size of that group.

    The sizes are decreasing powers of 2, so no group straddles two thread blocks. The last is padded to fill its block.
    """
    ideal_sizes = (get_degrees(data, hubs) / EDGES_PER_GROUP_THREAD).clip(2, GROUP_BLOCK_HEIGHT)
    order = np.argsort(-ideal_sizes, kind="stable")
    group_sizes = 2 ** np.ceil(np.log2(ideal_sizes[order])).astype(np.int64)
    group_sizes[-1:] += -group_sizes.sum() % GROUP_BLOCK_HEIGHT
    leader_rows = np.cumsum(group_sizes) - group_sizes
    hub, leader_row, group_size = (np.repeat(column, group_sizes) for column in (hubs[order], leader_rows, group_sizes))
    return np.column_stack([hub, np.arange(len(hub)) - leader_row, group_size]).astype(np.int32)


def get_divergent_block_size(thread_count: int) -> int:
    """Return the smallest block size at which all threads run concurrently.

    A warp executes divergent branches serially, so partly filled warps are faster than full ones.
    """
    return min(math.ceil(thread_count / DIVERGENT_WARPS), 32)


def estimate_chain_bytes(data: ModelData, chain_count: int, draw_rounds: int) -> int:
    """Return the device memory of one process's chains, with `draw_rounds` retained draws in each of two stages."""
    batch_count = math.ceil(chain_count / SIMD_WIDTH)
    event_count = len(data.bounds.earliest)
    time_bytes = 2 * event_count
    state_bytes = time_bytes + 4 + (4 * NODE_FIELD_COUNT if is_heterogeneous(data) else 0)
    workspace_bytes = time_bytes + 8  # The background shift's saved state, and the forecast's infection times.
    max_hub_count = min((len(data.incoming.neighbor) + len(data.outgoing.neighbor)) // MAX_NON_HUB_DEGREE, data.size)
    bytes_per_chain = (state_bytes + workspace_bytes + 2 * draw_rounds * time_bytes) * data.size + 8 * max_hub_count
    bytes_per_chain += count_thread_rows(data, batch_count) * _count_thread_bytes(data)
    marginal_count = sum(int(widths.sum(dtype=np.int64)) + data.size for widths in data.bounds.widths())
    bytes_per_node = 8 * event_count + 8 + 48  # The offsets of its marginals, its background sum, and the node lists.
    shared_bytes = _count_array_bytes(data) + 8 * marginal_count + bytes_per_node * data.size
    return shared_bytes + batch_count * SIMD_WIDTH * bytes_per_chain


def estimate_proposal_bytes(data: ModelData, batch_count: int) -> int:
    """Return the device memory of `batch_count` batches of concurrent proposals, with their statistics."""
    statistics_bytes = (count_thread_rows(data, batch_count) + 1) * 8 * count_statistics_rows(data)
    return batch_count * SIMD_WIDTH * (PROPOSAL_BYTES_PER_NODE * data.size + statistics_bytes)


def count_prefetched_iterations(data: ModelData, batch_count: int, iteration_count: int, available_bytes: float) -> int:
    """Return the number of iterations whose proposals are drawn in one launch, which is at least 1.

    `iteration_count` is split into the fewest equal chunks that each have at most `MAX_PREFETCHED_PROPOSALS` proposals,
    and fit `PREFETCH_MEMORY_FRACTION` of `available_bytes`. An iteration needs `batch_count` batches of `SIMD_WIDTH`
    histories, and the chains' current histories need as many as one more iteration.
    """
    min_chunk_count = math.ceil(iteration_count * batch_count * SIMD_WIDTH / MAX_PREFETCHED_PROPOSALS)
    for chunk_count in range(min_chunk_count, iteration_count):
        chunk_length = math.ceil(iteration_count / chunk_count)
        if (
            estimate_proposal_bytes(data, batch_count * (chunk_length + 1))
            <= PREFETCH_MEMORY_FRACTION * available_bytes
        ):
            return chunk_length
    return 1


def estimate_gpu_bytes(data: ModelData, chain_count: int, draw_rounds: int, has_network: bool, prefetches: bool) -> int:
    """Return the minimum device memory of a run: the maximum over the network's pass, initialization and sampling.

    Args:
        data: The problem.
        chain_count: The number of this process's chains on the GPU, which may be 0.
        draw_rounds: The number of draws that each chain retains per stage.
        has_network: Whether the network runs.
        prefetches: Whether the chains run Algorithm 1, whose smallest prefetch has two histories per chain.
    """
    message_count = len(data.incoming.neighbor) * (2 if data.directed else 1)
    peak_bytes = [
        memory.NETWORK_BYTES_PER_NODE * data.size + memory.NETWORK_BYTES_PER_EDGE * message_count if has_network else 0
    ]
    batch_count = math.ceil(chain_count / SIMD_WIDTH)
    if chain_count:
        prefetch_bytes = estimate_proposal_bytes(data, 2 * batch_count) if prefetches else 0
        peak_bytes.append(estimate_chain_bytes(data, chain_count, draw_rounds) + prefetch_bytes)
    if chain_count >= MIN_INITIAL_PROPOSALS:
        peak_bytes.append(_count_array_bytes(data) + estimate_proposal_bytes(data, batch_count))
    return RESERVED_BYTES + max(peak_bytes)


def _count_thread_bytes(data: ModelData) -> int:
    return 4 * len(Scratch._fields) * (data.end + 2) + 8 * count_statistics_rows(data)


def _count_array_bytes(value: Any) -> int:
    return sum(map(_count_array_bytes, value)) if isinstance(value, tuple) else getattr(value, "nbytes", 0)
