"""Reading a large file, many outbreaks, a training step, and the commands from start to exit."""

import tempfile
import time
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
import torch

from hermes_pl.api import reconstruct_many
from hermes_pl.benchmark.datasets import load_dataset
from hermes_pl.benchmark.diseases.line_lists import TOWN
from hermes_pl.benchmark.parts import Rows, seconds, time_command, use_cores
from hermes_pl.io import read_graph
from hermes_pl.options import InputOptions
from hermes_pl.proposal.features import compute_features
from hermes_pl.synthetic.cases import simulate
from hermes_pl.training.batches import free_choices, join


def reading(device: str) -> Rows:
    pairs = np.random.default_rng(0).integers(1_000_000, size=(5_000_000, 2))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "edges.csv")
        for kind, prefix in (("numbers", ""), ("words", "user")):
            path.write_text("source,target\n" + "".join(f"{prefix}{u},{prefix}{v}\n" for u, v in pairs.tolist()))
            bare, ours = (
                seconds(partial(pd.read_csv, path, dtype=str)),
                seconds(partial(read_graph, path, InputOptions(), 10)),
            )
            yield f"five million edges between {kind}", ours, "s"
            yield "against pandas.read_csv as text", ours / bare, "times"


def many_outbreaks(device: str) -> Rows:
    """On the karate club, each from one source and seen once, at default settings."""
    club, keywords = nx.Graph(nx.karate_club_graph().edges), {"model": "si", "end": 8, "sources": 1}
    cases = [simulate(club, infection_rate=0.08, times=[8], seed=seed, **keywords) for seed in range(2000)]
    seen = pd.concat(case.snapshots.assign(outbreak=number) for number, case in enumerate(cases))
    for count in (4, 200, 2000):  # the first warms the kernels
        began, results = (
            time.process_time(),
            reconstruct_many(club, seen[seen.outbreak < count], sources=1, device=device),
        )
        rates = [result.summary["infection_rate"]["mean"] for _, result in results]
        if count > 4:
            yield f"{count:,} outbreaks with their summaries", count / (time.process_time() - began), "a CPU second"
            yield "their mean rate, truly 0.08", float(np.mean(rates)), ""
    with tempfile.TemporaryDirectory() as folder:
        cases[0].edges.to_csv(Path(folder, "edges.csv"), index=False)
        seen[seen.outbreak < 200].to_csv(Path(folder, "seen.csv"), index=False)
        command = (
            f"-m hermes_pl infer --graph edges.csv --observations seen.csv --sources 1 --device {device} --out run"
        )
        yield "infer on 200, saving all files", time_command(command, folder), "s"
        yield "again, with all of them finished", time_command(command, folder), "s"
        yield "an outbreak's folder", sum(path.stat().st_size for path in Path(folder).glob("run/*/*")) / 200e3, "kB"


def training_step(device: str) -> Rows:
    """Ten histories of ba-sir, on one core."""
    from hermes_pl.training.data import TRAINING, OutbreakDataModule
    from hermes_pl.training.module import ProposalModule

    use_cores(1)
    case, rng = load_dataset("ba-sir"), np.random.default_rng(0)
    data, module = OutbreakDataModule(case.edges, case.snapshots, **case.keywords), ProposalModule().to(device)
    optimiser, scenario = torch.optim.AdamW(module.parameters(), foreach=True), data.batches(TRAINING).scenario
    made, times = dict[str, Any](), defaultdict(list)

    def network() -> None:
        batch = join(made["simulation"], made["features"], made["masks"]).to(device)
        optimiser.zero_grad()
        loss = module.loss(batch, module(batch))
        loss.backward()
        loss.item()  # waits for a GPU

    parts = {
        "simulation": lambda: [scenario(rng, k) for k in range(10)],
        "masks": lambda: [free_choices(outbreak) for outbreak in made["simulation"]],
        "features": lambda: [
            compute_features(outbreak.data, outbreak.target.conditioning_parameters) for outbreak in made["simulation"]
        ],
        "network": network,
        "optimiser": optimiser.step,
    }
    for _ in range(20):
        for name, work in parts.items():
            times[name].append(seconds(lambda: made.update({name: work()})))  # noqa: B023
    for name, each in (*times.items(), ("whole", np.sum(list(times.values()), axis=0))):
        yield f"a training step: {name}", float(np.median(each)) * 1000, "ms"


def first_runs(device: str) -> Rows:
    """`infer` from start to exit with nothing compiled, and then again."""
    with tempfile.TemporaryDirectory() as folder:
        simulate().save(folder)
        onsets = simulate(**TOWN | {"nodes": 300, "end": 60, "sources": 3})
        onsets.line_list.to_csv(Path(folder, "onsets.csv"), index=False)
        for name, given in {
            "snapshots": "--graph edges.csv --observations snapshots.csv --sources 50",
            "onsets": "--observations onsets.csv --groups [household,class] --incubation gamma:6,2 --steps 400",
        }.items():
            command, cache = f"-m hermes_pl infer {given} --device {device} --out {name}", Path(folder, f"{name}-cache")
            for run in ("the first run", "the second"):
                yield f"{name}: {run}", time_command(command, folder, NUMBA_CACHE_DIR=str(cache)), "s"


def commands(device: str) -> Rows:
    case = load_dataset("ba-sir")
    given = f"--graph edges.csv --observations snapshots.csv --sources {case.keywords['sources']}"
    with tempfile.TemporaryDirectory() as folder:
        case.save(folder)
        yield "import torch", (bare := time_command("-c __import__('torch')", folder, 4)), "s"
        yield "infer --help", time_command("-m hermes_pl infer --help", folder, 4), "s"
        for name, extra in (("infer on ba-sir", ""), ("infer on ba-sir, saving all files", "--out run")):
            whole = time_command(f"-m hermes_pl infer {given} --device {device} {extra}", folder, 4)
            yield name, whole, "s"
            yield "against the import", whole / bare, "times"
        for precision in ("32-true", "bf16-mixed"):
            settings = f"--trainer.precision {precision} --trainer.accelerator {device.partition(':')[0]}"
            whole = time_command(f"-m hermes_pl train {given} {settings} --out {precision}", folder)
            yield f"train on ba-sir, 300 steps, {precision}", whole, "s"
