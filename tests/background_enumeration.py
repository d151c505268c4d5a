"""Exact joint draws of the rates and the history, to test that `BackgroundShift` preserves their distribution."""

from dataclasses import replace

import disease_enumeration
import enumeration
import numpy as np
from disease_enumeration import build_tiny_disease_problem
from enumeration import apply_repeatedly, build_tiny_problem, drop_given

from hermes_pl.backends.compiler.rng import generate_keys
from hermes_pl.mcmc.chains.chains import Chains
from hermes_pl.mcmc.chains.target import Target
from hermes_pl.mcmc.config import DEFAULT_CONFIG
from hermes_pl.mcmc.updates.background_shift import BackgroundShift
from hermes_pl.model.density import build_state
from hermes_pl.model.parameters import BACKGROUND_RATE, BASE_PARAMETERS, INFECTION_RATE
from hermes_pl.model.priors import Mixture, Priors, build_default_mixtures

# A prior of the background rate, with values large enough that a few nodes can distinguish them.
WIDE_PRIOR = Mixture(np.array([0.3, 0.3, 0.4]), np.array([1, 0.5, 3]), np.array([1e11, 10, 8]))

PROBLEM_FACTORIES = {
    **{
        f"homogeneous {seed}": lambda seed=seed: build_tiny_problem(seed, seed % 2, 0.1, nodes=3, end=3)
        for seed in range(4)
    },
    "period": lambda: build_tiny_disease_problem(1),
    "latent": lambda: build_tiny_disease_problem(0, latent=True),
    "exact onset": lambda: build_tiny_disease_problem(0, latent=True, has_exact_onset=True),
    "open": lambda: build_tiny_disease_problem(0, is_open=True),
}


def sample_exact_chains(problem, chain_count, device, grid_size=200):
    """Return chains that start at exact joint draws, and the histories and parameters of as many independent draws.

    The background rate is unknown, as is the infection rate under homogeneous transmission. Their values are from a
    grid of `grid_size` prior quantiles.
    """
    rng = np.random.default_rng(0)
    is_homogeneous = len(problem.contacts.layers) == 1
    target = Target.from_problem(drop_given(problem, "background_rate", *["infection_rate"] * is_homogeneous))
    mixtures = build_default_mixtures(problem) | {BASE_PARAMETERS[BACKGROUND_RATE]: WIDE_PRIOR}
    mixtures[BASE_PARAMETERS[INFECTION_RATE]] = Mixture(*np.array([[1], [4], [6]], float))
    grid = np.tile(target.parameters, (grid_size, 1))
    for index in np.flatnonzero(np.isnan(target.parameters)):
        mixture_weights, event_counts, exposures = mixtures[BASE_PARAMETERS[index]]
        components = rng.choice(len(mixture_weights), 1000 * grid_size, p=mixture_weights)
        quantiles = np.sort(rng.gamma(event_counts[components]) / exposures[components])[500::1000].clip(1e-12)
        # The stride of 123 permutes the quantiles of parameter 0, so that two unknown rates are uncorrelated.
        grid[:, index] = quantiles[np.arange(grid_size) * (1 if index else 123) % grid_size]
    histories = (
        enumeration.enumerate_histories(problem.evidence.bounds)
        if is_homogeneous
        else disease_enumeration.enumerate_posterior(problem)[0]
    )

    def compute_weights(parameters):
        given = {"background_rate": -np.expm1(-parameters[BACKGROUND_RATE])}
        if is_homogeneous:
            infection_rate = -np.expm1(-parameters[INFECTION_RATE] / problem.contacts.typical_weight)
            return enumeration.compute_probability(problem, histories, infection_rate=infection_rate, **given)
        return disease_enumeration.compute_probability(replace(problem, given=problem.given | given), histories)

    joint = np.array([*map(compute_weights, grid)])
    grid_rows, history_rows = np.divmod(
        rng.choice(joint.size, 2 * chain_count, p=joint.ravel() / joint.sum()), joint.shape[1]
    )
    draws = histories.take(history_rows).map(
        lambda times: np.pad(times, ((0, 0), (0, 1)), constant_values=problem.end + 1)
    )
    draws = draws.map(lambda times: np.ascontiguousarray(times[:, [*target.data.node_indices, -1]]))
    target = replace(target, priors=Priors.from_mixtures(mixtures))
    initial = slice(chain_count)
    config = replace(DEFAULT_CONFIG, min_background_shift_nodes=0, background_step_size=1.5, many_imports=0.3)
    keys = generate_keys(chain_count, 0)
    chains = Chains(target, draws.take(initial), grid[grid_rows[initial]], keys, device, config)
    return chains, draws.take(slice(chain_count, None)), grid[grid_rows[chain_count:]]


def compute_z_score_after_shifts(problem, chain_count=8192, device="cpu", shift_count=60):
    """Return the largest z-score of the means of event times and rates after the shifts, against exact draws."""
    chains, exact_history, exact_parameters = sample_exact_chains(problem, chain_count, device)
    diagnostics = apply_repeatedly(BackgroundShift(), chains, shift_count)
    assert 0.05 < np.mean([step["acceptance"] for step in diagnostics]) < 0.99
    if not chains.data.transmission:
        expected_state = build_state(chains.data, chains.history, chains.parameters)
        np.testing.assert_array_equal(chains.state.pressure, expected_state.pressure)

    def stack_statistics(history, parameters):
        rate = parameters[:, [BACKGROUND_RATE]]
        return np.hstack([*history, parameters[:, [INFECTION_RATE]], rate, rate > 1e-6, rate * history.infection])

    actual = stack_statistics(chains.history, chains.parameters)
    expected = stack_statistics(exact_history, exact_parameters)
    errors = actual - expected
    return np.abs(errors.mean(axis=0) / (errors.std(axis=0) + 1e-9)).max() * np.sqrt(chain_count)
