import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
from importlib import resources

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import ModelCheckpoint
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils._python_dispatch import TorchDispatchMode
from torch_geometric.nn import GraphSAGE

import hermes_pl
from hermes_pl import InputError, OutbreakDataModule, ProposalModule
from hermes_pl.commands import main
from hermes_pl.proposal.checkpoint import PRETRAINED, load_network, read_checkpoint
from hermes_pl.training import callbacks, fit
from hermes_pl.training.data import TRAINING, VALIDATION

SMALL = {"checkpoint": "none", "width": 8, "layers": 2, "batch_size": 2, "validation_size": 2, "method": "paper"}
QUIET = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False, "accelerator": "cpu"}
pytestmark = pytest.mark.usefixtures("undrawn_curves")


def train(case, out, **keywords):
    keywords.setdefault("trainer", {})["accelerator"] = "cpu"
    return hermes_pl.train(case.edges, case.snapshots, out=out, **case.keywords | SMALL | keywords)


def weights(path):
    return torch.cat([value.flatten() for value in read_checkpoint(path)["state_dict"].values()])


def test_training_from_scratch_learns_and_logs(case, tmp_path, monkeypatch):
    monkeypatch.undo()  # draws the curves
    best = train(case, tmp_path, steps=150, validate_every=40, width=16, batch_size=4, learning_rate=0.01)
    events = EventAccumulator(str(tmp_path / "logs")).Reload()
    scalars = {f"train/{name}" for name in ("loss", "learning_rate", "gradient_norm")}
    scalars |= {f"val/{name}" for name in ("loss", "f1", "nrmse", "acceptance", "default_error")}
    assert scalars <= set(events.Tags()["scalars"]) and events.Tags()["images"] == ["val/epidemic_curves"]
    assert events.PluginTagToContent("hparams")
    losses = events.Scalars("val/loss")
    assert (losses[0].step, losses[-1].step) == (0, 149) and losses[-1].value < losses[0].value
    trained, untrained = (
        hermes_pl.evaluate(
            hermes_pl.reconstruct(case.edges, case.snapshots, method="paper", checkpoint=path, **case.keywords), case
        )
        for path in (best, "none")
    )
    assert trained["nrmse"] < untrained["nrmse"]
    elsewhere = hermes_pl.simulate(family="tree", nodes=50, end=20, times=[3, 9, 20], model="si")
    assert len(hermes_pl.reconstruct(elsewhere.edges, elsewhere.snapshots, checkpoint=best, steps=4).nodes) == 50


def test_the_default_fine_tunes_the_pretrained_weights(case, tmp_path):
    best = hermes_pl.train(case.edges, case.snapshots, out=tmp_path, steps=2, batch_size=2, **case.keywords)
    assert 0 < (weights(best) - weights(PRETRAINED)).abs().max() < 0.01
    assert PRETRAINED.stat().st_size < 2e6


class Stop(Callback):
    def __init__(self, step, how):
        self.step, self.how = step, how

    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step == self.step:
            self.how()


@pytest.mark.parametrize(
    ("how", "step", "seconds", "saved"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGTERM), 6, 1e9, 7),
        (lambda: os.kill(os.getpid(), signal.SIGTERM), 4, 1e9, 5),
        (sys.exit, 7, 1e9, 5),
        (sys.exit, 7, 0, 7),
        (sys.exit, 10, 0, 10),
    ],
)
def test_a_killed_run_resumes_to_the_same_bits(case, tmp_path, monkeypatch, how, step, seconds, saved):
    monkeypatch.setattr(callbacks, "SAVE_SECONDS", seconds)
    settings = {"steps": 13, "validate_every": 5, "resume": True}
    train(case, tmp_path / "whole", **settings)
    with pytest.raises(SystemExit):
        train(case, tmp_path / "cut", trainer={"callbacks": [Stop(step, how)]}, **settings)
    assert read_checkpoint(tmp_path / "cut/last.ckpt")["global_step"] == saved
    train(case, tmp_path / "cut", **settings)
    for name in ("last.ckpt", "best.ckpt"):
        assert torch.equal(weights(tmp_path / "whole" / name), weights(tmp_path / "cut" / name))


