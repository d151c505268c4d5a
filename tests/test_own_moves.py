"""Test user-defined moves, using the example in docs/moves.md."""

import re
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from enumeration import ExactPosterior, build_tiny_problem, compute_max_state_z_score, initialize_from_posterior

import hermes_pl
from hermes_pl import Assumption, History, InputError, Move
from hermes_pl.io import read
from hermes_pl.mcmc.updates.move import MoveUpdate
from hermes_pl.options import InputOptions

DOCUMENTATION_PATH = Path(__file__).parents[1] / "docs/moves.md"
EXAMPLE_SOURCE = re.search(r"```python\n(.*?)\ncase =", DOCUMENTATION_PATH.read_text(), re.S)[1]
LOG_RATIO_EXPRESSION = "chains.log_probability(proposal) - chains.log_probability(current)"
OBSERVATIONS = {3: dict(enumerate("IIII"))}
FIXED_PARAMETERS = {"infection_rate": 0.5, "recovery_rate": 0.3, "background_rate": 0.02, "sources": 1}


def build_example_move(log_ratio_expression=LOG_RATIO_EXPRESSION, **attributes):
    """Return the documented `Exchange` move with the given log acceptance ratio and class `attributes`."""
    assert LOG_RATIO_EXPRESSION in EXAMPLE_SOURCE
    namespace = {}
    exec(EXAMPLE_SOURCE.replace(LOG_RATIO_EXPRESSION, log_ratio_expression), namespace)
    return type("Exchange", (namespace["Exchange"],), attributes)()


@pytest.mark.parametrize("seed", range(4))
def test_example_move_preserves_posterior(seed):
    exact, schedule, initial_history = initialize_from_posterior(
        build_tiny_problem(seed, seed % 2, 0.1), [MoveUpdate(build_example_move(every=1))], 16_384
    )
    schedule.advance(15)
    assert (schedule.chains.history.infection != initial_history.infection).any(axis=1).mean() > 0.01
    assert compute_max_state_z_score(exact, schedule.chains.data, schedule.chains.history) < 4.5


@pytest.mark.parametrize(
    ("log_ratio_expression", "is_correct"), [(LOG_RATIO_EXPRESSION, True), (f"0.01 * ({LOG_RATIO_EXPRESSION})", False)]
)
def test_reconstruct_matches_posterior_only_with_correct_acceptance_ratio(log_ratio_expression, is_correct):
    graph = nx.star_graph(3)
    exact = ExactPosterior.from_problem(read(graph, OBSERVATIONS, InputOptions(**FIXED_PARAMETERS)).problem)
    result = hermes_pl.reconstruct(
        graph,
        OBSERVATIONS,
        moves=[build_example_move(log_ratio_expression, every=1)],
        chains=512,
        steps=400,
        **FIXED_PARAMETERS,
    )
    assert (np.abs(result.probabilities - exact.states(3)).max() < 0.01) == is_correct


def test_move_diagnostics_are_reported_and_saved(tmp_path):
    class Watch(Move):
        every = 5

        def __call__(self, chains, random):
            assert chains.labels == ["b", "c"] and sorted(chains.arcs.T.tolist()) == [[0, 1], [1, 0]]
            return {"iteration": np.full(chains.count, chains.iteration)}

    edges = pd.DataFrame({"source": ["a", "b"], "target": ["b", "c"]})
    observations = {2: {"a": "S", "b": "I", "c": "I"}}
    result = hermes_pl.reconstruct(edges, observations, sources=1, steps=10, moves=[Watch(), build_example_move()])
    diagnostics = result.summary["diagnostics"]
    assert diagnostics["moves"]["watch"] == {"iteration": 6.5} and 0 < diagnostics["acceptance"]["exchange"] <= 1
    loaded = hermes_pl.Reconstruction.load(result.save(tmp_path))
    assert loaded.posterior.moves["watch", "iteration"].tolist() == [[4, 4], [9, 9]]


def test_move_random_numbers_are_unique_and_independent_of_chain_count():
    draws_by_chain_count = {}

    class Draw(Move):
        def __call__(self, chains, random):
            draws_by_chain_count.setdefault(chains.count, []).extend([random.uniform(), *random.uniform(2).T])
            return {}

    for chain_count in (3, 20):
        hermes_pl.reconstruct(
            nx.path_graph(4), OBSERVATIONS, moves=[Draw()], chains=chain_count, steps=2, **FIXED_PARAMETERS
        )
    np.testing.assert_array_equal(draws_by_chain_count[3], np.array(draws_by_chain_count[20])[:, :3])
    assert len(np.unique(draws_by_chain_count[20])) == 6 * 20


def build_stub_move(action, **attributes):
    """Return a move named "bad" that returns `action(chains)` and has the given class `attributes`."""
    return type("Bad", (Move,), {"__call__": lambda self, chains, random: action(chains), **attributes})()


@pytest.mark.parametrize(
    ("moves", "message"),
    [
        ([len], "instances of hermes_pl.Move"),
        (build_stub_move(id), "a list of moves"),
        ([build_stub_move(id), build_stub_move(id)], "named 'bad'"),
        ([build_stub_move(id, every=0.5)], "`every`"),
        (
            [build_stub_move(id, needs=[Assumption.INDEPENDENT_SOURCES])],
            "needs that each node is a source independently",
        ),
        ([build_stub_move(lambda chains: {"mean": 0.5})], "a finite array of shape"),
        ([build_stub_move(lambda chains: setattr(chains, "history", chains.history.map(np.negative)))], "contradicts"),
        ([build_stub_move(lambda chains: chains.log_probability(History(np.ones(2), np.ones(2))))], "of shape"),
    ],
)
def test_invalid_move_raises_descriptive_input_error(moves, message):
    with pytest.raises(InputError, match=message):
        hermes_pl.reconstruct(nx.path_graph(4), OBSERVATIONS, method="paper", moves=moves, steps=2, **FIXED_PARAMETERS)
