"""Checks of complete reconstructions on CUDA: driver calls, transfers, memory, compiled code and reproducibility."""

import re
import sys
from unittest.mock import patch

import numpy as np
from enumeration import build_tiny_problem, initialize_from_posterior
from numba import cuda, types

import hermes_pl
from hermes_pl import pipeline
from hermes_pl.backends.cuda import coloring, sizes
from hermes_pl.backends.cuda.backend import CudaBackend
from hermes_pl.mcmc import devices
from hermes_pl.mcmc.sampler import Sampler
from hermes_pl.mcmc.updates.background_shift import BackgroundShift
from hermes_pl.mcmc.updates.contract import Update
from hermes_pl.mcmc.updates.hub_shift import HubShift
from hermes_pl.mcmc.updates.sweep import Sweep

stub = sys.modules.get("stub_driver")  # None on a real GPU.
TRANSMISSION_OPTIONS = {"homogeneous": {}, "heterogeneous": {"incubation": 2}}  # Keywords of `simulate`.
HUB_OPTIONS = {"family": "scale-free"}
NODE_COUNTS = (250, 750)
ITERATION_COUNT = 24


class HostRoundTrip(hermes_pl.Move):
    """A move that copies the histories to the host and back."""

    every = 6

    def __call__(self, chains, random):
        chains.history = chains.history


def run_reconstruction(node_count, simulation_options, **keywords):
    """Simulate an outbreak and reconstruct it on CUDA, with a forecast and retained draws.

    With the stub driver the network is disabled, because PyTorch has no GPU.
    """
    coloring.MAX_NON_HUB_DEGREE = 14  # Low enough that these small graphs have hubs, which get thread groups.
    case = hermes_pl.simulate(nodes=node_count, end=6, infection_rate=0.3, **{"family": "random"} | simulation_options)
    keywords = case.keywords | {"end": 8, "steps": ITERATION_COUNT, "chains": 16, "device": "cuda"} | keywords
    if not stub:
        return hermes_pl.reconstruct(case.edges, case.snapshots, **keywords)
    with patch.multiple(
        devices.torch.cuda,
        is_available=lambda: True,
        device_count=lambda: 1,
        current_device=lambda: 0,
        mem_get_info=lambda _: [stub.MEMORY_BYTES] * 2,
    ):
        return hermes_pl.reconstruct(case.edges, case.snapshots, checkpoint="none", **keywords)


def measure_run(node_count, simulation_options, **keywords):
    """Return a run's host-device transfers within stages and within hub shifts, its moves, and its device memory."""
    stage_bytes = []
    hub_shift_bytes = []

    def record_transfers(function, byte_counts):
        def wrapper(*args, **kwargs):
            bytes_before = stub.driver.transferred_bytes
            result = function(*args, **kwargs)
            byte_counts.append(stub.driver.transferred_bytes - bytes_before)
            return result

        return wrapper

    def bind_without_setup_transfers(update, chains):
        """Exclude an update's first binding, which uploads its constant arguments, such as the coloring, once."""
        is_first_binding = update._bound_phases is None
        bytes_before = stub.driver.transferred_bytes
        phases = bind_phases(update, chains)
        if is_first_binding:
            stub.driver.transferred_bytes = bytes_before
        return phases

    bind_phases = Update.bind_phases
    stub.reset_peak_memory()
    with (
        patch.object(Update, "bind_phases", bind_without_setup_transfers),
        patch.object(Sampler, "_advance", record_transfers(Sampler._advance, stage_bytes)),
        patch.object(HubShift, "step", record_transfers(HubShift.step, hub_shift_bytes)),
    ):
        result = run_reconstruction(node_count, simulation_options, **keywords)
    draw_rounds = len(result.posterior.draws.parameters) // 16
    return {
        "node_count": result.data.size,
        "transferred_bytes": sum(stage_bytes),
        "hub_shift_bytes": hub_shift_bytes,
        "moves": sorted({move for move, _ in result.posterior.moves}),
        "peak_bytes": stub.driver.peak_bytes,
        "estimated_chain_bytes": sizes.estimate_chain_bytes(result.data, 16, draw_rounds),
        "estimated_proposal_bytes": sizes.estimate_proposal_bytes(result.data, result.posterior.iterations + 1),
    }


def measure_transfers():
    """Return, for each configuration, the result of `measure_run` at each of `NODE_COUNTS`."""
    configurations = {name: (simulation_options, {}) for name, simulation_options in TRANSMISSION_OPTIONS.items()}
    configurations["hubs"] = HUB_OPTIONS, {}
    configurations["hubs, short"] = HUB_OPTIONS, {"steps": 16}
    configurations["host round trip"] = {}, {"moves": [HostRoundTrip()], "steps": 6}
    configurations["paper's method"] = {}, {"method": "paper", "steps": 4}
    configurations["paper's method, longer"] = {}, {"method": "paper", "steps": 8}
    configurations["paper's method, custom move"] = {}, {"method": "paper", "steps": 2, "moves": [HostRoundTrip()]}
    return {
        name: [measure_run(node_count, simulation_options, **keywords) for node_count in NODE_COUNTS]
        for name, (simulation_options, keywords) in configurations.items()
    }


