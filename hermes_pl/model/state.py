"""The state of the chains, as kernels hold it: histories, parameters, and the values that are cached from them."""

from typing import NamedTuple

import numpy as np

from hermes_pl.backends.compiler.jit import device_function
from hermes_pl.backends.compiler.lanes import Index, Lanes, allocate_lanes, load, maximum, prefetch, store, where
from hermes_pl.backends.compiler.specialization import is_present, static_flag
from hermes_pl.backends.compiler.structures import ABSENT
from hermes_pl.data import History
from hermes_pl.data.evidence import LatentHistory
from hermes_pl.data.model_data import ModelData

# The fields of `TransmissionState.by_node`. `model.augmentation` and the updates that sample offspring maintain them.
INFECTIVITY = 0
INFECTOR_COUNT = 1  # The number of edges in the node's pressure, as a float32 sum that should be 0 seldom is.
BACKGROUND_PRESSURE = 2  # The pressure that equals the background hazard at its infection; huge if a group infected it.
AT_RISK_UNTIL = 3  # The continuous time of its infection. It is 0 for a case of an open population.
CAUSE_GROUP = 4  # The group that infected it, or -1.
INFECTOR = 5  # The neighbor that infected it, or -1, as sampled with the last statistics.
OFFSPRING_COUNT = 6
MIN_RECOVERY_TIME = 7  # The infection time of its last offspring.
EXPECTED_OFFSPRING = 8  # At an infectivity of 1.
NODE_FIELD_COUNT = 9

# The fields of `TransmissionState.by_group`, for each group and step.
INFECTIOUS_WEIGHT = 0  # The sum of `get_weighted_infectivity` over the infectious members.
INFECTIOUS_COUNT = 1
TIME_AT_RISK = 2  # Summed over the members.
INFECTION_COUNT = 3  # The infections that the group caused.
GROUP_FIELD_COUNT = 4

# The fields of `TransmissionState.by_step`.
TREND = 0
REPORTED_TREND = 1  # The trend times the probability that an infection in this step is reported.
STEP_FIELD_COUNT = 2


class TransmissionState(NamedTuple):
    """The augmented variables and tables of heterogeneous transmission. An item's fields are consecutive rows."""

    by_node: np.ndarray
    by_group: np.ndarray
    by_step: np.ndarray
    layer_rates: np.ndarray


class State(NamedTuple):
    """(batch, row, lane) arrays, or one batch or one chain of them."""

    times: History
    pressure: np.ndarray  # By node: the sum of `get_active_pressure` over its edges, in the step of its infection.
    parameters: np.ndarray
    durations: np.ndarray  # See `model.durations`. It has no rows if recovery is geometric and there is no latency.
    transmission: TransmissionState  # Absent under homogeneous transmission.

    @classmethod
    def allocate(cls, data: ModelData, times: History, parameters: np.ndarray, is_single_chain: bool = False) -> State:
        """Return a state around `times` and `parameters`, with every infectivity 1 and all other values 0.

        With `is_single_chain` the new arrays are flat, and otherwise they have as many batches as `parameters`.
        """

        def allocate_rows(row_count: int) -> np.ndarray:
            if is_single_chain:
                return np.zeros(row_count, np.float32)
            return allocate_lanes((len(parameters), row_count), np.float32)

        transmission = ABSENT
        has_duration_table = data.period_shape_row >= 0
        if is_heterogeneous(data):
            spec = data.transmission
            has_duration_table |= bool(spec.is_open or len(spec.period) or len(spec.latent))
            by_node = allocate_rows(data.size * NODE_FIELD_COUNT)
            (by_node if is_single_chain else by_node.swapaxes(0, 1))[INFECTIVITY::NODE_FIELD_COUNT] = 1
            transmission = TransmissionState(
                by_node,
                allocate_rows(len(spec.memberships.layer) * data.end * GROUP_FIELD_COUNT),
                allocate_rows((data.end + 1) * STEP_FIELD_COUNT),
                allocate_rows(len(spec.rate_rows)),
            )
        durations = allocate_rows(4 * (data.end + 2) + 1 if has_duration_table else 0)
        return cls(times, allocate_rows(data.size), parameters, durations, transmission)


@static_flag
def is_heterogeneous(data: ModelData) -> bool:
    """Return whether the model has a `TransmissionSpec`. Otherwise a contact's hazard is one rate times its weight."""
    return is_present(data.transmission)


