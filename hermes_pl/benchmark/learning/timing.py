"""How well the times of new outbreaks are found, before and after training on recorded ones."""

import tempfile
import time
from typing import Any

import numpy as np
import pandas as pd

from hermes_pl.api import reconstruct_many
from hermes_pl.benchmark.learning.spreading import Rule, adjacency_of, last_snapshots, line_list, spread
from hermes_pl.benchmark.parts import Rows
from hermes_pl.synthetic.cases import simulate

NODES, END, SOURCES, RECORDED, NEW = 500, 10, 15, 150, 30
MEMBERS, MONTHS, CASCADES, NEW_CASCADES, UNDATED = 10_000, 36, 400, 100, 0.3


def from_snapshots(device: str) -> Rows:
    """Four kinds of outbreak on one graph of communities, each seen once at its end."""
    rng, edges = np.random.default_rng(0), simulate(nodes=NODES).edges
    adjacency, shift = adjacency_of(edges, NODES), rng.integers(2, size=NODES)
    degree, anybody = adjacency.sum(axis=1), np.arange(NODES)

    def simple(times: np.ndarray, now: int) -> np.ndarray:
        return 1 - 0.96 ** (adjacency @ (times < now))

    kinds: dict[str, tuple[Rule, np.ndarray]] = {
        "the model itself": (simple, anybody),
        "sources among the best connected": (simple, np.argsort(-degree, kind="stable")[: 4 * SOURCES]),
        "two infected contacts needed": (lambda times, now: 0.5 * (adjacency @ (times < now) >= 2), anybody),
        "nodes on an early or a late shift": (lambda t, now: 2 * simple(t, now) * ((now > END / 2) == shift), anybody),
    }
    for name, (rule, able) in kinds.items():
        drawn = np.array(
            [spread(rule, NODES, rng.choice(able, SOURCES, False), END, rng) for _ in range(RECORDED + NEW)]
        )
        new, keywords = drawn[RECORDED:], {"sources": SOURCES, "never": "none"}
        past, hidden = line_list(drawn[:RECORDED], END), line_list(new, END)
        yield from _compare(name, edges, past, last_snapshots(new, END), hidden, END, keywords, device)


def from_line_lists(device: str) -> Rows:
    """Cascades on a site whose members are each active for some months, and in which contacts play no part."""
    rng, edges = np.random.default_rng(0), simulate(family="scale-free", nodes=MEMBERS).edges
    activity = adjacency_of(edges, MEMBERS).sum(axis=1) ** 1.5
    busiest, stay = rng.uniform(0, MONTHS, MEMBERS), rng.uniform(1, 6, MEMBERS)
    drawn = np.full((CASCADES + NEW_CASCADES, MEMBERS), MONTHS + 1)
    for times in drawn:
        members = rng.choice(MEMBERS, min(int(12 + 15 * rng.pareto(2)), 300), False, activity / activity.sum())
        times[members] = np.rint(rng.normal(busiest[members], stay[members])).clip(0, MONTHS)
    cases = line_list(drawn[CASCADES:], MONTHS)
    undated = rng.random(len(cases)) < UNDATED
    seen = cases.assign(infected=cases.infected.mask(undated))
    keywords = {"blank": "undated", "unlisted": "susceptible", "observed_until": MONTHS}
    past = line_list(drawn[:CASCADES], MONTHS)
    yield from _compare("cascades", edges, past, seen, cases[undated], MONTHS, keywords, device)


def _compare(
    name: str,
    edges: pd.DataFrame,
    past: pd.DataFrame,
    seen: pd.DataFrame,
    hidden: pd.DataFrame,
    end: int,
    keywords: dict[str, Any],
    device: str,
) -> Rows:
    """The RMSE of the `hidden` cases' mean times, as a share of the span."""
    from hermes_pl.training.fit import train

    def error(guess: Any) -> float:
        return float(np.sqrt(np.mean(np.square(np.asarray(guess) - hidden.infected))) / end)

    def means(checkpoint: Any) -> np.ndarray:
        found = []
        for label, result in reconstruct_many(edges, seen, checkpoint=checkpoint, device=device, **keywords):
            rows = result.labels.get_indexer(hidden.node[hidden.outbreak == label])
            found.append(result.probabilities[rows, :, 0].sum(axis=1))
        return np.concatenate(found)

    by_node, overall = past.groupby("node").infected, past.infected.mean()
    usual = ((by_node.sum() + overall) / (by_node.count() + 1)).reindex(hidden.node).fillna(overall)
    yield f"{name}: the middle", error(end / 2), "RMSE"
    yield f"{name}: each node's usual time", error(usual), "RMSE"
    yield f"{name}: the model alone", error(means(None)), "RMSE"
    with tempfile.TemporaryDirectory() as folder:
        began = time.process_time()
        best = train(edges, seen, histories=past, out=folder, trainer={"accelerator": "cpu"}, **keywords)
        yield f"{name}: training", time.process_time() - began, "CPU s"
        yield f"{name}: trained", error(means(best)), "RMSE"
