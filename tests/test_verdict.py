"""Test the convergence diagnostics, model checks and warnings in a result's summary."""

import re

import networkx as nx
import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import signal

import hermes_pl
from hermes_pl.mcmc.diagnostics import compute_effective_sizes, compute_r_hats
from hermes_pl.mcmc.posterior import Traces
from hermes_pl.mcmc.updates.hub_shift import HubShift
from hermes_pl.mcmc.updates.schedule import Schedule


def compute_diagnostics(outbreak, snapshots=None, **keywords):
    """Reconstruct `outbreak` and return the summary's diagnostics. `keywords` override the outbreak's options."""
    snapshots = outbreak.snapshots if snapshots is None else snapshots
    return hermes_pl.reconstruct(outbreak.edges, snapshots, **outbreak.keywords | keywords).summary["diagnostics"]


def test_well_specified_outbreak_passes_all_diagnostics(result):
    diagnostics = result.summary["diagnostics"]
    assert diagnostics["chains_agree"] and diagnostics["model_fits"] and not diagnostics["warnings"]
    assert min(diagnostics["effective_sample_size"].values()) > 200
    assert diagnostics["verdict"] in " ".join(str(result).split())


@pytest.mark.parametrize(("iterations", "message"), [(3, "too short"), (20, "disagree")])
def test_short_run_without_network_is_reported_as_unconverged(iterations, message):
    outbreak = hermes_pl.simulate(
        family="lattice", nodes=400, degree=4, sources=1, infection_rate=0.4, end=16, times=[16]
    )
    diagnostics = compute_diagnostics(outbreak, checkpoint="none", steps=iterations)
    assert not diagnostics["chains_agree"] and message in diagnostics["verdict"] and "steps" in diagnostics["verdict"]
    assert "single_snapshot" in diagnostics["warnings"]


def test_verdict_lists_unconverged_outputs_and_suggests_sufficient_iterations():
    outbreak = hermes_pl.simulate(family="random", nodes=400, times=[10])
    diagnostics = compute_diagnostics(outbreak, steps=24)
    assert "the epidemic curve" in diagnostics["unsettled"] and all(
        output_name in diagnostics["verdict"] for output_name in diagnostics["unsettled"]
    )
    suggested_iterations = int(re.search(r"steps=(\d+)", diagnostics["verdict"])[1])
    rerun_diagnostics = compute_diagnostics(outbreak, steps=suggested_iterations)
    assert rerun_diagnostics["chains_agree"] and not rerun_diagnostics["unsettled"]


def test_r_hat_flags_hub_when_hub_shift_is_disabled(monkeypatch):
    monkeypatch.setattr(HubShift, "get_interval", lambda self, chains: 0)
    observations = {
        time: dict.fromkeys(range(301), "S") | dict.fromkeys(range(infected_count), "I")
        for time, infected_count in ((0, 0), (10, 150))
    }
    keywords = {"infection_rate": 0.15, "background_rate": 1e-4, "steps": 400, "checkpoint": "none"}
    diagnostics = hermes_pl.reconstruct(nx.star_graph(300), observations, **keywords).summary["diagnostics"]
    assert diagnostics["r_hat"]["hub_times"] > 1.1 and "best-connected" in diagnostics["verdict"]
    monkeypatch.undo()
    diagnostics = hermes_pl.reconstruct(nx.star_graph(300), observations, **keywords).summary["diagnostics"]
    assert diagnostics["r_hat"]["hub_times"] < 1.1


def test_slowly_mixing_outbreak_runs_more_iterations(case, result):
    outbreak = hermes_pl.simulate(
        family="lattice", nodes=200, degree=4, sources=1, infection_rate=0.4, end=14, times=[14]
    )
    slow_result = hermes_pl.reconstruct(outbreak.edges, outbreak.snapshots, **outbreak.keywords)
    assert slow_result.posterior.iterations > 2 * result.posterior.iterations


def test_snapshot_without_susceptible_nodes_produces_warning():
    result = hermes_pl.reconstruct(nx.cycle_graph(20), {8: dict.fromkeys(range(20), "I")}, sources=2, steps=200)
    assert "nobody_susceptible" in result.summary["diagnostics"]["warnings"]


