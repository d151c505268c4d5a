"""Goodness-of-fit checks for dated cases: incidence, transmission intervals and incubation periods.

If the model is correct, a posterior draw is distributed as an outbreak of the model. Its infections then match its
cumulative hazard in every time range and at every infectious age (the time since the infector became infectious), and
its incubation periods follow the given distribution.
"""

from collections.abc import Iterator
from itertools import pairwise, starmap
from typing import Any

import numpy as np
from scipy.special import logit

from hermes_pl.backends.compiler.jit import kernel
from hermes_pl.backends.compiler.lanes import (
    MIN_DENOMINATOR,
    add,
    allocate_lanes,
    load,
    maximum,
    scatter_add,
    store,
    to_chains,
    where,
)
from hermes_pl.data.model_data import ModelData
from hermes_pl.io import Reading
from hermes_pl.io.times.durations import get_step_length
from hermes_pl.mcmc.posterior import Draws
from hermes_pl.model.augmentation import add_exerted_hazards
from hermes_pl.model.build import build_model_data
from hermes_pl.model.density import build_state
from hermes_pl.model.groups import get_group_row, get_infectious_weight, get_memberships
from hermes_pl.model.parameters import BACKGROUND_RATE
from hermes_pl.model.progression import get_infectious_range, is_infectious
from hermes_pl.model.state import (
    BACKGROUND_PRESSURE,
    INFECTION_COUNT,
    State,
    get_event_times,
    get_infectious_start,
    get_node_field,
    select_chains,
)
from hermes_pl.model.transmission import get_edge_pressure, get_weighted_infectivity, is_active
from hermes_pl.results.step_formatter import StepFormatter

DRAW_COUNT = 32  # Evenly spaced posterior draws, over which the counts are averaged.
MAX_BIN_COUNT = 6
MIN_CASES_PER_BIN = 10

# A check fails only if it exceeds both thresholds. With thousands of cases, the z-score alone would reject any model.
Z_SCORE_THRESHOLD = 3.5
ODDS_RATIO_THRESHOLD = 1.25

NORMAL_QUANTILE = 1.645  # The half-width of a 90% interval, in standard deviations.


def run_dated_checks(reading: Reading, formatter: StepFormatter, draws: Draws) -> list[dict[str, Any]]:
    """Return the checks as summary entries, or an empty list if too few cases are dated.

    Each entry compares one observed count with its expectation. Its "test" is "incubation", "interval" or "incidence".
    """
    problem = reading.problem
    last_time = problem.last_observation_time
    if not problem.is_well_dated:
        return []
    data = build_model_data(problem, heterogeneous=True)
    draws = draws.take(np.linspace(0, len(draws.parameters) - 1, DRAW_COUNT).astype(int))
    state = build_state(data, *draws)
    step_duration = get_step_length(reading.clock.step)
    sums = allocate_lanes((3, len(state.parameters), data.end + 2), np.float64)
    _accumulate_contact_infections(data, state, last_time, *allocate_lanes((2, data.end + 2), np.float32), *sums)
    by_age, expected_by_age, expected_by_step = (to_chains(values, DRAW_COUNT).mean(axis=0) for values in sums)
    expected_background = _compute_expected_background_infections(data, draws, last_time)
    incidence = np.bincount(draws.history.infection.ravel(), minlength=data.end + 2)[1 : last_time + 1] / DRAW_COUNT

    def format_durations(start: int, stop: int, max_stop: int) -> str:
        """Format the range of `start` to `stop - 1` steps, which has no upper limit if `stop` is `max_stop`."""
        lower_limit = f"of {start * step_duration:g}"
        if stop == max_stop:
            return f"{lower_limit} or more"
        return f"{lower_limit} to {(stop - 1) * step_duration:g}" if stop > start + 1 else lower_limit

    checks = []
    if problem.disease.latent:
        # An incubation period is the latent period plus the presymptomatic steps.
        offset = problem.disease.presymptomatic
        observed, expected = _count_latent_periods(data, draws, np.array(problem.disease.latent), last_time - offset)
        for start, stop, check in _iterate_bin_checks(observed, expected):
            durations = format_durations(start + offset, stop + offset, len(observed) + offset)
            checks.append(check | {"test": "incubation", "count": f"incubation periods {durations}"})
    for start, stop, check in _iterate_bin_checks(by_age, expected_by_age):
        durations = format_durations(start, stop, len(by_age))
        checks.append(check | {"test": "interval", "count": f"infections after an infectious time {durations}"})
    checks = [check | {"step": last_time, "time": formatter.format_end(last_time)} for check in checks]
    for start, stop, check in _iterate_bin_checks(incidence, expected_by_step[:last_time] + expected_background):
        description = f"infections after {formatter.format_end(start)}"
        checks.append(
            check | {"test": "incidence", "count": description, "step": stop, "time": formatter.format_end(stop)}
        )
    return checks


