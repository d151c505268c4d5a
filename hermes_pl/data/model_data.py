"""A problem restricted to the nodes that may be infected, as the flat arrays that kernels read."""

import math
from typing import Any, NamedTuple

import numpy as np

from hermes_pl.backends.compiler.jit import kernel
from hermes_pl.backends.compiler.structures import ABSENT
from hermes_pl.data.contacts import ALWAYS, Contacts
from hermes_pl.data.evidence import EventTimeBounds, Evidence, Tests
from hermes_pl.data.time_weights import TimeWeights

# A float32 sum resolves 23 bits, so a huge weight would absorb those of a node's other contacts. Weights are therefore
# capped at a value at which infection is still practically certain.
_MAX_EDGE_HAZARD = 2.0**10  # Per step. This sets the cap if the infection rate is given.
_MAX_RELATIVE_WEIGHT = 2.0**14  # Otherwise the cap is this multiple of the median case's total incoming weight.


class CsrAdjacency(NamedTuple):
    """Directed edges in CSR form.

    Node `u` has the edges `offsets[u]:offsets[u + 1]`. Each is active in the steps `start_step <= t < stop_step`.
    """

    offsets: np.ndarray
    neighbor: np.ndarray
    weight: np.ndarray  # float32, in units of the typical weight.
    start_step: np.ndarray
    stop_step: np.ndarray
    layer: np.ndarray


class ModelData(NamedTuple):
    """The nodes that may be infected, and a last node, the sink, that represents all known to stay susceptible.

    A node's edges into the sink are merged by step and layer, and the sink's own adjacency lists are empty. Under
    homogeneous transmission, weights are rounded so that every float32 sum of a node's incoming weights is exact.
    Otherwise the rounding error of a running sum would be mistaken for an infectious contact.

    `model.build` sets the last three fields.
    """

    node_indices: np.ndarray  # Each node's index in the full problem. The sink has no entry.
    sink: int  # The index of the sink, which equals the number of other nodes.
    incoming: CsrAdjacency
    outgoing: CsrAdjacency
    bounds: EventTimeBounds
    test_offsets: np.ndarray  # Node `u` has the `tests` at `test_offsets[u]:test_offsets[u + 1]`.
    tests: Tests
    weights: TimeWeights
    known_susceptible_count: int  # The number of nodes that the sink represents.
    end: int
    directed: bool
    period_shape_row: int = -1  # The row of the infectious period's shape in the parameter vector, if it is inferred.
    min_period: int = 0  # The number of steps that is added to an inferred infectious period.
    transmission: Any = ABSENT  # A `TransmissionSpec` under heterogeneous transmission.

    @classmethod
    def from_contacts(
        cls,
        contacts: Contacts,
        evidence: Evidence,
        end: int,
        infection_rate: float | None = None,
        exact_sums: bool = True,
        weight_unit: float | None = None,
        with_incoming: bool = True,
    ) -> ModelData:
        """Build the data of a model with homogeneous transmission.

        Args:
            contacts: The contact network. Its groups are ignored.
            evidence: Determines which nodes may be infected. Immune nodes and their edges are dropped.
            end: The last time.
            infection_rate: The given rate in the user's units, if any. It determines the cap on the weights.
            exact_sums: Whether to cap and round the weights so that their float32 sums are exact. Simulation and
                heterogeneous transmission do not need that.
            weight_unit: The weight that is stored as 1. Defaults to `contacts.typical_weight`.
            with_incoming: If false, `incoming` is empty and no weight is rounded. That suffices for simulation.
        """
        node_indices = np.flatnonzero(evidence.bounds.earliest.infection <= end).astype(np.int32)
        sink = len(node_indices)
        node_index_map = np.where(evidence.immune, -1, sink).astype(np.int32)
        node_index_map[node_indices] = np.arange(sink)
        capacity = int((contacts.offsets[node_indices + 1] - contacts.offsets[node_indices]).sum())
        outgoing = _allocate_adjacency(sink + 1, capacity)
        incoming = _allocate_adjacency(sink + 1, capacity)
        weight = _cap_weights(contacts, evidence, end, infection_rate) if exact_sums else contacts.weight
        contact_arrays = contacts.offsets, contacts.target, weight, contacts.step, contacts.layer
        sink_weights = np.zeros((end + 1, len(contacts.layers)))
        weight_unit = weight_unit or contacts.typical_weight
        _fill_outgoing_edges(node_indices, node_index_map, *contact_arrays, weight_unit, end, outgoing, sink_weights)
        if with_incoming:
            _round_and_transpose(outgoing, incoming, exact_sums, np.zeros(sink + 1), np.zeros(sink + 1, np.int64))

        tested_nodes = node_index_map[evidence.tests.node]
        order = np.lexsort((evidence.tests.log_ratio, evidence.tests.time, tested_nodes))
        order = order[(tested_nodes[order] >= 0) & (tested_nodes[order] < sink)]
        tests = Tests(tested_nodes[order], evidence.tests.time[order].astype(np.int16), evidence.tests.log_ratio[order])
        bounds = evidence.bounds.map(lambda bound: np.append(bound[node_indices], end + 1).astype(np.int16))
        return cls(
            node_indices=node_indices,
            sink=sink,
            incoming=_trim_adjacency(incoming),
            outgoing=_trim_adjacency(outgoing),
            bounds=bounds,
            test_offsets=np.searchsorted(tests.node, np.arange(sink + 2)),
            tests=tests,
            weights=_build_source_weights(bounds, node_indices, evidence.source_weight),
            known_susceptible_count=int((node_index_map == sink).sum()),
            end=int(end),
            directed=bool(contacts.directed),
        )

    @property
    def proposal_view(self) -> ModelData:
        """The data that the proposal uses: no model extensions, and bounds on infection and recovery only."""
        return self._replace(bounds=self.bounds.ends, period_shape_row=-1, min_period=0, transmission=ABSENT)

    def with_time_weights(self, weights: TimeWeights) -> ModelData:
        """Return a copy whose time weights are multiplied by `weights`."""
        current_log_values = self.weights.log_values if len(self.weights.log_values) else np.float32(0)
        return self._replace(weights=weights._replace(log_values=weights.log_values + current_log_values))

    @property
    def size(self) -> int:
        """The number of nodes, including the sink."""
        return self.sink + 1


