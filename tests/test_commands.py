import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hermes_pl
from hermes_pl.commands import main
from hermes_pl.mcmc.updates.schedule import Schedule
from hermes_pl.proposal.checkpoint import PRETRAINED

ROOT = Path(__file__).parents[1]
FILES = ["--graph", "edges.csv", "--observations", "snapshots.csv"]


@pytest.fixture(autouse=True)
def files(case, tmp_path, monkeypatch):
    case.save(tmp_path)
    monkeypatch.chdir(tmp_path)


def settings(folder):
    return json.loads(Path(folder, "summary.json").read_text())["settings"]


def run_and_list_imports(*arguments):
    done = subprocess.run([sys.executable, "-X", "importtime", *arguments], capture_output=True, text=True)
    return done, {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_infer_alone_scores_the_built_in_outbreak_without_lightning():
    done, imported = run_and_list_imports(ROOT / "infer.py")
    assert done.returncode == 0 and float(done.stdout.rpartition("NRMSE")[2]) < 0.11
    assert "torch" in imported and "pytorch_lightning" not in imported


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["infer", "--help"], 0),
        (["train", "--help"], 0),
        (["benchmark", "--help"], 0),
        (["infer", "--chains", "0"], 2),
        (["infer", "--nonsense"], 2),
        (["train", "--steps", "many"], 2),
        (["train", "--graph", "edges.csv", "--observations", "missing.csv"], 2),
        (["infer", "--graph", "edges.csv", "--observations", "edges.csv"], 2),
        (["infer", "--out", "edges.csv/run"], 2),
        (["infer", "--log-dir", "edges.csv/logs"], 2),
        (["guess"], 2),
    ],
)
def test_help_and_bad_arguments_answer_without_torch(arguments, status):
    done, imported = run_and_list_imports("-m", "hermes_pl", *arguments)
    assert done.returncode == status and "Traceback" not in done.stderr and "torch" not in imported


def test_simulate_infer_and_evaluate_fit_together(capsys):
    pd.read_csv("edges.csv").assign(weight=2.5).to_csv("weighted.csv", index=False)
    assert (
        main(["simulate", "--graph", "weighted.csv", "--directed", "--out", "made", "--times", "3", "6", "--end", "6"])
        == 0
    )
    assert main(capsys.readouterr().out.splitlines()[-1].split()[1:]) == 0
    assert "(directed, weighted)" in capsys.readouterr().out
    assert main(["evaluate", "--result", "made/run", "--truth", "made/truth.csv"]) == 0
    assert f"{hermes_pl.evaluate('made/run', 'made/truth.csv')['nrmse']:.4f}" in capsys.readouterr().out
    assert main(["simulate", "--out", "made"]) == 2


def test_lists_may_have_commas_and_choices_any_case():
    given = ["--columns", "target,source", "--directed", "--model", "SIR", "--steps", "2", "--report", "false"]
    assert main(["infer", *FILES, *given, "--out", "run"]) == 0
    contacts = hermes_pl.Reconstruction.load("run").reading.problem.contacts
    assert (contacts.source > contacts.target).all()


def test_flags_win_over_the_config_file():
    Path("run.yaml").write_text("graph: edges.csv\nobservations: snapshots.csv\nsteps: 12\nchains: 3\nreport: false\n")
    assert main(["infer", "--chains", "5", "--config", "run.yaml", "--infection-rate", "0.2", "--out", "run"]) == 0
    found = settings("run")
    assert (found["steps"], found["chains"], found["given"]["infection"]) == (12, 5, 0.2)


@pytest.mark.parametrize("config", [["configs/pretrain.yaml"], ["finetune", *FILES]])
def test_the_bundled_configs_train(config):
    small = ["--steps", "2", "--batch_size", "2", "--validation_size", "2", "--trainer.accelerator", "cpu"]
    assert main(["train", "--config", *config, *small, "--out", "fit", "--resume"]) == 0
    assert main(["infer", *FILES, "--checkpoint", "fit/best.ckpt", "--steps", "2"]) == 0