def test_wrong_source_count_produces_warning():
    outbreak = hermes_pl.simulate(family="random", nodes=500, sources=80, times=[1, 6], end=6)
    assert "source_count" in compute_diagnostics(outbreak, sources=2, steps=200, background_rate=0)["warnings"]


def test_constant_infectious_period_fits_only_with_period_shape():
    outbreak = hermes_pl.simulate(family="random", recovery_rate=0)
    outbreak.history.recovery[:] = np.minimum(outbreak.history.infection + 6, 11)
    diagnostics = compute_diagnostics(outbreak, steps=100, infectious_period="geometric")
    assert not diagnostics["model_fits"] and "0 recovered by time 5" in diagnostics["verdict"]
    assert compute_diagnostics(outbreak, steps=100)["model_fits"]


@pytest.mark.parametrize("call_count", [1, 2, 5])
def test_keyboard_interrupt_returns_partial_result(case, call_count, monkeypatch):
    advance = Schedule.advance
    completed_iterations = []

    def advance_or_interrupt(self, *arguments, **keywords):
        if len(completed_iterations) == call_count:
            raise KeyboardInterrupt
        advance(self, *arguments, **keywords)
        completed_iterations.append(self.chains.iteration)

    monkeypatch.setattr(Schedule, "advance", advance_or_interrupt)
    result = hermes_pl.reconstruct(case.edges, case.snapshots, steps=1000, **case.keywords)
    assert result.summary["settings"]["steps"] == completed_iterations[-1] < 1000
    assert result.summary["diagnostics"]["cut_short"] and "cut short" in str(result)
    assert hermes_pl.evaluate(result, case)["nrmse"] < 0.15


@pytest.mark.parametrize(
    ("snapshots", "expected_checks"),
    [
        ({0: "ISS"}, []),
        ({0: "III", 3: "III"}, []),
        ({0: "ISS", 3: ["ever", "ever", "S"]}, ["ever infected"]),
        ({0: "ISS", 3: "RIS"}, ["ever infected", "recovered"]),
    ],
)
def test_model_fit_is_reported_only_for_applicable_checks(snapshots, expected_checks):
    states = {time: dict(enumerate(row)) for time, row in snapshots.items()}
    result = hermes_pl.reconstruct(nx.path_graph(3), states, end=5, model="sir" if expected_checks else None, steps=64)
    diagnostics = result.summary["diagnostics"]
    assert [check["count"] for check in diagnostics["fit"]] == expected_checks
    assert diagnostics["model_fits"] is (True if expected_checks else None) and (
        "The model fits" in diagnostics["verdict"]
    ) == bool(expected_checks)


@pytest.mark.parametrize(
    ("chain_count", "record_count", "autocorrelation"), [(32, 256, 0.9), (16, 65, 0.3), (4, 128, 0.99), (1, 200, 0.5)]
)
def test_r_hat_and_effective_sample_size_match_arviz(chain_count, record_count, autocorrelation):
    values = (
        signal.lfilter([1], [1, -autocorrelation], np.random.default_rng(0).normal(size=(chain_count, record_count)))
        + 1000
    )
    traces = Traces(
        np.arange(record_count),
        {"autoregressive": values, "constant": 0 * values},
        np.zeros((chain_count, record_count, 0)),
    )
    values = values.reshape(2, -1) if chain_count == 1 else values
    assert compute_r_hats(traces) == {"autoregressive": pytest.approx(float(array_stats.rhat(values, method="rank")))}
    assert compute_effective_sizes(traces) == {
        "autoregressive": pytest.approx(float(array_stats.ess(values, method="mean")), rel=0.03)
    }


def test_r_hat_flags_chain_that_is_constant_at_the_mean():
    values = np.random.default_rng(0).normal(size=(4, 200))
    values[0] = 0
    traces = Traces(np.arange(200), {"stuck": values}, np.zeros((4, 200, 0)))
    assert array_stats.rhat(values, method="split") < 1.01 and compute_r_hats(traces)["stuck"] > 1.1


@pytest.mark.parametrize("probability", [0.1, 0.5])
def test_r_hat_of_tied_values_equals_arviz(probability):
    values = np.random.default_rng(0).binomial(3, probability, (8, 100)).astype(float)
    traces = Traces(np.arange(100), {"count": values}, np.zeros((8, 100, 0)))
    assert compute_r_hats(traces)["count"] == pytest.approx(float(array_stats.rhat(values, method="rank")))
