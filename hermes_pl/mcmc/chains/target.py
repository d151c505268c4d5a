"""The target distribution of the chains."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from hermes_pl.data import Problem
from hermes_pl.data.model_data import ModelData
from hermes_pl.errors import InputError
from hermes_pl.model.assumptions import Assumption
from hermes_pl.model.build import build_model_data, list_heterogeneous_features
from hermes_pl.model.mean_field import estimate_parameters
from hermes_pl.model.observation import has_time_weights
from hermes_pl.model.parameters import (
    BACKGROUND_RATE,
    INFECTION_RATE,
    MIN_HAZARD,
    SOURCE_FRACTION,
    Parameter,
    encode_parameters,
    list_parameters,
)
from hermes_pl.model.priors import Priors, build_default_mixtures
from hermes_pl.model.sources import EVEN_ODDS_HAZARD, SourceCountPrior, get_expected_source_count
from hermes_pl.model.state import has_groups, is_heterogeneous
from hermes_pl.proposal.mask import Mask
from hermes_pl.proposal.threads import limit_torch_threads
from hermes_pl.system.memory import require_problem_memory

MAX_LISTED_NODES = 10  # Node labels in one error message.


@dataclass(frozen=True, eq=False)
class Target:
    """The posterior distribution over histories and parameters that the chains sample.

    Args:
        data: The problem, as kernels read it.
        parameter_specs: The meaning of each row of the parameter vector.
        parameters: The fixed values, with NaN for those that are sampled.
        conditioning_parameters: The values that the network receives and the summary reports as fixed. They differ from
            `parameters` only in the source hazard of the paper's method.
        priors: The priors of the sampled parameters.
        last_observation_time: The last time with evidence. Later times are a forecast.
        labels: The label of each node of the full problem.
        source_prior: The prior on the number of sources in the paper's method. None if sources are independent.
    """

    data: ModelData
    parameter_specs: tuple[Parameter, ...]
    parameters: np.ndarray
    conditioning_parameters: np.ndarray
    priors: Priors
    last_observation_time: int
    labels: Sequence[Any]
    source_prior: SourceCountPrior | None = None

    @classmethod
    def from_problem(
        cls,
        problem: Problem,
        method: str = "default",
        source_confidence: float = 1.0,
        labels: Sequence[Any] | None = None,
    ) -> Target:
        """Build the target distribution of `problem`.

        Args:
            problem: The problem.
            method: "default" samples the parameters that are not given. "paper" fixes them at mean-field estimates.
            source_confidence: The strength of the prior on the number of sources in the paper's method.
            labels: The label of each node. Defaults to its index.
        """
        data = build_model_data(problem)
        parameter_specs = list_parameters(problem)
        population_size = data.size - 1 + data.known_susceptible_count
        labels = range(problem.contacts.nodes) if labels is None else labels
        priors = Priors.from_mixtures(build_default_mixtures(problem), problem.disease.conditions_on_first_case)
        if method != "paper":
            parameters = encode_parameters(
                problem.given, problem.weight_unit, population_size, parameter_specs=parameter_specs
            )
            if is_heterogeneous(data):
                spec = data.transmission
                parameters[INFECTION_RATE] = parameters[spec.rate_rows] @ spec.layer_fractions
            return cls(data, parameter_specs, parameters, parameters, priors, problem.last_observation_time, labels)
        if problem.evidence.source_weight is not None:
            raise InputError(
                "The paper's method has no `source_weight`. Remove that column, or use the default method."
            )
        estimates = estimate_paper_parameters(problem)
        source_count = problem.given.get("sources", get_expected_source_count(estimates, population_size))
        source_prior = SourceCountPrior(float(source_count), float(source_confidence))
        parameters = estimates.copy()
        parameters[SOURCE_FRACTION] = EVEN_ODDS_HAZARD  # So that only `source_prior` weights the source sets.
        return cls(data, parameter_specs, parameters, estimates, priors, problem.end, labels, source_prior)

    @property
    def assumptions(self) -> frozenset[Assumption]:
        """The assumptions that this model satisfies."""
        data = self.data
        has_given_period = is_heterogeneous(data) and len(data.transmission.period) > 0
        is_violated = {
            Assumption.MEMORYLESS_RECOVERY: data.period_shape_row >= 0 or has_given_period,
            Assumption.NO_INCUBATION: data.bounds.earliest.is_latent,
            Assumption.PLAIN_FORCE: is_heterogeneous(data),
            Assumption.INDEPENDENT_SOURCES: self.source_prior is not None,
            Assumption.EQUAL_SOURCES: has_time_weights(data),
        }
        return frozenset(assumption for assumption in Assumption if not is_violated.get(assumption))

    @property
    def has_sources(self) -> bool:
        """Whether the model expects any node to be infected at time 0."""
        return bool(self.parameters[SOURCE_FRACTION] != MIN_HAZARD)

    @property
    def has_exact_mask(self) -> bool:
        """Whether the edges and the event time bounds alone determine which histories are feasible."""
        if not is_heterogeneous(self.data):
            return True
        spec = self.data.transmission
        return not (len(spec.period) or len(spec.latent) or has_groups(self.data))

    @property
    def strict(self) -> bool:
        """Whether the background rate is fixed at 0, so that only contacts infect."""
        return bool(self.parameters[BACKGROUND_RATE] == 0)

    @cached_property
    def mask(self) -> Mask:
        """The feasibility mask with a minimal set of imports, or with every node an import unless `has_exact_mask`.

        Raises:
            InputError: If the evidence requires an import and the model is `strict`.
        """
        if not self.has_exact_mask:
            return Mask.from_data(self.data)
        mask = Mask.with_minimal_imports(self.data)
        if self.strict:
            self.raise_if_unexplained(np.flatnonzero(mask.is_import[:-1]))
        return mask

    def raise_if_unexplained(self, node_indices: np.ndarray) -> None:
        """Raise `InputError` if there are any `node_indices`: the nodes of `data` that no contact can infect."""
        if nodes := self.data.node_indices[node_indices].tolist():
            names = ", ".join(repr(str(self.labels[node])) for node in nodes[:MAX_LISTED_NODES])
            if len(nodes) > MAX_LISTED_NODES:
                names += f" and {len(nodes) - MAX_LISTED_NODES} more"
            raise InputError(
                f"No contact can explain the infection of {names}, "
                "and the strict model has no other cause. Add the missing contacts, or allow background infections: "
                "leave out background_rate, or with method 'paper' give a small one such as 0.001."
            )


def build_paper_problem(problem: Problem) -> Problem:
    """Return `problem` for the paper's method: with every group expanded to edges, and no extension enabled by default.

    Raises:
        InputError: If the problem has a feature that the paper's method lacks, or the edges do not fit in memory.
    """
    if problem.disease.exact_sources:
        raise InputError(
            "The paper's method has no `exact_sources`. Raise `source_confidence`, or use the default one."
        )
    contacts = problem.contacts
    group_edge_count = int(contacts.groups.arcs.sum())
    require_problem_memory(
        contacts.nodes, group_edge_count, problem.end, group_edge_count, "Use the default method, which needs no pairs."
    )
    if group_edge_count:
        problem = replace(problem, contacts=contacts.expand_groups_to_edges(contacts.nodes))
    problem = problem.resolve_model_defaults(allow_extensions=False)
    if features := list_heterogeneous_features(problem):
        raise InputError(
            f"The paper's model cannot have {' or '.join(features)}. Drop that, or use the default method."
        )
    return problem


def estimate_paper_parameters(problem: Problem) -> np.ndarray:
    """Return the mean-field estimates of the parameters, with a background rate of 0 unless one is given."""
    with limit_torch_threads():
        return estimate_parameters(replace(problem, given={"background_rate": 0.0, **problem.given}))
