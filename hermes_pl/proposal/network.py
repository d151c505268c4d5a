"""The edge-gated GNN of Eq. 32, and the head that maps its embeddings to the proposal's coefficients."""

import copy
import hashlib
import inspect
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from hermes_pl.data.model_data import ModelData
from hermes_pl.data.time_weights import TimeWeights
from hermes_pl.errors import InputError
from hermes_pl.io.graphs.attributes import GraphAttributes
from hermes_pl.proposal.autoregressive import BASIS_SIZE, INTERCEPT, LOG_COUNT, POSITION, build_uniform_coefficients
from hermes_pl.proposal.correction.cells import CellInputs
from hermes_pl.proposal.correction.head import Correction
from hermes_pl.proposal.distance_features import has_many_generations
from hermes_pl.proposal.estimator import Estimator, LogisticEstimates
from hermes_pl.proposal.features import (
    EDGE_FEATURE_COUNT,
    EXTRA_FEATURE_COUNT,
    LOG_WIDTH_COLUMNS,
    NODE_FEATURE_COUNT,
    compute_features,
)
from hermes_pl.proposal.pooling import EdgeSum, NeighborSum, pool_mean_and_max
from hermes_pl.proposal.threads import limit_torch_threads, map_chunks

CHUNK_SIZE = 4096  # Nodes per chunk on the CPU when gradients are disabled. Chunking bounds the memory of a layer.


class NodeChunk(NamedTuple):
    """A range of consecutive nodes and their incoming message edges."""

    nodes: slice
    edge_index: Tensor  # (2, edge) senders, and receivers relative to `nodes.start`.
    offsets: Tensor  # (node,) index of each node's first edge.
    inverse_degree: Tensor  # (node, 1) reciprocal of each node's edge count, or 1 if it has no edges.


class Prediction(NamedTuple):
    """The network's outputs for one problem."""

    coefficients: np.ndarray  # (node, event, BASIS_SIZE), including the sink.
    estimates: LogisticEstimates | None  # None unless the network has an estimator and `has_many_generations` is true.
    weights: TimeWeights  # The correction's log-weights of the event times.


class GatedLayer(nn.Module):
    """One layer of Eq. 32, extended by an ungated neighbor mean at the full node width and a pooled graph summary.

    Args:
        width: The size of the node states.
        edge_width: The size of the edge states and the gated messages, which is typically smaller.
        updates_edges: Whether the layer updates the edge states. The last layer does not need to.
    """

    def __init__(self, width: int, edge_width: int, updates_edges: bool) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.pooled = nn.Linear(2 * width, width)
        self.send = nn.Linear(width, edge_width)
        self.mix = nn.Linear(2 * width + edge_width, width, bias=False)
        self.ends = nn.Linear(width, 2 * edge_width) if updates_edges else None
        self.edge = nn.Linear(edge_width, edge_width, bias=False) if updates_edges else None

    def forward(self, x: Tensor, edge_states: list[Tensor], chunks: list[NodeChunk], batch: Tensor | None) -> Tensor:
        """Return the new node states, and replace the entries of `edge_states` in place.

        Args:
            x: The (node, width) node states.
            edge_states: The (edge, edge_width) gate logits of each chunk.
            chunks: The partition of the nodes.
            batch: Each node's graph index, or None for a single graph.
        """

        def project_chunk(index: int) -> list[Tensor]:
            normalized = self.norm(x[chunks[index].nodes])
            return [
                normalized,
                self.send(normalized),
                *([] if self.ends is None else self.ends(normalized).chunk(2, dim=1)),
            ]

        # `endpoint_terms` holds each node's contribution to an edge state as the sender, and as the receiver.
        normalized, messages, *endpoint_terms = map(
            torch.cat, zip(*map_chunks(project_chunk, len(chunks), x), strict=True)
        )
        summary = self.pooled(pool_mean_and_max(normalized, batch))
        summary = summary if batch is None else summary.index_select(0, batch)

        def update_chunk(index: int) -> Tensor:
            nodes, (senders, receivers), offsets, inverse_degree = chunks[index]
            gated_mean = (
                EdgeSum.apply(messages.index_select(0, senders) * edge_states[index].sigmoid(), receivers, offsets)
                * inverse_degree
            )
            neighbor_mean = NeighborSum.apply(normalized, senders, offsets) * inverse_degree
            node_states = x[nodes] + functional.silu(
                self.mix(torch.cat([normalized[nodes], neighbor_mean, gated_mean], dim=1)) + summary
            )
            if self.edge is not None:
                sender_terms, receiver_terms = endpoint_terms
                endpoint_sum = sender_terms.index_select(0, senders) + receiver_terms[nodes].index_select(0, receivers)
                edge_states[index] = edge_states[index] + functional.silu(self.edge(edge_states[index]) + endpoint_sum)
            return node_states

        return torch.cat(map_chunks(update_chunk, len(chunks), x))


