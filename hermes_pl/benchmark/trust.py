"""`hermes-pl benchmark trust`: sources, verdicts and proposals, on outbreaks simulated from the model."""

import itertools
import time
from collections.abc import Iterator, Sequence
from typing import Any

import networkx as nx
import numpy as np

from hermes_pl.api import reconstruct
from hermes_pl.benchmark.parts import Rows
from hermes_pl.synthetic.cases import Case, simulate
from hermes_pl.synthetic.evaluation import evaluate

FEW_SOURCES: dict[str, dict[str, Any]] = {
    "lattice": {"degree": 4, "infection_rate": 0.4, "end": 26, "sources": 1},
    "regular": {"degree": 4, "infection_rate": 0.35, "end": 12, "sources": 1},
    "scale-free": {"degree": 4, "infection_rate": 0.25, "end": 8, "sources": 1},
}
DEEP: dict[str, dict[str, Any]] = {
    "lattice": {"degree": 4, "infection_rate": 0.12, "model": "si", "end": 120},
    "spatial": {"degree": 10, "infection_rate": 0.1, "recovery_rate": 0.05, "end": 60},
}
GOAL, LADDER = 0.04, [2 * 4**k for k in range(7)]
PATIENCE = 100  # times as long as the pretrained proposal took


def outbreaks(count: int, least: int = 20, **keywords: Any) -> Iterator[Case]:
    """The first seeds whose outbreaks reach `least` nodes, each seen once at its end."""
    cases = (simulate(seed=seed, times=[keywords["end"]], **keywords) for seed in itertools.count())
    return itertools.islice((case for case in cases if (case.history.infection <= case.end).sum() >= least), count)


def sources(device: str) -> Rows:
    """200 single-source outbreaks on 625 nodes, with the rates unknown."""
    rows = []
    for family, end, count in (("lattice", 14, 67), ("regular", 10, 67), ("scale-free", 7, 66)):
        for case in outbreaks(count, family=family, nodes=625, **FEW_SOURCES[family] | {"end": end}):
            ranked = reconstruct(case.edges, case.snapshots, device=device, **case.keywords).source_candidates
            chosen = ranked.index[: (ranked.cumulative_share < 0.9).sum() + 1]
            source, infected = case.history.infection.argmin(), np.flatnonzero(case.history.infection <= end)
            centre = nx.center(nx.from_pandas_edgelist(case.edges).subgraph(infected.tolist()).copy())
            rows.append(
                (source in chosen, chosen[0] == source, (source in centre) / len(centre), len(chosen), len(infected))
            )
    covered, top, jordan = 100 * np.mean(rows, axis=0)[:3]
    yield "the 90% set holds the source", covered, "%"
    yield "its median size", np.median(rows, axis=0)[3], "nodes"
    yield "the median outbreak", np.median(rows, axis=0)[4], "nodes"
    yield "the first candidate is the source", top, "%"
    yield "the Jordan centre is the source, ties split", jordan, "%"


def families(device: str) -> Rows:
    """The default outbreak of each family at two sizes, run to its end and cut to 16 iterations."""
    from hermes_pl.synthetic.graphs import FAMILIES

    for nodes, family in itertools.product((10_000, 100_000), FAMILIES):
        case = simulate(family=family, nodes=nodes)
        for steps in (None, 16):
            summary = reconstruct(case.edges, case.snapshots, steps=steps, device=device, **case.keywords).summary
            name, worst = (
                f"{nodes:,} {family}, {summary['settings']['steps']} iterations",
                summary["diagnostics"]["r_hat"],
            )
            yield f"{name}: largest R-hat", max(worst.values()), ""


def verdicts(device: str) -> Rows:
    """Forty outbreaks on 600 nodes, five of each family, seen twice. Any alarm is false."""
    from hermes_pl.synthetic.graphs import FAMILIES

    rng, alarms = np.random.default_rng(0), []
    for seed, family in enumerate(list(FAMILIES) * 5):
        rates = {"infection_rate": rng.uniform(0.05, 0.16), "recovery_rate": rng.uniform(0.04, 0.2)}
        case = simulate(family=family, nodes=600, seed=seed, **rates)
        found = reconstruct(case.edges, case.snapshots, device=device, **case.keywords).summary["diagnostics"]
        alarms.append((not found["chains_agree"], found["model_fits"] is False, bool(found["warnings"])))
    for name, share in zip(
        ("chains disagree", "the model does not fit", "a warning"), np.mean(alarms, axis=0), strict=True
    ):
        yield name, 100 * share, "%"
    yield "any of them", 100 * np.any(alarms, axis=1).mean(), "%"


def proposals(device: str) -> Rows:
    """Three outbreaks of each kind, seen once, with the rates unknown."""
    for family, settings in DEEP.items():
        yield from race(family, list(outbreaks(3, 500, family=family, nodes=10_000, sources=1, **settings)), device)


def race(name: str, cases: Sequence[Case], device: str) -> Rows:
    """Each proposal's CPU time to the goal, with `steps` rising and all else at its default."""
    _timed(cases[:1], None, 32, device)  # compiles, and loads the checkpoint
    allowed = np.inf
    for proposal, checkpoint in (("pretrained", None), ("untrained", "none")):
        for steps in LADDER:
            seconds, nrmse = _timed(cases, checkpoint, steps, device)
            if nrmse <= GOAL or seconds > allowed:
                break
        allowed = PATIENCE * seconds
        yield f"{name}, {proposal}: {'reached the goal in' if nrmse <= GOAL else 'given up after'}", seconds, "s"
        yield f"{name}, {proposal}: iterations", steps, ""
        yield f"{name}, {proposal}: NRMSE then", nrmse, ""


def _timed(cases: Sequence[Case], checkpoint: str | None, steps: int, device: str) -> tuple[float, float]:
    """The mean CPU seconds and NRMSE."""
    runs = []
    for case in cases:
        began, keywords = time.process_time(), {"checkpoint": checkpoint, "steps": steps, "device": device}
        result = reconstruct(case.edges, case.snapshots, **case.keywords, **keywords)
        runs.append((time.process_time() - began, evaluate(result, case)["nrmse"]))
    seconds, nrmse = np.mean(runs, axis=0)
    return seconds, nrmse


PARTS = {"sources": sources, "verdicts": verdicts, "families": families, "proposals": proposals}
