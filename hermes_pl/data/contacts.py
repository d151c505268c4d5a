"""The contact network: weighted, timed and layered arcs (directed edges), and fully connected groups."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

ALWAYS = -1
"""The `step` of an arc that is active in every step."""

DEFAULT_LAYERS = ("contacts",)
"""The layer names of a graph whose input specifies no layers."""

_STEP_BITS = 10  # Bits of a sort key that hold `step - ALWAYS`, which is at most `MAX_STEPS`.
_OUTLIER_WEIGHT_RATIO = 100  # A weight above this multiple of the median node's maximum weight is an outlier.


class Groups(NamedTuple):
    """Sets of nodes in which every pair is in contact, with weight 1 in every step.

    `group` and `node` have one entry per membership, sorted by group.
    """

    group: np.ndarray  # int32 group indices, consecutive from 0
    node: np.ndarray  # int32 node indices
    layer: np.ndarray  # uint8 layer indices, one per group

    @classmethod
    def none(cls) -> Groups:
        return cls(np.zeros(0, np.int32), np.zeros(0, np.int32), np.zeros(0, np.uint8))

    @property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.group, minlength=len(self.layer))

    @property
    def arcs(self) -> np.ndarray:
        """The number of arcs that each group is equivalent to."""
        return self.sizes * (self.sizes - 1)

    def only(self, group_mask: np.ndarray) -> Groups:
        """Return the groups for which `group_mask` is true, reindexed from 0."""
        membership_mask = group_mask[self.group]
        group_index_map = np.cumsum(group_mask, dtype=np.int32) - 1
        return Groups(group_index_map[self.group[membership_mask]], self.node[membership_mask], self.layer[group_mask])

    def pairs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the first node, second node and layer of each unordered pair of members of a group."""
        entries = np.arange(len(self.group))
        # Each membership is paired with the later memberships of its group.
        pair_counts = np.searchsorted(self.group, self.group, side="right") - entries - 1
        pair_offsets = np.cumsum(pair_counts) - pair_counts
        partners = np.arange(pair_counts.sum()) - np.repeat(pair_offsets - entries - 1, pair_counts)
        return np.repeat(self.node, pair_counts), self.node[partners], self.layer[self.group[partners]]