class GatedNetwork(nn.Module):
    """The default GNN, which maps node and edge features to node embeddings.

    Every edge must appear in both directions. Edges must be sorted by receiver, and nodes by graph.
    """

    def __init__(self, width: int, edge_width: int, layers: int) -> None:
        super().__init__()
        self.nodes = nn.Linear(NODE_FEATURE_COUNT, width)
        self.edges = nn.Linear(EDGE_FEATURE_COUNT, edge_width)
        self.layers = nn.ModuleList(GatedLayer(width, edge_width, index < layers - 1) for index in range(layers))
        # Projects the extra features. A loaded network reads as many as it was trained with, possibly none.
        self.disease: nn.Linear | None = nn.Linear(EXTRA_FEATURE_COUNT, width, bias=False)

    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor, batch: Tensor | None = None) -> Tensor:
        """Return the (node, width) embeddings. The arguments follow PyG's conventions."""
        offsets = torch.searchsorted(edge_index[1].contiguous(), torch.arange(len(x) + 1, device=x.device))
        # The gradient of `NeighborSum` and the per-graph summaries of a batch both require a single chunk.
        needs_single_chunk = torch.is_grad_enabled() or batch is not None
        chunk_size = len(x) if needs_single_chunk else CHUNK_SIZE * (256 if x.is_cuda else 1)
        chunks = []
        edge_states = []
        for start, stop in pairwise([*range(0, len(x), chunk_size), len(x)]):
            edges = slice(int(offsets[start]), int(offsets[stop]))
            chunk_edge_index = edge_index[:, edges] - edge_index.new_tensor([[0], [start]])
            chunk_offsets = offsets[start : stop + 1]
            inverse_degree = 1 / chunk_offsets.diff().clamp(1).to(x.dtype)
            relative_offsets = chunk_offsets[:-1] - chunk_offsets[0]
            chunks.append(NodeChunk(slice(start, stop), chunk_edge_index, relative_offsets, inverse_degree[:, None]))
            edge_states.append(self.edges(edge_attr[edges]))
        node_states = self.nodes(x[:, :NODE_FEATURE_COUNT])
        extra_features = x[:, NODE_FEATURE_COUNT:]
        if self.disease is not None and extra_features.shape[1]:
            column_count = min(extra_features.shape[1], self.disease.in_features)
            node_states = node_states + functional.linear(
                extra_features[:, :column_count], self.disease.weight[:, :column_count]
            )
        for layer in self.layers:
            node_states = layer(node_states, edge_states, chunks, batch)
        return node_states


