"""Tests of the CUDA back end. The checks run in subprocesses, as Numba selects its driver or simulator on import."""

import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from filelock import FileLock

import hermes_pl
from hermes_pl.backends.cuda import sizes
from hermes_pl.backends.cuda.coloring import Coloring, find_hubs
from hermes_pl.io import read
from hermes_pl.mcmc.chains.target import Target
from hermes_pl.options import InputOptions

CORRECTNESS_CHECKS = ["conditionals.measure_conditional_errors"] + [
    f"against_enumeration.{name}"
    for name in (
        "measure_log_probability_error",
        "measure_sweep_errors",
        "measure_duration_table_errors",
        "measure_forecast_and_swap_errors",
        "measure_background_shift_errors",
        "compare_ordered_shifts",
        "compare_retained_counts",
        "compare_updates_with_cpu",
    )
]
CORRECTNESS_CHECKS += [
    f"paper_method.{name}"
    for name in ("compare_proposals", "compare_initial_histories", "measure_posterior_errors", "compare_runs")
]
# `inspect_kernels` reports the kernels that the checks before it have compiled.
STUB_RUN_CHECKS = (
    "measure_transfers",
    "count_driver_calls",
    "count_synchronizations",
    "record_cache_releases",
    "check_reproducibility",
    "inspect_kernels",
    "count_third_party_float64_instructions",
)
CHECKS_BY_BACKEND = {
    "simulator": [*CORRECTNESS_CHECKS, "conditionals.measure_mutant_errors"],
    "stub": [*CORRECTNESS_CHECKS, *(f"whole_runs.{name}" for name in STUB_RUN_CHECKS)],
    "gpu": [*CORRECTNESS_CHECKS, "whole_runs.check_reproducibility"],
}
parametrize_backend = pytest.mark.parametrize("backend", CHECKS_BY_BACKEND)
parametrize_transmission = pytest.mark.parametrize("transmission", ["homogeneous", "heterogeneous"])


def _skip_if_unavailable(backend):
    if not find_spec("numba_cuda"):
        pytest.skip("numba-cuda is not installed")
    if backend == "gpu" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    if backend == "stub" and not (sys.platform == "linux" and shutil.which("cc")):
        pytest.skip("the stub driver needs Linux and a C compiler")


@pytest.fixture
def get_check_result(tmp_path_factory):
    """Return a function that gives the result of a check on a back end.

    One subprocess runs all checks of a back end for all of pytest's workers, so that the kernels compile only once.
    """
    cache_directory = tmp_path_factory.getbasetemp()
    cache_directory = cache_directory.parent if "PYTEST_XDIST_WORKER" in os.environ else cache_directory

    def get_result(backend, check_name):
        _skip_if_unavailable(backend)
        path = cache_directory / f"{backend}.json"
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                command = [
                    sys.executable,
                    Path(__file__).with_name("run_checks.py"),
                    backend,
                    *CHECKS_BY_BACKEND[backend],
                ]
                process = subprocess.run(command, capture_output=True, text=True)
                path.write_text(json.dumps([process.returncode, process.stdout, process.stderr]))
        return_code, stdout, stderr = json.loads(path.read_text())
        assert not return_code, stderr
        return {name.split(".")[1]: value for name, value in json.loads(stdout).items()}[check_name]

    return get_result


@parametrize_backend
def test_full_conditionals_match_enumeration(get_check_result, backend):
    assert max(get_check_result(backend, "measure_conditional_errors").values()) < 1e-3


def test_conditional_check_detects_missing_hub_infector_terms(get_check_result):
    for errors in get_check_result("simulator", "measure_mutant_errors"):
        assert errors.pop("no hubs") < 1e-3 and min(errors.values()) > 0.01


@parametrize_backend
def test_log_probability_from_thread_groups_matches_enumeration(get_check_result, backend):
    assert get_check_result(backend, "measure_log_probability_error") < 1e-4


@parametrize_backend
def test_sweeps_and_source_swaps_preserve_the_posterior(get_check_result, backend):
    for name, run in get_check_result(backend, "measure_sweep_errors").items():
        assert run["error"] < 4 and run["changed_fraction"] > 0.5 and run["has_consistent_pressure"], name


@parametrize_backend
def test_sweeps_preserve_the_posterior_with_duration_tables_and_heterogeneous_transmission(get_check_result, backend):
    for name, run in get_check_result(backend, "measure_duration_table_errors").items():
        assert run["error"] < 4 < run["error_with_wrong_rates"] and run["changed_fraction"] > 0.5, name


@parametrize_backend
def test_heterogeneous_forecasts_and_source_swaps_preserve_the_posterior(get_check_result, backend):
    for name, run in get_check_result(backend, "measure_forecast_and_swap_errors").items():
        assert run["error"] < 4.5 and run["changed_fraction"] > 0.01, name


