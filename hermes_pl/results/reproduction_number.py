"""The case reproduction number: the expected number of offspring of a node that is infected at each time.

It is an expectation under each posterior draw, so its credible interval excludes the variance of the realized counts.
"""

from typing import NamedTuple

import numpy as np

from hermes_pl.backends.compiler.jit import device_function, kernel
from hermes_pl.backends.compiler.lanes import (
    MIN_DENOMINATOR,
    SIMD_WIDTH,
    add,
    allocate_lanes,
    hazard_to_probability,
    load,
    maximum,
    reduce_max,
    store,
    to_chains,
    where,
)
from hermes_pl.backends.compiler.structures import ABSENT
from hermes_pl.backends.compiler.threads import run_in_parallel
from hermes_pl.backends.workspace import Scratch
from hermes_pl.data import Problem
from hermes_pl.data.model_data import ModelData
from hermes_pl.mcmc.posterior import Draws
from hermes_pl.mcmc.updates.neighbors import compute_pressure_by_time
from hermes_pl.mcmc.updates.time_range import TimeRange
from hermes_pl.model.augmentation import reset_infectious_totals
from hermes_pl.model.density import build_state
from hermes_pl.model.groups import get_group_row, get_memberships
from hermes_pl.model.progression import get_infectious_range, is_infectious
from hermes_pl.model.state import INFECTION_COUNT, State, get_event_times, is_heterogeneous, select_chains
from hermes_pl.model.transmission import (
    apply_target_factor,
    compute_contact_hazard,
    compute_total_hazard,
    compute_trend,
    get_edge_pressure,
    get_group_pressure,
    get_rates,
    get_target_factor,
    scale_pressure,
)
from hermes_pl.results.attribution import distribute_group_attribution
from hermes_pl.results.continuation import Continuation
from hermes_pl.results.periods import compute_period_survival

MAX_DRAWS = 256
MAX_WORK = 1e8  # Edges plus node-steps, summed over the draws. One batch of draws is used even if it exceeds this.


class CohortTotals(NamedTuple):
    """(draw, time) sums over the nodes that are infected at that time. The reproduction number is their ratio."""

    offspring: np.ndarray
    cases: np.ndarray


