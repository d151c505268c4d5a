"""The speed of training, of Algorithm 1 and of sweeps, and the time to convergence on a million nodes."""

import math
import tempfile
from functools import partial

import numpy as np

from hermes_pl.benchmark.datasets import load_dataset
from hermes_pl.benchmark.gpu.real_data import WARM_UP_ITERATIONS, time_reconstruction, train_proposal
from hermes_pl.benchmark.parts import ComparisonRows, seconds, use_cores
from hermes_pl.benchmark.speed.stages import build_target, sweeping
from hermes_pl.mcmc.config import DEFAULT_CONFIG
from hermes_pl.mcmc.diagnostics import compute_r_hats
from hermes_pl.synthetic.cases import Case, simulate
from hermes_pl.synthetic.evaluation import evaluate

FAMILIES = ("random", "scale-free")
TIMED_TRAINING_STEPS = 50
MILLION_ITERATIONS = 256  # Explicit, because a default run of this size stops before it converges.


def time_training(gpu: str) -> ComparisonRows:
    """Yield the time per step of `train` at default settings, including any wait for the data loader."""
    for name in ("ba-sir", "prost-sir"):
        case = load_dataset(name)
        gpu_seconds, cpu_seconds = (_time_training_step(case, device) for device in (gpu, "cpu"))
        yield f"{name}: training step", 1000 * gpu_seconds, 1000 * cpu_seconds, "ms"


def _time_training_step(case: Case, device: str) -> float:
    from hermes_pl.training.callbacks import StepTimer

    timer = StepTimer()
    with tempfile.TemporaryDirectory() as directory:
        steps = {"steps": TIMED_TRAINING_STEPS, "validate_every": TIMED_TRAINING_STEPS}
        train_proposal(case, device, directory, trainer={"callbacks": [timer]}, progress=False, **steps)
    return float(np.diff(timer.end_times[TIMED_TRAINING_STEPS // 2 :]).mean())  # Skip the prefetched batches.


def time_paper_method(gpu: str) -> ComparisonRows:
    """Yield the time of `reconstruct` with `method="paper"` on `prost-sir`. Both runs have one CPU core."""
    use_cores(1)
    case = load_dataset("prost-sir")
    durations = []
    for device in (gpu, "cpu"):
        time_reconstruction(case, method="paper", device=device, steps=WARM_UP_ITERATIONS["paper"])
        durations.append(time_reconstruction(case, method="paper", device=device)[1])
    yield "prost-sir: reconstruct with one CPU core", durations[0], durations[1], "s"


def time_sweeps(gpu: str) -> ComparisonRows:
    """Yield the node updates per second of iterations with a sweep, running sums, a tally and the rates' draws."""
    for family in FAMILIES:
        target = build_target(simulate(family=family, nodes=1_000_000))
        rates = []
        for device, iteration_count in ((gpu, 16), ("cpu", 1)):
            schedule = sweeping(target, None, DEFAULT_CONFIG.chain_count, device)
            duration = seconds(partial(schedule.advance, iteration_count, accumulates=True), repeats=2)
            rates.append(iteration_count * DEFAULT_CONFIG.chain_count * (target.data.size - 1) / duration / 1e6)
        yield f"{family}, a million nodes: node updates per second", rates[0], rates[1], "million"


def time_million_nodes(gpu: str) -> ComparisonRows:
    """Yield the time and the convergence of `reconstruct` on a million nodes. The CPU, too slow here, is omitted."""
    time_reconstruction(simulate(family="scale-free", nodes=3000), device=gpu, steps=WARM_UP_ITERATIONS["default"])
    for family in FAMILIES:
        case = simulate(family=family, nodes=1_000_000)
        result, duration = time_reconstruction(case, device=gpu, steps=MILLION_ITERATIONS)
        yield f"{family}: reconstruct, {MILLION_ITERATIONS} iterations", duration, math.nan, "s"
        yield f"{family}: largest R-hat", max(compute_r_hats(result.posterior.traces).values()), math.nan, ""
        yield f"{family}: NRMSE", evaluate(result, case)["nrmse"], math.nan, ""
