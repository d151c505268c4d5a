"""Numbered rows of edges, and groups, into `Contacts`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hermes_pl.data import Contacts, EventTimeBounds, Groups
from hermes_pl.data.contacts import DEFAULT_LAYERS
from hermes_pl.errors import InputError
from hermes_pl.io.graphs.edges import Edges
from hermes_pl.io.graphs.timing import Timing, postpone_first_day_contacts
from hermes_pl.io.tables.labels import label_key
from hermes_pl.io.tables.table import Column, counted
from hermes_pl.io.times.clock import Clock
from hermes_pl.options import InputOptions
from hermes_pl.system.memory import require_problem_memory
from hermes_pl.validation import word

PAIRED_GROUP = 16
"""Up to this size a group is its pairs, which take less room than totals for every step."""

MOST_LAYERS = 32


class Rows(NamedTuple):
    source: np.ndarray
    target: np.ndarray
    weight: np.ndarray | None
    time: np.ndarray | None  # the number of each row's spell, or later its step
    layer: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> Rows:
        return Rows(self.source[rows], self.target[rows], *(None if part is None else part[rows] for part in self[2:]))

    def flipped(self) -> Rows:
        return self._replace(source=self.target, target=self.source)


class Membership(NamedTuple):
    """Who is in which group of one column, sorted by group, without repeats."""

    name: str
    group: np.ndarray
    node: np.ndarray

    @property
    def pairs(self) -> int:
        """Of the groups that are held as their pairs."""
        sizes = np.bincount(self.group)
        return int((sizes * (sizes - 1) // 2)[sizes <= PAIRED_GROUP].sum())

    def among(self, marked: np.ndarray) -> Membership:
        kept = marked[self.node]
        return Membership(self.name, self.group[kept], self.node[kept])


@dataclass(frozen=True, eq=False)
class Network:
    """A graph with its direction settled and its rows cleaned, ready for any outbreak's clock."""

    name: str
    rows: Rows
    timing: Timing | None
    directed: bool
    layers: tuple[str, ...]  # none if there is no contact
    counts: dict[str, int]
    notes: list[str]

    @classmethod
    def from_edges(cls, edges: Edges, source: np.ndarray, target: np.ndarray, options: InputOptions) -> Network:
        """`source` and `target` are the node numbers of the rows of `edges`."""
        if edges.timing is None and (options.contact_start is not None or options.contact_step is not None):
            raise InputError(f"`contact_start` or `contact_step` is given, but {edges.name} has no time column.")
        layers, layer = _layers(edges.layer) if edges.layer else (DEFAULT_LAYERS[: len(source)], None)
        rows = Rows(source, target, edges.weight, edges.spell, layer)
        loops = source == target
        weightless = np.zeros(len(loops), bool) if edges.weight is None else (edges.weight == 0) & ~loops
        counts = {"empty_rows": edges.empty_rows, "self_loops": int(loops.sum()), "zero_weights": int(weightless.sum())}
        kept = ~(loops | weightless)
        rows = rows if kept.all() else rows.take(kept)
        directed = edges.direction == "directed" if options.directed is None else bool(options.directed)
        if options.directed is None and edges.direction == "directed unless symmetric":
            directed = not _symmetric(rows)
        if options.directed is None and edges.mutual is not None:
            rows = _joined([rows, rows.take(edges.mutual[kept]).flipped()])
        if options.directed == "reverse":
            rows = rows.flipped()
        notes = list(edges.notes)
        if rows.weight is not None or rows.time is not None:
            listed = len(rows.source)
            rows, unequal = _once_each(rows, directed)
            counts["merged_rows"] = listed - len(rows.source)
            if unequal:
                notes.append(
                    f"Kept the larger weight for {counted(unequal, 'contact')} with a different one each way; "
                    "`directed` keeps both."
                )
        return cls(edges.name, rows, edges.timing, directed, layers, counts, notes)

    def check_clocks(self, clocks: Sequence[Clock], options: InputOptions) -> None:
        if self.timing is not None and self.rows.time is not None and len(self.rows.time):
            self.timing.check(self.rows.time, clocks, options, self.name)

    def check_size(self, nodes: int, end: int) -> None:
        require_problem_memory(nodes, self._arcs, end)

    def check_groups(self, groups: Sequence[Membership], may_be_infected: np.ndarray, end: int) -> None:
        arcs = self._arcs + 2 * sum(membership.pairs for membership in groups)
        open_arcs = 2 * sum(membership.among(may_be_infected).pairs for membership in groups)
        require_problem_memory(len(may_be_infected), arcs, end, open_arcs)

    def layers_with(self, groups: Sequence[Membership]) -> tuple[str, ...]:
        layers = (*self.layers, *(membership.name for membership in groups)) or DEFAULT_LAYERS
        if len(set(map(word, layers))) < len(layers) or len(layers) > MOST_LAYERS:
            raise InputError(
                f"The layers of {self.name} and `groups` are {list(layers)}. They need different names, and there "
                f"may be at most {MOST_LAYERS}."
            )
        return layers

    @property
    def _arcs(self) -> int:
        return len(self.rows.source) * (1 if self.directed else 2)

    def contacts(
        self,
        kept: np.ndarray,
        clock: Clock,
        groups: Sequence[Membership],
        options: InputOptions,
        bounds: EventTimeBounds | None = None,
    ) -> tuple[Contacts, dict[str, int]]:
        """The contacts among the `kept` nodes, renumbered, and counts of what was merged or left out.

        `bounds` are those of the kept nodes, and are needed if the contacts infect in their own step.
        """
        rows, counts, nodes = self.rows, self.counts | {"contacts_outside_span": 0, "group_pairs": 0}, int(kept.sum())
        if not kept.all():
            number = np.cumsum(kept) - 1
            rows = rows._replace(source=number[rows.source], target=number[rows.target])
        if self.timing is not None and rows.time is not None:
            row, step, length = self.timing.in_steps(rows.time, clock, options)
            if bounds is not None:
                step = postpone_first_day_contacts(rows.source[row], rows.target[row], step, bounds, clock.end)
                row, step, length = (each[step >= 0] for each in (row, step, length))
            counts["contacts_outside_span"] = len(rows.time) - int(np.count_nonzero(np.diff(row, prepend=-1)))
            rows = (rows := rows.take(row))._replace(time=step, weight=rows.weight * length)
        parts: list[tuple[Contacts, np.ndarray | int]] = []
        for number in range(max(len(self.layers), 1)):
            own = rows if rows.layer is None else rows.take(rows.layer == number)
            parts.append((Contacts.build(nodes, *own[:4], directed=self.directed), number))
        layers = self.layers_with(groups)
        contacts = Contacts.merge_layers(parts, layers) if len(layers) > 1 else replace(parts[0][0], layers=layers)
        counts.setdefault("merged_rows", len(rows.source) - contacts.edges)
        if groups:
            contacts = replace(contacts, groups=_groups(groups, len(self.layers)))
            counts["group_pairs"] = int(contacts.groups.arcs.sum()) // 2
        return contacts.expand_groups_to_edges(PAIRED_GROUP), counts