class ProposalNetwork(nn.Module):
    """A GNN with a head for the coefficients of `Proposal`, and optional `estimator` and `correction` heads.

    The untrained network makes each event time uniform within its bounds.

    Args:
        width: The size of the default GNN's node states.
        edge_width: The size of its edge states.
        layers: Its number of layers.
        network: A custom module that replaces the default GNN. It is called with the node features and `edge_index`,
            and with `edge_attr` and `batch` if its `forward` has parameters with those names.
        attribute_widths: The numbers of columns of the input graph's `x` and `edge_attr`, which are appended to the
            node and edge features of a custom `network`.
    """

    def __init__(
        self,
        width: int = 32,
        edge_width: int = 8,
        layers: int = 6,
        network: nn.Module | None = None,
        attribute_widths: Sequence[int] = (0, 0),
    ) -> None:
        super().__init__()
        self.attribute_widths = [int(column_count) for column_count in attribute_widths]
        self.body = GatedNetwork(width, edge_width, layers) if network is None else network
        self.architecture = {"width": width, "edge_width": edge_width, "layers": layers} if network is None else None
        body_parameters = inspect.signature(unwrap_compiled(self.body).forward).parameters
        self._body_keywords = {"edge_attr", "batch"} & set(body_parameters)
        if network is None and any(self.attribute_widths):
            raise InputError("`node_attr_width` and `edge_attr_width` are for your own `network`. Give one.")
        if self.attribute_widths[1] and "edge_attr" not in self._body_keywords:
            raise InputError("`edge_attr_width` is given, but the `forward` of `network` has no parameter `edge_attr`.")
        if network is not None:  # Infer the embedding width from a two-node graph.
            x = torch.zeros(2, NODE_FEATURE_COUNT + self.attribute_widths[0])
            edge_attr = torch.zeros(2, EDGE_FEATURE_COUNT + self.attribute_widths[1])
            with torch.no_grad():
                width = self._call_body(x, torch.tensor([[1, 0], [0, 1]]), edge_attr, None).shape[1]
        self.embedding_width = width
        output_layer = nn.Linear(64, 2 * (BASIS_SIZE + 2))  # Per event: the coefficients, a slope and a midpoint.
        nn.init.zeros_(output_layer.weight)
        nn.init.zeros_(output_layer.bias)
        self.head = nn.Sequential(nn.Linear(width, 64), nn.SiLU(), output_layer)
        self.estimator: Estimator | None = Estimator(width)
        self.correction: Correction | None = None

    @property
    def extra_feature_count(self) -> int:
        """The number of disease and distance features that the GNN reads."""
        layer = self.body.disease if isinstance(self.body, GatedNetwork) else None
        return 0 if layer is None else layer.in_features

    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor, batch: Tensor | None = None) -> Tensor:
        """Return the (node, event, BASIS_SIZE) coefficients."""
        return self.from_embedding(self.embed(x, edge_index, edge_attr, batch), x)

    def embed(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_attr: Tensor,
        batch: Tensor | None = None,
        attributes: Sequence[GraphAttributes | None] = (None,),
    ) -> Tensor:
        """Return the (node, embedding_width) embeddings.

        Args:
            x: The (node, feature) node features. A custom network receives only the first `NODE_FEATURE_COUNT`.
            edge_index: The (2, edge) senders and receivers.
            edge_attr: The (edge, EDGE_FEATURES) edge features.
            batch: Each node's graph index, or None for a single graph.
            attributes: Each input graph's attributes, restricted to the nodes of its `ModelData`.
        """
        if not self.architecture:
            x = x[:, :NODE_FEATURE_COUNT]
        if any(self.attribute_widths):
            node_values, edge_values = _gather_attributes(attributes, edge_index, self.attribute_widths)
            x = torch.cat([x, node_values.to(x)], dim=1)
            edge_attr = torch.cat([edge_attr, edge_values.to(edge_attr)], dim=1)
        dtype = next(self.head.parameters()).dtype
        return self._call_body(x.to(dtype), edge_index, edge_attr.to(dtype), batch)

    def from_embedding(self, embedding: Tensor, x: Tensor) -> Tensor:
        """Return the (node, event, BASIS_SIZE) coefficients, given the embeddings and the node features `x`."""
        chunk_size = len(x) if torch.is_grad_enabled() or x.is_cuda else CHUNK_SIZE
        chunks = list(zip(embedding.split(chunk_size), x.split(chunk_size), strict=True))
        return torch.cat(map_chunks(lambda index: self._apply_head(*chunks[index]), len(chunks), x))

    def coefficients(self, data: ModelData, parameters: np.ndarray, device: str = "cpu") -> np.ndarray:
        """Return the coefficients of `predict`, which include a row for the sink."""
        return self.predict(data, parameters, device).coefficients

    def predict(
        self,
        data: ModelData,
        parameters: np.ndarray,
        device: str,
        coded: np.ndarray | None = None,
        inputs: Iterable[CellInputs] = (),
        attributes: GraphAttributes | None = None,
    ) -> Prediction:
        """Run all heads on one problem, in float32 and evaluation mode. Non-finite outputs are replaced by 0.

        Args:
            data: The model data.
            parameters: The parameter vector, with NaN for unknown rates.
            device: The PyTorch device to run on.
            coded: The user's (node, feature) encoded features. If None, the correction is not applied.
            inputs: The cells whose log-weights the correction computes, in chunks.
            attributes: The attributes of the input graph, for all of its nodes.
        """
        coefficients = build_uniform_coefficients(data.size)
        estimates = None
        weights = TimeWeights.none() if coded is None else TimeWeights.uniform(data.bounds)
        if data.size == 1:  # Only the sink.
            return Prediction(coefficients, estimates, weights)
        parameter = next(self.parameters())
        is_ready = not self.training and (parameter.device, parameter.dtype) == (torch.device(device), torch.float32)
        network = self if is_ready else copy.deepcopy(self).to(device, torch.float32).eval()
        with torch.inference_mode(), limit_torch_threads():
            x, edge_index, edge_attr = (
                torch.from_numpy(array).to(device) for array in compute_features(data, parameters)
            )
            selected_attributes = attributes and attributes.select_nodes(data.node_indices)
            embedding = network.embed(x, edge_index, edge_attr, None, [selected_attributes])
            coefficients[:-1] = network.from_embedding(embedding, x).nan_to_num(0, 0, 0).cpu().numpy()
            if network.estimator is not None and has_many_generations(data, parameters):
                outputs = network.estimator.rates(embedding, x)[0], network.estimator.times(embedding, x)
                rates, relative_times = (output.nan_to_num(0, 0, 0).cpu().numpy() for output in outputs)
                estimates = LogisticEstimates.from_relative_times(rates, relative_times, data.bounds)
            if coded is not None and network.correction is not None:
                node_states = network.correction.node_states(embedding, x, torch.from_numpy(coded).to(device))
                for node, cell, cell_features in inputs:
                    cell_tensors = (torch.from_numpy(array).to(device) for array in (node, cell_features))
                    log_weights = network.correction(node_states, *cell_tensors)
                    weights.log_values[cell] = log_weights.nan_to_num(0, 0, 0).cpu().numpy()
        return Prediction(coefficients, estimates, weights)

    def digest(self) -> str:
        """Return a 16-digit hexadecimal hash of the weights and of the correction's histograms."""
        flat_weights = torch.cat([weight.detach().flatten().float() for weight in self.state_dict().values()])
        digest = hashlib.sha256(flat_weights.cpu().numpy().tobytes())
        if self.correction is not None and self.correction.habits is not None:
            digest.update(self.correction.habits.digest)
        return digest.hexdigest()[:16]

    def _call_body(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor, batch: Tensor | None) -> Tensor:
        """Call the GNN, passing only the optional arguments that its `forward` accepts."""
        optional_arguments = {"edge_attr": edge_attr, "batch": batch}
        return self.body(x, edge_index, **{name: optional_arguments[name] for name in self._body_keywords})

    def _apply_head(self, embedding: Tensor, x: Tensor) -> Tensor:
        """Return the (node, event, BASIS_SIZE) coefficients of one chunk."""
        outputs = self.head(embedding).float().unflatten(1, (2, BASIS_SIZE + 2))
        # Concentrating a time on one or two steps within wide bounds needs a steep logit that crosses 0 at the right
        # position. Predicting that slope and midpoint directly is much better conditioned than the coefficients alone.
        slope = outputs[..., BASIS_SIZE] * x[:, LOG_WIDTH_COLUMNS].exp()
        midpoint = outputs[..., BASIS_SIZE + 1] / 4 + 0.5
        coefficients = outputs[..., :BASIS_SIZE].clone()
        coefficients[..., INTERCEPT] -= slope * midpoint
        coefficients[..., POSITION] += slope
        coefficients[..., LOG_COUNT] -= 1  # Zero outputs then equal `build_uniform_coefficients`.
        return coefficients


