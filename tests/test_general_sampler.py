"""Test the MCMC updates for heterogeneous transmission.

History updates are compared with the enumerated posterior, and parameter updates with the prior.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from disease_enumeration import (
    END,
    NODE_COUNT,
    build_tiny_disease_problem,
    compute_exact_causes,
    compute_exact_states,
    compute_max_state_z_score,
    compute_probability,
    enumerate_posterior,
    initialize_from_posterior,
)
from enumeration import OverrelaxedSweep, apply_repeatedly, build_all_node_hub_shift, build_schedule, build_tiny_problem
from scipy import stats

from hermes_pl import Reconstruction
from hermes_pl.backends.compiler.rng import generate_keys
from hermes_pl.benchmark.diseases import calibration
from hermes_pl.data import Contacts, Disease, Evidence
from hermes_pl.io import Clock, Reading
from hermes_pl.mcmc.chains.chains import Chains
from hermes_pl.mcmc.chains.target import Target
from hermes_pl.mcmc.initialization import initialize_chains
from hermes_pl.mcmc.plan import RunPlan
from hermes_pl.mcmc.sampler import Sampler
from hermes_pl.mcmc.updates.forecast import Forecast
from hermes_pl.mcmc.updates.hub_shift import HubShift
from hermes_pl.mcmc.updates.parameters import ParameterUpdate
from hermes_pl.mcmc.updates.source_swap import SourceSwap
from hermes_pl.mcmc.updates.sweep import Sweep
from hermes_pl.model.build import build_simulation_data
from hermes_pl.model.density import build_state, compute_log_probability
from hermes_pl.model.simulation import sample_infectivity, simulate_histories
from hermes_pl.options import SamplingOptions

CHAIN_COUNT = 4096
MAX_Z_SCORE = 4.5  # In standard errors. A correct sampler exceeds it with a probability near 1e-5 per comparison.
MIN_P_VALUE = 1e-4  # The significance level of each Kolmogorov-Smirnov test.

# Keyword arguments of `build_tiny_disease_problem`.
MODEL_VARIANTS = {
    "period": {},
    "geometric": {"geometric": True},
    "latent": {"latent": True},
    "latent and geometric": {"latent": True, "geometric": True},
    "exact onset": {"latent": True, "has_exact_onset": True},
    "no background": {"latent": True, "background": 0},
    "open": {"is_open": True},
    "open and latent": {"is_open": True, "latent": True},
}
parametrize_variants = pytest.mark.parametrize("variant", MODEL_VARIANTS)


def remove_evidence(problem):
    evidence = Evidence.none(problem.contacts.nodes, problem.end, bool(problem.disease.latent))
    return replace(problem, evidence=evidence)


@parametrize_variants
@pytest.mark.parametrize(("seed", "expand_groups"), [(0, False), (1, False), (1, True)])
def test_sampler_matches_enumerated_states_and_transmissions(variant, seed, expand_groups):
    problem = build_tiny_disease_problem(seed, **MODEL_VARIANTS[variant])
    problem = replace(problem, contacts=problem.contacts.expand_groups_to_edges(3)) if expand_groups else problem
    target = Target.from_problem(problem)
    options = SamplingOptions(chains=512, steps=400)
    sampled_posterior = Sampler(target, None, options, RunPlan.from_data(target.data, options)).run()
    result = Reconstruction(
        Reading(problem, pd.RangeIndex(NODE_COUNT), Clock(END), {}, []), target.data, sampled_posterior, {"seed": 0}, 0
    )
    np.testing.assert_allclose(result.probabilities, compute_exact_states(problem), atol=0.012)
    expected = compute_exact_causes(problem)
    actual = np.zeros((2, NODE_COUNT, NODE_COUNT))
    transmissions = result.transmissions.dropna()
    actual[transmissions.layer.cat.codes, transmissions.infector, transmissions.infectee] = transmissions.probability
    np.testing.assert_allclose(actual, expected, atol=0.025)
    np.testing.assert_allclose(result.onward_infections, expected.sum(axis=(0, 2)), atol=0.04)


@parametrize_variants
def test_log_probability_matches_enumeration(variant):
    problem = build_tiny_disease_problem(1, **MODEL_VARIANTS[variant])
    chains = initialize_from_posterior(problem, 64)
    actual = compute_log_probability(chains.data, chains.history, chains.parameters)
    np.testing.assert_allclose(
        actual, np.log(compute_probability(problem, chains.history.take(np.s_[:, :-1]))), atol=1e-3
    )


@pytest.mark.parametrize("variant", ["geometric", "latent"])
@pytest.mark.parametrize("update_class", [Sweep, OverrelaxedSweep, SourceSwap])
def test_update_preserves_posterior(variant, update_class):
    problem = build_tiny_disease_problem(0, **MODEL_VARIANTS[variant])
    chains = initialize_from_posterior(problem, 4 * CHAIN_COUNT)
    initial_history = chains.history
    apply_repeatedly(update_class(), chains, 10)
    assert (chains.history.infection != initial_history.infection).any(axis=1).mean() > 0.01
    assert compute_max_state_z_score(problem, chains.history) < MAX_Z_SCORE


@parametrize_variants
@pytest.mark.parametrize(
    ("seed", "expand_groups", "fix_neighbors"), [(0, False, False), (1, False, True), (1, True, False)]
)
def test_hub_shift_preserves_posterior(variant, seed, expand_groups, fix_neighbors):
    problem = build_tiny_disease_problem(seed, **MODEL_VARIANTS[variant])
    problem = replace(problem, contacts=problem.contacts.expand_groups_to_edges(3)) if expand_groups else problem
    chains = initialize_from_posterior(problem, 4 * CHAIN_COUNT)
    diagnostics = apply_repeatedly(build_all_node_hub_shift(chains.data, fix_neighbors), chains, 15)
    assert np.mean([call_diagnostics["acceptance"] for call_diagnostics in diagnostics]) > 0.05
    assert compute_max_state_z_score(problem, chains.history) < MAX_Z_SCORE


def test_source_swap_without_its_accept_step_is_detected():
    class AlwaysAccepted(SourceSwap):
        def build_phases(self, chains):
            return super().build_phases(chains)[:-1]

    problem = build_tiny_disease_problem(0, geometric=True)
    chains = initialize_from_posterior(problem, 4 * CHAIN_COUNT)
    apply_repeatedly(AlwaysAccepted(), chains, 1)
    assert compute_max_state_z_score(problem, chains.history) > MAX_Z_SCORE


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("update_class", [Sweep, OverrelaxedSweep, SourceSwap, HubShift])
@pytest.mark.parametrize("background_rate", [0, 0.1])
def test_homogeneous_update_preserves_posterior_with_period_shape(seed, update_class, background_rate):
    base_problem = build_tiny_problem(seed, seed % 2, background_rate)
    fixed_parameters = base_problem.given | {"recovery_rate": 0.4, "period_shape": [0.6, 2.5, 1.7][seed]}
    evidence = replace(build_tiny_disease_problem(0).evidence, tests=base_problem.evidence.tests)
    problem = replace(base_problem, evidence=evidence, given=fixed_parameters, disease=Disease(period_shape=True))
    chains = initialize_from_posterior(problem, 4 * CHAIN_COUNT)
    initial_history = chains.history
    apply_repeatedly(build_all_node_hub_shift(chains.data) if update_class is HubShift else update_class(), chains, 10)
    assert (
        not chains.data.transmission
        and (chains.history.infection != initial_history.infection).any(axis=1).mean() > 0.01
    )
    assert compute_max_state_z_score(problem, chains.history) < MAX_Z_SCORE


@pytest.mark.parametrize("variant", ["period", "geometric", "latent", "latent and geometric"])
def test_simulation_and_forecast_match_enumerated_posterior(variant):
    problem = build_tiny_disease_problem(0, **MODEL_VARIANTS[variant])
    bounds = remove_evidence(problem).evidence.bounds
    bounds.observe(np.array([0, 1, 3]), 0, np.array([1 + bool(problem.disease.latent), 0, 0]))
    problem = replace(problem, evidence=replace(problem.evidence, bounds=bounds.tighten(END, True)))
    target = Target.from_problem(problem)
    simulated = simulate_histories(
        build_simulation_data(problem), target.parameters, generate_keys(10 * CHAIN_COUNT, 0)
    )
    is_consistent = bounds.contains(simulated.take(np.s_[:, :-1])).all(axis=1)
    assert compute_max_state_z_score(problem, simulated.take(is_consistent)) < MAX_Z_SCORE
    for last_observation_time in (1, 2):
        chains = initialize_from_posterior(problem, CHAIN_COUNT)
        chains.target = replace(chains.target, last_observation_time=last_observation_time)
        apply_repeatedly(Forecast(), chains, 1)
        assert compute_max_state_z_score(problem, chains.history) < MAX_Z_SCORE


def test_open_population_rate_matches_grid_posterior():
    problem = build_tiny_disease_problem(0, latent=True, is_open=True)
    rate_name = "infection_rate in ward"
    histories = enumerate_posterior(problem)[0]
    hazards = (np.arange(120) + 0.5) / 12
    likelihoods = [
        compute_probability(replace(problem, given=problem.given | {rate_name: -np.expm1(-hazard)}), histories).sum()
        for hazard in hazards
    ]
    cumulative_mass = np.cumsum(likelihoods * np.exp(-hazards))  # The hazard's prior is Exponential(1).
    target = Target.from_problem(
        replace(problem, given={key: value for key, value in problem.given.items() if key != rate_name})
    )
    chains = initialize_chains(target, None, generate_keys(CHAIN_COUNT, 0))
    build_schedule(chains, [Sweep(), ParameterUpdate()]).advance(100)
    samples = chains.parameters[:, [parameter.name for parameter in target.parameter_specs].index(rate_name)]
    bin_edges = [0, *hazards + 1 / 24]
    cdf = [0, *cumulative_mass / cumulative_mass[-1]]
    assert stats.kstest(samples, lambda hazard: np.interp(hazard, bin_edges, cdf)).pvalue > MIN_P_VALUE


def run_chains_from_prior(variant, iterations=24):
    """Run chains from prior draws, and return them with the parameters and histories of all the draws.

    Without observations the posterior equals the prior, so the chains' distribution must not change. The first
    `CHAIN_COUNT` draws initialize the chains, and the rest are an independent reference sample.
    """
    rng = np.random.default_rng(0)
    problem = calibration.build_calibration_problem(40, 12, rng)
    if variant == "homogeneous":
        contacts = Contacts.build(40, np.arange(40), np.arange(1, 41) % 40)
        fixed_parameters = {"sources": 6, "infection_rate": 0.3}
        problem = replace(
            remove_evidence(replace(problem, disease=Disease(period_shape=True))),
            contacts=contacts,
            given=fixed_parameters,
        )
    elif variant == "no incubation":
        problem = replace(problem, disease=replace(problem.disease, latent=()), evidence=Evidence.none(40, 12))
        problem = replace(problem, disease=replace(problem.disease, trend=False))
    elif variant == "minimum period":
        problem = replace(problem, disease=replace(problem.disease, min_period=1))
    data = build_simulation_data(problem)
    parameters, priors = calibration.sample_prior(problem, 3 * CHAIN_COUNT, rng)
    target = replace(Target.from_problem(problem), data=data, priors=priors)
    infectivity = sample_infectivity(data, parameters, rng)
    history = simulate_histories(data, parameters, generate_keys(len(parameters), 0), infectivity=infectivity)
    initial_rows = slice(CHAIN_COUNT)
    chains = Chains(target, history.take(initial_rows), parameters[initial_rows], generate_keys(CHAIN_COUNT, 1))
    chains.state = build_state(data, history.take(initial_rows), parameters[initial_rows], infectivity[initial_rows])
    build_schedule(chains, [Sweep(), ParameterUpdate()]).advance(iterations)
    return chains, parameters, history


@pytest.mark.parametrize("variant", ["latent", "minimum period", "no incubation", "homogeneous"])
def test_parameter_updates_preserve_prior_and_wrong_update_is_detected(variant):
    chains, prior_samples, prior_histories = run_chains_from_prior(variant)
    samples = chains.parameters
    inferred_rows = calibration.get_inferred_rows(chains.target)
    wrong_samples = calibration.apply_unadjusted_random_walk(chains, np.random.default_rng(0))
    assert len(inferred_rows) == {"latent": 13, "minimum period": 13, "no incubation": 7, "homogeneous": 3}[variant]
    for name, row in inferred_rows.items():
        assert (samples[:, row] != prior_samples[:CHAIN_COUNT, row]).mean() > 0.9, name
        reference = prior_samples[CHAIN_COUNT:, row]
        p_value = stats.ks_2samp(samples[:, row], reference).pvalue
        wrong_p_value = stats.ks_2samp(wrong_samples[:, row], reference).pvalue
        assert wrong_p_value < MIN_P_VALUE < p_value, name
    for sampled_times, prior_times in zip(chains.history, prior_histories, strict=True):
        assert stats.ks_2samp(sampled_times.sum(axis=1), prior_times[CHAIN_COUNT:].sum(axis=1)).pvalue > MIN_P_VALUE
