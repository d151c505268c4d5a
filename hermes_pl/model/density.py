"""The log-probability of histories and their sufficient statistics: sources, transmission, progression and evidence."""

from typing import Any, NamedTuple

import numpy as np

from hermes_pl.backends.compiler.jit import device_function, kernel
from hermes_pl.backends.compiler.lanes import LOG_ZERO, Lanes, add, allocate_lanes, load, to_batches, to_chains, where
from hermes_pl.backends.compiler.rng import uniform
from hermes_pl.backends.compiler.threads import run_in_parallel
from hermes_pl.data import History
from hermes_pl.data.model_data import ModelData
from hermes_pl.model.augmentation import resample_all_causes
from hermes_pl.model.durations import add_period_statistics, compute_duration_log_prob, fill_duration_table
from hermes_pl.model.observation import add_observation_log_likelihood
from hermes_pl.model.pressure import recompute_pressure
from hermes_pl.model.progression import RecoveryLogProbs, add_recovery_statistics, get_recovery_log_probs
from hermes_pl.model.sources import SourceLogProbs, add_source_statistics, get_source_log_probs
from hermes_pl.model.state import (
    INFECTIVITY,
    NODE_FIELD_COUNT,
    State,
    get_event_times,
    get_infectious_start,
    is_heterogeneous,
    select_chains,
)
from hermes_pl.model.statistics import (
    HUB_DEGREE,
    HUB_TIMES,
    LOG_PROBABILITY,
    SOURCE_SET_PROJECTION,
    TIME_INFECTED,
    count_statistics_rows,
)
from hermes_pl.model.transmission import fill_rate_tables, get_rates
from hermes_pl.model.transmission_statistics import add_transmission_statistics

BEFORE_START = -1
"""As the value of `after`, it includes time 0 and so the sources."""


class Model(NamedTuple):
    """The parameters, in the forms that every node needs."""

    sources: SourceLogProbs
    rates: Any  # `Rates`, or `SplitRates` during a scan.
    recovery: RecoveryLogProbs


@device_function
def build_model(data: ModelData, state: State) -> Model:
    return Model(
        get_source_log_probs(state.parameters), get_rates(data, state.parameters), get_recovery_log_probs(state)
    )


@device_function
def fill_parameter_tables(data: ModelData, state: State) -> None:
    """Recompute the tables that depend on the parameters alone."""
    fill_duration_table(data, state)
    if is_heterogeneous(data):
        fill_rate_tables(data, state)


def build_state(
    data: ModelData, history: History, parameters: np.ndarray, infectivity: np.ndarray | None = None
) -> State:
    """Return the batched state of chains, with its pressures and tables.

    Args:
        data: The problem.
        history: The (chain, node) event times.
        parameters: One parameter vector, or a row for each chain.
        infectivity: (chain, node) values. If None or empty, all are 1.
    """
    by_chain = np.broadcast_to(parameters, (len(history.infection), parameters.shape[-1])).astype(float)
    state = State.allocate(data, history.map(to_batches), to_batches(by_chain))
    if infectivity is not None and infectivity.size:
        state.transmission.by_node[:, INFECTIVITY::NODE_FIELD_COUNT] = to_batches(infectivity)
    keys = allocate_lanes((len(state.parameters),), np.uint32)
    keys[:] = np.arange(keys.size).reshape(keys.shape)
    run_in_parallel(lambda _, start, stop: _fill_batches(start, stop, data, state, keys), len(keys), data.size)
    return state


@kernel
def _fill_batches(start: int, stop: int, data: ModelData, states: State, keys: np.ndarray) -> None:
    for batch in range(start, stop):
        _fill_caches(data, select_chains(states, batch), load(keys, batch))


@device_function
def _fill_caches(data: ModelData, state: State, key: Lanes) -> None:
    fill_parameter_tables(data, state)
    if is_heterogeneous(data):
        resample_all_causes(data, state, get_rates(data, state.parameters), key)
    else:
        for node in range(data.sink):
            recompute_pressure(node, data, state)


@device_function
def add_node_statistics(
    node: int,
    edges: range,
    data: ModelData,
    state: State,
    model: Model,
    after: int,
    until: int,
    key: Lanes,
    statistics: np.ndarray,
) -> None:
    """Add the node's terms for the times `after < t <= until` to every row of `statistics`.

    `edges` and `key` are those of `add_transmission_statistics`. Durations from a table always count from time 0.
    """
    times = get_event_times(node, state)
    log_prob = add_transmission_statistics(data, node, edges, state, model.rates, max(after, 0), until, key, statistics)
    log_prob += add_recovery_statistics(times, model.recovery, after, until, statistics)
    if len(state.durations):
        log_prob += compute_duration_log_prob(times, data, state, until)
    if data.period_shape_row >= 0:
        add_period_statistics(times, data, until, statistics)
    projection = uniform(0, node) - 0.5  # The same for all chains and iterations.
    if after == BEFORE_START:
        multiplicity = data.known_susceptible_count if node == data.sink else 1
        log_prob += add_source_statistics(times, multiplicity, model.sources, statistics)
        add(statistics, SOURCE_SET_PROJECTION, where(times.infection == 0, projection, 0.0))
    add(statistics, LOG_PROBABILITY, add_observation_log_likelihood(log_prob, data, node, times, after, until))
    add(statistics, TIME_INFECTED, data.end + 1.0 - times.infection)
    degree = np.int64(data.outgoing.offsets[node + 1]) - np.int64(data.outgoing.offsets[node])
    if degree >= HUB_DEGREE:
        add(statistics, HUB_TIMES, (get_infectious_start(times) + 0.5 * times.recovery) * (degree * projection))


@kernel
def _sum_statistics(
    data: ModelData, states: State, after: int, until: int, keys: np.ndarray, statistics: np.ndarray
) -> None:
    for batch in range(len(statistics)):
        state = select_chains(states, batch)
        model = build_model(data, state)
        for node in range(data.sink + 1):
            edges = range(np.int64(data.outgoing.offsets[node]), np.int64(data.outgoing.offsets[node + 1]))
            add_node_statistics(node, edges, data, state, model, after, until, load(keys, batch), statistics[batch])


def compute_statistics(data: ModelData, state: State, after: int, until: int) -> np.ndarray:
    """Return the (batch, row, lane) statistics of a state in host memory, for the times `after < t <= until`."""
    batch_count = len(state.pressure)
    statistics = allocate_lanes((batch_count, count_statistics_rows(data)), np.float64)
    _sum_statistics(data, state, after, until, allocate_lanes((batch_count,), np.uint32), statistics)
    return statistics


def compute_log_probability(data: ModelData, history: History, parameters: np.ndarray) -> np.ndarray:
    """Return log P of each (chain, node) history plus its tests' log-ratios, or -inf if it is impossible."""
    statistics = compute_statistics(data, build_state(data, history, parameters), BEFORE_START, data.end)
    log_prob = to_chains(statistics, len(history.infection))[:, LOG_PROBABILITY]
    return np.where(log_prob < LOG_ZERO / 2, -np.inf, log_prob)