def test_many_outbreaks_get_a_folder_each_and_finished_ones_are_skipped(case, capsys):
    pd.concat([case.snapshots.assign(outbreak=name) for name in ("one", "../two")]).to_csv("snapshots.csv", index=False)
    command = ["infer", *FILES, "--out", "run", "--report", "false", "--steps"]
    for steps, skipped in (("8", 0), ("8", 2), ("9", 0)):
        assert main([*command, steps]) == 0
        assert capsys.readouterr().out.count("finished already") == skipped
    assert sorted(path.name for path in Path("run").iterdir()) == ["%2E.%2Ftwo", "one", "outbreaks.csv"]


@pytest.mark.parametrize(
    ("change", "flags", "skipped"),
    [
        (lambda: None, [], 2),
        (lambda: shutil.copy(ROOT / "tests/formats/checkpoint-1.ckpt", "own.ckpt"), [], 0),
        (lambda: None, ["--report", "true"], 0),
        (lambda: None, ["--log_dir", "logs"], 0),
        (lambda: Path("run/one/nodes.csv").write_text("node\n"), [], 1),
        (lambda: Path("run/one/curves.csv").unlink(), [], 1),
        (lambda: Path("run/one/reconstruction.npz").write_bytes(b"PK"), [], 1),
        (lambda: Path("run/one/summary.json").write_text('{"format'), [], 1),
    ],
)
def test_only_what_is_still_right_and_whole_is_skipped(case, capsys, change, flags, skipped):
    pd.concat([case.snapshots.assign(outbreak=name) for name in ("one", "two")]).to_csv("snapshots.csv", index=False)
    shutil.copy(PRETRAINED, "own.ckpt")
    command = ["infer", *FILES, "--out", "run", "--report", "false", "--steps", "8", "--checkpoint", "own.ckpt"]
    assert main(command) == 0
    change()
    for expected in (skipped, 2):
        capsys.readouterr()
        assert main([*command, *flags]) == 0
        assert capsys.readouterr().out.count("finished already") == expected


def test_sigterm_saves_the_partial_result(capsys, monkeypatch):
    advance = Schedule.advance

    def advance_and_terminate(self, *arguments, **keywords):
        advance(self, *arguments, **keywords)
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(Schedule, "advance", advance_and_terminate)
    assert main(["infer", *FILES, "--out", "run", "--report", "false", "--steps", "100"]) == 143
    assert "SIGTERM" in capsys.readouterr().err and hermes_pl.Reconstruction.load("run").posterior.cut_short
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_during_saving_is_deferred(signal_number, monkeypatch):
    save = hermes_pl.Reconstruction.save

    def signal_and_save(*arguments):
        signal.raise_signal(signal_number)
        return save(*arguments)

    monkeypatch.setattr(hermes_pl.Reconstruction, "save", signal_and_save)
    assert main(["infer", *FILES, "--out", "run", "--report", "false", "--steps", "8"]) == 128 + signal_number
    assert not hermes_pl.Reconstruction.load("run").posterior.cut_short


def test_ctrl_c_in_a_rerun_keeps_the_complete_result(capsys, monkeypatch):
    command, advance = ["infer", *FILES, "--out", "run", "--report", "false", "--steps", "100"], Schedule.advance
    assert main(command) == 0

    def interrupted(self, *arguments, **keywords):
        advance(self, *arguments, **keywords)
        raise KeyboardInterrupt

    monkeypatch.setattr(Schedule, "advance", interrupted)
    assert main(command) == 130 and "keeps its complete result" in capsys.readouterr().out
    assert settings("run/cut-short")["steps"] < settings("run")["steps"] == 100


