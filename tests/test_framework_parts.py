"""The proposal's distribution, the dataset, tensor inputs, and the data module's sources of outbreaks."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from enumeration import enumerate_histories
from pytorch_lightning import Trainer
from test_lightning_conventions import TRAINER
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader

import hermes_pl
from hermes_pl import InputError, OutbreakDataModule, OutbreakDataset, ProposalModule
from hermes_pl.commands import main
from hermes_pl.io import read
from hermes_pl.io.graphs.kinds import is_graph_list
from hermes_pl.options import InputOptions
from hermes_pl.proposal.checkpoint import read_checkpoint
from hermes_pl.proposal.features import EDGE_FEATURE_COUNT, NODE_FEATURE_COUNT
from hermes_pl.training.data import TRAINING, VALIDATION

PATH = torch.tensor([[0, 1, 1, 2, 2, 3], [1, 0, 2, 1, 3, 2]])
STATES = {3: dict(enumerate("RIIS"))}
RATES = {"infection_rate": 0.3, "recovery_rate": 0.2, "sources": 1, "end": 5}
pytestmark = [pytest.mark.filterwarnings("ignore:.*(many workers|LeafSpec)"), pytest.mark.usefixtures("undrawn_curves")]


def test_log_prob_is_normalized_and_matches_sample_frequencies():
    keywords = {"sources": 1, "background_rate": 0}
    proposal = ProposalModule.pretrained().build_proposal(nx.path_graph(4), STATES, **keywords)
    bounds = read(nx.path_graph(4), STATES, InputOptions(**keywords)).problem.evidence.bounds
    histories = torch.from_numpy(np.stack(enumerate_histories(bounds), axis=2)).long()
    probabilities = proposal.log_prob(histories).exp()
    assert probabilities.sum().item() == pytest.approx(1, abs=1e-5) and (probabilities == 0).any()
    torch.manual_seed(0)
    samples = proposal.sample((200, 100))
    frequencies = (samples.view(-1, 1, 4, 2) == histories).all(dim=(2, 3)).float().mean(dim=0)
    assert (frequencies - probabilities).abs().max() < 0.01 and not frequencies[probabilities == 0].any()
    assert proposal.log_prob(samples[:3, :2]).shape == (3, 2)


def test_log_prob_gradient_matches_finite_differences():
    module = ProposalModule.pretrained().double()
    history = torch.tensor([[0, 2], [1, 4], [3, 4], [4, 4]])

    def compute_log_probability():
        return module.build_proposal(nx.path_graph(4), STATES, sources=1).log_prob(history)

    bias = module.network.head[-1].bias
    (gradient,) = torch.autograd.grad(compute_log_probability(), bias)
    before = compute_log_probability().item()
    bias.data += 0.001 * gradient
    assert compute_log_probability().item() - before == pytest.approx(0.001 * gradient.square().sum().item(), rel=0.05)


def test_distribution_covers_immune_and_uninfected_nodes():
    graph = nx.path_graph("abcd")
    observations = {0: {"a": "R"}, 2: {"a": "R", "b": "I", "c": "I", "d": "S"}}
    proposal = ProposalModule.pretrained().build_proposal(graph, observations, sources=1, unlisted="unknown")
    history = proposal.sample()
    assert list(proposal.labels) == list("abcd") and history[[0, 3]].tolist() == [[0, 0], [3, 3]]
    assert proposal.log_prob(history).isfinite()
    for node, times in ((3, [1, 3]), (0, [3, 3]), (1, [-1, 3]), (1, [70_000, 3])):
        changed = history.clone()
        changed[node] = torch.tensor(times)
        assert proposal.log_prob(changed) == -torch.inf


def test_dataset_features_are_the_snapshots_of_its_times():
    graphs = [nx.karate_club_graph(), nx.path_graph(10)]
    dataset = OutbreakDataset(graphs, 6, times=[2, 5], **RATES)
    batch = next(iter(DataLoader(dataset, batch_size=6)))
    assert batch.graph.tolist() == [0, 1] * 3 and batch.y.shape == (3 * 44, 2)
    expected = (batch.y[:, None] <= torch.tensor([2, 5])[:, None]).sum(dim=2)
    assert torch.equal(batch.x.view(-1, 2, 3).argmax(dim=2), expected)
    item = dataset[2]
    assert torch.equal(item.y, OutbreakDataset(graphs, 3, times=[2, 5], **RATES)[2].y)
    assert not torch.equal(item.y, dataset[0].y)
    for node in (item.infector >= 0).nonzero().flatten().tolist():
        infector = int(item.infector[node])
        assert graphs[0].has_edge(infector, node) and item.y[infector, 0] < item.y[node, 0] <= item.y[infector, 1]


def test_dataset_spreads_at_the_given_rate():
    dataset = OutbreakDataset(nx.complete_graph(2), 1000, end=1, sources=1, infection_rate=0.3, model="si")
    assert np.mean([item.y[:, 0].max() == 1 for item in dataset]) == pytest.approx(0.3, abs=0.05)


@pytest.mark.parametrize("graph", [PATH, PATH.numpy(), PATH.T, PATH[:, ::2].T], ids=["tensor", "array", "rows", "once"])
@pytest.mark.parametrize("convert", [torch.tensor, np.array, lambda codes: torch.tensor(codes).float()[:, None]])
def test_tensors_give_the_same_problem_as_dicts(graph, convert):
    options = InputOptions(sources=1)
    expected = read(nx.path_graph(4), STATES, options).problem.fingerprint
    assert read(graph, {3: convert([2, 1, 1, 0])}, options).problem.fingerprint == expected


@pytest.mark.parametrize(
    ("graph", "states", "message"),
    [
        (torch.ones(4, 4), torch.tensor([2, 1, 1, 0]), "two rows"),
        (PATH.float(), torch.tensor([2, 1, 1, 0]), "not integers"),
        (PATH, torch.eye(3)[[2, 1, 1, 0]], "one state code"),
        (PATH, torch.tensor([3, 1, 1, 0]), "is not a state"),
        (PATH, torch.tensor([2, 1, 1]), "unlisted"),
    ],
)
def test_invalid_tensors_are_refused(graph, states, message):
    with pytest.raises(InputError, match=message):
        hermes_pl.reconstruct(graph, {3: states}, sources=1)


def test_graph_lists_are_distinguished_from_edge_lists():
    edges = [(0, 1), (1, 2)]
    grid_edges = list(nx.grid_2d_graph(2, 2).edges)
    for graphs in ([edges], [nx.path_graph(2)], ["a.csv"], [PATH], [Data(edge_index=PATH)], [pd.DataFrame(edges)]):
        assert is_graph_list(graphs)
    for graph in (edges, grid_edges, [["a", "b"]], [], PATH, "a.csv", Data(edge_index=PATH), pd.DataFrame(edges)):
        assert not is_graph_list(graph)


def test_known_rates_on_a_graph_list_set_the_stream():
    data = OutbreakDataModule([nx.path_graph(7), nx.star_graph(11)], times=[2, 5], batch_size=20, **RATES)
    examples = data.batches(TRAINING)[0].examples
    assert {example.data.size - 1 + example.data.known_susceptible_count for example in examples} == {7, 12}
    for example in examples:
        np.testing.assert_allclose(-np.expm1(-example.parameters[:3]), [0.3, 0.2, 0])
        assert (example.history.infection == 0).sum() == 1
        assert {2, 5} <= set(example.data.bounds.find_fully_observed_times(5))


def test_train_command_takes_known_rates(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hermes_pl.simulate(nodes=40).save(".")
    command = "train --graph edges.csv --infection_rate 0.2 --end 6 --times 3 6 --steps 2 --out fit"
    assert main(command.split()) == 0
    assert read_checkpoint("fit/last.ckpt")["datamodule_hyper_parameters"]["times"] == [3, 6]


def simulate_chain(rng):
    """Infects a random run of consecutive nodes of a path, one each step."""
    first = rng.integers(15)
    return pd.DataFrame({"node": first + np.arange(5), "infected": np.arange(5)})


def test_simulator_streams_new_reproducible_outbreaks():
    data = OutbreakDataModule(nx.path_graph(20), simulator=simulate_chain, end=6, sources=1, batch_size=8)
    first, again, second = (data.batches(TRAINING)[index] for index in (0, 0, 1))
    for example in first.examples + data.batches(VALIDATION)[0].examples:
        assert example.history.infection[0, :-1].tolist() == [0, 1, 2, 3, 4]
    assert torch.equal(first.x, again.x)
    assert [each.data.node_indices[0] for each in first.examples] != [
        each.data.node_indices[0] for each in second.examples
    ]


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ([nx.path_graph(20)], {"infection_rate": 0.1}, "`infection_rate` and `end`"),
        ([nx.path_graph(20)], {"simulator": simulate_chain}, "Or give `end`"),
        ([nx.path_graph(20)], {"simulator": lambda rng: [1], "end": 5}, "as a DataFrame"),
        ([nx.path_graph(20)], {"simulator": "name", "end": 5}, "must be a function"),
        ([[nx.path_graph(4)] * 2, STATES], {}, "a list of as many"),
        ([[nx.path_graph(20)] * 2], {"simulator": simulate_chain, "end": 5}, "for one graph"),
        ([nx.path_graph(4), STATES], {"times": [1]}, "`times`"),
        ([], {"infection_rate": 0.1}, "Give a graph"),
    ],
)
def test_invalid_combinations_are_refused(arguments, keywords, message):
    with pytest.raises(InputError, match=message):
        OutbreakDataModule(*arguments, **keywords)


class RecordingNetwork(torch.nn.Module):
    """Keeps its last inputs."""

    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(NODE_FEATURE_COUNT + 1, 4)

    def forward(self, x, edge_index, edge_attr):
        RecordingNetwork.inputs = x, edge_index, edge_attr
        return self.linear(x)


def assert_attributes_match():
    """Each node's attribute is its index plus 1, and each edge's are those of its two ends."""
    x, edge_index, edge_attr = RecordingNetwork.inputs
    assert len(edge_attr) and x[:, NODE_FEATURE_COUNT].min() >= 1
    assert torch.equal(edge_attr[:, EDGE_FEATURE_COUNT:], x[:, NODE_FEATURE_COUNT][edge_index].T)


def test_custom_network_reads_graph_attributes(tmp_path):
    edge_index = torch.tensor(list(nx.random_regular_graph(4, 30, seed=0).to_directed().edges)).T
    graph = Data(x=torch.arange(1.0, 31), edge_index=edge_index, edge_attr=edge_index.T + 1.0)
    case = hermes_pl.simulate(graph, **RATES)
    module = ProposalModule(network=RecordingNetwork(), node_attr_width=1, edge_attr_width=2)
    trainer = Trainer(max_steps=1, **TRAINER)
    trainer.fit(module, OutbreakDataModule(graph, batch_size=3, **RATES))
    assert_attributes_match()
    trainer.save_checkpoint(tmp_path / "attributes.ckpt")
    keywords = {"checkpoint": tmp_path / "attributes.ckpt", "network": RecordingNetwork(), "sources": 1, "steps": 4}
    result = hermes_pl.reconstruct(graph, case.snapshots, **keywords)
    assert_attributes_match()
    assert (
        RecordingNetwork.inputs[0][:, NODE_FEATURE_COUNT].tolist()
        == (result.labels[result.data.node_indices] + 1).tolist()
    )
    with pytest.raises(InputError, match="Give a PyG graph"):
        hermes_pl.reconstruct(case.edges, case.snapshots, **keywords)
    with pytest.raises(InputError, match="reads 1 columns of `x`, but the graph has 5"):
        hermes_pl.reconstruct(graph.update({"x": torch.ones(30, 5)}), case.snapshots, **keywords)
