"""The full conditional of one node's event times, for latent and infectious periods of any distribution.

For an infection at `e`, becoming infectious at `a` and a recovery at `b`, it is proportional to

    P(infection at e) * P(latent period = a - e) * P(infectious period = b - a) * exp(S[b] - S[a])

where S[t] is the sum of `log_ratio` before `t`. The weights of observations multiply the terms of `e` and `b`. Without
a latent period, `e = a`. A period that outlasts `data.end` is censored, and has its survival probability instead.

First `a` is sampled with `e` and `b` marginalized, which costs the width of its bounds times the longest period. Given
`a`, the other two are independent. In this module, a node's *start* is `a`.
"""

import numpy as np

from hermes_pl.backends.compiler.jit import device_function
from hermes_pl.backends.compiler.lanes import (
    LOG_ZERO,
    Lanes,
    exp,
    gather,
    hazard_to_probability,
    load,
    log,
    maximum,
    store,
    where,
)
from hermes_pl.backends.compiler.rng import derive_key, uniform
from hermes_pl.backends.workspace import Scratch
from hermes_pl.data import History
from hermes_pl.data.model_data import ModelData
from hermes_pl.mcmc.updates.time_range import TimeRange, get_last_recovery, get_max_period, reflect_quantile
from hermes_pl.model.density import Model
from hermes_pl.model.durations import (
    MIN_INITIAL_LATENT_LOG_PROB,
    compute_latent_log_prob,
    get_latent_offset,
    get_survival_offset,
)
from hermes_pl.model.observation import get_log_time_weight, has_time_weights
from hermes_pl.model.progression import INFECTION, RECOVERY
from hermes_pl.model.sources import get_source_log_odds
from hermes_pl.model.state import (
    State,
    build_times,
    get_event_times,
    get_infectious_bound,
    get_infectious_start,
    has_latent_period,
    is_open_population,
)
from hermes_pl.model.transmission import compute_total_hazard, get_background_hazard

# For times in the wrong order. It is below any sum of `LOG_ZERO` terms, so even an infeasible state stays ordered.
_OUT_OF_ORDER_LOG_WEIGHT = 8 * LOG_ZERO

_NO_CENSORED_TIME = -1


@device_function
def compute_semi_markov_conditional(
    node: int,
    data: ModelData,
    state: State,
    model: Model,
    time_range: TimeRange,
    required_start: Lanes,
    required_stop: Lanes,
    scratch: Scratch,
) -> Lanes:
    """Store the marginal probability of each start `a` in `scratch.infectious`. It is proportional to

        exp(-S[a]) * sum_e(P(infection at e) * P(latent period = a - e)) * sum_b(P(period = b - a) * exp(S[b]))

    where `a <= required_start` and `b >= required_stop`. For `sample_semi_markov_times`, this also leaves
    log P(infection at e) in `scratch.log_weight`, and S[b] plus the log-weight of observations in `scratch.recovery`.

    Returns the logarithm of the normalizer, as `compute_full_conditional` does. If the start is observed, it omits the
    sum over `b`, which depends on neither the pressure nor the rates that act on the node.
    """
    min_start = get_infectious_bound(data.bounds.earliest, node)
    max_start = get_infectious_bound(data.bounds.latest, node)
    min_recovery = np.int64(data.bounds.earliest.recovery[node])
    max_recovery = get_last_recovery(node, data, time_range)
    compute_infection_log_weights(node, data, model, scratch)

    prefix_log_ratio = required_start * 0.0  # S[t]
    for t in range(min_start, max_recovery + 1):
        if t <= max_start:
            store(scratch.infectious, t, where(required_start >= t, 0.0 - prefix_log_ratio, LOG_ZERO))
        if t >= min_recovery:
            log_time_weight = (
                get_log_time_weight(data, RECOVERY, node, t)
                if has_time_weights(data) and min_recovery < max_recovery
                else 0.0
            )
            store(scratch.recovery, t, where(required_stop <= t, prefix_log_ratio + log_time_weight, LOG_ZERO))
        if time_range.low <= t < time_range.high:
            prefix_log_ratio += load(scratch.log_ratio, t)

    max_period = get_max_period(node, data, state)
    for start in range(min_start, max_start + 1 if min_start < max_start else min_start):
        first_recovery = max(start, min_recovery)
        last_recovery = max(min(max_recovery, start + max_period), first_recovery)
        log_recovery_sum = _convolve_durations(
            scratch.recovery, first_recovery, last_recovery, -start, 1, data.end + 1, data, state
        )
        if start == 0:  # A source's period is conditional on lasting at least one step.
            log_recovery_sum -= load(state.durations, get_survival_offset(data) + 1)
        log_weight = load(scratch.infectious, start) + log_recovery_sum
        store(scratch.infectious, start, log_weight + _marginalize_infection(node, start, data, state, scratch))
    log_normalizer = _normalize_log_weights(scratch.infectious, min_start, max_start)
    if min_start == max_start and data.bounds.earliest.infection[node] < data.bounds.latest.infection[node]:
        log_normalizer += _marginalize_infection(node, min_start, data, state, scratch)
    return log_normalizer


