"""Test conditioning on an exact source count (`exact_sources=True`), against enumeration where possible."""

from dataclasses import replace

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from enumeration import ExactPosterior, compute_probability, enumerate_histories

import hermes_pl
from hermes_pl import InputError
from hermes_pl.io import read
from hermes_pl.mcmc.exact_sources import SourceCountCondition
from hermes_pl.options import InputOptions

GRAPH = nx.Graph([(0, 1), (1, 2), (2, 3), (1, 3), (3, 4), (4, 5)])
OBSERVATIONS = {3: dict(enumerate("IRIIIS"))}
RATES = {"infection_rate": 0.3, "recovery_rate": 0.2}


def count_sources(histories):
    return (histories.infection == 0).sum(axis=1)


@pytest.mark.parametrize("background_rate", [0, 0.05])
@pytest.mark.parametrize("source_count", [1, 2, 4])
def test_marginals_match_enumeration(source_count, background_rate):
    keywords = RATES | {"sources": source_count, "background_rate": background_rate}
    problem = read(GRAPH, OBSERVATIONS, InputOptions(**keywords)).problem
    expected = ExactPosterior.from_problem(problem, lambda histories: count_sources(histories) == source_count).states(
        3
    )
    result = hermes_pl.reconstruct(GRAPH, OBSERVATIONS, exact_sources=True, steps=4000, **keywords)
    assert np.abs(result.probabilities - expected).max() < 0.015
    # The unconditioned posterior differs enough to fail the comparison above.
    assert np.abs(ExactPosterior.from_problem(problem).states(3) - expected).max() > 0.05
    assert (count_sources(result.posterior.draws.history) == source_count).all()
    assert result.summary["sources"] == {"mean": source_count, "low": source_count, "high": source_count}
    assert result.summary["diagnostics"]["chains_agree"]


def test_inferred_rate_is_conditioned_on_source_count():
    keywords = {"recovery_rate": 0.2, "background_rate": 0, "sources": 1}
    problem = read(GRAPH, OBSERVATIONS, InputOptions(**keywords)).problem
    histories = enumerate_histories(problem.evidence.bounds)
    rates = np.linspace(0.01, 0.99, 50)
    weights = np.array([compute_probability(problem, histories, infection_rate=rate) for rate in rates])
    expected = np.average(rates, weights=weights[:, count_sources(histories) == 1].sum(axis=1))
    unconditioned = np.average(rates, weights=weights.sum(axis=1))
    result = hermes_pl.reconstruct(GRAPH, OBSERVATIONS, exact_sources=True, steps=4000, chains=64, **keywords)
    assert abs(result.summary["infection_rate"]["mean"] - expected) < 0.01 < abs(unconditioned - expected) / 2


@pytest.mark.parametrize(("true_count", "source_count"), [(30, 30), (60, 20), (300, 300)])
def test_large_source_count_is_matched_within_one_percent(true_count, source_count):
    outbreak = hermes_pl.simulate(family="random", nodes=10 * true_count, sources=true_count, end=6)
    result = hermes_pl.reconstruct(
        outbreak.edges, outbreak.snapshots, sources=source_count, exact_sources=True, draws=100
    )
    counts = result.draws(100).query("infection_time == 0").groupby("draw").size()
    assert (abs(counts - source_count) <= source_count // 100).all()
    assert result.nodes.source_probability.sum() == pytest.approx(source_count, rel=0.005)
    assert result.summary["diagnostics"]["chains_agree"]


def test_heterogeneous_model_has_exact_source_count_and_round_trips(tmp_path):
    outbreak = hermes_pl.simulate(family="random", nodes=60, sources=2, incubation=2, infection_rate=0.25)
    result = hermes_pl.reconstruct(outbreak.edges, outbreak.snapshots, exact_sources=True, **outbreak.keywords)
    assert result.nodes.source_probability.sum() == pytest.approx(2)
    loaded = hermes_pl.Reconstruction.load(result.save(tmp_path, report=False))
    assert loaded.summary["settings"]["exact_sources"]
    pd.testing.assert_frame_equal(loaded.nodes, result.nodes)


def test_chain_without_retained_records_fails_r_hat():
    result = hermes_pl.reconstruct(GRAPH, OBSERVATIONS, sources=1, exact_sources=True, **RATES)
    traces = result.posterior.traces
    counts = traces.quantities["sources"].copy()
    counts[0] = 2
    traces = SourceCountCondition(1).filter_traces(traces._replace(quantities=traces.quantities | {"sources": counts}))
    result.posterior = replace(result.posterior, traces=traces)
    assert not result.summary["diagnostics"]["chains_agree"]


@pytest.mark.parametrize(
    ("observations", "keywords", "message"),
    [
        (OBSERVATIONS, {}, "whole number"),
        (OBSERVATIONS, {"sources": 1.5}, "whole number"),
        (OBSERVATIONS, {"sources": 6}, "only 0 to 5"),
        ({0: dict(enumerate("IISSSS"))} | OBSERVATIONS, {"sources": 1}, "only 2 to 2"),
        (OBSERVATIONS, {"sources": 1, "method": "paper"}, "paper's method"),
        (
            {3: dict(enumerate("ISSSII"))},
            {"sources": 1, "background_rate": 0, "steps": 200},
            "no history with 1 source",
        ),
    ],
)
def test_invalid_exact_sources_request_raises_input_error(observations, keywords, message):
    with pytest.raises(InputError, match=message):
        hermes_pl.reconstruct(GRAPH, observations, exact_sources=True, **keywords)
