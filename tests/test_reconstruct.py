"""The public function on awkward outbreaks and on each kind of evidence."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch

import hermes_pl
from hermes_pl import InputError, reconstruct
from hermes_pl.backends.compiler import threads
from hermes_pl.backends.cpu import backend as cpu_backend
from hermes_pl.mcmc import cost
from hermes_pl.proposal.checkpoint import load_network


def states(result):
    return ["".join(row) for row in result.history.to_numpy().tolist()]


def assert_sound(result, tmp_path):
    assert np.isfinite(result.probabilities).all() and result.probabilities.min() >= 0
    np.testing.assert_allclose(result.probabilities.sum(axis=2), 1, atol=1e-5)
    text = (result.save(tmp_path, report=False) / "summary.json").read_text()
    assert "NaN" not in text and "Infinity" not in text and str(result)


NO_EDGES = pd.DataFrame({"source": [], "target": []})
AWKWARD = {
    "nobody infected": (nx.path_graph(3), {2: "SSS"}, {"sources": 1}, ["SSS"] * 3),
    "no sources either": (nx.path_graph(2), {2: "SS"}, {"sources": 0}, ["SSS"] * 2),
    "everybody a source": (nx.path_graph(2), {2: "II"}, {"sources": 2}, ["III"] * 2),
    "one node": (nx.empty_graph(1), {1: "I", 2: "R"}, {"sources": 1}, ["IIR"]),
    "no edges": (NO_EDGES, {0: "ISS", 1: "IIS"}, {}, ["II", "SI", "SS"]),
    "one step": (nx.path_graph(3), {0: "ISS", 1: "RIS"}, {}, ["IR", "SI", "SS"]),
    "sure infection": (
        nx.path_graph(4),
        {0: "ISSS", 3: "IIII"},
        {"infection_rate": 1},
        ["IIII", "SIII", "SSII", "SSSI"],
    ),
    "all but sure recovery": (
        nx.path_graph(2),
        {0: "IS", 3: "RR"},
        {"recovery_rate": 0.999999, "background_rate": 0},
        ["IRRR", "SRRR"],
    ),
    "no transmission": (
        nx.path_graph(2),
        {2: "IS"},
        {"infection_rate": 0, "background_rate": 0, "sources": 1},
        ["III", "SSS"],
    ),
    "sure background": (nx.empty_graph(2), {0: "SS", 3: "II"}, {"background_rate": 1}, ["SIII"] * 2),
    "immune": (nx.path_graph(3), {0: "IRS", 2: "IRS"}, {}, ["III", "RRR", "SSS"]),
    "all immune": (nx.path_graph(2), {0: "RR", 2: "RR"}, {}, ["RRR"] * 2),
}


@pytest.mark.parametrize("name", AWKWARD)
@pytest.mark.parametrize("method", ["default", "paper"])
def test_awkward_outbreaks(name, method, tmp_path):
    graph, seen, keywords, expected = AWKWARD[name]
    keywords = keywords | ({"background_rate": 0.01} if name == "no edges" else {})
    result = reconstruct(
        graph, {t: dict(enumerate(row)) for t, row in seen.items()}, method=method, steps=64, **keywords
    )
    assert states(result) == expected
    assert_sound(result, tmp_path)


def test_a_hub_of_degree_100000(tmp_path):
    edges = pd.DataFrame({"source": 0, "target": np.arange(1, 100_001)})
    infection = np.append(0, np.random.default_rng(0).geometric(0.2, 100_000))
    seen = pd.DataFrame({"node": np.tile(np.arange(100_001), 2), "time": np.repeat([2, 5], 100_001)})
    seen["state"] = (np.tile(infection, 2) <= seen.time).astype(int)
    result = reconstruct(edges, seen, sources=1, steps=24, chains=16, background_rate=0)
    assert result.nodes.source_probability[0] == pytest.approx(1)
    assert result.summary["infection_rate"]["mean"] == pytest.approx(0.2, abs=0.003)
    assert_sound(result, tmp_path)


def test_365_steps(tmp_path):
    case = hermes_pl.simulate(family="random", nodes=150, end=365, infection_rate=0.003, recovery_rate=0.003, sources=8)
    result = reconstruct(case.edges, case.snapshots, steps=200, **case.keywords)
    assert result.summary["infection_rate"]["mean"] == pytest.approx(0.003, rel=0.3)
    assert hermes_pl.evaluate(result, case)["nrmse"] < 0.12
    assert_sound(result, tmp_path)


def test_the_order_of_rows_does_not_matter(case, result):
    edges = case.edges.sample(frac=1, random_state=0).rename(columns={"source": "target", "target": "source"})
    again = reconstruct(edges, case.snapshots.sample(frac=1, random_state=1), **case.keywords)
    np.testing.assert_array_equal(again.probabilities, result.probabilities)
    other = reconstruct(edges, case.snapshots, seed=1, **case.keywords)
    assert 0 < np.abs(other.probabilities - result.probabilities).max() < 0.06


@pytest.mark.parametrize("method", ["default", "paper"])
def test_the_number_of_cores_does_not_matter(method, monkeypatch):
    case, found, thread_count = hermes_pl.simulate(nodes=40_000, end=4), [], torch.get_num_threads()
    for cores in (1, 7):
        for module in (threads, cpu_backend, cost):
            monkeypatch.setattr(module, "count_cores", lambda cores=cores: cores)
        torch.set_num_threads(cores)
        result = reconstruct(case.edges, case.snapshots, method=method, steps=2, **case.keywords)
        coefficients = load_network(None).coefficients(result.data, result.posterior.fixed)
        found.append((result.probabilities, result.posterior.draws.parameters, coefficients))
        assert torch.get_num_threads() == cores
    torch.set_num_threads(thread_count)
    for one, other in zip(*found, strict=True):
        np.testing.assert_array_equal(one, other)


def test_the_unit_of_the_weights_does_not_matter(case):
    weight = np.random.default_rng(0).lognormal(size=len(case.edges))
    minutes, seconds = (
        reconstruct(case.edges.assign(weight=weight * unit), case.snapshots, steps=100, **case.keywords)
        for unit in (1, 60)
    )
    np.testing.assert_allclose(minutes.probabilities, seconds.probabilities, atol=0.01)
    np.testing.assert_allclose(
        (1 - seconds.traces["infection_rate"]) ** 60, 1 - minutes.traces["infection_rate"], rtol=0.01
    )


def test_a_given_rate_holds_on_light_contacts_among_heavy_ones():
    edges = pd.DataFrame({"source": [0, 2], "target": [1, 3], "weight": [1, 1e5]})
    result = reconstruct(edges, {0: dict(enumerate("ISSS"))}, end=1, infection_rate=0.5, background_rate=0)
    assert result.nodes.infected_probability[1] == pytest.approx(0.5, abs=1e-4)


def test_a_forecast_brackets_what_happened_next():
    case = hermes_pl.simulate(family="random", nodes=600, times=[3, 5], end=12)
    result = reconstruct(case.edges, case.snapshots, **case.keywords)
    last = result.curves.iloc[-1]
    spread = last.recovered_high - last.recovered_low
    assert 20 < spread < 200 and abs(last.recovered - (case.history.recovery <= 12).sum()) < spread
    assert result.summary["diagnostics"]["chains_agree"]


def test_a_line_list_with_dates_and_households():
    people = pd.DataFrame(
        {
            "id": ["ann", "bo", "cy", "di"],
            "infected": ["2024-03-01", "2024-03-05", "2024-03-09", None],
            "household": ["x", "x", "x", "y"],
        }
    )
    result = reconstruct(None, people, groups=["household"], start="first", step="2D", blank="never", sources=1)
    assert result.nodes.infection_time.tolist()[:3] == list(pd.to_datetime(people.infected[:3]))
    assert result.history.columns[-1] == pd.Timestamp("2024-03-09")
    assert result.transmissions.query("infectee == 'bo' and in_history").infector.tolist() == ["ann"]
    assert result.nodes.infected_probability["di"] == 0


def test_many_outbreaks_equal_each_alone(case):
    other = hermes_pl.simulate(case.edges, end=8, sources=10, seed=1)
    both = pd.concat([case.snapshots.assign(outbreak="a"), other.snapshots.assign(outbreak="b")])
    results = dict(hermes_pl.reconstruct_many(case.edges, both, steps=20, sources=10, shared_rates=False))
    alone = reconstruct(case.edges, other.snapshots, steps=20, sources=10)
    assert list(results) == ["a", "b"]
    np.testing.assert_array_equal(results["b"].probabilities, alone.probabilities)
    with pytest.raises(InputError, match="reconstruct_many"):
        reconstruct(case.edges, both)


@pytest.mark.parametrize("keywords", [{"background_rate": 0}, {"method": "paper"}])
def test_the_strict_model_names_whom_no_contact_explains(keywords):
    seen = {1: {"a": "I", "b": "S", "hermit": "S"}, 3: dict.fromkeys(["a", "b", "hermit"], "I")}
    with pytest.raises(InputError, match=r"of 'hermit', .*background_rate"):
        reconstruct(nx.Graph([("a", "b")]), seen, **keywords)
    assert reconstruct(nx.Graph([("a", "b")]), seen).nodes.background_probability["hermit"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"chains": 0}, "chains"),
        ({"steps": 2.5}, "steps"),
        ({"seed": -1}, "seed"),
        ({"method": "best"}, "method"),
        ({"device": "tpu"}, "device"),
        ({"chain": 4}, "Did you mean 'chains'"),
        ({"chains": 10**10}, "GiB"),
        ({"checkpoint": "nowhere.ckpt"}, "nowhere.ckpt"),
        ({"sensitivity": 0.8, "specificity": 0.05}, "false positives"),
    ],
)
def test_bad_keywords_are_named(case, keywords, words):
    with pytest.raises(InputError, match=words):
        reconstruct(case.edges, case.snapshots, **keywords)


def test_traces_reach_tensorboard(case, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    result = reconstruct(
        case.edges, case.snapshots, steps=100, log_dir=tmp_path, infectious_period="geometric", **case.keywords
    )
    events = EventAccumulator(str(tmp_path / "mean")).Reload()
    logged = [event.value for event in events.Scalars("chains/log_probability")]
    np.testing.assert_allclose(logged, result.traces["log_probability"].mean(axis=0), rtol=1e-6)
    assert {"chains/infection_rate", "acceptance/whole_history"} <= set(events.Tags()["scalars"])


def test_a_bad_log_folder_costs_no_result(case, tmp_path, monkeypatch):
    (tmp_path / "mean").touch()
    with pytest.warns(UserWarning, match="traces could not be written"):
        assert (
            reconstruct(case.edges, case.snapshots, steps=8, log_dir=tmp_path, **case.keywords).posterior.iterations
            == 8
        )
    monkeypatch.delattr("hermes_pl.pipeline.Sampler")
    with pytest.raises(InputError, match="mean is not a writable folder"):
        reconstruct(case.edges, case.snapshots, log_dir=tmp_path / "mean/logs", **case.keywords)


def test_blanks_that_mean_never_leave_the_future_open():
    people = pd.DataFrame({"node": list("abcd"), "infected": ["2024-03-01", "2024-03-02", None, None], "home": "h"})
    known = {"groups": ["home"], "start": "first", "blank": "never", "infection_rate": 0.1, "background_rate": 0}
    result = reconstruct(None, people, observed_until="2024-03-04", end="2024-03-05", **known)
    assert result.nodes.infected_probability.tolist() == pytest.approx([1, 1, 0.19, 0.19], abs=1e-3)
