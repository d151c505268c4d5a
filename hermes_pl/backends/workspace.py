"""The working memory that a back end gives to a node phase, and the operations of a CUDA thread group on it."""

from typing import Any, NamedTuple

import numpy as np

from hermes_pl.backends.compiler.jit import device_function
from hermes_pl.backends.compiler.lanes import Lanes, allocate_lanes, synchronize_threads
from hermes_pl.backends.compiler.specialization import is_present
from hermes_pl.data.model_data import CsrAdjacency, ModelData


class Scratch(NamedTuple):
    """Rows for one node's full conditional, each indexed by the time 0..end + 1."""

    log_ratio: np.ndarray  # The change in log P if the node is infectious at this time.
    pressure: np.ndarray  # The infection pressure on the node, if it is infected at this time.
    log_weight: np.ndarray  # The unnormalized log-probability of infection at this time.
    infection: np.ndarray  # The probability of infection at this time.
    recovery: np.ndarray  # That of recovery given none before. Sampling replaces it by the marginal probability.
    infectious: np.ndarray  # That of becoming infectious at this time, if there is a duration table.

    @classmethod
    def allocate(cls, data: ModelData) -> Scratch:
        """Return host memory for one batch."""
        return cls(*allocate_lanes((len(cls._fields), data.end + 2), np.float32))


_LOG_RATIO, _PRESSURE, _EXCHANGE = map(Scratch._fields.index, ("log_ratio", "pressure", "log_weight"))


class ThreadGroup(NamedTuple):
    """CUDA threads that share a hub's edges. The thread with index 0 is the leader."""

    thread_index: int
    scratch: np.ndarray  # (thread, field of `Scratch`, time)


class HubInfectors(NamedTuple):
    """The sampled cause of each hub's infection. Given it, the hub's in-neighbors are conditionally independent."""

    hub_index: np.ndarray  # By node, or -1 if it is not a hub.
    infector: np.ndarray  # By hub, or -1 for the background.
    within_step_time: np.ndarray  # By hub, from 0 to 1.


class ScanOrder(NamedTuple):
    """A `ReversibleScan` visits the nodes by increasing rank, unless it is reversed."""

    is_reversed: bool
    ranks: Any  # By node. If absent, a node's rank is its index.


class NodeWorkspace(NamedTuple):
    """A field is `ABSENT` where the phase or the back end does not have it."""

    scratch: Scratch  # Not in a `PerNode` phase.
    partial_sums: np.ndarray  # See `Reduction`.
    group: ThreadGroup  # For a hub on CUDA.
    hub_infectors: HubInfectors  # On CUDA, under homogeneous transmission.
    order: ScanOrder


@device_function
def is_leader(group: ThreadGroup) -> bool:
    return group.thread_index == 0 if is_present(group) else True


@device_function
def is_hub(hub_infectors: HubInfectors, node: int) -> bool:
    return hub_infectors.hub_index[node] >= 0 if is_present(hub_infectors) else False


@device_function
def get_edge_range(edges: CsrAdjacency, node: int, group: ThreadGroup) -> range:
    """Return this thread's part of the node's edges. Parallel edges stay together, as they write to one neighbor."""
    low = np.int64(edges.offsets[node])
    high = np.int64(edges.offsets[node + 1])
    if not is_present(group):
        return range(low, high)
    start = low + (high - low) * group.thread_index // len(group.scratch)
    stop = low + (high - low) * (group.thread_index + 1) // len(group.scratch)
    while low < start < high and edges.neighbor[start] == edges.neighbor[start - 1]:
        start += 1
    while low < stop < high and edges.neighbor[stop] == edges.neighbor[stop - 1]:
        stop += 1
    return range(start, stop)


@device_function
def synchronize_group(group: ThreadGroup) -> None:
    if is_present(group):
        synchronize_threads()


@device_function
def scan_over_group(group: ThreadGroup, value: Lanes) -> tuple[Lanes, Lanes]:
    """Return the sum of `value` over the threads before this one, and over all of them."""
    prefix = value * 0.0
    if not is_present(group):
        return prefix, value
    group.scratch[group.thread_index, _EXCHANGE, 0] = value
    synchronize_threads()
    total = prefix
    for thread in range(len(group.scratch)):
        if thread == group.thread_index:
            prefix = total
        total += group.scratch[thread, _EXCHANGE, 0]
    synchronize_threads()
    return prefix, total


@device_function
def merge_group_scratch(group: ThreadGroup, first: int, last: int, interval: Any) -> Any:
    """Combine the threads' parts of a full conditional in the leader's scratch.

    Args:
        group: The threads. Each has filled in `log_ratio` and `pressure` from its own edges.
        first: The first time to sum.
        last: The last one. An entry that was not filled in gives a sum that is never read.
        interval: This thread's (start, stop) pair.

    Returns:
        For the leader, the smallest interval that contains those of all the threads.
    """
    if not is_present(group):
        return interval
    rows = group.scratch
    start, stop = interval
    rows[group.thread_index, _EXCHANGE, 0] = start
    rows[group.thread_index, _EXCHANGE, 1] = stop
    synchronize_threads()
    for t in range(first + group.thread_index, last + 1, len(rows)):
        for thread in range(1, len(rows)):
            rows[0, _LOG_RATIO, t] += rows[thread, _LOG_RATIO, t]
            rows[0, _PRESSURE, t] += rows[thread, _PRESSURE, t]
    synchronize_threads()
    if group.thread_index == 0:
        for thread in range(1, len(rows)):
            start = min(start, rows[thread, _EXCHANGE, 0])
            stop = max(stop, rows[thread, _EXCHANGE, 1])
    return start, stop
