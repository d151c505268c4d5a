"""Test the autoregressive proposal's support, normalization and sampling, and the network that parameterizes it."""

import numpy as np
import pytest
import torch
from enumeration import build_data, build_tiny_problem, compute_probability, enumerate_histories, restrict_histories
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from hermes_pl.backends.compiler.rng import generate_keys
from hermes_pl.model.density import compute_log_probability
from hermes_pl.proposal import network as network_module
from hermes_pl.proposal.autoregressive import BASIS_SIZE, Proposal
from hermes_pl.proposal.checkpoint import load_network
from hermes_pl.proposal.mask import Mask
from hermes_pl.training.batches import collate
from hermes_pl.training.generated import generate_example
from hermes_pl.training.module import ProposalModule

deterministic_settings = settings(derandomize=True, deadline=None, max_examples=60, database=None)
seeds = st.integers(0, 10**6)


def build_random_proposal(data, seed):
    coefficients = np.random.default_rng(seed).normal(0, 0.5, (data.size, 2, BASIS_SIZE)).astype(np.float32)
    return Proposal(data, Mask.with_minimal_imports(data), coefficients)


@deterministic_settings
@given(seeds, st.booleans())
def test_proposal_is_normalized_and_its_support_is_the_feasible_set(seed, general):
    problem = build_tiny_problem(seed, general)
    data = build_data(problem)
    histories = enumerate_histories(problem.evidence.bounds)
    proposal = build_random_proposal(data, seed)
    assert not proposal.mask.is_import.any()
    probabilities = np.exp(proposal.compute_log_prob(restrict_histories(data, histories)).sum(axis=1))
    np.testing.assert_array_equal(probabilities > 0, compute_probability(problem, histories) > 0)
    assert probabilities.sum() == pytest.approx(1)


@deterministic_settings
@given(seeds)
def test_mask_has_imports_only_when_evidence_is_infeasible_without_background(seed):
    problem = build_tiny_problem(seed, is_irregular=True, background=0.4)
    data = build_data(problem)
    histories = enumerate_histories(problem.evidence.bounds)
    proposal = build_random_proposal(data, seed)
    assert proposal.mask.is_import.any() == (compute_probability(problem, histories, background_rate=0).sum() == 0)
    histories = restrict_histories(data, histories)
    probabilities = np.exp(proposal.compute_log_prob(histories).sum(axis=1))
    np.testing.assert_array_equal(probabilities > 0, ~proposal.find_unexplained_infections(histories).any(axis=1))
    assert probabilities.sum() == pytest.approx(1)


@pytest.mark.parametrize("seed", range(4))
def test_sample_frequencies_match_proposal_probabilities(seed):
    proposal = build_random_proposal(build_data(build_tiny_problem(seed, is_irregular=seed % 2)), seed)
    samples, log_proposal = proposal.sample_with_log_prob(generate_keys(20_000, seed))
    _, first_indices, actual = np.unique(np.hstack(samples), axis=0, return_index=True, return_counts=True)
    expected = 20_000 * np.exp(log_proposal[first_indices].sum(axis=1))
    is_frequent = expected > 20
    assert stats.chi2.sf(((actual - expected) ** 2 / expected)[is_frequent].sum(), is_frequent.sum()) > 1e-4


@deterministic_settings
@given(seeds)
def test_sampling_and_scoring_are_consistent_on_large_outbreaks(seed):
    rng = np.random.default_rng(seed)
    outbreak = next(
        candidate for candidate in iter(lambda: generate_example(rng), None) if not candidate.data.transmission
    )
    proposal = build_random_proposal(outbreak.data, seed)
    keys = generate_keys(2, seed)
    samples, log_proposal = proposal.sample_with_log_prob(keys)
    np.testing.assert_array_equal(proposal.compute_log_prob(samples), log_proposal)
    np.testing.assert_array_equal(proposal.sample_histories(keys), samples)
    assert not proposal.find_unexplained_infections(samples).any()
    assert np.isfinite(compute_log_probability(outbreak.data, samples, outbreak.parameters)).all()
    assert np.isfinite(
        proposal.compute_log_prob(outbreak.history, proposal.find_unexplained_infections(outbreak.history))
    ).all()


def test_training_loss_equals_negative_log_proposal_probability():
    rng = np.random.default_rng(1)
    module = ProposalModule.pretrained().eval()
    outbreaks = [generate_example(rng) for _ in range(12)]
    batch = collate(outbreaks)
    log_proposal = 0
    for outbreak in outbreaks:
        proposal = outbreak.proposal(
            module.network.coefficients(outbreak.data, outbreak.target.conditioning_parameters)
        )
        log_proposal += proposal.compute_log_prob(
            outbreak.history.ends, proposal.find_unexplained_infections(outbreak.history.ends)
        ).sum()
    assert module.loss(batch, module(batch)).item() * len(batch.x) == pytest.approx(-log_proposal, rel=1e-4)


def test_network_output_is_independent_of_chunk_size(result, monkeypatch):
    expected = load_network(None).coefficients(result.data, np.full(4, np.nan))
    monkeypatch.setattr(network_module, "CHUNK_SIZE", 17)
    np.testing.assert_allclose(load_network(None).coefficients(result.data, np.full(4, np.nan)), expected, atol=1e-3)


def test_network_gradient_matches_finite_differences_on_directed_graph():
    data = build_data(build_tiny_problem(1, is_irregular=True))
    node_features, edge_index, edge_attr = map(
        torch.from_numpy, network_module.compute_features(data, np.full(4, np.nan))
    )
    network = network_module.GatedNetwork(4, 2, 2).double()
    assert torch.autograd.gradcheck(
        lambda node_features: network(node_features, edge_index, edge_attr.double()),
        node_features.double().requires_grad_(),
    )
