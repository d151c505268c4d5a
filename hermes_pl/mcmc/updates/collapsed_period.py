"""A Metropolis-Hastings update of the infectious period and the rates, with every recovery time marginalized.

Unobserved recovery times and the period's parameters determine each other closely, so alternating between them mixes
slowly. Given who infected whom, the recovery times are independent: a case recovers no earlier than the infection of
its last offspring, and its targets escape the hazard that it exerts. So they can be marginalized, and then resampled.

With all layers' rates multiplied by a factor c, the log-density of the period's parameters and log(c) is

    N * log(c) - (c - 1) * sum_i(H[i]) + sum_i(log(sum_d(P(period = d) * exp(-c * E[i, d])))) + log-priors

N is the total number of offspring. H[i] is the cumulative hazard that case i exerts until its earliest possible
recovery, and the *excess hazard* E[i, d] is what an infectious period of length d adds to that.
"""

import math
from typing import NamedTuple

import numpy as np

from hermes_pl.backends.compiler.jit import device_function
from hermes_pl.backends.compiler.lanes import (
    LOG_ZERO,
    MIN_DENOMINATOR,
    Lanes,
    clip,
    exp,
    gather,
    load,
    log,
    maximum,
    minimum,
    reduce_max,
    reduce_min,
    store,
    where,
)
from hermes_pl.backends.compiler.rng import derive_key, get_stream_id, uniform
from hermes_pl.backends.phases import Context, PerChain
from hermes_pl.data.model_data import ModelData
from hermes_pl.mcmc.chains.chains import Chains
from hermes_pl.mcmc.updates.contract import Phase, Update
from hermes_pl.mcmc.updates.parameters import ParameterArguments
from hermes_pl.model.augmentation import add_exerted_hazards
from hermes_pl.model.durations import fill_duration_table, get_max_duration_row, get_survival_offset
from hermes_pl.model.observation import has_time_weights
from hermes_pl.model.parameters import INFECTION_RATE, RECOVERY_RATE
from hermes_pl.model.priors import compute_log_prior, compute_shape_log_prior
from hermes_pl.model.state import (
    MIN_RECOVERY_TIME,
    OFFSPRING_COUNT,
    State,
    get_event_times,
    get_infectious_start,
    get_node_field,
)
from hermes_pl.model.transmission import fill_rate_tables

_PROPOSAL_COUNT = 4  # Per update. They alternate between the recovery hazard and the shape.

# A proposal is uniform on an interval of the parameter's logarithm. The interval's width is log-uniform over
# `_WIDTH_DECADES` below `_MAX_WIDTH / sqrt(1 + N / _OFFSPRING_SCALE)`, as the posterior narrows with N offspring.
_MAX_WIDTH = 4.0
_WIDTH_DECADES = 1.0
_OFFSPRING_SCALE = 100

_MAX_TABLE_ROWS = 1 << 21  # Of excess hazards: 8 MiB for each chain of a batch. Above it the update is skipped.
_INFEASIBLE_HAZARD = 1e20  # The excess hazard of a length that is impossible, which makes its weight 0.
_INITIAL_LOG_DENSITY = 8 * LOG_ZERO  # Below any sum of `LOG_ZERO` terms.
_MEAN_PERIOD_OFFSET = 1e-3  # In steps. It keeps the logarithm of the mean period finite.
_NEVER_INFECTIOUS = -2  # In place of a maximum length, which is otherwise at least -1.
_RECOVERY_STREAM = get_stream_id("recoveries")


class _Arguments(NamedTuple):
    parameters: ParameterArguments
    hazard_by_step: np.ndarray  # A workspace, for one case at a time.
    excess_hazards: np.ndarray  # A workspace, for E. See `_tabulate_excess_hazards`.


class CollapsedPeriodUpdate(Update):
    """Updates the infectious period's parameters, the rates and the recovery times. It must follow `OffspringUpdate`.

    It loops over all nodes for each chain, so a GPU skips it.
    """

    def get_interval(self, chains: Chains) -> int:
        data = chains.data
        is_applicable = (
            chains.backend.is_host
            and _count_table_rows(data)
            and np.isnan(chains.target.parameters[data.period_shape_row])
        )
        return chains.config.collapsed_period_interval if is_applicable else 0

    def build_phases(self, chains: Chains) -> list[Phase]:
        hazard_by_step = chains.backend.allocate_workspace(chains.data.end + 2, np.float32)
        excess_hazards = chains.backend.allocate_workspace(_count_table_rows(chains.data), np.float32)
        arguments = _Arguments(ParameterArguments.from_chains(chains), hazard_by_step, excess_hazards)
        return [PerChain(_update_collapsed_period, arguments, stream="stretch")]


