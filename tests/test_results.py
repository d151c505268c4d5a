import itertools
import math
from dataclasses import replace

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from enumeration import ExactPosterior, build_tiny_problem, build_weights_by_step
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import hermes_pl
from hermes_pl.data import History
from hermes_pl.io import Clock, Reading
from hermes_pl.options import SamplingOptions
from hermes_pl.pipeline import run_inference


def solved(problem, **options):
    labels = pd.RangeIndex(problem.contacts.nodes)
    return run_inference(Reading(problem, labels, Clock(problem.end), {}, []), SamplingOptions(**options))


def times_of(result):
    codes = result.history.apply(lambda column: column.cat.codes).to_numpy()
    assert (np.diff(codes, axis=1) >= 0).all()
    return History((codes < 1).sum(axis=1), (codes < 2).sum(axis=1))


def uncontacted(problem, history):
    pressure = np.einsum(
        "ut,tuv->vt", history.states(problem.end)[:, :-1] == 1, build_weights_by_step(problem.contacts, problem.end)
    )
    return {v for v, a in enumerate(history.infection) if 0 < a <= problem.end and not pressure[v, a - 1]}


def check_promises(result):
    problem, history = result.reading.problem, times_of(result)
    problem = replace(problem, contacts=problem.contacts.expand_groups_to_edges(problem.contacts.nodes))
    a_min, a_max, b_min, b_max = problem.evidence.bounds.flatten()
    assert ((a_min <= history.infection) & (history.infection <= a_max)).all()
    assert ((b_min <= history.recovery) & (history.recovery <= b_max)).all()
    rows = result.transmissions.query("in_history")
    number = result.nodes.index.get_indexer
    assert sorted(number(rows.infectee)) == np.flatnonzero(history.infection <= problem.end).tolist()
    assert set(number(rows.infectee[rows.cause == "background"])) >= uncontacted(problem, history)
    assert (history.infection[number(rows.infectee[rows.cause == "source"])] == 0).all()
    contact, weights = rows[rows.cause == "contact"], build_weights_by_step(problem.contacts, problem.end)
    for u, v in zip(number(contact.infector), number(contact.infectee), strict=True):
        step = history.infection[v] - 1
        assert history.infection[u] <= step < history.recovery[u] and weights[step, u, v] > 0
    totals = result.transmissions.groupby("infectee").probability.sum().reindex(result.nodes.index, fill_value=0)
    np.testing.assert_allclose(totals, result.nodes.infected_probability, atol=1e-5)
    return history


@settings(derandomize=True, deadline=None, max_examples=80, database=None)
@given(st.integers(0, 10**6), st.booleans(), st.sampled_from([0, 0.02, 0.3]), st.sampled_from([1, 40]))
def test_history_keeps_its_promises_on_tiny_outbreaks(seed, general, background, steps):
    problem = build_tiny_problem(seed, general, background)
    result = solved(problem, chains=steps, steps=steps)
    history = check_promises(result)
    assert background or not uncontacted(problem, history)


@pytest.mark.parametrize("family", ["lattice", "tree", "scale-free", "communities"])
@pytest.mark.parametrize("sources", [1, 20])
def test_history_is_close_and_plausible(family, sources):
    case = hermes_pl.simulate(family=family, nodes=400, degree=4, sources=sources, infection_rate=0.3)
    result = hermes_pl.reconstruct(case.edges, case.snapshots, steps=300, **case.keywords)
    history, scores = check_promises(result), hermes_pl.evaluate(result, case)
    assert result.summary["sources"]["low"] <= (history.infection == 0).sum() <= result.summary["sources"]["high"]
    assert scores["history_nrmse"] < math.sqrt(2) * scores["nrmse"] + 0.005  # what a draw costs over the mean


@pytest.mark.parametrize("evidence", ["two snapshots", "a third of the nodes", "a forecast"])
def test_the_history_and_the_times_agree_with_the_curves(evidence):
    case = hermes_pl.simulate(nodes=500, times=[3] if evidence == "a forecast" else None)
    seen = case.snapshots.query("node % 3 == 0") if evidence == "a third of the nodes" else case.snapshots
    result = hermes_pl.reconstruct(case.edges, seen, **case.keywords)
    history, curves, nodes = check_promises(result), result.curves, result.nodes
    counts = {name: (result.history == name[0].upper()).sum() for name in ("susceptible", "infected", "recovered")}
    counts["new_infections"] = pd.Series(np.bincount(history.infection, minlength=12)[:11] * (np.arange(11) > 0))
    for name, count in counts.items():
        assert count.between(curves[f"{name}_low"], curves[f"{name}_high"]).all(), name
    assert (nodes.infection_time.notna() == (nodes.infected_probability > 0.5)).all()


