"""A Metropolis-Hastings update that exchanges a source with a node infected at time 1.

Under single-site updates a source can move only through a history with one source more or fewer, which a prior of few
sources nearly forbids. The swap goes there directly. Both nodes are selected uniformly, so the proposal is symmetric.
"""

from typing import NamedTuple

import numpy as np

from hermes_pl.backends.compiler.jit import device_function
from hermes_pl.backends.compiler.lanes import LOG_ZERO, Index, atomic_max, log
from hermes_pl.backends.compiler.rng import derive_key, get_stream_id, uniform
from hermes_pl.backends.phases import Context, Guard, PerChain, PerNode, prefix_streams
from hermes_pl.backends.workspace import NodeWorkspace
from hermes_pl.data.model_data import ModelData
from hermes_pl.mcmc.chains.chains import Chains
from hermes_pl.mcmc.updates.contract import Composite, Phase, Update
from hermes_pl.mcmc.updates.statistics import ComputeStatistics, ResampleCauses
from hermes_pl.model.density import BEFORE_START
from hermes_pl.model.durations import compute_duration_log_prob
from hermes_pl.model.observation import add_observation_log_likelihood
from hermes_pl.model.parameters import SOURCE_FRACTION
from hermes_pl.model.pressure import compute_infection_log_prob, recompute_pressure
from hermes_pl.model.state import State, get_event_times, get_infectious_bound, get_infectious_event, is_heterogeneous
from hermes_pl.model.statistics import EVENT_COUNTS, LOG_PROBABILITY
from hermes_pl.model.transmission import Rates, get_edge_pressure, get_rates, scale_pressure

_NO_CANDIDATE = -1
_NODE_INDEX_MASK = 2**31 - 1
_NOT_ATTEMPTED = np.inf
_ACCEPT_STREAM = get_stream_id("accept")


class _SwapArguments(NamedTuple):
    """The arrays are workspaces."""

    # For the times 0 and 1, the maximum over the candidates of a random priority in the high bits and the node below.
    selection_keys: np.ndarray
    threshold: np.ndarray  # The log P that the proposal must exceed.
    max_sources: int


class SourceSwap(Update):
    """It must follow `ComputeStatistics`, and may overwrite the statistics.

    Under homogeneous transmission only the two nodes' neighborhoods enter the ratio. Otherwise the nodes also exchange
    their times of becoming infectious, and log P is recomputed in full.
    """

    def get_interval(self, chains: Chains) -> int:
        earliest, latest = chains.data.bounds
        candidate_count = np.count_nonzero((earliest.infection == 0) & (latest.infection > 0))
        if candidate_count < 2 or not chains.target.has_sources:
            return 0
        return chains.config.heterogeneous_swap_interval if is_heterogeneous(chains.data) else 1

    def build_phases(self, chains: Chains) -> list[Phase]:
        allocate = chains.backend.allocate_workspace
        arguments = _SwapArguments(allocate(2, np.int64), allocate(1, np.float64), chains.config.max_swap_sources)
        selection: list[Phase] = [
            Guard(_begin_selection, arguments),
            PerNode(_enter_candidate, arguments, stream="source swap", is_scalar=True),
        ]
        if not is_heterogeneous(chains.data):
            return [*selection, PerChain(_swap_locally, arguments, stream="source swap", is_scalar=True)]
        evaluation = Composite([ResampleCauses(), ComputeStatistics(chains.data.end)]).build_phases(chains)
        return [
            *selection,
            Guard(_has_candidates, arguments),
            *prefix_streams(evaluation, "before swap"),
            PerChain(_propose_exchange, arguments, stream="source swap", is_scalar=True),
            *prefix_streams(evaluation, "after swap"),
            PerChain(_undo_rejected_exchange, arguments, is_scalar=True),
        ]


@device_function
def _begin_selection(context: Context, statistics: np.ndarray, arguments: _SwapArguments) -> bool:
    """Clear the selection, and return whether the chain has few enough sources."""
    selection_keys = arguments.selection_keys[context.workspace]
    selection_keys[0] = selection_keys[1] = _NO_CANDIDATE
    return statistics[EVENT_COUNTS + SOURCE_FRACTION] <= arguments.max_sources


@device_function
def _enter_candidate(context: Context, node: int, workspace: NodeWorkspace, arguments: _SwapArguments) -> None:
    """Enter the node in the selection if it is infected at time 0 or 1, and its bounds allow both."""
    earliest, latest = context.data.bounds
    time = context.state.times.infection[node]
    if time <= 1 and earliest.infection[node] == 0 < latest.infection[node]:
        selection_key = np.int64(derive_key(context.key, node)) << 31 | node
        atomic_max(arguments.selection_keys[context.workspace], time, selection_key)


