"""Large groups, such as schools. A group keeps totals by step, so a member's update does not depend on its size."""

import numpy as np

from hermes_pl.backends.compiler.jit import device_function
from hermes_pl.backends.compiler.lanes import (
    Index,
    Lanes,
    add,
    gather,
    load,
    maximum,
    minimum,
    reduce_max,
    store,
    where,
)
from hermes_pl.data.model_data import ModelData
from hermes_pl.model.progression import get_infectious_range, is_infectious
from hermes_pl.model.state import (
    AT_RISK_UNTIL,
    CAUSE_GROUP,
    GROUP_FIELD_COUNT,
    INFECTION_COUNT,
    INFECTIOUS_COUNT,
    INFECTIOUS_WEIGHT,
    TIME_AT_RISK,
    State,
    get_event_times,
    get_infection_step,
    get_node_field,
)
from hermes_pl.model.transmission import get_group_pressure, get_time_at_risk, get_weighted_infectivity

FLOAT32_ROUNDOFF = 2.0**-24
_MIN_INFECTIOUS_WEIGHT = FLOAT32_ROUNDOFF**2  # Rounding can take the running sum of a non-empty set to 0 or below.


@device_function
def get_memberships(node: int, data: ModelData) -> range:
    offsets = data.transmission.memberships.offsets
    return range(offsets[node], offsets[node + 1])


@device_function
def get_group_row(membership: int, step: int, field: int, data: ModelData) -> Index:
    """Return the row of `TransmissionState.by_group` for the group of `membership`."""
    return (np.int64(data.transmission.memberships.group[membership]) * data.end + step) * GROUP_FIELD_COUNT + field


@device_function
def get_infectious_weight(membership: int, step: int, data: ModelData, state: State) -> Lanes:
    """Return the group's `INFECTIOUS_WEIGHT`. It is positive exactly if a member is infectious."""
    weight = load(state.transmission.by_group, get_group_row(membership, step, INFECTIOUS_WEIGHT, data))
    count = load(state.transmission.by_group, get_group_row(membership, step, INFECTIOUS_COUNT, data))
    return where(count > 0, maximum(weight, _MIN_INFECTIOUS_WEIGHT), 0.0)


@device_function
def get_group_time_at_risk(membership: int, step: int, data: ModelData, state: State) -> Lanes:
    return maximum(load(state.transmission.by_group, get_group_row(membership, step, TIME_AT_RISK, data)), 0.0)


@device_function
def get_group_pressure_at_infection(node: int, membership: int, data: ModelData, state: State) -> Lanes:
    """Return the group's pressure on the node in the step in which each chain has it infected."""
    group_rows = state.transmission.by_group[get_group_row(membership, 0, 0, data) :]
    offset = minimum(get_infection_step(node, state), data.end - 1.0) * GROUP_FIELD_COUNT
    weight = maximum(gather(group_rows, offset + INFECTIOUS_WEIGHT), _MIN_INFECTIOUS_WEIGHT)
    return get_group_pressure(
        membership, where(gather(group_rows, offset + INFECTIOUS_COUNT) > 0, weight, 0.0), data, state
    )


@device_function
def reset_group_totals(data: ModelData, state: State) -> None:
    """Set all totals to 0, except for the time at risk of the members that are known to have escaped a step."""
    known_counts = data.transmission.memberships.known_susceptible_counts
    for group in range(len(known_counts)):
        for t in range(data.end):
            for field in range(GROUP_FIELD_COUNT):
                row = (group * data.end + t) * GROUP_FIELD_COUNT + field
                store(state.transmission.by_group, row, known_counts[group, t] * (field == TIME_AT_RISK))


@device_function
def add_infectious_member(node: int, sign: float, data: ModelData, state: State) -> None:
    """Add the node to its groups' infectious totals, or with a `sign` of -1 remove it."""
    times = get_event_times(node, state)
    for membership in get_memberships(node, data):
        weight = get_weighted_infectivity(node, membership, data, state)
        for t in get_infectious_range(times, 0, data.end):
            count = where(is_infectious(times, t), sign, 0.0)
            add(state.transmission.by_group, get_group_row(membership, t, INFECTIOUS_WEIGHT, data), count * weight)
            add(state.transmission.by_group, get_group_row(membership, t, INFECTIOUS_COUNT, data), count)


@device_function
def add_susceptible_member(node: int, sign: float, data: ModelData, state: State) -> None:
    """Add the node's time at risk and its infection to its groups' totals, or with a `sign` of -1 remove them."""
    memberships = data.transmission.memberships
    by_group = state.transmission.by_group
    at_risk_until = get_node_field(node, AT_RISK_UNTIL, state)
    cause_group = get_node_field(node, CAUSE_GROUP, state)
    step = get_infection_step(node, state)
    for membership in get_memberships(node, data):
        infection_count = where(cause_group == memberships.group[membership], sign, 0.0)
        for t in range(memberships.first_censored_step[membership], min(reduce_max(step) + 1, data.end)):
            time_at_risk = get_time_at_risk(data, node, t, at_risk_until)
            add(by_group, get_group_row(membership, t, TIME_AT_RISK, data), time_at_risk * sign)
            add(by_group, get_group_row(membership, t, INFECTION_COUNT, data), where(step == t, infection_count, 0.0))
