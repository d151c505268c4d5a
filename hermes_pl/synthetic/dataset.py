"""The simulator as a PyG dataset."""

from typing import Any

import numpy as np
import torch

from hermes_pl.data import ALWAYS
from hermes_pl.errors import InputError
from hermes_pl.io.graphs.attributes import GraphAttributes
from hermes_pl.io.graphs.kinds import is_graph_list
from hermes_pl.synthetic.cases import Simulator
from hermes_pl.system.pyg import Data, Dataset


class OutbreakDataset(Dataset):
    """Simulated outbreaks. Item `k` is on graph `k % len(graphs)`, and is a function of the seed and `k` alone.

    Each item is a `Data` over all the nodes, in the order of `labels[graph]`:

    - `x`: (node, snapshot * state) floats, the one-hot state at each of `times`. The states are S, I and R, or S, E, I
      and R with `incubation`.
    - `y`: (node, 2) integers, the true steps of infection and recovery, with `end + 1` for never.
    - `infector`: (node,) the index in its graph of the node that infected each, or -1.
    - `edge_index`, `edge_weight`, `edge_time`: the contacts, in both directions unless they are directed. The time of
      a permanent contact is -1.
    - `node_attr`, `edge_attr`: a PyG graph's own `x` and `edge_attr`, if it has them.
    - `graph`: the index of its graph.

    Args:
        graphs: A graph as for `reconstruct`, a list of graphs, or None to generate one as `simulate` does.
        length: The number of outbreaks.
        transform: A function that is applied to each item.
        **keywords: Those of `simulate`, such as `end`, `times`, `sources`, `infection_rate` and `seed`.
    """

    def __init__(self, graphs: Any, length: int, transform: Any = None, **keywords: Any) -> None:
        super().__init__(transform=transform)
        if not isinstance(length, int | np.integer) or length < 0:
            raise InputError(f"`length` must be a whole number from 0 up, not {length!r}.")
        graphs = list(graphs) if is_graph_list(graphs) else [graphs]
        self._length = int(length)
        self._simulators = [Simulator.from_keywords(graph, keywords) for graph in graphs]
        self.labels = [simulator.labels for simulator in self._simulators]
        self.times = self._simulators[0].times
        self._graphs = list(map(_build_static_data, graphs, self._simulators, strict=True))

    def len(self) -> int:
        return self._length

    def get(self, idx: int) -> Data:
        graph_index = idx % len(self._simulators)
        simulator = self._simulators[graph_index]
        seed = int(np.random.SeedSequence([simulator.options.seed, idx]).generate_state(1)[0])
        case = simulator.draw_case(seed, np.random.default_rng(seed))
        codes = case.history.states(case.end)[:, self.times]
        one_hot = np.eye(len(case.history) + 1, dtype=np.float32)[codes]
        return Data(
            x=torch.from_numpy(one_hot).flatten(1),
            y=torch.from_numpy(np.stack(case.history.ends, axis=1)).long(),
            infector=torch.tensor(case.infector).long().clamp(min=-1),
            graph=graph_index,
            **self._graphs[graph_index],
        )


def _build_static_data(graph: Any, simulator: Simulator) -> dict[str, torch.Tensor]:
    """Return the attributes that all items on `graph` share. Each group is expanded to its pairs."""
    contacts = simulator.problem.contacts
    contacts = contacts.expand_groups_to_edges(contacts.nodes) if len(contacts.groups.node) else contacts
    edge_index = np.stack([contacts.source, contacts.target]).astype(np.int64)
    arrays = {
        "edge_index": edge_index,
        "edge_weight": contacts.weight.astype(np.float32),
        "edge_time": np.where(contacts.step == ALWAYS, -1, contacts.step).astype(np.int64),
    }
    if attributes := GraphAttributes.from_graph(graph, simulator.labels):
        own = {"node_attr": attributes.gather_node_values(), "edge_attr": attributes.gather_edge_values(edge_index)}
        arrays |= {name: values for name, values in own.items() if values.shape[1]}
    return {name: torch.from_numpy(values) for name, values in arrays.items()}
