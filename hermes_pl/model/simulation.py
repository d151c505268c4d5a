"""Forward simulation of the model, for training, forecasts, reproduction numbers and predictive checks.

Nodes are processed in the order of their infection. Each samples its own course and one waiting time for each outgoing
edge, and lowers the infection times of its contacts. So the nodes of one time can be processed concurrently.

The device functions here work on one chain.
"""

import math

import numpy as np

from hermes_pl.backends.compiler.jit import device_function, kernel
from hermes_pl.backends.compiler.lanes import Index, atomic_min, hazard_to_probability
from hermes_pl.backends.compiler.rng import derive_key, sample_geometric, uniform
from hermes_pl.backends.compiler.threads import run_in_parallel
from hermes_pl.data import History
from hermes_pl.data.model_data import ModelData
from hermes_pl.model.density import fill_parameter_tables
from hermes_pl.model.durations import get_latent_offset, get_survival_offset, sample_duration
from hermes_pl.model.groups import add_infectious_member, get_infectious_weight, get_memberships, reset_group_totals
from hermes_pl.model.progression import sample_geometric_recovery
from hermes_pl.model.sources import sample_sources
from hermes_pl.model.state import (
    INFECTIVITY,
    State,
    get_infectious_event,
    has_latent_period,
    has_superspreading,
    is_heterogeneous,
    select_row,
    set_node_field,
)
from hermes_pl.model.transmission import (
    apply_target_factor,
    get_background_hazard,
    get_edge_pressure,
    get_group_pressure,
    get_rates,
    get_target_factor,
    scale_pressure,
)

MIN_INFECTIVITY = 1e-8
_NODE_STREAM, _EDGE_STREAM, _GROUP_STREAM = range(3)


