"""The infection pressure that the state caches for each node, and the hazard at its infection that follows from it."""

import numpy as np

from hermes_pl.backends.compiler.jit import device_function
from hermes_pl.backends.compiler.lanes import Lanes, add, hazard_to_probability, load, log, store, where
from hermes_pl.data import History
from hermes_pl.data.model_data import ModelData
from hermes_pl.model.groups import get_group_pressure_at_infection, get_memberships
from hermes_pl.model.progression import is_infectious
from hermes_pl.model.state import (
    INFECTOR_COUNT,
    NODE_FIELD_COUNT,
    State,
    is_heterogeneous,
    is_open_population,
    set_node_field,
)
from hermes_pl.model.transmission import (
    Rates,
    apply_target_factor,
    compute_total_hazard,
    get_active_pressure,
    get_edge_pressure,
    get_target_factor_at_infection,
    is_active,
)


@device_function
def sum_incoming_pressure(data: ModelData, state: State, node: int, edges: range) -> tuple[Lanes, Lanes]:
    """Return the pressure of these incoming `edges` in the step of the node's infection, and how many contribute."""
    step = load(state.times.infection, node) - 1.0
    pressure = infector_count = step * 0.0
    for edge in edges:
        edge_pressure = get_active_pressure(data, state, edge, step)
        pressure += edge_pressure
        infector_count += where(edge_pressure > 0, 1.0, 0.0)
    return pressure, infector_count


@device_function
def recompute_pressure(node: int, data: ModelData, state: State) -> None:
    edges = range(data.incoming.offsets[node], data.incoming.offsets[node + 1])
    pressure, infector_count = sum_incoming_pressure(data, state, node, edges)
    store(state.pressure, node, pressure)
    if is_heterogeneous(data):
        set_node_field(node, INFECTOR_COUNT, state, infector_count)


@device_function
def update_target_pressure(data: ModelData, state: State, source: int, edge: int, old: History, new: History) -> None:
    """Update the pressure on the target of an outgoing `edge`, after its `source` moved from `old` to `new` times."""
    target = data.outgoing.neighbor[edge]
    step = load(state.times.infection, target) - 1.0
    is_active_edge = where(is_active(data.outgoing, edge, step), 1.0, 0.0)
    count_change = where(is_infectious(new, step), is_active_edge, 0.0) - where(
        is_infectious(old, step), is_active_edge, 0.0
    )
    add(state.pressure, target, count_change * get_edge_pressure(data, state, data.outgoing, edge, source))
    if is_heterogeneous(data):
        add(state.transmission.by_node, np.int64(target) * NODE_FIELD_COUNT + INFECTOR_COUNT, count_change)


@device_function
def compute_infection_hazard(data: ModelData, node: int, state: State, rates: Rates) -> Lanes:
    """Return the total hazard on the node in the step of its infection."""
    pressure = load(state.pressure, node)
    if is_heterogeneous(data):
        for membership in get_memberships(node, data):
            pressure += get_group_pressure_at_infection(node, membership, data, state)
    return compute_total_hazard(rates, apply_target_factor(pressure, get_target_factor_at_infection(data, state, node)))


@device_function
def compute_infection_log_prob(data: ModelData, node: int, state: State, rates: Rates) -> Lanes:
    """Return the log-probability of the node's infection in its step, or 0 if it is a source or is never infected.

    That is log(1 - exp(-H)), with the cause and the time within the step marginalized. In an open population infections
    are a Poisson process, and it is log(H).
    """
    infection = load(state.times.infection, node)
    hazard = compute_infection_hazard(data, node, state, rates)
    log_prob = log(hazard if is_open_population(data) else hazard_to_probability(hazard))
    return where((infection > 0) & (infection <= data.end), log_prob, 0.0)