def unwrap_compiled(module: nn.Module) -> nn.Module:
    """Return the module inside a wrapper from `torch.compile`, or `module` itself."""
    return getattr(module, "_orig_mod", module)


def _gather_attributes(
    attributes: Sequence[GraphAttributes | None], edge_index: Tensor, widths: Sequence[int]
) -> tuple[Tensor, Tensor]:
    """Return the input graphs' `x` and `edge_attr` for a batch. Each has no columns if its entry of `widths` is 0."""
    edges = edge_index.cpu().numpy()
    node_parts = []
    edge_parts = []
    start_node = 0
    for graph in attributes:
        if graph is None:
            raise InputError("The network reads the graph's `x` or `edge_attr`. Give a PyG graph that has them.")
        stop_node = start_node + len(graph.labels)
        graph_edges = edges[:, slice(*np.searchsorted(edges[1], [start_node, stop_node]))] - start_node
        node_parts.append(graph.gather_node_values() if widths[0] else np.zeros((len(graph.labels), 0)))
        edge_parts.append(graph.gather_edge_values(graph_edges) if widths[1] else np.zeros((graph_edges.shape[1], 0)))
        for name, values, width in zip(("x", "edge_attr"), (node_parts[-1], edge_parts[-1]), widths, strict=True):
            if values.shape[1] != width:
                raise InputError(f"The network reads {width} columns of `{name}`, but the graph has {values.shape[1]}.")
        start_node = stop_node
    return torch.from_numpy(np.concatenate(node_parts)), torch.from_numpy(np.concatenate(edge_parts))
