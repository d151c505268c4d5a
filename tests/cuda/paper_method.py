"""Checks of the paper's Algorithm 1 on CUDA, against exact enumeration and against the CPU back end's draws."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
from enumeration import (
    ExactPosterior,
    build_tiny_problem,
    compute_max_state_z_score,
    initialize_schedule,
    relax_source_bounds,
)
from numba import config

import hermes_pl
from hermes_pl.backends.compiler.cuda.arrays import copy_to_host, overwrite_device_arrays
from hermes_pl.backends.compiler.lanes import to_chains
from hermes_pl.backends.compiler.rng import generate_keys
from hermes_pl.backends.cuda import sizes
from hermes_pl.backends.cuda.backend import CudaBackend
from hermes_pl.io import read
from hermes_pl.mcmc import initialization
from hermes_pl.mcmc.chains.target import Target
from hermes_pl.mcmc.initialization import initialize_chains
from hermes_pl.mcmc.plan import RunPlan
from hermes_pl.mcmc.sampler import Sampler
from hermes_pl.mcmc.updates.acceptance import LOG_PROPOSAL, LOG_TARGET
from hermes_pl.mcmc.updates.prefetching import PrefetchedWholeHistory, sample_histories_on_device
from hermes_pl.model.density import build_state
from hermes_pl.options import InputOptions, SamplingOptions
from hermes_pl.proposal.autoregressive import BASIS_SIZE, Proposal

# The simulator interprets the kernels in Python, so its runs are smaller.
NODE_COUNT = 12 if config.ENABLE_CUDASIM else 300
CHAIN_COUNT = 128 if config.ENABLE_CUDASIM else 4096
ITERATION_COUNT = 16 if config.ENABLE_CUDASIM else 150


def build_targets():
    """Return an outbreak with two segments, and a directed, weighted and timed one with tests and an import."""
    case = hermes_pl.simulate(family="scale-free", nodes=NODE_COUNT, end=6, sources=2, infection_rate=0.3)
    options = InputOptions(**case.keywords, infection_rate=0.3, recovery_rate=0.1)
    problems = (
        read(case.edges, case.snapshots, options).problem,
        build_tiny_problem(3, is_irregular=True, background=0.3),
    )
    return [Target.from_problem(problem, "paper") for problem in problems]


def draw_coefficients(data):
    return np.random.default_rng(0).normal(0, 0.5, (data.size, 2, BASIS_SIZE)).astype(np.float32)


def compare_proposals():
    """Return, for each target, which outputs of a prefetch equal the CPU's. Batch 0 is scored, and batch 1 sampled."""
    results = []
    for target in build_targets():
        proposal = Proposal(target.data, target.mask, draw_coefficients(target.data))
        cpu_chains, gpu_chains = (
            initialize_chains(target, None, generate_keys(16, 0), device, has_sweeps=False)
            for device in ("cpu", "cuda")
        )
        update = PrefetchedWholeHistory(proposal.tables.coefficients, 1)
        update.bind_phases(gpu_chains)
        update.prefetch_proposals(gpu_chains)
        keys = cpu_chains.random(update.name).keys()
        drawn_times, log_densities = map(
            copy_to_host, (update.proposal_backend.device_state.times, update.proposal_arguments.log_densities)
        )
        histories = cpu_chains.history, proposal.sample_with_log_prob(keys)[0]
        log_targets = [
            cpu_chains.compute_segment_log_probs(history, proposal.segment_boundaries.tolist()) for history in histories
        ]
        log_proposals = [proposal.compute_log_prob(history) for history in histories]
        results.append(
            {
                "histories": np.array_equal([to_chains(times, 32) for times in drawn_times], np.hstack(histories)),
                "log P": np.allclose(log_densities[..., LOG_TARGET], log_targets, rtol=1e-5),
                "log Q": np.allclose(log_densities[..., LOG_PROPOSAL], log_proposals, rtol=1e-5),
                "are distinct": len(np.unique(np.hstack(histories[1]), axis=0)) > 1,
            }
        )
    return results