def sample_infectivity(data: ModelData, parameters: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return (row, node) draws from the prior for rows of `parameters`, with no columns without superspreading."""
    if not has_superspreading(data):
        return np.zeros((len(parameters), 0), np.float32)
    shape = parameters[:, [data.transmission.dispersion_row]]
    return rng.gamma(shape, 1 / shape, (len(parameters), data.size)).clip(MIN_INFECTIVITY).astype(np.float32)


def simulate_histories(
    data: ModelData,
    parameters: np.ndarray,
    keys: np.ndarray,
    sources: int | None = None,
    infectivity: np.ndarray | None = None,
) -> History:
    """Return a (history, node) outbreak for each of `keys`.

    Args:
        data: From `build_simulation_data`.
        parameters: One parameter vector, or a row for each key.
        keys: The random key of each history.
        sources: The number of sources. By default each node is one independently.
        infectivity: (history, node) values. By default they are sampled from the prior.
    """
    parameters = np.broadcast_to(parameters, (len(keys), parameters.shape[-1]))
    history = data.bounds.latest.never((len(keys), data.size), data.end)
    for row, key in enumerate(keys):
        source_nodes = sample_sources(parameters[row], data.sink, np.random.default_rng(key), sources)
        history.infection[row, source_nodes] = history.infectious_from[row, source_nodes] = 0
    if infectivity is None:
        infectivity = sample_infectivity(data, parameters, np.random.default_rng(keys))
    simulate_forward(data, history, parameters, infectivity, keys, 0)
    return history


def simulate_forward(
    data: ModelData,
    history: History,
    parameters: np.ndarray,
    infectivity: np.ndarray,
    keys: np.ndarray,
    now: int,
    until: int | None = None,
) -> None:
    """Resample in place all events after the time `now`.

    Args:
        data: The graph and the model. Nodes that its sink stands for are not infected.
        history: The (history, node) event times.
        parameters: A parameter vector for each history.
        infectivity: (history, node) values, or an array with no columns.
        keys: The random key of each history.
        now: The last time to keep.
        until: The last time to simulate, by default the end. Later times in the result are not valid.
    """
    parameters = np.array(parameters, float, order="C")

    def simulate_rows(thread: int, start: int, stop: int) -> None:
        rows = slice(start, stop)
        buffers = State.allocate(data, history, parameters, is_single_chain=True)
        arguments = history.take(rows), parameters[rows], infectivity[rows], keys[rows]
        _simulate_rows(data, *arguments, now, until or data.end, buffers)

    run_in_parallel(simulate_rows, len(keys), data.size)


@kernel
def _simulate_rows(
    data: ModelData,
    history: History,
    parameters: np.ndarray,
    infectivity: np.ndarray,
    keys: np.ndarray,
    now: int,
    until: int,
    buffers: State,
) -> None:
    for row in range(len(keys)):
        chain = State(
            select_row(history, row), buffers.pressure, parameters[row], buffers.durations, buffers.transmission
        )
        infection = chain.times.infection
        fill_parameter_tables(data, chain)
        _reset_transmission_state(data, chain, infectivity[row])
        for node in range(data.sink):
            reset_future_events(node, now, data, chain, keys[row])
        for t in range(now, until + 1):
            for node in range(data.sink):
                if max(infection[node], now) == t:
                    simulate_onward_infections(node, now, until, data, chain, keys[row], infection)
            for node in range(data.sink if _has_group_rows(data, chain) and t < data.end else 0):
                simulate_group_infection(node, t, data, chain, keys[row], infection)


@device_function
def _reset_transmission_state(data: ModelData, chain: State, infectivity: np.ndarray) -> None:
    if is_heterogeneous(data):
        reset_group_totals(data, chain)
        for node in range(len(infectivity)):
            set_node_field(node, INFECTIVITY, chain, infectivity[node])


@device_function
def _has_group_rows(data: ModelData, chain: State) -> bool:
    return len(chain.transmission.by_group) > 0 if is_heterogeneous(data) else False


@device_function
def reset_future_events(node: int, now: int, data: ModelData, chain: State, key: int) -> None:
    """Remove the node's events after `now`. If it is still susceptible, sample when the background would infect it."""
    times = chain.times
    infectious_start = times[get_infectious_event(times)]
    if infectious_start[node] > now:
        infectious_start[node] = data.end + 1
    if times.infection[node] > now:
        hazard = get_background_hazard(get_rates(data, chain.parameters))
        times.infection[node] = (
            now + 1 + sample_geometric(derive_key(key, _NODE_STREAM), 2 * node, hazard, data.end - now)
        )
    if times.recovery[node] > now:
        times.recovery[node] = data.end + 1


@device_function
def simulate_onward_infections(
    node: int, now: int, until: int, data: ModelData, chain: State, key: int, infection_times: np.ndarray
) -> None:
    """Sample the course of a node whose infection time is final, and lower the `infection_times` of those it infects.

    Only the steps `[now, until)` are simulated. The node also joins its groups' infectious totals.
    """
    times = chain.times
    edges = data.outgoing
    if times.recovery[node] <= now:
        return
    _sample_progression(node, now, data, chain, derive_key(key, _NODE_STREAM))
    if is_heterogeneous(data):
        add_infectious_member(node, 1.0, data, chain)
    start_step = max(now, times[get_infectious_event(times)][node])
    stop_step = min(times.recovery[node], until)
    if start_step >= stop_step:
        return
    edge_key = derive_key(key, _EDGE_STREAM)
    for edge in range(edges.offsets[node], edges.offsets[node + 1]):
        target = edges.neighbor[edge]
        edge_start_step = max(start_step, edges.start_step[edge])
        edge_stop_step = min(stop_step, edges.stop_step[edge], infection_times[target] - 1)
        step = _sample_transmission_step(data, chain, node, edge, edge_start_step, edge_stop_step, edge_key)
        if step < edge_stop_step and target != data.sink:
            atomic_min(infection_times, target, step + 1)


@device_function
def simulate_group_infection(
    node: int, step: int, data: ModelData, chain: State, key: int, infection_times: np.ndarray
) -> None:
    """Sample whether the node's groups infect it in `step`. The group totals must include all earlier infections."""
    if is_heterogeneous(data):
        pressure = 0.0
        for membership in get_memberships(node, data):
            pressure += get_group_pressure(
                membership, get_infectious_weight(membership, step, data, chain), data, chain
            )
        if pressure > 0 and infection_times[node] > step + 1:
            hazard = apply_target_factor(pressure, get_target_factor(data, chain, node, step))
            if uniform(derive_key(derive_key(key, _GROUP_STREAM), step), node) < hazard_to_probability(hazard):
                infection_times[node] = step + 1


@device_function
def _sample_progression(node: int, now: int, data: ModelData, chain: State, key: int) -> None:
    """Sample the later events of an infected node, given that those after `now` have not happened by then."""
    infection = chain.times.infection[node]
    infectious_start = chain.times[get_infectious_event(chain.times)]
    never = data.end + 1
    if not len(chain.durations):
        chain.times.recovery[node] = sample_geometric_recovery(
            infection, now, never, chain.parameters, key, 2 * node + 1
        )
        return
    node_key = derive_key(key, 2 * node + 1)
    survival_offset = get_survival_offset(data)
    if has_latent_period(chain.times):  # noqa: SIM102 (A static flag must be the whole condition.)
        if infectious_start[node] > now:
            offset = get_latent_offset(data) + survival_offset
            min_latency = max(now + 1 - infection, 0)
            latency = sample_duration(chain.durations, offset, min_latency, never - infection, uniform(node_key, 0))
            infectious_start[node] = infection + latency
    start = infectious_start[node]
    period = sample_duration(
        chain.durations, survival_offset, max(now + 1 - start, 0), never - start, uniform(node_key, 1)
    )
    chain.times.recovery[node] = start + period


@device_function
def _sample_transmission_step(
    data: ModelData, chain: State, source: int, edge: int, start_step: int, stop_step: int, key: int
) -> Index:
    """Return the first step from `start_step` on in which the outgoing `edge` transmits, or at least `stop_step`."""
    if start_step >= stop_step:
        return np.int64(stop_step)
    hazard = scale_pressure(
        get_rates(data, chain.parameters), get_edge_pressure(data, chain, data.outgoing, edge, source)
    )
    if is_heterogeneous(data):  # Invert the cumulative hazard, in units of the target factor.
        target = data.outgoing.neighbor[edge]
        remainder = -math.log(uniform(key, edge)) / hazard
        step = np.int64(start_step)
        while step < stop_step and remainder > get_target_factor(data, chain, target, step):
            remainder -= get_target_factor(data, chain, target, step)
            step += 1
        return step
    return np.int64(start_step + sample_geometric(key, edge, hazard, stop_step - start_step))
