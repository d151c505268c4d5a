"""The kernel of the hub shift: a Metropolis-Hastings update of a hub jointly with its neighbors.

A sweep cannot move a hub, because the nodes that it infected depend on its times. So its proposed times are applied to
one neighbor after another, and each is at once resampled from its full conditional. The acceptance ratio is the
product of the ratios of their normalizers, and that of the hub's own factor, which switches halfway. The reverse move
visits the neighbors in reverse, so the direction is random. If no two neighbors interact, this marginalizes all of
them.
"""

from typing import NamedTuple

import numpy as np

from hermes_pl.backends.compiler.jit import device_function, kernel
from hermes_pl.backends.compiler.lanes import LOG_ZERO, Lanes, allocate_lanes, load, log, where
from hermes_pl.backends.compiler.rng import derive_key, get_stream_id, uniform
from hermes_pl.backends.compiler.structures import ABSENT
from hermes_pl.backends.compiler.threads import run_in_parallel
from hermes_pl.backends.workspace import NodeWorkspace, Scratch
from hermes_pl.data import History
from hermes_pl.data.model_data import ModelData
from hermes_pl.mcmc.updates.hub_steps import (
    Neighbor,
    Shift,
    apply_to_hub,
    apply_to_neighbor,
    reset_times,
    restore_neighbor,
)
from hermes_pl.mcmc.updates.neighbors import prefetch_neighbors, resample_cause
from hermes_pl.model.augmentation import resample_all_causes
from hermes_pl.model.density import build_model
from hermes_pl.model.pressure import recompute_pressure
from hermes_pl.model.state import (
    State,
    build_times,
    get_event_times,
    get_infectious_bound,
    get_infectious_start,
    is_heterogeneous,
    select_chains,
    select_times,
    set_event_times,
)
from hermes_pl.model.transmission import Rates

# One uniform draw selects the events: the infection alone, both, or the recovery alone, with odds of 5 to 3 to 2.
_MAX_INFECTION_DRAW = 0.8
_MIN_RECOVERY_DRAW = 0.5

_ORDER_STREAM = get_stream_id("order")
_DIRECTION_STREAM = get_stream_id("direction")
_EVENTS_STREAM = get_stream_id("events")
_ACCEPT_STREAM = get_stream_id("accept")
_CAUSE_STREAM = get_stream_id("after")


class _Neighborhood(NamedTuple):
    """One thread's memory for the current hub."""

    edge_offsets: np.ndarray  # The hub's first edge to each neighbor, and then the end of its edges.
    saved: State  # Its `times` have a row for each neighbor.
    is_fixed: np.ndarray  # By node.


def shift_hubs(
    data: ModelData, state: State, hubs: np.ndarray, is_fixed: np.ndarray, keeps_period: bool, keys: np.ndarray
) -> None:
    """Make one proposal for each entry of `hubs`, in order, on a `state` in host memory.

    Args:
        data: The problem.
        state: The chains, which are changed in place.
        hubs: Nodes, which may repeat.
        is_fixed: By node, whether it keeps its times as a neighbor.
        keeps_period: Whether each proposal shifts the infection and the recovery together.
        keys: The (batch, 1, lane) random keys.
    """
    capacity = int(np.diff(data.outgoing.offsets)[hubs].max()) + 1

    def shift_batches(thread: int, start: int, stop: int) -> None:
        saved = select_chains(state, 0)._replace(
            times=History.of(*allocate_lanes((len(state.times), capacity), np.int16))
        )
        neighborhood = _Neighborhood(np.zeros(capacity, np.int64), saved, is_fixed)
        workspace = NodeWorkspace(Scratch.allocate(data), ABSENT, ABSENT, ABSENT, ABSENT)
        _shift_batches(start, stop, data, state, hubs, keeps_period, keys, neighborhood, workspace)

    run_in_parallel(shift_batches, len(keys), 2 * data.size)


