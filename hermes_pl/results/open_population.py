"""Results for an open population: the offspring of the listed cases, and the cases that are not yet reported."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hermes_pl.data import History, Problem
from hermes_pl.data.model_data import ModelData
from hermes_pl.mcmc.posterior import Draws
from hermes_pl.model.parameters import BACKGROUND_RATE
from hermes_pl.model.progression import INFECTION, INFECTIOUS, RECOVERY
from hermes_pl.model.state import has_superspreading
from hermes_pl.model.transmission import apply_target_factor, compute_contact_hazard, compute_trend, get_rate_rows
from hermes_pl.results.periods import compute_period_survival

CHUNK_CELLS = 1 << 16  # (draw, node) pairs that are processed at once, so that they fit in the CPU cache.
MAX_UNLISTED_MEAN = 1e15  # Expected infections per step. It keeps exponential growth within the range of int64.


class _CaseChunk(NamedTuple):
    """The cases of a chunk of draws, ordered by draw. A case is a node that is infected in one draw."""

    is_infected: np.ndarray  # (draw, node)
    draw: np.ndarray  # (case,): index of its draw within the chunk
    history: History  # (case,) event times
    infectivity: np.ndarray  # (case,)
    remaining_steps: np.ndarray  # (case,): expected number of infectious steps from `end` on; 0 in an SI model
    trend: np.ndarray  # (draw, step)

    def compute_weighted_steps(self) -> np.ndarray:
        """Return the sum of the trend over each case's infectious steps. From `end` on, it keeps its last value."""
        cumulative_trend = np.pad(self.trend, ((0, 0), (1, 1))).cumsum(axis=1)
        history = self.history
        until_end = cumulative_trend[self.draw, history.recovery] - cumulative_trend[self.draw, history.infectious_from]
        return until_end + self.remaining_steps * self.trend[self.draw, -1]

    def sum_by_time(self, times: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return the (draw, time) sums of the cases' `values`, grouped by their `times` in 0..end + 1."""
        draw_count = len(self.trend)
        time_count = self.trend.shape[1] + 2
        sums = np.bincount(self.draw * time_count + times, values, draw_count * time_count)
        return sums.reshape(draw_count, time_count)

    def compute_infectivity_changes(self) -> np.ndarray:
        """Return the (draw, time) changes in the total infectivity of the cases that are infectious."""
        added = self.sum_by_time(self.history.infectious_from, self.infectivity)
        removed = self.sum_by_time(self.history.recovery, self.infectivity)
        return np.asarray(added - removed, float)


def _iterate_case_chunks(problem: Problem, data: ModelData, draws: Draws) -> Iterator[_CaseChunk]:
    survival = compute_period_survival(problem, data, draws.parameters)
    trend = compute_trend(data, draws.parameters)
    end = data.end
    # For an infectious period T, column k is E[T - k | T >= k].
    tail_sums = np.cumsum(survival[:, ::-1], axis=1)[:, ::-1]
    mean_residual = tail_sums[:, 1 : end + 3] / survival[:, : end + 2].clip(1e-300)
    # Indexed by the time of becoming infectious. If that is by `end`, the step that starts at `end` remains too.
    remaining_by_start = (mean_residual[:, ::-1] + (np.arange(end + 2) <= end)) * problem.recovers
    chunk_size = max(CHUNK_CELLS // data.size, 1)
    for start in range(0, len(trend), chunk_size):
        rows = slice(start, start + chunk_size)
        chunk = draws.take(rows)
        is_infected = chunk.history.infection <= end
        draw = np.repeat(np.arange(len(is_infected)), is_infected.sum(axis=1))
        history = chunk.history.take(is_infected)
        infectivity = chunk.infectivity[is_infected] if chunk.infectivity.size else np.ones(len(draw))
        flat_indices = draw * (end + 2) + history.infectious_from
        remaining_steps = remaining_by_start[rows].ravel()[flat_indices] * (history.recovery > end)
        yield _CaseChunk(is_infected, draw, history, infectivity, remaining_steps, trend[rows])


def compute_offspring_per_case(problem: Problem, data: ModelData, draws: Draws) -> np.ndarray:
    """Return the (draw, layer) expected number of offspring, averaged over the listed cases of an open population.

    Each case counts with its infectivity, its infectious period and the trend during that period.
    """
    means_by_chunk = []
    for cases in _iterate_case_chunks(problem, data, draws):
        offspring_per_rate = compute_contact_hazard(1.0, cases.infectivity, 1.0, cases.compute_weighted_steps())
        sums = np.bincount(cases.draw, offspring_per_rate, len(cases.is_infected))
        means_by_chunk.append(sums / cases.is_infected.sum(axis=1).clip(1))
    rates = draws.parameters[:, get_rate_rows(data)]
    return np.asarray(compute_contact_hazard(rates, 1.0, np.concatenate(means_by_chunk)[:, None], 1.0))


def simulate_unlisted_events(problem: Problem, data: ModelData, draws: Draws, rng: np.random.Generator) -> np.ndarray:
    """Simulate the cases of an open population that are not listed because they are still incubating or are forecast.

    In each step with incomplete reporting, the number of unlisted infections is Poisson. Both listed and unlisted cases
    contribute to its mean.

    Returns:
        The (event, draw, time) counts for the times 0..end + 1, with the events in the order of `draws.history`.
    """
    spec = data.transmission
    end = data.end
    latent_pmf = np.array(problem.disease.latent or [1.0])
    infectivity_changes = np.concatenate(
        [cases.compute_infectivity_changes() for cases in _iterate_case_chunks(problem, data, draws)]
    )
    events = np.zeros((3, len(draws.parameters), end + 2))
    rate_by_step = apply_target_factor(
        draws.parameters[:, spec.rate_rows].sum(axis=1, keepdims=True), compute_trend(data, draws.parameters)
    )
    background_mean = draws.parameters[:, BACKGROUND_RATE] * (data.size - 1)
    survival = compute_period_survival(problem, data, draws.parameters)
    onsets_until = problem.disease.onsets_until
    for t in np.flatnonzero(spec.reporting_probability < 1 - 1e-6).tolist():
        total_infectivity = infectivity_changes[:, : t + 1].sum(axis=1).clip(0)
        total_mean = background_mean + compute_contact_hazard(rate_by_step[:, t], total_infectivity, 1.0, 1.0)
        unlisted_mean = total_mean * (1 - spec.reporting_probability[t])
        infection_counts = rng.poisson(unlisted_mean.clip(max=MAX_UNLISTED_MEAN))
        events[INFECTION, :, t + 1] = infection_counts

        # These cases are unlisted, so their latent periods are conditional on an onset after `onsets_until`.
        onset_times = t + 1 + np.arange(len(latent_pmf)) + problem.disease.presymptomatic
        latent_weights = latent_pmf * (onsets_until is None or onset_times > onsets_until)
        conditional_pmf = latent_weights / max(latent_weights.sum(), 1e-300)
        events[INFECTIOUS, :, t + 1 :] += _sample_duration_counts(infection_counts, conditional_pmf, end - t, rng)

        # The cohort that becomes infectious at t + 1 is now complete, and shares one sampled mean infectivity.
        cohort_sizes = events[INFECTIOUS, :, t + 1].astype(np.int64)
        recovery_counts = _sample_duration_counts(cohort_sizes, -np.diff(survival, append=0), end - t, rng)
        events[RECOVERY, :, t + 1 :] += recovery_counts
        mean_infectivity = 1.0
        if has_superspreading(data):
            shape = draws.parameters[:, spec.dispersion_row] * cohort_sizes.clip(1)
            mean_infectivity = rng.gamma(shape, 1 / shape)
        infectivity_changes[:, t + 1] += cohort_sizes * mean_infectivity
        infectivity_changes[:, t + 1 :] -= recovery_counts * np.reshape(mean_infectivity, (-1, 1))
    return events[: len(draws.history)]


def _sample_duration_counts(
    counts: np.ndarray, pmf: np.ndarray, max_duration: int, rng: np.random.Generator
) -> np.ndarray:
    """Return a (draw, duration) multinomial split of each draw's count among the durations 0..`max_duration`.

    Args:
        counts: The number of cases in each draw.
        pmf: The probability of 0, 1, 2 ... steps, either one row for all draws or a row for each.
        max_duration: The last column, which includes all longer durations.
        rng: The random number generator.
    """
    padded_pmf = np.zeros((*pmf.shape[:-1], max_duration + 1))
    # `multinomial` gives the remaining probability to the last column. The factor keeps the rounded sum below 1.
    padded_pmf[..., : min(max_duration, pmf.shape[-1])] = pmf[..., :max_duration].clip(0) * (1 - 1e-12)
    return rng.multinomial(counts, padded_pmf)