def count_driver_calls():
    """Return the driver calls of a single iteration and of a background shift, after their graphs are captured.

    Queries of the current context are excluded: Numba makes one before each copy, and they do not involve the GPU.
    """
    results = {name: {} for name in TRANSMISSION_OPTIONS}

    def record_last_calls(owner, method_name, call_counts):
        method = getattr(owner, method_name)

        def wrapper(*arguments):
            counts_before = stub.driver.call_counts.copy()
            result = method(*arguments)
            call_counts[owner.__name__] = {
                name: count for name, count in (stub.driver.call_counts - counts_before).items() if "CtxGet" not in name
            }
            return result

        return patch.object(owner, method_name, wrapper)

    for name, simulation_options in TRANSMISSION_OPTIONS.items():
        with (
            patch("hermes_pl.mcmc.plan.WORK_PER_CALL", 1),
            record_last_calls(CudaBackend, "run", results[name]),
            record_last_calls(BackgroundShift, "step", results[name]),
        ):
            run_reconstruction(NODE_COUNTS[1], simulation_options, end=6)
    return results


def count_synchronizations():
    """Return how often the host synchronizes with the GPU in one run of 40 iterations."""
    _, schedule, _ = initialize_from_posterior(build_tiny_problem(0), [Sweep()], 16, "cuda")
    stub.driver.call_counts.clear()
    schedule.advance(40)
    return stub.driver.call_counts["cuCtxSynchronize"]


def record_cache_releases():
    """Return the network's passes and the releases of PyTorch's cache, each with Numba's allocation count by then."""
    events = []
    run_network = pipeline.run_proposal_network

    def record_event(event):
        events.append([event, len(stub.driver.allocations)])

    stub.reset_peak_memory()
    with (
        patch.object(
            pipeline,
            "run_proposal_network",
            lambda *args, **kwargs: record_event("network") or run_network(*args, **kwargs),
        ),
        patch.object(devices.torch.cuda, "empty_cache", lambda: record_event("release")),
    ):
        run_reconstruction(NODE_COUNTS[0], {}, steps=2)
    return events


def count_third_party_float64_instructions():
    """Return the number of float64 instructions in a kernel from outside the package that has a Python constant."""

    def scale(values):
        values[0] *= 0.1

    return len(find_instructions(cuda.compile_ptx(scale, (types.float32[:],), cc=(8, 0))[0], "f64"))


def find_instructions(ptx, type_suffix):
    return re.findall(rf"^\s+(?:@\S+\s+)?([a-z]\S*\.{type_suffix}\S*)", ptx, re.MULTILINE)


def read_register_count(cubin):
    """Return the registers per thread, from the attribute EIATTR_REGCOUNT of the machine code."""
    return max(count[0] for count in re.findall(rb"\x04\x2f\x08\x00.{4}(.)\x00{3}", bytes(cubin), re.DOTALL))


def check_reproducibility():
    """Return whether a run is bit-identical to one with the same seed, and to one with another seed.

    In the second run with the same seed, the stub driver executes the threads in reverse order.
    """
    results = {}
    for name, simulation_options in TRANSMISSION_OPTIONS.items():
        outputs = []
        for seed, reverses_threads in ((0, False), (0, True), (1, False)):
            if stub:
                stub.driver.reverses_threads = reverses_threads
            posterior = run_reconstruction(
                NODE_COUNTS[0] if stub else 20_000, simulation_options, seed=seed, steps=ITERATION_COUNT if stub else 64
            ).posterior
            outputs.append((posterior.sums, *posterior.draws.history, posterior.draws.parameters))
        results[name] = [all(map(np.array_equal, outputs[0], output, strict=True)) for output in outputs[1:]]
    return results


def inspect_kernels():
    """Return, for each compiled variant of each kernel, its floating-point instructions and its register count."""
    results = {name: [] for name in stub.get_dispatchers()}
    for name, kernel in stub.get_compiled_kernels():
        ptx = kernel.inspect_asm(None)
        float64_instructions = find_instructions(ptx, "f64")
        float32_instructions = find_instructions(ptx, "f32")
        results[name].append(
            {
                "float64_instructions": sorted(set(float64_instructions)),
                "float64_count": len(float64_instructions),
                "float32_count": len(float32_instructions),
                "register_count": read_register_count(kernel.library.get_cubin().code),
            }
        )
    return results
