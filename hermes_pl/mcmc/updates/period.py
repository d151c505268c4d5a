"""Sampling the recovery hazard and the shape of the infectious period, given the counts of its lengths.

The period is a discrete Weibull variable: it lasts at least `d` steps with the probability exp(-H(d)), for the
cumulative hazard H(d) = (hazard * (d - min_period)) ** shape, and H(0) = 0.
"""

import math

import numpy as np

from hermes_pl.backends.compiler.jit import device_function
from hermes_pl.backends.compiler.lanes import (
    LOG_ZERO,
    Lanes,
    exp,
    hazard_to_probability,
    load,
    log,
    maximum,
    reduce_max,
    store,
    where,
)
from hermes_pl.backends.compiler.rng import uniform
from hermes_pl.data.model_data import ModelData
from hermes_pl.model.durations import compute_cumulative_hazard, get_latent_offset, get_survival_offset
from hermes_pl.model.parameters import RECOVERY_RATE
from hermes_pl.model.priors import Priors, compute_log_prior, compute_shape_log_prior
from hermes_pl.model.statistics import PERIOD_COUNTS

_MIN_WIDTH = 7.0  # Of the last proposals' uniform intervals, in approximate posterior standard deviations.
_WIDTH_RATIO = 3.0  # Between successive widths. The wider, earlier proposals are for a chain far from the mode.
_INITIAL_LOG_DENSITY = 8 * LOG_ZERO  # Below any sum of `LOG_ZERO` terms.
_MIN_RECOVERY_LOG_PROB = -100.0  # For a step in which the probability of recovery underflows.


@device_function
def sample_period_parameters(
    data: ModelData, statistics: np.ndarray, priors: Priors, key: Lanes, parameters: np.ndarray
) -> None:
    """Update the recovery hazard and the shape in `parameters` by random-walk Metropolis steps of decreasing width.

    The steps alternate between log(shape) and the logarithm of the cumulative hazard over a typical period,

        log_cumulative = shape * (log(hazard) + log(typical length))

    Those two are almost independent, even where most periods are censored.
    """
    log_shape = log(load(parameters, data.period_shape_row))
    ended_count = log_shape * 0.0
    total_length = log_shape * 0.0  # Of the periods that ended.
    max_length = 0
    for length in range(data.end + 2):
        count = load(statistics, PERIOD_COUNTS + length)
        censored_count = load(statistics, PERIOD_COUNTS + get_survival_offset(data) + length)
        ended_count += count
        total_length += count * length
        max_length = length if reduce_max(count + censored_count) else max_length
    log_typical_length = log((total_length + 1.0) / (ended_count + 1.0) + 1.0)
    posterior_std = exp(-0.5 * log(ended_count + 2.0))

    log_cumulative = exp(log_shape) * (log(load(parameters, RECOVERY_RATE)) + log_typical_length)
    log_density = log_cumulative * 0.0 + _INITIAL_LOG_DENSITY
    # A round has a proposal for each coordinate. The widest grows as sqrt(nodes), to offset `posterior_std`.
    round_count = 1 + int(math.log(data.sink + 1) / (2 * math.log(_WIDTH_RATIO)))
    for attempt in range(2 * round_count + 1):  # Attempt 0 proposes the current state, to evaluate its density.
        round_index = (attempt - 1) // 2
        width = _MIN_WIDTH * _WIDTH_RATIO ** max(round_count - 2 - round_index, 0) * (attempt > 0)
        jump = (uniform(key, 2 * attempt) - 0.5) * posterior_std * width
        proposed_log_cumulative = log_cumulative + jump * (attempt % 2)
        proposed_log_shape = log_shape + jump * (1 - attempt % 2)
        proposed_log_hazard = proposed_log_cumulative / exp(proposed_log_shape) - log_typical_length

        log_likelihood = _compute_log_likelihood(
            proposed_log_hazard, exp(proposed_log_shape), max_length, data, statistics
        )
        proposed_log_density = log_likelihood + compute_log_prior(RECOVERY_RATE, proposed_log_hazard, priors)
        # The second term is the Jacobian: d log(hazard) / d log_cumulative = 1 / shape.
        proposed_log_density += compute_shape_log_prior(proposed_log_shape) - proposed_log_shape

        is_accepted = log(uniform(key, 2 * attempt + 1)) < proposed_log_density - log_density
        log_cumulative = where(is_accepted, proposed_log_cumulative, log_cumulative)
        log_shape = where(is_accepted, proposed_log_shape, log_shape)
        log_density = where(is_accepted, proposed_log_density, log_density)
    store(parameters, data.period_shape_row, exp(log_shape))
    store(parameters, RECOVERY_RATE, exp(log_cumulative / exp(log_shape) - log_typical_length))


@device_function
def _compute_log_likelihood(
    log_hazard: Lanes, shape: Lanes, max_length: int, data: ModelData, statistics: np.ndarray
) -> Lanes:
    """Return the log-likelihood of the counts of periods by length `d`, from 0 to `max_length`:

        sources * H(1) + sum_d(ended[d] * log(1 - exp(H(d) - H(d + 1))) - (ended[d] + censored[d]) * H(d))

    The first term makes each source's period conditional on lasting at least one step.
    """
    source_count = load(statistics, PERIOD_COUNTS + get_latent_offset(data))
    log_likelihood = source_count * compute_cumulative_hazard(log_hazard, shape, 1, data)
    cumulative_hazard = shape * 0.0
    for length in range(max_length + 1):
        next_cumulative_hazard = compute_cumulative_hazard(log_hazard, shape, length + 1, data)
        ended_count = load(statistics, PERIOD_COUNTS + length)
        censored_count = load(statistics, PERIOD_COUNTS + get_survival_offset(data) + length)
        recovery_log_prob = log(hazard_to_probability(next_cumulative_hazard - cumulative_hazard))
        log_likelihood += ended_count * maximum(recovery_log_prob, _MIN_RECOVERY_LOG_PROB)
        log_likelihood -= (ended_count + censored_count) * cumulative_hazard
        cumulative_hazard = next_cumulative_hazard
    return log_likelihood
