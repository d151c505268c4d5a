"""How a node's neighbors and groups enter its full conditional, and how a change of its times reaches them.

`log_ratio[t]` is the change in log P if the node is infectious in step `t`. Each susceptible contact contributes minus
the hazard of their edge, and a contact infected in that step the logarithm of the factor by which the node raises the
probability of that infection.
"""

import numpy as np

from hermes_pl.backends.compiler.jit import device_function
from hermes_pl.backends.compiler.lanes import (
    MIN_DENOMINATOR,
    Index,
    Lanes,
    add,
    hazard_to_probability,
    load,
    log,
    log1p,
    maximum,
    minimum,
    reduce_max,
    store,
    where,
)
from hermes_pl.backends.compiler.rng import derive_key, get_stream_id
from hermes_pl.backends.compiler.specialization import is_present
from hermes_pl.backends.workspace import NodeWorkspace, ThreadGroup, get_edge_range, is_hub, is_leader
from hermes_pl.data import History
from hermes_pl.data.model_data import ModelData
from hermes_pl.mcmc.updates.time_range import TimeRange
from hermes_pl.model.augmentation import add_exerted_hazards, sample_cause
from hermes_pl.model.density import Model
from hermes_pl.model.groups import (
    FLOAT32_ROUNDOFF,
    add_infectious_member,
    add_susceptible_member,
    get_group_row,
    get_infectious_weight,
    get_memberships,
)
from hermes_pl.model.observation import add_test_log_ratios
from hermes_pl.model.pressure import update_target_pressure
from hermes_pl.model.progression import get_infectious_range, get_log_survival, is_infectious
from hermes_pl.model.state import (
    BACKGROUND_PRESSURE,
    INFECTION_COUNT,
    INFECTOR_COUNT,
    State,
    get_event_times,
    get_node_field,
    is_heterogeneous,
    prefetch_node,
)
from hermes_pl.model.transmission import (
    MIN_BACKGROUND_HAZARD,
    Rates,
    apply_target_factor,
    compute_total_hazard,
    get_edge_pressure,
    get_group_pressure,
    get_node_rates,
    get_target_factor,
    get_weighted_infectivity,
    is_active,
    scale_pressure,
)

_PREFETCH_DISTANCE = 12  # In edges. The processor would drop a whole node's worth of requests at once.
_MAX_PRESSURE_RATIO = 1e30

RequiredSteps = tuple[Lanes, Lanes]
"""The steps `[start, stop)` that a node's infectious period must cover, as it is somebody's only possible infector."""


@device_function
def remove_node_contribution(
    data: ModelData, node: int, state: State, model: Model, time_range: TimeRange, workspace: NodeWorkspace
) -> RequiredSteps:
    """Fill in `workspace.scratch.log_ratio` for `time_range`, and return the required steps.

    Under heterogeneous transmission this takes the node out of its groups' totals. `resample_cause` and
    `add_node_contribution` must follow.
    """
    log_ratio = workspace.scratch.log_ratio
    if is_heterogeneous(data):
        clear_cause(data, node, state)
        if time_range.low < time_range.high:
            add_infectious_member(node, -1.0, data, state)
            initialize_log_ratios(node, data, model, time_range, log_ratio)
            add_exerted_hazards(node, -1.0, time_range.low, time_range.high, data, state, log_ratio)
            _add_edge_infection_log_ratios(node, data, state, time_range, log_ratio)
            add_group_infection_log_ratios(node, data, state, time_range, log_ratio)
        zero = load(state.times.infection, node) * 0.0
        return zero + data.end + 1, zero  # The background is never exactly 0, so no step is required.
    if is_leader(workspace.group):
        initialize_log_ratios(node, data, model, time_range, log_ratio)
    else:
        for t in range(time_range.low, time_range.high):
            store(log_ratio, t, 0.0)
    return _add_homogeneous_log_ratios(node, data, state, model, time_range, workspace)


@device_function
def add_node_contribution(
    data: ModelData, node: int, state: State, time_range: TimeRange, old_times: History, workspace: NodeWorkspace
) -> None:
    """Apply the change from `old_times` to the node's current times to its groups and to its neighbors' pressure."""
    if is_heterogeneous(data):
        if time_range.low >= time_range.high:  # The range is empty, so the node was not removed.
            return
        add_infectious_member(node, 1.0, data, state)
    update_neighbor_pressure(node, data, state, old_times, workspace)


@device_function
def update_neighbor_pressure(
    node: int, data: ModelData, state: State, old_times: History, workspace: NodeWorkspace
) -> None:
    """Update the pressure on the node's out-neighbors. That on a GPU's hubs is recomputed after the phase instead."""
    new_times = get_event_times(node, state)
    for edge in get_edge_range(data.outgoing, node, workspace.group):
        neighbor = data.outgoing.neighbor[edge]
        if neighbor != data.sink and not is_hub(workspace.hub_infectors, neighbor):
            update_target_pressure(data, state, node, edge, old_times, new_times)


