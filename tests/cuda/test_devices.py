"""Tests of device selection between the CPU and GPUs."""

import math
import warnings
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import torch

import hermes_pl
from hermes_pl import multi_outbreak, pipeline
from hermes_pl.backends.compiler.structures import ABSENT
from hermes_pl.benchmark.speed import crossover
from hermes_pl.io import read
from hermes_pl.mcmc import devices
from hermes_pl.mcmc.ranks import Ranks
from hermes_pl.model.build import build_model_data
from hermes_pl.options import InputOptions, SamplingOptions


@pytest.fixture
def free_bytes(monkeypatch):
    """Mock two usable GPUs, and return the list of their free memory."""
    free_bytes = [2**34, 2**34]
    monkeypatch.setattr(devices, "_diagnose_cuda", lambda: None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(free_bytes))
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda index: (free_bytes[index], 2**34))
    return free_bytes


def choose_device(device, size=10**7, required_bytes=1, ranks=None, **keywords):
    data = SimpleNamespace(transmission=ABSENT, size=size)
    return devices.choose_device(
        SamplingOptions(device=device, **keywords), data, ranks or Ranks(), lambda: required_bytes
    )


@pytest.mark.parametrize(
    ("keywords", "feature_name"),
    [({"groups": ["ward"]}, "large `groups`"), ({"superspreading": True}, "`superspreading`")],
)
def test_unsupported_cuda_feature_is_reported_and_runs_on_cpu(case, keywords, feature_name, free_bytes, monkeypatch):
    monkeypatch.setitem(devices.CROSSOVER_NODES, "default", 1)
    inputs = (case.edges, case.snapshots.assign(ward=1))
    keywords = case.keywords | keywords
    data = build_model_data(read(*inputs, InputOptions(**keywords)).problem)
    assert devices.choose_device(SamplingOptions(), data, Ranks(), int) == "cpu"
    with pytest.raises(hermes_pl.InputError, match=f"{feature_name}.*no CUDA path"):
        hermes_pl.reconstruct(*inputs, device="cuda", **keywords)


@pytest.mark.parametrize("method", ["default", "paper"])
def test_auto_selects_the_gpu_above_the_crossover_of_the_method(method, free_bytes):
    crossover_size = devices.CROSSOVER_NODES[method]
    with warnings.catch_warnings(action="error"):
        assert choose_device("auto", crossover_size, method=method) == "cpu"
        assert choose_device("auto", crossover_size + 1, method=method) == "cuda:0"


def test_unusable_gpu_is_reported_with_the_reason(monkeypatch):
    monkeypatch.setattr(devices.shutil, "which", lambda name: name)
    monkeypatch.setattr(devices, "_diagnose_cuda", lambda: "its driver is missing")
    with pytest.warns(UserWarning, match="There is a GPU here, but its driver is missing"):
        assert choose_device("auto") == "cpu"
    with pytest.raises(hermes_pl.InputError, match="its driver is missing"):
        choose_device("cuda", size=10)


@pytest.mark.parametrize("device", ["auto", "cuda"])
@pytest.mark.parametrize(("local_rank", "expected"), [(0, "cuda:0"), (1, "cuda:1"), (2, "cuda:0"), (3, "cuda:1")])
def test_gpus_are_assigned_to_local_ranks_round_robin(device, local_rank, expected, free_bytes, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", str(local_rank))
    assert choose_device(device) == expected


def test_current_torch_device_is_used_without_local_rank(free_bytes, monkeypatch):
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)  # Fabric sets this under SLURM.
    assert choose_device("cuda") == "cuda:1"


