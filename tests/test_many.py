"""Many outbreaks in one table."""

import json
import os
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from enumeration import (
    build_schedule,
    build_tiny_problem,
    compute_probability,
    drop_given,
    enumerate_histories,
    hazards_to_probabilities,
)
from scipy import stats

import hermes_pl
from hermes_pl.backends.compiler.rng import generate_keys
from hermes_pl.commands import main
from hermes_pl.io import read
from hermes_pl.mcmc.chains.target import Target
from hermes_pl.mcmc.initialization import initialize_chains
from hermes_pl.mcmc.updates.parameters import ParameterUpdate
from hermes_pl.mcmc.updates.sweep import Sweep
from hermes_pl.model.parameters import BASE_PARAMETER_NAMES, BASE_PARAMETERS
from hermes_pl.model.priors import Mixture, Priors, build_default_mixtures
from hermes_pl.multi_outbreak import MultiOutbreakRunner
from hermes_pl.options import InputOptions
from hermes_pl.report.index import write_index
from hermes_pl.results.overview import build_overview_row

CLUB = nx.Graph(nx.karate_club_graph().edges)
INFER = ["infer", "--graph", "edges.csv", "--observations", "seen.csv", "--sources", "1", "--out"]


def outbreaks(graph, rates, sources=1, **keywords):
    settings = {"model": "si", "end": 8, "times": [8], "sources": sources} | keywords
    cases = (hermes_pl.simulate(graph, infection_rate=rate, seed=seed, **settings) for seed, rate in enumerate(rates))
    return pd.concat(case.snapshots.assign(outbreak=number) for number, case in enumerate(cases))


def found(graph, seen, name="infection_rate", **keywords):
    return pd.DataFrame([result.summary[name] for _, result in hermes_pl.reconstruct_many(graph, seen, **keywords)])


@pytest.mark.parametrize("name", ["infection_rate", "recovery_rate", "background_rate"])
def test_a_rate_with_a_mixture_for_its_prior_reaches_its_posterior(name):
    problem, row = build_tiny_problem(0, background=0.1, nodes=3), BASE_PARAMETER_NAMES.index(name)
    mixtures, grid = build_default_mixtures(problem), (np.arange(400) + 0.5) / 400
    mixtures[BASE_PARAMETERS[row]] = Mixture(*np.array([[0.3, 0.7], [2.0, 12.0], [9.0, 10.0]]))
    parts = zip(*mixtures[BASE_PARAMETERS[row]], strict=True)
    if name == "recovery_rate":
        prior = sum(share * stats.beta.pdf(grid, a, b) for share, a, b in parts)
    else:
        prior = sum(share * stats.gamma.pdf(-np.log1p(-grid), a, scale=1 / b) for share, a, b in parts) / (1 - grid)
    histories = enumerate_histories(problem.evidence.bounds)
    posterior = prior * [compute_probability(problem, histories, **{name: rate}).sum() for rate in grid]
    unknown = drop_given(problem, name)
    chains = initialize_chains(
        replace(Target.from_problem(unknown), priors=Priors.from_mixtures(mixtures)), None, generate_keys(4096, 0)
    )
    build_schedule(chains, [Sweep(), ParameterUpdate()]).advance(100)
    below = np.cumsum(posterior) / posterior.sum()
    drawn = hazards_to_probabilities(chains.parameters, 1)[:, row]
    assert stats.kstest(drawn, lambda rate: np.interp(rate, grid + 1 / 800, below)).pvalue > 1e-4


def test_small_outbreaks_borrow_from_the_rest():
    seen = outbreaks(CLUB, [0.08] * 80)
    shared, alone = (found(CLUB, seen, sources=1, shared_rates=each, steps=128) for each in (True, False))
    # Each has exactly one source, and the model allows for more, which lowers the rate.
    assert shared["mean"].mean() == pytest.approx(0.08, rel=0.25) and shared["mean"].std() < 0.015
    assert alone["mean"].mean() == pytest.approx(0.08, rel=0.4) and alone["mean"].std() > 3 * shared["mean"].std()
    assert np.abs(alone["mean"] - 0.08).mean() > 1.4 * np.abs(shared["mean"] - 0.08).mean()


def test_a_large_outbreak_keeps_its_own_rate_among_many_that_agree():
    edges = hermes_pl.simulate(family="random", nodes=400).edges
    rates = found(edges, outbreaks(edges, [0.02] * 20 + [0.07], 20), sources=20, steps=200)["mean"].to_numpy()
    assert rates[-1] == pytest.approx(0.07, rel=0.2) and rates[:-1].std() < 0.003


def test_intervals_cover_rates_that_differ():
    true, edges = np.random.default_rng(0).gamma(6, 0.01, 60), hermes_pl.simulate(family="random", nodes=60).edges
    rates = found(edges, outbreaks(edges, true, 4, times=[0, 8]), steps=200)
    assert ((rates.low < true) & (true < rates.high)).mean() > 0.78


