"""A node's terms of the likelihood of transmission: its own infection, and the escapes of its contacts from it.

The cause of an infection and its time within the step are sampled here. Given those, the likelihood of each rate is
`rate ** events * exp(-rate * exposure)`, which is conjugate with or without weights. The log-probability that is
returned has both marginalized.
"""

import numpy as np

from hermes_pl.backends.compiler.jit import device_function
from hermes_pl.backends.compiler.lanes import (
    Lanes,
    add,
    hazard_to_probability,
    load,
    log,
    maximum,
    minimum,
    reduce_max,
    scatter_add,
    where,
)
from hermes_pl.backends.compiler.rng import uniform
from hermes_pl.data.model_data import ModelData
from hermes_pl.model.groups import get_group_time_at_risk, get_memberships
from hermes_pl.model.parameters import BACKGROUND_RATE, INFECTION_RATE
from hermes_pl.model.pressure import compute_infection_hazard, recompute_pressure
from hermes_pl.model.progression import count_infectious_steps, get_infectious_range, is_infectious
from hermes_pl.model.state import (
    AT_RISK_UNTIL,
    BACKGROUND_PRESSURE,
    CAUSE_GROUP,
    INFECTIVITY,
    INFECTOR,
    REPORTED_TREND,
    State,
    get_event_times,
    get_infection_step,
    get_node_field,
    is_heterogeneous,
    set_node_field,
)
from hermes_pl.model.statistics import (
    EVENT_COUNTS,
    EXPOSURES,
    LOG_PROBABILITY,
    get_layer_counts_offset,
    get_layer_exposures_offset,
    get_step_counts_offset,
)
from hermes_pl.model.transmission import (
    Rates,
    compute_contact_hazard,
    compute_total_hazard,
    get_active_pressure,
    get_background_hazard,
    get_group_layer,
    get_time_at_risk,
    get_trend,
    sample_within_step_time,
    scale_pressure,
)


@device_function
def add_transmission_statistics(
    data: ModelData,
    node: int,
    edges: range,
    state: State,
    rates: Rates,
    start_step: int,
    stop_step: int,
    key: Lanes,
    statistics: np.ndarray,
) -> Lanes:
    """Add the node's terms for the steps `[start_step, stop_step)` to `statistics`, and return their log-probability.

    Under homogeneous transmission only the escapes along the outgoing `edges` count, and `add_escape_statistics` must
    add those of any others.
    """
    infection = load(state.times.infection, node)
    is_infected = (infection > start_step) & (infection <= stop_step)
    multiplicity = data.known_susceptible_count if node == data.sink else 1
    if is_heterogeneous(data):
        recompute_pressure(node, data, state)
        hazard = compute_infection_hazard(data, node, state, rates)
        layer = _sample_infector(node, is_infected, data, state, uniform(key, node))
        is_contact = where(layer < 0, 0.0, 1.0)
        add(statistics, EVENT_COUNTS + BACKGROUND_RATE, where(is_infected & (layer < 0), 1.0, 0.0))
        scatter_add(statistics, get_layer_counts_offset(data) + maximum(layer, 0.0), is_contact)
        scatter_add(statistics, get_step_counts_offset(data) + get_infection_step(node, state), is_contact)

        at_risk_until = get_node_field(node, AT_RISK_UNTIL, state)
        time_at_risk = maximum(minimum(at_risk_until, stop_step) - start_step, 0.0) * multiplicity
        # The second term cancels the escapes within the step of infection, which the infectors' terms include.
        log_infection = log(hazard_to_probability(hazard)) + (at_risk_until - infection + 1.0) * hazard
        if data.transmission.is_open:
            log_infection = log(hazard)
            for t in range(start_step, stop_step):
                time_at_risk += data.transmission.reporting_probability[t] * multiplicity
        add(statistics, EXPOSURES + BACKGROUND_RATE, time_at_risk)
        unit_hazard = compute_expected_infections(node, data, state, start_step, stop_step, statistics)
        exerted_hazard = compute_contact_hazard(1.0, get_node_field(node, INFECTIVITY, state), unit_hazard, 1.0)
    else:
        contact_time = _sum_contact_time_at_risk(data, node, edges, state, start_step, stop_step)
        time_at_risk = maximum(minimum(infection - 1.0, stop_step) - start_step, 0.0) * multiplicity
        pressure = load(state.pressure, node)
        hazard = compute_total_hazard(rates, pressure)
        probability = hazard_to_probability(hazard)
        within_step_time = where(is_infected, sample_within_step_time(hazard, probability, uniform(key, 2 * node)), 0.0)
        cause_point = uniform(key, 2 * node + 1) * hazard
        is_contact = where(is_infected & (cause_point > get_background_hazard(rates)), 1.0, 0.0)
        is_background = where(is_infected & (cause_point <= get_background_hazard(rates)), 1.0, 0.0)
        add(statistics, EVENT_COUNTS + INFECTION_RATE, is_contact)
        add(statistics, EXPOSURES + INFECTION_RATE, contact_time + pressure * within_step_time)
        add(statistics, EVENT_COUNTS + BACKGROUND_RATE, is_background)
        add(statistics, EXPOSURES + BACKGROUND_RATE, time_at_risk + within_step_time)
        log_infection = log(probability)
        exerted_hazard = scale_pressure(rates, contact_time)
    return where(is_infected, log_infection, 0.0) - exerted_hazard - get_background_hazard(rates) * time_at_risk


