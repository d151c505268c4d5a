"""A hierarchical prior on the rates of several outbreaks, fitted to a short pilot run of each.

The population distribution of a rate is one mixture component of `model.priors`, parameterized by a mean and a
relative standard deviation on a grid. Importance weighting of an outbreak's draws under the default prior gives its
likelihood at every grid point. An outbreak's prior is then the predictive distribution given the *other* outbreaks.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import softmax

from hermes_pl.data import Problem
from hermes_pl.mcmc.posterior import Posterior
from hermes_pl.model.parameters import Parameter, Transform
from hermes_pl.model.priors import Mixture, build_default_mixtures, compute_component_log_density

OUTLIER_PRIOR_WEIGHT = 0.05
"""The prior probability that an outbreak's rate is independent of the others', so that strong evidence can prevail."""

BIN_COUNT = 160  # Histogram bins of the log hazard. Their centers are also the grid of means.
BIN_MARGIN = 1.0  # How far the bins extend beyond the draws, in log hazard.

RELATIVE_STDS = np.geomspace(0.05, 2, 10)
"""The grid of standard deviations as a fraction of the mean. The prior on this fraction is uniform."""

RELATIVE_BANDWIDTH = 0.3
"""The smoothing bandwidth of a pilot's likelihood, in standard deviations of its draws. It widens that by 4%.

Without smoothing, a narrow distribution often covers none of a small outbreak's draws, so the fit favors wide ones.
"""

FIT_PASS_COUNT = 2  # Passes over the parameters, each of which is fitted given the others' latest priors.
MAX_BETA_MEAN = 0.999  # A Beta distribution's mean must be below 1.
SIGNIFICANT_DIGITS = 4  # Fits are rounded so that rounding errors in matrix products cannot change a run.


class Component(NamedTuple):
    """The shape and rate of a Gamma prior on a hazard, or the alpha and beta of a Beta prior on a probability.

    For an infection rate, `exposure` refers to a contact weight of 1.
    """

    event_count: float
    exposure: float


class Pilot(NamedTuple):
    """One outbreak's posterior draws under the default priors, for each rate that it infers."""

    log_hazards: dict[Parameter, np.ndarray]  # Infection hazards refer to a contact weight of 1.
    log_densities: dict[Parameter, np.ndarray]  # The default prior's log-density at each of `log_hazards`.

    @classmethod
    def from_posterior(cls, posterior: Posterior, problem: Problem) -> Pilot:
        pilot = cls({}, {})
        for row, (parameter, prior) in enumerate(build_default_mixtures(problem).items()):
            # With several layers, `infection_rate` is derived from the layers' rates and is not sampled.
            is_sampled = parameter.name in problem.rate_names or parameter.transform is not Transform.CONTACT_HAZARD
            if is_sampled and np.isnan(posterior.fixed[row]):
                hazards = posterior.draws.parameters[:, row]
                pilot.log_hazards[parameter] = np.log(hazards / parameter.get_unit(problem.weight_unit))
                pilot.log_densities[parameter] = prior.compute_log_density(parameter, hazards)
        return pilot


@dataclass(frozen=True)
class HierarchicalRatePrior:
    """The predictive distribution of each rate, by parameter name."""

    common: dict[str, Component]  # Given all pilots.
    leave_one_out: dict[int, dict[str, Component]]  # By outbreak index, given all pilots except that outbreak's.

    @classmethod
    def fit(cls, pilots: Mapping[int, Pilot]) -> HierarchicalRatePrior:
        """Fit the prior to `pilots`, keyed by outbreak index. A parameter with fewer than two pilots is omitted."""
        prior = cls({}, {index: {} for index in pilots})
        # By outbreak index and parameter name, the fitted prior density over the default one at each draw.
        density_ratios: dict[int, dict[str, np.ndarray]] = {index: {} for index in pilots}
        parameters = {parameter: None for _, pilot in sorted(pilots.items()) for parameter in pilot.log_hazards}
        for parameter in [*parameters] * FIT_PASS_COUNT:
            name = parameter.name
            relevant_pilots = {
                index: pilot for index, pilot in sorted(pilots.items()) if parameter in pilot.log_hazards
            }
            if len(relevant_pilots) < 2:
                continue
            weights = [
                np.prod([ratio for key, ratio in density_ratios[index].items() if key != name], axis=0)
                for index in relevant_pilots
            ]
            prior.common[name], *components = _fit_components(parameter, list(relevant_pilots.values()), weights)
            for (index, pilot), component in zip(relevant_pilots.items(), components, strict=True):
                prior.leave_one_out[index][name] = component
                event_count, exposure = np.array(component)
                log_density = compute_component_log_density(
                    parameter, event_count, exposure, np.exp(pilot.log_hazards[parameter])
                )
                density_ratios[index][name] = OUTLIER_PRIOR_WEIGHT + (1 - OUTLIER_PRIOR_WEIGHT) * np.exp(
                    log_density - pilot.log_densities[parameter]
                )
        return prior

    def get_outbreak_components(self, outbreak_index: int) -> dict[str, Component]:
        """Return an outbreak's prior components by parameter name, excluding the evidence of its own pilot."""
        return self.common | self.leave_one_out.get(outbreak_index, {})


