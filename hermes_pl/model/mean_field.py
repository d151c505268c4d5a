"""Parameter estimation by the paper's segmented mean-field pseudolikelihood (Eq. 9 to 15).

Mean-field state probabilities are propagated forward in time. When a node is observed, the probability of that
observation multiplies the pseudolikelihood, and the node's state is conditioned on it. With complete snapshots, this
equals the paper's restart at the beginning of each segment.
"""

import math
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from hermes_pl.data import ALWAYS, Problem
from hermes_pl.model.parameters import (
    BACKGROUND_RATE,
    BASE_PARAMETERS,
    INFECTION_RATE,
    MAX_HAZARD,
    MIN_HAZARD,
    RECOVERY_RATE,
    SOURCE_FRACTION,
    encode_parameters,
)
from hermes_pl.model.transmission import Rates, compute_total_hazard, scale_pressure

_MIN_PROBABILITY = 1e-9
"""Added to each state's probability, so that an infection that no contact explains has a finite log-likelihood."""

_INITIAL_INFECTION_HAZARDS = (0.003, 0.02, 0.1, 0.5)
"""The objective is flat far from its maximum, so the optimizer starts from the best of these values."""

_INITIAL_SOURCE_HAZARD = 0.02  # About the fraction of nodes that are sources.


class _SparseProduct(torch.autograd.Function):
    """`matrix.T @ vector` for a SciPy sparse `matrix`, differentiable with respect to `vector`."""

    @staticmethod
    def forward(context: Any, matrix: sp.sparray, vector: Tensor) -> Tensor:
        context.matrix = matrix
        return torch.from_numpy(matrix.T @ vector.detach().numpy())

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[None, Tensor]:
        return None, torch.from_numpy(context.matrix @ gradients[0].numpy())


class Pseudolikelihood:
    """The mean log-pseudolikelihood per node, as a differentiable function of the vector of base parameters."""

    def __init__(self, problem: Problem) -> None:
        contacts = problem.contacts
        self.is_not_immune = torch.from_numpy(~problem.evidence.immune).double()
        self.adjacency_by_step = {}
        for step in np.unique(contacts.step).tolist():
            is_in_step = contacts.step == step
            weights = contacts.weight[is_in_step] / contacts.typical_weight
            endpoints = contacts.source[is_in_step], contacts.target[is_in_step]
            self.adjacency_by_step[step] = sp.coo_array((weights, endpoints), shape=(contacts.nodes,) * 2)
        self.observations = [
            _build_observations(problem, t, is_complete) for t, is_complete in enumerate(_build_snapshot_mask(problem))
        ]
        # The times after the last observation contribute nothing.
        while self.observations and not len(self.observations[-1][0]):
            self.observations.pop()

    def __call__(self, parameters: Tensor) -> Tensor:
        probabilities = -torch.expm1(-parameters)
        rates = Rates(parameters[INFECTION_RATE], parameters[BACKGROUND_RATE])
        unit_probability = -torch.expm1(-scale_pressure(rates, 1.0))
        mean_field_rates = rates._replace(contact=1.0)  # The mean-field pressure is a hazard already.
        infected = self.is_not_immune * probabilities[SOURCE_FRACTION]
        susceptible = self.is_not_immune - infected
        log_likelihood = parameters.sum() * 0  # Has a gradient even if nothing is observed.
        for t, (nodes, state_likelihoods) in enumerate(self.observations):
            if t > 0:
                pressure = self._compute_pressure(unit_probability, infected, t - 1)
                log_escape = -compute_total_hazard(mean_field_rates, pressure)
                infected = (infected - susceptible * torch.expm1(log_escape)) * (1 - probabilities[RECOVERY_RATE])
                susceptible = susceptible * log_escape.exp()
            if len(nodes):
                prior_susceptible = susceptible[nodes]
                prior_infected = infected[nodes]
                prior_recovered = (1 - prior_susceptible - prior_infected).clamp(min=0)
                prior = torch.stack([prior_susceptible, prior_infected, prior_recovered]) + _MIN_PROBABILITY
                joint = prior * state_likelihoods
                observation_probability = joint.sum(0)
                log_likelihood = log_likelihood + observation_probability.log().sum()
                susceptible = susceptible.index_put((nodes,), joint[0] / observation_probability)
                infected = infected.index_put((nodes,), joint[1] / observation_probability)
        return log_likelihood / len(self.is_not_immune)

    def _compute_pressure(self, unit_probability: Tensor, infected: Tensor, step: int) -> Any:
        """Return each node's contact hazard, -sum(weight * log(1 - unit_probability * infected)) over its contacts.

        Args:
            unit_probability: The probability of infection per step by one infectious contact of weight 1.
            infected: The probability that each node is infectious.
            step: Selects the timed edges.
        """
        unit_hazard = -torch.log1p(-unit_probability * infected.clamp(0, 1))
        return sum(
            _SparseProduct.apply(self.adjacency_by_step[key], unit_hazard)
            for key in (ALWAYS, step)
            if key in self.adjacency_by_step
        )


