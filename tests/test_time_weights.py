"""Test the posterior under event-time weights, and the gradient that learns them, against enumeration."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from enumeration import (
    ExactPosterior,
    apply_repeatedly,
    build_all_node_hub_shift,
    build_data,
    build_tiny_problem,
    compute_history_weights,
    compute_max_state_z_score,
    initialize_from_posterior,
    relax_source_bounds,
    restrict_histories,
    sample_log_weights,
)

import hermes_pl
from hermes_pl import InputError
from hermes_pl.data import EventTimeBounds
from hermes_pl.data.time_weights import EventTimeIndex
from hermes_pl.io import read
from hermes_pl.mcmc.chains.target import Target
from hermes_pl.mcmc.updates.hub_shift import HubShift
from hermes_pl.mcmc.updates.source_swap import SourceSwap
from hermes_pl.mcmc.updates.sweep import Sweep
from hermes_pl.mcmc.updates.whole_history import WholeHistory
from hermes_pl.options import InputOptions
from hermes_pl.proposal.correction.cells import CellInputs
from hermes_pl.training.contrast import estimate_gradient
from hermes_pl.training.scenarios import CorrectionTargets, Example

CHAIN_COUNT = 16_384
MAX_Z_SCORE = 4.5  # In standard errors. A correct sampler exceeds it with a probability near 1e-5 per comparison.
FIXED_PARAMETERS = {"infection_rate": 0.4, "recovery_rate": 0.2, "background_rate": 0.02, "sources": 1}


def compute_max_z_score(problem, update_class, log_weights, use_weights):
    """Apply an update to exact draws, and return the largest error of the state probabilities in standard errors.

    Args:
        problem: A problem that is small enough to enumerate.
        update_class: The update to apply 15 times.
        log_weights: The (event, node, time) log-weights of the posterior that the draws come from.
        use_weights: Whether the chains' target includes `log_weights`.
    """
    update = build_all_node_hub_shift(build_data(problem)) if update_class is HubShift else update_class()
    exact, schedule, initial_history = initialize_from_posterior(
        problem, [], CHAIN_COUNT, table=log_weights, use_weights=use_weights
    )
    chains = schedule.chains
    apply_repeatedly(update, chains, 15)
    assert (np.array(chains.history) != initial_history).any(axis=(0, 2)).mean() > 0.005
    return compute_max_state_z_score(exact, chains.data, chains.history)


@pytest.mark.parametrize("seed", [0, 2, 3, 5])
@pytest.mark.parametrize("update_class", [Sweep, SourceSwap, HubShift, WholeHistory])
def test_update_preserves_weighted_posterior(update_class, seed):
    problem = relax_source_bounds(build_tiny_problem(seed, seed % 2, 0.1 * (seed > 0)))
    assert compute_max_z_score(problem, update_class, sample_log_weights(problem, seed), use_weights=True) < MAX_Z_SCORE


@pytest.mark.parametrize("update_class", [Sweep, SourceSwap, HubShift, WholeHistory])
def test_update_that_ignores_weights_is_detected(update_class):
    problem = build_tiny_problem(2, background=0.1)
    assert compute_max_z_score(problem, update_class, sample_log_weights(problem, 2), use_weights=False) > MAX_Z_SCORE


@pytest.mark.parametrize("undated_node_count", [0, 2])
@pytest.mark.parametrize("seed", range(3))
def test_gradient_matches_finite_differences_of_enumerated_likelihood(seed, undated_node_count):
    problem = build_tiny_problem(seed, seed % 2, 0.1)
    target = Target.from_problem(problem)
    log_weights = sample_log_weights(problem, seed)
    unweighted = ExactPosterior.from_problem(problem)
    data = target.data
    histories = restrict_histories(target.data, unweighted.histories)
    true_history = histories.take([np.random.default_rng(seed).choice(len(unweighted.weights), p=unweighted.weights)])
    is_dated = np.arange(data.size) >= undated_node_count
    recorded_bounds = EventTimeBounds(
        *(true_history.take(0)._make(np.where(is_dated, true_history.take(0), bound)) for bound in data.bounds)
    )
    matches_record = recorded_bounds.contains(histories).all(axis=1)

    def compute_negative_log_likelihood(log_weights):
        weights = unweighted.weights * compute_history_weights(unweighted.histories, log_weights)
        return -np.log(weights[matches_record].sum() / weights.sum())

    time_index = EventTimeIndex.from_bounds(data.bounds)
    censored_entries = np.flatnonzero(np.array(data.bounds.widths())[time_index.event, time_index.node] > 0)
    weight_indices = (
        time_index.event[censored_entries],
        data.node_indices[time_index.node[censored_entries]],
        time_index.time[censored_entries],
    )
    expected = []
    for index in zip(*weight_indices, strict=True):
        perturbation = np.zeros_like(log_weights)
        perturbation[index] = 1e-5
        upper_loss = compute_negative_log_likelihood(log_weights + perturbation)
        lower_loss = compute_negative_log_likelihood(log_weights - perturbation)
        expected.append((upper_loss - lower_loss) / 2e-5)
    example = Example(
        target,
        true_history,
        None,
        seed,
        CorrectionTargets(recorded_bounds, CellInputs(None, censored_entries, None), None),
    )
    actual, _ = estimate_gradient(example, log_weights[weight_indices], chains=256, iterations=300)
    assert np.abs(expected).max() > 0.2
    np.testing.assert_allclose(actual, expected, atol=0.01)


def build_snapshot(source_weights):
    return pd.DataFrame({"node": range(4), "time": 3, "state": list("IRII"), "source_weight": source_weights})


@pytest.mark.parametrize("end", [3, 4])
def test_source_weight_multiplies_source_probability(end):
    graph = nx.path_graph(4)
    observations = build_snapshot([5, 0, None, 0.2])
    unweighted_problem = read(
        graph, observations.drop(columns="source_weight"), InputOptions(end=end, **FIXED_PARAMETERS)
    ).problem
    exact = ExactPosterior.from_problem(
        unweighted_problem, lambda histories: np.where(histories.infection == 0, [5, 0, 1, 0.2], 1).prod(axis=1)
    )
    result = hermes_pl.reconstruct(graph, observations, end=end, chains=256, steps=800, **FIXED_PARAMETERS)
    np.testing.assert_allclose(result.probabilities, exact.states(end), atol=0.01)
    assert result.nodes.source_probability[1] == 0


@pytest.mark.parametrize(
    ("observations", "keywords", "message"),
    [
        (build_snapshot([1, -1, 1, 1]), {}, "negative"),
        (build_snapshot([1, "high", 1, 1]), {}, "'high' is not a number"),
        (pd.concat([build_snapshot(1), build_snapshot(2)]), {}, "two values"),
        (pd.concat([build_snapshot(0), build_snapshot(0).assign(time=0, state="I")]), {}, "infected at the start, but"),
        (build_snapshot(1), {"method": "paper"}, "paper's method has no"),
    ],
)
def test_invalid_source_weight_raises_input_error(observations, keywords, message):
    with pytest.raises(InputError, match=message):
        hermes_pl.reconstruct(nx.path_graph(4), observations, **FIXED_PARAMETERS | keywords)


def test_source_weights_change_input_fingerprint():
    first_input, second_input = (
        read(nx.path_graph(4), build_snapshot(weight), InputOptions(**FIXED_PARAMETERS)) for weight in (1, 2)
    )
    assert first_input.fingerprint != second_input.fingerprint