@device_function
def clear_cause(data: ModelData, node: int, state: State) -> None:
    """Remove the node's time at risk and its infection from its groups' totals. `resample_cause` must follow."""
    if is_heterogeneous(data):
        add_susceptible_member(node, -1.0, data, state)


_CAUSE_STREAM = get_stream_id("cause")


@device_function
def resample_cause(data: ModelData, node: int, state: State, rates: Rates, key: Lanes) -> None:
    """Under heterogeneous transmission, sample the cause of the node's infection and add it to its groups' totals."""
    if is_heterogeneous(data):
        sample_cause(data, node, state, rates, derive_key(key, _CAUSE_STREAM))
        add_susceptible_member(node, 1.0, data, state)


@device_function
def initialize_log_ratios(
    node: int, data: ModelData, model: Model, time_range: TimeRange, log_ratio: np.ndarray
) -> None:
    """Set `log_ratio` to the node's own terms: not recovering, and its tests."""
    for t in range(time_range.low, time_range.high):
        store(log_ratio, t, get_log_survival(model.recovery, t))
    add_test_log_ratios(data, node, time_range.low, time_range.high, log_ratio)


@device_function
def _add_homogeneous_log_ratios(
    node: int, data: ModelData, state: State, model: Model, time_range: TimeRange, workspace: NodeWorkspace
) -> RequiredSteps:
    """Add the terms of this thread's out-neighbors.

    If the node alone would infect a neighbor with probability p, and the other causes with q, then the factor is
    (1 - (1 - p)(1 - q)) / q = 1 + p (1 - q) / q. Where q is 0 the step is required instead. For a hub with a sampled
    infector, the node only escapes infecting it until the sampled time, and is required if it is that infector.
    """
    times = get_event_times(node, state)
    edges = data.outgoing
    zero = times.infection * 0.0
    required_start = zero + time_range.high
    required_stop = zero
    for edge in get_edge_range(edges, node, workspace.group):
        neighbor = edges.neighbor[edge]
        prefetch_node(edges.neighbor[min(edge + _PREFETCH_DISTANCE, len(edges.neighbor) - 1)], state)
        start_step = max(time_range.low, edges.start_step[edge])
        stop_step = min(time_range.high, edges.stop_step[edge], data.bounds.latest.infection[neighbor])
        if start_step >= stop_step:
            continue
        rates = get_node_rates(model.rates, neighbor)
        pressure = get_edge_pressure(data, state, edges, edge, node)
        hazard = scale_pressure(rates, pressure)
        infection_step = load(state.times.infection, neighbor) - 1.0
        log_factor = zero
        if data.bounds.earliest.infection[neighbor] <= stop_step:
            other_pressure = load(state.pressure, neighbor) - where(is_infectious(times, infection_step), pressure, 0.0)
            q = hazard_to_probability(compute_total_hazard(rates, maximum(other_pressure, 0.0)))
            # The compiler hoists the first case out of the loop.
            p = hazard_to_probability(scale_pressure(rates, 1.0)) if pressure == 1 else hazard_to_probability(hazard)
            log_factor = where(q > 0, log(1.0 + p * (1.0 - q) / maximum(q, MIN_DENOMINATOR)), 0.0)
            is_required = q <= 0
            if is_present(workspace.hub_infectors):
                hub_index = workspace.hub_infectors.hub_index[neighbor]
                if hub_index >= 0:
                    log_factor = -hazard * workspace.hub_infectors.within_step_time[hub_index]
                    is_required = workspace.hub_infectors.infector[hub_index] == node
            is_required = is_required & (infection_step >= start_step) & (infection_step < stop_step)
            required_start = where(is_required, minimum(required_start, infection_step), required_start)
            required_stop = where(is_required, maximum(required_stop, infection_step + 1.0), required_stop)
        steps_to_infection = infection_step - start_step
        for t in range(start_step, stop_step):
            term = where(steps_to_infection > 0, 0.0 - hazard, where(steps_to_infection == 0, log_factor, 0.0))
            add(workspace.scratch.log_ratio, t, term)
            steps_to_infection -= 1.0
    return required_start, required_stop