def _build_source_weights(
    bounds: EventTimeBounds, node_indices: np.ndarray, source_weight: np.ndarray | None
) -> TimeWeights:
    """Return time weights that equal each node's `source_weight` for an infection at time 0, and are 1 otherwise."""
    if source_weight is None:
        return TimeWeights.none()
    weights = TimeWeights.uniform(bounds)
    candidates = np.flatnonzero(bounds.earliest.infection == 0)
    weights.log_values[weights.offsets.infection[candidates]] = np.log(source_weight[node_indices[candidates]])
    return weights


def _cap_weights(contacts: Contacts, evidence: Evidence, end: int, infection_rate: float | None) -> np.ndarray:
    """Return the edge weights, capped if their range is wide. See `_MAX_EDGE_HAZARD`."""
    weight = contacts.weight
    if not len(weight) or weight.max() <= _MAX_EDGE_HAZARD * weight.min() or infection_rate in (0, 1):
        return weight
    if infection_rate is not None:
        return np.minimum(weight, _MAX_EDGE_HAZARD / -math.log1p(-infection_rate))
    incoming_totals = np.bincount(contacts.target, weight, contacts.nodes)
    infection_max = evidence.bounds.latest.infection
    is_case = (incoming_totals > 0) & (infection_max > 0) & (infection_max <= end)
    median = np.quantile(incoming_totals[is_case if is_case.any() else incoming_totals > 0], 0.5, method="lower")
    return np.minimum(weight, _MAX_RELATIVE_WEIGHT * median)


def _trim_adjacency(edges: CsrAdjacency) -> CsrAdjacency:
    """Return a view of `edges` without the unused capacity."""
    return CsrAdjacency(edges.offsets, *(column[: edges.offsets[-1]] for column in edges[1:]))


def _allocate_adjacency(node_count: int, capacity: int) -> CsrAdjacency:
    """Return an adjacency with no edges, and uninitialized storage for `capacity` of them."""
    columns = (np.empty(capacity, dtype) for dtype in (np.uint32, np.float32, np.int16, np.int16, np.uint8))
    return CsrAdjacency(np.zeros(node_count + 1, np.uint32), *columns)