@pytest.mark.parametrize("cause", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_the_command_with_a_message_and_its_status(cause, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(fit, "Curves", lambda: Stop(3, lambda: signal.raise_signal(cause)))
    status = main(["train", "--pretrain", "--batch_size", "1", "--validate_every", "2", "--out", str(tmp_path)])
    message = capsys.readouterr().err
    assert status == 128 + cause and f"stopped by {cause.name}" in message and "Set resume" in message


@pytest.mark.parametrize("steps", [4, 6])
@pytest.mark.parametrize("loss", [lambda best: best.unlink(), lambda best: best.write_bytes(b"")])
def test_resuming_without_the_best_checkpoint_makes_one(case, tmp_path, steps, loss):
    loss(train(case, tmp_path, steps=4, learning_rate=0))
    best = train(case, tmp_path, steps=steps, learning_rate=0, resume=True)
    assert torch.equal(weights(best), weights(tmp_path / "last.ckpt"))
    (tmp_path / "last.ckpt").unlink()
    with pytest.raises(InputError, match=r"would replace its best\.ckpt"):
        train(case, tmp_path, steps=8, resume=True)


@pytest.mark.parametrize("method", sorted({"spawn", "forkserver"} & {*multiprocessing.get_all_start_methods()}))
def test_workers_that_are_not_forked_give_the_same_weights(case, tmp_path, method):
    settings, before = {"steps": 6, "validate_every": 3}, multiprocessing.get_start_method()
    multiprocessing.set_start_method(method, force=True)
    try:
        helped = train(case, tmp_path / "helped", workers=1, **settings)
    finally:
        multiprocessing.set_start_method(before, force=True)
    assert torch.equal(weights(helped), weights(train(case, tmp_path / "alone", **settings)))


@pytest.mark.parametrize("precision", ["bf16-true", "64-true"])
def test_a_module_of_another_precision_trains_and_reconstructs(case, tmp_path, precision):
    trainer = Trainer(max_steps=4, precision=precision, enable_checkpointing=False, **QUIET)
    best = hermes_pl.train(case.edges, case.snapshots, out=tmp_path, trainer=trainer, batch_size=2, **case.keywords)
    assert 0 < (weights(best) - weights(PRETRAINED)).abs().max() < 0.05
    assert 0.8 < trainer.callback_metrics["val/f1"] < 1 and trainer.callback_metrics["val/f1"].dtype != torch.bfloat16
    from_file, from_module = (
        hermes_pl.reconstruct(case.edges, case.snapshots, checkpoint=checkpoint, steps=8, **case.keywords)
        for checkpoint in (best, trainer.lightning_module)
    )
    np.testing.assert_array_equal(from_file.probabilities, from_module.probabilities)


def test_a_run_that_diverges_stops_and_keeps_its_last_sound_checkpoint(case, tmp_path):
    class Poison(Callback):
        def on_before_optimizer_step(self, trainer, module, optimizer):
            if trainer.global_step == 3:
                next(each for each in module.parameters() if each.grad is not None).grad.fill_(np.nan)

    with pytest.raises(InputError, match="diverged in step 4"):
        train(case, tmp_path, steps=8, validate_every=2, trainer={"callbacks": [Poison()]})
    assert read_checkpoint(tmp_path / "last.ckpt")["global_step"] == 2


def test_auto_leaves_apples_gpu_alone(case, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr("pytorch_lightning.accelerators.MPSAccelerator.is_available", staticmethod(lambda: True))
    monkeypatch.setattr("lightning_fabric.accelerators.mps.MPSAccelerator.is_available", staticmethod(lambda: True))
    with pytest.warns(UserWarning, match="GPU available but not used"):
        assert hermes_pl.train(pretrain=True, out=tmp_path, steps=1, trainer={"accelerator": "auto"}, **SMALL).exists()


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        self.names.add(function.name().removeprefix("aten::"))
        return function(*arguments, **keywords or {})


def test_a_users_trainer_on_apples_gpu_finds_a_kernel_for_every_operator(case):
    """By the table that torch is built from, as no such machine is at hand."""
    text = (resources.files("torchgen") / "packaged/ATen/native/native_functions.yaml").read_text("utf-8")
    table = {entry["func"].partition("(")[0]: entry for entry in yaml.load(text, yaml.CSafeLoader)}

    def runs_on_mps(name):
        entry = table[name]
        backends = " ".join(entry.get("dispatch", {} if "structured_delegate" in entry else ["Composite"]))
        return "MPS" in backends or "Composite" in backends or runs_on_mps_through(entry.get("structured_delegate"))

    def runs_on_mps_through(delegate):
        return delegate is not None and runs_on_mps(delegate)

    batch = OutbreakDataModule(case.edges, case.snapshots, batch_size=2, **case.keywords).batches(TRAINING)[0]
    module = ProposalModule.pretrained()
    with Operators() as used:
        module.loss(batch, module(batch)).backward()
    assert not runs_on_mps("segment_reduce") and len(used.names) > 20
    assert [name for name in used.names if not runs_on_mps(name)] == []


def test_settings_on_resuming_are_obeyed_or_refused(case, tmp_path):
    train(case, tmp_path, steps=4)
    for keywords, words in [
        ({}, "already holds checkpoints"),
        ({"resume": True, "learning_rate": 0.1}, "learning_rate was 0.003"),
        ({"resume": True, "batch_size": 10**7}, "GiB"),
        ({"resume": True, "seed": 1}, "seed was 0"),
        ({"resume": True, "layers": 3}, "layers was 2"),
        ({"resume": True, "sources": 3}, "input is not the same"),
        ({"resume": True, "steps": 2}, "has done 4"),
        ({"resume": True, "checkpoint": None}, "starting checkpoint"),
        ({"resume": True, "trainer": {"gpus": 1}}, "no setting 'gpus'"),
    ]:
        with pytest.raises(InputError, match=words):
            train(case, tmp_path, **keywords)
    train(case, tmp_path, steps=7, resume=True)
    assert read_checkpoint(tmp_path / "last.ckpt")["global_step"] == 7


def test_logged_seir_curves_count_recoveries_as_recovered(tmp_path, monkeypatch):
    figures = []
    monkeypatch.setattr(
        "torch.utils.tensorboard.SummaryWriter.add_figure", lambda _, tag, *rest: figures.append(rest[0])
    )
    case = hermes_pl.simulate(family="random", nodes=100, end=12, incubation=2, infection_rate=0.3)
    keywords = case.keywords | {"infection_rate": 0.3, "recovery_rate": 0.1, "background_rate": 0.001}
    train(case, tmp_path, steps=1, **keywords, method="default")
    data = OutbreakDataModule(case.edges, case.snapshots, batch_size=2, **keywords)
    history = data.batches(VALIDATION)[0].examples[-1].history
    infected, recovered = ((times[0, :, None] <= np.arange(13)).sum(axis=0) for times in history.ends)
    curves = {line.get_label(): line.get_ydata() for line in figures[0].axes[0].lines}
    np.testing.assert_array_equal(curves["recovered, true"], recovered)
    np.testing.assert_array_equal(curves["exposed or infectious, true"], infected - recovered)


def test_workers_and_mixed_precision_and_early_stopping(case, tmp_path):
    alone, helped = (weights(train(case, tmp_path / str(n), steps=6, validate_every=3, workers=n)) for n in (0, 2))
    assert torch.equal(alone, helped)
    mixed = weights(train(case, tmp_path / "mixed", steps=6, validate_every=3, trainer={"precision": "bf16-mixed"}))
    assert 0 < (mixed - alone).abs().max() < 0.05
    train(case, tmp_path / "flat", steps=50, validate_every=2, learning_rate=0, patience=2)
    assert read_checkpoint(tmp_path / "flat/last.ckpt")["global_step"] == 6


def test_a_users_own_trainer_and_network(case, tmp_path):
    data = OutbreakDataModule(case.edges, case.snapshots, batch_size=2, batches_per_epoch=3, **case.keywords)
    module, keeper = ProposalModule(network=GraphSAGE(-1, 12, 2)), ModelCheckpoint(tmp_path, monitor="val/nrmse")
    trainer = Trainer(max_epochs=2, callbacks=[keeper], **QUIET)
    trainer.fit(module, data)
    assert trainer.global_step == 6 and {"val/loss", "val/f1", "val/nrmse"} <= set(trainer.callback_metrics)
    with pytest.raises(InputError, match="never imports code"):
        load_network(keeper.best_model_path)
    loaded = ProposalModule.load_from_checkpoint(
        keeper.best_model_path, network=GraphSAGE(-1, 12, 2), weights_only=True
    )
    result = hermes_pl.reconstruct(case.edges, case.snapshots, checkpoint=loaded, steps=50, **case.keywords)
    assert hermes_pl.evaluate(result, case)["nrmse"] < 0.13
    own = Trainer(max_steps=2, enable_checkpointing=False, **QUIET)
    assert (
        read_checkpoint(hermes_pl.train(pretrain=True, out=tmp_path / "own", trainer=own, **SMALL))["global_step"] == 2
    )


def test_many_outbreaks_and_patchy_evidence_shape_the_stream(case):
    patchy = case.snapshots.sample(frac=0.5, random_state=0).assign(outbreak="patchy")
    seen = pd.concat([case.snapshots.query("time == 4").assign(outbreak="early"), patchy])
    data = OutbreakDataModule(case.edges, seen, sources=10, batch_size=12, validation_size=12, unlisted="unknown")
    data.setup()
    cores = [outbreak.data for outbreak in data.batches(VALIDATION)[0].examples]
    assert {(core.end, len(core.bounds.find_fully_observed_times(core.end))) for core in cores} == {(4, 1), (8, 0)}
    assert not torch.equal(data.batches(TRAINING)[0].yes[:200], data.batches(TRAINING)[1].yes[:200])


def test_two_processes_train_on_different_streams(tmp_path):
    (tmp_path / "run.py").write_text(
        "import hermes_pl, torch, pytorch_lightning as pl\n"
        "class Spy(pl.Callback):\n"
        "    def on_train_batch_end(self, trainer, module, outputs, batch, number):\n"
        "        torch.save([batch.yes, module.state_dict()], f'{trainer.global_rank}.pt')\n"
        "trainer = dict(devices=2, accelerator='cpu', strategy='ddp', callbacks=[Spy()])\n"
        f"hermes_pl.train(pretrain=True, out='fit', steps=4, validate_every=2, trainer=trainer, **{SMALL})\n"
    )
    subprocess.run([sys.executable, "run.py"], cwd=tmp_path, check=True, timeout=300)
    (first, one), (second, other) = (torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1))
    assert not torch.equal(first, second) and all(torch.equal(one[name], other[name]) for name in one)
    assert torch.equal(weights(tmp_path / "fit/last.ckpt"), torch.cat([value.flatten() for value in one.values()]))


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def test_bad_checkpoints_get_clear_errors(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    good, newer = PRETRAINED.read_bytes(), read_checkpoint(PRETRAINED)
    newer["hermes_pl"]["format_version"] = 99
    flipped = np.frombuffer(good, np.uint8).copy()
    flipped[len(good) // 2 : len(good) // 2 + 200] ^= 1
    for name, content in {
        "cut": good[:-2000],
        "empty": b"",
        "flipped": flipped.tobytes(),
        "pickle": pickle.dumps(Trap()),
    }.items():
        (tmp_path / name).write_bytes(content)
    for name, content in {"trap": Trap(), "foreign": {"state_dict": {}}, "newer": newer}.items():
        torch.save(content, name)
    for path in list(tmp_path.iterdir()):
        with pytest.raises(InputError, match="Upgrade" if path.name == "newer" else "not a hermes_pl checkpoint"):
            load_network(path)
    assert not (tmp_path / "sprung").exists()
