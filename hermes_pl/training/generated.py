"""A wide range of generated outbreaks, for pretraining."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from hermes_pl.data import Contacts, Evidence, Problem
from hermes_pl.data.disease import compute_mean
from hermes_pl.io.disease import course_of
from hermes_pl.io.graphs.network import PAIRED_GROUP
from hermes_pl.model.build import build_simulation_data
from hermes_pl.model.parameters import (
    DISPERSION_BLOCK,
    PERIOD_SHAPE_BLOCK,
    RECOVERY_RATE,
    SOURCE_FRACTION,
    TREND_BLOCK,
    build_layout,
    encode_parameters,
    list_parameters,
)
from hermes_pl.synthetic.graphs import FAMILIES, random_groups
from hermes_pl.training.scenarios import Example, observed, spreading
from hermes_pl.training.surveys import Survey

GENERAL = 0.25  # the share of outbreaks that are not of the paper's model
LARGE = 0.14  # the share of the others that are large, and mostly deep too
WIDE_FAMILIES = ("lattice", "spatial", "small-world")  # on which an outbreak takes many generations


def generate_example(rng: Generator, number: int = 0) -> Example:
    """Any family, size, span, rates, source count and survey."""
    if rng.random() < GENERAL:
        return _of_any_disease(rng)
    tiny, few = rng.random() < 0.08, rng.random() < 0.65
    large = not tiny and rng.random() < LARGE
    deep = few and (large or rng.random() < 0.35) and not tiny
    sizes = (3000, 15_000) if large else (60 if rng.random() < 0.2 else 500, 3000)
    spans = (50, 250) if deep else (12 if few else 5, 50)
    nodes = int(rng.integers(3, 12) if tiny else _log_uniform(rng, *sizes))
    longest = int(rng.integers(2, 8) if tiny else _log_uniform(rng, *spans))
    contacts = _contacts(nodes, longest, rng, WIDE_FAMILIES if deep and rng.random() < 0.7 else tuple(FAMILIES))
    problem = Problem(contacts, Evidence.none(nodes, longest), longest, {})
    whole = build_simulation_data(problem)

    sources = int(rng.choice([1, 1, 1, 2, 3])) if few else max(1, round(nodes * _log_uniform(rng, 0.004, 0.12)))
    pace = _log_uniform(rng, *((0.2, 1.5) if deep else (0.5 if few else 0.15, 2.5)))  # a case's infections in a step
    infection = min(pace / _degrees(problem)[0], 0.85)
    recovery = pace * _log_uniform(rng, 0.02, 0.3) if deep else _log_uniform(rng, 0.03, 0.6)
    recovery = 0.0 if rng.random() < 0.3 else recovery
    background = 0.0 if rng.random() < (0.92 if few else 0.7) else _log_uniform(rng, 1e-4, 0.02)
    given = {"infection_rate": infection, "recovery_rate": recovery, "background_rate": background, "sources": sources}
    parameters = encode_parameters(given, 1, nodes, default=0)
    history = spreading(whole, parameters, sources, rng)

    # People mostly look while an outbreak is still under way, but also when it is slowing or over.
    infected = history.infection[0][history.infection[0] <= longest]
    reached = np.quantile(infected, rng.uniform(0.2, 1) * (1 - 0.3 * large), method="higher")
    end = longest if tiny else int(np.clip(reached * (1 if rng.random() < 0.7 else rng.uniform(1.2, 3)), 2, longest))
    history = history.map(lambda times: np.minimum(times, end + 1))
    hidden = np.full(len(parameters), rng.random() < 0.55)
    hidden[SOURCE_FRACTION] = rng.random() < 0.15
    hidden[RECOVERY_RATE] &= recovery > 0
    return observed(problem.until(end), whole, history, parameters, hidden, Survey.random(nodes, end, rng), rng)


def _of_any_disease(rng: Generator) -> Example:
    """With some of an incubation period, any infectious period, layers, groups, a trend and superspreading."""
    nodes, period = int(_log_uniform(rng, 60, 1200)), _log_uniform(rng, 1, 10)
    incubation = _duration(_log_uniform(rng, 1.5, 12), rng) if rng.random() < 0.7 else None
    disease = course_of(incubation, 0, _duration(period, rng) if rng.random() < 0.5 else None, 1)
    generation = compute_mean(disease.latent) + 1 + period / 2
    end = int(np.clip(generation * rng.uniform(2.5, 8), 5, 100))
    trend, superspreading = (rng.random(2) < 0.4).tolist()
    disease = replace(disease, period_shape=not disease.period, trend=trend, superspreading=superspreading)
    evidence = Evidence.from_snapshots(Evidence.none(nodes, end, bool(incubation)).bounds.latest, [end], end, True)
    problem = Problem(_layers(nodes, end, rng), evidence, end, {}, disease)

    sources = 1 if rng.random() < 0.5 else max(1, round(nodes * _log_uniform(rng, 0.004, 0.08)))
    rates = _log_uniform(rng, 1.3, 6) / period * rng.dirichlet(np.full(len(problem.rate_names), 3)) / _degrees(problem)
    given = dict(zip(problem.rate_names, rates.clip(max=0.85), strict=True)) | {
        "recovery_rate": 1 / (1 + period),
        "background_rate": _log_uniform(rng, 0.3, 10) / nodes / end,
        "sources": sources,
        PERIOD_SHAPE_BLOCK.name: np.exp(rng.normal(0.3, 0.5)),
        DISPERSION_BLOCK.name: _log_uniform(rng, 0.2, 5),
    }
    parameters = encode_parameters(given, 1, nodes, parameter_specs=list_parameters(problem))
    whole = build_simulation_data(problem, heterogeneous=True)
    parameters[build_layout(problem).get_rows(TREND_BLOCK)] = rng.normal(size=len(whole.transmission.basis))
    parameters[0] = parameters[whole.transmission.rate_rows] @ whole.transmission.layer_fractions
    hidden = np.full(len(parameters), rng.random() < 0.75)
    hidden[RECOVERY_RATE] = not disease.period
    survey = Survey([], onsets=(1.0, end)) if incubation and rng.random() < 0.65 else Survey.random(nodes, end, rng)
    return observed(problem, whole, spreading(whole, parameters, sources, rng), parameters, hidden, survey, rng)


def _log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def _duration(mean: float, rng: Generator) -> str:
    return f"gamma:{mean},{mean * rng.uniform(0.1, 0.6)}"


def _degrees(problem: Problem) -> np.ndarray:
    """The mean weight of a node's contacts in a step, by layer."""
    contacts = problem.contacts
    degrees = contacts.layer_weights / contacts.typical_weight / contacts.nodes
    degrees[0] /= problem.end if contacts.step.max(initial=-1) >= 0 else 1
    return np.asarray(degrees.clip(1))


