"""Sampling one chain's trend and its layers' rates, given the sufficient statistics of its history.

The likelihood is that of a Poisson regression. With n[l] infections in layer l and m[t] in step t, it is

    prod_t(trend[t] ** m[t]) * prod_l(rate[l] ** n[l] * exp(-rate[l] * E[l]))

    log(trend[t]) = sum_k(coefficient[k] * basis[k, t])
    E[l] = sum_t(trend[t] * reporting_probability[t] * exposure[l, t])

The coefficients are updated with the unknown rates marginalized, since fixed rates would also fix the trend's overall
level. The rates then have conjugate conditionals.
"""

import math
from typing import NamedTuple

import numpy as np

from hermes_pl.backends.compiler.jit import device_function
from hermes_pl.backends.compiler.rng import derive_key, get_stream_id, sample_normal, uniform
from hermes_pl.data.model_data import ModelData
from hermes_pl.model.parameters import INFECTION_RATE
from hermes_pl.model.priors import Priors, compute_log_prior, sample_component, sample_hazard
from hermes_pl.model.statistics import get_layer_counts_offset, get_layer_exposures_offset, get_step_counts_offset

_TREND_UPDATE_PROBABILITY = 1 / 5  # Per iteration. That keeps up with the mixing of the infection times.

# The first proposal of the trend takes this fraction of a Newton step. The second is for a chain far from the mode: its
# fraction is log-uniform over `_STEP_SIZE_DECADES` below that.
_MAX_STEP_SIZE = 0.7
_STEP_SIZE_DECADES = 2.5

# Per rate, in an iteration without a trend update. Reflections halve the random walk of a rate under Gibbs sampling.
_REFLECTION_PROBABILITY = 0.9

_MAX_LOG_TREND = 60.0  # It keeps the trend finite in float32.

_REFLECTION_STREAM = get_stream_id("mirror")
_TREND_STREAM = get_stream_id("trend")
_TREND_SCHEDULE_STREAM = get_stream_id("trend's turn")

# The indices of the vectors in `_Workspace.vectors`.
_GRADIENT = 0
_PROPOSED_GRADIENT = 1
_NOISE = 2
_JUMP = 3
_BASIS_MEAN = 4
_VECTOR_COUNT = 5


class _Workspace(NamedTuple):
    """Views of the rows that `count_statistics_rows` reserves at the end of the statistics. Each runs to that end."""

    reported_trend: np.ndarray  # By step: the trend times the reporting probability.
    exposure: np.ndarray  # By layer: E.
    component: np.ndarray  # By layer: the sampled component of its rate's prior.
    rate: np.ndarray  # By layer: its fixed rate, or else the conditional mean.
    cholesky: np.ndarray  # The lower triangle of L, in row-major order. See `_factorize_precision`.
    vectors: np.ndarray  # (vector, coefficient), in row-major order.


@device_function
def sample_layer_rates_and_trend(
    data: ModelData, statistics: np.ndarray, is_unknown: np.ndarray, priors: Priors, key: int, parameters: np.ndarray
) -> None:
    """Update the unknown rates and trend coefficients in `parameters`, and set `INFECTION_RATE` to the layers' mean.

    `statistics` and `parameters` are one chain's rows, and `is_unknown` is indexed like `parameters`. A rate is
    reflected or sampled from its conditional. After a trend update, which marginalizes it, it must be sampled.
    """
    spec = data.transmission
    layer_count = len(spec.rate_rows)
    workspace = _get_workspace(data, statistics)
    _compute_exposures(data, statistics, parameters, workspace)
    for layer in range(layer_count):
        event_count = statistics[get_layer_counts_offset(data) + layer]
        row = spec.rate_rows[layer]
        workspace.component[layer] = sample_component(row, event_count, workspace.exposure[layer], priors, key)

    updates_trend = (
        len(spec.basis) > 0
        and is_unknown[spec.trend_offset]
        and uniform(key, _TREND_SCHEDULE_STREAM) < _TREND_UPDATE_PROBABILITY
    )
    if updates_trend:
        _update_trend(data, statistics, is_unknown, priors, derive_key(key, _TREND_STREAM), parameters, workspace)
        _compute_exposures(data, statistics, parameters, workspace)

    mean_rate = 0.0
    for layer in range(layer_count):
        event_count = statistics[get_layer_counts_offset(data) + layer]
        exposure = workspace.exposure[layer]
        row = spec.rate_rows[layer]
        layer_key = derive_key(derive_key(key, _REFLECTION_STREAM), layer)
        if is_unknown[row] and (updates_trend or uniform(layer_key, 0) > _REFLECTION_PROBABILITY):
            parameters[row] = sample_hazard(row, event_count, exposure, priors, int(workspace.component[layer]), key)
        elif is_unknown[row]:
            parameters[row] = _reflect_rate(row, parameters[row], event_count, exposure, priors, uniform(layer_key, 1))
        mean_rate += parameters[row] * spec.layer_fractions[layer]
    parameters[INFECTION_RATE] = mean_rate