def compare_initial_histories():
    """Return whether the default method's chains start as on the CPU, and the launches of the proposal kernel."""
    target = Target.from_problem(relax_source_bounds(build_tiny_problem(1, is_irregular=True, background=0.1)))
    coefficients = draw_coefficients(target.data)
    with (
        patch.object(sizes, "MIN_INITIAL_PROPOSALS", 20),
        patch.object(initialization, "sample_histories_on_device", wraps=sample_histories_on_device) as draw_histories,
    ):
        histories = [
            initialize_chains(target, coefficients, generate_keys(20, 0), device).history for device in ("cpu", "cuda")
        ]
    return np.array_equal(*histories), draw_histories.call_count


def measure_posterior_errors():
    """Return the largest error against enumeration of Eq. 6's posterior, in standard errors.

    The second error is that of a sampler whose acceptance ratio omits log P, so that it does not sample P.
    """
    problem = build_tiny_problem(0)
    source_count = problem.given["sources"]
    # With 2 expected sources among 4 nodes, the prior on the source set is uniform.
    uniform_source_problem = replace(problem, given=problem.given | {"sources": 2})
    exact = ExactPosterior.from_problem(
        uniform_source_problem, lambda histories: np.exp(-abs((histories.infection == 0).sum(axis=1) - source_count))
    )
    draw_proposals = PrefetchedWholeHistory.prefetch_proposals

    def draw_without_log_targets(update, chains):
        draw_proposals(update, chains)
        log_densities = copy_to_host(update.proposal_arguments.log_densities)
        log_densities[..., LOG_TARGET] = 0
        overwrite_device_arrays(update.proposal_arguments.log_densities, log_densities)

    errors = []
    for implementation in (draw_proposals, draw_without_log_targets):
        schedule = initialize_schedule(
            problem, [PrefetchedWholeHistory(None, ITERATION_COUNT)], CHAIN_COUNT, "paper", "cuda"
        )
        with patch.object(PrefetchedWholeHistory, "prefetch_proposals", implementation):
            schedule.advance(ITERATION_COUNT)
        errors.append(float(compute_max_state_z_score(exact, schedule.chains.data, schedule.chains.history)))
    return errors


def compare_runs():
    """Return, for each target and memory limit, which outputs of a run of 20 chains equal the CPU's."""
    options = SamplingOptions(method="paper", chains=20, steps=5, moving_average=0.7)
    results = []
    for target in build_targets():
        arguments = target, draw_coefficients(target.data), options, RunPlan.from_data(target.data, options)
        expected = Sampler(*arguments, "cpu").run()
        two_iteration_bytes = sizes.estimate_proposal_bytes(target.data, 6) / sizes.PREFETCH_MEMORY_FRACTION
        for available_bytes, prefetch_length in ((np.inf, 5), (two_iteration_bytes, 2)):
            with patch.object(CudaBackend, "get_available_bytes", return_value=available_bytes):
                sampler = Sampler(*arguments, "cuda")
                actual = sampler.run()
            acceptances = [posterior.moves["whole_history", "acceptance"] for posterior in (actual, expected)]
            traces = [posterior.traces.quantities["log_probability"] for posterior in (actual, expected)]
            expected_pressure = build_state(target.data, *sampler.chains.draws).pressure
            results.append(
                {
                    "prefetch length": sampler.schedule.updates[0].prefetch_length == prefetch_length,
                    "draws": np.array_equal(actual.draws.history, expected.draws.history),
                    "moving average": np.allclose(actual.sums, expected.sums, rtol=1e-5, atol=1e-6 * actual.sums[-1]),
                    "acceptance": np.allclose(*acceptances, atol=1e-4) and bool(acceptances[1][:, 1].min() > 0),
                    "trace": np.allclose(*traces, rtol=1e-5),
                    "pressure": np.array_equal(sampler.chains.state.pressure, expected_pressure),
                }
            )
    return results
