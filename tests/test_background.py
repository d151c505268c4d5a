"""Test the background rate's prior, and test its updates against the enumerated posterior."""

from dataclasses import replace

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from background_enumeration import PROBLEM_FACTORIES, compute_z_score_after_shifts
from enumeration import apply_repeatedly, build_schedule
from scipy import stats

import hermes_pl
from hermes_pl.backends.compiler.rng import generate_keys
from hermes_pl.io import read
from hermes_pl.mcmc.chains.target import Target
from hermes_pl.mcmc.config import SamplerConfig
from hermes_pl.mcmc.initialization import initialize_chains
from hermes_pl.mcmc.updates import background_shift
from hermes_pl.mcmc.updates.background_shift import BackgroundShift
from hermes_pl.mcmc.updates.parameters import ParameterUpdate
from hermes_pl.mcmc.updates.sweep import Sweep
from hermes_pl.model.parameters import BACKGROUND_RATE, BASE_PARAMETERS
from hermes_pl.model.priors import Mixture, Priors, build_default_mixtures
from hermes_pl.options import InputOptions

MAX_Z_SCORE = 4.5  # In standard errors. A correct sampler exceeds it with a probability near 1e-5 per comparison.


@pytest.mark.parametrize("variant", PROBLEM_FACTORIES)
def test_background_shift_preserves_posterior(variant):
    assert compute_z_score_after_shifts(PROBLEM_FACTORIES[variant]()) < MAX_Z_SCORE


def test_background_shift_with_wrong_time_at_risk_is_detected(monkeypatch):
    monkeypatch.setattr(background_shift, "_sum_constant_time_at_risk", lambda data: 1.0)
    assert compute_z_score_after_shifts(PROBLEM_FACTORIES["homogeneous 0"]()) > MAX_Z_SCORE


@pytest.mark.parametrize(("node_count", "end"), [(100, 10), (20_000, 200)])
def test_prior_covers_zero_few_and_many_background_infections(node_count, end):
    outbreak = hermes_pl.simulate(family="tree", nodes=node_count, end=end, sources=1, infection_rate=0.01, times=[end])
    problem = hermes_pl.reconstruct(outbreak.edges, outbreak.snapshots, steps=2, **outbreak.keywords).reading.problem
    mixture_weights, gamma_shapes, gamma_rates = build_default_mixtures(problem)[BASE_PARAMETERS[BACKGROUND_RATE]]

    def compute_prior_cdf(infection_count):
        """Return the prior probability that fewer than `infection_count` background infections are expected."""
        return mixture_weights @ stats.gamma.cdf(
            infection_count / node_count / end, gamma_shapes, scale=1 / gamma_rates
        )

    assert compute_prior_cdf(0.01) > 0.9 and compute_prior_cdf(5) - compute_prior_cdf(0.2) > 0.01
    assert 1 - compute_prior_cdf(0.002 * node_count * end) > 0.005


def test_single_source_is_not_replaced_by_late_background_infection():
    settings = {"family": "random", "nodes": 300, "degree": 6, "sources": 1, "end": 15, "times": [15]}
    outbreaks = [hermes_pl.simulate(seed=seed, **settings) for seed in range(10)]
    results = [
        hermes_pl.reconstruct(outbreak.edges, outbreak.snapshots, steps=2000, **outbreak.keywords)
        for outbreak in outbreaks
        if (outbreak.history.infection <= 15).sum() >= 30
    ]
    assert len(results) >= 4
    assert np.mean([result.summary["infection_rate"]["mean"] for result in results]) == pytest.approx(0.1, rel=0.2)
    for result in results:
        assert result.summary["background_rate"]["low"] == 0
        assert "late_start" not in result.summary["diagnostics"]["warnings"]


def test_high_background_rate_is_recovered_and_chains_converge():
    outbreak = hermes_pl.simulate(
        family="scale-free", nodes=3000, infection_rate=0.03, background_rate=0.03, model="si"
    )
    summary = hermes_pl.reconstruct(outbreak.edges, outbreak.snapshots, **outbreak.keywords).summary
    assert summary["background_rate"]["mean"] == pytest.approx(0.03, rel=0.3)
    assert summary["diagnostics"]["chains_agree"] and summary["diagnostics"]["acceptance"]["background_shift"] > 0.2


def test_enlarged_initial_step_size_lowers_rate_faster_and_then_adapts():
    outbreak = hermes_pl.simulate(family="random", nodes=20_000)
    keywords = outbreak.keywords | {"infectious_period": "geometric"}
    target = Target.from_problem(read(outbreak.edges, outbreak.snapshots, InputOptions(**keywords)).problem)

    def run_shifts(time_at_risk, iteration_count):
        """Return the mean background rate and the step scale after `iteration_count` iterations."""
        # For this problem, a step size of 1 is as small as the default is for a million nodes.
        config = SamplerConfig(background_step_size=1.0, background_reference_time_at_risk=time_at_risk)
        chains = initialize_chains(target, None, generate_keys(16, 0), keep_initial_background=True, config=config)
        update = BackgroundShift()
        build_schedule(chains, [update, Sweep(), ParameterUpdate()]).advance(iteration_count)
        return chains.parameters[:, BACKGROUND_RATE].mean(), update._step_scale

    assert run_shifts(1e3, 12)[0] < 0.5 * run_shifts(1e9, 12)[0]
    # The step scale starts near 400 and decreases until proposals are accepted.
    assert np.median(run_shifts(1, 40)[1]) < 40


@pytest.mark.parametrize("update_class", [ParameterUpdate, BackgroundShift])
def test_conditioning_on_the_first_case_removes_one_background_event(update_class):
    """Two of three isolated nodes are infected. Conditioning divides the likelihood by the background hazard."""
    line_list = pd.DataFrame({"node": list("abc"), "infected": [2, 4, "never"]})
    options = InputOptions(sources=0, start=0, infection_rate=0.1)
    target = Target.from_problem(read(nx.empty_graph(list("abc")), line_list, options).problem)
    prior = Mixture(np.ones(1), np.array([2.0]), np.array([10.0]))
    mixtures = {parameter: target.priors.get_mixture(row) for row, parameter in enumerate(BASE_PARAMETERS)}
    target = replace(target, priors=Priors.from_mixtures(mixtures | {BASE_PARAMETERS[BACKGROUND_RATE]: prior}, True))
    chains = initialize_chains(target, None, generate_keys(4096, 0), config=SamplerConfig(min_background_shift_nodes=0))
    apply_repeatedly(update_class(), chains, 150)
    hazards = np.linspace(1e-4, 3, 3000)
    unconditional_density = hazards * np.exp(-10 * hazards) * np.expm1(-hazards) ** 2 * np.exp(-(1 + 3 + 4) * hazards)
    expected = np.average(hazards, weights=unconditional_density / hazards)
    unconditional_mean = np.average(hazards, weights=unconditional_density)
    assert chains.parameters[:, BACKGROUND_RATE].mean() == pytest.approx(expected, rel=0.04) != unconditional_mean
