"""The main job on real data: train on the GPU, load the checkpoint, and reconstruct by both methods."""

import tempfile
import time
from pathlib import Path
from typing import Any

from hermes_pl.api import reconstruct
from hermes_pl.benchmark.datasets import load_dataset
from hermes_pl.benchmark.paper.runs import build_trainer_settings, has_unexplained_infections
from hermes_pl.benchmark.paper.settings import Settings
from hermes_pl.benchmark.parts import ComparisonRows
from hermes_pl.reconstruction import Reconstruction
from hermes_pl.synthetic.cases import Case
from hermes_pl.synthetic.evaluation import evaluate

DATA_SETS = ("farmers-si", "covid-sir", "pol-si", "heb-sir", "prost-sir")
"""Four real outbreaks, and a simulated one on a real graph."""

TRAINING_STEPS = 100
WARM_UP_ITERATIONS = {"default": 24, "paper": 2}  # The fewest that load every kernel of the method.


def time_reconstruction(case: Case, **keywords: Any) -> tuple[Reconstruction, float]:
    """Return the result of `reconstruct` under `keywords`, and its wall time in seconds."""
    snapshots = case.snapshots
    start_time = time.perf_counter()
    result = reconstruct(case.edges, snapshots, progress=False, **case.keywords, **keywords)
    return result, time.perf_counter() - start_time


def train_proposal(case: Case, device: str, output_directory: str, **keywords: Any) -> Path:
    """Fine-tune the pretrained proposal on `device`, and return the path of the best checkpoint."""
    from hermes_pl.training.fit import train

    trainer = build_trainer_settings(device) | keywords.pop("trainer", {})
    return train(case.edges, case.snapshots, out=output_directory, trainer=trainer, **case.keywords, **keywords)


def train_and_reconstruct(name: str, gpu: str) -> ComparisonRows:
    """Yield the scores and times of both methods on the data set `name`, from one checkpoint trained on `gpu`."""
    case = load_dataset(name)
    background_rate = Settings.of().background_rate
    paper_model = {"background_rate": background_rate} if has_unexplained_infections(case) else {}
    with tempfile.TemporaryDirectory() as directory:
        checkpoint = train_proposal(case, gpu, directory, steps=TRAINING_STEPS, progress=False)
        for method, model in (("default", {}), ("paper", paper_model)):
            measurements = []
            for device in (gpu, "cpu"):
                keywords = {"method": method, "device": device, "checkpoint": checkpoint, **model}
                time_reconstruction(case, steps=WARM_UP_ITERATIONS[method], **keywords)
                result, duration = time_reconstruction(case, **keywords)
                scores = evaluate(result, case)
                measurements.append((scores["f1"], scores["nrmse"], result.posterior.iterations, duration))
            labels = ("F1", ""), ("NRMSE", ""), ("iterations", ""), ("reconstruct", "s")
            for (measure, unit), gpu_value, cpu_value in zip(labels, *measurements, strict=True):
                yield f"{method}: {measure}", gpu_value, cpu_value, unit
