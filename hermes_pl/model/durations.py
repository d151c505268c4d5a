"""Latent and infectious periods of any distribution, from a table for each chain.

The table, `State.durations`, has these rows in order, each range for the lengths d in 0..end + 1:

- log P(D = d) and then log P(D >= d) for the infectious period D.
- The same two ranges for the latent period.
- One row with the longest infectious period that is not negligibly improbable.

An inferred infectious period is `ModelData.min_period` plus a discrete Weibull variable, which is at least d with
probability `exp(-(hazard * d) ** shape)`. That is geometric at shape 1.
"""

import numpy as np

from hermes_pl.backends.compiler.jit import device_function
from hermes_pl.backends.compiler.lanes import (
    LOG_ZERO,
    Index,
    Lanes,
    add,
    exp,
    gather,
    hazard_to_probability,
    load,
    log,
    maximum,
    minimum,
    scatter_add,
    store,
    where,
)
from hermes_pl.data import History
from hermes_pl.data.disease import Duration
from hermes_pl.data.model_data import ModelData
from hermes_pl.model.parameters import RECOVERY_RATE
from hermes_pl.model.state import State, get_infectious_start, has_latent_period, is_heterogeneous
from hermes_pl.model.statistics import PERIOD_COUNTS

LOG_TRUNCATED_TAIL = -16.0  # Bounds the total log-probability of the long infectious periods that a sweep omits.

MIN_INITIAL_LATENT_LOG_PROB = -30.0
"""The minimum log-probability of a latent period that is under way at time 0.

Only the remainder of such a period is in the history, and that may be shorter than any possible period.
"""

_MAX_LOG_CUMULATIVE_HAZARD = 30.0  # Keeps the cumulative hazard finite in float32.


@device_function
def get_survival_offset(data: ModelData) -> int:
    """Return the offset from the row of log P(D = d) to that of log P(D >= d), which a censored period uses."""
    return data.end + 2


@device_function
def get_latent_offset(data: ModelData) -> int:
    """Return the offset from a row of the infectious period to the same row of the latent period."""
    return 2 * (data.end + 2)


@device_function
def get_max_duration_row(data: ModelData) -> int:
    return 4 * (data.end + 2)


@device_function
def compute_cumulative_hazard(log_hazard: Lanes, shape: Lanes, steps: int, data: ModelData) -> Lanes:
    """Return -log P(D >= steps) for an inferred infectious period D, where `steps` is at least 1.

    It is `(hazard * (steps - data.min_period)) ** shape`, and 0 up to `data.min_period`.
    """
    return exp(minimum(shape * (log_hazard + log((steps - data.min_period) * 1.0)), _MAX_LOG_CUMULATIVE_HAZARD))


@device_function
def _fill_weibull_table(data: ModelData, state: State) -> None:
    """Fill the rows of the infectious period from the chain's recovery hazard and shape, which defaults to 1."""
    log_hazard = log(load(state.parameters, RECOVERY_RATE))
    shape = load(state.parameters, data.period_shape_row) if data.period_shape_row >= 0 else log_hazard * 0.0 + 1.0
    cumulative_hazard = log_hazard * 0.0
    max_duration = log_hazard * 0.0
    for steps in range(data.end + 2):
        next_cumulative_hazard = compute_cumulative_hazard(log_hazard, shape, steps + 1, data)
        recovery_probability = hazard_to_probability(next_cumulative_hazard - cumulative_hazard)
        store(state.durations, steps, log(recovery_probability) - cumulative_hazard)
        store(state.durations, get_survival_offset(data) + steps, 0.0 - cumulative_hazard)
        max_duration = where(cumulative_hazard < -LOG_TRUNCATED_TAIL, steps, max_duration)
        cumulative_hazard = next_cumulative_hazard
    store(state.durations, get_max_duration_row(data), maximum(max_duration, 1.0))


@device_function
def fill_duration_table(data: ModelData, state: State) -> None:
    """Fill the chain's table, if it has one, from the given distributions and from its parameters."""
    if not len(state.durations):
        return
    if is_heterogeneous(data):
        latent = data.transmission.latent
        period = data.transmission.period
        for row in range(len(latent)):
            store(state.durations, get_latent_offset(data) + row, latent[row])
        for row in range(len(period)):
            store(state.durations, row, period[row])
            if row >= get_survival_offset(data) and period[row] > LOG_ZERO / 2:
                store(state.durations, get_max_duration_row(data), row - get_survival_offset(data))
        if len(period):
            return
    _fill_weibull_table(data, state)


