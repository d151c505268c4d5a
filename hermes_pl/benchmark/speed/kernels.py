"""The inner loops: against a sparse matrix product, by kind of contacts, and by cores."""

from dataclasses import replace
from functools import partial

import numpy as np
import scipy.sparse as sp

from hermes_pl.api import reconstruct
from hermes_pl.backends.compiler.rng import generate_keys
from hermes_pl.backends.compiler.simd import SIMD_WIDTH
from hermes_pl.benchmark.datasets import load_dataset
from hermes_pl.benchmark.parts import Rows, seconds, use_cores
from hermes_pl.benchmark.speed.stages import build_target, sweeping
from hermes_pl.io import read_graph
from hermes_pl.mcmc.chains.chains import Chains
from hermes_pl.options import InputOptions
from hermes_pl.proposal.autoregressive import Proposal
from hermes_pl.proposal.checkpoint import load_network
from hermes_pl.synthetic.cases import Case, simulate


def _iteration_seconds(case: Case) -> tuple[float, Chains]:
    """Of one chain's sweep, tally, rate update and running sums."""
    schedule = sweeping(build_target(case), None, SIMD_WIDTH)
    return seconds(partial(schedule.advance, 10, accumulates=True), 8) / 10 / SIMD_WIDTH, schedule.chains


def in_products(device: str) -> Rows:
    use_cores(1)
    case, network = load_dataset("prost-sir"), load_network(None)
    contacts, _ = read_graph(case.edges, InputOptions(), case.end)
    matrix = sp.csr_array((contacts.weight, (contacts.source, contacts.target)), (contacts.nodes,) * 2)
    product = seconds(partial(matrix.dot, np.ones(contacts.nodes)), 1000)
    iteration, chains = _iteration_seconds(case)
    assert network is not None
    target = chains.target
    proposal = Proposal(target.data, target.mask, network.coefficients(target.data, target.conditioning_parameters))
    yield "prost-sir: a CSR product", product * 1e6, "microseconds"
    yield "prost-sir: an iteration of one chain", iteration / product, "products"
    yield (
        "prost-sir: node updates a second, of nodes that may be infected",
        target.data.size / iteration / 1e6,
        "million",
    )
    yield (
        "prost-sir: a masked draw with its log Q",
        seconds(partial(proposal.sample_with_log_prob, generate_keys(8, 0)), 4) / 8 / product,
        "products",
    )


def by_contacts(device: str) -> Rows:
    """One outbreak on one graph, whose edges are plain, weighted, or live in a third of the steps."""
    use_cores(1)
    case, rng = simulate(family="random", nodes=20_000), np.random.default_rng(0)
    edge, time = np.nonzero(rng.random((len(case.edges), case.end)) < 1 / 3)
    tables = {
        "plain": case.edges,
        "weighted": case.edges.assign(weight=rng.lognormal(0, 0.5, len(case.edges))),
        "timed": case.edges.iloc[edge].assign(time=time),
    }
    for name, edges in tables.items():
        iteration, chains = _iteration_seconds(replace(case, edges=edges))
        data = chains.target.data
        yield f"{name}: node updates a second", data.size / iteration / 1e6, "million"
        yield f"{name}: an arc of one chain", iteration / len(data.outgoing.neighbor) * 1e9, "nanoseconds"


def by_cores(device: str) -> Rows:
    case, times = load_dataset("prost-sir"), {}
    run = partial(reconstruct, case.edges, case.snapshots, device="cpu", chains=32, **case.keywords)
    for count in (2, 1):
        use_cores(count)
        run(steps=32)
        times[count] = seconds(run, 2)
        yield f"prost-sir: reconstruct on {count}", times[count], "s"
    yield "two cores against one", times[1] / times[2], "times"
