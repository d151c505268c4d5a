"""Examples as tensors: the network's inputs, the free choices that it is to predict, and the cells that it weighs."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from hermes_pl.backends.compiler.threads import run_in_parallel
from hermes_pl.io.graphs.attributes import GraphAttributes
from hermes_pl.mcmc.chains.target import Target
from hermes_pl.proposal.autoregressive import BernoulliDecisions
from hermes_pl.proposal.distance_features import has_many_generations
from hermes_pl.proposal.estimator import ESTIMATED_RATE_ROWS
from hermes_pl.proposal.features import MAX_NODE_FEATURE_COUNT, Features, compute_features
from hermes_pl.system.pyg import Batch, Data
from hermes_pl.training.scenarios import Example

UNBOUNDED = 1000.0  # the edge of a window's first or last time, in widths of the window


class Graph(Data):
    """One training example.

    It has the network's `x`, `edge_index` and `edge_attr`, the `row`, `yes` and `basis` of `BernoulliDecisions`, and
    `_to_estimate`. That of a recorded outbreak also has `cell_node`, `cell_features` and the nodes' `coded` features.
    """

    def __inc__(self, key: str, value: Any, *arguments: Any, **keywords: Any) -> Any:
        rows_a_node = {"row": 2, "cell_node": 1}.get(key)
        return rows_a_node * self.num_nodes if rows_a_node else super().__inc__(key, value, *arguments, **keywords)


def free_choices(example: Example) -> BernoulliDecisions:
    proposal, history = example.proposal(), example.history.ends
    return proposal.record_decisions(history, proposal.find_unexplained_infections(history))


def _to_estimate(example: Example) -> dict[str, np.ndarray]:
    """A row of `log_hazards`, NaN for any that the network is told or nobody knows, and `places` for `time_loss`."""
    true = (
        np.full(len(ESTIMATED_RATE_ROWS), np.nan)
        if example.parameters is None
        else example.parameters[ESTIMATED_RATE_ROWS]
    )
    asked = np.isnan(example.target.conditioning_parameters[ESTIMATED_RATE_ROWS]) & (true > 0)
    earliest, latest, times = (
        np.array(each).T[:-1] for each in (*example.data.bounds.ends, example.history.ends.take(0))
    )
    edges = ((times - earliest)[..., None] + [-0.5, 0.5]) / (latest - earliest).clip(1)[..., None]
    bounded = np.stack([times > earliest, times < latest], axis=2) & has_many_generations(
        example.data, example.target.conditioning_parameters
    )
    return {
        "log_hazards": np.log(np.where(asked, true, np.nan), dtype=np.float32)[None],
        "places": np.where(bounded, edges, [-UNBOUNDED, UNBOUNDED]).astype(np.float32),
    }


def collate(examples: list[Example]) -> Batch:
    examples = [example for example in examples if example.data.size > 1]
    inputs = [compute_features(example.data, example.target.conditioning_parameters) for example in examples]
    return join(examples, inputs, [free_choices(example) for example in examples])


def join(examples: list[Example], inputs: list[Features], choices: list[BernoulliDecisions]) -> Batch:
    """One graph, with the `examples` beside it for the chains."""
    graphs = []
    for example, own, made in zip(examples, inputs, choices, strict=True):
        arrays = made._asdict() | _to_estimate(example)
        own = own._replace(nodes=_pad_features(own.nodes))
        if lesson := example.lesson:
            arrays |= {"cell_node": lesson.cells.node, "cell_features": lesson.cells.features, "coded": lesson.coded}
        graphs.append(
            Graph(*map(torch.from_numpy, own), **{key: torch.from_numpy(each) for key, each in arrays.items()})
        )
    batch = Batch.from_data_list(graphs)
    batch.examples = examples
    batch.attributes = [each.attributes and each.attributes.select_nodes(each.data.node_indices) for each in examples]
    return batch


def build_input_batch(target: Target, attributes: GraphAttributes | None) -> Batch:
    """Return a batch of one problem, with the network's inputs alone."""
    nodes, edge_index, edges = compute_features(target.data, target.conditioning_parameters)
    batch = Batch.from_data_list([Graph(*map(torch.from_numpy, (_pad_features(nodes), edge_index, edges)))])
    batch.attributes = [attributes and attributes.select_nodes(target.data.node_indices)]
    return batch


def _pad_features(nodes: np.ndarray) -> np.ndarray:
    """Return all `MAX_NODE_FEATURE_COUNT` columns, so that DDP finds every weight used."""
    return np.pad(nodes, ((0, 0), (0, MAX_NODE_FEATURE_COUNT - nodes.shape[1])))


def split_log_weights(batch: Batch, log_weights: torch.Tensor) -> list[np.ndarray]:
    """Return the log-weights of each example's cells."""
    sizes = [len(example.lesson.cells.cell) for example in batch.examples]
    return [part.numpy() for part in log_weights.detach().cpu().split(sizes)]


def map_examples[T](batch: Batch, function: Callable[[int], T]) -> list[T]:
    """Return `function` of each example's index. An example has one block of chains, so threads take whole examples."""
    count = len(batch.examples)
    parts = run_in_parallel(lambda thread, first, stop: list(map(function, range(first, stop))), count, len(batch.x))
    return [result for results in parts for result in results]
