"""Examples to train on, and outbreaks simulated like the user's own."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np
from numpy.random import Generator

from hermes_pl.data import EventTimeBounds, History, Problem
from hermes_pl.data.model_data import ModelData
from hermes_pl.io.graphs.attributes import GraphAttributes
from hermes_pl.mcmc.chains.target import Target
from hermes_pl.model.build import build_simulation_data, list_heterogeneous_features
from hermes_pl.model.parameters import BACKGROUND_RATE, RECOVERY_RATE, list_parameters
from hermes_pl.model.simulation import simulate_histories
from hermes_pl.model.sources import get_expected_source_count
from hermes_pl.proposal.autoregressive import Proposal
from hermes_pl.proposal.correction.cells import CellInputs
from hermes_pl.proposal.mask import Mask
from hermes_pl.training.surveys import Survey


class CorrectionTargets(NamedTuple):
    """What the correction learns from in a recorded outbreak."""

    recorded: EventTimeBounds  # of the core's nodes, inside those that the evidence leaves
    cells: CellInputs
    coded: np.ndarray  # the nodes' own features


@dataclass(frozen=True)
class Example:
    """A history of a core's nodes, with the target that its observations leave."""

    target: Target
    history: History  # one row
    parameters: np.ndarray | None  # that it was simulated under
    seed: int  # of any chains that are run on it
    lesson: CorrectionTargets | None = None
    attributes: GraphAttributes | None = None  # of all the problem's nodes

    @property
    def data(self) -> ModelData:
        return self.target.data

    def proposal(self, coefficients: np.ndarray | None = None) -> Proposal:
        mask = Mask.with_minimal_imports(self.data) if self.target.has_exact_mask else Mask.from_data(self.data)
        return Proposal(self.data, mask, coefficients)


class Scenario(Protocol):
    def __call__(self, rng: Generator, number: int) -> Example:
        """The example with this number in its stream."""


class OutbreakModel(NamedTuple):
    """How to simulate and observe outbreaks on one graph."""

    problem: Problem
    parameters: np.ndarray  # rows, of which each outbreak draws one
    survey: Survey
    attributes: GraphAttributes | None


class Observed:
    """A `Scenario` whose outbreaks each follow one of `models`, chosen at random."""

    def __init__(self, models: Sequence[OutbreakModel]) -> None:
        self.models = models
        self._cores: dict[Hashable, ModelData] = {}

    def __call__(self, rng: Generator, number: int) -> Example:
        which = int(rng.integers(len(self.models)))
        problem, hazard_rows, survey, attributes = self.models[which]
        parameters = hazard_rows[rng.integers(len(hazard_rows))]
        immune, is_plain = problem.evidence.immune, not list_heterogeneous_features(problem)
        place = (
            (problem.contacts, problem.end, problem.disease, np.flatnonzero(immune).tobytes()) if is_plain else which
        )
        if place not in self._cores:
            self._cores[place] = build_simulation_data(problem)
        whole = self._cores[place]
        sources = max(problem.given.get("sources") != 0, round(get_expected_source_count(parameters, whole.sink)))
        history = spreading(whole, parameters, min(int(sources), whole.sink), rng)
        # Inference shows the network the rates that were given; the paper's method shows it all of them.
        hidden = np.array([each.name not in problem.given for each in list_parameters(problem)]) & (rng.random() < 0.5)
        return replace(observed(problem, whole, history, parameters, hidden, survey, rng), attributes=attributes)


def spreading(whole: ModelData, parameters: np.ndarray, sources: int, rng: Generator) -> History:
    """A history, drawn again a few times if it dies out at once: nobody reconstructs those."""
    for key in rng.integers(2**32, size=(4, 1), dtype=np.uint32):
        history = simulate_histories(whole, parameters, key, sources)
        if (history.infection <= whole.end).sum() >= min(sources + 10, whole.size // 2):
            break
    if (history.infectious_from > whole.end).all():  # with no source, there may be nothing at all
        return simulate_histories(whole, parameters, key, 1)
    return history


def observed(
    like: Problem,
    whole: ModelData,
    history: History,
    parameters: np.ndarray,
    hidden: np.ndarray,
    survey: Survey,
    rng: Generator,
) -> Example:
    """The history of the `whole` core as a survey shows it, with the contacts and the disease of `like`."""
    nodes, end, recovers = like.contacts.nodes, like.end, bool(parameters[RECOVERY_RATE])
    times, immune = np.full((len(history), nodes + 1), end + 1, np.int16), np.ones(nodes, bool)
    times[:, whole.node_indices], immune[whole.node_indices] = np.concatenate(history)[:, :-1], False
    evidence = survey.observe(History.of(*times[:, :-1]), end, recovers, immune, rng)
    if like.disease.is_open and (is_case := evidence.bounds.latest.infection <= end).any():
        evidence = replace(evidence, bounds=evidence.bounds.map(lambda bound: np.where(is_case, bound, end + 1)))
    target = Target.from_problem(replace(like, evidence=evidence, given={} if recovers else {"recovery_rate": 0.0}))
    shown, rates = np.full(len(target.parameters), np.nan), len(target.priors.offsets) - 1
    shown[:rates] = np.where(hidden, np.nan, parameters)[:rates]
    shown[[BACKGROUND_RATE, *[RECOVERY_RATE] * bool(like.disease.period_shape)]] = np.nan
    target = replace(target, parameters=shown, conditioning_parameters=shown, last_observation_time=end)
    on_core = History.of(*np.ascontiguousarray(times[:, None, [*target.data.node_indices, -1]]))
    return Example(target, on_core, parameters, int(rng.integers(2**32)))
