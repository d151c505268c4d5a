"""`hermes-pl benchmark`, with small simulated outbreaks in place of the data sets."""

import shutil
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import yaml
from matplotlib.image import imread

import hermes_pl
from hermes_pl.benchmark.datasets import FILES
from hermes_pl.benchmark.paper import cases, suite
from hermes_pl.benchmark.paper.runs import Runs
from hermes_pl.benchmark.paper.settings import EXPERIMENTS, Settings
from hermes_pl.benchmark.paper.tables import DEFAULT, MIDPOINT, PAPER, PUBLISHED, Row
from hermes_pl.commands import main
from hermes_pl.data import History
from hermes_pl.synthetic.cases import Case

HOMES = {"train": "training.fit", "reconstruct": "benchmark.paper.runs"}

TINY = {
    "datasets": ["ba-sir"],
    "paper_chains": 4,
    "paper_steps": 4,
    "tuning_steps": 1,
    "nodes_per_step": 100,
    "default_chains": 4,
    "default_steps": 4,
    "spans": [3, 6],
    "snapshots_sets": ["ba-sir"],
    "snapshot_counts": [2, 3],
    "training_sets": ["ba-sir"],
    "training_steps": [0, 1],
    "mcmc_steps": [4, 25],
    "mcmc_seeds": 2,
}


@pytest.fixture(scope="module")
def case():
    return hermes_pl.simulate(nodes=60, end=6, sources=6, infection_rate=0.15)


@pytest.fixture(scope="module")
def paper(case, tmp_path_factory):
    """Runs the command with tiny settings."""
    config = tmp_path_factory.mktemp("config") / "tiny.yaml"
    config.write_text(yaml.safe_dump(TINY))

    def run(out, *flags, on=case):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(suite, "load_dataset", lambda name: on)
            return main(["benchmark", "paper", "--config", str(config), "--out", str(out), *flags])

    return run


@pytest.fixture(scope="module")
def finished(paper, tmp_path_factory):
    out = tmp_path_factory.mktemp("paper")
    assert paper(out) == 0
    return out


@pytest.fixture
def calls(monkeypatch):
    """The keywords of each call of `train` and `reconstruct`."""
    seen = SimpleNamespace(train=[], reconstruct=[])
    for name, log in vars(seen).items():

        def spy(*arguments, real=getattr(hermes_pl, name), log=log, **keywords):  # noqa: B008
            log.append(keywords)
            return real(*arguments, **keywords)

        monkeypatch.setattr(f"hermes_pl.{HOMES[name]}.{name}", spy)
    return seen


def table(out, name):
    return pd.read_csv(out / f"{name}.csv", keep_default_na=False, na_values=[""])


def direct(case, **keywords):
    return hermes_pl.reconstruct(
        case.edges, case.snapshots, **case.keywords | {"chains": 4, "steps": 4, "device": "cpu"} | keywords
    )


def shown(value):
    return pytest.approx(value, abs=5.1e-5)


def path_of_four(infection, recovery, end, times):
    edges = pd.DataFrame({"source": [0, 1, 2], "target": [1, 2, 3]})
    return Case(edges, pd.RangeIndex(4), History(*np.array([infection, recovery], np.int16)), end, "sir", times)


def test_every_experiment_writes_its_tables_and_a_figure(finished):
    assert len(EXPERIMENTS) == 9
    for name in EXPERIMENTS:
        markdown = (finished / f"{name}.md").read_text()
        assert markdown.count("\n| ba-sir |") == len(table(finished, name)) > 0
        assert imread(finished / f"{name}.png").std() > 0


def test_the_tables_hold_what_the_library_gives(finished, case):
    row, result = table(finished, "two-snapshots").iloc[0], direct(case)
    scores = hermes_pl.evaluate(result, case)
    assert (row["F1: default"], row["NRMSE: default"]) == shown((scores["f1"], scores["nrmse"]))
    assert (row["F1: published (quoted)"], row["NRMSE: best published (quoted)"]) == (0.8640, 0.0981)

    untrained = direct(case, method="paper", checkpoint="none")
    assert table(finished, "training")["F1: paper method"][0] == shown(hermes_pl.evaluate(untrained, case)["f1"])
    for column, run in (("error: default", result), ("error: paper method", untrained)):
        errors = [run.summary[name]["mean"] - 0.1 for name in ("infection_rate", "recovery_rate")]
        assert table(finished, "rates")[column].tolist() == shown(errors)

    repeats = [hermes_pl.evaluate(direct(case, steps=25, seed=seed), case)["f1"] for seed in (0, 1)]
    row = table(finished, "mcmc").iloc[1]
    assert (row["F1: default"], row["F1 sd: default"]) == shown((np.mean(repeats), np.std(repeats, ddof=1)))
    assert "| 0.8626 ± 0.0006 |" in (finished / "mcmc.md").read_text()

    errors = [hermes_pl.evaluate(direct(case, sources=count), case)["nrmse"] for count in (3, 6, 9)]
    assert table(finished, "sources")["NRMSE: default"].tolist() == shown([*errors, max(errors), min(errors)])


def test_experiments_share_proposals(finished):
    # Two snapshots, one, three, the short span, the two halves, and one from scratch.
    assert len(list(finished.rglob("*.ckpt"))) == 7


def test_a_second_run_does_no_work_and_writes_the_same(paper, finished, tmp_path, calls):
    shutil.copytree(finished / "kept", tmp_path / "kept")
    assert paper(tmp_path) == 0
    assert calls.train == calls.reconstruct == []
    for name in EXPERIMENTS:
        assert (tmp_path / f"{name}.csv").read_text() == (finished / f"{name}.csv").read_text()


