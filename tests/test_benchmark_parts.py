"""That the benchmarks run and report. What they measure is not for tests to judge."""

import io
import pickle

import networkx as nx
import pandas as pd
import pytest

from hermes_pl.benchmark import trust
from hermes_pl.benchmark.gpu import real_data
from hermes_pl.benchmark.learning import localisation
from hermes_pl.commands import main


def test_a_part_of_speed_writes_every_stage(tmp_path, capsys):
    assert main(["benchmark", "speed", "--only", "small", "--out", str(tmp_path)]) == 0
    table = pd.read_csv(tmp_path / "small.csv", index_col="measure")
    assert {"then history", "within reconstruct: network", "peak memory"} <= set(table.index) and (
        table.value > 0
    ).all()
    assert main(["benchmark", "trust", "--only", "small"]) == 2
    assert "Its parts are sources, verdicts, families, proposals" in capsys.readouterr().err


def test_gpu_benchmark_scores_both_methods_from_one_trained_checkpoint(case, monkeypatch, undrawn_curves):
    monkeypatch.setattr(real_data, "load_dataset", lambda name: case)
    monkeypatch.setattr(real_data, "TRAINING_STEPS", 1)
    rows = {name: values for name, *values, _ in real_data.train_and_reconstruct("simulated", "cpu")}
    assert rows["paper: iterations"] == [100, 100]
    for method in ("default", "paper"):
        first_f1, second_f1 = rows[f"{method}: F1"]
        assert first_f1 == second_f1 > 0.75


def test_gpu_benchmark_rejects_the_cpu_device(capsys):
    assert main(["benchmark", "gpu", "--device", "cpu"]) == 2
    assert "device must be 'cuda'" in capsys.readouterr().err


def test_the_race_finds_the_pretrained_proposal_ahead(monkeypatch):
    monkeypatch.setattr(trust, "LADDER", [2])
    cases = list(trust.outbreaks(1, 100, family="lattice", nodes=400, **trust.FEW_SOURCES["lattice"]))
    rows = {name: value for name, value, _ in trust.race("grid", cases, "cpu")}
    assert rows["grid, pretrained: NRMSE then"] < 0.8 * rows["grid, untrained: NRMSE then"]
    assert "grid, untrained: given up after" in rows


def test_the_localisation_benchmark_scores_every_method(monkeypatch):
    monkeypatch.setattr(
        localisation, "_adjacency", lambda graph: nx.to_scipy_sparse_array(nx.karate_club_graph(), weight=None)
    )
    for name, value in {"SETS": 6, "TRAINING_SETS": 4, "ITERATIONS": 16, "TRAINING": {"steps": 1}}.items():
        monkeypatch.setattr(localisation, name, value)
    rows = {name: value for name, value, _ in localisation.localise("karate", "cpu")}
    assert len(rows) == 4 * 4 * 2 and min(rows[f"{kind}, degree: AUC"] for kind in ("IC", "LT", "SI", "SIR")) > 0.9


def test_its_graphs_cannot_run_code():
    with pytest.raises(pickle.UnpicklingError, match="not part of a matrix"):
        localisation._Matrices(io.BytesIO(pickle.dumps(print))).load()
