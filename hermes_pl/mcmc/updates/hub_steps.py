"""The steps of a hub shift, which proposes new event times for a node of high degree and resamples its neighbors.

The posterior has a factor for each node. `apply_to_hub` and `apply_to_neighbor` each switch one factor from the hub's
old times to its new ones, and return the log-ratio. Between steps, `state.times` has the hub's old times until
`apply_to_hub` has run. A neighbor's cached pressure uses the old times until `apply_to_neighbor` has run for it.
"""

from typing import NamedTuple

from hermes_pl.backends.compiler.jit import device_function
from hermes_pl.backends.compiler.lanes import Index, Lanes, gather, load, minimum, where
from hermes_pl.backends.compiler.structures import ABSENT
from hermes_pl.backends.workspace import NodeWorkspace, Scratch
from hermes_pl.data import History
from hermes_pl.data.model_data import ModelData
from hermes_pl.mcmc.updates.conditional import compute_full_conditional, sample_event_times
from hermes_pl.mcmc.updates.neighbors import (
    add_group_infection_log_ratios,
    add_node_contribution,
    clear_cause,
    compute_pressure_by_time,
    initialize_log_ratios,
    remove_node_contribution,
    resample_cause,
    update_neighbor_pressure,
)
from hermes_pl.mcmc.updates.semi_markov import compute_infection_log_weights
from hermes_pl.mcmc.updates.time_range import TimeRange, get_time_range, get_truncated_range
from hermes_pl.model.augmentation import add_group_hazards, can_be_at_risk
from hermes_pl.model.density import Model
from hermes_pl.model.durations import compute_duration_log_prob
from hermes_pl.model.groups import add_infectious_member
from hermes_pl.model.observation import gather_log_time_weight
from hermes_pl.model.pressure import compute_infection_log_prob, recompute_pressure, update_target_pressure
from hermes_pl.model.progression import RECOVERY, count_infectious_steps, is_infectious
from hermes_pl.model.state import State, get_event_times, is_heterogeneous, set_event_times
from hermes_pl.model.transmission import (
    Rates,
    apply_target_factor,
    get_edge_pressure,
    get_target_factor,
    scale_pressure,
)


class Shift(NamedTuple):
    """A hub, with its current and its proposed event times."""

    hub: int
    old: History
    new: History


class Neighbor(NamedTuple):
    """An out-neighbor of the hub, with the hub's edges `start_edge:stop_edge` to it."""

    node: Index
    start_edge: int
    stop_edge: int
    is_fixed: bool  # Whether it keeps its times.


@device_function
def apply_to_hub(data: ModelData, shift: Shift, state: State, model: Model, key: Lanes, scratch: Scratch) -> Lanes:
    """Apply the shift to the hub's own infection, progression, observations and groups."""
    hub = shift.hub
    time_range = get_time_range(hub, data)
    initialize_log_ratios(hub, data, model, time_range, scratch.log_ratio)
    if is_heterogeneous(data):
        clear_cause(data, hub, state)
        add_infectious_member(hub, -1.0, data, state)
        add_group_hazards(hub, -1.0, time_range.low, time_range.high, data, state, scratch.log_ratio)
        add_group_infection_log_ratios(hub, data, state, time_range, scratch.log_ratio)
    compute_pressure_by_time(data, hub, state, time_range, ABSENT, scratch.pressure)
    compute_infection_log_weights(hub, data, model, scratch)
    set_event_times(hub, state, shift.new)
    if is_heterogeneous(data):
        add_infectious_member(hub, 1.0, data, state)
        resample_cause(data, hub, state, model.rates, key)
    else:
        recompute_pressure(hub, data, state)
    old_log_prob = _compute_hub_log_prob(hub, data, state, model, time_range, shift.old, scratch)
    return _compute_hub_log_prob(hub, data, state, model, time_range, shift.new, scratch) - old_log_prob


@device_function
def _compute_hub_log_prob(
    hub: int, data: ModelData, state: State, model: Model, time_range: TimeRange, times: History, scratch: Scratch
) -> Lanes:
    """Return the logarithm of the hub's own factor at `times`, up to a constant, from the rows of `scratch`."""
    log_prob = gather(scratch.log_weight, times.infection) + gather_log_time_weight(data, RECOVERY, hub, times.recovery)
    log_prob += where(times.recovery <= data.end, model.recovery.log_recover, 0.0)
    if len(state.durations):
        log_prob += compute_duration_log_prob(times, data, state, data.end)
    for t in range(time_range.low, time_range.high):
        log_prob += where(is_infectious(times, t), load(scratch.log_ratio, t), 0.0)
    return log_prob


