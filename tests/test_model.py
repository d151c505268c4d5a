"""Test the model's log-probability, simulator and mean-field estimates against independent references."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from enumeration import (
    build_data,
    build_tiny_problem,
    compute_probability,
    enumerate_histories,
    hazards_to_probabilities,
    restrict_histories,
)
from scipy import stats

import hermes_pl
from hermes_pl.backends.compiler.rng import generate_keys
from hermes_pl.data import Contacts, EventTimeBounds, History
from hermes_pl.io import read
from hermes_pl.model.build import build_simulation_data
from hermes_pl.model.density import compute_log_probability
from hermes_pl.model.mean_field import Pseudolikelihood, estimate_parameters
from hermes_pl.model.parameters import encode_parameters
from hermes_pl.model.simulation import simulate_histories
from hermes_pl.options import InputOptions


def encode_fixed_parameters(problem):
    return encode_parameters(problem.given, problem.contacts.typical_weight, problem.contacts.nodes)


@pytest.mark.parametrize("seed", range(16))
def test_log_probability_matches_enumeration(seed):
    problem = build_tiny_problem(seed, is_irregular=seed % 2, background=0.05 * (seed % 4 > 1))
    data = build_data(problem)
    histories = enumerate_histories(problem.evidence.bounds)
    # `data` omits the nodes that are known to stay susceptible, so remove their test results from the reference.
    is_modeled = np.isin(problem.evidence.tests.node, data.node_indices)
    problem = replace(
        problem, evidence=replace(problem.evidence, tests=[column[is_modeled] for column in problem.evidence.tests])
    )
    actual = np.exp(
        compute_log_probability(data, restrict_histories(data, histories), encode_fixed_parameters(problem))
    )
    np.testing.assert_allclose(actual, compute_probability(problem, histories), rtol=1e-4)


def compute_simulation_p_value(problem, parameters):
    """Return the chi-square p-value of histories simulated with `parameters` under the model of `problem`."""
    data = build_simulation_data(problem)
    histories = restrict_histories(
        data, enumerate_histories(EventTimeBounds.unconstrained(3, problem.end).tighten(problem.end, problem.recovers))
    )
    expected = np.exp(compute_log_probability(data, histories, encode_fixed_parameters(problem))) * 20_000
    simulated = simulate_histories(data, parameters, generate_keys(20_000, 0))
    history_indices = {row.tobytes(): index for index, row in enumerate(np.hstack(histories))}
    actual = np.bincount([history_indices[row.tobytes()] for row in np.hstack(simulated)], minlength=len(expected))
    assert expected.sum() == pytest.approx(20_000, rel=1e-5)
    assert not actual[expected == 0].any()
    # The chi-square approximation needs expected counts of at least 5, so merge rarer histories into the largest bin.
    bins = np.where(expected < 5, expected.argmax(), np.arange(len(expected)))
    actual, expected = (np.bincount(bins, counts)[np.unique(bins)] for counts in (actual, expected))
    return stats.chisquare(actual, expected * 20_000 / expected.sum()).pvalue


@pytest.mark.parametrize("seed", range(6))
def test_simulated_frequencies_match_the_log_probability(seed):
    problem = build_tiny_problem(seed, is_irregular=seed % 2, background=0.1 * (seed > 2), nodes=3)
    assert compute_simulation_p_value(problem, encode_fixed_parameters(problem)) > 1e-4


def test_simulation_with_wrong_infection_rate_is_detected():
    problem = build_tiny_problem(0, nodes=3)
    assert compute_simulation_p_value(problem, encode_fixed_parameters(problem) * [1.3, 1, 1, 1]) < 1e-4


def read_problem(outbreak, **keywords):
    return read(outbreak.edges, outbreak.snapshots, InputOptions(**outbreak.keywords | keywords)).problem


def test_pseudolikelihood_matches_equations_9_to_15():
    outbreak = hermes_pl.simulate(
        family="random", nodes=60, degree=5, end=7, times=[2, 5, 7], sources=6, infection_rate=0.2
    )
    problem = read_problem(outbreak, background_rate=0)
    infection_rate = 0.17
    recovery_rate = 0.08
    adjacency = np.zeros((60, 60))
    adjacency[problem.contacts.source, problem.contacts.target] = 1
    states = History(*outbreak.history).states(7)
    expected = 0
    susceptible = np.full(60, 0.9)
    infected = np.full(60, 0.1)
    for step in range(1, 8):
        escape_probability = (1 - infection_rate * adjacency * infected).prod(axis=1)
        infected = (infected + susceptible * (1 - escape_probability)) * (1 - recovery_rate)
        susceptible = susceptible * escape_probability
        if step in outbreak.times:
            expected += np.log(np.choose(states[:, step], [susceptible, infected, 1 - susceptible - infected])).sum()
            susceptible = 1.0 * (states[:, step] == 0)
            infected = 1.0 * (states[:, step] == 1)
    parameters = -np.log1p(-np.array([infection_rate, recovery_rate, 0, 0.1]))
    assert Pseudolikelihood(problem)(torch.from_numpy(parameters)).item() * 60 == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("times", [[10], [5, 10], [2, 4, 6, 8, 10]])
@pytest.mark.parametrize("rates", [(0.03, 0.02), (0.08, 0.2)])
def test_mean_field_recovers_rates_of_well_mixed_outbreak(times, rates):
    outbreak = hermes_pl.simulate(
        family="random", nodes=4000, times=times, infection_rate=rates[0], recovery_rate=rates[1]
    )
    actual = hazards_to_probabilities(estimate_parameters(read_problem(outbreak, background_rate=0)), 1)
    np.testing.assert_allclose(actual[:2], rates, rtol=0.2)


@pytest.mark.parametrize("seed", range(8))
def test_mean_field_estimates_are_finite_for_random_evidence(seed):
    problem = build_tiny_problem(seed, is_irregular=True, background=0.3)
    parameters = estimate_parameters(
        replace(problem, given={"background_rate": 0} | ({} if problem.recovers else {"recovery_rate": 0}))
    )
    assert np.isfinite(parameters).all() and parameters[0] > 0


def test_duplicate_timed_contacts_are_summed_with_100_million_nodes():
    last_node = 10**8 - 1
    contacts = Contacts.build(
        10**8, [last_node, 0, last_node], [5, last_node, 5], [1, 2, 3], [999, 0, 999], directed=True
    )
    rows = zip(contacts.source, contacts.target, contacts.weight, contacts.step, strict=True)
    assert list(rows) == [(0, last_node, 2, 0), (last_node, 5, 4, 999)]
