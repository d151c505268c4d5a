"""Checks of the CUDA kernels against exact enumeration and against the CPU back end's draws."""

from dataclasses import replace

import disease_enumeration
import numpy as np
from background_enumeration import compute_z_score_after_shifts, sample_exact_chains
from disease_enumeration import END, NODE_COUNT, build_tiny_disease_problem, compute_exact_states
from enumeration import (
    ExactPosterior,
    apply_repeatedly,
    build_schedule,
    build_tiny_problem,
    compute_probability,
    drop_given,
    initialize_from_posterior,
    initialize_schedule,
    relax_source_bounds,
    restrict_histories,
    set_interval,
)
from numba import config

from hermes_pl.backends.compiler.rng import generate_keys
from hermes_pl.backends.cuda import coloring
from hermes_pl.data import EventTimeBounds
from hermes_pl.data.disease import Disease
from hermes_pl.mcmc.chains.target import Target
from hermes_pl.mcmc.chains.trace import TraceBuffer
from hermes_pl.mcmc.initialization import initialize_chains
from hermes_pl.mcmc.updates.background_shift import BackgroundShift
from hermes_pl.mcmc.updates.forecast import Forecast
from hermes_pl.mcmc.updates.parameters import ParameterUpdate
from hermes_pl.mcmc.updates.source_swap import SourceSwap
from hermes_pl.mcmc.updates.sweep import Sweep
from hermes_pl.mcmc.updates.whole_history import WholeHistory
from hermes_pl.model.density import build_state
from hermes_pl.model.statistics import LOG_PROBABILITY
from hermes_pl.results.estimates import compute_state_probabilities

# The simulator interprets the kernels in Python, so its runs are smaller.
CHAIN_COUNT = 48 if config.ENABLE_CUDASIM else 1024
ITERATION_COUNT = 12 if config.ENABLE_CUDASIM else 16
DRAW_COUNT = 192 if config.ENABLE_CUDASIM else 4096  # Chains of the checks that use only each chain's last draw.
SHORT_SHIFT_RUN = (48, 4) if config.ENABLE_CUDASIM else (1024, 16)  # The chain count and the shift count.
LONG_SHIFT_RUN = (48, 4) if config.ENABLE_CUDASIM else (4096, 40)


def build_heterogeneous_problem(seed, **keywords):
    """Return a tiny problem with heterogeneous transmission, with its groups expanded to edges."""
    problem = build_tiny_disease_problem(seed, **keywords)
    return replace(problem, contacts=problem.contacts.expand_groups_to_edges(3))


def compute_marginal_errors(chains, problem, references):
    """Return the largest error of the accumulated marginals against each of `references`.

    The unit is the standard error of 4 independent draws per chain.
    """
    actual = compute_state_probabilities(chains.data, chains.take_marginal_sums(), problem.evidence.immune)
    return [float(np.abs(actual - expected).max() / np.sqrt(0.25 / (4 * CHAIN_COUNT))) for expected in references]


def compute_changed_fraction(chains, initial_history):
    """Return the fraction of chains with an infection time that differs from `initial_history`."""
    return float((chains.history.infection != initial_history.infection).any(axis=1).mean())


def has_consistent_pressure(chains):
    return np.allclose(chains.state.pressure, build_state(chains.data, *chains.draws).pressure, rtol=1e-5, atol=0)


def measure_sweep_errors():
    """Return the errors of sweeps and source swaps that start at exact draws, under homogeneous transmission."""
    results = {}
    for name, problem, max_non_hub_degree in (
        ("no hubs", build_tiny_problem(1, True, 0.05), 100),
        ("some hubs, no background", build_tiny_problem(0), 1),
        ("all hubs", build_tiny_problem(3, True, 0.05), 0),
    ):
        coloring.MAX_NON_HUB_DEGREE = max_non_hub_degree
        exact, schedule, initial_history = initialize_from_posterior(
            problem, [Sweep(), SourceSwap()], CHAIN_COUNT, "cuda"
        )
        schedule.advance(ITERATION_COUNT, accumulates=True)
        chains = schedule.chains
        (error,) = compute_marginal_errors(chains, problem, [exact.states(problem.end)])
        results[name] = {
            "error": error,
            "changed_fraction": compute_changed_fraction(chains, initial_history),
            "has_consistent_pressure": has_consistent_pressure(chains),
        }
    return results


