"""The network's input features. Their number is independent of the graph, the time horizon and the snapshot count."""

from typing import NamedTuple

import numpy as np

from hermes_pl.backends.compiler.jit import kernel
from hermes_pl.backends.compiler.lanes import add, allocate_lanes, load, store
from hermes_pl.data.model_data import CsrAdjacency, ModelData
from hermes_pl.model.parameters import INFECTION_RATE, RECOVERY_RATE, SOURCE_FRACTION
from hermes_pl.model.sources import get_expected_source_count
from hermes_pl.proposal.disease_features import DISEASE_FEATURE_COUNT, apply_layer_rates, compute_disease_features
from hermes_pl.proposal.distance_features import DISTANCE_FEATURE_COUNT, compute_distance_features, has_many_generations

NODE_FEATURE_COUNT = 59  # Number of base node features, which are always present.
EDGE_FEATURE_COUNT = 4  # Number of edge features; see `_fill_message_edges`.
EXTRA_FEATURE_COUNT = DISEASE_FEATURE_COUNT + DISTANCE_FEATURE_COUNT  # Trailing groups that are all 0 are omitted.
MAX_NODE_FEATURE_COUNT = NODE_FEATURE_COUNT + EXTRA_FEATURE_COUNT  # Maximum number of node features.

LOG_WIDTH_COLUMNS = slice(0, 2)  # The node features that hold `log1p(latest - earliest)` of each event.

_DIFFUSION_CHANNEL_COUNT = 5  # Number of node values that `_fill_diffusion_features` propagates.


class Features(NamedTuple):
    """The network inputs for one `ModelData`, without the sink.

    Each contact has a message edge in both directions. Edges are sorted by receiver.
    """

    nodes: np.ndarray  # (node, feature)
    edge_index: np.ndarray  # (2, edge) senders and receivers.
    edges: np.ndarray  # (edge, EDGE_FEATURES)


def compute_features(data: ModelData, parameters: np.ndarray) -> Features:
    """Compute the network inputs. NaN in `parameters` marks an unknown rate, which an indicator feature encodes."""
    extra_features = [compute_disease_features(data, parameters)] if data.transmission else []
    data = apply_layer_rates(data, parameters)
    node_count = data.size - 1
    never = data.end + 1
    columns = np.zeros((NODE_FEATURE_COUNT, node_count), np.float32)
    infection_min, infection_max, recovery_min, recovery_max = (
        bound[:node_count].astype(np.float32) for bound in data.bounds.flatten()
    )
    weights = np.zeros((3, node_count), np.float32)
    incoming_weight, outgoing_weight, sink_weight = weights
    _sum_edge_weights(data, weights)
    test_scores = np.tanh(data.tests.log_ratio)
    test_sums = [
        np.bincount(data.tests.node, test_scores * factor, node_count)
        for factor in (1, data.tests.time / never, test_scores)
    ]
    max_width = int((infection_max - infection_min).max(initial=1))
    diffusion_inputs = np.stack(
        [
            np.ones(node_count),
            recovery_max < never,
            infection_max / never,
            infection_min / never,
            np.tanh(test_sums[0]),
        ],
        axis=1,
    )
    depths = _compute_depths(data, sink_weight, recovery_min > data.end).astype(np.float32)

    is_known = np.isfinite(parameters)
    imputed_parameters = np.where(is_known, parameters, 1)
    source_count = get_expected_source_count(imputed_parameters, node_count + data.known_susceptible_count)
    values = [
        # The event time bounds.
        np.log1p(infection_max - infection_min),
        np.log1p(recovery_max - recovery_min),
        *(bound / never for bound in (infection_min, infection_max, recovery_min, recovery_max)),
        infection_min == 0,
        infection_max == never,
        recovery_min == never,
        recovery_max == never,
        recovery_max == infection_max,
        # The node's contacts, test results and depth within the outbreak.
        *(np.log1p(weight) / 2 for weight in weights),
        sink_weight / np.maximum(outgoing_weight, 1e-9),
        np.log1p(outgoing_weight * imputed_parameters[INFECTION_RATE]) * is_known[INFECTION_RATE],
        *(np.tanh(column) for column in test_sums),
        *(row for depth in depths for row in (np.log1p(depth), depth / depth.max(initial=1))),
        # Values that are the same for all nodes.
        *is_known[[INFECTION_RATE, RECOVERY_RATE, SOURCE_FRACTION]],
        np.log(imputed_parameters[INFECTION_RATE].clip(1e-3)) / 2,
        np.log(imputed_parameters[RECOVERY_RATE] + 0.02) / 2,
        np.log1p(source_count) / 4 * is_known[SOURCE_FRACTION],
        np.log(np.clip(source_count / max(node_count, 1), 1e-4, 1)) / 4 * is_known[SOURCE_FRACTION],
        np.log(never) / 2,
        np.log1p(incoming_weight.mean() if node_count else 0) / 2,
    ]
    for column, value in zip(columns, values, strict=False):
        column[:] = value
    _fill_diffusion_features(data, diffusion_inputs, max_width, columns[len(values) :])
    if has_many_generations(data, parameters):
        extra_features = [
            *(extra_features or [np.zeros((DISEASE_FEATURE_COUNT, node_count), np.float32)]),
            compute_distance_features(data, sink_weight),
        ]
    columns = np.concatenate([columns, *extra_features]) if extra_features else columns
    return Features(np.ascontiguousarray(columns.T), *_build_message_edges(data))