@static_flag
def has_latent_period(times: History) -> bool:
    return isinstance(times, LatentHistory)


def has_superspreading(data: ModelData) -> bool:
    return is_heterogeneous(data) and data.transmission.dispersion_row >= 0


def has_groups(data: ModelData) -> bool:
    return is_heterogeneous(data) and len(data.transmission.memberships.layer) > 0


@device_function
def is_open_population(data: ModelData) -> bool:
    return data.transmission.is_open if is_heterogeneous(data) else False


@device_function
def get_infectious_event(times: History) -> int:
    """Return the index in `times` of becoming infectious. It serves for arrays, which a function cannot return."""
    return 2 if has_latent_period(times) else 0


@device_function
def get_infectious_start(times: History) -> Lanes:
    """Return the time at which a node with these times becomes infectious."""
    return times.infectious_from if has_latent_period(times) else times.infection


@device_function
def build_times(template: History, infection: Lanes, recovery: Lanes, infectious_start: Lanes) -> History:
    """Return times of the class of `template`. Without a latent period, `infectious_start` is dropped."""
    if has_latent_period(template):
        return LatentHistory(infection, recovery, infectious_start)
    return History(infection, recovery)


@device_function
def get_infectious_bound(bounds: History, node: int) -> Index:
    """Return the node's bound on becoming infectious, from the earliest or the latest `bounds`."""
    return np.int64(bounds[get_infectious_event(bounds)][node])


@device_function
def has_censored_time(node: int, data: ModelData) -> bool:
    """Return whether the evidence leaves any of the node's event times open."""
    earliest, latest = data.bounds
    return (
        earliest.infection[node] < latest.infection[node]
        or earliest.recovery[node] < latest.recovery[node]
        or get_infectious_bound(earliest, node) < get_infectious_bound(latest, node)
    )


@device_function
def select_row(times: History, index: Index) -> History:
    """Return each event's array of `times`, indexed by `index`."""
    return build_times(times, times.infection[index], times.recovery[index], times[get_infectious_event(times)][index])


@device_function
def select_chains(state: State, index: Index) -> State:
    """Return a view of each array of `state`. `index` is a batch, or `(batch, slice(None), lane)` for one chain."""
    if is_present(state.transmission):
        by_node, by_group, by_step, layer_rates = state.transmission
        transmission = TransmissionState(by_node[index], by_group[index], by_step[index], layer_rates[index])
    else:
        transmission = state.transmission
    times = select_row(state.times, index)
    return State(times, state.pressure[index], state.parameters[index], state.durations[index], transmission)


@device_function
def get_event_times(node: int, state: State) -> History:
    times = state.times
    infectious_start = load(times[get_infectious_event(times)], node)
    return build_times(times, load(times.infection, node), load(times.recovery, node), infectious_start)


@device_function
def set_event_times(node: int, state: State, times: History) -> None:
    """Store the node's times. The caller must update the pressures."""
    store(state.times[get_infectious_event(times)], node, get_infectious_start(times))
    store(state.times.infection, node, times.infection)
    store(state.times.recovery, node, times.recovery)


@device_function
def select_times(condition: Lanes, if_true: History, if_false: History) -> History:
    """Apply `where` to each event."""
    infection = where(condition, if_true.infection, if_false.infection)
    recovery = where(condition, if_true.recovery, if_false.recovery)
    infectious_start = where(condition, get_infectious_start(if_true), get_infectious_start(if_false))
    return build_times(if_true, infection, recovery, infectious_start)


@device_function
def get_infection_step(node: int, state: State) -> Lanes:
    """Return the step in which the node was infected: 0 for a source, and `end` if it never was."""
    return maximum(load(state.times.infection, node) - 1.0, 0.0)


@device_function
def prefetch_node(node: int, state: State) -> None:
    prefetch(state.times.infection, node)
    prefetch(state.times.recovery, node)
    prefetch(state.pressure, node)


@device_function
def get_node_field(node: int, field: int, state: State) -> Lanes:
    return load(state.transmission.by_node, np.int64(node) * NODE_FIELD_COUNT + field)


@device_function
def set_node_field(node: int, field: int, state: State, value: Lanes) -> None:
    store(state.transmission.by_node, np.int64(node) * NODE_FIELD_COUNT + field, value)
