"""A sample of node pairs, stored in a checkpoint to test whether a graph is the one that it was trained on."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from hermes_pl.data import Contacts

SAMPLE_SIZE = 1000  # Maximum number of edges, and of non-edges.
MIN_AGREEMENT = 0.5  # Fraction of the sampled edges, and of the non-edges, that a matching graph must preserve.

LabelPairs = list[list[str]]


class GraphSample(NamedTuple):
    """Pairs of node labels. Without `non_edges`, a graph with all nodes in one group would match every sample."""

    edges: LabelPairs
    non_edges: LabelPairs

    @classmethod
    def from_contacts(cls, contacts: Contacts, labels: pd.Index) -> GraphSample:
        """Sample the edges, the pairs of consecutive members of each group, and random unconnected pairs."""
        groups = contacts.groups
        membership_indices = np.flatnonzero(groups.group[1:] == groups.group[:-1])
        sources = np.append(contacts.source, groups.node[membership_indices])
        targets = np.append(contacts.target, groups.node[membership_indices + 1])
        edge_indices = np.linspace(0, len(sources) - 1, min(SAMPLE_SIZE, len(sources))).astype(np.int64)
        edges = np.column_stack([sources[edge_indices], targets[edge_indices]])
        pairs = np.random.default_rng(0).integers(contacts.nodes, size=(SAMPLE_SIZE, 2))
        non_edges = pairs[~_are_connected(contacts, pairs) & (pairs[:, 0] != pairs[:, 1])]
        return cls(labels.to_numpy()[edges].tolist(), labels.to_numpy()[non_edges].tolist())

    def matches(self, contacts: Contacts, labels: pd.Index) -> bool:
        """Return whether `contacts` is the sampled graph, or a subgraph or a later version of it.

        Only pairs with both nodes in `labels` count. Comparing labels is not sufficient: many graphs use 0, 1, 2, ...
        """
        edges, non_edges = (_find_pairs(pairs, labels) for pairs in self)
        preserved_edge_count = _are_connected(contacts, edges).sum()
        preserved_non_edge_count = (~_are_connected(contacts, non_edges)).sum()
        return bool(
            preserved_edge_count >= max(MIN_AGREEMENT * len(edges), 1)
            and preserved_non_edge_count >= MIN_AGREEMENT * len(non_edges)
        )


def _find_pairs(pairs: LabelPairs, labels: pd.Index) -> np.ndarray:
    """Return the (pair, 2) node indices of the pairs with both nodes in `labels`."""
    indices = labels.get_indexer(np.array(pairs, object).reshape(-1)).reshape(-1, 2)
    return np.asarray(indices[(indices >= 0).all(axis=1)])


def _are_connected(contacts: Contacts, pairs: np.ndarray) -> np.ndarray:
    """Return whether each (source, target) pair has an edge or a common group."""
    offsets = contacts.offsets
    has_edge = [target in contacts.target[offsets[source] : offsets[source + 1]] for source, target in pairs.tolist()]
    groups = contacts.groups
    memberships = csr_array(
        (np.ones(len(groups.node)), (groups.node, groups.group)), (contacts.nodes, len(groups.layer))
    )
    common_group_counts = (memberships[pairs[:, 0]] * memberships[pairs[:, 1]]).sum(axis=1)
    return np.asarray(np.array(has_edge, bool) | (common_group_counts > 0))
