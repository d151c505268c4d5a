"""Training on recorded outbreaks, and using what it learned."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from enumeration import ExactPosterior, compute_history_weights
from pytorch_lightning import Callback, Trainer
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE

import hermes_pl
from hermes_pl import InputError, OutbreakDataModule, ProposalModule
from hermes_pl.commands import main
from hermes_pl.data.time_weights import EventTimeIndex
from hermes_pl.io import read
from hermes_pl.options import InputOptions
from hermes_pl.proposal.checkpoint import has_personal_data, load_network, read_checkpoint
from hermes_pl.proposal.correction.graph_sample import GraphSample
from hermes_pl.training.data import TEST, TRAINING, VALIDATION

NODES, END = 40, 8
EDGES = pd.DataFrame(nx.random_regular_graph(4, NODES, seed=0).edges, columns=["source", "target"])
IS_LATE = np.arange(NODES) % 2 == 1
KEYWORDS = {"blank": "undated", "unlisted": "susceptible", "observed_until": END, "sources": 1}
FAST = {"steps": 40, "validate_every": 20, "batch_size": 4, "trainer": {"accelerator": "cpu"}}
QUIET = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False, "accelerator": "cpu"}
pytestmark = pytest.mark.usefixtures("undrawn_curves")


def records(count, seed, nodes=range(NODES)):
    """Odd nodes are infected late and even ones early, whatever their contacts."""
    rng = np.random.default_rng(seed)
    node = np.concatenate([rng.choice(nodes, 12, replace=False) for _ in range(count)])
    times = np.where(IS_LATE[node], 6, 1) + rng.integers(2, size=len(node))
    return pd.DataFrame({"outbreak": np.repeat(np.arange(count), 12), "node": node, "infected": times})


PAST, TRUE = records(60, 0), records(4, 1)
SEEN = TRUE.assign(infected=TRUE.infected.where(np.arange(len(TRUE)) % 2 == 0))


def error(checkpoint, edges=EDGES, seen=SEEN, true=TRUE, **keywords):
    gaps = []
    for label, result in hermes_pl.reconstruct_many(
        edges, seen, checkpoint=checkpoint, steps=100, **KEYWORDS | keywords
    ):
        hidden = true[(true.outbreak == label) & seen.infected.isna()]
        gaps += (result.nodes.infection_time[hidden.node].to_numpy(float) - hidden.infected).tolist()
    return np.sqrt(np.mean(np.square(gaps))), result


def train(out, histories=PAST, edges=EDGES, seen=SEEN, **keywords):
    return hermes_pl.train(edges, seen, histories=histories, out=out, **KEYWORDS | FAST | keywords)


def weights(path):
    return torch.cat([value.flatten() for value in read_checkpoint(path)["state_dict"].values()])


@pytest.fixture(scope="module")
def best(tmp_path_factory):
    return train(tmp_path_factory.mktemp("fit"))


def test_training_changes_the_answer(best):
    (before, _), (after, result) = error(None), error(best)
    assert after < 1 and before > 2
    assert result.summary["settings"]["correction"] == {"applied": "general and by node", "matched_nodes": 12}
    assert "what it learned of 12 of these nodes" in " ".join(str(result).split())


def test_tensorboard_shows_that_it_helped(best):
    events = EventAccumulator(str(best.parent / "logs")).Reload()
    found, without = events.Scalars("val/default_error"), events.Scalars("val/uncorrected_error")
    assert [event.step for event in found] == [0, 19, 39] and found[0].value == pytest.approx(
        without[0].value, rel=0.05
    )
    assert found[-1].value < without[-1].value / 2 and events.Scalars("val/gain")[-1].value > 0


def test_habits_follow_labels_and_not_their_order_or_type(best):
    more = pd.concat([EDGES, pd.DataFrame({"source": [-1, -2, -3, -4], "target": [0, 1, -1, -3]})]).map(str)
    as_text = [table.assign(node=table.node.map(str)) for table in (SEEN, TRUE)]
    assert error(best, more, *as_text)[0] < 1


@pytest.mark.parametrize("renamed", [False, True])
def test_on_another_graph_only_the_general_part_applies(best, renamed):
    other = pd.DataFrame(nx.random_regular_graph(4, NODES, seed=1).edges, columns=["source", "target"])
    tables = [table.assign(node=table.node + 100 * renamed) for table in (SEEN, TRUE)]
    _, result = error(best, (EDGES if renamed else other) + 100 * renamed, *tables)
    assert result.summary["settings"]["correction"] == {"applied": "general", "matched_nodes": 0}
    assert "only its general part" in " ".join(str(result).split())


@pytest.mark.parametrize("count", [1, 2, 6])
def test_too_few_records_leave_the_answer_as_it_was(tmp_path, count):
    best = train(tmp_path, records(count, 0))
    for checkpoint in (best, tmp_path / "last.ckpt"):
        result = error(checkpoint)[1]
        assert result.summary["settings"]["correction"]["applied"] == "none" and "not applied" in str(result)
    assert read_checkpoint(best)["global_step"] == 0
    assert train(tmp_path / "simulated", None, checkpoint=best, steps=1).exists()


def test_unapplied_correction_stores_no_labels_times_or_feature_words(tmp_path):
    edges = EDGES.map("patient-{}".format)
    past, seen = (table.assign(node=table.node.map("patient-{}".format)) for table in (records(6, 0), SEEN))
    features = pd.DataFrame({"node": np.unique(edges), "ward": ["oncology", "surgery"] * (NODES // 2)})
    train(tmp_path, past, edges, seen, node_features=features, steps=2)
    assert read_checkpoint(tmp_path / "best.ckpt")["hermes_pl"]["correction"] == {"coded_width": 2}
    for path in filter(Path.is_file, tmp_path.rglob("*")):
        assert b"patient-" not in path.read_bytes() and b"oncology" not in path.read_bytes(), path


def test_run_resumed_before_the_correction_is_applied_recovers_its_records(best, tmp_path):
    with pytest.raises(SystemExit):
        train(tmp_path, trainer={"accelerator": "cpu", "callbacks": [Stop(step=5)]})
    assert not has_personal_data(read_checkpoint(tmp_path / "last.ckpt"))
    resumed = train(tmp_path, resume=True)
    assert load_network(resumed).digest() == load_network(best).digest()


def test_checkpoint_with_personal_data_is_readable_only_by_its_owner(best):
    for path in (best, best.with_name("last.ckpt")):
        assert has_personal_data(read_checkpoint(path)) and path.stat().st_mode & 0o777 == 0o600


def test_saved_result_keeps_source_weights_and_the_correction(best, tmp_path):
    seen = SEEN[SEEN.outbreak == 0].assign(source_weight=np.linspace(0.5, 2, 12))
    result = hermes_pl.reconstruct(EDGES, seen, checkpoint=best, steps=8, **KEYWORDS)
    loaded = hermes_pl.Reconstruction.load(result.save(tmp_path, report=False))
    assert np.ptp(result.data.weights.log_values) > 1
    np.testing.assert_array_equal(loaded.data.weights.log_values, result.data.weights.log_values)
    assert loaded.reading.problem.fingerprint == result.reading.problem.fingerprint


def test_graph_of_large_groups_matches_only_itself():
    def read_contacts(graph, **columns):
        table = pd.DataFrame({"node": range(80), 1: list("IS") * 40, **columns})
        return read(graph, table, InputOptions(sources=1, groups=list(columns) or None)).problem.contacts

    labels = pd.Index(map(str, range(80)))
    classes = read_contacts(None, school_class=np.arange(80) // 20)
    sample = GraphSample.from_contacts(classes, labels)
    assert sample.matches(classes, labels)
    assert not sample.matches(read_contacts(nx.random_regular_graph(4, 80, seed=0)), labels)
    assert not sample.matches(read_contacts(None, school_class=np.arange(80) % 4), labels)
    assert not sample.matches(read_contacts(None, everybody=np.ones(80)), labels)
    assert not GraphSample([], []).matches(classes, labels)


def test_records_that_teach_nothing_do_no_harm(tmp_path):
    truths = [hermes_pl.simulate(EDGES, model="si", end=END, sources=2, seed=seed).truth for seed in range(40)]
    past = pd.concat(truth.assign(outbreak=number) for number, truth in enumerate(truths)).dropna(subset="infected")
    known = {"infection_rate": 0.1, "background_rate": 0, "sources": 2, "never": "none"}
    seen = hermes_pl.simulate(EDGES, model="si", end=END, sources=2, times=[END], seed=99).snapshots
    best = hermes_pl.train(EDGES, seen, histories=past.drop(columns="recovered"), out=tmp_path, **FAST, **known)
    assert not read_checkpoint(best)["state_dict"]["network.correction.trusted"]


def test_undated_cases_in_the_records_teach_too(tmp_path):
    patchy = PAST.assign(infected=PAST.infected.mask(np.random.default_rng(0).random(len(PAST)) < 0.3))
    assert error(train(tmp_path, patchy))[0] < 1.2


def test_a_forecast_with_a_correction_is_the_reweighted_posterior(best):
    graph, seen = nx.path_graph(3), {2: dict(enumerate("IIS"))}
    known = {"infection_rate": 0.3, "background_rate": 0.05, "sources": 1, "end": 5, "chains": 256, "steps": 600}
    result = hermes_pl.reconstruct(graph, seen, checkpoint=best, **known)
    data, table = result.data, np.zeros((2, 4, 7))
    table[EventTimeIndex.from_bounds(data.bounds)] = data.weights.log_values
    assert np.ptp(table[0, 0, :3]) > 0.1 and np.ptp(table[0, 2, 3:]) == 0
    exact = ExactPosterior.from_problem(
        result.reading.problem, lambda histories: compute_history_weights(histories, table[:, :3])
    )
    np.testing.assert_allclose(result.probabilities, exact.states(5), atol=0.012)


def test_whole_outbreaks_are_held_out_and_hidden_as_the_users_are():
    data = OutbreakDataModule(EDGES, SEEN, histories=PAST, test_histories=records(5, 2), batch_size=12, **KEYWORDS)
    training, held_out = (data.scenarios[stage] for stage in (TRAINING, VALIDATION))
    assert (len(training.records), len(held_out.records), data.sizes[TEST]) == (48, 12, 5)
    assert not set(training.records) & set(held_out.records) and held_out.habits.outbreaks == 48
    examples = data.batches(VALIDATION)[0].examples
    hidden = np.concatenate([example.data.bounds.widths().infection[:-1] > 0 for example in examples])
    assert len(hidden) == 12 * 12 and 0.35 < hidden.mean() < 0.65
    assert all(example.data.bounds.contains(example.history).all() for example in examples)


def test_an_outbreak_never_sees_its_own_times_among_the_habits():
    apart = pd.concat(records(1, k, range(12 * k, 12 * k + 12)).assign(outbreak=k) for k in range(3))
    scenario = OutbreakDataModule(EDGES, SEEN, histories=apart, **KEYWORDS).scenarios[TRAINING]
    example = scenario(np.random.default_rng(0), 0)
    assert scenario.habits.counts.any() and not example.lesson.cells.features[:, -17:].any()


def test_dated_records_from_before_the_start_and_groups():
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(END + 1), "D")
    past = PAST.assign(infected=day[PAST.infected] - pd.to_timedelta(30 * (PAST.outbreak + 1), "D"))
    seen = pd.DataFrame(
        {"node": range(NODES), "home": np.arange(NODES) // 4, "date": day[-1], "state": list("IS") * 20}
    )
    data = OutbreakDataModule(None, seen, histories=past, groups=["home"], start=day[0], sources=1)
    example = data.batches(TRAINING)[0].examples[0]
    assert (example.data.end, example.history.infection.min(), data.records.records[0].contacts.edges) == (END, 0, 60)


class Stop(Callback):
    def __init__(self, step=30):
        self.step = step

    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step == self.step:
            sys.exit()


def test_a_killed_run_resumes_elsewhere_to_the_same_bits(best, tmp_path):
    with pytest.raises(SystemExit):
        train(tmp_path / "cut", trainer={"accelerator": "cpu", "callbacks": [Stop()]})
    shutil.move(tmp_path / "cut", tmp_path / "moved")
    with pytest.raises(InputError, match="input is not the same"):
        train(tmp_path / "moved", records(60, 5), resume=True)
    assert torch.equal(weights(train(tmp_path / "moved", resume=True, workers=1)), weights(best))


def test_a_correction_is_trained_further_on_records_but_not_on_simulations(best, tmp_path):
    assert error(train(tmp_path / "more", records(60, 7), checkpoint=best, steps=1))[0] < 1
    with pytest.raises(InputError, match="would undo"):
        train(tmp_path / "simulated", None, checkpoint=best)


def test_two_processes_learn_one_correction(tmp_path):
    for name, table in {"edges": EDGES, "seen": SEEN, "past": PAST}.items():
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    settings = {
        "graph": "edges.csv",
        "observations": "seen.csv",
        "histories": "past.csv",
        "out": "fit",
        **KEYWORDS,
        **FAST,
    }
    (tmp_path / "fit.yaml").write_text(
        json.dumps(settings | {"trainer": {"accelerator": "cpu", "devices": 2, "strategy": "ddp"}})
    )
    command = [sys.executable, "-m", "hermes_pl", "train", "--config", "fit.yaml"]
    assert "The correction helps" in subprocess.check_output(command, cwd=tmp_path, text=True, timeout=300)
    assert error(tmp_path / "fit/best.ckpt")[0] < 1


def test_a_users_own_trainer_and_network_fit_test_and_predict(tmp_path):
    data = OutbreakDataModule(EDGES, SEEN, histories=PAST, batch_size=4, batches_per_epoch=20, **KEYWORDS)
    module, trainer = (
        ProposalModule(network=GraphSAGE(-1, 8, 2)),
        Trainer(max_epochs=2, default_root_dir=tmp_path, **QUIET),
    )
    trainer.fit(module, data)
    (scores,) = trainer.test(module, data, verbose=False)
    assert scores["test/default_error"] < scores["test/uncorrected_error"] / 2
    path = trainer.checkpoint_callback.best_model_path
    assert Path(path).stat().st_mode & 0o777 == 0o600
    loaded = ProposalModule.load_from_checkpoint(path, network=GraphSAGE(-1, 8, 2), weights_only=True)
    expected = hermes_pl.reconstruct_many(EDGES, SEEN, checkpoint=loaded, **KEYWORDS)
    for (label, found), (other, result) in zip(trainer.predict(module, data), expected, strict=True):
        assert label == other and found.summary["settings"]["correction"]["matched_nodes"] == 12
        np.testing.assert_array_equal(found.probabilities, result.probabilities)


def test_both_commands_take_a_network_of_the_users(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [place for place in sys.path if place])
    Path("my_network.py").write_text("from torch_geometric.nn import GCN\nclass Mine(GCN): pass\n")
    network = ["--network.class_path", "my_network.Mine", "--network.init_args"]
    own, wider = ([*network, f"{{in_channels: -1, hidden_channels: {width}, num_layers: 2}}"] for width in (8, 9))
    assert (
        main(["train", "--steps", "2", "--batch_size", "1", "--out", "fit", "--trainer.accelerator", "cpu", *own]) == 0
    )
    infer = ["infer", "--steps", "2", "--checkpoint", "fit/best.ckpt"]
    assert main([*infer, *own]) == 0
    for flags, words in (
        ([], "Name it in `network`"),
        (wider, "not those of this"),
        (["--network", "os.system"], "not a torch"),
    ):
        assert main([*infer, *flags]) == 2 and words in capsys.readouterr().err


@pytest.mark.parametrize("form", ["file", "pyg"])
def test_node_features_teach_what_no_habit_can(tmp_path, form):
    """The outbreaks to reconstruct are among nodes that no record has, on a graph that tells nothing."""
    past, true, graph = records(60, 0, range(26)), records(4, 1, range(26, NODES)), EDGES
    seen, given = true.assign(infected=true.infected.where(SEEN.infected.notna())), {}
    if form == "file":
        table = pd.DataFrame(
            {"ID": range(NODES), "Shift": np.where(IS_LATE, "Late", "early"), "age": [30.5, None] * 20}
        )
        table.sample(frac=1, random_state=0).to_csv(tmp_path / "people.csv", sep=";", decimal=",", index=False)
        given = {"node_features": tmp_path / "people.csv"}
    else:
        arcs = torch.tensor(EDGES.to_numpy().T)
        graph = Data(x=torch.tensor(IS_LATE[:, None]), edge_index=torch.cat([arcs, arcs.flip(0)], dim=1))
    best = train(tmp_path / "fit", past, graph, seen, **given | {"steps": 100, "validate_every": 50})
    found, result = error(best, graph, seen, true, **given)
    assert found < 1.5 and result.summary["settings"]["correction"]["matched_nodes"] == 0
    with pytest.raises(InputError, match="trained with `node_features`"):
        error(best, EDGES, seen, true)


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"histories": PAST.drop(columns="outbreak").drop_duplicates("node")}, "needs an `outbreak` column"),
        ({"seen": TRUE}, "no time to reconstruct"),
        ({"method": "paper"}, "simulated histories alone"),
        ({"background_rate": 0}, "recorded outbreak '0': No contact can explain"),
        ({"histories": None, "node_features": np.ones((NODES, 1))}, "need `histories`"),
        ({"node_features": pd.DataFrame({"node": ["x"], "age": [1]})}, "share no label"),
        ({"node_features": pd.DataFrame({"node": [1, 1], "age": [1, 2]})}, "has a second row"),
        ({"node_features": pd.DataFrame({"node": [1, 2, 3], "age": [1, 2, "old"]})}, "'old' is not a number"),
    ],
)
def test_records_and_features_that_cannot_be_used_are_refused(tmp_path, keywords, words):
    with pytest.raises(InputError, match=words):
        train(tmp_path, **keywords)


def test_hparams_name_the_files_and_are_right_after_a_resume(tmp_path):
    EDGES.to_csv(tmp_path / "edges.csv", index=False)
    for steps in (2, 3):
        train(tmp_path / "fit", edges=tmp_path / "edges.csv", steps=steps, resume=True)
    contents = EventAccumulator(str(tmp_path / "fit/logs")).Reload().PluginTagToContent("hparams")
    shown = metadata.parse_session_start_info_plugin_data(contents[metadata.SESSION_START_INFO_TAG]).hparams
    assert shown["steps"].number_value == 3 and shown["checkpoint"].string_value == "pretrained"
    assert shown["graph"].string_value.endswith("edges.csv") and shown["histories"].string_value == "DataFrame"