@device_function
def compute_infection_log_weights(node: int, data: ModelData, model: Model, scratch: Scratch) -> None:
    """Store log P(infection at t) in `scratch.log_weight`, relative to escaping infection throughout the bounds.

    With H[t] the total hazard under `scratch.pressure[t]`, and R[t] the sum of H from `t` to the latest infection time,
    it is

        R[t] + log(1 - exp(-H[t]))    for 1 <= t <= end, or log(H[t]) in an open population
        R[1] + source log-odds        for t = 0, or the log-odds alone in an open population
        0                             for t = end + 1

    plus the log-weight of observations. It is 0 if the infection time is observed.
    """
    earliest = np.int64(data.bounds.earliest.infection[node])
    latest = np.int64(data.bounds.latest.infection[node])
    suffix_hazard = get_background_hazard(model.rates) * 0.0  # R[t]
    for t in range(latest, earliest - 1, -1):
        log_weight = suffix_hazard
        if earliest < latest and t == 0:
            log_weight = suffix_hazard + get_source_log_odds(model.sources)
        elif earliest < latest and t <= data.end:
            hazard = compute_total_hazard(model.rates, load(scratch.pressure, t))
            suffix_hazard += hazard
            log_weight = log(hazard) if is_open_population(data) else suffix_hazard + log(hazard_to_probability(hazard))
        if earliest < latest and has_time_weights(data):
            log_weight += get_log_time_weight(data, INFECTION, node, t)
        store(scratch.log_weight, t, log_weight)
    if is_open_population(data) and earliest == 0 < latest:
        store(scratch.log_weight, 0, load(scratch.log_weight, 0) - suffix_hazard)


@device_function
def _marginalize_infection(node: int, start: int, data: ModelData, state: State, scratch: Scratch) -> Lanes:
    """Return the logarithm of sum_e(P(infection at e) * P(latent period = start - e))."""
    if not has_latent_period(state.times):
        return load(scratch.log_weight, start)
    earliest = np.int64(data.bounds.earliest.infection[node])
    latest = np.int64(data.bounds.latest.infection[node])
    latent_row = get_latent_offset(data) + start + get_survival_offset(data) * (start > data.end)  # For e = 0.
    if start == 0:  # A source has no latent period.
        return load(scratch.log_weight, 0)
    if latest == 0:  # The node is known to be latent at time 0.
        return maximum(load(state.durations, latent_row), MIN_INITIAL_LATENT_LOG_PROB)
    first_infection = max(earliest, 1, start - data.transmission.max_latent_period)
    last_infection = min(latest, start)
    return _convolve_durations(
        scratch.log_weight, first_infection, last_infection, latent_row, -1, _NO_CENSORED_TIME, data, state
    )


@device_function
def _convolve_durations(
    log_weights: np.ndarray,
    first: int,
    last: int,
    base_row: int,
    direction: int,
    censored_time: int,
    data: ModelData,
    state: State,
) -> Lanes:
    """Return the logarithm of the sum over `t` of exp(log_weights[t] + state.durations[base_row + direction * t]).

    Args:
        log_weights: By time.
        first: The first time of the sum.
        last: Its last time, inclusive.
        base_row: The row of the duration table for `t = 0`.
        direction: 1 if the period ends at `t`, or -1 if it begins at `t`.
        censored_time: The time that stands for a period that has not ended, and so takes the survival probability.
    """
    max_log_term = load(state.durations, 0) * 0.0 + LOG_ZERO
    for t in range(first, last + 1):
        row = base_row + direction * t + get_survival_offset(data) * (t == censored_time)
        max_log_term = maximum(max_log_term, load(log_weights, t) + load(state.durations, row))
    if first == last:
        return max_log_term
    scaled_sum = max_log_term * 0.0
    for t in range(first, last + 1):
        row = base_row + direction * t + get_survival_offset(data) * (t == censored_time)
        scaled_sum += exp(load(log_weights, t) + load(state.durations, row) - max_log_term)
    return max_log_term + log(scaled_sum)