def _layers(nodes: int, end: int, rng: Generator) -> Contacts:
    """A graph, small groups, large ones, or several of those."""
    has_graph, *has_groups = rng.permutation([True, *(rng.random(2) < 0.5)]).tolist()
    sizes = [int(size) for size, has in zip((rng.integers(2, 7), rng.integers(17, 60)), has_groups, strict=True) if has]
    graph = _contacts(nodes, end, rng) if has_graph else Contacts.build(nodes, *np.zeros((2, 0)))
    layers = tuple(map(str, range(has_graph + len(sizes))))
    return replace(graph, layers=layers, groups=random_groups(nodes, sizes, has_graph, rng)).expand_groups_to_edges(
        PAIRED_GROUP
    )


def _contacts(nodes: int, end: int, rng: Generator, families: Sequence[str] = tuple(FAMILIES)) -> Contacts:
    name = rng.choice(families)
    degree = _log_uniform(rng, 6, 16) if name == "spatial" else _log_uniform(rng, 3, 8 if rng.random() < 0.85 else 20)
    pairs = FAMILIES[name](nodes, degree, rng)
    directed, weighted, timed = rng.random(3) < 0.07
    if directed:
        pairs = np.concatenate([pairs, pairs[:, ::-1]])
    if directed or rng.random() < 0.15:
        pairs = pairs[rng.random(len(pairs)) < rng.uniform(0.6, 0.95)]
    if timed:
        pairs = np.repeat(pairs, rng.poisson(rng.uniform(1, 4), len(pairs)), axis=0)
    weight = rng.lognormal(0, rng.uniform(0.3, 1.3), len(pairs)) if weighted else None
    step = rng.integers(end, size=len(pairs)) if timed else None
    return Contacts.build(nodes, pairs[:, 0], pairs[:, 1], weight, step, directed=bool(directed))