def test_recovery_and_weighted_rates_are_shared_too():
    edges = pd.DataFrame(CLUB.edges, columns=["source", "target"]).assign(weight=[10, 30] * 39)
    seen = outbreaks(edges, [0.005] * 60, 2, model="sir", recovery_rate=0.15, times=[0, 8])
    summaries = [result.summary for _, result in hermes_pl.reconstruct_many(edges, seen, steps=128)]
    for name, true in (("infection_rate", 0.005), ("recovery_rate", 0.15)):
        rates = np.array([summary[name]["mean"] for summary in summaries])
        assert rates.mean() == pytest.approx(true, rel=0.25) and rates.std() < 0.3 * true
    assert all(summary["background_rate"]["high"] == 0 for summary in summaries)


def test_a_series_holds_one_outbreak_at_a_time():
    results, sizes = hermes_pl.reconstruct_many(CLUB, outbreaks(CLUB, [0.1] * 150), sources=1), []
    tracemalloc.start()
    for _, result in results:
        sizes.append(result.summary and tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert min(sizes[-20:]) - min(sizes[10:30]) < 100 * 3000


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(CLUB.edges, columns=["source", "target"]).to_csv("edges.csv", index=False)
    outbreaks(CLUB, [0.15] * 5).replace({"outbreak": {4: "=SUM(A1)"}}).to_csv("seen.csv", index=False)


def test_the_overview_agrees_with_the_folders_which_are_small(files):
    assert main([*INFER, "run"]) == 0
    table = pd.read_csv("run/outbreaks.csv", index_col="outbreak", dtype={"likeliest_source": str})
    assert table.index.tolist() == ["0", "1", "2", "3", "'=SUM(A1)"]
    result, row = hermes_pl.Reconstruction.load("run/2"), table.loc["2"]
    assert row.infection_rate == pytest.approx(result.summary["infection_rate"]["mean"], rel=1e-5)
    assert row.ever_infected == result.nodes.infected_probability.sum()
    assert (row.likeliest_source, row.verdict) == (
        result.source_candidates.index[0],
        result.summary["diagnostics"]["verdict"],
    )
    assert sum(path.stat().st_size for path in Path("run/2").iterdir()) < 700_000
    Path("run/outbreaks.csv").write_text("my own notes")
    assert main([*INFER, "run"]) == 2 and Path("run/outbreaks.csv").read_text() == "my own notes"


def test_a_stopped_series_resumes_to_the_same_table(files, monkeypatch, capsys):
    solve = MultiOutbreakRunner.solve

    def stopping(self, number, reading):
        if number == 3:
            raise KeyboardInterrupt
        return solve(self, number, reading)

    assert main([*INFER, "whole", "--report", "false"]) == 0
    with monkeypatch.context() as patch:
        patch.setattr(MultiOutbreakRunner, "solve", stopping)
        assert main([*INFER, "cut", "--report", "false"]) == 130 and len(pd.read_csv("cut/outbreaks.csv")) == 3
    assert main([*INFER, "cut", "--report", "false"]) == 0 and capsys.readouterr().out.count("finished already") == 3
    assert Path("cut/outbreaks.csv").read_text() == Path("whole/outbreaks.csv").read_text()
    assert main([*INFER, "cut", "--report", "false", "--shared-rates", "false"]) == 0
    assert "finished already" not in capsys.readouterr().out
    assert json.loads(Path("cut/0/summary.json").read_text())["settings"]["shared_rates"] == []


def test_two_processes_share_the_outbreaks_and_give_the_table_of_one(files):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node", "2", "--master_addr", "127.0.0.1"]
    command = [*launcher, "--tee", "1", "-m", "hermes_pl", *INFER, "two", "--report", "false"]
    lines = subprocess.check_output(command, text=True, timeout=300, env=os.environ | {"OMP_NUM_THREADS": "1"})
    savers = [line.partition(":")[0] for line in lines.splitlines() if "Saved to" in line]
    assert sorted(map(savers.count, set(savers))) == [2, 3]
    assert main([*INFER, "one", "--report", "false"]) == 0
    assert Path("two/outbreaks.csv").read_text() == Path("one/outbreaks.csv").read_text()


def test_index_page_lists_warnings(result, tmp_path):
    def render_index(warnings):
        summary = result.summary | {"diagnostics": result.summary["diagnostics"] | {"warnings": warnings}}
        return write_index([build_overview_row("first", summary)], ["first"], tmp_path).read_text()

    assert "No fault found" in render_index({})
    page = render_index({"much_background": "Half came from no known contact."})
    assert "No fault found" not in page and "Half came from no known contact." in page


def test_input_fingerprint_depends_on_layer_names():
    def read_fingerprint(layers):
        edges = pd.DataFrame({"source": [0, 1], "target": [1, 2], "layer": layers})
        return read(edges, {2: dict(enumerate("IIS"))}, InputOptions(sources=1)).fingerprint

    assert read_fingerprint(["home", "work"]) == read_fingerprint(["home", "work"]) != read_fingerprint(["home", "zoo"])