@kernel
def _fill_outgoing_edges(
    node_indices: np.ndarray,
    node_index_map: np.ndarray,
    offsets: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    steps: np.ndarray,
    layers: np.ndarray,
    weight_unit: float,
    end: int,
    edges: CsrAdjacency,
    sink_weights: np.ndarray,
) -> None:
    """Copy the contacts of the nodes in `node_indices` to `edges`, merging those into the sink by step and layer.

    Contacts with an immune target, or in a step from `end` on, are dropped.

    Args:
        node_indices: See `ModelData`.
        node_index_map: The new index of each node of the full problem: the sink's if it is never infected, or -1 if it
            is immune.
        offsets: `Contacts.offsets`.
        targets: `Contacts.target`.
        weights: The weight of each contact, in the user's unit.
        steps: `Contacts.step`.
        layers: `Contacts.layer`, which is empty if there is one layer.
        weight_unit: The divisor of the weights.
        end: The last time.
        edges: The output.
        sink_weights: A workspace of zeros, indexed by (step - ALWAYS, layer).
    """
    sink = len(node_indices)
    edge_count = 0
    for node in range(sink):
        # The range of the rows of `sink_weights` that this node uses.
        start_row = end + 1
        stop_row = 0
        for contact in range(offsets[node_indices[node]], offsets[node_indices[node] + 1]):
            neighbor = node_index_map[targets[contact]]
            step = steps[contact]
            layer = layers[contact] if len(layers) else np.uint8(0)
            if neighbor == sink and step < end:
                sink_weights[step - ALWAYS, layer] += weights[contact]
                start_row = min(start_row, step - ALWAYS)
                stop_row = max(stop_row, step - ALWAYS + 1)
            elif neighbor >= 0 and step < end:
                edges.neighbor[edge_count] = neighbor
                edges.weight[edge_count] = weights[contact] / weight_unit
                edges.start_step[edge_count] = step
                edges.layer[edge_count] = layer
                edge_count += 1
        for row in range(start_row, stop_row):
            for sink_layer in range(sink_weights.shape[1]):
                if sink_weights[row, sink_layer] > 0:
                    edges.neighbor[edge_count] = sink
                    edges.weight[edge_count] = sink_weights[row, sink_layer] / weight_unit
                    edges.start_step[edge_count] = row + ALWAYS
                    edges.layer[edge_count] = sink_layer
                    sink_weights[row, sink_layer] = 0
                    edge_count += 1
        edges.offsets[node + 1] = edge_count
    edges.offsets[sink + 1] = edge_count
    # So far `start_step` holds each edge's step or `ALWAYS`. Convert that to a range of steps.
    for edge in range(edge_count):
        step = edges.start_step[edge]
        edges.start_step[edge], edges.stop_step[edge] = (0, end) if step == ALWAYS else (np.int64(step), step + 1)


@kernel
def _round_and_transpose(
    outgoing: CsrAdjacency, incoming: CsrAdjacency, rounds_weights: bool, resolution: np.ndarray, cursor: np.ndarray
) -> None:
    """Fill `incoming` with the transpose of `outgoing` by a counting sort, omitting the edges into the sink.

    A node's resolution is 2 ** -23 times its total incoming weight, rounded up to a power of two. Sums of multiples of
    it are exact in float32.

    Args:
        outgoing: The edges to transpose.
        incoming: The output.
        rounds_weights: Whether to round each weight, in both adjacencies, to a positive multiple of its target's
            resolution.
        resolution: A workspace of zeros by node. It holds the total incoming weight, and then the resolution.
        cursor: A workspace of zeros by node. It holds the in-degree, and then the next free index in `incoming`.
    """
    sink = len(resolution) - 1
    for edge in range(outgoing.offsets[sink]):
        resolution[outgoing.neighbor[edge]] += outgoing.weight[edge]
        cursor[outgoing.neighbor[edge]] += 1
    for target in range(sink + 1):
        resolution[target] = 2.0 ** (np.ceil(np.log2(max(resolution[target], 1e-30))) - 23)
        incoming.offsets[target + 1] = incoming.offsets[target] + (cursor[target] if target < sink else 0)
        cursor[target] = incoming.offsets[target]
    for source in range(sink):
        for edge in range(outgoing.offsets[source], outgoing.offsets[source + 1]):
            target = outgoing.neighbor[edge]
            if target < sink:
                if rounds_weights:
                    multiple = max(np.rint(outgoing.weight[edge] / resolution[target]), 1.0)
                    outgoing.weight[edge] = multiple * resolution[target]
                incoming_edge = cursor[target]
                cursor[target] += 1
                incoming.neighbor[incoming_edge] = source
                incoming.weight[incoming_edge] = outgoing.weight[edge]
                incoming.layer[incoming_edge] = outgoing.layer[edge]
                incoming.start_step[incoming_edge] = outgoing.start_step[edge]
                incoming.stop_step[incoming_edge] = outgoing.stop_step[edge]