def _fill_diffusion_features(data: ModelData, values: np.ndarray, max_width: int, out: np.ndarray) -> None:
    """Write random-walk averages of `values` at six distance scales to `out`.

    The first scale gives the means over each node's neighbors. The other five give z-scores of the means of the first
    four channels, at up to `2 * max_width` hops (at least 6, at most 128). The sink absorbs the walk, so channel 0
    measures how deep inside the outbreak a node lies. The last two features are its relative and absolute final values.

    Args:
        data: The model data.
        values: The (node, _DIFFUSION_CHANNEL_COUNT) observations. Channel 0 must be all ones; it normalizes the rest.
        max_width: The width of the widest infection time bounds, in steps.
        out: The (feature, node) output.
    """
    current = allocate_lanes((data.size,), np.float32)
    updated = allocate_lanes((data.size,), np.float32)
    current[:-1, :_DIFFUSION_CHANNEL_COUNT] = values
    completed_hops = 0
    output_rows = iter(out)
    hop_counts = np.maximum(min(max_width, 64) * np.array([0, 0, 1, 2, 4, 8]) // 4, np.arange(1, 7))
    for scale_index, hop_count in enumerate(hop_counts):
        for _ in range(hop_count - completed_hops):
            _diffuse_one_hop(data.outgoing, 0.25 * (scale_index > 0), current, updated)
            current, updated = updated, current
        completed_hops = hop_count
        channels = current[:-1, :_DIFFUSION_CHANNEL_COUNT].T.copy()
        channels[1:] /= np.maximum(channels[0], 1e-20)
        for channel in channels if scale_index < 1 else channels[:4]:
            if scale_index > 0 and len(channel):
                channel = np.arcsinh((channel - channel.mean()) / (channel.std() + 1e-3 * abs(channel.mean()) + 1e-20))
            next(output_rows)[:] = channel
    survival_probability = current[:-1, 0]
    next(output_rows)[:] = survival_probability / survival_probability.max(initial=1e-20)
    next(output_rows)[:] = survival_probability


def _compute_depths(data: ModelData, sink_weight: np.ndarray, is_unrecovered: np.ndarray) -> np.ndarray:
    """Return (2, node) hop counts, which are 0 where no path exists.

    Row 0 is the distance to the nearest node that was never infected. Row 1 is 1 plus the distance to the nearest node
    that never recovered.
    """
    depths = np.stack([sink_weight > 0, is_unrecovered]).astype(np.int32)
    for row in depths:
        _fill_depths(data.incoming, row, np.empty(len(row), np.int32))
    return depths


def _build_message_edges(data: ModelData) -> tuple[np.ndarray, np.ndarray]:
    """Return the (2, edge) senders and receivers, and the (edge, EDGE_FEATURES) features."""
    edge_count = len(data.incoming.neighbor) * (2 if data.directed else 1)
    edge_index = np.empty((2, edge_count), np.int64)
    edge_features = np.empty((edge_count, EDGE_FEATURE_COUNT), np.float32)
    _fill_message_edges(data, edge_index, edge_features)
    return edge_index, edge_features


@kernel
def _sum_edge_weights(data: ModelData, weights: np.ndarray) -> None:
    """Add each node's incoming, outgoing and sink edge weight, averaged over the steps, to the 3 rows of `weights`."""
    outgoing = data.outgoing
    sink = data.sink
    for node in range(sink):
        for edge in range(outgoing.offsets[node], outgoing.offsets[node + 1]):
            weight = outgoing.weight[edge] * (outgoing.stop_step[edge] - outgoing.start_step[edge]) / data.end
            weights[1, node] += weight
            if outgoing.neighbor[edge] == sink:
                weights[2, node] += weight
            else:
                weights[0, outgoing.neighbor[edge]] += weight


@kernel
def _diffuse_one_hop(edges: CsrAdjacency, stay_probability: float, current: np.ndarray, updated: np.ndarray) -> None:
    """Apply one step of a lazy random walk to (node, lane) values, with one channel per SIMD lane.

    `updated[node] = stay_probability * current[node] + (1 - stay_probability) * neighbor_mean`, where the mean weights
    each edge by its weight times its duration. The sink's row is not written.
    """
    for node in range(len(current) - 1):
        weighted_sum = load(current, node) * 0.0
        total_weight = 1e-30
        for edge in range(edges.offsets[node], edges.offsets[node + 1]):
            weight = edges.weight[edge] * (edges.stop_step[edge] - edges.start_step[edge])
            weighted_sum += load(current, edges.neighbor[edge]) * weight
            total_weight += weight
        store(updated, node, weighted_sum * ((1 - stay_probability) / total_weight) + 1e-25)
        add(updated, node, load(current, node) * stay_probability)


@kernel
def _fill_depths(edges: CsrAdjacency, depth: np.ndarray, queue: np.ndarray) -> None:
    """Fill `depth` by breadth-first search from the nodes where it is 1. Unreachable nodes keep the value 0."""
    tail = 0
    for node in range(len(depth)):
        if depth[node]:
            queue[tail] = node
            tail += 1
    head = 0
    while head < tail:
        node = queue[head]
        head += 1
        for edge in range(edges.offsets[node], edges.offsets[node + 1]):
            if not depth[edges.neighbor[edge]]:
                depth[edges.neighbor[edge]] = depth[node] + 1
                queue[tail] = edges.neighbor[edge]
                tail += 1


@kernel
def _fill_message_edges(data: ModelData, edge_index: np.ndarray, edge_features: np.ndarray) -> None:
    """Write the message edges, sorted by receiver, omitting the edges to the sink.

    The features are the direction (1 along a directed contact, -1 against it, 0 if undirected), the weight mapped to
    (-1, 1), and the fractions of the time horizon before and after the contact is active.
    """
    sink = data.sink
    row = 0
    for node in range(sink):
        for is_reversed in range(2 if data.directed else 1):
            edges = data.outgoing if is_reversed else data.incoming
            for edge in range(edges.offsets[node], edges.offsets[node + 1]):
                if edges.neighbor[edge] != sink:
                    weight = edges.weight[edge]
                    edge_index[0, row] = edges.neighbor[edge]
                    edge_index[1, row] = node
                    edge_features[row, 0] = (1 - 2 * is_reversed) * data.directed
                    edge_features[row, 1] = (weight - 1) / (weight + 1)
                    edge_features[row, 2] = edges.start_step[edge] / data.end
                    edge_features[row, 3] = 1 - edges.stop_step[edge] / data.end
                    row += 1