@kernel
def _shift_batches(
    start: int,
    stop: int,
    data: ModelData,
    states: State,
    hubs: np.ndarray,
    keeps_period: bool,
    keys: np.ndarray,
    neighborhood: _Neighborhood,
    workspace: NodeWorkspace,
) -> None:
    for batch in range(start, stop):
        state = select_chains(states, batch)
        model = build_model(data, state)
        batch_key = load(keys[batch], 0)
        resample_all_causes(data, state, model.rates, derive_key(batch_key, _CAUSE_STREAM))
        for proposal_index, hub in enumerate(hubs):
            count = _save_neighbors(hub, data, state, neighborhood)
            key = derive_key(batch_key, proposal_index)
            old_times = get_event_times(hub, state)
            new_times, log_ratio = _propose_times(hub, data, old_times, keeps_period, key)
            shift = Shift(hub, old_times, new_times)
            is_reversed = uniform(derive_key(keys[batch, 0, 0], _ORDER_STREAM), proposal_index) < 0.5  # For all lanes.
            for step in range(count + 1):
                position = count - step if is_reversed else step
                if position == count // 2:
                    term = apply_to_hub(data, shift, state, model, key, workspace.scratch)
                else:
                    index = position - (position > count // 2)
                    upcoming = _get_neighbor(
                        max(index - 1, 0) if is_reversed else min(index + 1, count - 1), neighborhood, data
                    )
                    if not upcoming.is_fixed:
                        prefetch_neighbors(upcoming.node, data, state)
                    term = apply_to_neighbor(
                        data, shift, _get_neighbor(index, neighborhood, data), state, model, key, workspace
                    )
                # After an impossible step, the lane's state is invalid until it is restored.
                log_ratio = where((log_ratio > LOG_ZERO / 2) & (term > LOG_ZERO / 2), log_ratio + term, LOG_ZERO)
            is_accepted = log(uniform(key, _ACCEPT_STREAM)) < log_ratio
            _restore_rejected(shift, count, is_accepted, data, state, model.rates, key, neighborhood, workspace)


@device_function
def _save_neighbors(hub: int, data: ModelData, state: State, neighborhood: _Neighborhood) -> int:
    """Fill in `neighborhood` for `hub`, and return the number of its distinct out-neighbors."""
    edges = data.outgoing
    count = 0
    for edge in range(edges.offsets[hub], edges.offsets[hub + 1]):
        if count == 0 or edges.neighbor[edge] != edges.neighbor[neighborhood.edge_offsets[count - 1]]:
            neighborhood.edge_offsets[count] = edge
            set_event_times(count, neighborhood.saved, get_event_times(edges.neighbor[edge], state))
            count += 1
    neighborhood.edge_offsets[count] = edges.offsets[hub + 1]
    return count


@device_function
def _get_neighbor(index: int, neighborhood: _Neighborhood, data: ModelData) -> Neighbor:
    start_edge = neighborhood.edge_offsets[index]
    node = np.int64(data.outgoing.neighbor[start_edge])
    return Neighbor(node, start_edge, neighborhood.edge_offsets[index + 1], neighborhood.is_fixed[node])


@device_function
def _propose_times(hub: int, data: ModelData, old: History, keeps_period: bool, key: Lanes) -> tuple[History, Lanes]:
    """Return times one step earlier or later, uniformly among those allowed, and the log Hastings ratio."""
    earliest, latest = data.bounds
    is_start_censored = get_infectious_bound(earliest, hub) < get_infectious_bound(latest, hub)
    is_recovery_censored = earliest.recovery[hub] < latest.recovery[hub]
    draw = uniform(key, _EVENTS_STREAM)
    start_step = where(
        (draw < _MAX_INFECTION_DRAW) | (keeps_period or not is_recovery_censored), 1.0 * is_start_censored, 0.0
    )
    recovery_step = where(
        (draw > _MIN_RECOVERY_DRAW) | (keeps_period or not is_start_censored), 1.0 * is_recovery_censored, 0.0
    )
    offsets = build_times(
        old, start_step * (earliest.infection[hub] < latest.infection[hub]), recovery_step, start_step
    )
    allows_earlier = _is_allowed(hub, data, _add_offsets(old, offsets, -1.0))
    allows_later = _is_allowed(hub, data, _add_offsets(old, offsets, 1.0))
    option_count = allows_earlier + allows_later
    sign = where(uniform(key, _DIRECTION_STREAM) * option_count < allows_earlier, -1.0, allows_later)
    reverse_option_count = 1.0 + _is_allowed(hub, data, _add_offsets(old, offsets, 2.0 * sign))
    return _add_offsets(old, offsets, sign), where(sign == 0, 0.0, log(option_count / reverse_option_count))


@device_function
def _add_offsets(times: History, offsets: History, scale: Lanes) -> History:
    infectious_start = get_infectious_start(times) + scale * get_infectious_start(offsets)
    return build_times(
        times, times.infection + scale * offsets.infection, times.recovery + scale * offsets.recovery, infectious_start
    )


@device_function
def _is_allowed(hub: int, data: ModelData, times: History) -> Lanes:
    """Return 1 where `times` are in order and within the hub's bounds, and else 0. A source is infectious at once."""
    earliest, latest = data.bounds
    infection = times.infection
    start = get_infectious_start(times)
    is_allowed = (infection >= earliest.infection[hub]) & (infection <= latest.infection[hub])
    is_allowed &= (start >= get_infectious_bound(earliest, hub)) & (start <= get_infectious_bound(latest, hub))
    is_allowed &= (times.recovery >= earliest.recovery[hub]) & (times.recovery <= latest.recovery[hub])
    is_allowed &= (infection <= start) & (start <= times.recovery)
    return where(is_allowed & ((infection > 0) | (start == 0) | (latest.infection[hub] == 0)), 1.0, 0.0)


@device_function
def _restore_rejected(
    shift: Shift,
    neighbor_count: int,
    is_accepted: Lanes,
    data: ModelData,
    state: State,
    rates: Rates,
    key: Lanes,
    neighborhood: _Neighborhood,
    workspace: NodeWorkspace,
) -> None:
    """Return the hub and its neighbors to their saved times in the lanes that rejected the shift."""
    undo = Shift(shift.hub, shift.new, select_times(is_accepted, shift.new, shift.old))
    reset_times(data, undo.hub, undo.new, state)
    for index in range(neighbor_count):
        neighbor = _get_neighbor(index, neighborhood, data)
        if neighbor.node < data.sink:
            times = select_times(
                is_accepted, get_event_times(neighbor.node, state), get_event_times(index, neighborhood.saved)
            )
            restore_neighbor(data, undo, neighbor, times, state, rates, key, workspace)
    if is_heterogeneous(data):
        for index in range(neighbor_count + 1):
            node = _get_neighbor(index, neighborhood, data).node if index < neighbor_count else undo.hub
            if node < data.sink:
                resample_cause(data, node, state, rates, derive_key(key, _CAUSE_STREAM))
    else:
        recompute_pressure(undo.hub, data, state)
