"""Features that locate each node between an outbreak's estimated origin and its front.

These distances exceed the receptive field of a GNN with few layers. The origin of each connected component is estimated
from the distances to a few landmark nodes on its front, in two ways: as the node with the most nearly equal distances
to all landmarks, and as the node with the smallest maximum distance.
"""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from hermes_pl.backends.compiler.jit import kernel
from hermes_pl.data.model_data import CsrAdjacency, ModelData
from hermes_pl.model.sources import get_expected_source_count

DISTANCE_FEATURE_COUNT = 19  # 3 of the component, and 8 for each of the two origin estimates.
LANDMARK_COUNT = 16  # Per connected component.

# With narrower bounds or more sources than these, the receptive field of the GNN is sufficient.
MIN_GENERATION_STEPS = 8  # Width of the widest infection time bounds, in steps.
MAX_SOURCE_COUNT = 30  # Expected number of sources.

LOG_PATH_COUNT_PER_HOP = 2.4
"""The log of the number of shortest paths that reduces a distance by one hop.

With this value, the contours of equal distance on a lattice are circular, like an outbreak's front.
"""

_MAX_PATH_COUNT = 1e300  # Path counts grow exponentially, and must not overflow float64.


def has_many_generations(data: ModelData, parameters: np.ndarray) -> bool:
    """Return whether the outbreak may span many generations. An unknown (NaN) source fraction counts as few sources."""
    has_many_sources = (
        get_expected_source_count(parameters, data.sink + data.known_susceptible_count) > MAX_SOURCE_COUNT
    )
    return bool(data.bounds.widths().infection.max() >= MIN_GENERATION_STEPS and not has_many_sources)


def compute_distance_features(data: ModelData, sink_weight: np.ndarray) -> np.ndarray:
    """Return the (DISTANCE_FEATURE_COUNT, node) features, without the sink.

    `sink_weight` holds each node's total edge weight to the nodes that were never infected.
    """
    node_count = data.size - 1
    incoming = data.incoming
    graph = csr_array(
        (np.ones(len(incoming.neighbor), bool), incoming.neighbor, incoming.offsets[:-1]), (node_count, node_count)
    )
    component = connected_components(graph, connection="weak")[1]
    component_size = np.bincount(component)[component]
    may_be_unrecovered = data.bounds.latest.recovery[:node_count] > data.end
    front_weight = sink_weight * np.where(may_be_unrecovered, 1, 0.02) + 1e-6
    front_weight /= np.bincount(component, front_weight)[component]

    # `front_weight` sums to 1 in each component, so the cumulative sum covers [k, k + 1] in component k.
    by_component = np.argsort(component, kind="stable")
    quantiles = np.arange(component.max() + 1) + (np.arange(LANDMARK_COUNT)[:, None] + 0.5) / LANDMARK_COUNT
    landmarks = by_component[np.searchsorted(np.cumsum(front_weight[by_component]), quantiles).clip(max=node_count - 1)]
    landmark_distances = np.stack([_compute_distances(data.incoming, row) for row in landmarks]) + 1
    mean_distance = landmark_distances.mean(axis=0)
    distance_std = landmark_distances.std(axis=0)
    max_distance = landmark_distances.max(axis=0)
    front_distance = _compute_distances(data.incoming, np.flatnonzero((sink_weight > 0) & may_be_unrecovered)) + 1

    columns = [np.ones(node_count), np.log(component_size) / 4 - 1, component_size / node_count]
    for origin_score in (distance_std / mean_distance, np.log(max_distance)):
        by_score = np.lexsort((origin_score, component))
        origins = by_score[np.searchsorted(component[by_score], np.arange(component.max() + 1))]
        origin_distance = _compute_distances(data.outgoing, origins)
        radius = np.bincount(component, front_weight * origin_distance)[component] + 1
        columns += [
            np.tanh(3 * (origin_score - origin_score[origins][component])),
            3 * (distance_std / mean_distance)[origins][component],
            2 * origin_distance / (origin_distance + front_distance) - 1,
            np.minimum(2 * origin_distance / radius, 4) - 1,
            np.log1p(origin_distance) / 2 - 1,
            np.log(radius / (data.end + 1)),
            np.minimum(2 * front_distance / radius, 4) - 1,
            np.tanh(mean_distance / radius - 1),
        ]
    return np.array(columns, np.float32)


def _compute_distances(edges: CsrAdjacency, start_nodes: np.ndarray) -> np.ndarray:
    """Return each node's distance along `edges` from the nearest of `start_nodes`, without the sink.

    The distance is `hops - log(shortest_path_count) / LOG_PATH_COUNT_PER_HOP`, and at least `hops / 4`. Unreachable
    nodes get the maximum distance of the reachable ones.
    """
    node_count = len(edges.offsets) - 2
    hops = np.full(node_count + 1, -1, np.int32)
    path_counts = np.zeros(node_count + 1)
    queue = np.empty(node_count, np.int64)
    hops[start_nodes] = 0
    path_counts[start_nodes] = 1
    hops[node_count] = 0  # Marks the sink as visited, so that it is never enqueued.
    queue[: len(start_nodes)] = start_nodes
    _count_shortest_paths(edges, len(start_nodes), hops, path_counts, queue)
    discounted_hops = hops - np.log(path_counts.clip(1)) / LOG_PATH_COUNT_PER_HOP
    distances = np.maximum(discounted_hops, hops / 4)[:node_count].astype(np.float32)
    return np.where(hops[:node_count] < 0, distances.max(initial=0), distances)


@kernel
def _count_shortest_paths(
    edges: CsrAdjacency, tail: int, hops: np.ndarray, path_counts: np.ndarray, queue: np.ndarray
) -> None:
    """Fill `hops` and `path_counts` by breadth-first search from `queue[:tail]`. Unvisited nodes have `hops == -1`."""
    head = 0
    while head < tail:
        node = queue[head]
        head += 1
        for edge in range(edges.offsets[node], edges.offsets[node + 1]):
            neighbor = edges.neighbor[edge]
            if hops[neighbor] < 0:
                hops[neighbor] = hops[node] + 1
                queue[tail] = neighbor
                tail += 1
            if hops[neighbor] > hops[node]:
                path_counts[neighbor] = min(path_counts[neighbor] + path_counts[node], _MAX_PATH_COUNT)
