"""The estimated time and memory of a run.

The unit of work is one step of one edge, for one batch of chains. A core does a few hundred million per second.
"""

import math

import numpy as np

from hermes_pl.backends.compiler.lanes import SIMD_WIDTH
from hermes_pl.backends.compiler.threads import count_cores
from hermes_pl.data.model_data import ModelData
from hermes_pl.model.state import has_latent_period, is_heterogeneous
from hermes_pl.system import memory

WORK_PER_EDGE = 8
WORK_PER_TIME = 8  # For each time in a node's bounds.
WORK_PER_TIME_PAIR = 1  # For each pair of them, with a duration table.
WORK_PER_MEMBER_TIME = 8  # For each time of each membership in a group.
WORK_PER_HETEROGENEOUS_NODE = 100  # For its cause and its infectivity.
WORK_PER_ITERATION = 3000  # For the parameters.
MAX_TYPICAL_PERIOD = 100  # In steps. It bounds the pairs of times that a sweep visits.


def estimate_iteration_work(data: ModelData) -> int:
    """Return the work of one iteration."""
    widths = data.bounds.widths()
    time_counts = np.array(widths, np.int64).sum(axis=0)
    if has_latent_period(widths):  # A sweep truncates the recovery times.
        time_counts -= (widths.recovery - 2 * data.transmission.max_latent_period - 2).clip(0)
    degrees = np.diff(data.incoming.offsets).astype(np.int64) + np.diff(data.outgoing.offsets)
    active_steps = (data.outgoing.stop_step - data.outgoing.start_step).sum()
    steps_per_active_step = max(data.end * len(data.outgoing.neighbor) / max(active_steps, 1), 1)
    work = (degrees * (WORK_PER_EDGE + time_counts / steps_per_active_step) + WORK_PER_TIME * time_counts).sum()
    if data.period_shape_row >= 0 or is_heterogeneous(data):
        other_time_counts = np.minimum(time_counts - widths.infectious_from, MAX_TYPICAL_PERIOD)
        work += (WORK_PER_TIME_PAIR * widths.infectious_from * other_time_counts + WORK_PER_TIME * time_counts).sum()
    if is_heterogeneous(data):
        work += (WORK_PER_MEMBER_TIME * np.diff(data.transmission.memberships.offsets) * time_counts).sum()
        work += WORK_PER_HETEROGENEOUS_NODE * data.size
    return int(work) + WORK_PER_ITERATION


def require_chain_memory(data: ModelData, chain_count: int, draw_rounds: int) -> None:
    """Raise `InputError` unless the host can hold the network's pass, and after it this process's chains."""
    message_count = len(data.incoming.neighbor) * (2 if data.directed else 1)
    network_bytes = memory.NETWORK_BYTES_PER_NODE * data.size + memory.NETWORK_BYTES_PER_EDGE * message_count
    bytes_per_chain = (
        memory.BYTES_PER_CHAIN + (memory.BYTES_PER_CHAIN_NODE + memory.BYTES_PER_DRAW_NODE * draw_rounds) * data.size
    )
    if is_heterogeneous(data):
        bytes_per_chain += (memory.BYTES_PER_HETEROGENEOUS_NODE + memory.BYTES_PER_DRAW_NODE * draw_rounds) * data.size
        bytes_per_chain += memory.BYTES_PER_GROUP_STEP * data.transmission.memberships.known_susceptible_counts.size
    time_count = sum(int(widths.sum(dtype=np.int64)) for widths in data.bounds.widths())
    copy_count = (
        min(count_cores(), math.ceil(chain_count / SIMD_WIDTH)) + 3
    )  # Each thread's, two stages' and the total.
    memory.require_memory(
        max(
            network_bytes,
            max(chain_count, SIMD_WIDTH) * bytes_per_chain + memory.BYTES_PER_MARGINAL_SUM * time_count * copy_count,
        ),
        f"Running {chain_count:,} chains on {data.sink:,} possibly infected nodes",
        "Use fewer chains or draws, a longer step or a smaller graph.",
    )