@pytest.mark.parametrize(
    ("flags", "trained", "methods"),
    [
        (["--paper-steps", "5"], 0, ["paper"]),
        (["--default-steps", "5"], 0, [None]),
        (["--tuning-steps", "2"], 1, ["paper"]),
        (["--seed", "7"], 1, ["paper", None]),
    ],
)
def test_a_changed_setting_redoes_what_depends_on_it(paper, finished, tmp_path, calls, flags, trained, methods):
    shutil.copytree(finished / "kept", tmp_path / "kept")
    assert paper(tmp_path, *flags, "--only", "two-snapshots") == 0
    assert len(calls.train) == trained
    assert [keywords.get("method") for keywords in calls.reconstruct] == methods


def test_other_data_or_other_pretrained_weights_are_not_served_old_runs(case, tmp_path, calls, monkeypatch):
    settings = Settings.of(**TINY)
    for each in (case, case, replace(case, edges=case.edges[1:])):
        Runs(settings, tmp_path, "cpu").default(each)
    assert len(calls.reconstruct) == 2
    (tmp_path / "other.ckpt").write_bytes(b"other")
    monkeypatch.setattr("hermes_pl.benchmark.paper.runs.PRETRAINED", tmp_path / "other.ckpt")
    Runs(settings, tmp_path, "cpu").default(case)
    assert len(calls.reconstruct) == 3


def test_an_interrupted_run_is_not_kept_but_its_proposal_is(paper, case, tmp_path, calls):
    with pytest.MonkeyPatch.context() as patch:
        half = SimpleNamespace(posterior=SimpleNamespace(cut_short=True))
        patch.setattr("hermes_pl.benchmark.paper.runs.reconstruct", lambda *_, **__: half)
        assert paper(tmp_path, "--only", "two-snapshots") == 130
    assert paper(tmp_path, "--only", "two-snapshots") == 0
    assert (len(calls.train), len(calls.reconstruct)) == (1, 2)
    assert calls.train[0]["batch_size"] == round(100 / (case.history.infection <= case.end).sum())


def test_only_unexplained_infections_get_a_background_rate(paper, finished, tmp_path, calls):
    leap = path_of_four([0, 7, 7, 5], [7, 7, 7, 7], 6, [3, 6])
    assert paper(tmp_path, "--only", "two-snapshots", on=leap) == 0
    assert [keywords.get("background_rate") for keywords in calls.train + calls.reconstruct] == [0.001, 0.001, None]
    assert table(tmp_path, "two-snapshots")["note"].tolist() == ["background"]
    assert "background rate of 0.001" in (tmp_path / "two-snapshots.md").read_text()
    assert "background" not in (finished / "two-snapshots.md").read_text()


def test_the_midpoint_is_the_middle_of_each_window():
    guess = cases.midpoint(path_of_four([0, 2, 6, 11], [4, 9, 11, 11], 10, [5, 10]))
    assert np.array(guess).tolist() == [[3, 3, 8, 11], [3, 8, 11, 11]]


def test_the_true_halves_stitch_to_the_true_history(case):
    first, second = cases.until(case, 3), cases.since(case, 3)
    assert np.array_equal(cases.stitched(first.history, second.history, 3), case.history)
    halves = pd.concat([first.snapshots, second.snapshots])
    assert halves["state"].tolist() == case.snapshots["state"].tolist()


def test_snapshots_fall_where_the_paper_puts_them():
    case = path_of_four([0] * 4, [11] * 4, 10, [10])
    assert [cases.with_snapshots(case, count).times for count in (3, 4)] == [[3, 6, 10], [2, 5, 7, 10]]


def test_a_row_names_every_column_that_beats_the_default():
    columns = {
        DEFAULT: {"F1": 0.8, "NRMSE": 0.1},
        PUBLISHED: {"F1": 0.9, "NRMSE": 0.2},
        PAPER: {"F1": 0.80001, "NRMSE": 0.09},
        MIDPOINT: {"F1": 0.7, "NRMSE": 0.05},
    }
    assert Row("set", None, columns).losses == "F1: published (quoted); NRMSE: paper method, midpoint"
    assert Row("set", None, {DEFAULT: {"error": 0.01}, PAPER: {"error": -0.02}}).losses == ""


def test_the_bundled_settings_run_everything():
    plan = Settings.of().plan()
    assert list(plan) == list(EXPERIMENTS)
    assert plan["two-snapshots"] == plan["one-snapshot"] == list(FILES)
    assert list(Settings.of(datasets=["farmers-si"]).plan()) == ["two-snapshots", "one-snapshot", "training"]


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("paper --help", 0, "two-snapshots"),
        ("fast", 2, "speed"),
        ("paper --only table", 2, "The experiments are two-snapshots"),
        ("paper --datasets ba", 2, "The sets are ba-si"),
        ("paper --only span --datasets pol-si", 2, "span_sets is ['ba-sir']"),
        ("paper --paper-steps 0", 2, "`paper_steps` must be a whole number from 1 up"),
        ("paper --rates-sets pol-si", 2, "no true rates"),
        ("paper --device tpu", 2, "`device` must be"),
        ("speed --spans 3", 2, "spans is a setting of the paper benchmark"),
    ],
)
def test_help_and_bad_arguments_answer_without_torch(arguments, status, words, tmp_path):
    code = "import sys; sys.modules['torch'] = None; from hermes_pl.commands import main; sys.exit(main())"
    command = [sys.executable, "-c", code, "benchmark", *arguments.split()]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == status
    assert words in done.stdout + done.stderr