@dataclass(frozen=True, eq=False)
class Contacts:
    """A contact network of arcs, sorted by source and then target, and of groups.

    An arc that is active in step `t` can explain an infection at time `t + 1`. At most one arc per ordered pair and
    layer is active in any step. An unweighted, undirected edge is two arcs of weight 1.
    """

    nodes: int  # the node count
    source: np.ndarray  # int32
    target: np.ndarray  # int32
    weight: np.ndarray  # float64, positive, in the user's unit
    step: np.ndarray  # int16, the step in which the arc is active, or `ALWAYS`
    directed: bool
    layers: tuple[str, ...] = DEFAULT_LAYERS
    # The layer index of each arc. Empty if there is only one layer.
    layer: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint8))
    groups: Groups = field(default_factory=Groups.none)

    @classmethod
    def build(
        cls,
        node_count: int,
        source: np.ndarray,
        target: np.ndarray,
        weight: np.ndarray | None = None,
        step: np.ndarray | None = None,
        *,
        directed: bool = False,
    ) -> Contacts:
        """Build single-layer contacts from an edge list, dropping self-loops and rows without a positive weight.

        Duplicate rows count once if both `weight` and `step` are None. Otherwise their weights are summed.

        Args:
            node_count: The number of nodes.
            source: The index of each row's source node.
            target: The index of each row's target node.
            weight: Each row's weight. Defaults to 1.
            step: The step in which each row is active. Defaults to `ALWAYS`.
            directed: If false, each row gives one arc in each direction.
        """
        source = np.asarray(source, np.int32)
        target = np.asarray(target, np.int32)
        row_mask = source != target if weight is None else (source != target) & (np.asarray(weight) > 0)
        if weight is None and step is None:
            # A sparse matrix removes duplicates several times faster than sorting the pairs.
            adjacency = csr_array((row_mask, (source, target)), (node_count, node_count))
            adjacency.eliminate_zeros()
            arcs = (adjacency if directed else adjacency + adjacency.T).tocoo()
            source, target = (indices.astype(np.int32, copy=False) for indices in arcs.coords)
            return cls(node_count, source, target, np.ones(arcs.nnz), np.full(arcs.nnz, ALWAYS, np.int16), directed)
        node_bits = max(node_count - 1, 1).bit_length()
        directions = [(source, target)] if directed else [(source, target), (target, source)]
        pair_keys = np.concatenate([(tail.astype(np.int64) << node_bits | head)[row_mask] for tail, head in directions])
        weights = np.tile(np.broadcast_to(1.0 if weight is None else weight, row_mask.shape)[row_mask], len(directions))
        steps = np.tile(np.broadcast_to(ALWAYS if step is None else step, row_mask.shape)[row_mask], len(directions))
        pair_keys, weights, steps = _sum_duplicate_arcs(pair_keys, weights, steps)
        endpoints = (pair_keys >> node_bits).astype(np.int32), (pair_keys & (1 << node_bits) - 1).astype(np.int32)
        return cls(node_count, *endpoints, weights, steps.astype(np.int16), directed)

    @classmethod
    def merge_layers(cls, parts: Sequence[tuple[Contacts, np.ndarray | int]], layers: Sequence[str]) -> Contacts:
        """Merge the arcs, but not the groups, of several networks into one with the layer names `layers`.

        Each part is a network and the layer index of its arcs, either one for all or one per arc. The first part
        determines `nodes` and `directed`.
        """
        column_names = "source", "target", "weight", "step"
        source, target, weight, step = (
            np.concatenate([getattr(part, name) for part, _ in parts]) for name in column_names
        )
        layer = np.concatenate([np.broadcast_to(indices, part.source.shape) for part, indices in parts]).astype(
            np.uint8
        )
        order = np.argsort(source.astype(np.int64) << 31 | target, kind="stable")
        first = parts[0][0]
        columns = source[order], target[order], weight[order], step[order]
        return cls(first.nodes, *columns, first.directed, tuple(layers), layer[order if len(layers) > 1 else slice(0)])

    def expand_groups_to_edges(self, max_group_size: int) -> Contacts:
        """Return these contacts with each group of at most `max_group_size` members replaced by its arcs."""
        is_small = self.groups.sizes <= max_group_size
        if not is_small.any():
            return replace(self, layer=self.edge_layers) if len(self.layers) > 1 else self
        source, target, layer = self.groups.only(is_small).pairs()
        parts: list[tuple[Contacts, np.ndarray | int]] = [(self, self.edge_layers)]
        for layer_index in np.unique(layer).tolist():
            in_layer = layer == layer_index
            part = Contacts.build(self.nodes, source[in_layer], target[in_layer], np.ones(in_layer.sum()))
            parts.append((part, layer_index))
        return replace(Contacts.merge_layers(parts, self.layers), groups=self.groups.only(~is_small))

    def repeat_until(self, stop: int, end: int, cycle_unit: int = 1) -> Contacts:
        """Return these contacts, with the timed arcs before the step `stop` repeated cyclically in `stop..end - 1`.

        The cycle starts at the first timed arc, or later so that its length is a multiple of `cycle_unit` steps, such
        as a week.
        """
        is_timed = self.step != ALWAYS
        if stop >= end or not is_timed.any():
            return self
        cycle_length = stop - int(self.step[is_timed].min())
        cycle_length -= cycle_length % cycle_unit if cycle_length >= cycle_unit else 0
        arcs = np.flatnonzero(self.step >= stop - cycle_length)
        arcs = arcs[np.argsort(self.step[arcs], kind="stable")]
        parts: list[tuple[Contacts, np.ndarray | int]] = [(self, self.edge_layers)]
        for shift in range(cycle_length, end - stop + cycle_length, cycle_length):
            arcs = arcs[self.step[arcs] < end - shift]
            columns = self.source[arcs], self.target[arcs], self.weight[arcs], self.step[arcs] + shift
            parts.append((Contacts(self.nodes, *columns, self.directed), self.edge_layers[arcs]))
        return replace(Contacts.merge_layers(parts, self.layers), groups=self.groups)

    def remap_nodes(self, node_index_map: np.ndarray, node_count: int) -> Contacts:
        """Return these contacts in a network of `node_count` nodes, where node `u` has index `node_index_map[u]`."""
        node_index_map = node_index_map.astype(np.int32)
        remapped = replace(
            self, nodes=node_count, source=node_index_map[self.source], target=node_index_map[self.target]
        )
        groups = self.groups._replace(node=node_index_map[self.groups.node])
        return replace(Contacts.merge_layers([(remapped, self.edge_layers)], self.layers), groups=groups)

    @property
    def edge_layers(self) -> np.ndarray:
        """The layer index of each arc, even if there is only one layer."""
        return self.layer if len(self.layer) else np.zeros(len(self.source), np.uint8)

    @property
    def edges(self) -> int:
        """The number of arcs, including those of groups, halved if undirected. A timed contact counts once per step."""
        return (len(self.source) + int(self.groups.arcs.sum())) // (1 if self.directed else 2)

    @cached_property
    def layer_weights(self) -> np.ndarray:
        """The total weight of each layer's arcs, including those of its groups."""
        layer_count = len(self.layers)
        arc_weights = np.bincount(self.edge_layers, self.weight, layer_count)
        group_weights = np.bincount(self.groups.layer, self.groups.arcs, layer_count)
        return arc_weights + group_weights

    @cached_property
    def typical_weight(self) -> float:
        """The mean arc weight, excluding outliers. Kernels and the proposal network receive weights in this unit."""
        if not len(self.weight):
            return 1.0
        if self.weight.max() <= _OUTLIER_WEIGHT_RATIO * self.weight.min():
            return float(self.weight.mean())
        max_weight_by_node = np.maximum.reduceat(self.weight, self.offsets[:-1][np.diff(self.offsets) > 0])
        outlier_threshold = _OUTLIER_WEIGHT_RATIO * np.quantile(max_weight_by_node, 0.5, method="lower")
        return float(self.weight[self.weight <= outlier_threshold].mean())

    @cached_property
    def weight_classes(self) -> list[np.ndarray]:
        """For each layer, a (bin, 2) histogram of its arc weights, as `_compute_weight_classes` returns it."""
        if len(self.layers) == 1:
            return [_compute_weight_classes(self.weight, self.typical_weight)]
        return [
            _compute_weight_classes(self.weight[self.layer == layer_index], self.typical_weight)
            for layer_index in range(len(self.layers))
        ]

    @cached_property
    def offsets(self) -> np.ndarray:
        """CSR row offsets: the outgoing arcs of node `u` are `offsets[u]:offsets[u + 1]`."""
        return np.searchsorted(self.source, np.arange(self.nodes + 1, dtype=np.int32))


