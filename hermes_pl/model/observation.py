"""The likelihood of the evidence given a node's times.

Exact observations are the bounds of `ModelData`. Within them, imperfect tests and time weights multiply the
probability. The weights come from `source_weight`, or were learned from recorded outbreaks.
"""

import numpy as np

from hermes_pl.backends.compiler.jit import device_function
from hermes_pl.backends.compiler.lanes import Lanes, add, where
from hermes_pl.data import History
from hermes_pl.data.model_data import ModelData
from hermes_pl.model.progression import BASE_EVENT_COUNT, is_infectious


@device_function
def add_observation_log_likelihood(
    log_prob: Lanes, data: ModelData, node: int, times: History, after: int, until: int
) -> Lanes:
    """Return `log_prob` plus the node's tests at the times `after < t <= until`, and the weights of its events.

    An event counts where its upper bound is, and `end + 1` counts as `end`.
    """
    for test in range(data.test_offsets[node], data.test_offsets[node + 1]):
        t = data.tests.time[test]
        if after < t <= until:
            log_prob += where(is_infectious(times, t), data.tests.log_ratio[test], 0.0)
    log_weight = times.infection * 0.0
    for event in range(BASE_EVENT_COUNT if has_time_weights(data) else 0):
        if after < min(data.bounds.latest[event][node], data.end) <= until:
            log_weight += gather_log_time_weight(data, event, node, times[event])
    return log_prob + log_weight


@device_function
def add_test_log_ratios(data: ModelData, node: int, start: int, stop: int, by_time: np.ndarray) -> None:
    """Add to `by_time[t]`, for `start <= t < stop`, the log-likelihood ratio of the node's being infectious at `t`."""
    for test in range(data.test_offsets[node], data.test_offsets[node + 1]):
        if start <= data.tests.time[test] < stop:
            add(by_time, data.tests.time[test], data.tests.log_ratio[test])


@device_function
def has_time_weights(data: ModelData) -> bool:
    return len(data.weights.log_values) > 0


@device_function
def get_log_time_weight(data: ModelData, event: int, node: int, time: int) -> float:
    """Return the log-weight of a `time` within the node's bounds. `has_time_weights` must hold."""
    return data.weights.log_values[data.weights.offsets[event][node] + time]


@device_function
def gather_log_time_weight(data: ModelData, event: int, node: int, time: Lanes) -> Lanes:
    """Return the log-weight of each chain's `time`, or 0 if the time is observed or there are no weights."""
    earliest = data.bounds.earliest[event][node]
    latest = data.bounds.latest[event][node]
    log_weight = time * 0.0
    if has_time_weights(data) and earliest < latest:
        for t in range(earliest, latest + 1):
            log_weight += where(time == t, get_log_time_weight(data, event, node, t), 0.0)
    return log_weight
