"""Sampling who infected whom, for the updates that condition on each case's offspring."""

import numpy as np

from hermes_pl.backends.compiler.jit import device_function
from hermes_pl.backends.compiler.lanes import (
    MIN_DENOMINATOR,
    Lanes,
    add,
    floor,
    load,
    log,
    log1p,
    maximum,
    minimum,
    reduce_max,
    where,
)
from hermes_pl.backends.compiler.rng import derive_key, uniform
from hermes_pl.backends.phases import Context, PerChain
from hermes_pl.data.model_data import ModelData
from hermes_pl.mcmc.chains.chains import Chains
from hermes_pl.mcmc.updates.collapsed_period import CollapsedPeriodUpdate
from hermes_pl.mcmc.updates.contract import Phase, Update
from hermes_pl.model.groups import get_group_row, get_infectious_weight, get_memberships
from hermes_pl.model.progression import get_infectious_range, is_infectious
from hermes_pl.model.state import (
    INFECTION_COUNT,
    INFECTIOUS_COUNT,
    INFECTIOUS_WEIGHT,
    INFECTOR,
    MIN_RECOVERY_TIME,
    OFFSPRING_COUNT,
    State,
    get_event_times,
    get_node_field,
    has_superspreading,
    set_node_field,
)
from hermes_pl.model.transmission import get_weighted_infectivity


class OffspringUpdate(Update):
    """Samples each node's `OFFSPRING_COUNT` and `MIN_RECOVERY_TIME`, from the infections up to `until`, by default all.

    It must follow `ComputeStatistics` for the same times. It empties the groups' infectious totals, which
    `ResampleCauses` rebuilds.
    """

    def __init__(self, until: int | None = None) -> None:
        self.until = until

    def get_interval(self, chains: Chains) -> int:
        if has_superspreading(chains.data):
            return 1
        return CollapsedPeriodUpdate().get_interval(chains) if self.until is None else 0

    def build_phases(self, chains: Chains) -> list[Phase]:
        until = chains.data.end if self.until is None else self.until
        return [PerChain(_sample_all_offspring, until, stream="offspring")]


@device_function
def _sample_all_offspring(context: Context, statistics: np.ndarray, until: int) -> None:
    """Sample and store every node's offspring. A group's members must do so in sequence, so it is not a node phase."""
    for node in range(context.data.sink):
        node_key = derive_key(context.key, node)
        offspring_count, min_recovery_time = _sample_offspring(node, context.data, context.state, until, node_key)
        set_node_field(node, OFFSPRING_COUNT, context.state, offspring_count)
        set_node_field(node, MIN_RECOVERY_TIME, context.state, min_recovery_time)


@device_function
def _sample_offspring(node: int, data: ModelData, state: State, until: int, key: Lanes) -> tuple[Lanes, Lanes]:
    """Return the node's number of offspring, and the infection time of the last one, or 0 if it has none.

    Its offspring along edges are the neighbors whose `INFECTOR` it is. A group's infections in a step are multinomial
    over its infectious members, and are assigned one member at a time. The node, of weighted infectivity w, gets

        Binomial(unassigned infections, w / (w + the weight of the remaining members))

    The node and those infections are then removed from the group's totals.
    """
    times = get_event_times(node, state)
    edges = data.outgoing
    by_group = state.transmission.by_group
    offspring_count = times.infection * 0.0
    min_recovery_time = times.infection * 0.0
    for edge in range(edges.offsets[node], edges.offsets[node + 1]):
        neighbor = edges.neighbor[edge]
        if edge == edges.offsets[node] or neighbor != edges.neighbor[edge - 1]:  # Parallel edges count once.
            is_offspring = where(get_node_field(neighbor, INFECTOR, state) == node, 1.0, 0.0)
            offspring_count += is_offspring
            min_recovery_time = maximum(min_recovery_time, is_offspring * load(state.times.infection, neighbor))
    for membership in get_memberships(node, data):
        weight = get_weighted_infectivity(node, membership, data, state)
        for t in get_infectious_range(times, 0, until):
            infectious_mask = where(is_infectious(times, t), 1.0, 0.0)
            add(by_group, get_group_row(membership, t, INFECTIOUS_WEIGHT, data), 0.0 - infectious_mask * weight)
            add(by_group, get_group_row(membership, t, INFECTIOUS_COUNT, data), 0.0 - infectious_mask)
            unassigned_count = load(by_group, get_group_row(membership, t, INFECTION_COUNT, data)) * infectious_mask
            if reduce_max(unassigned_count):
                odds = weight / maximum(get_infectious_weight(membership, t, data, state), MIN_DENOMINATOR)
                step_key = derive_key(derive_key(key, membership), t)
                assigned_count = _sample_binomial(unassigned_count, log1p(odds), step_key)
                add(by_group, get_group_row(membership, t, INFECTION_COUNT, data), 0.0 - assigned_count)
                offspring_count += assigned_count
                min_recovery_time = maximum(min_recovery_time, where(assigned_count > 0, t + 1.0, 0.0))
    return offspring_count, min_recovery_time


@device_function
def _sample_binomial(trial_count: Lanes, hazard: Lanes, key: Lanes) -> Lanes:
    """Sample from Binomial(trial_count, 1 - exp(-hazard)).

    The failures before each success are geometric, floor(-log(u) / hazard) for a uniform u. Skipping them makes the
    cost proportional to the number of successes, and not that of the trials.
    """
    success_count = trial_count * 0.0
    completed_trials = trial_count * 0.0
    draw_index = 0
    while reduce_max(where(completed_trials < trial_count, 1.0, 0.0)):
        waiting_time = (0.0 - log(uniform(key, draw_index))) / maximum(hazard, MIN_DENOMINATOR)
        completed_trials += floor(minimum(waiting_time, trial_count)) + 1.0
        success_count += where(completed_trials <= trial_count, 1.0, 0.0)
        draw_index += 1
    return success_count