def ward(sources, cases):
    infected = ["0"] * sources + ["1"] * cases + ["never"] * 50
    people = pd.DataFrame({"node": range(len(infected)), "infected": infected, "ward": "a"})
    return hermes_pl.reconstruct(
        None, people, groups=["ward"], sources=sources, never="none", background_rate=0, steps=40
    )


def test_equal_infectors_share_the_cases_of_the_history():
    rows = ward(10, 300).transmissions.query("in_history and cause == 'contact'")
    assert stats.chisquare(np.bincount(rows.infector, minlength=10)).pvalue > 1e-4


def test_the_historys_infectors_follow_their_weights():
    edges = pd.DataFrame([(u, v, weight) for u, weight in ((0, 1), (1, 3)) for v in range(2, 802)])
    seen = {0: dict(enumerate("II" + "S" * 800)), 1: dict.fromkeys(range(802), "I")}
    known = {"infection_rate": 0.5, "background_rate": 0.5, "columns": ["source", "target", "weight"]}
    rows = hermes_pl.reconstruct(edges, seen, **known).transmissions.query("in_history and infectee > 1")
    assert stats.chisquare(np.bincount(rows.infector.fillna(2)), [160, 480, 160]).pvalue > 1e-4


def test_causes_below_one_in_a_hundred_are_summed():
    result = ward(200, 20)
    check_promises(result)
    rows = result.transmissions.query("infectee == 210")
    assert rows.cause.tolist() == ["contact", "other contacts"] and rows.infector.isna().tolist() == [False, True]
    assert rows.probability.tolist() == pytest.approx([0.005, 0.995], abs=1e-3)


