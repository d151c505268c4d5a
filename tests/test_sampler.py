"""Test the MCMC updates for homogeneous transmission against the enumerated posterior.

The chains are independent, so their final histories are independent draws with exact standard errors.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from enumeration import (
    PARAMETER_NAMES,
    ExactPosterior,
    OverrelaxedSweep,
    apply_repeatedly,
    build_all_node_hub_shift,
    build_data,
    build_tiny_problem,
    compute_max_state_z_score,
    compute_probability,
    drop_given,
    enumerate_histories,
    hazards_to_probabilities,
    initialize_from_posterior,
    initialize_schedule,
    relax_source_bounds,
    set_interval,
)
from scipy import stats

from hermes_pl.backends.compiler.rng import generate_keys
from hermes_pl.backends.phases import Context
from hermes_pl.mcmc.chains.target import Target
from hermes_pl.mcmc.plan import RunPlan
from hermes_pl.mcmc.sampler import Sampler
from hermes_pl.mcmc.updates import source_swap, whole_history
from hermes_pl.mcmc.updates.acceptance import accept_proposals
from hermes_pl.mcmc.updates.forecast import Forecast
from hermes_pl.mcmc.updates.parameters import ParameterUpdate
from hermes_pl.mcmc.updates.source_swap import SourceSwap
from hermes_pl.mcmc.updates.sweep import Sweep
from hermes_pl.mcmc.updates.whole_history import WholeHistory
from hermes_pl.model import priors as prior_module
from hermes_pl.model.density import build_state
from hermes_pl.model.state import select_chains
from hermes_pl.model.statistics import count_statistics_rows
from hermes_pl.options import SamplingOptions
from hermes_pl.results.estimates import compute_state_probabilities

CHAIN_COUNT = 4096
MAX_Z_SCORE = 4.5  # In standard errors. A correct sampler exceeds it with a probability near 1e-5 per comparison.

UPDATE_FACTORIES = {
    "whole history": lambda data: WholeHistory(),
    "source swap": lambda data: SourceSwap(),
    "hub shift": build_all_node_hub_shift,
    "hub shift with fixed neighbors": lambda data: build_all_node_hub_shift(data, fix_neighbors=True),
    "hub shift with fixed period": lambda data: build_all_node_hub_shift(data, keeps_period=True),
    "sweep": lambda data: Sweep(),
    "overrelaxed sweep": lambda data: OverrelaxedSweep(),
}


def build_all_updates(whole_history_interval):
    return [set_interval(whole_history_interval, WholeHistory()), Forecast(), Sweep(), ParameterUpdate(), SourceSwap()]


def run_chains(problem, updates, iterations, method="default"):
    """Return `CHAIN_COUNT` chains after `iterations` iterations of `updates`."""
    schedule = initialize_schedule(problem, updates, CHAIN_COUNT, method)
    schedule.advance(iterations)
    return schedule.chains


def compute_max_z_score(problem, updates, iterations):
    """Run the chains and return the largest error of their state probabilities, in standard errors."""
    chains = run_chains(problem, updates, iterations)
    return compute_max_state_z_score(ExactPosterior.from_problem(problem), chains.data, chains.history)


@pytest.mark.parametrize("seed", range(12))
def test_sweep_matches_enumerated_posterior(seed):
    assert compute_max_z_score(build_tiny_problem(seed, seed % 2, 0.05 * (seed % 3 > 0)), [Sweep()], 200) < MAX_Z_SCORE


@pytest.mark.parametrize("seed", range(6))
def test_whole_history_update_matches_enumerated_posterior_without_background(seed):
    assert compute_max_z_score(build_tiny_problem(seed, seed % 2), [WholeHistory()], 150) < MAX_Z_SCORE


@pytest.mark.parametrize("seed", range(6))
def test_combined_updates_match_enumerated_posterior(seed):
    assert (
        compute_max_z_score(build_tiny_problem(seed, seed % 2, 0.15 * (seed % 3 > 0)), build_all_updates(1), 60)
        < MAX_Z_SCORE
    )


@pytest.mark.parametrize("factors", [(1, 0), (0, 0)], ids=["without log Q", "always accepted"])
def test_wrong_acceptance_ratio_is_detected(factors, monkeypatch):
    """`factors` multiplies log P and log Q, so a zero removes that term from the acceptance ratio."""

    def accept_scaled_proposals(current, proposed, keys):
        return accept_proposals(current * factors, proposed * factors, keys)

    monkeypatch.setattr(whole_history, "accept_proposals", accept_scaled_proposals)
    assert compute_max_z_score(build_tiny_problem(0), [WholeHistory()], 150) > MAX_Z_SCORE


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("update_name", UPDATE_FACTORIES)
@pytest.mark.parametrize("background_rate", [0, 0.15])
def test_update_preserves_posterior(seed, update_name, background_rate):
    problem = relax_source_bounds(build_tiny_problem(seed, seed % 2, background_rate))
    update = UPDATE_FACTORIES[update_name](build_data(problem))
    exact, schedule, initial_history = initialize_from_posterior(problem, [], 4 * CHAIN_COUNT)
    chains = schedule.chains
    for diagnostics in apply_repeatedly(update, chains, 15):
        assert all(values.shape == (chains.count,) for values in diagnostics.values())
    data = chains.data
    history = chains.history
    assert (history.infection != initial_history.infection).any(axis=1).mean() > 0.01
    assert compute_max_state_z_score(exact, data, history) < MAX_Z_SCORE
    np.testing.assert_array_equal(chains.state.pressure, build_state(data, history, np.zeros(4)).pressure)


def test_hub_shift_with_wrong_infection_rate_is_detected():
    exact, schedule, _ = initialize_from_posterior(
        relax_source_bounds(build_tiny_problem(0, background=0.15)), [], 4 * CHAIN_COUNT
    )
    chains = schedule.chains
    chains.state.parameters[:, 0] *= 1.5
    apply_repeatedly(build_all_node_hub_shift(chains.data), chains, 15)
    assert compute_max_state_z_score(exact, chains.data, chains.history) > MAX_Z_SCORE


def test_source_swap_that_always_accepts_is_detected(monkeypatch):
    exact, schedule, _ = initialize_from_posterior(build_tiny_problem(0, background=0.02), [], CHAIN_COUNT)
    monkeypatch.setattr(source_swap, "log", lambda value: -np.inf)
    chains = schedule.chains
    guard, selection, swap = SourceSwap().build_phases(chains)
    statistics = np.zeros(count_statistics_rows(chains.data))
    # Call the phases from Python, because compiled code would not use the patched `log`.
    for chain, key in enumerate(generate_keys(CHAIN_COUNT, 1).tolist()):
        index = chain // 16, slice(None), chain % 16  # (batch, row, lane)
        context = Context(
            chains.data, select_chains(chains.state, index), None, key, 0, 0, index, (0, slice(None), 0), 0
        )
        guard.function(context, statistics, guard.arguments)
        for node in range(chains.data.size):
            selection.function(context, node, None, selection.arguments)
        swap.function(context, statistics, swap.arguments)
    assert compute_max_state_z_score(exact, chains.data, chains.history) > MAX_Z_SCORE


@pytest.mark.parametrize("seed", range(3))
def test_paper_method_matches_posterior_of_equation_6(seed):
    """Equation 6 weights a history by exp(-|its source count - `source_count`|)."""
    problem = build_tiny_problem(seed)
    source_count = problem.given["sources"]
    # With 2 expected sources among 4 nodes, all source sets have the same prior probability.
    uniform_prior_problem = replace(problem, given=problem.given | {"sources": 2})
    exact = ExactPosterior.from_problem(
        uniform_prior_problem, lambda histories: np.exp(-np.abs((histories.infection == 0).sum(axis=1) - source_count))
    )
    chains = run_chains(problem, [WholeHistory()], 150, "paper")
    assert compute_max_state_z_score(exact, chains.data, chains.history) < MAX_Z_SCORE


def compute_infection_prior_quantiles(weights, quantiles):
    """Return the infection rates at `quantiles` of the prior.

    Under that prior, the transmission probability of a random contact is uniform. The contact `weights` are averaged
    within bins of powers of two.
    """
    binned_weights = pd.Series(weights).groupby(np.log2(weights / weights.mean()).round()).transform("mean").to_numpy()
    hazards = np.geomspace(1e-4, 100, 2000)
    mean_probabilities = -np.expm1(-np.outer(hazards, binned_weights)).mean(axis=1)
    return -np.expm1(-np.interp(quantiles, mean_probabilities, hazards))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("inferred_indices", [(0, 2), (1, 3)])
def test_inferred_parameters_match_grid_posterior(seed, inferred_indices, monkeypatch):
    """`inferred_indices` index `PARAMETER_NAMES`. The reference integrates over a grid of their priors' quantiles."""
    monkeypatch.setattr(prior_module, "ZERO_BACKGROUND_WEIGHT", 0.25)
    problem = build_tiny_problem(seed, seed % 2, 0.05, nodes=3 + seed % 2, end=3 - seed % 2)
    inferred_indices = [index for index in inferred_indices if index != 1 or problem.recovers]
    histories = enumerate_histories(problem.evidence.bounds)
    typical_weight = problem.contacts.typical_weight
    quantiles = (np.arange(40) + 0.5) / 40
    prior_quantiles = [
        compute_infection_prior_quantiles(problem.contacts.weight, quantiles),
        quantiles,
        stats.beta.ppf(((quantiles - 0.25) / 0.75).clip(0), 0.5, 200),
        quantiles,
    ]
    grid = np.stack(np.meshgrid(*(prior_quantiles[index] for index in inferred_indices)), axis=-1).reshape(
        -1, len(inferred_indices)
    )
    names = [PARAMETER_NAMES[index] for index in inferred_indices]
    scales = np.array([1, 1, 1, problem.contacts.nodes])[inferred_indices]
    joint = np.array(
        [compute_probability(problem, histories, **dict(zip(names, row * scales, strict=True))) for row in grid]
    )
    joint /= joint.sum()
    chains = run_chains(drop_given(problem, *names), build_all_updates(50), 400)
    assert (
        compute_max_state_z_score(ExactPosterior(histories, joint.sum(axis=0)), chains.data, chains.history)
        < MAX_Z_SCORE
    )
    samples = hazards_to_probabilities(chains.parameters, typical_weight)[:, inferred_indices]
    expected = joint.sum(axis=1) @ grid
    # The background rate (index 2) gets 5%, because the grid is coarse in the long tail of its prior.
    grid_tolerance = expected * np.where(np.array(inferred_indices) == 2, 0.05, 0.002)
    tolerance = MAX_Z_SCORE * samples.std(axis=0) / np.sqrt(CHAIN_COUNT) + grid_tolerance
    assert (np.abs(samples.mean(axis=0) - expected) < tolerance).all()


