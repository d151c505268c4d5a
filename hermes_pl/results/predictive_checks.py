"""Posterior predictive checks that compare the outbreak's counts with simulations from the fitted model."""

from itertools import pairwise
from typing import Any

import numpy as np

from hermes_pl.backends.compiler.rng import generate_keys
from hermes_pl.data import Problem
from hermes_pl.data.model_data import ModelData
from hermes_pl.mcmc.posterior import Draws
from hermes_pl.model.build import build_simulation_data
from hermes_pl.model.progression import INFECTION, RECOVERY
from hermes_pl.model.simulation import sample_infectivity, simulate_forward
from hermes_pl.results.estimates import TAIL_PROBABILITY

MAX_CHECK_TIMES = 4
Z_SCORE_THRESHOLD = 4.0  # Standard deviations between the observed and simulated counts above which a check can fail.
MIN_STANDARD_DEVIATION = 0.5  # In nodes. Counts are integers, so their sample standard deviation can be 0.
MIN_SIMULATIONS = 16
MAX_SIMULATIONS = 200
SIMULATION_BUDGET = 1e7  # Total cost of the simulations, in directed edges plus node-steps.


def run_predictive_checks(
    problem: Problem, data: ModelData, draws: Draws, last_observation_time: int
) -> list[dict[str, Any]]:
    """Check the cumulative numbers of infections and recoveries at up to `MAX_CHECK_TIMES` observation times.

    Each count is simulated forward from the posterior draws' state at the previous check time. Where a snapshot is
    incomplete, the draws also supply the observed count. A check fails if the simulated counts are all above or all
    below the observed ones, and the mean difference exceeds `Z_SCORE_THRESHOLD` standard deviations.

    A count is skipped if there is no evidence on it, or if only one value was possible. Open populations are not
    checked.

    Returns:
        One dict per check, with its "step", the name of the "count", the "observed" value, the simulations' 90%
        interval as "low" and "high", and whether the model "fits".
    """
    if problem.disease.is_open:
        return []
    check_times = np.unique([*data.bounds.find_fully_observed_times(data.end), last_observation_time])
    # A model that conditions on the first case does not predict its time, so simulations start after it.
    start = int(draws.history.infection.min(axis=1).max()) if problem.disease.conditions_on_first_case else 0
    check_times = check_times[check_times > start]
    check_times = check_times[
        np.unique(np.linspace(len(check_times) - 1, 0, min(MAX_CHECK_TIMES, len(check_times))).round().astype(int))
    ]
    simulation_data = build_simulation_data(problem, with_incoming=False)
    cost_per_simulation = len(simulation_data.outgoing.neighbor) + simulation_data.size * problem.end
    simulation_count = int(np.clip(SIMULATION_BUDGET // cost_per_simulation, MIN_SIMULATIONS, MAX_SIMULATIONS))
    draw_indices = np.linspace(0, len(draws.parameters) - 1, simulation_count).astype(int)
    checks = []
    count_names = {INFECTION: "ever infected"} | ({RECOVERY: "recovered"} if _has_recovery_evidence(problem) else {})
    parameters = draws.parameters[draw_indices]
    rng = np.random.default_rng(0)
    sampled = draws.history.take(draw_indices)
    node_columns = np.searchsorted(simulation_data.node_indices, data.node_indices)
    simulated = sampled.map(lambda times: np.empty((simulation_count, simulation_data.size), times.dtype))
    for previous_time, time in pairwise([start, *check_times.tolist()]):
        for simulated_times, sampled_times in zip(simulated, sampled, strict=True):
            simulated_times.fill(problem.end + 1)
            simulated_times[:, node_columns] = sampled_times[:, :-1]
        infectivity = sample_infectivity(simulation_data, parameters, rng)
        simulate_forward(
            simulation_data,
            simulated,
            parameters,
            infectivity,
            generate_keys(simulation_count, time),
            previous_time,
            time,
        )
        for event, name in count_names.items():
            if _is_count_saturated(draws.history[event], previous_time, data):
                continue
            observed_counts, simulated_counts = (
                (history[event] <= time).sum(axis=1, dtype=np.int32) for history in (sampled, simulated)
            )
            differences = simulated_counts - observed_counts
            is_one_sided = differences.min() > 0 or differences.max() < 0
            tolerance = Z_SCORE_THRESHOLD * max(differences.std(), MIN_STANDARD_DEVIATION)
            fails = is_one_sided and abs(differences.mean()) > tolerance
            low, high = np.quantile(simulated_counts, [TAIL_PROBABILITY, 1 - TAIL_PROBABILITY]).tolist()
            checks.append(
                {
                    "step": time,
                    "count": name,
                    "observed": float(observed_counts.mean()),
                    "low": low,
                    "high": high,
                    "fits": not fails,
                }
            )
    return checks


def _has_recovery_evidence(problem: Problem) -> bool:
    """Return whether the model has recovery, and a test or an event time bound constrains some recovery time."""
    earliest, latest = problem.evidence.bounds
    infectious_start_min = earliest.infectious_from
    recovery_min = earliest.recovery
    recovery_max = latest.recovery
    has_tests = len(problem.evidence.tests.time) > 0
    return problem.recovers and bool(
        has_tests or (recovery_max <= problem.end).any() or (recovery_min > infectious_start_min.clip(1)).any()
    )


def _is_count_saturated(event_times: np.ndarray, step: int, data: ModelData) -> bool:
    """Return whether every non-immune node has had the event by `step` in all (draw, node) `event_times`."""
    return not data.known_susceptible_count and bool((event_times[:, :-1] <= step).all())
