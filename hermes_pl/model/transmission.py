"""The transmission formula, and the only module that multiplies its factors.

An infectious node u exerts on a susceptible contact v, in step t, the hazard

    rate[layer] * infectivity[u] * weight * trend[t]

An infection is the first event of competing Poisson processes: one for each such contact, and one for the background.

The product is linear, so it is computed in stages. The *pressure* on v sums the factors of the source and the edge over
v's infectious contacts. It is cached, and the factors of the target and the step multiply the sum. Under homogeneous
transmission there is one rate and no infectivity or trend, so the pressure is a sum of weights, and the rate multiplies
the sum too. That keeps the sum exact in float32.

The functions that take no `state` also accept NumPy arrays and PyTorch tensors.
"""

from typing import Any, NamedTuple

import numpy as np

from hermes_pl.backends.compiler.jit import device_function
from hermes_pl.backends.compiler.lanes import (
    MIN_DENOMINATOR,
    Index,
    Lanes,
    clip,
    exp,
    gather,
    load,
    log,
    maximum,
    minimum,
    store,
    where,
)
from hermes_pl.backends.compiler.specialization import is_present, static_flag
from hermes_pl.data.model_data import CsrAdjacency, ModelData
from hermes_pl.model.parameters import BACKGROUND_RATE, INFECTION_RATE
from hermes_pl.model.progression import is_infectious
from hermes_pl.model.state import (
    INFECTIVITY,
    REPORTED_TREND,
    STEP_FIELD_COUNT,
    TREND,
    State,
    get_event_times,
    get_infection_step,
    get_node_field,
    is_heterogeneous,
)

MIN_BACKGROUND_HAZARD = 1e-20
"""Under heterogeneous transmission, so that a chain can leave an initial state in which an infection has no cause."""

# Below this probability of infection, its time within the step is uniform to the precision of float32.
_MAX_UNIFORM_PROBABILITY = 1e-4


class Rates(NamedTuple):
    """Hazards per step."""

    contact: Lanes  # Per unit of pressure.
    background: Lanes


class SplitRates(NamedTuple):
    """The rates during a scan that changes them node by node. See `ScanOrder` for the ranks."""

    lower: Rates  # For the nodes of a rank below `boundary`.
    upper: Rates
    boundary: int
    ranks: Any


@device_function
def compute_contact_hazard(rate: Lanes, infectivity: Lanes, weight: Lanes, target_factor: Lanes) -> Lanes:
    """Return the hazard of a contact. Pass 1 for a factor that `weight` includes, or that is applied later."""
    return rate * infectivity * weight * target_factor


@device_function
def apply_target_factor(pressure: Lanes, target_factor: Lanes) -> Lanes:
    return compute_contact_hazard(1.0, 1.0, pressure, target_factor)


@device_function
def scale_pressure(rates: Rates, pressure: Lanes) -> Lanes:
    """Return the hazard of a `pressure` to which the target factor has been applied."""
    return compute_contact_hazard(rates.contact, 1.0, pressure, 1.0)


@device_function
def get_background_hazard(rates: Rates) -> Lanes:
    return rates.background


@device_function
def compute_total_hazard(rates: Rates, pressure: Lanes) -> Lanes:
    """Return H, such that a susceptible node under `pressure` escapes infection in a step with probability exp(-H)."""
    return get_background_hazard(rates) + scale_pressure(rates, pressure)


@device_function
def get_rates(data: ModelData, parameters: np.ndarray) -> Rates:
    background = load(parameters, BACKGROUND_RATE)
    # Heterogeneous pressures include the layers' rates.
    contact = background * 0.0 + 1.0 if is_heterogeneous(data) else load(parameters, INFECTION_RATE)
    return replace_background(data, Rates(contact, background), background)


@device_function
def replace_background(data: ModelData, rates: Rates, background: Lanes) -> Rates:
    return Rates(rates.contact, maximum(background, MIN_BACKGROUND_HAZARD) if is_heterogeneous(data) else background)


@static_flag
def is_split(rates: Rates | SplitRates) -> bool:
    return isinstance(rates, SplitRates)


@device_function
def get_node_rates(rates: Any, node: int) -> Rates:
    """Return the rates that act on `node`, from `Rates` or `SplitRates`."""
    if is_split(rates):
        return rates.lower if get_rank(rates.ranks, node) < rates.boundary else rates.upper
    return rates


@device_function
def get_rank(ranks: Any, node: int) -> Index:
    return np.int64(ranks[node] if is_present(ranks) else node)


@device_function
def get_edge_pressure(data: ModelData, state: State, edges: CsrAdjacency, edge: int, source: int) -> Lanes:
    """Return what an edge adds to its target's pressure while it is active and `source` is infectious."""
    if is_heterogeneous(data):
        rate = load(state.transmission.layer_rates, edges.layer[edge])
        return compute_contact_hazard(rate, get_node_field(source, INFECTIVITY, state), edges.weight[edge], 1.0)
    return edges.weight[edge]


