"""Disease progression: the events of a case, when it is infectious, and geometric recovery.

A node may recover as soon as it becomes infectious, but a source is infectious for at least one step.
`model.durations` implements the infectious periods that are not geometric.
"""

from typing import NamedTuple

import numpy as np

from hermes_pl.backends.compiler.jit import device_function
from hermes_pl.backends.compiler.lanes import (
    Lanes,
    add,
    hazard_to_probability,
    load,
    log,
    maximum,
    minimum,
    reduce_max,
    reduce_min,
    where,
)
from hermes_pl.backends.compiler.rng import sample_geometric
from hermes_pl.data import History
from hermes_pl.model.parameters import RECOVERY_RATE
from hermes_pl.model.state import State, get_infectious_start
from hermes_pl.model.statistics import EVENT_COUNTS, EXPOSURES

EVENTS = ("infection", "recovery", "infectious_from")
"""The names of the events in saved results, in the order of the fields of a `History`."""

INFECTION, RECOVERY, INFECTIOUS = range(len(EVENTS))

BASE_EVENT_COUNT = len(History._fields)
"""The number of events that every history has, which excludes `infectious_from`."""


def get_state_names(history: History) -> tuple[str, ...]:
    """Return the names of the compartments, indexed by the number of events that a node has had."""
    return ("S", "E", "I", "R") if history.is_latent else ("S", "I", "R")


class RecoveryLogProbs(NamedTuple):
    """The log-probabilities per step of staying infectious and of recovering. Both are 0 with a duration table."""

    log_stay: Lanes
    log_recover: Lanes


@device_function
def get_recovery_log_probs(state: State) -> RecoveryLogProbs:
    hazard = load(state.parameters, RECOVERY_RATE)
    if len(state.durations):
        return RecoveryLogProbs(hazard * 0.0, hazard * 0.0)
    return RecoveryLogProbs(0.0 - hazard, log(hazard_to_probability(hazard)))


@device_function
def is_infectious(times: History, step: Lanes) -> Lanes:
    return (get_infectious_start(times) <= step) & (step < times.recovery)


@device_function
def count_infectious_steps(times: History, start_step: Lanes, stop_step: Lanes) -> Lanes:
    """Return the number of steps in `[start_step, stop_step)` in which the node is infectious."""
    return maximum(minimum(times.recovery, stop_step) - maximum(get_infectious_start(times), start_step), 0.0)


@device_function
def get_infectious_range(times: History, start_step: int, stop_step: int) -> range:
    """Return the part of `[start_step, stop_step)` that covers the node's infectious steps in every chain."""
    is_ever_infectious = get_infectious_start(times) < times.recovery
    earliest_start = reduce_min(where(is_ever_infectious, get_infectious_start(times), stop_step))
    latest_recovery = reduce_max(where(is_ever_infectious, times.recovery, start_step))
    return range(max(np.int64(start_step), earliest_start), min(np.int64(stop_step), latest_recovery))


@device_function
def get_log_survival(log_probs: RecoveryLogProbs, time: int) -> Lanes:
    """Return the log-probability that an infectious node does not recover at `time`. None can recover at time 0."""
    return log_probs.log_stay * (time > 0)


@device_function
def add_recovery_statistics(
    times: History, log_probs: RecoveryLogProbs, after: int, until: int, statistics: np.ndarray
) -> Lanes:
    """Add a node's recovery trials at the times `after < t <= until` to `statistics`; return their log-probability."""
    stay_count = count_infectious_steps(times, max(after, 0) + 1, until + 1)
    recovery_count = where((times.recovery > after) & (times.recovery <= until), 1.0, 0.0)
    add(statistics, EVENT_COUNTS + RECOVERY_RATE, recovery_count)
    add(statistics, EXPOSURES + RECOVERY_RATE, stay_count)
    return stay_count * log_probs.log_stay + recovery_count * log_probs.log_recover


@device_function
def sample_geometric_recovery(
    infection: int, now: int, never: int, parameters: np.ndarray, key: int, position: int
) -> int:
    """Sample a node's recovery time in one chain.

    Args:
        infection: The node's infection time.
        now: The sample is conditioned on the node not having recovered by this time.
        never: The time `end + 1`, at which the sample is capped.
        parameters: The chain's parameter vector.
        key: The random key.
        position: The index of the random number under `key`.
    """
    recovery_min = max(infection, now + 1)
    return recovery_min + sample_geometric(key, position, parameters[RECOVERY_RATE], never - recovery_min)