@device_function
def apply_to_neighbor(
    data: ModelData, shift: Shift, neighbor: Neighbor, state: State, model: Model, key: Lanes, workspace: NodeWorkspace
) -> Lanes:
    """Apply the shift to one neighbor. Unless it is fixed, resample it, and use the ratio of its normalizers."""
    node = neighbor.node
    scratch = workspace.scratch
    hub_times = get_event_times(shift.hub, state)
    times = get_event_times(node, state)
    if neighbor.is_fixed:
        log_ratio = _compute_escape_log_ratio(data, shift, neighbor, state, model.rates, times.infection - 1.0)
        if node < data.sink:
            log_ratio -= compute_infection_log_prob(data, node, state, model.rates)
            _update_fixed_neighbor(data, shift, neighbor, state, model.rates, key)
            log_ratio += compute_infection_log_prob(data, node, state, model.rates)
    else:
        time_range = get_truncated_range(node, data, state)
        # A normalizer is divided by the probability of escaping throughout the bounds, so that factor is added here.
        stop_step = times.infection * 0.0 + data.bounds.latest.infection[node]
        log_ratio = _compute_escape_log_ratio(data, shift, neighbor, state, model.rates, stop_step)
        required = remove_node_contribution(data, node, state, model, time_range, workspace)
        for sign in (-1.0, 1.0):
            set_event_times(shift.hub, state, shift.old if sign < 0 else shift.new)
            compute_pressure_by_time(data, node, state, time_range, workspace.group, scratch.pressure)
            log_ratio += sign * compute_full_conditional(node, data, state, model, time_range, required, scratch)
        sample_event_times(node, data, state, time_range, key, False, scratch)
        resample_cause(data, node, state, model.rates, key)
        set_event_times(shift.hub, state, hub_times)
        add_node_contribution(data, node, state, time_range, times, workspace)
    set_event_times(shift.hub, state, hub_times)
    return log_ratio


@device_function
def _count_added_steps(shift: Shift, start_step: Lanes, stop_step: Lanes) -> Lanes:
    """Return the change in the number of the hub's infectious steps within `[start_step, stop_step)`."""
    return count_infectious_steps(shift.new, start_step, stop_step) - count_infectious_steps(
        shift.old, start_step, stop_step
    )


@device_function
def _compute_escape_log_ratio(
    data: ModelData, shift: Shift, neighbor: Neighbor, state: State, rates: Rates, stop_step: Lanes
) -> Lanes:
    """Return the change in the log-probability that the neighbor escapes the hub in the steps before `stop_step`."""
    edges = data.outgoing
    log_ratio = stop_step * 0.0
    for edge in range(neighbor.start_edge, neighbor.stop_edge):
        pressure = get_edge_pressure(data, state, edges, edge, shift.hub)
        if not is_heterogeneous(data):
            added_steps = _count_added_steps(shift, edges.start_step[edge], minimum(stop_step, edges.stop_step[edge]))
            log_ratio -= scale_pressure(rates, pressure) * added_steps
        elif can_be_at_risk(neighbor.node, data):
            for t in range(edges.start_step[edge], edges.stop_step[edge]):
                factor = get_target_factor(data, state, neighbor.node, t) * data.transmission.reporting_probability[t]
                log_ratio -= apply_target_factor(pressure, factor) * _count_added_steps(
                    shift, t, minimum(stop_step, t + 1)
                )
    return log_ratio


@device_function
def _update_fixed_neighbor(
    data: ModelData, shift: Shift, neighbor: Neighbor, state: State, rates: Rates, key: Lanes
) -> None:
    """Update the cached pressure on a neighbor that keeps its times, for the hub's times `shift.new`.

    Under heterogeneous transmission this also resamples the cause of the neighbor's infection, and leaves `shift.new`
    in `state.times`, which the caller must restore.
    """
    if is_heterogeneous(data):
        set_event_times(shift.hub, state, shift.new)
        clear_cause(data, neighbor.node, state)
        resample_cause(data, neighbor.node, state, rates, key)
    else:
        for edge in range(neighbor.start_edge, neighbor.stop_edge):
            update_target_pressure(data, state, shift.hub, edge, shift.old, shift.new)


@device_function
def reset_times(data: ModelData, node: int, times: History, state: State) -> None:
    """Store the node's times, and update its groups' totals. `resample_cause` must follow."""
    if is_heterogeneous(data):
        clear_cause(data, node, state)
        add_infectious_member(node, -1.0, data, state)
    set_event_times(node, state, times)
    if is_heterogeneous(data):
        add_infectious_member(node, 1.0, data, state)


@device_function
def restore_neighbor(
    data: ModelData,
    undo: Shift,
    neighbor: Neighbor,
    times: History,
    state: State,
    rates: Rates,
    key: Lanes,
    workspace: NodeWorkspace,
) -> None:
    """Give the neighbor `times`, after the hub was reset to `undo.new`. Call `resample_cause` afterward."""
    if not is_heterogeneous(data):  # noqa: SIM102 (A static flag must be the whole condition.)
        if neighbor.is_fixed:
            _update_fixed_neighbor(data, undo, neighbor, state, rates, key)
            return
    current_times = get_event_times(neighbor.node, state)
    reset_times(data, neighbor.node, times, state)
    update_neighbor_pressure(neighbor.node, data, state, current_times, workspace)
    if not is_heterogeneous(data):
        recompute_pressure(neighbor.node, data, state)
