"""Weights of very different sizes."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import hermes_pl


def rate(edges, case):
    result = hermes_pl.reconstruct(edges, case.snapshots, steps=600, **case.keywords)
    return result.summary["infection_rate"]["mean"]


@pytest.mark.parametrize("count", [1, 5000])
def test_heavy_contacts_between_spared_nodes_change_nothing(case, result, count):
    spared = case.labels[case.history.infection > case.end]
    source, target = np.random.default_rng(0).choice(spared, (2, count))
    edges = pd.concat([case.edges.assign(weight=1), pd.DataFrame({"source": source, "target": target, "weight": 1e7})])
    assert rate(edges, case) == pytest.approx(result.summary["infection_rate"]["mean"], rel=0.03)


@pytest.mark.parametrize(
    "weights",
    [
        lambda rng, count: rng.lognormal(0, 4, count),
        lambda rng, count: np.where(rng.random(count) < 0.005, 1e12, 1),
        lambda rng, count: np.where(rng.random(count) < 0.55, 1e-8, 2),
    ],
    ids=["lognormal", "a few vast", "mostly negligible"],
)
def test_the_rate_is_found_under_any_spread_of_weights(weights):
    edges = hermes_pl.simulate(family="random").edges
    edges["weight"] = weights(np.random.default_rng(0), len(edges))
    assert rate(edges, hermes_pl.simulate(edges, infection_rate=0.06)) == pytest.approx(0.06, rel=0.25)


def test_a_vast_weight_does_not_inflate_the_other_contacts_of_its_node():
    edges = pd.DataFrame({"source": ["ill", "away"], "target": "exposed", "weight": [1, 1e12]})
    known = {"directed": True, "end": 1, "infection_rate": 0.2, "background_rate": 0}
    result = hermes_pl.reconstruct(edges, {0: {"ill": "I", "away": "S", "exposed": "S"}}, **known)
    assert result.nodes.infected_probability["exposed"] == pytest.approx(0.2, abs=1e-3)


def test_nor_in_a_simulation():
    graph = nx.DiGraph()
    graph.add_weighted_edges_from((u, (u + 1) % 2000, 1) for u in range(2000))
    graph.add_weighted_edges_from(("away", u, 1e12) for u in range(2000))
    case = hermes_pl.simulate(graph, sources=200, end=1, model="si", infection_rate=0.2)
    assert case.history.infection[case.labels.get_loc("away")] > 0
    assert (case.history.infection == 1).sum() == pytest.approx(200 * 0.9 * 0.2, abs=22)