@device_function
def _normalize_log_weights(values: np.ndarray, first: int, last: int) -> Lanes:
    """Turn the log-weights `values[first : last + 1]` into probabilities, and return the logarithm of their sum."""
    max_log_weight = load(values, first)
    if first == last:
        store(values, first, 1.0)
        return max_log_weight
    for t in range(first + 1, last + 1):
        max_log_weight = maximum(max_log_weight, load(values, t))
    scaled_sum = max_log_weight * 0.0
    for t in range(first, last + 1):
        weight = exp(load(values, t) - max_log_weight)
        store(values, t, weight)
        scaled_sum += weight
    for t in range(first, last + 1):
        store(values, t, load(values, t) * (1.0 / scaled_sum))
    return max_log_weight + log(scaled_sum)


@device_function
def _invert_cdf(probabilities: np.ndarray, first: int, last: int, quantile: Lanes) -> Lanes:
    """Return the time at `quantile` of `probabilities[first : last + 1]`, never one with a probability of 0."""
    cumulative = quantile * 0.0
    time = quantile * 0.0 + first
    for t in range(first, last + 1):
        time = where((cumulative < quantile) & (load(probabilities, t) > 0), t, time)
        cumulative += load(probabilities, t)
    return time


@device_function
def sample_semi_markov_times(
    node: int, data: ModelData, state: State, time_range: TimeRange, key: Lanes, is_overrelaxed: bool, scratch: Scratch
) -> History:
    """Sample the node's start `a`, and given that its other times. It must follow `compute_semi_markov_conditional`.

    A recovery at `b` has a probability proportional to P(period = b - a) * exp(S[b]). The probabilities given `a` are
    left in `scratch.recovery` and `scratch.infection`. `is_overrelaxed` reflects the current start in its CDF.
    """
    min_start = get_infectious_bound(data.bounds.earliest, node)
    max_start = get_infectious_bound(data.bounds.latest, node)
    min_recovery = np.int64(data.bounds.earliest.recovery[node])
    max_recovery = get_last_recovery(node, data, time_range)
    node_key = derive_key(key, node)

    quantile = uniform(node_key, 0)
    if is_overrelaxed:
        current_start = get_infectious_start(get_event_times(node, state))
        quantile = reflect_quantile(scratch.infectious, min_start, max_start, current_start, quantile)
    start = _invert_cdf(scratch.infectious, min_start, max_start, quantile)

    for t in range(min_recovery, max_recovery + 1):
        row_offset = get_survival_offset(data) * (t > data.end)
        if min_start < max_start:
            period_log_prob = gather(state.durations, row_offset + maximum(t - start, 0.0))
        else:  # All chains have the same start, which saves the gather.
            period_log_prob = load(state.durations, row_offset + t - min_start)
        log_weight = load(scratch.recovery, t) + period_log_prob
        store(scratch.recovery, t, where(start <= t, log_weight, _OUT_OF_ORDER_LOG_WEIGHT))
    _normalize_log_weights(scratch.recovery, min_recovery, max_recovery)
    recovery = _invert_cdf(scratch.recovery, min_recovery, max_recovery, uniform(node_key, 1))

    infection = _sample_infection(node, start, data, state, uniform(node_key, 2), scratch)
    return build_times(state.times, infection, recovery, start)


@device_function
def _sample_infection(
    node: int, start: Lanes, data: ModelData, state: State, quantile: Lanes, scratch: Scratch
) -> Lanes:
    """Sample the infection time `e` in proportion to P(infection at e) * P(latent period = start - e).

    The probabilities are left in `scratch.infection`. Without a latent period they are the start's marginal ones.
    """
    earliest = np.int64(data.bounds.earliest.infection[node])
    latest = np.int64(data.bounds.latest.infection[node])
    if not has_latent_period(state.times):
        for t in range(earliest, latest + 1):
            store(scratch.infection, t, load(scratch.infectious, t))
        return start
    min_start = get_infectious_bound(data.bounds.earliest, node)
    max_start = get_infectious_bound(data.bounds.latest, node)
    for t in range(earliest, latest + 1):
        if min_start < max_start:
            times = build_times(state.times, start * 0.0 + t, start, start)
            latent_log_prob = compute_latent_log_prob(times, data, state, data.end)
        else:  # All chains have the same start, which saves the gather.
            row = get_latent_offset(data) + min_start - t + get_survival_offset(data) * (min_start > data.end)
            latent_log_prob = load(state.durations, row)
        # A node infected at time 0 is a source, and infectious at once, unless that infection is observed.
        is_ordered = start >= t if t > 0 or latest == 0 else start == 0
        log_weight = load(scratch.log_weight, t) + latent_log_prob
        store(scratch.infection, t, where(is_ordered, log_weight, _OUT_OF_ORDER_LOG_WEIGHT))
    _normalize_log_weights(scratch.infection, earliest, latest)
    return _invert_cdf(scratch.infection, earliest, latest, quantile)
