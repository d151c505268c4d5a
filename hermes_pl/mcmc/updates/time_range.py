"""The times that a node's full conditional covers."""

from typing import NamedTuple

import numpy as np

from hermes_pl.backends.compiler.jit import device_function
from hermes_pl.backends.compiler.lanes import Index, Lanes, load, maximum, reduce_max, where
from hermes_pl.data.model_data import ModelData
from hermes_pl.model.durations import get_max_duration_row
from hermes_pl.model.state import State, get_event_times, get_infectious_bound, get_infectious_start


class TimeRange(NamedTuple):
    """The bounds leave it open whether the node is infectious at the times `low <= t < high`.

    It becomes infectious at one of `low..last_infection`, and recovers at one of `first_recovery..high`. An observed
    event is clipped to the end of the range.
    """

    low: Index
    last_infection: Index
    first_recovery: Index
    high: Index


@device_function
def get_time_range(node: int, data: ModelData) -> TimeRange:
    earliest, latest = data.bounds
    min_start = get_infectious_bound(earliest, node)
    max_start = get_infectious_bound(latest, node)
    min_recovery = np.int64(earliest.recovery[node])
    max_recovery = np.int64(latest.recovery[node])
    low = min_start if min_start < max_start else min_recovery
    high = max_recovery if min_recovery < max_recovery else max_start
    return TimeRange(low, max(max_start, low), min(min_recovery, high), high)


@device_function
def get_truncated_range(node: int, data: ModelData, state: State) -> TimeRange:
    """Return `get_time_range`, without the recovery times that a duration table makes negligible."""
    low, last_infection, first_recovery, high = get_time_range(node, data)
    if len(state.durations):
        last_likely_recovery = get_infectious_bound(data.bounds.latest, node) + get_max_period(node, data, state)
        high = min(high, max(last_likely_recovery, first_recovery))
    return TimeRange(low, last_infection, first_recovery, high)


@device_function
def get_max_period(node: int, data: ModelData, state: State) -> int:
    """Return the longest infectious period to consider. It is never shorter than the node's current one."""
    times = get_event_times(node, state)
    return reduce_max(
        maximum(load(state.durations, get_max_duration_row(data)), times.recovery - get_infectious_start(times))
    )


@device_function
def get_last_recovery(node: int, data: ModelData, time_range: TimeRange) -> Index:
    return max(time_range.high, np.int64(data.bounds.earliest.recovery[node]))


@device_function
def reflect_quantile(probabilities: np.ndarray, first: int, last: int, time: Lanes, noise: Lanes) -> Lanes:
    """Return 1 - u, for u uniform within the interval of the CDF that belongs to `time`.

    Inverting the CDF there is an overrelaxed update, which leaves `probabilities[first : last + 1]` invariant. `noise`
    is uniform on (0, 1).
    """
    mass_above = mass_at_time = noise * 0.0
    for t in range(first, last + 1):
        mass_above = mass_above + where(time < t, load(probabilities, t), 0.0)
        mass_at_time = mass_at_time + where(time == t, load(probabilities, t), 0.0)
    return where(mass_at_time > 0, mass_above + noise * mass_at_time, noise)
