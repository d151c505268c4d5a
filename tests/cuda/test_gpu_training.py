"""Tests of the default number of data loader workers, and of training followed by inference on a GPU."""

from types import SimpleNamespace

import pytest
import torch

import hermes_pl
from hermes_pl.proposal.checkpoint import PRETRAINED, read_checkpoint
from hermes_pl.training import data, workers

pytestmark = pytest.mark.usefixtures("undrawn_curves")


def run_short_training(case, output_directory, accelerator, **keywords):
    settings = {"steps": 4, "validate_every": 2, "batch_size": 2, "trainer": {"accelerator": accelerator}}
    return hermes_pl.train(case.edges, case.snapshots, out=output_directory, **case.keywords, **settings, **keywords)


def read_head_weights(path):
    return read_checkpoint(path)["state_dict"]["network.head.0.weight"]


@pytest.mark.parametrize(
    ("device", "process_count", "core_count", "shared_bytes", "expected"),
    [
        ("cpu", 1, 16, 2**34, 0),
        ("cuda", 1, 16, 2**34, 8),
        ("cuda", 4, 16, 2**34, 3),
        ("cuda", 4, 2, 2**34, 0),
        ("cuda", 1, 16, 2**26, 2),
        ("cuda", 1, 16, 2**20, 0),
    ],
)
def test_default_workers_fit_the_cores_and_shared_memory(
    device, process_count, core_count, shared_bytes, expected, monkeypatch
):
    monkeypatch.setattr(workers.sys, "platform", "linux")
    monkeypatch.setattr(workers, "count_cores", lambda: core_count)
    monkeypatch.setattr(workers.shutil, "disk_usage", lambda path: SimpleNamespace(free=shared_bytes))
    trainer = SimpleNamespace(strategy=SimpleNamespace(root_device=torch.device(device)), num_devices=process_count)
    batch = [("x", torch.zeros(2**20)), ("examples", [])]
    assert workers.count_default_workers(trainer, [batch]) == expected


@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_default_workers_do_not_change_the_weights(case, tmp_path, monkeypatch):
    monkeypatch.setattr(data, "count_default_workers", lambda trainer, batches: 1)
    forked = run_short_training(case, tmp_path / "forked", "cpu", method="paper")
    in_process = run_short_training(case, tmp_path / "in_process", "cpu", method="paper", workers=0)
    assert torch.equal(read_head_weights(forked), read_head_weights(in_process))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_checkpoint_trained_on_the_gpu_is_reproducible_and_runs_on_both_devices(case, tmp_path):
    checkpoint = run_short_training(case, tmp_path / "default", "cuda")
    repeated = run_short_training(case, tmp_path / "in_process", "cuda", workers=0)
    assert torch.equal(read_head_weights(checkpoint), read_head_weights(repeated))
    assert not torch.equal(read_head_weights(checkpoint), read_head_weights(PRETRAINED))
    for method in ("default", "paper"):
        keywords = case.keywords | {"method": method, "checkpoint": checkpoint}
        gpu_result, cpu_result = (
            hermes_pl.reconstruct(case.edges, case.snapshots, device=device, **keywords) for device in ("cuda", "cpu")
        )
        assert gpu_result.settings["device"].startswith("cuda")
        assert abs(gpu_result.probabilities - cpu_result.probabilities).mean() < 0.01
