"""Tables as columns of codes, so that work on a value is done once however often it occurs."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from hermes_pl.errors import InputError
from hermes_pl.io.tables.numbers import parse_numbers
from hermes_pl.validation import word

MISSING = frozenset({"na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "."})
"""What other programs write in an empty cell."""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def factorize(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Codes and distinct values. Integers come out sorted, and by a look-up table where they are dense."""
    if cells.dtype.kind != "i" or not len(cells):
        return pd.factorize(cells, sort=cells.dtype.kind == "i")
    low, high = int(cells.min()), int(cells.max())
    if high - low > 4 * len(cells):
        return pd.factorize(cells.astype(np.int64, copy=False), sort=True)
    shifted = np.subtract(cells, low, dtype=np.int64)
    present = np.zeros(high - low + 1, bool)
    present[shifted] = True
    return (np.cumsum(present, dtype=np.int32) - 1)[shifted], np.flatnonzero(present) + low


@dataclass(frozen=True, eq=False)
class Column:
    """Row `i` holds `values[codes[i]]`, or is blank where the code is -1."""

    codes: np.ndarray
    distinct: Any  # an array, a DatetimeIndex, or text as pandas holds it
    place: Callable[[int], str]  # names a row in a message
    separator: str = ","  # of its file, which hints at the decimal mark

    @classmethod
    def of(cls, cells: pd.Series, place: Callable[[int], str], separator: str = ",") -> Column:
        if isinstance(cells.dtype, np.dtype) and cells.dtype.kind == "i":
            return cls(*factorize(cells.to_numpy()), place)
        try:
            codes, values = pd.factorize(cells.array)  # of text, by Arrow's dictionary encoding
        except (TypeError, NotImplementedError) as error:
            raise InputError(f"{place(0)} or later: a cell holds several values ({error}). Give one a cell.") from None
        if cells.dtype.kind in "Miuf":
            return cls(codes, pd.DatetimeIndex(values) if cells.dtype.kind == "M" else np.asarray(values), place)
        values = values if cells.dtype == "str" else np.asarray(values.astype(object))
        blank = pc.equal(pc.utf8_trim_whitespace(pa.array(pd.array(values, "str", copy=False))), "")
        return cls(codes, values, place, separator).without(np.asarray(blank))

    @cached_property
    def values(self) -> Any:
        """With text as Python's strings, which are too slow for a graph's labels."""
        return np.asarray(self.distinct, object) if self.distinct.dtype == "str" else self.distinct

    @property
    def filled(self) -> np.ndarray:
        return self.codes >= 0

    def spread(self, per_value: np.ndarray, blank: object) -> np.ndarray:
        """One entry a row, from one entry a distinct value."""
        return np.append(per_value, np.array(blank, per_value.dtype))[self.codes]

    def numbers(self, blank: float = np.nan) -> np.ndarray:
        """By row."""
        return self.spread(parse_numbers(self.values, self.cite, self.separator), blank)

    def without(self, dropped: np.ndarray | frozenset[str]) -> Column:
        """With the marked values, or these words, made blank."""
        dropped = self.holding(dropped) if isinstance(dropped, frozenset) else dropped
        if not dropped.any():
            return self
        renumbered = np.where(dropped, -1, np.cumsum(~dropped) - 1)
        return replace(self, codes=self.spread(renumbered, -1), distinct=self.distinct[~dropped])

    def only(self, rows: np.ndarray) -> Column:
        """The marked rows, and the values that they use."""
        if rows.all():
            return self
        kept = np.flatnonzero(rows)
        used = np.zeros(len(self.distinct) + 1, bool)
        used[self.codes[kept]] = True
        return replace(self, codes=self.codes[kept], place=lambda row: self.place(kept[row])).without(~used[:-1])

    def holding(self, words: frozenset[str]) -> np.ndarray:
        """Marks the values that are one of these words."""
        if self.values.dtype != object:
            return np.zeros(len(self.values), bool)
        return np.array([word(value) in words for value in self.values], bool)

    def cite(self, value: int) -> str:
        """The first place of the value with this number, and the value, to open a message."""
        return f"{self.place(int(np.argmax(self.codes == value)))}: {str(self.values[value]).strip()[:80]!r}"


@dataclass(eq=False)
class Table:
    """The rows of a file or a DataFrame. A text file's frame is indexed by line number."""

    name: str
    frame: pd.DataFrame
    headers: list[str] | None
    unit: str  # what the index counts
    from_file: bool
    separator: str = ","
    comments: list[str] = field(default_factory=list)  # those above the data
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, frame: pd.DataFrame, name: str, from_file: bool = False) -> Table:
        return cls(name, frame, list(map(str, frame.columns)), "row", from_file)

    @property
    def width(self) -> int:
        return self.frame.shape[1]

    @property
    def opening(self) -> list[str]:
        """The header, or else the first row."""
        return self.headers or [str(cell).strip() for cell in self.frame.head(1).to_numpy(object).ravel()]

    def column(self, position: int) -> Column:
        start, index = f"{self.name}, {self.unit}", self.frame.index  # lets the cells be freed
        return Column.of(self.frame.iloc[:, position], lambda row: f"{start} {index[row]}", self.separator)

    def counts_rows(self, gaps: bool = False) -> bool:
        """Whether the first column is row numbers."""
        steps = np.diff(pd.to_numeric(self.frame.iloc[:, 0], errors="coerce").to_numpy(float), prepend=-1)
        return bool((steps >= 1).all() if gaps else (steps[1:] == 1).all() and np.isin(steps[:1], [1, 2]).all())

    def note_unused(self, used: list[int]) -> list[str]:
        """Names the columns that have no role."""
        names = [header.strip() for header in self.headers or [""] * self.width]
        others = (k for k in range(self.width) if k not in used and (names[k] or self.column(k).filled.any()))
        if unused := [names[k] or f"column {k + 1}" for k in others]:
            self.notes.append(f"Unused in {self.name}: {', '.join(unused)}.")
        return unused