def _count_table_rows(data: ModelData) -> int:
    """Return the rows that the excess hazards of all cases and lengths can take, or 0 if the update does not apply."""
    if not data.transmission or data.period_shape_row < 0 or has_time_weights(data) or len(data.tests.time):
        return 0
    earliest, latest = data.bounds
    can_be_infectious = earliest.infectious_from <= data.end
    row_count = (latest.recovery.astype(np.int64) - earliest.infectious_from + 2)[can_be_infectious].sum()
    return int(row_count) if row_count <= _MAX_TABLE_ROWS and data.bounds.widths().recovery.any() else 0


@device_function
def _update_collapsed_period(context: Context, statistics: np.ndarray, arguments: _Arguments) -> None:
    """Run a random walk on the module's log-density, and resample the recovery times at its final state.

    If every layer's rate is unknown, a proposal multiplies the rates by (mean period / proposed mean period) ** f, with
    a random f in [0, 1]. At f = 1, which a third of the proposals have, that preserves the expected offspring.
    """
    data = context.data
    state = context.state
    key = context.key
    parameters = state.parameters
    rate_rows = data.transmission.rate_rows
    priors, is_unknown = arguments.parameters
    hazard_by_step = arguments.hazard_by_step[context.workspace]
    excess_hazards = arguments.excess_hazards[context.workspace]

    longest_period = load(state.durations, get_max_duration_row(data))
    zero = longest_period * 0.0
    offspring_count = zero  # N
    for node in range(data.sink):
        times = get_event_times(node, state)
        longest_period = maximum(longest_period, times.recovery - get_infectious_start(times))
        offspring_count += get_node_field(node, OFFSPRING_COUNT, state)
    max_period = 2 * reduce_max(longest_period)  # Long enough for any proposal that could be accepted.
    total_min_hazard = zero  # sum_i(H[i])
    row = 0
    for node in range(data.sink):
        row, min_hazard = _tabulate_excess_hazards(node, row, max_period, data, state, hazard_by_step, excess_hazards)
        total_min_hazard += min_hazard
    scales_rates = True
    for layer in range(len(rate_rows)):
        scales_rates = scales_rates and is_unknown[rate_rows[layer]]

    log_hazard = log(load(parameters, RECOVERY_RATE))
    log_shape = log(load(parameters, data.period_shape_row))
    log_factor = zero  # log(c)
    log_mean = zero
    log_density = zero + _INITIAL_LOG_DENSITY
    max_width = _MAX_WIDTH * exp(-0.5 * log(1.0 + offspring_count / _OFFSPRING_SCALE))
    for attempt in range(_PROPOSAL_COUNT + 1):  # Attempt 0 proposes the current state, to evaluate its density.
        attempt_key = derive_key(key, attempt)
        width = max_width * exp(uniform(attempt_key, 0) * (-_WIDTH_DECADES * math.log(10))) * (attempt > 0)
        jump = (uniform(attempt_key, 1) - 0.5) * width
        proposed_log_hazard = log_hazard + jump * (attempt % 2)
        proposed_log_shape = log_shape + jump * (1 - attempt % 2)
        proposed_log_mean = _set_period_parameters(proposed_log_hazard, proposed_log_shape, data, state)
        compensation = clip(uniform(attempt_key, 2) * 1.5, 0.0, 1.0) * (scales_rates and attempt > 0)  # f
        proposed_log_factor = log_factor + (log_mean - proposed_log_mean) * compensation

        proposed_log_density = (
            offspring_count * proposed_log_factor
            - total_min_hazard * (exp(proposed_log_factor) - 1.0)
            + _marginalize_recoveries(exp(proposed_log_factor), max_period, data, state, excess_hazards)
        )
        hazard_log_prior = compute_log_prior(RECOVERY_RATE, proposed_log_hazard, priors)
        proposed_log_density += hazard_log_prior + compute_shape_log_prior(proposed_log_shape)
        for layer in range(len(rate_rows) if scales_rates else 0):
            proposed_log_rate = log(load(parameters, rate_rows[layer])) + proposed_log_factor
            proposed_log_density += compute_log_prior(rate_rows[layer], proposed_log_rate, priors)

        is_accepted = log(uniform(attempt_key, 3)) < proposed_log_density - log_density
        log_hazard = where(is_accepted, proposed_log_hazard, log_hazard)
        log_shape = where(is_accepted, proposed_log_shape, log_shape)
        log_mean = where(is_accepted, proposed_log_mean, log_mean)
        log_factor = where(is_accepted, proposed_log_factor, log_factor)
        log_density = where(is_accepted, proposed_log_density, log_density)

    _set_period_parameters(log_hazard, log_shape, data, state)
    _sample_recoveries(exp(log_factor), max_period, data, state, derive_key(key, _RECOVERY_STREAM), excess_hazards)
    # With several layers, `INFECTION_RATE` is a separate row that holds their weighted mean, and is scaled too.
    for layer in range(len(rate_rows) + (len(rate_rows) > 1) if scales_rates else 0):
        row = rate_rows[layer] if layer < len(rate_rows) else INFECTION_RATE
        store(parameters, row, load(parameters, row) * exp(log_factor))
    fill_rate_tables(data, state)


