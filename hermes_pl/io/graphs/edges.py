"""A graph as it was given, and the roles of what it says of each edge."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from hermes_pl.errors import InputError
from hermes_pl.io.graphs.timing import Timing
from hermes_pl.io.tables.headers import EDGE_ROLES, SPELL_ROLES, Rename, find_roles, roles_of
from hermes_pl.io.tables.labels import NO_NAMES, Names
from hermes_pl.io.tables.table import MISSING, Column, Table
from hermes_pl.options import InputOptions

Direction = Literal["undirected", "directed", "directed unless symmetric"]

_SKIP = "give that column another name in `rename` or `columns`"


@dataclass(eq=False)
class Edges:
    """One row an edge, with both ends filled."""

    name: str
    source: Column
    target: Column
    from_file: bool
    direction: Direction
    nodes: Names = NO_NAMES  # declared apart from the edges
    mutual: np.ndarray | None = None  # the undirected rows of a directed graph
    weight: np.ndarray | None = None
    timing: Timing | None = None
    spell: np.ndarray | None = None  # numbers in `timing`
    layer: Column | None = None
    empty_rows: int = 0
    headers: list[str] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def direct(self, one_way: np.ndarray) -> None:
        """By each row's own direction."""
        if one_way.any():
            self.direction, self.mutual = "directed", ~one_way

    def measure(self, table: Table, roles: dict[str, int], cells: dict[str, Column], options: InputOptions) -> None:
        """Takes the weights, times and layers from the `cells` of the table's columns."""
        self.headers, self.unused, self.notes = table.opening, table.note_unused([*roles.values()]), table.notes
        last = cells.get("end") or cells.get("terminus")
        if "layer" in cells:
            self.layer = cells["layer"] = cells["layer"].without(MISSING)
        for role in ("weight", "layer") if last else ("weight", "layer", "time"):  # a spell may be open
            if role in cells and not (filled := cells[role].filled).all():
                place = cells[role].place(int(filled.argmin()))
                raise InputError(f"{place}: the {role} is blank. Fill it in, or {_SKIP}.")
        if weight := cells.get("weight"):
            self.weight = weight.numbers()
            if (wrong := (self.weight < 0) | (self.weight > 1e100)).any():
                cited = weight.cite(weight.codes[wrong.argmax()])
                raise InputError(f"{cited} is no amount of contact, so it cannot be a weight. Correct it, or {_SKIP}.")
        if "time" in cells and (not last or len(last.values) or len(cells["time"].values)):
            self.timing, self.spell = Timing.of(cells["time"], last, "end" in cells, options)
            if self.timing.last is not None:
                reach = "through its end" if "end" in cells else "up to its terminus"
                self.notes.append(f"A contact of {self.name} is live from its start {reach}, and weighs by its length.")


def measure_roles(headers: Sequence[str], name: str, rename: Rename) -> dict[str, int]:
    """A start and an end count only together: alone, an `onset` is that of an illness."""
    measures = {key: role for key, role in EDGE_ROLES.items() if role not in ("source", "target")}
    spells = set(roles_of(headers, SPELL_ROLES, rename))
    if spells & {"end", "terminus"} and "time" in spells:
        measures = {key: role for key, role in measures.items() if role != "time"} | SPELL_ROLES
    elif spells & {"end", "terminus"} and "time" in roles_of(headers, measures, rename):
        measures |= SPELL_ROLES
    return find_roles(headers, measures, name, rename)