def _compute_weight_classes(weight: np.ndarray, unit: float) -> np.ndarray:
    """Bin `weight / unit` by the nearest power of two, and return a row (mean, fraction of arcs) per nonempty bin."""
    if not len(weight) or weight.min() == weight.max():
        return np.array([[(weight[0] if len(weight) else 1) / unit, 1]])
    weight = weight / unit
    exponent = np.rint(np.log2(weight)).astype(np.int64)
    counts, totals = (np.bincount(exponent - exponent.min(), values) for values in (None, weight))
    return np.column_stack([totals[counts > 0] / counts[counts > 0], counts[counts > 0] / len(weight)])


def _sum_duplicate_arcs(
    pair_keys: np.ndarray, weights: np.ndarray, steps: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sum the weights of arcs with equal pair key and step, and return the three columns sorted by key and step."""
    if pair_keys.max(initial=0) >> 63 - _STEP_BITS:
        # Above 2**26 nodes (67 million), a pair key and a step do not fit in one int64, so the keys' ranks are used.
        unique_pair_keys, ranks = np.unique(pair_keys, return_inverse=True)
        ranks, weights, steps = _sum_duplicate_arcs(ranks, weights, steps)
        return unique_pair_keys[ranks], weights, steps
    keys, key_indices = np.unique(pair_keys << _STEP_BITS | steps.astype(np.int64) - ALWAYS, return_inverse=True)
    total_weights = np.bincount(key_indices, weights, len(keys)).astype(np.float64)
    return keys >> _STEP_BITS, total_weights, (keys & (1 << _STEP_BITS) - 1) + ALWAYS
