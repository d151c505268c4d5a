"""The data augmentation of heterogeneous transmission.

Each infection has a sampled time within its step, and a sampled cause: one of the node's groups, or else its edges and
the background together. Given those, the likelihood is that of a Poisson process, in which a group enters only through
its totals by step.

In an open population susceptibles are not depleted: the listed cases are never at risk, and the sink always is.
"""

import numpy as np

from hermes_pl.backends.compiler.jit import device_function
from hermes_pl.backends.compiler.lanes import Lanes, add, hazard_to_probability, load, where
from hermes_pl.backends.compiler.rng import derive_key, uniform
from hermes_pl.data.model_data import ModelData
from hermes_pl.model.groups import (
    add_infectious_member,
    add_susceptible_member,
    get_group_pressure_at_infection,
    get_group_time_at_risk,
    get_memberships,
    reset_group_totals,
)
from hermes_pl.model.pressure import recompute_pressure
from hermes_pl.model.state import (
    AT_RISK_UNTIL,
    BACKGROUND_PRESSURE,
    CAUSE_GROUP,
    REPORTED_TREND,
    State,
    get_node_field,
    is_heterogeneous,
    set_node_field,
)
from hermes_pl.model.transmission import (
    Rates,
    apply_target_factor,
    compute_total_hazard,
    get_background_hazard,
    get_edge_pressure,
    get_group_pressure,
    get_target_factor_at_infection,
    get_time_at_risk,
    get_trend,
    get_weighted_infectivity,
    sample_within_step_time,
)

_FINITE_INFINITY = 1e30


@device_function
def sample_cause(data: ModelData, node: int, state: State, rates: Rates, key: Lanes) -> None:
    """Recompute the node's pressure, and sample the cause of its infection and the time within the step.

    Each group in turn replaces the cause with its fraction of the hazard so far. The caller must add the result to the
    groups with `add_susceptible_member`.
    """
    recompute_pressure(node, data, state)
    infection = load(state.times.infection, node)
    target_factor = get_target_factor_at_infection(data, state, node)
    node_key = derive_key(key, node)
    hazard = compute_total_hazard(rates, apply_target_factor(load(state.pressure, node), target_factor))
    cause_group = infection * 0.0 - 1.0
    for membership in get_memberships(node, data):
        group_hazard = apply_target_factor(
            get_group_pressure_at_infection(node, membership, data, state), target_factor
        )
        hazard += group_hazard
        is_cause = uniform(node_key, membership + 1) * hazard < group_hazard
        cause_group = where(is_cause, data.transmission.memberships.group[membership], cause_group)
    is_infected = (infection > 0) & (infection <= data.end)
    within_step_time = sample_within_step_time(hazard, hazard_to_probability(hazard), uniform(node_key, 0))
    at_risk_until = infection - 1.0 + where(is_infected, within_step_time, 0.0)
    set_node_field(node, AT_RISK_UNTIL, state, at_risk_until * can_be_at_risk(node, data))
    set_node_field(node, CAUSE_GROUP, state, where(is_infected, cause_group, -1.0))
    background_pressure = get_background_hazard(rates) / target_factor
    set_node_field(node, BACKGROUND_PRESSURE, state, where(cause_group < 0, background_pressure, _FINITE_INFINITY))


@device_function
def can_be_at_risk(node: int, data: ModelData) -> bool:
    return node == data.sink or not data.transmission.is_open


@device_function
def reset_infectious_totals(data: ModelData, state: State) -> None:
    """Reset the groups' totals, and add their infectious members."""
    reset_group_totals(data, state)
    for node in range(data.sink):
        add_infectious_member(node, 1.0, data, state)


@device_function
def resample_all_causes(data: ModelData, state: State, rates: Rates, key: Lanes) -> None:
    """Rebuild the pressures, the causes and the groups' totals, which go stale when the parameters change."""
    if is_heterogeneous(data):
        reset_infectious_totals(data, state)
        for node in range(data.sink + 1):
            sample_cause(data, node, state, rates, key)
            add_susceptible_member(node, 1.0, data, state)


@device_function
def add_exerted_hazards(
    node: int, scale: float, start_step: int, stop_step: int, data: ModelData, state: State, by_step: np.ndarray
) -> None:
    """Add the cumulative hazard that `node` would exert on susceptible nodes if it were infectious.

    For each step in `[start_step, stop_step)`, this adds `scale` times that hazard to `by_step[step]`.
    """
    edges = data.outgoing
    for edge in range(edges.offsets[node], edges.offsets[node + 1]):
        target = edges.neighbor[edge]
        edge_stop_step = min(stop_step, edges.stop_step[edge], data.bounds.latest.infection[target])
        if start_step < edge_stop_step and can_be_at_risk(target, data):
            pressure = get_edge_pressure(data, state, edges, edge, node) * scale
            at_risk_until = get_node_field(target, AT_RISK_UNTIL, state)
            for t in range(max(start_step, edges.start_step[edge]), edge_stop_step):
                hazard = apply_target_factor(pressure, get_trend(t, REPORTED_TREND, state))
                add(by_step, t, hazard * get_time_at_risk(data, target, t, at_risk_until))
    add_group_hazards(node, scale, start_step, stop_step, data, state, by_step)


@device_function
def add_group_hazards(
    node: int, scale: float, start_step: int, stop_step: int, data: ModelData, state: State, by_step: np.ndarray
) -> None:
    """Add the part of `add_exerted_hazards` that `node` would exert on the susceptible members of its groups."""
    for membership in get_memberships(node, data):
        weight = get_weighted_infectivity(node, membership, data, state)
        pressure = get_group_pressure(membership, weight, data, state) * scale
        for t in range(start_step, min(stop_step, data.end)):
            hazard = apply_target_factor(pressure, get_trend(t, REPORTED_TREND, state))
            add(by_step, t, hazard * get_group_time_at_risk(membership, t, data, state))
