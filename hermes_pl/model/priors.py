"""The priors of the rates, and the draws from their conditionals.

A prior is a mixture of `ConjugatePrior` components, so the conditional given a history's event count and exposure is
such a mixture too.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, gammaln

from hermes_pl.backends.compiler.jit import device_function
from hermes_pl.backends.compiler.lanes import LOG_ZERO, Lanes, exp, hazard_to_probability, log, maximum, where
from hermes_pl.backends.compiler.rng import derive_key, get_stream_id, sample_gamma, uniform
from hermes_pl.data import Problem
from hermes_pl.data.disease import compute_mean
from hermes_pl.model.parameters import (
    BACKGROUND_PRIOR,
    BACKGROUND_RATE,
    BASE_PARAMETERS,
    MAX_CONTACT_HAZARD,
    MAX_HAZARD,
    MIN_HAZARD,
    RECOVERY_RATE,
    SHAPE_PRIOR,
    ConjugatePrior,
    Parameter,
    Transform,
    list_parameters,
)

# Onsets hardly bound the infectious period. So with an incubation period, the recovery rate's prior has the weight of
# 3 periods of half its mean. That puts 90% of the mass between a quarter of the incubation period and twice it.
PERIOD_PRIOR_EVENT_COUNT = 3.0
PERIOD_TO_INCUBATION_RATIO = 0.5

# This component stands for a background rate of 0, which has no logarithm. One infection that contacts cannot explain
# outweighs its weight. At even odds, a late import and a higher rate would often replace a single source.
ZERO_BACKGROUND_PRIOR = ConjugatePrior(is_gamma=True, event_count=1.0, exposure=1e11)
ZERO_BACKGROUND_WEIGHT = 0.9
ZERO_BACKGROUND_THRESHOLD = (
    30 / ZERO_BACKGROUND_PRIOR.exposure
)  # That component's draws are below it, and reported as 0.

_LOG_SHAPE_PRECISION = 1 / SHAPE_PRIOR.std**2
_BETA_STREAM = get_stream_id("failures")
_COMPONENT_STREAM = get_stream_id("component")


class Mixture(NamedTuple):
    """One parameter's prior, with an entry for each component."""

    probability: np.ndarray
    event_count: np.ndarray
    exposure: np.ndarray

    def compute_log_density(self, parameter: Parameter, hazards: np.ndarray) -> np.ndarray:
        """Return the log-density of the logarithm of each of `hazards`."""
        log_densities = compute_component_log_density(parameter, self.event_count, self.exposure, hazards[..., None])
        return np.logaddexp.reduce(log_densities + np.log(self.probability), axis=-1)


class Priors(NamedTuple):
    """All mixtures in flat arrays, for kernels. The components of a row are `offsets[row]:offsets[row + 1]`."""

    offsets: np.ndarray
    log_factor: np.ndarray  # By component: its probability times its normalizing constant.
    event_count: np.ndarray
    exposure: np.ndarray
    is_gamma: np.ndarray  # By row.
    max_hazard: np.ndarray
    stream_id: np.ndarray
    conditioned_imports: float
    """1 if the likelihood is conditional on there being a first case, else 0.

    The condition divides the likelihood by the background hazard, which leaves a flat prior on the first case's time.
    """

    @classmethod
    def from_mixtures(cls, mixtures: Mapping[Parameter, Mixture], conditions_on_first_case: bool = False) -> Priors:
        """`mixtures` must be in the order of the rows."""
        columns = [
            (np.log(probability) + _compute_log_normalizer(parameter, event_count, exposure), event_count, exposure)
            for parameter, (probability, event_count, exposure) in mixtures.items()
        ]
        log_factor, event_count, exposure = (np.concatenate(column) for column in zip(*columns, strict=True))
        is_contact_hazard = [parameter.transform is Transform.CONTACT_HAZARD for parameter in mixtures]
        return cls(
            offsets=np.cumsum([0, *(len(mixture.probability) for mixture in mixtures.values())]),
            log_factor=log_factor,
            event_count=event_count,
            exposure=exposure,
            is_gamma=np.array([parameter.has_gamma_prior for parameter in mixtures]),
            max_hazard=np.where(is_contact_hazard, MAX_CONTACT_HAZARD, MAX_HAZARD),
            stream_id=np.array([get_stream_id(parameter.name) for parameter in mixtures], np.int64),
            conditioned_imports=float(conditions_on_first_case),
        )

    def get_mixture(self, row: int) -> Mixture:
        """Return the prior of one of `BASE_PARAMETERS`."""
        components = slice(self.offsets[row], self.offsets[row + 1])
        event_count = self.event_count[components]
        exposure = self.exposure[components]
        log_normalizer = _compute_log_normalizer(BASE_PARAMETERS[row], event_count, exposure)
        return Mixture(np.exp(self.log_factor[components] - log_normalizer), event_count, exposure)