@device_function
def _has_candidates(context: Context, statistics: np.ndarray, arguments: _SwapArguments) -> bool:
    selection_keys = arguments.selection_keys[context.workspace]
    has_few_sources = statistics[EVENT_COUNTS + SOURCE_FRACTION] <= arguments.max_sources
    return has_few_sources and min(selection_keys[0], selection_keys[1]) != _NO_CANDIDATE


@device_function
def _get_selected_nodes(context: Context, arguments: _SwapArguments) -> tuple[Index, Index]:
    """Return the source and its successor."""
    selection_keys = arguments.selection_keys[context.workspace]
    return selection_keys[0] & _NODE_INDEX_MASK, selection_keys[1] & _NODE_INDEX_MASK


@device_function
def _swap_locally(context: Context, statistics: np.ndarray, arguments: _SwapArguments) -> None:
    """Propose the swap, and undo it unless it is accepted."""
    if not _has_candidates(context, statistics, arguments):
        return
    data = context.data
    chain = context.state
    source, successor = _get_selected_nodes(context, arguments)
    log_ratio = _move_infection(successor, 0, data, chain)  # In this order the history in between is never impossible.
    log_ratio += _move_infection(source, 1, data, chain)
    if log(uniform(context.key, _ACCEPT_STREAM)) >= log_ratio:
        _move_infection(source, 0, data, chain)
        _move_infection(successor, 1, data, chain)


@device_function
def _move_infection(node: int, time: int, data: ModelData, chain: State) -> float:
    """Move the node's infection from `1 - time` to `time`, and return the change in log P, source prior excluded."""
    rates = get_rates(data, chain.parameters)
    edges = data.outgoing
    infection = chain.times.infection
    sign = np.float32(1 - 2 * time)  # 1 if the node becomes infectious in step 0, and -1 if it ceases to be.
    change = -_compute_node_log_prob(node, data, chain, rates)
    infection[node] = time
    recompute_pressure(node, data, chain)
    change += _compute_node_log_prob(node, data, chain, rates)
    for edge in range(edges.offsets[node], edges.offsets[node + 1]):
        neighbor = edges.neighbor[edge]
        pressure_change = sign * get_edge_pressure(data, chain, edges, edge, node)
        if edges.start_step[edge] == 0 and infection[neighbor] > 1:
            change -= scale_pressure(rates, pressure_change)
        elif edges.start_step[edge] == 0 and infection[neighbor] == 1:
            old_log_prob = compute_infection_log_prob(data, neighbor, chain, rates)
            chain.pressure[neighbor] += pressure_change
            change += compute_infection_log_prob(data, neighbor, chain, rates) - old_log_prob
    return change


@device_function
def _compute_node_log_prob(node: int, data: ModelData, chain: State, rates: Rates) -> float:
    """Return the terms of the node's own infection, duration and observations."""
    times = get_event_times(node, chain)
    log_prob = compute_infection_log_prob(data, node, chain, rates)
    if len(chain.durations):
        log_prob += compute_duration_log_prob(times, data, chain, data.end)
    return add_observation_log_likelihood(log_prob, data, node, times, BEFORE_START, data.end)


@device_function
def _propose_exchange(context: Context, statistics: np.ndarray, arguments: _SwapArguments) -> None:
    """Exchange the two nodes' times if the bounds allow it, and store the acceptance threshold."""
    threshold = arguments.threshold[context.workspace]
    threshold[0] = _NOT_ATTEMPTED
    if not _has_candidates(context, statistics, arguments):
        return
    source, successor = _get_selected_nodes(context, arguments)
    data = context.data
    chain = context.state
    if _can_take_infectious_start(source, successor, data, chain) and _can_take_infectious_start(
        successor, source, data, chain
    ):
        _exchange_times(source, successor, chain)
        threshold[0] = statistics[LOG_PROBABILITY] + log(uniform(context.key, _ACCEPT_STREAM))


@device_function
def _undo_rejected_exchange(context: Context, statistics: np.ndarray, arguments: _SwapArguments) -> None:
    threshold = arguments.threshold[context.workspace][0]
    log_prob = statistics[LOG_PROBABILITY]
    if threshold != _NOT_ATTEMPTED and not (log_prob > threshold and log_prob > LOG_ZERO / 2):
        source, successor = _get_selected_nodes(context, arguments)
        _exchange_times(source, successor, context.state)


@device_function
def _can_take_infectious_start(node: int, donor: int, data: ModelData, chain: State) -> bool:
    earliest, latest = data.bounds
    start = chain.times[get_infectious_event(chain.times)][donor]
    return (
        get_infectious_bound(earliest, node)
        <= start
        <= min(get_infectious_bound(latest, node), chain.times.recovery[node])
    )


@device_function
def _exchange_times(first: int, second: int, chain: State) -> None:
    """Exchange two nodes' times of infection and of becoming infectious. The two may be the same array."""
    infection = chain.times.infection
    start = chain.times[get_infectious_event(chain.times)]
    old_times = infection[first], infection[second], start[first], start[second]
    infection[second], infection[first], start[second], start[first] = old_times