@pytest.mark.parametrize(
    ("command", "room"),
    [
        (["infer", *FILES, "--steps", "8"], 20_000),
        (["train", *FILES, "--steps", "2", "--batch_size", "1"], 100_000),
        (["train", *FILES, "--steps", "2", "--batch_size", "1"], 500),
        (["simulate"], 500),
    ],
)
def test_a_full_disk_is_one_line_that_names_the_place(command, room):
    resource = pytest.importorskip("resource")
    assert main([*command, "--out", "warm"]) == 0  # fills the kernels' cache, which has no room either
    done = subprocess.run(
        [sys.executable, "-B", "-m", "hermes_pl", *command, "--out", "cramped"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 2 and "cramped" in done.stderr and done.stderr.count("\n") == 1, done.stderr


FABRIC = """
import hermes_pl, lightning_fabric, numpy as np, sys
from hermes_pl.mcmc.ranks import Ranks

def run(fabric):
    result = hermes_pl.reconstruct("edges.csv", "snapshots.csv", steps=40, distributed=True)
    np.savez(f"{fabric.global_rank}.npz", size=Ranks(True).size, sums=result.posterior.sums)

if __name__ == "__main__":
    lightning_fabric.Fabric(accelerator="cpu", strategy=sys.argv[1], devices=2).launch(run)
"""


@pytest.mark.parametrize("launcher", ["ddp_spawn", "ddp_fork", "slurm"])
def test_fabrics_launchers_share_the_chains(launcher):
    Path("run.py").write_text(FABRIC)
    if launcher == "slurm":  # srun starts the processes, and says only this
        job = {
            "SLURM_NTASKS": "2",
            "SLURM_NTASKS_PER_NODE": "2",
            "SLURM_JOB_ID": str(os.getpid()),
            "SLURM_NODEID": "0",
            "SLURM_NODELIST": "127.0.0.1",
        }
        tasks = [job | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank} for rank in "01"]
    else:
        tasks = [{}]
    command = [sys.executable, "run.py", launcher.replace("slurm", "ddp")]
    processes = [subprocess.Popen(command, env=os.environ | task) for task in tasks]
    assert [process.wait(300) for process in processes] == [0] * len(tasks)
    with pytest.warns(UserWarning, match="this process is alone"):
        alone = hermes_pl.reconstruct("edges.csv", "snapshots.csv", steps=40, distributed=True)
    for rank in (0, 1):
        assert np.load(f"{rank}.npz")["size"] == 2
        np.testing.assert_array_equal(np.load(f"{rank}.npz")["sums"], alone.posterior.sums)


def test_a_progress_bar_shows_on_a_terminal_only(capsys):
    ours, theirs = pytest.importorskip("pty").openpty()
    command = [sys.executable, ROOT / "infer.py", *FILES, "--steps", "20"]
    subprocess.run(
        command,
        stderr=theirs,
        stdout=subprocess.DEVNULL,
        env=os.environ | {"TQDM_NCOLS": "80", "TQDM_NROWS": "24"},
        check=True,
    )
    os.close(theirs)
    assert b"Sampling" in os.read(ours, 10_000)
    os.close(ours)
    main(["infer", *FILES, "--steps", "20"])
    assert not capsys.readouterr().err


def test_two_processes_give_exactly_the_result_of_one():
    common = ["infer", *FILES, "--chains", "40", "--report", "false", "--device", "cpu", "--out"]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node", "2", "--master_addr", "127.0.0.1"]
    subprocess.run(
        [*launcher, "-m", "hermes_pl", *common, "two"],
        check=True,
        timeout=300,
        env=os.environ | {"OMP_NUM_THREADS": "1"},
    )
    subprocess.run(
        [sys.executable, "-m", "hermes_pl", *common, "one"], check=True, env=os.environ | {"OMP_NUM_THREADS": "1"}
    )
    one, two = (hermes_pl.Reconstruction.load(name) for name in ("one", "two"))
    np.testing.assert_array_equal(one.posterior.sums, two.posterior.sums)
    assert one.summary["diagnostics"] == two.summary["diagnostics"] and one.transmissions.equals(two.transmissions)