def test_explicit_gpu_index_overrides_local_rank_and_must_exist(free_bytes, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert choose_device("cuda:0") == "cuda:0"
    with pytest.raises(hermes_pl.InputError, match="only 2 GPUs"):
        choose_device("cuda:2")


def test_rank_with_a_subset_of_the_outbreaks_uses_its_local_gpu(case, free_bytes, monkeypatch):
    """The pilot runs for the shared rates and the main runs both have `distributed` disabled."""
    selected_devices = []

    def record_device(*arguments):
        selected_devices.append(devices.choose_device(*arguments))
        return "cpu"

    monkeypatch.setenv("LOCAL_RANK", "1")
    monkeypatch.setattr(
        multi_outbreak, "Ranks", lambda _: SimpleNamespace(rank=1, size=2, all_gather=lambda value: [value])
    )
    monkeypatch.setattr(pipeline, "choose_device", record_device)
    snapshots = pd.concat(case.snapshots.assign(outbreak=index) for index in range(2))
    keywords = case.keywords | {"device": "cuda", "distributed": True, "steps": 4}
    assert [label for label, _ in hermes_pl.reconstruct_many(case.edges, snapshots, **keywords)] == [1]
    assert selected_devices == ["cuda:1", "cuda:1"]


def test_ranks_that_share_a_gpu_share_its_memory(free_bytes, monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "3")
    assert choose_device("auto", required_bytes=2**33) == "cuda:0"
    with pytest.warns(UserWarning, match="needs about 18.0 GiB"):
        assert choose_device("auto", required_bytes=9 * 2**30) == "cpu"


def test_ranks_that_share_chains_all_fall_back_to_the_cpu(free_bytes):
    assert choose_device("auto", ranks=SimpleNamespace(all_gather=lambda device: [device, "cuda:1"])) == "cuda:0"
    assert choose_device("auto", ranks=SimpleNamespace(all_gather=lambda device: [device, "cpu"])) == "cpu"


def test_insufficient_gpu_memory_selects_the_cpu_or_raises_input_error(case, free_bytes, monkeypatch):
    free_bytes[0] = 2**27
    monkeypatch.setitem(devices.CROSSOVER_NODES, "default", 1)
    reconstruct = partial(hermes_pl.reconstruct, case.edges, case.snapshots, steps=4, **case.keywords)
    with pytest.warns(UserWarning, match=r"0.3 GiB of the GPU's memory, and 0.1 GiB is free.*Running on the CPU"):
        assert reconstruct().summary["settings"]["device"] == "cpu"
    with pytest.raises(hermes_pl.InputError, match=r"0.1 GiB is free: use fewer chains"):
        reconstruct(device="cuda")


def test_torch_cache_counts_as_free_memory_of_the_local_gpu(free_bytes, monkeypatch):
    free_bytes[:] = 0, 10
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: free_bytes.__setitem__(1, 100))
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert choose_device("cuda", required_bytes=100) == "cuda:1"


@pytest.mark.parametrize(
    ("speedups", "expected_size"),
    [((0.1, 0.5, 2), 10**3.5), ((2, 0.25, 4), 10**3.5), ((2, 3, 4), 100), ((2, 3, 0.9), math.inf)],
)
def test_crossover_is_the_last_size_at_which_the_speedup_rises_above_one(speedups, expected_size):
    assert crossover.interpolate_crossover(dict(zip((100, 1000, 10_000), speedups, strict=True))) == pytest.approx(
        expected_size
    )


def test_crossover_benchmark_stops_at_a_large_speedup_and_requires_cuda(monkeypatch):
    def get_mock_seconds(command, directory, repeats):
        return Path(directory, "edges.csv").read_text().count("\n") if command.endswith("cpu") else 800

    monkeypatch.setattr(crossover, "SIZES", dict.fromkeys(("default", "paper"), (100, 400, 1000)))
    monkeypatch.setattr(crossover, "time_command", get_mock_seconds)
    rows = {name: value for name, value, _ in crossover.measure_crossovers("cuda")}
    assert len(rows) == 22 and 100 < rows["paper, scale-free: crossover"] < 300
    with pytest.raises(hermes_pl.InputError, match="--device cuda"):
        next(crossover.measure_crossovers("cpu"))
