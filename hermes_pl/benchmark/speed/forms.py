"""A sweep of the general model on a line list, against one of the paper's over the same arcs and windows."""

from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from hermes_pl.backends.compiler.simd import SIMD_WIDTH
from hermes_pl.benchmark.diseases.line_lists import TOWN
from hermes_pl.benchmark.parts import Rows, seconds, use_cores
from hermes_pl.benchmark.speed.stages import sweeping
from hermes_pl.data import Problem
from hermes_pl.io import read
from hermes_pl.mcmc.chains.target import Target
from hermes_pl.mcmc.updates.schedule import Schedule
from hermes_pl.mcmc.updates.statistics import ComputeStatistics, ResampleCauses
from hermes_pl.mcmc.updates.sweep import Sweep
from hermes_pl.model.build import build_model_data
from hermes_pl.model.parameters import BASE_PARAMETERS
from hermes_pl.model.priors import Mixture, Priors
from hermes_pl.options import InputOptions
from hermes_pl.synthetic.cases import simulate

SETTLING, TIMED = 100, 10


def by_form(device: str) -> Rows:
    """Groups of 12 are held as pairs, and those of 25 as totals. A period that is given narrows the windows."""
    use_cores(1)
    for size, period in product((12, 25), (None, TOWN["infectious_period"])):
        sizes, rates = {"household": 4, "class": size}, {"household": 0.12, "class": 0.3 / size}
        case = simulate(**TOWN | {"nodes": 5000, "sources": 20, "group_sizes": sizes, "infection_rate": rates})
        told = {"incubation": TOWN["incubation"], "infectious_period": period, "observed_until": case.end}
        problem = read(None, case.line_list, InputOptions(groups=list(sizes), **told)).problem.resolve_model_defaults()
        general, papers = map(_sweep_seconds, (Target.from_problem(problem), _papers(problem)))
        yield f"classes of {size}, the period {'given' if period else 'inferred'}: a sweep", general * 1000, "ms"
        yield "against the paper's model", general / papers, "times"


def _papers(problem: Problem) -> Target:
    """With every group as its pairs, and the windows of infection and recovery."""
    data = build_model_data(
        replace(problem, contacts=problem.contacts.expand_groups_to_edges(problem.contacts.nodes))
    ).proposal_view
    priors = Priors.from_mixtures(dict.fromkeys(BASE_PARAMETERS, Mixture(*np.ones((3, 1)))))
    unknown = np.full(len(BASE_PARAMETERS), np.nan)
    return Target(data, BASE_PARAMETERS, unknown, unknown, priors, problem.end, range(problem.contacts.nodes))


def _sweep_seconds(target: Target) -> float:
    """With its tally and running sums, once the rates have settled."""
    schedule = sweeping(target, None, SIMD_WIDTH)
    schedule.advance(SETTLING)
    return (
        seconds(
            partial(
                Schedule(schedule.chains, [ResampleCauses(), Sweep(), ComputeStatistics()]).advance,
                TIMED,
                accumulates=True,
            ),
            5,
        )
        / TIMED
    )