@device_function
def _set_period_parameters(log_hazard: Lanes, log_shape: Lanes, data: ModelData, state: State) -> Lanes:
    """Store the parameters and their duration table, and return the logarithm of the mean of min(period, end + 1)."""
    store(state.parameters, RECOVERY_RATE, exp(log_hazard))
    store(state.parameters, data.period_shape_row, exp(log_shape))
    fill_duration_table(data, state)
    mean = log_hazard * 0.0 + _MEAN_PERIOD_OFFSET
    for length in range(1, data.end + 2):
        mean += exp(load(state.durations, get_survival_offset(data) + length))
    return log(mean)


@device_function
def _get_length_range(node: int, max_period: int, data: ModelData, state: State) -> tuple[Lanes, int, int]:
    """Return when the node becomes infectious, and the minimum and maximum length of its period to tabulate.

    The lengths cover the recoveries up to `data.end` in all chains of the batch, and their range may be empty. The
    maximum is `_NEVER_INFECTIOUS` if the node becomes infectious in none of the chains.
    """
    start = get_infectious_start(get_event_times(node, state))
    last_recovery = min(data.bounds.latest.recovery[node], data.end)
    min_length = max(data.bounds.earliest.recovery[node] - reduce_max(start), 0)
    max_length = max(min(last_recovery - reduce_min(start), max_period), min_length - 1)
    return start, min_length, max_length if reduce_min(start) <= data.end else _NEVER_INFECTIOUS


@device_function
def _tabulate_excess_hazards(
    node: int,
    row: int,
    max_period: int,
    data: ModelData,
    state: State,
    hazard_by_step: np.ndarray,
    excess_hazards: np.ndarray,
) -> tuple[int, Lanes]:
    """Store E[node, d] from `excess_hazards[row]` on, and return the next node's row and H[node].

    The first row is for a censored period, which outlasts `data.end`. One row follows for each length of
    `_get_length_range`. A node that is never infectious has no rows.
    """
    start, min_length, max_length = _get_length_range(node, max_period, data, state)
    if max_length == _NEVER_INFECTIOUS:
        return row, start * 0.0
    start_step = reduce_min(start)
    has_common_start = start_step == reduce_max(start)
    stop_step = min(np.int64(data.bounds.latest.recovery[node]), reduce_max(start) + max_period)
    for t in range(start_step, stop_step + 1):
        store(hazard_by_step, t, 0.0)
    add_exerted_hazards(node, 1.0, start_step, stop_step, data, state, hazard_by_step)
    cumulative_hazard = start * 0.0
    for t in range(start_step, stop_step + 1):  # Make `hazard_by_step[t]` the sum over the steps `[start, t)`.
        step_hazard = where(start <= t, load(hazard_by_step, t), 0.0)
        store(hazard_by_step, t, cumulative_hazard)
        cumulative_hazard += step_hazard

    min_recovery = maximum(start, get_node_field(node, MIN_RECOVERY_TIME, state))
    min_recovery = maximum(min_recovery, data.bounds.earliest.recovery[node])
    max_recovery = min(stop_step, data.end)
    min_hazard = gather(hazard_by_step, min_recovery)
    can_be_censored = (start + max_period > data.end) & (stop_step > data.end)
    store(excess_hazards, row, where(can_be_censored, load(hazard_by_step, stop_step) - min_hazard, _INFEASIBLE_HAZARD))
    for length in range(min_length, max_length + 1):
        recovery = start + length
        if has_common_start:  # This saves the gather.
            hazard = load(hazard_by_step, min(start_step + length, stop_step))
        else:
            hazard = gather(hazard_by_step, minimum(recovery, stop_step))
        is_feasible = (recovery >= min_recovery) & (recovery <= max_recovery)
        excess_hazard = where(is_feasible, hazard - min_hazard, _INFEASIBLE_HAZARD)
        store(excess_hazards, row + 1 + length - min_length, excess_hazard)
    return row + max_length - min_length + 2, min_hazard