def _iterate_bin_checks(observed: np.ndarray, expected: np.ndarray) -> Iterator[tuple[int, int, dict[str, Any]]]:
    """Yield (start, stop, check) for each bin, and then for the union of leading bins with the largest z-score.

    The bins hold about equal parts of `observed + expected`. The model is fitted to the total, so a bin's count is
    binomial given that total, and a single bin would test nothing.
    """
    cumulative = np.cumsum(observed + expected) / 2
    bin_count = int(min(MAX_BIN_COUNT, cumulative[-1] // MIN_CASES_PER_BIN))
    inner_boundaries = np.searchsorted(cumulative, cumulative[-1] * np.arange(1, bin_count) / max(bin_count, 1)) + 1
    boundaries = np.unique([0, *inner_boundaries, len(observed)])

    def check_range(start: int, stop: int) -> tuple[int, int, dict[str, Any]]:
        total = max(float(observed.sum()), 1)
        count = float(observed[start:stop].sum())
        probability = float(expected[start:stop].sum() / max(expected.sum(), MIN_DENOMINATOR))
        expected_count = probability * total
        # Anscombe's transform, which gives a binomial count a variance of about 1.
        fractions = np.clip([(count + 3 / 8) / (total + 3 / 4), (expected_count + 3 / 8) / (total + 3 / 4)], 0, 1)
        z_score = 2 * total**0.5 * float(np.ptp(np.arcsin(np.sqrt(fractions))))
        fails = z_score > Z_SCORE_THRESHOLD and np.ptp(logit(fractions)) > np.log(ODDS_RATIO_THRESHOLD)
        std = (expected_count * abs(1 - probability)) ** 0.5
        low, high = (max(expected_count + sign * NORMAL_QUANTILE * std, 0) for sign in (-1, 1))
        return start, stop, {"observed": count, "low": low, "high": high, "fits": not fails, "surprise": z_score}

    if len(boundaries) > 2:
        yield from starmap(check_range, pairwise(boundaries.tolist()))
    if len(boundaries) > 4:
        yield max((check_range(0, stop) for stop in boundaries[2:-2].tolist()), key=lambda item: item[2]["surprise"])


def _count_latent_periods(
    data: ModelData, draws: Draws, pmf: np.ndarray, last_time: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the observed and the expected number per draw of latent periods that ended by `last_time`, by length.

    Each case's expectation is `pmf`, truncated to the lengths that would have ended by `last_time`.
    """
    history = draws.history
    is_counted = (history.infection > 0) & (history.infectious_from <= last_time)
    infection = history.infection[is_counted]
    lengths = (history.infectious_from - history.infection)[is_counted]
    cases_by_max_length = np.bincount(np.minimum(last_time - infection, len(pmf) - 1), minlength=len(pmf))
    expected = pmf * np.cumsum((cases_by_max_length / np.cumsum(pmf).clip(1e-12))[::-1])[::-1]
    return np.bincount(lengths, minlength=len(pmf))[: len(pmf)] / DRAW_COUNT, expected / DRAW_COUNT


def _compute_expected_background_infections(data: ModelData, draws: Draws, stop_step: int) -> np.ndarray:
    """Return the expected number of background infections in each step before `stop_step`, averaged over `draws`."""
    background = draws.parameters[:, BACKGROUND_RATE]
    spec = data.transmission
    if spec.is_open:
        return np.asarray(background.mean() * (data.size - 1) * spec.reporting_probability[:stop_step])
    infection_counts = np.array([np.bincount(row[:-1], minlength=data.end + 2) for row in draws.history.infection])
    susceptible_counts = data.size - 1 + data.known_susceptible_count - infection_counts.cumsum(axis=1)[:, :stop_step]
    return np.asarray(background @ susceptible_counts / DRAW_COUNT)


@kernel
def _accumulate_contact_infections(
    data: ModelData,
    states: State,
    stop_step: int,
    exerted_hazard: np.ndarray,
    offspring: np.ndarray,
    by_age: np.ndarray,
    expected_by_age: np.ndarray,
    expected_by_step: np.ndarray,
) -> None:
    """Sum the infections attributed to each node in its infectious steps, and the cumulative hazard that it exerted.

    An infection is split among its possible infectors in proportion to their pressures. The cumulative hazard is the
    expectation of that count.

    Args:
        data: The model data, with heterogeneous transmission.
        states: The draws, one in each lane of each batch.
        stop_step: The first step that is not counted.
        exerted_hazard: (step, lane) workspace for one node's cumulative hazard.
        offspring: (step, lane) workspace for the infections attributed to one node.
        by_age: (batch, age, lane) output: the attributed infections, by the infector's infectious age.
        expected_by_age: (batch, age, lane) output: the cumulative hazard, by infectious age.
        expected_by_step: (batch, step, lane) output: the cumulative hazard, by step.
    """
    edges = data.outgoing
    for batch in range(len(by_age)):
        state = select_chains(states, batch)
        for node in range(data.sink):
            times = get_event_times(node, state)
            steps = get_infectious_range(times, 0, stop_step)
            for t in steps:
                store(exerted_hazard, t, 0.0)
                store(offspring, t, 0.0)
            add_exerted_hazards(node, 1.0, steps.start, steps.stop, data, state, exerted_hazard)
            for edge in range(edges.offsets[node], edges.offsets[node + 1]):
                target = edges.neighbor[edge]
                step = load(state.times.infection, target) - 1.0
                total_pressure = load(state.pressure, target) + get_node_field(target, BACKGROUND_PRESSURE, state)
                fraction = get_edge_pressure(data, state, edges, edge, node) / total_pressure
                scatter_add(offspring, maximum(step, 0.0), where(is_active(edges, edge, step), fraction, 0.0))
            for membership in get_memberships(node, data):
                for t in steps:
                    row = get_group_row(membership, t, INFECTION_COUNT, data)
                    infection_count = load(state.transmission.by_group, row)
                    member_weight = get_weighted_infectivity(node, membership, data, state)
                    group_weight = maximum(get_infectious_weight(membership, t, data, state), MIN_DENOMINATOR)
                    add(offspring, t, infection_count * member_weight / group_weight)
            for t in steps:
                infectious = is_infectious(times, t)
                age = maximum(t - get_infectious_start(times), 0.0)
                scatter_add(by_age[batch], age, where(infectious, load(offspring, t), 0.0))
                scatter_add(expected_by_age[batch], age, where(infectious, load(exerted_hazard, t), 0.0))
                add(expected_by_step[batch], t, where(infectious, load(exerted_hazard, t), 0.0))
