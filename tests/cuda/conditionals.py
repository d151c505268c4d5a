"""Checks of the CUDA sweep's full conditionals against enumeration, one node at a time.

The comparison is exact given each chain's state, so it has no Monte Carlo error.
"""

import inspect

import numpy as np
from enumeration import build_tiny_problem, build_weights_by_step, initialize_from_posterior, sample_log_weights

from hermes_pl.backends.compiler.cuda.arrays import copy_to_device, copy_to_host
from hermes_pl.backends.compiler.cuda.graphs import Graph
from hermes_pl.backends.compiler.lanes import FIXED_POINT_SCALE
from hermes_pl.backends.compiler.rng import generate_keys
from hermes_pl.backends.compiler.simd import SIMD_WIDTH
from hermes_pl.backends.cuda import coloring, sizes
from hermes_pl.data import History
from hermes_pl.mcmc.chains.chains import Recording
from hermes_pl.mcmc.chains.marginals import MarginalOffsets
from hermes_pl.mcmc.updates import neighbors
from hermes_pl.mcmc.updates.sweep import Sweep
from hermes_pl.model.state import has_censored_time

# Replacements in the kernel's source. Each removes one of the terms for a hub with a sampled infector.
MUTATIONS = [
    ("-hazard * workspace.hub_infectors.within_step_time", "0 * workspace.hub_infectors.within_step_time"),
    ("workspace.hub_infectors.infector[hub_index] == node", "False"),
]


def compute_cause_density(problem, histories, hub, infector, within_step_time):
    """Return the joint density of the hub's infector (-1 for the background) and within-step time, by history."""
    infection_hazard, background_hazard = -np.log1p(
        -np.array([problem.given["infection_rate"], problem.given["background_rate"]])
    )
    step = histories.infection[0, hub] - 1
    if not 0 <= step < problem.end:
        return 1
    is_infectious = histories.states(problem.end)[:, :, step] == 1
    hazards = infection_hazard * is_infectious * build_weights_by_step(problem.contacts, problem.end)[step, :, hub]
    hazards = np.column_stack([hazards, np.full(len(hazards), background_hazard)])
    total_hazard = hazards.sum(axis=1).clip(1e-300)
    return hazards[:, infector] * np.exp(-total_hazard * within_step_time) / -np.expm1(-total_hazard)


def enumerate_conditional(problem, exact, chain_times, node, hub_causes):
    """Return the (event, time) probabilities of `node`, given the other nodes' times and the other hubs' infectors.

    Args:
        problem: The problem.
        exact: Its `ExactPosterior`.
        chain_times: One chain's event times, of shape (event, node).
        node: The node's index in the problem.
        hub_causes: A tuple (hub, infector, within-step time) for each hub.
    """
    all_times = np.array(exact.histories)
    is_consistent = np.delete(all_times == chain_times[:, None], node, axis=2).all(axis=(0, 2))
    histories = History(*all_times[:, is_consistent])
    weights = exact.weights[is_consistent]
    for hub, infector, within_step_time in hub_causes:
        weights = weights * (
            1 if hub == node else compute_cause_density(problem, histories, hub, infector, within_step_time)
        )
    return np.array([np.bincount(times[:, node], weights, problem.end + 2) for times in histories]) / weights.sum()


def compute_max_error(problem, max_non_hub_degree, has_time_weights=False):
    """Return the largest absolute error of any node's conditional probabilities, summed over one batch of chains."""
    coloring.MAX_NON_HUB_DEGREE = max_non_hub_degree
    exact, schedule, initial_history = initialize_from_posterior(
        problem, [], SIMD_WIDTH, "cuda", sample_log_weights(problem, 0) if has_time_weights else None
    )
    chains = schedule.chains
    data = schedule.chains.data
    initial_state = schedule.chains.state
    all_node_times = np.full((2, SIMD_WIDTH, problem.contacts.nodes), problem.end + 1)
    all_node_times[..., data.node_indices] = np.array(initial_history)[..., :-1]
    hubs = coloring.find_hubs(data)
    problem_indices = np.append(data.node_indices, -1)
    builder = chains.backend.launch_builder
    chains.recording = Recording(accumulates=True)
    keys = generate_keys(SIMD_WIDTH, 0).reshape(1, 1, SIMD_WIDTH)
    errors = []
    for node in (node for node in range(data.sink) if has_censored_time(node, data)):
        chains.state = initial_state
        # Color only this node. The first launch samples the hubs' infectors, and the next one updates the node.
        color = np.array([node], np.int32)
        builder._hub_colors = [(None, copy_to_device(sizes.build_thread_groups(data, color)))] if node in hubs else []
        builder._other_colors = [] if node in hubs else [copy_to_device(color)]
        launches = builder.build_update(Sweep().build_phases(chains))[: 1 + bool(len(hubs))]
        chains.backend.run([(Graph(launches), 1)], range(1), keys)
        _, (infectors,), (within_step_times,) = copy_to_host(builder.hub_infectors)
        hub_causes = [
            zip(problem_indices[hubs], problem_indices[infectors[:, chain]], within_step_times[:, chain], strict=True)
            for chain in range(SIMD_WIDTH)
        ]
        expected = sum(
            enumerate_conditional(problem, exact, all_node_times[:, chain], problem_indices[node], hub_causes[chain])
            for chain in range(SIMD_WIDTH)
        )
        sums = chains.take_marginal_sums() / FIXED_POINT_SCALE
        for event in range(2):
            low, high = (int(bound[node]) for bound in (side[event] for side in data.bounds))
            offset = int(MarginalOffsets.from_bounds(data.bounds).times[event][node])
            if low < high:
                errors.append(np.abs(sums[offset + low : offset + high + 1] - expected[event, low : high + 1]).max())
    return float(np.nan_to_num(errors, nan=np.inf).max())


def measure_conditional_errors():
    """Return the largest error of the conditionals in each of five problems."""
    cases = {
        "no hubs": (build_tiny_problem(1, True, 0.05), 100),
        "some hubs, no background": (build_tiny_problem(0), 1),
        "all hubs": (build_tiny_problem(3, True, 0.05), 0),
        "some hubs, time weights": (build_tiny_problem(0, False, 0.05), 1, True),
        "all hubs, undirected": (build_tiny_problem(2, False, 0.05), 0),
    }
    return {name: compute_max_error(*case) for name, case in cases.items()}


def measure_mutant_errors():
    """Return the errors under each of `MUTATIONS`. This needs the simulator, which runs Python bytecode."""
    function = neighbors._add_homogeneous_log_ratios
    results = []
    source = inspect.getsource(function)
    original_code = function.__code__
    for old, new in MUTATIONS:
        assert source.count(old) == 1
        namespace = vars(neighbors) | {"device_function": lambda function: function}
        exec(source.replace(old, new), namespace)
        function.__code__ = namespace[function.__name__].__code__
        results.append(measure_conditional_errors())
    function.__code__ = original_code
    return results