def sum_expected_offspring(problem: Problem, data: ModelData, draws: Draws) -> CohortTotals:
    """Return the totals at the times 0..end, for an evenly spaced subset of `draws`.

    In a closed population the draws are simulated forward, so that offspring after `data.end` count too.
    """
    if problem.disease.is_open:
        return _compute_open_population_totals(problem, data, _thin_draws(draws, MAX_DRAWS))
    continuation = Continuation(problem, data, draws.parameters)
    extended_data = continuation.data
    work_per_draw = len(extended_data.incoming.neighbor) + extended_data.size * extended_data.end
    max_draw_count = int(np.clip(MAX_WORK // work_per_draw // SIMD_WIDTH * SIMD_WIDTH, SIMD_WIDTH, MAX_DRAWS))
    draws = _thin_draws(draws, max_draw_count)
    infectees = _find_possible_infectees(extended_data, continuation.indices)
    totals = CohortTotals(*np.zeros((2, len(draws.parameters), data.end + 1)))

    def sum_batches(thread_index: int, start: int, stop: int) -> None:
        for batch in range(start, stop):
            rows = slice(batch * SIMD_WIDTH, (batch + 1) * SIMD_WIDTH)
            continued_draws = continuation.continue_draws(draws.take(rows), seed=batch)
            onward = allocate_lanes((1, extended_data.size), np.float32)
            states = build_state(extended_data, *continued_draws)
            _add_expected_offspring(extended_data, states, infectees, Scratch.allocate(extended_data), onward[0])
            offspring_by_draw = to_chains(onward, len(continued_draws.parameters))[:, continuation.indices]
            for row, offspring in enumerate(offspring_by_draw, rows.start):
                infection = draws.history.infection[row, :-1]
                totals.offspring[row] = np.bincount(infection, offspring, data.end + 2)[:-1]
                totals.cases[row] = np.bincount(infection, minlength=data.end + 2)[:-1]

    batch_count = -(-len(draws.parameters) // SIMD_WIDTH)
    run_in_parallel(sum_batches, batch_count, work_per_draw)
    return totals


def _thin_draws(draws: Draws, max_count: int) -> Draws:
    draw_count = len(draws.parameters)
    return draws.take(np.linspace(0, draw_count - 1, min(draw_count, max_count)).round().astype(int))


def _find_possible_infectees(data: ModelData, infectors: np.ndarray) -> np.ndarray:
    """Return the nodes, except the sink, that have an edge from one of `infectors` or are in a group."""
    is_infector = np.zeros(data.size, bool)
    is_infector[infectors] = True
    is_infectee = np.zeros(data.size, bool)
    if is_heterogeneous(data):
        is_infectee |= np.diff(data.transmission.memberships.offsets) > 0
    is_infectee[data.outgoing.neighbor[np.repeat(is_infector, np.diff(data.outgoing.offsets))]] = True
    return np.flatnonzero(is_infectee[:-1])


def _compute_open_population_totals(problem: Problem, data: ModelData, draws: Draws) -> CohortTotals:
    """Return the totals for one hypothetical case at each time from the draw's first infection on.

    Its offspring depend only on the parameters. Without recovery their number is infinite, so both totals are set to 0.
    """
    has_started = np.arange(data.end + 1) >= draws.history.infection.min(axis=1, keepdims=True)
    survival = compute_period_survival(problem, data, draws.parameters)[:, 1:]
    latent_pmf = problem.disease.latent or (1.0,)
    # (draw, lag): the probability of being infectious `lag` steps after infection.
    infectious_by_lag = np.array([np.convolve(latent_pmf, row) for row in survival])
    trend = compute_trend(data, draws.parameters)
    # The trend keeps its last value after `end`. Weight all steps by that value, then correct those before `end`.
    last_trend = trend[:, -1:]
    weighted_steps = np.repeat(survival.sum(axis=1, keepdims=True) * last_trend, data.end + 1, axis=1)
    for lag in range(data.end):
        weighted_steps[:, : data.end - lag] += infectious_by_lag[:, [lag]] * (trend[:, lag:] - last_trend)
    total_rate = draws.parameters[:, data.transmission.rate_rows].sum(axis=1, keepdims=True)
    cases = has_started * float(problem.recovers)
    return CohortTotals(compute_contact_hazard(total_rate, 1.0, cases, weighted_steps), cases)


@kernel
def _add_expected_offspring(
    data: ModelData, states: State, infectees: np.ndarray, scratch: Scratch, onward: np.ndarray
) -> None:
    """Run `_add_batch_offspring` on the only batch of `states`."""
    _add_batch_offspring(data, select_chains(states, 0), infectees, scratch, onward)


@device_function
def _add_batch_offspring(
    data: ModelData, state: State, infectees: np.ndarray, scratch: Scratch, onward: np.ndarray
) -> None:
    """Add each node's expected number of offspring among `infectees` to its row of `onward`.

    A susceptible node under the total hazard H is infected within a step by a contact of hazard h with probability
    h (1 - exp(-H)) / H. Summed over the steps in which the node is susceptible, that has the same expectation as the
    realized count.
    """
    rates = get_rates(data, state.parameters)
    edges = data.incoming
    probability_per_pressure = scratch.log_weight  # By step.
    if is_heterogeneous(data):
        reset_infectious_totals(data, state)
    for node in infectees:
        infection = load(state.times.infection, node)
        stop_step = min(reduce_max(infection), data.end)
        time_range = TimeRange(0, stop_step, stop_step, stop_step)
        compute_pressure_by_time(data, node, state, time_range, ABSENT, scratch.pressure)
        for t in range(stop_step):
            hazard = compute_total_hazard(rates, load(scratch.pressure, t + 1))
            unit_hazard = scale_pressure(rates, apply_target_factor(1.0, get_target_factor(data, state, node, t)))
            probability = hazard_to_probability(hazard) / maximum(hazard, MIN_DENOMINATOR) * unit_hazard
            store(probability_per_pressure, t, where(infection > t, probability, 0.0))
        for edge in range(edges.offsets[node], edges.offsets[node + 1]):
            source = edges.neighbor[edge]
            times = get_event_times(source, state)
            offspring_per_pressure = infection * 0.0
            for t in get_infectious_range(times, edges.start_step[edge], min(edges.stop_step[edge], stop_step)):
                offspring_per_pressure += where(is_infectious(times, t), load(probability_per_pressure, t), 0.0)
            add(onward, source, offspring_per_pressure * get_edge_pressure(data, state, edges, edge, source))
        if is_heterogeneous(data):
            for membership in get_memberships(node, data):
                unit_pressure = get_group_pressure(membership, 1.0, data, state)
                for t in range(stop_step):
                    row = get_group_row(membership, t, INFECTION_COUNT, data)
                    add(state.transmission.by_group, row, load(probability_per_pressure, t) * unit_pressure)
    if is_heterogeneous(data):
        distribute_group_attribution(data, state, onward)
