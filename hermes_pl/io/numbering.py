"""The graph beside the observations: one numbering of their nodes, and the faults that only both can show."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hermes_pl.errors import InputError
from hermes_pl.io.graphs.kinds import read_edges
from hermes_pl.io.graphs.network import Network
from hermes_pl.io.observations.shapes import Observations
from hermes_pl.io.tables.codes import check_single, code_marks, look_alikes, whole_labels
from hermes_pl.io.tables.headers import EDGE_ROLES, header_key, locate
from hermes_pl.io.tables.labels import NO_NAMES, Names, number_labels
from hermes_pl.options import InputOptions


class Numbered(NamedTuple):
    network: Network
    labels: pd.Index
    in_graph: np.ndarray
    node: np.ndarray  # of each row of the observations; -1 where blank
    unused: list[str]


def number_nodes(graph: Any, seen: Observations | None, options: InputOptions, is_record: bool = False) -> Numbered:
    """An entry of `rename` that the observations use serves the graph too only if it gives one of an edge's roles."""
    observed = Names(seen.node.distinct, seen.table.from_file) if seen else NO_NAMES
    taken, rename = set(map(header_key, seen.table.opening if seen else [])), options.rename or {}
    unmet = [theirs for theirs in rename if header_key(theirs) not in taken]
    rename = {theirs: ours for theirs, ours in rename.items() if theirs in unmet or header_key(ours) in EDGE_ROLES}
    edges = read_edges(graph, replace(options, rename=rename), observed)
    for theirs in unmet if seen and not is_record else []:
        locate(edges.headers, theirs, "rename", f"the observations or of {edges.name}")

    columns = [edges.source, edges.target, *([seen.node] if seen else [])]
    names = whole_labels(columns, [edges.from_file, edges.from_file, observed.from_file][: len(columns)])
    labels, (declared, source, target, node, *_) = number_labels([edges.nodes, *names, NO_NAMES])
    in_graph, doubtful = np.zeros(len(labels), bool), np.ones(len(labels), bool)
    in_graph[source] = in_graph[target] = in_graph[declared] = True
    doubtful[declared] = doubtful[node[in_graph[node]]] = False
    if seen and in_graph.any() and not in_graph[node].any():
        raise InputError(
            f"{seen.table.name} and {edges.name} share no label: the first has {examples(labels[~in_graph])}, and the "
            f"second {examples(labels[in_graph])}. Use the same labels in both."
        )

    def cite(label: int) -> str:
        found = zip(columns, (source, target, node), strict=False)
        return next(column.cite(int((numbers == label).argmax())) for column, numbers in found if label in numbers)

    if has_doubts := options.missing is None and doubtful.any():
        check_single(labels, doubtful, cite)
    if has_doubts and (codes := code_marks(labels, None) & doubtful & in_graph).any():
        raise InputError(
            f"{cite(int(codes.argmax()))} looks like a code for a missing node, and was not observed. To skip its rows "
            f'give `missing={labels[codes].astype(str).tolist()}`; if these are nodes, give `missing="none"`.'
        )
    network = Network.from_edges(edges, source[edges.source.codes], target[edges.target.codes], options)
    if alike := look_alikes(labels):
        network.notes.append(f"Labels that look alike, such as {examples(pd.Index(alike))}, are different nodes.")
    return Numbered(network, labels, in_graph, seen.node.spread(node, -1) if seen else node, edges.unused)


def examples(labels: pd.Index) -> str:
    return ", ".join(repr(str(label)) for label in labels[:3]) + (" and others" if len(labels) > 3 else "")