@device_function
def add_escape_statistics(
    data: ModelData,
    node: int,
    edges: range,
    state: State,
    rates: Rates,
    start_step: int,
    stop_step: int,
    statistics: np.ndarray,
) -> None:
    """Add the escapes along the node's outgoing `edges`, and their log-probability, under homogeneous transmission."""
    contact_time = _sum_contact_time_at_risk(data, node, edges, state, start_step, stop_step)
    add(statistics, EXPOSURES + INFECTION_RATE, contact_time)
    add(statistics, LOG_PROBABILITY, 0.0 - scale_pressure(rates, contact_time))


@device_function
def _sum_contact_time_at_risk(
    data: ModelData, node: int, edges: range, state: State, start_step: int, stop_step: int
) -> Lanes:
    """Return the sum over `edges` of the weight times the steps in which the node was infectious and did not infect."""
    times = get_event_times(node, state)
    outgoing = data.outgoing
    contact_time = 0.0
    for edge in edges:
        target_step = load(state.times.infection, outgoing.neighbor[edge]) - 1.0
        edge_stop_step = minimum(target_step, min(stop_step, outgoing.stop_step[edge]))
        step_count = count_infectious_steps(times, max(start_step, outgoing.start_step[edge]), edge_stop_step)
        contact_time += outgoing.weight[edge] * step_count
    return contact_time


@device_function
def compute_expected_infections(
    node: int, data: ModelData, state: State, start_step: int, stop_step: int, statistics: np.ndarray | None
) -> Lanes:
    """Return the cumulative hazard that the node exerted in `[start_step, stop_step)`, per unit of its infectivity.

    If `statistics` is given, also add the exposure of each layer and step to it.
    """
    times = get_event_times(node, state)
    edges = data.outgoing
    infectivity = get_node_field(node, INFECTIVITY, state)
    steps = get_infectious_range(times, start_step, stop_step)
    total = infectivity * 0.0
    if steps.start >= steps.stop:
        return total
    for edge in range(edges.offsets[node], edges.offsets[node + 1]):
        target = edges.neighbor[edge]
        at_risk_until = get_node_field(target, AT_RISK_UNTIL, state)
        weight = edges.weight[edge]
        edge_stop_step = min(steps.stop, edges.stop_step[edge], reduce_max(at_risk_until) + 1)
        for t in range(max(steps.start, edges.start_step[edge]), edge_stop_step):
            contact_time = where(
                is_infectious(times, t), get_time_at_risk(data, target, t, at_risk_until) * weight, 0.0
            )
            total += _add_exposure(contact_time, infectivity, edges.layer[edge], t, data, state, statistics)
    for membership in get_memberships(node, data):
        weight = data.transmission.memberships.weight[membership]
        for t in steps:
            contact_time = where(
                is_infectious(times, t), get_group_time_at_risk(membership, t, data, state) * weight, 0.0
            )
            total += _add_exposure(
                contact_time, infectivity, get_group_layer(membership, data), t, data, state, statistics
            )
    return total


@device_function
def _add_exposure(
    contact_time: Lanes,
    infectivity: Lanes,
    layer: int,
    step: int,
    data: ModelData,
    state: State,
    statistics: np.ndarray | None,
) -> Lanes:
    """Add a weighted `contact_time` to `statistics`, if given, and return its hazard per unit of infectivity."""
    if statistics is not None:
        exposure = compute_contact_hazard(1.0, infectivity, contact_time, 1.0)
        add(statistics, get_layer_exposures_offset(data, layer) + step, exposure)
    rate = load(state.transmission.layer_rates, layer)
    return compute_contact_hazard(rate, 1.0, contact_time, get_trend(step, REPORTED_TREND, state))


@device_function
def _sample_infector(node: int, is_infected: Lanes, data: ModelData, state: State, quantile: Lanes) -> Lanes:
    """Sample the node's `INFECTOR` given its `CAUSE_GROUP`, and return the layer that infected it, or -1."""
    edges = data.incoming
    step = load(state.times.infection, node) - 1.0
    cumulative_pressure = get_node_field(node, BACKGROUND_PRESSURE, state)
    point = quantile * (cumulative_pressure + load(state.pressure, node))
    layer = infector = step * 0.0 - 1.0
    for edge in range(edges.offsets[node], edges.offsets[node + 1]):
        pressure = get_active_pressure(data, state, edge, step)
        is_selected = (cumulative_pressure <= point) & (pressure > 0) & is_infected
        layer = where(is_selected, edges.layer[edge], layer)
        infector = where(is_selected, edges.neighbor[edge], infector)
        cumulative_pressure += pressure
    cause_group = get_node_field(node, CAUSE_GROUP, state)
    for membership in get_memberships(node, data):
        is_selected = (cause_group == data.transmission.memberships.group[membership]) & is_infected
        layer = where(is_selected, get_group_layer(membership, data), layer)
    set_node_field(node, INFECTOR, state, infector)
    return layer