@device_function
def is_active(edges: CsrAdjacency, edge: int, step: Lanes) -> Lanes:
    return (step >= edges.start_step[edge]) & (step < edges.stop_step[edge])


@device_function
def get_active_pressure(data: ModelData, state: State, edge: int, step: Lanes) -> Lanes:
    """Return what an incoming edge adds to its target's pressure in `step`, which may be 0."""
    source = data.incoming.neighbor[edge]
    transmits = is_active(data.incoming, edge, step) & is_infectious(get_event_times(source, state), step)
    return where(transmits, get_edge_pressure(data, state, data.incoming, edge, source), 0.0)


@device_function
def get_weighted_infectivity(node: int, membership: int, data: ModelData, state: State) -> Lanes:
    """Return what an infectious member adds to its group's `INFECTIOUS_WEIGHT`."""
    weight = data.transmission.memberships.weight[membership]
    return compute_contact_hazard(1.0, get_node_field(node, INFECTIVITY, state), weight, 1.0)


@device_function
def get_group_pressure(membership: int, infectious_weight: Lanes, data: ModelData, state: State) -> Lanes:
    """Return the pressure of `infectious_weight` on a member of the group of `membership`."""
    rate = load(state.transmission.layer_rates, get_group_layer(membership, data))
    return compute_contact_hazard(rate, 1.0, infectious_weight, 1.0)


@device_function
def get_group_layer(membership: int, data: ModelData) -> int:
    return data.transmission.memberships.layer[data.transmission.memberships.group[membership]]


@device_function
def get_target_factor(data: ModelData, state: State, node: int, step: int) -> Lanes:
    """Return the factor on the pressure on `node` in `step`."""
    return get_trend(step, TREND, state) if is_heterogeneous(data) else 1.0


@device_function
def get_target_factor_at_infection(data: ModelData, state: State, node: int) -> Lanes:
    """Return `get_target_factor` for the step in which each chain has the node infected."""
    if is_heterogeneous(data):
        return gather(state.transmission.by_step, get_infection_step(node, state) * STEP_FIELD_COUNT + TREND)
    return 1.0


@device_function
def get_time_at_risk(data: ModelData, node: int, step: int, at_risk_until: Lanes) -> Lanes:
    """Return the fraction of `step` before `at_risk_until`, as it counts in sums over targets.

    Such a sum is multiplied by the trend alone, so a factor of the target itself belongs here too.
    """
    return clip(at_risk_until - step, 0.0, 1.0)


@device_function
def get_trend(step: int, field: int, state: State) -> Lanes:
    """Return `TREND` or `REPORTED_TREND`."""
    return load(state.transmission.by_step, step * STEP_FIELD_COUNT + field)


def compute_trend(data: ModelData, parameters: np.ndarray) -> np.ndarray:
    """Return the trend by step along the last axis, for one parameter vector or rows of them."""
    if not is_heterogeneous(data):
        return np.ones((*parameters.shape[:-1], data.end))
    spec = data.transmission
    return np.asarray(np.exp(parameters[..., spec.trend_offset + np.arange(len(spec.basis))] @ spec.basis))


def compute_target_factors(data: ModelData, parameters: np.ndarray, nodes: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Return `get_target_factor` for pairs of a node and a step, under one parameter vector."""
    return np.asarray(compute_trend(data, parameters)[steps])


def get_rate_rows(data: ModelData) -> np.ndarray:
    """Return the row of each layer's rate in the parameter vector."""
    return data.transmission.rate_rows if is_heterogeneous(data) else np.array([INFECTION_RATE])


@device_function
def fill_rate_tables(data: ModelData, state: State) -> None:
    """Compute the layers' rates and the trend from the chain's parameters, under heterogeneous transmission."""
    spec = data.transmission
    for layer in range(len(spec.rate_rows)):
        store(state.transmission.layer_rates, layer, load(state.parameters, spec.rate_rows[layer]))
    for t in range(data.end + 1):
        step = min(t, data.end - 1)  # Nodes that are never infected read the row of `end`.
        log_trend = load(state.parameters, 0) * 0.0
        for index in range(len(spec.basis)):
            log_trend += load(state.parameters, spec.trend_offset + index) * spec.basis[index, step]
        trend = exp(log_trend)
        store(state.transmission.by_step, t * STEP_FIELD_COUNT + TREND, trend)
        store(
            state.transmission.by_step, t * STEP_FIELD_COUNT + REPORTED_TREND, trend * spec.reporting_probability[step]
        )


@device_function
def sample_within_step_time(hazard: Lanes, infection_probability: Lanes, quantile: Lanes) -> Lanes:
    """Return the time of an infection within its step, from 0 to 1, by inverting a truncated exponential's CDF."""
    time = minimum((0.0 - log(1.0 - quantile * infection_probability)) / maximum(hazard, MIN_DENOMINATOR), 1.0)
    return where(infection_probability > _MAX_UNIFORM_PROBABILITY, time, quantile)