@device_function
def _compute_weight(period_log_prob: Lanes, hazard: Lanes, start: Lanes, data: ModelData, state: State) -> Lanes:
    """Return P(period) * exp(-hazard). A source's period is conditional on lasting at least one step."""
    log_condition = where(start == 0, load(state.durations, get_survival_offset(data) + 1), 0.0)
    return exp(period_log_prob - log_condition - hazard)


@device_function
def _compute_censored_weight(
    start: Lanes, rate_factor: Lanes, row: int, data: ModelData, state: State, excess_hazards: np.ndarray
) -> Lanes:
    """Return the weight of a period that outlasts `data.end`, for the node whose excess hazards begin at `row`."""
    log_survival = gather(state.durations, get_survival_offset(data) + (data.end + 1.0) - start)
    return _compute_weight(log_survival, rate_factor * load(excess_hazards, row), start, data, state)


@device_function
def _sum_weights(
    start: Lanes,
    min_length: int,
    max_length: int,
    rate_factor: Lanes,
    row: int,
    data: ModelData,
    state: State,
    excess_hazards: np.ndarray,
) -> Lanes:
    """Return sum_d(P(period = d) * exp(-rate_factor * E[i, d])), for the node i whose excess hazards begin at `row`."""
    total = _compute_censored_weight(start, rate_factor, row, data, state, excess_hazards)
    for length in range(min_length, max_length + 1):
        hazard = rate_factor * load(excess_hazards, row + 1 + length - min_length)
        total += _compute_weight(load(state.durations, length), hazard, start, data, state)
    return total


@device_function
def _marginalize_recoveries(
    rate_factor: Lanes, max_period: int, data: ModelData, state: State, excess_hazards: np.ndarray
) -> Lanes:
    """Return the sum over the cases of the logarithm of `_sum_weights`."""
    log_likelihood = rate_factor * 0.0
    row = 0
    for node in range(data.sink):
        start, min_length, max_length = _get_length_range(node, max_period, data, state)
        if max_length != _NEVER_INFECTIOUS:
            total = _sum_weights(start, min_length, max_length, rate_factor, row, data, state, excess_hazards)
            log_likelihood += log(maximum(total, MIN_DENOMINATOR))
            row += max_length - min_length + 2
    return log_likelihood


@device_function
def _sample_recoveries(
    rate_factor: Lanes, max_period: int, data: ModelData, state: State, key: Lanes, excess_hazards: np.ndarray
) -> None:
    """Sample each case's recovery time by inverting the CDF of the weights P(period = d) * exp(-c * E[i, d]).

    The first outcome is a censored period, with a recovery at `data.end + 1`. If all weights underflow, the case keeps
    its time. `state.durations[d]` is log P(period = d), and `rate_factor` is c.
    """
    row = 0  # The node's first row in `excess_hazards`: that of the censored period, followed by one for each length.
    for node in range(data.sink):
        start, min_length, max_length = _get_length_range(node, max_period, data, state)
        if max_length == _NEVER_INFECTIOUS:
            continue
        total = _sum_weights(start, min_length, max_length, rate_factor, row, data, state, excess_hazards)
        threshold = uniform(key, node) * total
        cumulative = _compute_censored_weight(start, rate_factor, row, data, state, excess_hazards)
        current_recovery = load(state.times.recovery, node)
        recovery = where(cumulative > 0, data.end + 1.0, current_recovery)
        for length in range(min_length, max_length + 1):
            hazard = rate_factor * load(excess_hazards, row + 1 + length - min_length)
            weight = _compute_weight(load(state.durations, length), hazard, start, data, state)
            recovery = where((cumulative < threshold) & (weight > 0), start + length, recovery)
            cumulative += weight
        store(state.times.recovery, node, recovery)
        row += max_length - min_length + 2
