"""A table of what is known of each node, for the network."""

import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hermes_pl.errors import InputError
from hermes_pl.io.tables.files import File
from hermes_pl.io.tables.headers import OBSERVATION_ROLES, roles_of
from hermes_pl.io.tables.labels import label_keys, row_labels
from hermes_pl.io.tables.numbers import is_number
from hermes_pl.io.tables.table import MISSING, Column, Table
from hermes_pl.options import InputOptions
from hermes_pl.validation import word

_NAME = "`node_features`"


@dataclass(frozen=True, eq=False)
class NodeFeatures:
    source: Any
    options: InputOptions
    asked_for: bool  # else they came with a PyG graph, and are read only if a network wants them

    @classmethod
    def find(cls, graph: Any, labels: pd.Index, options: InputOptions) -> NodeFeatures | None:
        if options.node_features is None:
            has_x = getattr(graph, "edge_index", None) is not None and getattr(graph, "x", None) is not None
            return cls(graph.x, options, asked_for=False) if has_x else None
        features = cls(options.node_features, options, asked_for=True)
        if not features.table.index.isin(label_keys(labels)).any():
            raise InputError(f"{_NAME} and the graph share no label. Use the same labels in both, in a `node` column.")
        return features

    @cached_property
    def table(self) -> pd.DataFrame:
        """By the labels' text. A column holds floats or lower-case words, and NaN where it is blank."""
        if isinstance(self.source, str | os.PathLike):
            table = File.read(self.source).table(
                self.options, lambda row: bool(self._nodes(row)) and sum(map(bool, row)) > 1
            )
        elif isinstance(self.source, pd.DataFrame):
            table = Table.of(self.source if self._nodes(self.source) else self.source.reset_index(names="node"), _NAME)
        else:
            return _from_array(getattr(self.source, "x", self.source))
        return _from_table(table, self._nodes(table.headers or []))

    @cached_property
    def digest(self) -> str:
        rows = pd.util.hash_pandas_object(self.table.sort_index(axis=1)).to_numpy()
        return f"{rows.sum():016x}"

    def of(self, labels: pd.Index) -> pd.DataFrame:
        """A row for each, blank for a node that the table lacks."""
        return self.table.reindex(labels)

    def _nodes(self, headers: Any) -> list[int]:
        return [k for k, role in enumerate(roles_of(headers, OBSERVATION_ROLES, self.options.rename)) if role == "node"]


def _from_array(values: Any) -> pd.DataFrame:
    try:
        array = np.asarray(values.detach().cpu().to_dense().float() if hasattr(values, "detach") else values, float)
        array = array.reshape(len(array), -1)
    except TypeError, ValueError:
        raise InputError(f"{_NAME} must be a path, a DataFrame or an array, not {type(values).__name__}.") from None
    if np.isinf(array).any():
        raise InputError(f"{_NAME} holds an infinite value in row {np.isinf(array).any(axis=1).argmax()}. Correct it.")
    return pd.DataFrame(array, label_keys(pd.RangeIndex(len(array))), [str(k) for k in range(array.shape[1])])


def _from_table(table: Table, nodes: list[int]) -> pd.DataFrame:
    names = {k: word(header) for k, header in enumerate(table.headers or []) if k not in nodes and word(header)}
    if len(nodes) != 1 or not names or len(set(names.values())) < len(names):
        raise InputError(f"{table.name} needs one `node` column, and then a column with a name of its own a feature.")
    node = table.column(nodes[0])
    return pd.DataFrame({name: _values(table.column(k))[node.filled] for k, name in names.items()}, row_labels(node))


def _values(column: Column) -> np.ndarray:
    """Numbers if most of its values are, so that one stray word is refused and does not turn them all into words."""
    column = column.without(MISSING)
    if column.values.dtype.kind in "iuf" or 2 * sum(map(is_number, column.values)) >= len(column.values):
        return column.numbers()
    return column.spread(np.array(list(map(word, column.values)), object), np.nan)
