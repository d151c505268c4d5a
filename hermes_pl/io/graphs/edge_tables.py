"""Edge tables, and the conventions of the collections that publish them."""

import re
from pathlib import Path

import numpy as np

from hermes_pl.errors import InputError
from hermes_pl.io.graphs.edges import Direction, Edges, measure_roles
from hermes_pl.io.tables.codes import code_marks
from hermes_pl.io.tables.headers import EDGE_ROLES, OTHER_ENDS, Rename, find_roles, header_key, roles_of
from hermes_pl.io.tables.labels import NO_NAMES, Names, label_key
from hermes_pl.io.tables.numbers import is_number
from hermes_pl.io.tables.table import Column, Table
from hermes_pl.options import InputOptions
from hermes_pl.system.memory import require_problem_memory
from hermes_pl.validation import word

_ENDS = ("source", "target")
_NAMINGS = [{key: role for key, role in EDGE_ROLES.items() if role in _ENDS}, *OTHER_ENDS]


def is_edge_header(cells: list[str], rename: Rename) -> bool:
    """The last of the namings could as well be labels, so it is left to `_roles`."""
    return any({*_ENDS} <= {*roles_of(cells, naming, rename)} for naming in _NAMINGS[:-1])


def table_edges(table: Table, options: InputOptions, observed: Names) -> Edges:
    """`observed`, the labels of the observations, tells nodes from headers."""
    banner = word(table.comments[0]) if table.comments else ""
    direction, implied = _conventions(table, banner)
    nodes = _declared_nodes(table) if re.match(r"%+ ?matrixmarket", banner) else NO_NAMES
    roles = _roles(table, options, implied, observed)
    cells = {role: table.column(position) for role, position in roles.items()}
    if "type" in cells and not cells["type"].holding(frozenset({"directed", "undirected", "mutual"})).all():
        del cells["type"], roles["type"]
    if options.columns and len(options.columns) < table.width and not is_edge_header(table.opening, None):
        _check_rest(table, cells, len(options.columns))
    for end in _ENDS if options.missing else ():
        cells[end] = cells[end].without(code_marks(cells[end].values, options.missing))
    complete = cells["source"].filled & cells["target"].filled
    partial = np.logical_or.reduce([column.filled for column in cells.values()]) & ~complete
    if partial.any() and not complete.any():
        raise InputError(f"{cells['source'].place(int(partial.argmax()))}: no row has both a source and a target.")
    cells = {role: column.only(complete) for role, column in cells.items()}
    edges = Edges(table.name, cells["source"], cells["target"], table.from_file, direction, nodes)
    edges.empty_rows = int(partial.sum())
    edges.measure(table, roles, cells, options)
    if "type" in cells:
        edges.direct(cells["type"].spread(cells["type"].holding(frozenset({"directed"})), False))
    return edges


def _conventions(table: Table, banner: str) -> tuple[Direction, list[str]]:
    """The direction and the columns that a file's opening comments state."""
    plain = ["source", "target"]
    if re.match(r"%+ ?matrixmarket", banner):
        if "coordinate" not in banner:
            raise InputError(f"{table.name} is a dense Matrix Market array. Save it in coordinate format.")
        direction: Direction = "directed unless symmetric" if "general" in banner else "undirected"
        return direction, plain if "pattern" in banner else [*plain, "weight"]
    if konect := re.match(r"%\s*(sym|asym|bip)\b", banner):
        if konect[1] == "bip":
            raise InputError(
                f"{table.name} is bipartite, and numbers both kinds of node from 1. Give the two kinds different "
                "labels, and remove the `% bip` line."
            )
        reformatted = ".edges" in Path(table.name.lower()).suffixes
        return "directed" if konect[1] == "asym" else "undirected", plain if reformatted else [*plain, "weight", "time"]
    one_way = any(re.match(r"[#%]\s*directed\b(?!\s*[:=])", word(comment)) for comment in table.comments)
    return "directed unless symmetric" if one_way else "undirected", plain


def _declared_nodes(table: Table) -> Names:
    """Takes the size line off a Matrix Market table."""
    size = list(filter(None, table.opening))
    table.frame = table.frame.iloc[1:]
    entries = int(table.column(0).filled.sum())
    if len(size) != 3 or not all(re.fullmatch("[0-9]{1,18}", cell) for cell in size) or size[0] != size[1]:
        raise InputError(f"{table.name}: the size line is {' '.join(size)!r}. A graph needs `nodes nodes entries`.")
    if int(size[2]) != entries:
        raise InputError(f"{table.name}: the size line gives {size[2]} entries, but {entries} follow. Is it complete?")
    require_problem_memory(int(size[0]), entries, 1)
    return Names(np.arange(1, int(size[0]) + 1), from_file=True)


