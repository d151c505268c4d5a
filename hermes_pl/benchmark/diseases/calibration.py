"""Simulation-based calibration: under a right sampler, a parameter drawn from its prior has a uniform rank."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator
from scipy import stats

from hermes_pl.backends.compiler.rng import generate_keys
from hermes_pl.benchmark.parts import Rows
from hermes_pl.data import Contacts, Evidence, Problem
from hermes_pl.io.disease import course_of
from hermes_pl.io.graphs.network import PAIRED_GROUP
from hermes_pl.mcmc.chains.chains import Chains
from hermes_pl.mcmc.chains.target import Target
from hermes_pl.mcmc.initialization import initialize_chains
from hermes_pl.mcmc.updates.defaults import build_default_updates
from hermes_pl.mcmc.updates.schedule import Schedule
from hermes_pl.model.build import build_simulation_data
from hermes_pl.model.parameters import INFECTION_RATE, NormalPrior
from hermes_pl.model.priors import Mixture, Priors, build_default_mixtures
from hermes_pl.model.simulation import simulate_histories
from hermes_pl.synthetic.graphs import random_groups
from hermes_pl.training.surveys import Survey

OUTBREAKS, PEOPLE, DAYS, SOURCES = 1000, 200, 40, 6
CHAINS, ITERATIONS = 32, 300
RATES = {"infection_rate in household": 0.12, "infection_rate in class": 0.015, "background_rate": 0.001}
RATE_EVENTS = 4.0
"""These rates have Gamma priors with those means and this shape, as under the default ones everybody is ill at once."""

WRONG_STEP = 1.0  # the deviation of the wrong sampler's offers


def build_calibration_problem(people: int, days: int, rng: Generator) -> Problem:
    """With nothing observed, and every parameter that the general model can have."""
    nobody = Contacts.build(people, *np.zeros((2, 0)))
    contacts = replace(nobody, layers=("household", "class"), groups=random_groups(people, [4, 20], 0, rng))
    disease = replace(course_of("gamma:4,1.5", 0, None, 1), period_shape=True, trend=True, superspreading=True)
    seen = Evidence.from_snapshots(Evidence.none(people, days, True).bounds.latest, [days], days, True)
    return Problem(
        contacts.expand_groups_to_edges(PAIRED_GROUP),
        seen,
        days,
        {"sources": SOURCES},
        replace(disease, changes=(days // 2,), onsets_until=days),
    )


def sample_prior(problem: Problem, count: int, rng: Generator) -> tuple[np.ndarray, Priors]:
    """(draw, parameter) values, and the priors that they are from."""
    target, mixtures = Target.from_problem(problem), build_default_mixtures(problem)
    values = np.tile(np.nan_to_num(target.parameters, nan=1), (count, 1))
    for row, parameter in enumerate(target.parameter_specs):
        if parameter.name in RATES:
            mixtures[parameter] = Mixture(*np.array([[1], [RATE_EVENTS], [RATE_EVENTS / RATES[parameter.name]]]))
        if isinstance(prior := parameter.block.prior, NormalPrior):
            values[:, row] = (rng.lognormal if prior.is_log else rng.normal)(0, prior.std, count)
        elif np.isnan(target.parameters[row]) and row != INFECTION_RATE:
            _, events, exposure = (part.item() for part in mixtures[parameter])
            odds = rng.gamma(events, size=count) / (
                exposure if parameter.has_gamma_prior else rng.gamma(exposure, size=count)
            )
            values[:, row] = odds if parameter.has_gamma_prior else np.log1p(odds)
    return values, Priors.from_mixtures(mixtures)


def get_inferred_rows(target: Target) -> dict[str, int]:
    names = (parameter.name for parameter in target.parameter_specs)
    return {name: row for row, name in enumerate(names) if np.isnan(target.parameters[row]) and row != INFECTION_RATE}


def apply_unadjusted_random_walk(chains: Chains, rng: Generator) -> np.ndarray:
    """The parameters after a step of a wrong sampler: a random walk that lacks its acceptance test."""
    parameters = chains.parameters
    jumps, general = rng.normal(0, WRONG_STEP, parameters.shape), chains.data.transmission
    first = general.trend_offset if general else parameters.shape[1]
    return np.column_stack([(parameters * np.exp(jumps))[:, :first], (parameters + jumps)[:, first:]])


def ranks(outbreaks: int, seed: int = 0) -> dict[str, np.ndarray]:
    """By parameter, (outbreak, sampler): the share of the chains below the truth, when right and when wrong.

    Each outbreak is seen as a line list of onsets. The chains start blind, and each gives its last draw.
    """
    rng, found = np.random.default_rng(seed), []
    problem = build_calibration_problem(PEOPLE, DAYS, rng)
    whole, (truths, priors) = build_simulation_data(problem), sample_prior(problem, outbreaks, rng)
    for number, truth in enumerate(truths):
        history = simulate_histories(whole, truth, generate_keys(1, seed, number)).take(np.s_[0, :-1])
        evidence = Survey([], onsets=(1.0, DAYS)).observe(history, DAYS, True, problem.evidence.immune, rng)
        target = Target.from_problem(replace(problem, evidence=evidence))
        # The trend's curves are otherwise centred on the dates, and the prior must not depend on those.
        data = target.data._replace(transmission=target.data.transmission._replace(basis=whole.transmission.basis))
        target = replace(target, data=data, priors=priors)
        chains = initialize_chains(target, None, generate_keys(CHAINS, seed, number, 1))
        Schedule(chains, build_default_updates(target, None)).advance(ITERATIONS)
        below = [
            (drawn < truth).sum(axis=0) for drawn in (chains.parameters, apply_unadjusted_random_walk(chains, rng))
        ]
        found.append((np.array(below) + rng.random((2, len(truth)))) / (CHAINS + 1))
    return {name: np.array(found)[..., row] for name, row in get_inferred_rows(target).items()}


def calibrate(device: str) -> Rows:
    for name, (right, wrong) in ((name, values.T) for name, values in ranks(OUTBREAKS).items()):
        yield f"{name}: 90% intervals cover", 100 * np.mean(np.abs(right - 0.5) < 0.45), "%"
        yield f"{name}: p of uniform ranks", stats.kstest(right, "uniform").pvalue, ""
        yield f"{name}: the same, of the wrong sampler", stats.kstest(wrong, "uniform").pvalue, ""