def measure_duration_table_errors():
    """Return the errors of sweeps with non-geometric durations, against the true posterior and one of wrong rates."""
    homogeneous = build_tiny_problem(0, False, 0.1)
    coloring.MAX_NON_HUB_DEGREE = 1
    evidence = replace(build_tiny_disease_problem(0).evidence, tests=homogeneous.evidence.tests)
    given = homogeneous.given | {"recovery_rate": 0.4, "period_shape": 2.5}
    problems = {"shape": replace(homogeneous, evidence=evidence, given=given, disease=Disease(period_shape=True))}
    problems["latent"] = build_heterogeneous_problem(0, latent=True)
    if config.ENABLE_CUDASIM:  # The other back ends would have to compile one more model variant.
        problems["heterogeneous"] = build_heterogeneous_problem(1)
    results = {}
    for name, problem in problems.items():
        chains = disease_enumeration.initialize_from_posterior(problem, CHAIN_COUNT, "cuda")
        initial_history = chains.history
        build_schedule(chains, [Sweep()]).advance(ITERATION_COUNT, accumulates=True)
        wrong_rates = {name: 0.01 for name in problem.given if name.startswith("infection_rate")}
        references = map(compute_exact_states, (problem, replace(problem, given=problem.given | wrong_rates)))
        error, error_with_wrong_rates = compute_marginal_errors(chains, problem, references)
        results[name] = {
            "error": error,
            "error_with_wrong_rates": error_with_wrong_rates,
            "changed_fraction": compute_changed_fraction(chains, initial_history),
        }
    return results


def measure_log_probability_error():
    """Return the largest error of log P in the statistics, with thread groups for some nodes and for all."""
    errors = []
    for problem, max_non_hub_degree in (
        (build_tiny_problem(0, False, 0.05), 1),
        (build_tiny_problem(3, True, 0.05), 0),
    ):
        coloring.MAX_NON_HUB_DEGREE = max_non_hub_degree
        exact, schedule, _ = initialize_from_posterior(problem, [], 16, "cuda")
        histories = exact.histories.take(np.argsort(-exact.weights)[:16])
        chains = schedule.chains
        chains.history = restrict_histories(chains.data, histories)
        schedule.advance(1)
        actual = chains.backend.to_host(chains.backend.statistics)[0, LOG_PROBABILITY]
        errors.append(np.abs(actual - np.log(compute_probability(problem, histories))).max())
    return float(np.max(errors))


def measure_forecast_and_swap_errors():
    """Return the largest z-score of the states after forecasts, and after source swaps, that start at exact draws."""
    swap_problem = build_heterogeneous_problem(0, latent=True)
    results = {}
    bounds = EventTimeBounds.unconstrained(NODE_COUNT, END, True)
    bounds.observe(np.array([0, 1, 3]), 0, np.array([2, 0, 0]))
    evidence = replace(
        swap_problem.evidence, bounds=bounds.tighten(END, True), tests=swap_problem.evidence.tests.none()
    )
    for update, problem in ((Forecast(), replace(swap_problem, evidence=evidence)), (SourceSwap(), swap_problem)):
        chains = disease_enumeration.initialize_from_posterior(problem, DRAW_COUNT, "cuda")
        initial_history = chains.history
        chains.target = replace(chains.target, last_observation_time=1)
        apply_repeatedly(update, chains, 2)
        results[update.name] = {
            "error": float(disease_enumeration.compute_max_state_z_score(problem, chains.history)),
            "changed_fraction": compute_changed_fraction(chains, initial_history),
        }
    return results


def measure_background_shift_errors():
    """Return the largest z-score after background shifts that start at exact draws of the rates and the history."""
    z_scores = {}
    coloring.MAX_NON_HUB_DEGREE = 1
    for name, problem, (chain_count, shift_count) in (
        ("some hubs", build_tiny_problem(0, False, 0.1), LONG_SHIFT_RUN),
        ("some hubs, timed", build_tiny_problem(1, True, 0.1), SHORT_SHIFT_RUN),
        ("latent", build_heterogeneous_problem(0, latent=True), SHORT_SHIFT_RUN),
    ):
        z_scores[name] = float(compute_z_score_after_shifts(problem, chain_count, "cuda", shift_count))
    return z_scores


def compare_ordered_shifts():
    """Return the fraction of chains that equal the CPU's after background shifts, and the fraction that changed.

    Each node gets a separate color, so that both back ends visit the nodes in the same order.
    """
    chain_count, shift_count = SHORT_SHIFT_RUN
    problem = relax_source_bounds(build_tiny_problem(0, False, 0.1, nodes=3, end=3))
    nodes = np.arange(Target.from_problem(problem).data.sink, dtype=np.int32)
    chain_pair = [sample_exact_chains(problem, chain_count, device)[0] for device in ("cpu", "cuda")]
    cpu_chains, gpu_chains = chain_pair
    gpu_chains.backend.launch_builder.coloring = coloring.Coloring(nodes[:0], [], [*nodes[:, None]])
    initial_history = cpu_chains.history
    for chains in chain_pair:
        apply_repeatedly(BackgroundShift(), chains, shift_count)
    is_equal = np.equal(*(np.hstack([*chains.history, chains.parameters]) for chains in chain_pair)).all(axis=1)
    return float(is_equal.mean()), compute_changed_fraction(gpu_chains, initial_history)