@pytest.mark.parametrize("seed", range(4))
def test_forecast_matches_enumerated_posterior(seed):
    problem = build_tiny_problem(seed, seed % 2, 0.05, nodes=3, end=2)
    earliest, latest = problem.evidence.bounds

    def extend_censored_times(times):
        """Map the time `end + 1`, which means that the event has not occurred, from `end=2` to `end=4`."""
        return np.where(times == 3, 5, times).astype(np.int16)

    earliest = earliest if problem.recovers else earliest._replace(recovery=extend_censored_times(earliest.recovery))
    bounds = problem.evidence.bounds._make([earliest, latest.map(extend_censored_times)])
    extended_problem = replace(problem, end=4, evidence=replace(problem.evidence, bounds=bounds))
    assert Target.from_problem(extended_problem).last_observation_time <= 2
    assert compute_max_z_score(extended_problem, [Forecast(), Sweep()], 100) < MAX_Z_SCORE


@pytest.mark.parametrize("seed", range(6))
def test_accumulated_marginals_match_enumerated_posterior(seed):
    problem = build_tiny_problem(seed, seed % 2, 0.05 * (seed > 2))
    target = Target.from_problem(problem)
    options = SamplingOptions(chains=250, steps=800)
    posterior = Sampler(target, None, options, RunPlan.from_data(target.data, options)).run()
    actual = compute_state_probabilities(build_data(problem), posterior.sums, problem.evidence.immune)
    np.testing.assert_allclose(actual, ExactPosterior.from_problem(problem).states(problem.end), atol=0.012)