def build_outbreak_mixtures(components: Mapping[str, Component], problem: Problem) -> dict[Parameter, Mixture]:
    """Return one outbreak's priors, which mix each fitted component with the parameter's default prior."""
    mixtures = build_default_mixtures(problem)
    for parameter, mixture in mixtures.items():
        if parameter.name in components:
            event_count, exposure = components[parameter.name]
            fitted_entry = 1 - OUTLIER_PRIOR_WEIGHT, event_count, exposure / parameter.get_unit(problem.weight_unit)
            outlier_mixture = mixture._replace(probability=OUTLIER_PRIOR_WEIGHT * mixture.probability)
            mixtures[parameter] = Mixture(*map(np.append, outlier_mixture, fitted_entry, strict=True))
    return mixtures


def _fit_components(parameter: Parameter, pilots: list[Pilot], weights: list[np.ndarray]) -> list[Component]:
    """Return the predictive distribution for a new outbreak given all pilots, then given all but each pilot in turn.

    Each predictive distribution is reduced to one component by matching its mean and variance.

    Args:
        parameter: The parameter to fit.
        pilots: The pilots that have draws of `parameter`.
        weights: For each pilot, its draws' importance weights under the fitted priors of the other parameters.
    """
    log_hazards, log_densities = ([getattr(pilot, field)[parameter] for pilot in pilots] for field in Pilot._fields)
    pooled_draws = np.concatenate(log_hazards)
    bin_edges = np.linspace(
        np.quantile(pooled_draws, 0.01) - BIN_MARGIN, pooled_draws.max() + BIN_MARGIN, BIN_COUNT + 1
    )
    bin_width = bin_edges[1] - bin_edges[0]
    bin_hazards = np.exp((bin_edges[:-1] + bin_edges[1:]) / 2)

    # Dividing out the default prior makes each histogram proportional to its pilot's likelihood.
    histograms = []
    for draws, log_density, weight in zip(log_hazards, log_densities, weights, strict=True):
        mass = weight * np.exp(-log_density) / np.mean(weight) / len(draws)
        bandwidth = RELATIVE_BANDWIDTH * draws.std() / bin_width
        histograms.append(gaussian_filter1d(np.histogram(draws, bin_edges, weights=mass)[0], max(bandwidth, 0.1)))

    # The grid has a point for each pair of a mean and a relative standard deviation.
    bin_means = bin_hazards if parameter.has_gamma_prior else np.minimum(-np.expm1(-bin_hazards), MAX_BETA_MEAN)
    mean = np.repeat(bin_means, len(RELATIVE_STDS))
    relative_std = np.tile(RELATIVE_STDS, BIN_COUNT)
    if parameter.has_gamma_prior:
        variance = (relative_std * mean) ** 2
    else:
        variance = mean**2 * (1 - mean) * relative_std**2 / (1 + mean * relative_std**2)
    grid_components = _match_moments(parameter, mean, variance)
    density = np.exp(compute_component_log_density(parameter, *grid_components, bin_hazards[:, None]))  # (bin, point)
    # A density that is narrower than a bin could otherwise have a total mass above 1.
    density /= np.maximum(density.sum(axis=0) * bin_width, 1)
    log_likelihoods = np.log(OUTLIER_PRIOR_WEIGHT + (1 - OUTLIER_PRIOR_WEIGHT) * np.array(histograms) @ density)

    # The mean has the default prior, interpolated between the draws.
    order = np.argsort(pooled_draws)
    bin_log_prior = np.interp(np.log(bin_hazards), pooled_draws[order], np.concatenate(log_densities)[order])
    log_prior = np.repeat(bin_log_prior, len(RELATIVE_STDS))
    # `log(relative_std)` converts the uniform prior to the geometric grid.
    log_posterior = log_prior + np.log(relative_std) + log_likelihoods.sum(axis=0)
    posteriors = softmax(np.vstack([log_posterior, log_posterior - log_likelihoods]), axis=1)
    predictive_mean = posteriors @ mean
    predictive_variance = posteriors @ (variance + mean**2) - predictive_mean**2
    fitted = _match_moments(parameter, predictive_mean, predictive_variance)
    return [
        Component(*(float(f"{value:.{SIGNIFICANT_DIGITS}g}") for value in pair)) for pair in zip(*fitted, strict=True)
    ]


def _match_moments(parameter: Parameter, mean: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the `event_count` and `exposure` of the components with the given moments.

    The moments are those of a Gamma-distributed hazard if `parameter.has_gamma_prior`, and otherwise those of a
    Beta-distributed probability.
    """
    if parameter.has_gamma_prior:
        return mean**2 / variance, mean / variance
    concentration = mean * (1 - mean) / variance - 1
    return mean * concentration, (1 - mean) * concentration