@parametrize_backend
def test_background_shifts_preserve_the_posterior(get_check_result, backend):
    assert max(get_check_result(backend, "measure_background_shift_errors").values()) < 4.5


@parametrize_backend
def test_background_shift_in_cpu_node_order_matches_cpu_draws(get_check_result, backend):
    equal_fraction, changed_fraction = get_check_result(backend, "compare_ordered_shifts")
    assert equal_fraction > 0.995 and changed_fraction > 0.1


@parametrize_backend
def test_exact_source_count_conditions_the_sums(get_check_result, backend):
    error, unconditioned_error = get_check_result(backend, "compare_retained_counts")
    assert error < 4 < unconditioned_error


@parametrize_backend
def test_updates_other_than_sweeps_match_cpu_draws(get_check_result, backend):
    for name, comparisons in get_check_result(backend, "compare_updates_with_cpu").items():
        assert all(comparisons.values()), (name, comparisons)


@parametrize_backend
def test_prefetched_proposals_and_log_densities_equal_the_cpu_values(get_check_result, backend):
    for comparisons in get_check_result(backend, "compare_proposals"):
        assert all(comparisons.values()), comparisons


@parametrize_backend
def test_proposal_kernel_initializes_default_chains_as_the_cpu_does(get_check_result, backend):
    assert get_check_result(backend, "compare_initial_histories") == [True, 1]


@parametrize_backend
def test_algorithm_1_samples_the_enumerated_posterior(get_check_result, backend):
    error, error_with_wrong_ratio = get_check_result(backend, "measure_posterior_errors")
    assert error < 4 < error_with_wrong_ratio


@parametrize_backend
def test_algorithm_1_equals_the_cpu_run_for_any_prefetch_length(get_check_result, backend):
    for comparisons in get_check_result(backend, "compare_runs"):
        assert all(comparisons.values()), comparisons


@parametrize_transmission
@pytest.mark.parametrize("backend", ["stub", "gpu"])
def test_seed_determines_the_result(get_check_result, backend, transmission):
    is_equal_with_same_seed, is_equal_with_different_seed = get_check_result(backend, "check_reproducibility")[
        transmission
    ]
    assert is_equal_with_same_seed and not is_equal_with_different_seed


def test_every_kernel_is_linked_and_launched_and_the_sweep_has_no_float64(get_check_result):
    kernels = get_check_result("stub", "inspect_kernels")
    assert all(kernels.values()) and len(kernels["resample_node run_nodes"]) == 2

    def get_float64_arithmetic(name):
        instructions = {
            instruction.split(".")[0] for variant in kernels[name] for instruction in variant["float64_instructions"]
        }
        return instructions - {"ld", "st", "cvt", "selp", "mov"}

    for executor in ("run_nodes", "run_groups"):
        assert not get_float64_arithmetic(f"resample_node {executor}")
        assert not get_float64_arithmetic(f"_refresh_node {executor}")
        assert get_float64_arithmetic(f"_add_statistics {executor}") == {"add"}
    assert get_float64_arithmetic("_shift_node run_nodes") == {"add"}


def test_largest_thread_block_fits_the_register_limit(get_check_result):
    kernels = get_check_result("stub", "inspect_kernels")
    max_register_count = max(variant["register_count"] for variants in kernels.values() for variant in variants)
    max_block_size = max(sizes.BLOCK_HEIGHT * sizes.BLOCK_WIDTH, sizes.GROUP_BLOCK_HEIGHT * sizes.GROUP_BLOCK_WIDTH)
    assert 64 < max_register_count <= 2**16 // max_block_size


def test_third_party_kernels_keep_float64_instructions(get_check_result):
    assert get_check_result("stub", "count_third_party_float64_instructions") > 0


def test_host_synchronizes_periodically_during_a_long_run(get_check_result):
    assert get_check_result("stub", "count_synchronizations") == 3


def test_torch_cache_is_released_after_the_network_and_before_numba_allocates(get_check_result):
    assert get_check_result("stub", "record_cache_releases")[-2:] == [["network", 0], ["release", 0]]


@parametrize_transmission
def test_driver_calls_per_iteration_and_background_shift_are_bounded(get_check_result, transmission):
    iteration, shift = map(
        get_check_result("stub", "count_driver_calls")[transmission].get, ("CudaBackend", "BackgroundShift")
    )
    assert 1 < iteration["cuGraphLaunch"] <= 7 and sum(iteration.values()) <= 9, iteration
    assert shift["cuGraphLaunch"] == 2 and sum(shift.values()) <= 8, shift