def compute_component_log_density(
    parameter: Parameter, event_count: np.ndarray, exposure: np.ndarray, hazard: np.ndarray
) -> np.ndarray:
    """Return the log-density of log(`hazard`) under a Gamma or Beta component, as `parameter` has."""
    if parameter.has_gamma_prior:
        unnormalized = event_count * np.log(hazard) - exposure * hazard
    else:
        unnormalized = (event_count - 1) * np.log(-np.expm1(-hazard)) - exposure * hazard + np.log(hazard)
    return unnormalized + _compute_log_normalizer(parameter, event_count, exposure)


def _compute_log_normalizer(parameter: Parameter, event_count: np.ndarray, exposure: np.ndarray) -> np.ndarray:
    if parameter.has_gamma_prior:
        return event_count * np.log(exposure) - gammaln(event_count)
    return -betaln(event_count, exposure)


def build_default_mixtures(problem: Problem) -> dict[Parameter, Mixture]:
    """Return the prior of each parameter that has a conjugate one, in the order of the rows.

    A contact hazard has a component for each class of weights, which makes its prior that of a random contact. With a
    prior at any one weight, a few huge weights would hold the rate down.
    """
    disease = problem.disease
    weight_classes = _build_layer_weight_classes(problem)
    mixtures = {}
    for parameter in list_parameters(problem):
        if isinstance(prior := parameter.block.prior, ConjugatePrior):
            is_contact_hazard = parameter.transform is Transform.CONTACT_HAZARD
            scale, fraction = weight_classes[parameter.index].T if is_contact_hazard else np.ones((2, 1))
            mixtures[parameter] = Mixture(fraction, np.full(len(fraction), prior.event_count), prior.exposure * scale)
    mixtures[BASE_PARAMETERS[BACKGROUND_RATE]] = _build_background_mixture(problem)
    if disease.latent:
        mean_incubation = compute_mean(disease.latent) + disease.presymptomatic
        exposure = PERIOD_PRIOR_EVENT_COUNT * PERIOD_TO_INCUBATION_RATIO * mean_incubation + 1
        mixtures[BASE_PARAMETERS[RECOVERY_RATE]] = Mixture(
            *np.array([[1], [PERIOD_PRIOR_EVENT_COUNT], [exposure]], float)
        )
    return mixtures


def _build_background_mixture(problem: Problem) -> Mixture:
    """Return a mixture of 0 and, with equal weights, `BACKGROUND_PRIOR` at each tenfold smaller scale.

    The scales go down to about one import in the whole outbreak. At a single scale, a large or long problem would
    expect hundreds of imports, and one of them would replace the source.
    """
    _, event_count, exposure = BACKGROUND_PRIOR
    expected_imports = event_count / exposure * int((~problem.evidence.immune).sum()) * problem.last_observation_time
    scales = _list_decades(expected_imports)
    components = [(ZERO_BACKGROUND_WEIGHT, ZERO_BACKGROUND_PRIOR.event_count, ZERO_BACKGROUND_PRIOR.exposure)]
    components += [((1 - ZERO_BACKGROUND_WEIGHT) / len(scales), event_count, exposure * scale) for scale in scales]
    return Mixture(*np.array(components).T)


def _build_layer_weight_classes(problem: Problem) -> list[np.ndarray]:
    """Return, for each layer, rows of a contact weight and its probability.

    Under a flat prior for one contact, a case would infect half its school in a step. So with layers or large groups,
    each tenfold smaller rate is equally likely, down to about one infection per case.
    """
    contacts = problem.contacts
    disease = problem.disease
    if len(contacts.layers) == 1 and not len(contacts.groups.layer) and not disease.is_open:
        return contacts.weight_classes
    infectious_steps = 1 + (compute_mean(disease.period) or PERIOD_TO_INCUBATION_RATIO * compute_mean(disease.latent))
    layer_classes = []
    for classes, total_weight in zip(contacts.weight_classes, contacts.layer_weights, strict=True):
        if disease.is_open:
            classes = np.ones((1, 2))
            degree = 1
        else:
            degree = total_weight / problem.weight_unit / contacts.nodes / (classes[:, 0] @ classes[:, 1])
        scales = _list_decades(degree * infectious_steps)
        layer_classes.append(np.concatenate([classes * [scale, 1 / len(scales)] for scale in scales]))
    return layer_classes