def compare_backends(chain_pair, build_updates, iteration_count):
    """Run the same updates on CPU and CUDA chains, and return which of their outputs are equal.

    Args:
        chain_pair: The CPU's chains and the GPU's, in the same state.
        build_updates: Returns new updates. They must not include sweeps, whose node order depends on the back end.
        iteration_count: The number of iterations, which run in two halves.
    """
    cpu_chains, gpu_chains = chain_pair
    initial_history = cpu_chains.history
    traces = []
    for chains in chain_pair:
        traces.append(TraceBuffer(chains.backend, 16, chains.parameters.shape[1], np.arange(2), range(iteration_count)))
        schedule = build_schedule(chains, build_updates())
        read_snapshot = chains.take_snapshot()
        for _ in range(2):
            schedule.advance(iteration_count // 2, traces[-1])
    records = [trace.read_records(iteration_count)[1] for trace in traces]
    return {
        "histories": np.array_equal(*(chains.history for chains in chain_pair)),
        "parameters": np.allclose(*(chains.parameters for chains in chain_pair), rtol=1e-2, atol=1e-4),
        "traces": np.allclose(*records, rtol=1e-2, atol=1e-2) and bool(records[0].any()),
        "snapshot": np.array_equal(read_snapshot().history, initial_history),
        "pressure": bool(gpu_chains.data.transmission) or has_consistent_pressure(gpu_chains),
        "has_changed": compute_changed_fraction(cpu_chains, initial_history) > 0,
    }


def compare_retained_counts():
    """Return the errors of the single-source sums, against enumeration with and without that condition."""
    coloring.MAX_NON_HUB_DEGREE = 100
    problem = relax_source_bounds(build_tiny_problem(1, True, 0.05))
    exact, schedule, _ = initialize_from_posterior(problem, [Sweep()], CHAIN_COUNT, "cuda")
    schedule.source_bounds = 1, 1
    schedule.advance(ITERATION_COUNT, accumulates=True)
    conditioned = ExactPosterior.from_problem(problem, lambda histories: (histories.infection == 0).sum(axis=1) == 1)
    references = [conditioned.states(problem.end), exact.states(problem.end)]
    return compute_marginal_errors(schedule.chains, problem, references)


def compare_updates_with_cpu():
    """Return the result of `compare_backends` for the updates other than sweeps and background shifts."""
    coloring.MAX_NON_HUB_DEGREE = 1
    devices = ("cpu", "cuda")
    homogeneous = drop_given(
        relax_source_bounds(build_tiny_problem(1, True, 0.05)), "infection_rate", "background_rate"
    )
    homogeneous = replace(homogeneous, evidence=replace(homogeneous.evidence, source_weight=np.array([3, 0.2, 1, 0.5])))
    heterogeneous = build_heterogeneous_problem(0, latent=True)
    heterogeneous = replace(
        heterogeneous, disease=replace(heterogeneous.disease, period=(), period_shape=True), given={"sources": 1}
    )

    def build_homogeneous_pair():
        return [initialize_schedule(homogeneous, [], 16, device=device).chains for device in devices]

    def build_heterogeneous_pair():
        problem = build_heterogeneous_problem(0, latent=True)
        return [disease_enumeration.initialize_from_posterior(problem, 16, device) for device in devices]

    def enable_forecast(chain_pair):
        for chains in chain_pair:
            chains.target = replace(chains.target, last_observation_time=1)
        return chain_pair

    unknown_parameter_pair = [
        initialize_chains(Target.from_problem(heterogeneous), None, generate_keys(16, 0), device) for device in devices
    ]
    return {
        "whole histories": compare_backends(
            build_homogeneous_pair(), lambda: [set_interval(1, WholeHistory()), ParameterUpdate()], 4
        ),
        "source swaps": compare_backends(build_homogeneous_pair(), lambda: [ParameterUpdate(), SourceSwap()], 8),
        "forecasts": compare_backends(
            enable_forecast(build_homogeneous_pair()), lambda: [set_interval(1, Forecast()), ParameterUpdate()], 2
        ),
        "heterogeneous forecasts": compare_backends(
            enable_forecast(build_heterogeneous_pair()), lambda: [Forecast()], 4
        ),
        "heterogeneous source swaps": compare_backends(
            build_heterogeneous_pair(), lambda: [set_interval(1, SourceSwap())], 8
        ),
        # Parameter updates need not change an infection time.
        "layers, trend and period": compare_backends(unknown_parameter_pair, lambda: [ParameterUpdate()], 6)
        | {"has_changed": True},
    }