def _named_roles(headers: list[str], name: str, rename: Rename) -> dict[str, int] | None:
    for naming in _NAMINGS:
        if {*_ENDS} <= {*roles_of(headers, naming, rename)}:
            return measure_roles(headers, name, rename) | find_roles(headers, naming, name, rename)
    return None


def _roles(table: Table, options: InputOptions, implied: list[str], observed: Names) -> dict[str, int]:
    """Takes a first row that turns out to be a header off the table."""
    opening, columns = table.opening, options.columns
    roles = _named_roles(columns, "`columns`", None) if columns else _named_roles(opening, table.name, options.rename)
    if columns and (roles is None or len(columns) > table.width):
        raise InputError(
            f"`columns` is {columns}, but must name a source and a target among the {table.width} columns of "
            f"{table.name}, in order. To choose columns by their headers, give `rename`."
        )
    if roles and columns and is_edge_header(opening, None) and table.headers:
        own = {k for k, role in enumerate(roles_of(opening, EDGE_ROLES, None)) if role in _ENDS}
        if len(own) == 2 and len(own & {roles[end] for end in _ENDS}) == 1:
            raise InputError(f"`columns` puts the ends elsewhere than the header of {table.name}. Leave it out.")
    corner = table.headers is None and not opening[0] and len(opening) > 2 and all(opening[1:])  # above row numbers
    if table.headers is None and (corner or (roles and _is_header(table, roles, observed))):
        table.notes.append(f"Took {table.name}, line {table.frame.index[0]} as a header.")
        table.headers, table.frame = opening, table.frame.iloc[1:]
    if roles and (columns or table.headers):
        return roles
    used = [k for k in range(table.width) if table.width == 2 or table.column(k).filled.any()]
    if table.headers and table.width > 2 and header_key(opening[0]) in ("", "unnamed0") and table.counts_rows():
        used = used[1:]
    if table.headers and len(used) == 2 and (table.from_file or not any(map(_is_data, table.frame.columns))):
        table.notes.append(f"Took the columns {[opening[k] for k in used]} of {table.name} as source and target.")
    elif table.headers or not 2 <= len(used) <= len(implied):
        raise InputError(
            f"{table.name} starts with {opening[:8]}, which does not say what each column is. If a row is an edge, map "
            'headers with `rename`, or give `columns` in order, such as ["source", "target", "weight"].'
        )
    roles = dict(zip(implied, used, strict=False))
    if table.headers is None and _is_header(table, roles, observed):
        raise InputError(
            f"{table.name}, line {table.frame.index[0]}: {opening} could be a header or an edge. If it is a header, "
            'give `columns`, such as ["source", "target"]. If it is an edge, put the header source,target above it.'
        )
    return roles


def _is_data(header: object) -> bool:
    return isinstance(header, str) and (is_number(header) or EDGE_ROLES.get(header_key(header)) in ("weight", "time"))


def _is_header(table: Table, roles: dict[str, int], observed: Names) -> bool:
    """A first row of two words that are nodes nowhere else is probably one."""
    ends = table.frame.iloc[:, [roles[end] for end in _ENDS]]
    first = {label_key(table.opening[roles[end]]) for end in _ENDS}
    if len(ends) < 2 or any(is_number(cell) or not cell for cell in first):
        return False
    return not (ends.iloc[1:].isin([*first, *ends.iloc[0]]).any(axis=None) or first & observed.texts())


def _check_rest(table: Table, cells: dict[str, Column], named: int) -> None:
    """Refuses more nodes beyond the named columns, in rows of uneven length or in one row a node."""
    labels = {label_key(value) for end in _ENDS for value in cells[end].values}
    for column in map(table.column, range(named, table.width)):
        nodes = np.flatnonzero([label_key(value) in labels for value in column.values])
        if len(nodes) and (not column.filled.all() or len(cells["source"].values) == len(column.codes)):
            raise InputError(
                f"{column.cite(nodes[0])} lies past the `columns` and is a node, as in a matrix or an adjacency list. "
                "Leave out `columns` or, if each row is one edge, name them all."
            )
