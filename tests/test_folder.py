import csv
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import hermes_pl
from hermes_pl import InputError, Reconstruction
from hermes_pl.results import storage as folder_module
from hermes_pl.results.manifest import read_verified_summary

HOSTILE = ["=A1", "+1", "-2", "@x", "'quoted", "<script>", "007", "a,b", 'say "hi"', "NA", "李\n"]


def on_a_path(labels, **keywords):
    first, last = keywords.pop("times", (1, 4))
    seen = {
        first: {label: "IS"[k > 0] for k, label in enumerate(labels)},
        last: {label: "RIS"[min(k, 2)] for k, label in enumerate(labels)},
    }
    return hermes_pl.reconstruct(nx.path_graph(labels), seen, steps=40, **keywords)


def assert_same(first, second):
    for name in ("nodes", "history", "transmissions", "curves", "source_candidates"):
        pd.testing.assert_frame_equal(getattr(first, name), getattr(second, name))
    pd.testing.assert_frame_equal(first.draws(), second.draws())
    np.testing.assert_array_equal(first.probabilities, second.probabilities)
    assert first.summary == second.summary and str(first) == str(second)


@pytest.mark.parametrize(
    ("labels", "keywords"),
    [
        (HOSTILE[:-1], {}),
        ([3, 1, 2], {"method": "paper"}),
        ([(0, 1), (0, 2), "x", 2.5], {"start": 0.5, "step": 0.5}),
        (["a", "b", "c"], {"start": "2024-02-28", "times": ("2024-02-29", "2024-03-04"), "end": "2024-03-06"}),
    ],
)
def test_a_saved_folder_loads_back_whole(labels, keywords, tmp_path):
    result = on_a_path(labels, **keywords)
    loaded = Reconstruction.load(result.save(tmp_path / "first", report=False))
    assert set(loaded.nodes.index) == set(labels)
    assert_same(result, loaded)
    assert_same(result, Reconstruction.load(loaded.save(tmp_path / "second", report=False)))


def test_the_files_hold_the_tables(result, tmp_path):
    result.save(tmp_path, report=False)
    nodes = pd.read_csv(tmp_path / "nodes.csv", index_col="node")
    np.testing.assert_allclose(nodes, result.nodes.astype(float), atol=1e-6)
    assert list(nodes.columns) == list(result.nodes.columns)
    assert (pd.read_csv(tmp_path / "history.csv", index_col="node").to_numpy() == result.history.to_numpy()).all()
    assert pd.read_csv(tmp_path / "transmissions.csv").in_history.sum() == result.nodes.infected_probability.sum()
    np.testing.assert_array_equal(np.load(tmp_path / "probabilities.npz")["probabilities"], result.probabilities)


def test_labels_are_inert_in_a_spreadsheet(tmp_path):
    on_a_path(HOSTILE[:-1]).save(tmp_path, report=False)
    for path in tmp_path.glob("*.csv"):
        with path.open(encoding="utf-8-sig", newline="") as file:
            cells = {cell for row in csv.reader(file) for cell in row}
        assert not [cell for cell in cells if cell.startswith(("=", "+", "@"))]
        assert path.stem != "nodes" or {"'=A1", "'+1", "-2", "''quoted", "007", "a,b"} <= cells


def test_saving_replaces_its_own_files_and_no_others(result, tmp_path):
    result.save(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    other = on_a_path([1, 2, 3])
    other.save(tmp_path, report=False)
    assert (tmp_path / "notes.txt").read_text() == "mine" and not (tmp_path / "report.html").exists()
    (tmp_path / "report.html").write_text("mine too")
    with pytest.raises(InputError, match=r"report\.html was not written by hermes_pl"):
        result.save(tmp_path)
    assert_same(other, Reconstruction.load(tmp_path))


def test_a_failed_save_leaves_the_earlier_result(result, tmp_path, monkeypatch):
    before = {path.name: path.read_bytes() for path in result.save(tmp_path, report=False).iterdir()}
    monkeypatch.setattr(folder_module, "write_archive", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        on_a_path([1, 2, 3]).save(tmp_path, report=False)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_save_cut_off_between_renames_mixes_nothing_and_can_be_redone(result, tmp_path, monkeypatch):
    result.save(tmp_path, report=False)
    other, rename = on_a_path([1, 2, 3]), Path.replace
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Path, "replace", lambda path, to: rename(path, to) if path.name == "nodes.csv" else 1 / 0)
        other.save(tmp_path, report=False)
    assert [path.name for path in tmp_path.iterdir() if not path.name.startswith(".")] == ["nodes.csv"]
    assert len(pd.read_csv(tmp_path / "nodes.csv")) == 3
    assert_same(other, Reconstruction.load(other.save(tmp_path, report=False)))


def test_folders_that_cannot_be_loaded_say_why(result, tmp_path):
    with pytest.raises(InputError, match="no complete result"):
        Reconstruction.load(tmp_path)
    archive = result.save(tmp_path, report=False) / "reconstruction.npz"
    archive.write_bytes(archive.read_bytes()[:5000])
    with pytest.raises(InputError, match="damaged"):
        Reconstruction.load(tmp_path)
    (tmp_path / "summary.json").write_text(json.dumps({"format_version": 99, "files": []}))
    with pytest.raises(InputError, match="Upgrade"):
        Reconstruction.load(tmp_path)


def test_runs_that_save_to_one_folder_at_once_leave_one_whole_result(tmp_path):
    results = {size: on_a_path(list(range(size))) for size in (3, 4, 5, 6)}
    for _ in range(4):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda each: each.save(tmp_path, report=False), results.values()))
        size = read_verified_summary(tmp_path)["input"]["nodes"]
        assert {len(pd.read_csv(tmp_path / f"{name}.csv")) for name in ("nodes", "history")} == {size}
        assert_same(results[size], Reconstruction.load(tmp_path))