@device_function
def _get_duration_row(start_time: Lanes, end_time: Lanes, until: int, data: ModelData) -> Lanes:
    """Return the row of a period's exact length if it ends by `until`, and otherwise that of its minimum length."""
    return where(
        end_time <= until,
        maximum(end_time - start_time, 0.0),
        get_survival_offset(data) + maximum(until + 1.0 - start_time, 0.0),
    )


@device_function
def compute_latent_log_prob(times: History, data: ModelData, state: State, until: int) -> Lanes:
    """Return the log-probability of a node's latent period, censored at `until`. It is 0 if infectious at time 0."""
    if not has_latent_period(times):
        return 0.0
    infectious_start = get_infectious_start(times)
    row = get_latent_offset(data) + _get_duration_row(times.infection, infectious_start, until, data)
    log_prob = gather(state.durations, row)
    initial_log_prob = where(infectious_start > 0, maximum(log_prob, MIN_INITIAL_LATENT_LOG_PROB), 0.0)
    return where(times.infection > 0, log_prob, initial_log_prob)


@device_function
def compute_duration_log_prob(times: History, data: ModelData, state: State, until: int) -> Lanes:
    """Return the log-probability of a node's latent and infectious periods, censored at `until`.

    An infectious period that starts at time 0 is conditioned on lasting at least one step.
    """
    infectious_start = get_infectious_start(times)
    period_log_prob = gather(state.durations, _get_duration_row(infectious_start, times.recovery, until, data))
    log_prob = period_log_prob + compute_latent_log_prob(times, data, state, until)
    return log_prob - where(infectious_start == 0, load(state.durations, get_survival_offset(data) + 1), 0.0)


@device_function
def add_period_statistics(times: History, data: ModelData, until: int, statistics: np.ndarray) -> None:
    """Count a node's infectious period, censored at `until`, in the `PERIOD_COUNTS` rows of `statistics`."""
    infectious_start = get_infectious_start(times)
    scatter_add(statistics, PERIOD_COUNTS + _get_duration_row(infectious_start, times.recovery, until, data), 1.0)
    add(statistics, PERIOD_COUNTS + get_latent_offset(data), where(infectious_start == 0, 1.0, 0.0))


@device_function
def sample_duration(table: np.ndarray, survival_offset: int, min_steps: int, max_steps: int, quantile: float) -> Index:
    """Sample a duration D for one chain, by inverting its survival function.

    Args:
        table: The chain's `State.durations`.
        survival_offset: The row of log P(D >= 0), which selects the infectious or the latent period.
        min_steps: The sample is conditioned on D >= `min_steps`.
        max_steps: A longer sample is reduced to this value.
        quantile: A uniform random number in (0, 1).
    """
    steps = np.int64(min_steps)
    log_threshold = table[survival_offset + min(min_steps, max_steps)] + log(quantile)
    while steps < max_steps and table[survival_offset + steps + 1] > log_threshold:
        steps += 1
    return min(steps, max_steps)


def compute_survival_function(
    data: ModelData, parameters: np.ndarray, given_period: Duration, step_count: int
) -> np.ndarray:
    """Return P(D >= d) for the infectious period D, with shape (draw, d).

    Args:
        data: The problem.
        parameters: One parameter vector per draw.
        given_period: The distribution of D, or empty if it follows from `parameters`.
        step_count: The result covers d in 0..step_count - 1.
    """
    if given_period:
        survival = 1 - np.cumsum(np.pad(given_period, (1, step_count)))[:step_count].clip(max=1)
        return np.tile(survival, (len(parameters), 1))
    shape = parameters[:, [data.period_shape_row]] if data.period_shape_row >= 0 else 1.0
    excess_steps = (np.arange(step_count) - data.min_period).clip(0)
    with np.errstate(over="ignore"):
        return np.asarray(np.exp(-((parameters[:, [RECOVERY_RATE]] * excess_steps) ** shape)))