def _layers(column: Column) -> tuple[tuple[str, ...], np.ndarray]:
    """Their names in order, and each row's number. Spellings that differ only in case are one layer."""
    spellings = [label_key(value) for value in column.values]
    keys, number = np.unique(list(map(word, spellings)), return_inverse=True)
    if len(keys) > MOST_LAYERS:
        raise InputError(
            f"{column.cite(0)} is one of {len(keys):,} layers, and the limit is {MOST_LAYERS}. Merge some, or give "
            "that column another name with `rename`."
        )
    names = tuple(max(each for each in spellings if word(each) == key) for key in keys)
    return names, number.astype(np.uint8)[column.codes]


def _groups(columns: Sequence[Membership], first_layer: int) -> Groups:
    numbers, layers = [], list[int]()
    for layer, column in enumerate(columns, first_layer):
        distinct, number = np.unique(column.group, return_inverse=True)
        numbers.append(number + len(layers))
        layers += [layer] * len(distinct)
    nodes = np.concatenate([column.node for column in columns]).astype(np.int32)
    return Groups(np.concatenate(numbers).astype(np.int32), nodes, np.array(layers, np.uint8))


def _pairs(rows: Rows) -> np.ndarray:
    """One number for each unordered pair."""
    low, high = np.minimum(rows.source, rows.target).astype(np.int64), np.maximum(rows.source, rows.target)
    return low * 2**31 + high


def _joined(parts: Sequence[Rows]) -> Rows:
    source, target, *others = zip(*parts, strict=True)
    rest = (None if arrays[0] is None else np.concatenate(arrays) for arrays in others)
    return Rows(np.concatenate(source), np.concatenate(target), *rest)


def _both_ways(rows: Rows) -> tuple[Rows, np.ndarray]:
    """One row for each pair, time and layer, with the lower node first, and its summed weight in each direction."""
    keys = _pairs(rows)
    for part in (rows.time, rows.layer):
        if part is not None:
            keys = np.unique(keys, return_inverse=True)[1] * (int(part.max(initial=0)) + 1) + part
    _, first, position = np.unique(keys, return_index=True, return_inverse=True)
    slot, weight = 2 * position + (rows.source > rows.target), rows.weight
    if weight is not None and np.bincount(position).max(initial=0) > 2:
        order = np.argsort(weight)  # a sum of floats depends on their order
        slot, weight = slot[order], weight[order]
    sums = np.bincount(slot, weight, 2 * len(first)).astype(np.float64).reshape(-1, 2)
    source, target, _, time, layer = rows.take(first)
    return Rows(np.minimum(source, target), np.maximum(source, target), None, time, layer), sums


def _symmetric(rows: Rows) -> bool:
    if all(part is None for part in rows[2:]):
        keys, forward = _pairs(rows), rows.source < rows.target
        one, other = (np.sort(keys[side]) for side in (forward, ~forward))
        return np.array_equal(one[np.diff(one, prepend=-1) > 0], other[np.diff(other, prepend=-1) > 0])
    forward, backward = _both_ways(rows)[1].T
    return bool(np.allclose(forward, backward, rtol=1e-6, atol=0))


def _once_each(rows: Rows, directed: bool) -> tuple[Rows, int]:
    """Sums repeats, and counts once what is listed both ways. Also counts the contacts whose two ways differ."""
    pairs, sums = _both_ways(rows)
    forward, backward = sums.T
    if directed:
        ways = pairs._replace(weight=forward).take(forward > 0), pairs.flipped()._replace(weight=backward)
        return _joined([ways[0], ways[1].take(backward > 0)]), 0
    unequal = (forward > 0) & (backward > 0) & ~np.isclose(forward, backward, rtol=1e-6, atol=0)
    return pairs._replace(weight=np.maximum(forward, backward)), int(unequal.sum())
