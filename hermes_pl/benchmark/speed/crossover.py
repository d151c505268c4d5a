"""The problem size above which a GPU is the faster device, which `device="auto"` uses as its threshold."""

import math
import tempfile
from collections.abc import Mapping

from hermes_pl.benchmark.parts import Rows, time_command
from hermes_pl.benchmark.speed.stages import build_target
from hermes_pl.errors import InputError
from hermes_pl.mcmc.config import DEFAULT_CONFIG
from hermes_pl.mcmc.devices import CROSSOVER_NODES
from hermes_pl.synthetic.cases import simulate

FAMILIES = ("random", "scale-free")
SIZES = {"default": (3000, 10_000, 30_000, 100_000, 300_000), "paper": (300, 1000, 3000, 10_000, 30_000)}
ITERATIONS = {
    "default": 128,
    "paper": DEFAULT_CONFIG.paper_iterations,
}  # Equal on both devices, whatever the chains' convergence.
SUFFICIENT_SPEEDUP = 1.3  # Larger graphs are skipped once the GPU is this much faster.


def measure_crossovers(device: str) -> Rows:
    """Yield the times and the crossover of each method on each family of graphs, and the thresholds in use."""
    if not device.startswith("cuda"):
        raise InputError("The crossover compares a GPU with the CPU. Run it with --device cuda.")
    for method, threshold in CROSSOVER_NODES.items():
        for family in FAMILIES:
            yield from measure_crossover(method, family, device)
        yield f"{method}: threshold of auto", threshold, "nodes"


def measure_crossover(method: str, family: str, gpu: str) -> Rows:
    """Time `infer` from start to exit on growing graphs, so that initializing CUDA and loading kernels count too."""
    speedups: dict[int, float] = {}
    for node_count in SIZES[method]:
        case = simulate(family=family, nodes=node_count)
        size = build_target(case).data.size
        inputs = f"--graph edges.csv --observations snapshots.csv --sources {case.keywords['sources']}"
        command = f"-m hermes_pl infer {inputs} --method {method} --steps {ITERATIONS[method]} --device"
        repeats = 1 if speedups else 2  # The first run may compile.
        with tempfile.TemporaryDirectory() as directory:
            case.save(directory)
            gpu_seconds = time_command(f"{command} {gpu}", directory, repeats)
            cpu_seconds = time_command(f"{command} cpu", directory, repeats)
        speedups[size] = cpu_seconds / gpu_seconds
        yield f"{method}, {family}, {size:,} possibly infected: CPU", cpu_seconds, "s"
        yield f"{method}, {family}, {size:,} possibly infected: GPU", gpu_seconds, "s"
        if speedups[size] > SUFFICIENT_SPEEDUP:
            break
    yield f"{method}, {family}: crossover", interpolate_crossover(speedups), "nodes"


def interpolate_crossover(speedups: Mapping[int, float]) -> float:
    """Return the size at which the GPU's speedup last rises past 1, on log-log axes. Infinite if it ends below 1."""
    sizes = sorted(speedups)
    slower_sizes = [size for size in sizes if speedups[size] <= 1]
    if not slower_sizes:
        return sizes[0]
    below = slower_sizes[-1]
    if below == sizes[-1]:
        return math.inf
    above = sizes[sizes.index(below) + 1]
    return float(below * (above / below) ** (math.log(speedups[below]) / math.log(speedups[below] / speedups[above])))
