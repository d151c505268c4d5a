"""Forward simulation of posterior draws beyond the study period, until its cases have stopped infecting others."""

import math
from dataclasses import replace

import numpy as np

from hermes_pl.backends.compiler.rng import generate_keys
from hermes_pl.data import ALWAYS, MAX_STEPS, Problem
from hermes_pl.data.model_data import ModelData
from hermes_pl.mcmc.posterior import Draws
from hermes_pl.model.build import build_simulation_data
from hermes_pl.model.parameters import INFECTION_RATE, list_parameters
from hermes_pl.model.simulation import sample_infectivity, simulate_forward
from hermes_pl.model.state import is_heterogeneous
from hermes_pl.results.periods import compute_period_survival

TRUNCATION_PROBABILITY = 0.01
"""The probability at the horizon that a case is still infectious, or in an SI model that its contact is uninfected."""

MAX_CONTACT_REPEATS = 4  # With timed contacts, the horizon is at most this many study periods, to bound their memory.
MAX_NODE_STEPS = 100_000_000  # Limits the horizon on large graphs, but never to less than one study period.


class Continuation:
    """The full graph of a closed population over an extended period, in which the trend keeps its last value.

    Args:
        problem: The problem that was solved.
        data: Its model data, to which the draws refer.
        parameters: The (draw, parameter) values from which the horizon is chosen.

    Attributes:
        data: The model data of the full graph and the extended period.
        indices: The index in `self.data` of each node of the original `data`, except the sink.
    """

    def __init__(self, problem: Problem, data: ModelData, parameters: np.ndarray) -> None:
        self._original_data = data
        end = min(problem.end + _choose_horizon(problem, data, parameters), MAX_STEPS)
        contacts = problem.contacts
        if problem.disease.repeats_contacts:
            contacts = contacts.repeat_until(problem.end, end)
        # A trend basis built for the extended period would not match the draws, so the original one is padded below.
        disease = replace(problem.disease, trend=False, changes=())
        extended_problem = replace(problem, contacts=contacts, end=end, disease=disease)
        self.data = build_simulation_data(extended_problem, heterogeneous=is_heterogeneous(data))
        if is_heterogeneous(data):
            spec = data.transmission
            basis = np.pad(spec.basis, ((0, 0), (0, end - problem.end)), mode="edge")
            extended_spec = self.data.transmission._replace(basis=basis, trend_offset=spec.trend_offset)
            self.data = self.data._replace(transmission=extended_spec)
        self.indices = np.searchsorted(self.data.node_indices, data.node_indices)
        # Contact rates are per unit of weight, and repeating the contacts can change that unit.
        unit_ratio = extended_problem.weight_unit / problem.weight_unit
        self._parameter_scales = np.array([parameter.get_unit(unit_ratio) for parameter in list_parameters(problem)])

    def continue_draws(self, draws: Draws, seed: int) -> Draws:
        """Return `draws` over the nodes of `self.data`, simulated forward from the original end to `self.data.end`."""
        draw_count = len(draws.parameters)
        parameters = draws.parameters * self._parameter_scales
        history = draws.history.never((draw_count, self.data.size), self.data.end)
        for times, original_times in zip(history, draws.history, strict=True):
            times[:, self.indices] = original_times[:, :-1]
        infectivity = sample_infectivity(self.data, parameters, np.random.default_rng(seed))
        if infectivity.size:
            infectivity[:, self.indices] = draws.infectivity[:, :-1]
        keys = generate_keys(draw_count, seed)
        simulate_forward(self.data, history, parameters, infectivity, keys, self._original_data.end)
        return Draws(history, parameters, infectivity)


def _choose_horizon(problem: Problem, data: ModelData, parameters: np.ndarray) -> int:
    """Return the number of steps after `problem.end` in which the study period's cases may still infect others."""
    has_timed_contacts = bool((problem.contacts.step != ALWAYS).any())
    if problem.recovers:
        horizon = int((compute_period_survival(problem, data, parameters).mean(axis=0) > TRUNCATION_PROBABILITY).sum())
    elif has_timed_contacts:
        horizon = MAX_STEPS
    else:
        horizon = math.ceil(-math.log(TRUNCATION_PROBABILITY) / parameters[:, INFECTION_RATE].mean())
    horizon += len(problem.disease.latent)
    max_horizon = max(MAX_NODE_STEPS // problem.contacts.nodes, problem.end)
    return min(horizon, max_horizon, MAX_CONTACT_REPEATS * problem.end if has_timed_contacts else MAX_STEPS)
