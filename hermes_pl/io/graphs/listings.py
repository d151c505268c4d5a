"""Tables and lines that are not one edge a row: matrices, adjacency lists, SIF and networkx's edge lists."""

import re

import numpy as np
import pandas as pd
from scipy.sparse import coo_array

from hermes_pl.errors import InputError
from hermes_pl.io.graphs.edge_tables import is_edge_header
from hermes_pl.io.graphs.edges import Edges
from hermes_pl.io.graphs.objects import Link, links_of, matrix_edges
from hermes_pl.io.graphs.xml import Nodes
from hermes_pl.io.tables.dialect import Dialect, split
from hermes_pl.io.tables.labels import Names, label_key
from hermes_pl.io.tables.numbers import is_number
from hermes_pl.io.tables.table import MISSING, Column, Table
from hermes_pl.options import InputOptions

_WIDEST_ROW = 5  # of an edge table with no header, which could be symmetric by chance


def parse_lines(text: str, kind: str, dialect: Dialect, observed: Names) -> tuple[Nodes, list[Link]] | None:
    """None if it is a table. Without its extension, a list must show by its uneven rows, each of another node."""
    head, separator = [list(filter(None, row)) for row in dialect.rows.values()], dialect.separator
    uneven = len(set(map(len, head))) > 2 and len({row[0] for row in head}) == len(head) and not dialect.header
    has_data = re.match(r"(?:#.*\n)*.*?(\s)\{.*\}\n", text[:10_000] + "\n") if not dialect.header else None
    if not (has_data or uneven or kind in (".adjlist", ".sif")):
        return None
    lines = [line for line in text.split("\n") if line.strip() and not line.startswith("#")]
    if has_data:
        import networkx as nx

        graph = nx.parse_edgelist(lines, None, "\t" if has_data[1] == "\t" else None, nx.MultiDiGraph)
        return {node: {} for node in graph}, [link._replace(one_way=False) for link in links_of(graph)]
    separator = ("\t" if "\t" in text else " ") if kind == ".sif" else separator
    rows = [cells for line in lines if (cells := list(filter(None, split(line, separator))))]
    links = [Link(row[0], target, False, {}) for row in rows for target in row[1 + (kind == ".sif") :]]
    nodes: Nodes = {row[0]: {} for row in rows}
    sure = kind in (".adjlist", ".sif") or {link.target for link in links} <= {*nodes, *observed.texts()}
    return (nodes, links) if sure else None


def table_matrix(table: Table, options: InputOptions, observed: Names) -> Edges | None:
    """None unless it is square, and shows by its labels on two sides, an empty diagonal or two equal halves."""
    frame, top, skipped = table.frame, table.opening, int(table.headers is None)
    if len(frame) - skipped == table.width - 2 and not top[-1] and (frame.iloc[:, -1] == "").all():
        frame, top = frame.iloc[:, :-1], top[:-1]  # each line ends with the separator
    body, width = frame.iloc[skipped:], frame.shape[1]
    if width < 3 or len(body) not in (width - 1, width):
        return None
    labels = list(map(label_key, filter(None, top)))[-len(body) :]
    side = list(map(label_key, body.iloc[:, 0] if len(body) < width else body.index))
    if two_sided := sorted(side) == sorted(labels) and len(set(side)) == len(side):
        body = body.iloc[pd.Index(side).get_indexer(labels), -len(body) :]
    elif len(body) < width:
        body, labels = frame, []
    if len(body) != body.shape[1] or (not two_sided and is_edge_header(top, options.rename)):
        return None
    cells = Column.of(pd.Series(body.to_numpy(object).ravel()), lambda k: f"{table.name}, row {k // len(body) + 1}")
    is_named = two_sided and not all(map(str.isdigit, top))
    if not (is_named or all(map(is_number, cells.values))):
        return None
    values = cells.without(MISSING | {"-"}).numbers(0).reshape(body.shape)
    if not is_named and values.diagonal().any() and (len(values) <= _WIDEST_ROW or (values != values.T).any()):
        return None
    if options.columns:
        raise InputError(f"{table.name} is an adjacency matrix, which has no `columns` to name. Leave those out.")
    names = np.fromiter(labels if table.from_file else body.columns, object)
    names = names if len(names) else _numbers_of(len(values), observed, table.name)
    return matrix_edges(coo_array(values), options, table.name, Names(names, table.from_file))


def _numbers_of(nodes: int, observed: Names, name: str) -> np.ndarray:
    from_zero, from_one = (str(label) in observed.texts() for label in (0, nodes))
    if from_zero == from_one and len(observed.values):
        raise InputError(f"{name} is a matrix with no labels, which could start at 0 or at 1. Put them above it.")
    return np.arange(nodes) + from_one
