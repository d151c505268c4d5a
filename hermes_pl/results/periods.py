"""Posterior summaries of the infectious period and the serial interval."""

import numpy as np

from hermes_pl.data import Problem
from hermes_pl.data.disease import compute_mean
from hermes_pl.data.model_data import ModelData
from hermes_pl.mcmc.posterior import Draws
from hermes_pl.model.durations import compute_survival_function
from hermes_pl.model.parameters import RECOVERY_RATE
from hermes_pl.results.attribution import Attribution

MAX_PERIOD_FACTOR = 4  # Survival functions, and so mean periods, are truncated at this multiple of the time horizon.


def compute_period_moments(problem: Problem, data: ModelData, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and standard deviation of the infectious period in steps, for each row of `parameters`."""
    if not problem.disease.period and data.period_shape_row < 0:
        # The period is geometric, so its moments have a closed form.
        step_survival = np.exp(-parameters[:, RECOVERY_RATE])
        return step_survival / (1 - step_survival), np.sqrt(step_survival) / (1 - step_survival)
    # With sums over k >= 1, E[T] = sum P(T >= k) and E[T^2] = sum (2k - 1) P(T >= k).
    survival = compute_period_survival(problem, data, parameters)[:, 1:]
    mean = survival.sum(axis=1)
    return mean, np.sqrt((survival @ (2 * np.arange(survival.shape[1]) + 1) - mean**2).clip(0))


def compute_period_pmf(problem: Problem, data: ModelData, parameters: np.ndarray) -> np.ndarray:
    """Return the probability of an infectious period of 0, 1, 2 ... steps, averaged over the rows of `parameters`."""
    return -np.diff(
        compute_period_survival(problem, data, parameters).mean(axis=0), append=0 if problem.disease.period else []
    )


def compute_period_survival(problem: Problem, data: ModelData, parameters: np.ndarray) -> np.ndarray:
    """Return the probability of an infectious period of at least 0, 1, 2 ... steps, for each row of `parameters`."""
    period = problem.disease.period
    return compute_survival_function(
        data, parameters, period, max(MAX_PERIOD_FACTOR * (data.end + 2), len(period), 100)
    )


def compute_serial_intervals(problem: Problem, data: ModelData, draws: Draws, attribution: Attribution) -> np.ndarray:
    """Return the mean time in steps from an infector's onset to its infectee's, for each draw with a transmission.

    Transmissions are weighted by their probabilities in `attribution`. An infectee that is not infectious by
    `data.end` is assigned the mean latent period.
    """
    history = draws.history
    transmission_counts = attribution.contact_probability.sum(axis=1, dtype=float)
    latent_periods = np.where(
        history.infectious_from <= data.end,
        history.infectious_from - history.infection,
        np.float32(compute_mean(problem.disease.latent)),
    )
    interval_sums = np.einsum(
        "dn,dn->d", attribution.contact_probability, history.infection + latent_periods, dtype=float
    )
    interval_sums -= np.einsum("dn,dn->d", attribution.offspring_counts, history.infectious_from, dtype=float)
    return np.asarray(interval_sums[transmission_counts > 0.5] / transmission_counts[transmission_counts > 0.5])