@device_function
def _get_workspace(data: ModelData, statistics: np.ndarray) -> _Workspace:
    layer_count = len(data.transmission.rate_rows)
    coefficient_count = len(data.transmission.basis)
    reported_trend = statistics[get_layer_exposures_offset(data, layer_count) :]
    exposure = statistics[get_layer_exposures_offset(data, layer_count + 1) :]
    component = exposure[layer_count:]
    rate = exposure[2 * layer_count :]
    vectors = exposure[3 * layer_count :]
    cholesky = exposure[3 * layer_count + _VECTOR_COUNT * coefficient_count :]
    return _Workspace(reported_trend, exposure, component, rate, cholesky, vectors)


@device_function
def _reflect_rate(row: int, rate: float, event_count: float, exposure: float, priors: Priors, quantile: float) -> float:
    """Return the rate after an overrelaxed Metropolis step, which is accepted if `quantile` is below the density ratio.

    The proposal reflects log(rate) about the approximate mode of its conditional, so it is its own inverse.
    """
    mode = (event_count + 0.5) / (exposure + 1)
    proposal = mode**2 / rate
    log_ratio = event_count * math.log(proposal / rate) - exposure * (proposal - rate)
    log_ratio += compute_log_prior(row, math.log(proposal), priors) - compute_log_prior(row, math.log(rate), priors)
    return proposal if math.log(quantile) < log_ratio else rate


@device_function
def _compute_exposures(data: ModelData, statistics: np.ndarray, parameters: np.ndarray, workspace: _Workspace) -> float:
    """Fill in `workspace.reported_trend` and `workspace.exposure`, and return sum_t(m[t] * log(trend[t]))."""
    spec = data.transmission
    log_trend_sum = 0.0
    for t in range(data.end):
        log_trend = 0.0
        for k in range(len(spec.basis)):
            log_trend += parameters[spec.trend_offset + k] * spec.basis[k, t]
        workspace.reported_trend[t] = math.exp(min(log_trend, _MAX_LOG_TREND)) * spec.reporting_probability[t]
        log_trend_sum += statistics[get_step_counts_offset(data) + t] * log_trend
    for layer in range(len(spec.rate_rows)):
        exposure = 0.0
        for t in range(data.end):
            exposure += workspace.reported_trend[t] * statistics[get_layer_exposures_offset(data, layer) + t]
        workspace.exposure[layer] = exposure
    return log_trend_sum


@device_function
def _compute_trend_log_density(
    data: ModelData,
    statistics: np.ndarray,
    is_unknown: np.ndarray,
    priors: Priors,
    parameters: np.ndarray,
    workspace: _Workspace,
    gradient_index: int,
) -> float:
    """Return the log-density of the coefficients, which have a standard normal prior. Up to a constant it is

        sum_t(m[t] * log(trend[t])) - sum_l(term[l]) - |coefficient| ** 2 / 2

    An unknown rate is marginalized over its sampled Gamma(alpha, beta) component, which gives the term
    (n[l] + alpha) * log(E[l] + beta). A fixed rate has rate[l] * E[l].

    The whitened gradient, inverse(L) times the gradient, is stored as vector `gradient_index` of `workspace.vectors`.
    """
    spec = data.transmission
    coefficient_count = len(spec.basis)
    log_density = _compute_exposures(data, statistics, parameters, workspace)
    for layer in range(len(spec.rate_rows)):
        row = spec.rate_rows[layer]
        component = int(workspace.component[layer])
        if is_unknown[row]:
            event_count = statistics[get_layer_counts_offset(data) + layer] + priors.event_count[component]
            exposure = workspace.exposure[layer] + priors.exposure[component]
            log_density -= event_count * math.log(exposure)
            workspace.rate[layer] = event_count / exposure
        else:
            log_density -= parameters[row] * workspace.exposure[layer]
            workspace.rate[layer] = parameters[row]

    gradient = workspace.vectors[gradient_index * coefficient_count :]
    for k in range(coefficient_count):  # The prior's terms.
        gradient[k] = -parameters[spec.trend_offset + k]
        log_density -= gradient[k] * gradient[k] / 2
    for t in range(data.end):
        residual = statistics[get_step_counts_offset(data) + t]  # The step's infections, minus the expected number.
        for layer in range(len(spec.rate_rows)):
            step_exposure = statistics[get_layer_exposures_offset(data, layer) + t]
            residual -= workspace.rate[layer] * workspace.reported_trend[t] * step_exposure
        for k in range(coefficient_count):
            gradient[k] += residual * spec.basis[k, t]
    for k in range(coefficient_count):  # Forward substitution with L.
        for j in range(k):
            gradient[k] -= workspace.cholesky[k * coefficient_count + j] * gradient[j]
        gradient[k] /= workspace.cholesky[k * coefficient_count + k]
    return log_density


