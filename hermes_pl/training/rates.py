"""The model and the rates to simulate under: estimated from an observed outbreak, or known."""

from dataclasses import replace
from typing import Any

import numpy as np

from hermes_pl.data import Problem
from hermes_pl.io import Reading
from hermes_pl.io.graphs.attributes import GraphAttributes
from hermes_pl.mcmc.chains.target import Target, estimate_paper_parameters
from hermes_pl.options import InputOptions, SamplingOptions, SimulationOptions
from hermes_pl.pipeline import resolve_model, sample_posterior
from hermes_pl.synthetic.cases import Simulator
from hermes_pl.training.scenarios import OutbreakModel
from hermes_pl.training.surveys import Survey


def estimate_model(reading: Reading, method: str, seed: int) -> OutbreakModel:
    """Return the model of outbreaks that spread and are observed as this one was."""
    problem, parameters = _estimate_hazards(reading, method, seed)
    return OutbreakModel(problem, parameters, Survey.like(problem), reading.attributes)


def build_known_model(graph: Any, reading: InputOptions, times: list[int] | None) -> OutbreakModel:
    """Return the model of outbreaks under the rates in `reading`, with complete snapshots at the steps `times`."""
    shared: dict[str, Any] = {name: getattr(reading, name, None) for name in vars(SimulationOptions())} | {
        "times": times
    }
    options = SimulationOptions(**{name: value for name, value in shared.items() if value is not None})
    simulator = Simulator(graph, replace(reading, end=None), options)
    attributes = GraphAttributes.from_graph(graph, simulator.labels)
    return OutbreakModel(simulator.problem, simulator.parameters[None], Survey(simulator.times), attributes)


def _estimate_hazards(reading: Reading, method: str, seed: int) -> tuple[Problem, np.ndarray]:
    """Return the problem, and rows of hazards: the paper's one estimate, or posterior draws.

    The mean-field estimate is far off if there are few sources.
    """
    options = SamplingOptions(method=method, seed=seed, device="cpu", progress=False)  # type: ignore[arg-type]
    reading = resolve_model(reading, options)
    if method == "paper":
        return reading.problem, estimate_paper_parameters(reading.problem)[None]
    given = Target.from_problem(reading.problem).parameters
    if not np.isnan(given).any():
        return reading.problem, given[None]
    posterior = sample_posterior(reading, options, {})[0]
    if posterior.cut_short:  # the sampler has caught Ctrl-C
        raise KeyboardInterrupt
    return reading.problem, posterior.draws.parameters