def _list_decades(limit: float) -> np.ndarray:
    """Return 1, 10, 100 ... up to the power of 10 that is nearest to `limit`."""
    return 10.0 ** np.arange(1 + round(math.log10(max(limit, 1))))


@device_function
def sample_component(row: int, event_count: float, exposure: float, priors: Priors, key: int) -> int:
    """Sample the mixture component of parameter `row` given its sufficient statistics, with the hazard marginalized.

    This is weighted reservoir sampling: a component replaces the selected one with a probability equal to its fraction
    of the total weight so far. Its weight is its prior probability times its marginal likelihood, which is a ratio of
    Gamma or Beta normalizers (see `ConjugatePrior`). `priors.log_factor` holds the terms that are constant.
    """
    first = priors.offsets[row]
    stop = priors.offsets[row + 1]
    selected = first
    if stop == first + 1:
        return selected
    component_key = derive_key(derive_key(key, priors.stream_id[row]), _COMPONENT_STREAM)
    max_log_weight = 0.0
    scaled_sum = 1.0  # The total weight so far is scaled_sum * exp(max_log_weight).
    for component in range(first, stop):
        total_events = event_count + priors.event_count[component]
        total_exposure = exposure + priors.exposure[component]
        log_weight = priors.log_factor[component] + math.lgamma(total_events)
        if priors.is_gamma[row]:
            log_weight -= total_events * math.log(total_exposure)
        else:  # Beta: the exposure counts failed trials.
            log_weight += math.lgamma(total_exposure) - math.lgamma(total_events + total_exposure)
        if component == first:
            max_log_weight = log_weight
            continue
        if log_weight > max_log_weight:
            scaled_sum *= math.exp(max_log_weight - log_weight)
            max_log_weight = log_weight
        scaled_weight = math.exp(log_weight - max_log_weight)
        scaled_sum += scaled_weight
        if uniform(component_key, component) * scaled_sum < scaled_weight:
            selected = component
    return selected


@device_function
def sample_hazard(row: int, event_count: float, exposure: float, priors: Priors, component: int, key: int) -> float:
    """Sample parameter `row` from its conjugate conditional, given its sufficient statistics and its component."""
    row_key = derive_key(key, priors.stream_id[row])
    numerator = sample_gamma(event_count + priors.event_count[component], row_key)
    total_exposure = exposure + priors.exposure[component]
    if priors.is_gamma[row]:
        hazard = numerator / total_exposure
    else:  # The odds of a Beta variable are a ratio of two Gamma variables.
        hazard = math.log1p(numerator / sample_gamma(total_exposure, derive_key(row_key, _BETA_STREAM)))
    return min(max(hazard, MIN_HAZARD), priors.max_hazard[row])


@device_function
def compute_log_prior(row: int, log_hazard: Lanes, priors: Priors) -> Lanes:
    """Return the prior log-density of the logarithm of parameter `row`."""
    hazard = exp(log_hazard)
    log_event = log_hazard if priors.is_gamma[row] else log(hazard_to_probability(hazard))
    log_density = log_hazard * 0.0 + LOG_ZERO
    for component in range(priors.offsets[row], priors.offsets[row + 1]):
        term = (
            log_event * (priors.event_count[component] - 1)
            - hazard * priors.exposure[component]
            + priors.log_factor[component]
        )
        larger = maximum(log_density, term)
        log_density = larger + log(exp(log_density - larger) + exp(term - larger))
    return where((hazard >= MIN_HAZARD) & (hazard <= priors.max_hazard[row]), log_density + log_hazard, LOG_ZERO)


@device_function
def compute_shape_log_prior(log_shape: Lanes) -> Lanes:
    """Return the unnormalized prior log-density of the logarithm of the infectious period's shape."""
    return log_shape * log_shape * (-0.5 * _LOG_SHAPE_PRECISION)