@parametrize_transmission
def test_transfers_within_stages_do_not_grow_with_the_graph(get_check_result, transmission):
    small, large = get_check_result("stub", "measure_transfers")[transmission]
    assert large["node_count"] > 2 * small["node_count"]
    assert 0 < small["transferred_bytes"] == large["transferred_bytes"]
    assert "background_shift" in large["moves"]


def test_only_hub_shift_transfers_grow_with_the_graph_and_short_runs_defer_them(get_check_result):
    long_runs, short_runs = map(get_check_result("stub", "measure_transfers").get, ("hubs", "hubs, short"))
    assert [len(run["hub_shift_bytes"]) for run in long_runs + short_runs] == [4, 4, 1, 1]
    assert len({run["transferred_bytes"] - sum(run["hub_shift_bytes"]) for run in long_runs}) == 1
    assert len({run["transferred_bytes"] for run in short_runs}) == 1


def test_transfer_check_detects_a_move_that_copies_histories_to_the_host(get_check_result):
    small, large = get_check_result("stub", "measure_transfers")["host round trip"]
    assert large["transferred_bytes"] > 2 * small["transferred_bytes"]


def test_algorithm_1_transfers_per_iteration_do_not_grow_with_the_graph(get_check_result):
    short_runs, long_runs = map(
        get_check_result("stub", "measure_transfers").get, ("paper's method", "paper's method, longer")
    )
    small, large = (
        long["transferred_bytes"] - short["transferred_bytes"]
        for short, long in zip(short_runs, long_runs, strict=True)
    )
    assert 0 < small == large


def test_algorithm_1_with_a_custom_move_keeps_its_chains_on_the_cpu(get_check_result):
    runs = get_check_result("stub", "measure_transfers")["paper's method, custom move"]
    assert [run["transferred_bytes"] for run in runs] == [0, 0]


def test_memory_estimate_of_algorithm_1_bounds_its_allocations(get_check_result):
    _, run = get_check_result("stub", "measure_transfers")["paper's method, longer"]
    estimated_bytes = run["estimated_chain_bytes"] + run["estimated_proposal_bytes"]
    assert run["peak_bytes"] <= estimated_bytes < 2 * run["peak_bytes"]


@parametrize_transmission
def test_chain_memory_estimate_bounds_the_peak_within_a_factor_of_two(get_check_result, transmission):
    _, run = get_check_result("stub", "measure_transfers")[transmission]
    assert run["peak_bytes"] <= run["estimated_chain_bytes"] < 2 * run["peak_bytes"]


def test_every_hub_has_one_thread_group_within_one_block():
    case = hermes_pl.simulate(family="scale-free", nodes=30_000)
    data = Target.from_problem(read(case.edges, case.snapshots, InputOptions(**case.keywords)).problem).data
    hubs = find_hubs(data)
    row_hubs, indices_in_group, group_sizes = sizes.build_thread_groups(data, hubs).T
    leader_rows = np.flatnonzero(indices_in_group == 0)
    assert sorted(row_hubs[leader_rows]) == hubs.tolist()
    assert len(set(group_sizes)) > 3
    assert len(row_hubs) % sizes.GROUP_BLOCK_HEIGHT == 0
    assert np.array_equal(np.diff(leader_rows, append=len(row_hubs)), group_sizes[leader_rows])
    assert (leader_rows % sizes.GROUP_BLOCK_HEIGHT + group_sizes[leader_rows] <= sizes.GROUP_BLOCK_HEIGHT).all()


@pytest.mark.parametrize("options", [{}, {"directed": True}, {"incubation": 2}])
def test_nodes_of_one_color_have_no_write_conflicts(options):
    case = hermes_pl.simulate(family="scale-free", nodes=3000, incubation=options.get("incubation"))
    edges = case.edges
    snapshots = case.snapshots
    if options.get("directed"):
        edges = edges.mask(np.repeat(edges.index % 2 == 0, 2).reshape(-1, 2), edges.to_numpy()[:, ::-1])
    data = Target.from_problem(read(edges, snapshots, InputOptions(**case.keywords | options)).problem).data
    coloring = Coloring.from_data(data, find_hubs(data))
    outgoing = data.outgoing
    color_classes = coloring.hub_colors + coloring.other_colors
    max_degree = np.diff(outgoing.offsets).max()
    assert sorted(np.concatenate(color_classes)) == np.flatnonzero(data.bounds.are_censored()).tolist()
    assert 64 < len(color_classes) <= max_degree + 1 if data.transmission else len(color_classes) < max_degree / 2
    for nodes in color_classes:
        neighbors = np.concatenate(
            [outgoing.neighbor[outgoing.offsets[node] : outgoing.offsets[node + 1]] for node in nodes]
        )
        assert not np.isin(neighbors, nodes).any()
        written_nodes = neighbors[~np.isin(neighbors, [*coloring.hubs, data.size - 1])]
        assert len(set(written_nodes)) == len(written_nodes)
