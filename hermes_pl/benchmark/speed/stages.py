"""Each stage of a reconstruction, on problems of different shapes."""

import sys
import tempfile
from functools import partial
from typing import Any

import numpy as np

from hermes_pl.api import reconstruct
from hermes_pl.backends.compiler.rng import generate_keys
from hermes_pl.benchmark.parts import Rows, seconds
from hermes_pl.io import read
from hermes_pl.mcmc.chains.target import Target
from hermes_pl.mcmc.initialization import initialize_chains
from hermes_pl.mcmc.plan import RunPlan
from hermes_pl.mcmc.updates.defaults import build_gibbs_updates
from hermes_pl.mcmc.updates.schedule import Schedule
from hermes_pl.options import InputOptions, SamplingOptions
from hermes_pl.proposal.checkpoint import load_network
from hermes_pl.synthetic.cases import Case, simulate

PROBLEMS: dict[str, dict[str, Any]] = {
    "small": {"family": "random", "nodes": 1000},
    "sparse": {"family": "small-world", "nodes": 100_000, "degree": 4, "infection_rate": 0.2},
    "hubs": {"family": "scale-free", "nodes": 100_000},
    "long": {"family": "lattice", "nodes": 10_000, "degree": 4, "end": 150, "sources": 3, "recovery_rate": 0.02},
    "fifty-cases": {"family": "random", "nodes": 1_000_000, "sources": 10, "infection_rate": 0.03},
    "million": {"family": "scale-free", "nodes": 1_000_000},
}


def build_target(case: Case) -> Target:
    return Target.from_problem(read(case.edges, case.snapshots, InputOptions(**case.keywords)).problem)


def sweeping(target: Target, coefficients: np.ndarray | None, chains: int, device: str = "cpu") -> Schedule:
    """Chains with only the updates that have no host phase."""
    return Schedule(
        initialize_chains(target, coefficients, generate_keys(chains, 0), device),
        build_gibbs_updates(),
    )


def stages(name: str, device: str) -> Rows:
    with tempfile.TemporaryDirectory() as folder:
        small = simulate(family="scale-free")
        warm = partial(reconstruct, small.edges, small.snapshots, steps=64, device=device, **small.keywords)
        for checkpoint in (None, "none"):  # the largest graphs skip the network, and start by another kernel
            warm(checkpoint=checkpoint).save(folder)

        case = simulate(**PROBLEMS[name])
        edges, snapshots, found = case.edges, case.snapshots, dict[str, Any]()
        whole = seconds(lambda: found.update(result=reconstruct(edges, snapshots, device=device, **case.keywords)))
        result = found.pop("result")
        chains, iterations, data = result.posterior.chains, result.posterior.iterations, result.data
        yield "nodes that may be infected", data.size - 1, ""
        yield f"reconstruct, {chains} chains of {iterations} iterations", whole, "s"
        for attribute in ("nodes", "probabilities", "history", "transmissions", "curves", "summary"):
            yield f"then {attribute}", seconds(partial(getattr, result, attribute)), "s"
        yield "then save, with the report", seconds(partial(result.save, folder)), "s"
        chosen_device = result.settings["device"]
        del result
    if sys.platform == "linux":
        import resource

        yield "peak memory", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, "GiB"
    yield from _within(case, chains, chosen_device)


def _coefficients(target: Target, device: str) -> np.ndarray | None:
    network = (
        load_network(None) if RunPlan.from_data(target.data, SamplingOptions()).init_strategy != "uniform" else None
    )
    return None if network is None else network.coefficients(target.data, target.conditioning_parameters, device)


def _within(case: Case, chains: int, device: str) -> Rows:
    snapshots, made = case.snapshots, dict[str, Any]()
    for stage, work in {
        "reading": lambda: read(case.edges, snapshots, InputOptions(**case.keywords)).problem,
        "core": lambda: Target.from_problem(made["reading"]),
        "network": lambda: _coefficients(made["core"], device),
        "starts": lambda: sweeping(made["core"], made["network"], chains, device),
    }.items():
        yield f"within reconstruct: {stage}", seconds(lambda: made.update({stage: work()})), "s"  # noqa: B023
    size = made["core"].data.size
    iterations = int(np.clip(200_000 // size, 2, 100))
    iteration = seconds(lambda: made["starts"].advance(iterations, accumulates=True), 2) / iterations
    yield "within reconstruct: one iteration", iteration, "s"
    yield "node updates a second", chains * size / iteration / 1e6, "million"
