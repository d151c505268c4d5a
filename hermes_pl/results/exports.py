"""Export of a result to NetworkX, GraphML and ArviZ."""

import re
from itertools import compress
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from hermes_pl.errors import InputError
from hermes_pl.results.result import Result
from hermes_pl.system.atomic import write_atomically
from hermes_pl.system.memory import require_memory

NETWORKX_BYTES_PER_EDGE = 300  # Estimated memory per directed edge, for the check before groups are expanded.
_INVALID_XML_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def to_networkx(result: Result, edges: str) -> nx.Graph:
    """Return a graph of all nodes, whose `edges` are the "transmissions", the "forest" or the "contacts".

    Missing values are omitted from a node's attributes. Each pair of nodes has one edge, whose weight is summed over
    times and layers.
    """
    if edges not in ("transmissions", "forest", "contacts"):
        raise InputError(f"edges must be 'transmissions', 'forest' or 'contacts', not {edges!r}.")
    contacts = result.reading.problem.contacts
    labels = result.labels.tolist()
    graph: nx.Graph = nx.Graph() if edges == "contacts" and not contacts.directed else nx.DiGraph()
    graph.add_nodes_from(labels)
    for name, column in result.nodes.assign(onward_infections=result.onward_infections.to_numpy()).items():
        nx.set_node_attributes(
            graph, dict(zip(compress(labels, column.notna()), column.dropna().tolist(), strict=True)), name
        )
    if edges == "contacts":
        group_edge_count = int(contacts.groups.arcs.sum())
        require_memory(
            group_edge_count * NETWORKX_BYTES_PER_EDGE,
            f"A graph of the groups' {group_edge_count // 2:,} pairs",
            "Export the transmissions.",
        )
        contacts = contacts.expand_groups_to_edges(contacts.nodes)
        weights = pd.Series(contacts.weight).groupby([contacts.source, contacts.target]).sum()
        graph.add_weighted_edges_from(
            (labels[source], labels[target], weight) for (source, target), weight in weights.items()
        )
    else:
        pairs = _aggregate_transmissions_by_pair(result)
        pairs = pairs[pairs.in_history] if edges == "forest" else pairs
        graph.add_edges_from(
            (
                labels[source],
                labels[target],
                {"weight": probability, "probability": probability, "in_history": in_history, "layer": layer},
            )
            for source, target, probability, in_history, layer in zip(
                *(column.tolist() for _, column in pairs.items()), strict=True
            )
        )
    return graph


def _aggregate_transmissions_by_pair(result: Result) -> pd.DataFrame:
    """Return the transmissions by contact, with one row per pair of nodes.

    The columns are the infector's and the infectee's index among all nodes, `probability`, `in_history` and `layer`.
    A pair's layer is the one in the typical history, or otherwise its most probable one.
    """
    transmissions = result.indexed_transmissions
    node_indices = result.data.node_indices
    table = pd.DataFrame({name: column for name, column in transmissions._asdict().items() if name != "onward"})
    table = table[table.infector >= 0].sort_values("in_history", ascending=False, kind="stable")
    grouped = table.groupby([node_indices[table.infector], node_indices[table.infectee]])
    pairs = grouped.agg({"probability": "sum", "in_history": "first", "layer": "first"}).reset_index()
    return pairs.assign(layer=np.array(result.reading.problem.contacts.layers, object)[pairs.layer])


def write_graphml(graph: nx.Graph, path: Path) -> None:
    """Write `graph` to `path` as GraphML, modifying its attributes in place.

    GraphML has no date type and only string IDs, so timestamps become ISO 8601 strings. Each node gets the attribute
    `label`, which Gephi displays.
    """
    for node, attributes in graph.nodes(data=True):
        attributes.update(
            {key: value.isoformat() for key, value in attributes.items() if isinstance(value, pd.Timestamp)}
        )
        attributes["label"] = _escape_invalid_xml(node)
    for *_, attributes in graph.edges(data=True):
        attributes.update({"layer": _escape_invalid_xml(attributes["layer"])} if "layer" in attributes else {})
    escaped_ids = {node: label for node, label in graph.nodes(data="label") if label != str(node)}
    with write_atomically(path) as temporary_path:
        nx.write_graphml(
            nx.relabel_nodes(graph, escaped_ids) if escaped_ids else graph, temporary_path, named_key_ids=True
        )


def _escape_invalid_xml(label: object) -> str:
    """Return `str(label)` with the characters that XML forbids replaced by Python escape sequences."""
    return _INVALID_XML_CHARACTER.sub(lambda match: repr(match[0])[1:-1], str(label))


def to_arviz(result: Result) -> Any:
    """Return the traces as an ArviZ DataTree. Constant traces other than `sources` are omitted."""
    try:
        from arviz_base import from_dict
    except ImportError as error:
        raise ImportError("to_arviz needs ArviZ: pip install arviz") from error
    traces = dict(result.traces)
    sample_stats = {"lp": traces.pop("log_probability")}
    variables = {
        name.replace("/", "-"): values
        for name, values in traces.items()
        if name == "sources" or values.min() < values.max()
    }
    return from_dict({"posterior": variables, "sample_stats": sample_stats})
