"""Tables of event times to score: a known history, or anybody's predictions."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hermes_pl.data import History
from hermes_pl.errors import InputError
from hermes_pl.io.observations.line_list import NEVER
from hermes_pl.io.observations.shapes import node_table
from hermes_pl.io.tables.files import File
from hermes_pl.io.tables.headers import OBSERVATION_ROLES, find_roles, roles_of
from hermes_pl.io.tables.labels import label_key, label_keys, row_labels
from hermes_pl.io.tables.table import MISSING, Column
from hermes_pl.io.times.clock import Clock
from hermes_pl.io.times.parsing import Times, parse_columns
from hermes_pl.options import InputOptions

_ROLES = OBSERVATION_ROLES | {"infector": "infector", "infectedby": "infector", "sourceprobability": "source_score"}


@dataclass(frozen=True, eq=False)
class TimeTable:
    """`node`, `infected` and perhaps `recovered`, `infector` and `source_probability`. A blank time means never."""

    name: str
    labels: pd.Index  # as the text by which labels match
    rows: np.ndarray  # of each
    columns: dict[str, Column]
    times: Times  # the values of the columns of events, one after the other

    @classmethod
    def read(cls, source: Any, name: str, onsets_serve: bool = True) -> TimeTable:
        """Onsets stand in for infections that it lacks, if they serve: not for a disease with an incubation period."""
        table = node_table(source, name, InputOptions())
        roles = find_roles(table.headers or [], _ROLES, table.name)
        if "onset" in roles and onsets_serve:
            roles.setdefault("infected", roles["onset"])
        if "node" not in roles or "infected" not in roles:
            raise InputError(
                f"{table.name} has the columns {table.headers}, but needs node, infected and maybe recovered."
            )
        node, columns = table.column(roles.pop("node")), {role: table.column(k) for role, k in roles.items()}
        for role, column in columns.items():
            infinite = np.isposinf(column.values) if column.values.dtype.kind == "f" else False
            blanks = MISSING if role == "infector" else MISSING | NEVER
            columns[role] = column.without(column.holding(blanks) | infinite)
        times = parse_columns([columns[role] for role in ("infected", "recovered") if role in columns])
        return cls(table.name, row_labels(node), np.flatnonzero(node.filled), columns | {"node": node}, times)

    @property
    def recovers(self) -> bool:
        return "recovered" in self.columns and bool(len(self.columns["recovered"].values))

    def history(self, labels: pd.Index, clock: Clock, nearest: bool = False) -> History:
        """Times past the end mean never, and earlier ones count as the start. An immune node has both at 0.

        A time counts in the step that holds it or, as suits a mean, in the `nearest` step.
        """
        rows, history = self._rows_of(labels), History.never((len(labels),), clock.end)
        steps = (np.rint if nearest else np.floor)(clock.positions(self.times)).clip(0, clock.end + 1)
        parts = np.split(steps.astype(np.int16), [len(self.columns["infected"].values)])
        for times, role, per_value in zip(history, ("infected", "recovered"), parts, strict=True):
            if role in self.columns:
                times[:] = self.columns[role].spread(per_value, clock.end + 1)[rows]
        infection, recovery = history
        infection[(recovery == 0) & (infection > clock.end)] = 0
        if (recovery < infection).any():
            position = int((recovery < infection).argmax())
            raise InputError(
                f"{self.columns['node'].place(rows[position])}: node {labels[position]!r} recovers before it is "
                "infected. Correct the row; a blank cell means never."
            )
        return history

    def infectors(self, labels: pd.Index) -> pd.Series | None:
        """By position among `labels`, for those that have one."""
        if "infector" not in self.columns:
            return None
        keys = self.columns["infector"].spread(label_keys(self.columns["infector"].values).to_numpy(), None)
        return pd.Series(keys[self._rows_of(labels)], dtype=object).dropna()

    def source_scores(self, labels: pd.Index, clock: Clock) -> np.ndarray:
        """Higher for a likelier source: `source_probability`, or else the earlier the infection."""
        if "source_score" in self.columns:
            return self.columns["source_score"].numbers(-np.inf)[self._rows_of(labels)]
        column = self.columns["infected"]
        return column.spread(-clock.positions(self.times)[: len(column.values)], -np.inf)[self._rows_of(labels)]

    def _rows_of(self, labels: pd.Index) -> np.ndarray:
        return self.rows[positions(labels, self.labels, self.name)]


def positions(wanted: pd.Index, labels: pd.Index, name: str) -> np.ndarray:
    found = labels.get_indexer(wanted)
    if (missing := found < 0).any():
        raise InputError(
            f"{name} lacks {int(missing.sum()):,} of {len(wanted):,} nodes, such as {wanted[missing.argmax()]!r}. "
            "Give every node a row, with a blank time for never, or score fewer with `nodes`."
        )
    return found


def read_labels(nodes: Any) -> pd.Index:
    """From a list, or a file with a `node` column or one label a line."""
    if isinstance(nodes, str | os.PathLike):
        table = File.read(nodes).table(InputOptions(), lambda row: "node" in roles_of(row, _ROLES, None), fallback="\t")
        if table.headers is None and table.width > 1:
            raise InputError(f"{table.name} has several columns. Put the header `node` above the labels.")
        nodes = table.column(roles_of(table.headers or ["node"], _ROLES, None).index("node")).values
    if not np.iterable(nodes) or not len(labels := pd.Index(list(map(label_key, nodes)), object).unique()):
        raise InputError("`nodes` must list at least one label, or be the path of a file that does.")
    return labels