def _build_snapshot_mask(problem: Problem) -> np.ndarray:
    """Return, for each time in 0..end, whether the state of every node is known."""
    return np.isin(np.arange(problem.end + 1), problem.evidence.bounds.find_fully_observed_times(problem.end))


def _build_observations(problem: Problem, t: int, is_complete: bool) -> tuple[Tensor, Tensor]:
    """Return the nodes that are observed at time `t`, and their (state, node) likelihoods under S, I and R.

    If `is_complete`, those are all nodes that are not immune.
    """
    infection_min, infection_max, recovery_min, recovery_max = problem.evidence.bounds.flatten()
    tests = problem.evidence.tests
    log_ratio = np.bincount(tests.node[tests.time == t], tests.log_ratio[tests.time == t], len(infection_min))
    # An observation at `t` gives a lower bound of `t + 1` or an upper bound of `t`.
    has_bound = (
        (infection_min == t + 1)
        | (infection_max == t)
        | (recovery_max == t)
        | ((recovery_min == t + 1) & (infection_max <= t))
    )
    nodes = np.flatnonzero((is_complete | has_bound | (log_ratio != 0)) & ~problem.evidence.immune)
    infected_likelihood = ((infection_min <= t) & (recovery_max > t)) * np.exp(log_ratio.clip(-50, 50))
    state_likelihoods = np.stack([infection_max > t, infected_likelihood, recovery_min <= t])
    return torch.from_numpy(nodes), torch.from_numpy(state_likelihoods[:, nodes])


@torch.inference_mode(False)  # `Trainer.predict` runs in inference mode.
@torch.enable_grad()
def estimate_parameters(problem: Problem) -> np.ndarray:
    """Return the vector of base parameters, with the given values and estimates of the others.

    L-BFGS maximizes the pseudolikelihood times the default priors, over the logarithms of the unknown hazards.
    """
    population_size = int((~problem.evidence.immune).sum())
    parameters = encode_parameters(problem.given, problem.contacts.typical_weight, population_size)
    is_unknown = np.isnan(parameters)
    if not is_unknown.any():
        return parameters
    pseudolikelihood = Pseudolikelihood(problem)
    min_log_hazard = math.log(1e4 * MIN_HAZARD)
    max_log_hazard = math.log(MAX_HAZARD / 2)
    prior_counts, prior_exposures = (
        torch.tensor([parameter.block.prior[1:] for parameter in BASE_PARAMETERS]).double().T
    )

    def build_parameters(log_hazards: Tensor) -> Tensor:
        hazards = log_hazards.clamp(min_log_hazard, max_log_hazard).exp()
        return torch.from_numpy(parameters).masked_scatter(torch.from_numpy(is_unknown), hazards)

    def compute_loss(log_hazards: Tensor) -> Tensor:
        # The priors, as densities of the log-hazards, keep the maximum finite when the evidence only bounds a rate.
        hazards = build_parameters(log_hazards)
        log_prior = log_hazards @ prior_counts[is_unknown] - hazards @ prior_exposures
        negative_log_likelihood = -pseudolikelihood(hazards)
        range_penalty = (log_hazards - log_hazards.clamp(min_log_hazard, max_log_hazard)).square().sum()
        return negative_log_likelihood - (log_prior - range_penalty) / max(population_size, 1)

    default_values = [parameter.block.initial_value for parameter in BASE_PARAMETERS]
    initial_grid = np.array([default_values] * len(_INITIAL_INFECTION_HAZARDS))
    initial_grid[:, INFECTION_RATE] = _INITIAL_INFECTION_HAZARDS
    initial_grid[:, RECOVERY_RATE] = 1 / problem.end
    initial_grid[:, SOURCE_FRACTION] = _INITIAL_SOURCE_HAZARD
    candidates = torch.from_numpy(np.log(initial_grid)[:, is_unknown])
    log_hazards = min(candidates, key=lambda candidate: compute_loss(candidate).item()).clone()
    optimizer = torch.optim.LBFGS(
        [log_hazards.requires_grad_()],
        max_iter=40,
        tolerance_grad=1e-6,
        tolerance_change=1e-8,
        line_search_fn="strong_wolfe",
    )

    def compute_loss_and_gradient() -> Tensor:
        optimizer.zero_grad()
        loss = compute_loss(log_hazards)
        loss.backward()
        return loss

    optimizer.step(compute_loss_and_gradient)
    return build_parameters(log_hazards.detach()).numpy()