@device_function
def _factorize_precision(
    data: ModelData, statistics: np.ndarray, is_unknown: np.ndarray, workspace: _Workspace
) -> None:
    """Store the Cholesky factor L of the coefficients' approximate conditional precision:

        L L^T = I + sum_t(m[t] * outer(basis[:, t], basis[:, t])) - marginalized_count * outer(mean, mean)

    Here mean = sum_t(m[t] * basis[:, t]) / (sum_l(n[l]) + 1), and `marginalized_count` sums n over the unknown rates.
    The matrix depends on the counts alone, and not on the coefficients, so the reverse proposal has the same one.
    """
    spec = data.transmission
    coefficient_count = len(spec.basis)
    cholesky = workspace.cholesky
    basis_mean = workspace.vectors[_BASIS_MEAN * coefficient_count :]
    event_count = 0.0
    marginalized_count = 0.0
    for layer in range(len(spec.rate_rows)):
        layer_event_count = statistics[get_layer_counts_offset(data) + layer]
        event_count += layer_event_count
        marginalized_count += layer_event_count * is_unknown[spec.rate_rows[layer]]

    for k in range(coefficient_count):
        basis_mean[k] = 0.0
        for j in range(k + 1):
            cholesky[k * coefficient_count + j] = k == j
    for t in range(data.end):
        step_event_count = statistics[get_step_counts_offset(data) + t]
        for k in range(coefficient_count if step_event_count > 0 else 0):
            weighted_basis = step_event_count * spec.basis[k, t]
            basis_mean[k] += weighted_basis / (event_count + 1)
            for j in range(k + 1):
                cholesky[k * coefficient_count + j] += weighted_basis * spec.basis[j, t]

    for k in range(coefficient_count):  # Subtract the last term, and factorize in place.
        for j in range(k + 1):
            value = cholesky[k * coefficient_count + j] - marginalized_count * basis_mean[k] * basis_mean[j]
            for i in range(j):
                value -= cholesky[k * coefficient_count + i] * cholesky[j * coefficient_count + i]
            cholesky[k * coefficient_count + j] = (
                math.sqrt(value) if j == k else value / cholesky[j * coefficient_count + j]
            )


@device_function
def _update_trend(
    data: ModelData,
    statistics: np.ndarray,
    is_unknown: np.ndarray,
    priors: Priors,
    key: int,
    parameters: np.ndarray,
    workspace: _Workspace,
) -> None:
    """Update the coefficients by two Metropolis-Hastings steps with preconditioned Langevin proposals.

    With the step size h, the whitened gradient g and standard normal noise z, a proposal adds

        jump = inverse(L^T) (h * g + sqrt(h * (2 - h)) * z)

    It would always be accepted if the conditional were normal with the precision L L^T. With the gradient g' at the
    proposal, the reverse proposal has the noise -(z + h * (g + g') / sqrt(h * (2 - h))).
    """
    coefficient_count = len(data.transmission.basis)
    trend_offset = data.transmission.trend_offset
    gradient = workspace.vectors[_GRADIENT * coefficient_count :]
    proposed_gradient = workspace.vectors[_PROPOSED_GRADIENT * coefficient_count :]
    noise = workspace.vectors[_NOISE * coefficient_count :]
    jump = workspace.vectors[_JUMP * coefficient_count :]
    _factorize_precision(data, statistics, is_unknown, workspace)
    log_density = _compute_trend_log_density(data, statistics, is_unknown, priors, parameters, workspace, _GRADIENT)
    for attempt in range(2):
        attempt_key = derive_key(key, attempt)
        step_size = _MAX_STEP_SIZE * 10 ** (-_STEP_SIZE_DECADES * attempt * uniform(attempt_key, 2 * coefficient_count))
        noise_std = math.sqrt(step_size * (2 - step_size))
        for k in range(coefficient_count - 1, -1, -1):  # Back substitution with L^T.
            noise[k] = sample_normal(attempt_key, 2 * k)
            jump[k] = step_size * gradient[k] + noise_std * noise[k]
            for j in range(k + 1, coefficient_count):
                jump[k] -= workspace.cholesky[j * coefficient_count + k] * jump[j]
            jump[k] /= workspace.cholesky[k * coefficient_count + k]
            parameters[trend_offset + k] += jump[k]

        proposed_log_density = _compute_trend_log_density(
            data, statistics, is_unknown, priors, parameters, workspace, _PROPOSED_GRADIENT
        )
        log_ratio = proposed_log_density - log_density
        for k in range(coefficient_count):
            reverse_noise = noise[k] + step_size * (gradient[k] + proposed_gradient[k]) / noise_std  # Up to its sign.
            log_ratio += (noise[k] ** 2 - reverse_noise**2) / 2
        is_accepted = math.log(uniform(attempt_key, 2 * coefficient_count + 1)) < log_ratio
        log_density = proposed_log_density if is_accepted else log_density
        for k in range(coefficient_count):
            gradient[k] = proposed_gradient[k] if is_accepted else gradient[k]
            parameters[trend_offset + k] -= 0.0 if is_accepted else jump[k]