def test_files_of_two_runs_do_not_load_as_one(result, tmp_path):
    on_a_path([1, 2, 3]).save(tmp_path / "other", report=False)
    shutil.copy(tmp_path / "other/summary.json", result.save(tmp_path / "run", report=False))
    with pytest.raises(InputError, match="not from the same run"):
        Reconstruction.load(tmp_path / "run")


def test_a_run_that_was_cut_short_does_not_replace_a_complete_one(result, tmp_path):
    short = Reconstruction(result.reading, result.data, replace(result.posterior, cut_short=True), result.settings, 0.1)
    assert short.save(tmp_path, report=False) == short.save(tmp_path, report=False) == tmp_path
    result.save(tmp_path, report=False)
    assert_same(short, Reconstruction.load(short.save(tmp_path, report=False)))
    assert_same(result, Reconstruction.load(tmp_path))
    result.save(tmp_path, report=False)
    assert not (tmp_path / "cut-short").exists()


@pytest.mark.parametrize("saved", ["now", "result-1"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:200],
        lambda text: "[]",
        lambda text: text.replace('"diagnostics"', '"diagnostic"'),
        lambda text: text.replace('"warm_up"', '"warm"'),
        lambda text: json.dumps(json.loads(text) | {"input": 3}),
        lambda text: json.dumps(json.loads(text) | {"files": 3}),
    ],
)
def test_a_damaged_summary_is_named(result, tmp_path, saved, damage):
    if saved == "now":
        result.save(tmp_path, report=False)
    else:
        shutil.copytree(Path(__file__).parent / "formats" / saved, tmp_path, dirs_exist_ok=True)
    (tmp_path / "summary.json").write_text(damage((tmp_path / "summary.json").read_text()))
    with pytest.raises(InputError, match=r"summary\.json.*damaged"):
        Reconstruction.load(tmp_path)
    if saved == "now":
        assert_same(result, Reconstruction.load(result.save(tmp_path, report=False)))


def test_exports_to_networkx_and_graphml(case, result, tmp_path):
    forest = result.to_networkx("forest")
    assert (
        nx.is_branching(forest) and forest.size() == (result.transmissions.query("in_history").cause == "contact").sum()
    )
    assert nx.utils.edges_equal(result.to_networkx("contacts").edges, nx.from_pandas_edgelist(case.edges).edges)
    dated = on_a_path(["<a>", "b&", "c"], start="2024-02-28", times=("2024-02-29", "2024-03-04"))
    dated.to_graphml(tmp_path / "graph.graphml")
    graph = nx.read_graphml(tmp_path / "graph.graphml")
    assert graph.edges["<a>", "b&"]["probability"] > 0.9 and graph.nodes["b&"]["infection_time"].startswith("2024-03-0")


def test_traces_export_to_arviz(result):
    posterior = result.to_arviz()["posterior"]
    assert posterior["infection_rate"].dims == ("chain", "draw")
    assert float(posterior["infection_rate"].mean()) == pytest.approx(result.summary["infection_rate"]["mean"])


@pytest.mark.parametrize("labels", [[1, 2, 3], ["1", "2", "3"], [1j, 2j, 3j], [(0, 1), 2.5, "x"], [0.5, 1.5, np.inf]])
def test_the_inputs_fingerprint_follows_its_labels(labels):
    one, same, other = (on_a_path(each).settings["input"] for each in (labels, labels, [*labels[:2], labels[1] * 4]))
    assert one == same != other


def test_an_export_sums_a_pairs_layers_and_names_the_historys():
    edges = pd.DataFrame({"source": "a", "target": "b", "layer": ["home", "work"]})
    keywords = {"infection_rate": {"home": 0.3, "work": 0.2}, "background_rate": 0, "steps": 8}
    for seed in range(6):
        result = hermes_pl.reconstruct(edges, {0: {"a": "I", "b": "S"}, 2: {"b": "I"}}, seed=seed, **keywords)
        chosen = result.transmissions.query("in_history and cause == 'contact'").layer.item()
        edge = result.to_networkx("forest").edges["a", "b"]
        assert edge["layer"] == chosen and edge["probability"] == pytest.approx(1)