def test_history_has_one_background_infection_for_each_cut_off_cluster():
    graph = nx.disjoint_union_all([nx.path_graph(3)] * 3)
    seen = {1: dict(enumerate("IISSSSSSS")), 6: dict.fromkeys(range(9), "I")}
    result = hermes_pl.reconstruct(graph, seen, sources=1)
    assert sorted(node // 3 for node in uncontacted(result.reading.problem, check_promises(result))) == [1, 2]
    assert result.nodes.background_probability[3:6].sum() >= 0.99
    assert "much_background" in result.summary["diagnostics"]["warnings"]


@pytest.mark.parametrize("seed", range(6))
def test_infectors_agree_with_enumeration(seed):
    problem = build_tiny_problem(seed, seed % 2, 0.1 * (seed > 1))
    exact, weights = ExactPosterior.from_problem(problem), build_weights_by_step(problem.contacts, problem.end)
    infectious, expected = exact.histories.states(problem.end) == 1, {}
    for v, t in itertools.product(range(4), range(problem.end)):
        parameters = -math.log1p(-problem.given["infection_rate"]) * infectious[:, :, t] * weights[t, :, v]
        parameters = np.column_stack(
            [parameters, np.full(len(parameters), -math.log1p(-problem.given["background_rate"]))]
        )
        shares = (exact.weights * (exact.histories.infection[:, v] == t + 1)) @ (
            parameters / parameters.sum(1, keepdims=True).clip(1e-30)
        )
        for u, share in zip([0, 1, 2, 3, "background"], shares, strict=True):
            expected[u, v] = expected.get((u, v), 0) + share
    result = solved(problem, chains=512, steps=400)
    found = {
        (row.infector if row.cause == "contact" else row.cause, row.infectee): row.probability
        for row in result.transmissions.itertuples()
    }
    assert max(abs(found.get(pair, 0) - chance) for pair, chance in expected.items()) < 0.02
    np.testing.assert_allclose(
        result.onward_infections, [sum(expected[u, v] for v in range(4)) for u in range(4)], atol=0.03
    )


def test_infectors_are_calibrated():
    rng, stated, happened = np.random.default_rng(0), [], []
    for seed in range(12):
        case = hermes_pl.simulate(family="random", nodes=300, degree=5, infection_rate=0.2, seed=seed)
        graph, (a, b) = nx.from_pandas_edgelist(case.edges), case.history
        # On a plain graph, each neighbour that was infectious at the time is equally likely to have been the cause.
        true = {v: rng.choice([u for u in graph[v] if a[u] < a[v] <= b[u]]) for v in graph if 0 < a[v] <= case.end}
        rows = hermes_pl.reconstruct(case.edges, case.snapshots, steps=200, **case.keywords).transmissions
        rows = rows[rows.cause == "contact"]
        stated += rows.probability.tolist()
        happened += [true.get(v) == u for u, v in zip(rows.infector, rows.infectee, strict=True)]
    stated, bins = np.array(stated), np.minimum(np.array(stated) * 5, 4).astype(int)
    gaps, spreads = np.bincount(bins, stated - happened), np.sqrt(np.bincount(bins, stated * (1 - stated)))
    assert (np.abs(gaps) < 4 * spreads).all() and np.bincount(bins).min() > 100


@pytest.mark.parametrize("seed", range(4))
def test_node_table_and_curves_are_those_of_the_posterior(seed):
    problem = build_tiny_problem(seed, seed % 2, 0.05)
    exact, result = ExactPosterior.from_problem(problem), solved(problem, chains=256, steps=600)
    for name, times in zip(("infection", "recovery"), exact.histories, strict=True):
        below = np.stack([exact.weights @ (times <= t) for t in range(problem.end + 2)], axis=1)
        table = result.nodes.astype(float).fillna(problem.end + 1)
        chance, dated = below[:, -2], result.nodes[f"{name}_time"].notna()
        mean = exact.weights @ (times * (times <= problem.end)) / chance.clip(1e-30)
        assert (dated == (chance > 0.5))[np.abs(chance - 0.5) > 0.02].all()
        assert (np.abs(table[f"{name}_time"] - mean)[dated] < 0.53).all()
        for column, level in (("low", 0.05), ("high", 0.95)):
            assert table[f"{name}_{column}"].between((below < level - 0.01).sum(1), (below < level + 0.01).sum(1)).all()
    states = exact.states(problem.end)
    np.testing.assert_allclose(result.nodes.source_probability, states[:, 0, 1], atol=0.015)
    np.testing.assert_allclose(result.nodes.infected_probability, 1 - states[:, -1, 0], atol=0.015)
    np.testing.assert_allclose(result.curves[["susceptible", "infected", "recovered"]], states.sum(axis=0), atol=0.03)


def test_bands_and_draws_match_the_snapshots(case, result):
    seen = case.snapshots.query("time == 4").state.value_counts()
    assert result.curves.loc[4, ["infected_low", "infected", "infected_high"]].tolist() == pytest.approx(
        [seen["I"]] * 3
    )
    assert result.curves.infected_low[2] < result.curves.infected[2] < result.curves.infected_high[2]
    draws = result.draws(7)
    assert (draws.infection_time <= 4).groupby("draw").sum().tolist() == [seen["I"] + seen["R"]] * 7
    with pytest.raises(hermes_pl.InputError, match="draws=5000"):
        result.draws(5000)
    more = hermes_pl.reconstruct(case.edges, case.snapshots, draws=5000, **case.keywords)
    assert more.draws(5000).index.get_level_values("draw").nunique() == 5000


def test_scores_are_the_papers():
    edges = pd.DataFrame({"source": ["a"], "target": ["b"]})
    result = hermes_pl.reconstruct(
        edges,
        pd.DataFrame({"node": ["a", "b"], "infected": [0, 2], "recovered": [3, 3]}),
        sources=1,
        never="none",
        population="closed",
    )
    truth = pd.DataFrame({"node": ["b", "a"], "infected": [1, 0], "recovered": [None, 3]})
    scores = hermes_pl.evaluate(result, truth)  # IIIR SSIR against IIIR SIII
    assert scores["f1"] == pytest.approx((2 / 3 + 8 / 10 + 2 / 3) / 3)
    assert scores["nrmse"] == pytest.approx(math.sqrt(2 / 4) / 4)


def test_an_sir_result_is_not_scored_against_a_truth_without_recoveries(case, result):
    for truth in (case.truth.drop(columns="recovered"), case.truth.assign(recovered=None)):
        with pytest.raises(hermes_pl.InputError, match="`recovered`"):
            hermes_pl.evaluate(result, truth)
    plain = hermes_pl.simulate(nodes=50, model="si")
    found = hermes_pl.reconstruct(plain.edges, plain.snapshots, steps=8, **plain.keywords)
    assert hermes_pl.evaluate(found, plain.truth.drop(columns="recovered")) == hermes_pl.evaluate(found, plain)


def test_draws_give_the_same_tables_however_many_are_taken_at_once(result, monkeypatch):
    whole, apart = (type(result)(result.reading, result.data, result.posterior, result.settings, 0) for _ in range(2))
    curves, transmissions = whole.curves, whole.transmissions
    monkeypatch.setattr("hermes_pl.results.attribution.CHUNK_NODE_DRAWS", 1)
    pd.testing.assert_frame_equal(apart.curves, curves)
    pd.testing.assert_frame_equal(apart.transmissions, transmissions)