@device_function
def _add_edge_infection_log_ratios(
    node: int, data: ModelData, state: State, time_range: TimeRange, log_ratio: np.ndarray
) -> None:
    """Add log(1 + the node's pressure / that of the other causes) for each out-neighbor, in the step of its infection.

    A pair can have an edge in each layer, and those are summed first.
    """
    times = get_event_times(node, state)
    edges = data.outgoing
    stop_edge = edges.offsets[node + 1]
    pair_pressure = pair_edge_count = zero = times.infection * 0.0
    for edge in range(edges.offsets[node], stop_edge):
        neighbor = edges.neighbor[edge]
        earliest = np.int64(data.bounds.earliest.infection[neighbor])
        latest = data.bounds.latest.infection[neighbor]
        if time_range.low >= min(time_range.high, latest) or earliest > min(time_range.high, data.end):
            continue
        step = load(state.times.infection, neighbor) - 1.0
        is_active_edge = is_active(edges, edge, step)
        pair_pressure = pair_pressure + where(is_active_edge, get_edge_pressure(data, state, edges, edge, node), 0.0)
        pair_edge_count = pair_edge_count + where(is_active_edge, 1.0, 0.0)
        if edge + 1 < stop_edge and edges.neighbor[edge + 1] == neighbor:
            continue
        is_included = where(is_infectious(times, step), 1.0, 0.0)  # Whether the cached pressure includes the pair's.
        has_other_infectors = get_node_field(neighbor, INFECTOR_COUNT, state) > is_included * pair_edge_count
        difference = load(state.pressure, neighbor) - is_included * pair_pressure
        other_pressure = where(
            has_other_infectors, maximum(difference, FLOAT32_ROUNDOFF * is_included * pair_pressure), 0.0
        )
        other_pressure = other_pressure + get_node_field(neighbor, BACKGROUND_PRESSURE, state)
        log_factor = log1p(minimum(pair_pressure / other_pressure, _MAX_PRESSURE_RATIO))
        for t in range(max(time_range.low, earliest - 1), min(time_range.high, latest)):
            add(log_ratio, t, where(step == t, log_factor, 0.0))
        pair_pressure = pair_edge_count = zero


@device_function
def add_group_infection_log_ratios(
    node: int, data: ModelData, state: State, time_range: TimeRange, log_ratio: np.ndarray
) -> None:
    """Add log(1 + the node's weight / the other members') for each infection that one of its groups caused.

    The groups' totals must not include the node.
    """
    for membership in get_memberships(node, data):
        weight = get_weighted_infectivity(node, membership, data, state)
        for t in range(time_range.low, min(time_range.high, data.end)):
            infection_count = load(state.transmission.by_group, get_group_row(membership, t, INFECTION_COUNT, data))
            if reduce_max(infection_count):
                other_weight = maximum(get_infectious_weight(membership, t, data, state), MIN_BACKGROUND_HAZARD)
                add(log_ratio, t, infection_count * log1p(weight / other_weight))


@device_function
def compute_pressure_by_time(
    data: ModelData, node: int, state: State, time_range: TimeRange, group: ThreadGroup, pressure: np.ndarray
) -> None:
    """For each possible infection time `t`, set `pressure[t]` to the node's hazard from contacts in step `t - 1`."""
    edges = data.incoming
    if is_heterogeneous(data):  # With a latent period, `time_range` is of becoming infectious.
        earliest = np.int64(data.bounds.earliest.infection[node])
        latest = np.int64(data.bounds.latest.infection[node])
        if earliest == latest:
            return
        start_step: Index = max(earliest - 1, 0)
        stop_step: Index = min(latest, data.end)
        for t in range(earliest, latest + 1):
            store(pressure, t, 0.0)
        for edge in range(edges.offsets[node], edges.offsets[node + 1]):
            times = get_event_times(edges.neighbor[edge], state)
            edge_pressure = get_edge_pressure(data, state, edges, edge, edges.neighbor[edge])
            for t in get_infectious_range(
                times, max(start_step, edges.start_step[edge]), min(stop_step, edges.stop_step[edge])
            ):
                add(pressure, t + 1, where(is_infectious(times, t), edge_pressure, 0.0))
        for membership in get_memberships(node, data):
            for t in range(start_step, stop_step):
                add(
                    pressure,
                    t + 1,
                    get_group_pressure(membership, get_infectious_weight(membership, t, data, state), data, state),
                )
        for t in range(start_step, stop_step):
            store(pressure, t + 1, apply_target_factor(load(pressure, t + 1), get_target_factor(data, state, node, t)))
    else:
        for t in range(time_range.low, time_range.last_infection + 1):
            store(pressure, t, 0.0)
        if time_range.low == time_range.last_infection:
            return
        for edge in get_edge_range(edges, node, group):
            neighbor = edges.neighbor[edge]
            times = get_event_times(neighbor, state)
            edge_pressure = get_edge_pressure(data, state, edges, edge, neighbor)
            first_time = max(time_range.low, max(edges.start_step[edge], data.bounds.earliest.infection[neighbor]) + 1)
            step = times.infection * 0.0 + (first_time - 1)
            for t in range(first_time, min(time_range.last_infection, edges.stop_step[edge]) + 1):
                add(pressure, t, where(is_infectious(times, step), edge_pressure, 0.0))
                step += 1.0


@device_function
def prefetch_neighbors(node: int, data: ModelData, state: State) -> None:
    for edge in range(data.outgoing.offsets[node], data.outgoing.offsets[node + 1]):
        prefetch_node(data.outgoing.neighbor[edge], state)
