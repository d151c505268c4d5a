"""The time-varying infection rate.

The log of the rate's multiplier is a linear combination of basis functions with standard normal coefficients: a step
function per change point, cosines over the observed steps, and linear ramps over the forecast steps.
"""

import math

import numpy as np

from hermes_pl.data import Problem
from hermes_pl.data.disease import compute_mean

DEFAULT_COSINE_COUNT = 6
MAX_COSINE_COUNT = 12
MIN_DATES_FOR_MAX_COSINES = 1000  # Dated cases from which `MAX_COSINE_COUNT` cosines are used.

FIRST_COSINE_STD = 0.4
"""The prior standard deviation of the first cosine's amplitude, in log rate.

The k-th cosine has `FIRST_COSINE_STD / k`, which gives a smoothed random walk over the observed steps.
"""

MAX_RAMP_COUNT = 3  # Linear segments with which a forecast continues the random walk.
MAX_FORECAST_STD = 1.0  # Upper limit on the standard deviation of the log rate's change over the forecast.

CHANGE_STD = 1.0  # Prior standard deviation of the log rate ratio at a change point.


def format_change_name(change_index: int) -> str:
    return f"change {change_index + 1}"


def list_coefficient_names(problem: Problem) -> list[str]:
    """Return the parameter name of each row of `build_trend_basis(problem)`."""
    cosine_count, ramp_count, _ = _get_basis_sizes(problem)
    return [
        *map(format_change_name, range(len(problem.disease.changes))),
        *(f"trend {index + 1}" for index in range(cosine_count + ramp_count)),
    ]


def build_trend_basis(problem: Problem) -> np.ndarray:
    """Return the basis functions of the log rate multiplier, with shape (coefficient, step).

    The cosines are centered on the dated cases' estimated infection steps. An infection rate parameter is therefore
    the rate before any change point, at the trend's mean over those cases.
    """
    steps = np.arange(problem.end)
    cosine_count, ramp_count, observed_steps = _get_basis_sizes(problem)
    basis = [CHANGE_STD * (steps >= change_step) for change_step in problem.disease.changes]
    if cosine_count:
        infection_steps = (problem.dates - 1 - round(compute_mean(problem.disease.latent))).clip(0)
    for frequency in range(1, cosine_count + 1):
        phase = frequency * math.pi * (steps.clip(max=observed_steps - 1) + 0.5) / observed_steps
        cosine = FIRST_COSINE_STD / frequency * np.cos(phase)
        basis.append(cosine - cosine[infection_steps if len(infection_steps) else slice(observed_steps)].mean())
    forecast_steps = problem.end - observed_steps
    for ramp_index in range(ramp_count):
        forecast_std = min(
            FIRST_COSINE_STD * math.pi * math.sqrt(forecast_steps / observed_steps / 2), MAX_FORECAST_STD
        )
        forecast_fraction = (steps + 1 - observed_steps) / forecast_steps
        basis.append(forecast_std / math.sqrt(ramp_count) * (ramp_count * forecast_fraction - ramp_index).clip(0, 1))
    return np.array(basis, float).reshape(-1, problem.end)


def _get_basis_sizes(problem: Problem) -> tuple[int, int, int]:
    """Return the numbers of cosines, of ramps and of observed steps."""
    if not problem.disease.trend:
        return 0, 0, problem.end
    observed_steps = max([1, *problem.observed_times])
    cosine_count = MAX_COSINE_COUNT if len(problem.dates) >= MIN_DATES_FOR_MAX_COSINES else DEFAULT_COSINE_COUNT
    return min(cosine_count, observed_steps - 1), min(MAX_RAMP_COUNT, problem.end - observed_steps), observed_steps
