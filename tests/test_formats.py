"""Files that a release wrote must open, whole, in every later one. Add to `formats/`, and never regenerate it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from hermes_pl import ProposalModule, Reconstruction, reconstruct, train
from hermes_pl.proposal.checkpoint import load_network, read_checkpoint

FORMATS = Path(__file__).with_name("formats")


@pytest.mark.parametrize("folder", ["result-1", "result-1-outlier", "result-2", "result-3", "result-4"])
def test_a_saved_result_gives_the_files_that_were_saved_with_it(folder, tmp_path):
    saved = FORMATS / folder
    summary = json.loads((saved / "summary.json").read_text())
    result = Reconstruction.load(saved)
    for each in (result, Reconstruction.load(result.save(tmp_path))):
        np.testing.assert_allclose(each.probabilities, np.load(saved / "probabilities.npz")["probabilities"], atol=1e-6)
        assert each.draws(4).index.get_level_values("draw").nunique() == 4
        assert each.summary["diagnostics"] == summary["diagnostics"]
        for name in ("infection_rate", "recovery_rate", "background_rate", "sources"):
            assert each.traces[name].mean() == pytest.approx(summary[name]["mean"], rel=1e-5)
    for name in ("nodes", "history", "transmissions", "onward_infections", "curves"):
        then = pd.read_csv(saved / f"{name}.csv")
        if summary["format_version"] < 5:  # Format 5 redefined these columns as expected values.
            then = then.drop(columns=then.filter(like="reproduction_number"))
        pd.testing.assert_frame_equal(pd.read_csv(tmp_path / f"{name}.csv")[then.columns], then)


def test_a_run_of_checkpoint_format_1_resumes(tmp_path):
    edges = pd.DataFrame({"source": [0, 1, 2, 3, 0, 5], "target": [1, 2, 3, 4, 2, 6]})
    seen = {time: dict(enumerate(row)) for time, row in {0: "ISSSSSS", 2: "IIISSSS", 4: "RIIISSS"}.items()}
    sizes = {"checkpoint": "none", "width": 4, "edge_width": 2, "layers": 1, "batch_size": 2, "validate_every": 2}
    shutil.copy(FORMATS / "checkpoint-1-last.ckpt", tmp_path / "last.ckpt")
    train(
        edges, seen, out=tmp_path, steps=5, resume=True, method="paper", infection_rate=0.3, recovery_rate=0.2, **sizes
    )
    assert read_checkpoint(tmp_path / "last.ckpt")["global_step"] == 5


@pytest.mark.parametrize("version", [1, 3])
def test_a_checkpoint_proposes_what_it_did(version):
    result, path = Reconstruction.load(FORMATS / f"result-{version}"), FORMATS / f"checkpoint-{version}.ckpt"
    for network in (load_network(path), ProposalModule.load_from_checkpoint(path, weights_only=True).network):
        found = network.coefficients(result.data, result.posterior.fixed)
        np.testing.assert_allclose(found, np.load(FORMATS / f"checkpoint-{version}-coefficients.npy"), atol=1e-3)


def test_checkpoint_format_4_estimates_what_it_did():
    result, then = Reconstruction.load(FORMATS / "result-4"), np.load(FORMATS / "checkpoint-4-advice.npz")
    advice = load_network(FORMATS / "checkpoint-4.ckpt").predict(result.data, result.posterior.fixed, "cpu")
    for name, found in (advice.estimates._asdict() | {"coefficients": advice.coefficients}).items():
        np.testing.assert_allclose(found, then[name], atol=1e-3)


def test_checkpoint_format_2_corrects_as_it_did():
    edges = pd.DataFrame({"source": list("abcdefgh"), "target": list("bcdefgha")})
    seen = pd.DataFrame({"node": list("abcde"), "infected": [1, None, None, 5, None]})
    features = pd.DataFrame({"node": list("abcdefgh"), "age": range(8), "shift": ["day", "night"] * 4})
    keywords = {"blank": "undated", "unlisted": "susceptible", "observed_until": 6, "node_features": features}
    result = reconstruct(edges, seen, checkpoint=FORMATS / "checkpoint-2.ckpt", steps=8, **keywords)
    assert result.summary["settings"]["correction"] == {"applied": "general and by node", "matched_nodes": 5}
    np.testing.assert_allclose(result.data.weights.log_values, np.load(FORMATS / "checkpoint-2-weights.npy"), atol=1e-2)
