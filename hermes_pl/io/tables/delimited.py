"""Text of a known dialect into a table. Arrow parses it."""

import contextlib
import re

import pandas as pd
import pyarrow as pa
from pyarrow import csv

from hermes_pl.errors import InputError
from hermes_pl.io.tables.dialect import Dialect, IsHeader, split
from hermes_pl.io.tables.table import Table, counted
from hermes_pl.validation import word

_MOST_TITLE_ROWS = 5


def parse_table(text: str, dialect: Dialect, is_header: IsHeader) -> Table:
    name, separator, rows, comments, header = dialect
    if not rows:
        raise InputError(f"{name} holds no rows. Check that it is the right file, and was saved in full.")
    top = header or next((number for number, cells in rows.items() if sum(map(bool, cells)) > 1), min(rows))
    width = max(len(cells) for number, cells in rows.items() if number >= top)
    hashed = [
        n for n, line in comments.items() if dialect.is_row(line, width) and text.count(split(line, separator)[0]) > 1
    ]
    first = header + 1 if header else min([top, *hashed])
    remarks = [comment for number, comment in comments.items() if number < first]
    commented = (split(remark.lstrip("#% "), mark) for remark in reversed(remarks) for mark in f"{separator}\t, ")
    headers = rows[header] if header else next((c for c in commented if len(c) == width and is_header(c)), None)
    above = [cells for number, cells in rows.items() if number < top]
    if header:
        _check_titles(dialect, header, above)

    body = "\n" + "".join(text.split("\n", first - 1)[first - 1 :])
    body, marked = re.subn(r"\n(?:#|```).*", lambda line: line[0] if dialect.is_row(line[0][1:], width) else "\n", body)
    frame = _frame(body.encode(), dialect, first, width)
    table = Table(name, frame, headers, "line", True, separator, remarks)
    if above:
        table.notes.append(f"Skipped {counted(len(above), 'line')} above the table in {name}.")
    if "\n#" in body or '\n"#' in body:
        marked += _drop_comments(table) - body.count("\n#")
    if marked:
        table.notes.append(f"Skipped {counted(marked, 'line')} in {name}: a # makes a line a comment.")
    if headers:
        _fit_headers(table, headers, is_quoted=body.startswith('\n"'))
    _check_total(table)
    return table


def _check_titles(dialect: Dialect, header: int, above: list[list[str]]) -> None:
    """Refuses a header that sorting has moved below some of the data."""
    full = [cells for cells in above if sum(map(bool, cells)) >= sum(map(bool, dialect.rows[header]))]
    below = {cell for number, cells in dialect.rows.items() if number > header for cell in cells if cell}
    if len(full) > _MOST_TITLE_ROWS or any(not below or cells[0] in below or cells[0].isdigit() for cells in full):
        raise InputError(f"{dialect.name}, line {header}: the header has rows of data above it. Move it to the top.")


def _frame(body: bytes, dialect: Dialect, first: int, width: int) -> pd.DataFrame:
    """The rows that hold anything, by line number; as text, or as integers where that loses nothing."""
    mark, uneven = dialect.separator.encode(), list[csv.InvalidRow]()
    if mark == b" ":
        body = body.replace(b"\t", mark) + b"\n"
        for loose, tight in ((b"  ", mark), (b"\n ", b"\n"), (b" \n", b"\n")):
            while loose in body:
                body = body.replace(loose, tight)
    body = re.sub(re.escape(mark) + b' +"', lambda _: mark + b'"', body) if b' "' in body else body
    frame = _cells(body + b"\n\n", dialect, width, uneven)
    numbers, count = [row.number - 1 for row in uneven], len(frame) + len(uneven)
    unclosed = count - 1 in numbers or any(frame.iloc[-1])
    for number in [row.number for row in uneven if row.actual_columns > width] + [count] * unclosed:
        cause = "a quote is never closed" if number == count else f"there are more than the {width} cells of other rows"
        raise InputError(f"{dialect}, but from line {first + number - 2} {cause}. Correct that, or give `separator`.")
    if uneven:  # Arrow takes only rows of one width
        padded = "".join(f"{r.text.rstrip(' ')}{dialect.separator * (width - r.actual_columns)}\n" for r in uneven)
        frame.index = pd.RangeIndex(count).delete(numbers)
        frame = pd.concat([frame, _cells(padded.encode(), dialect, width, []).set_axis(numbers)]).sort_index()
    frame.index += first - 1
    if b'"' in body:  # cells may hold line breaks
        breaks = frame.apply(lambda cells: cells.str.count("\n")).sum(axis=1)
        frame.index += (breaks.cumsum() - breaks).to_numpy()
    return frame[(frame != "").any(axis=1)].apply(_narrowed)


def _cells(body: bytes, dialect: Dialect, width: int, uneven: list[csv.InvalidRow]) -> pd.DataFrame:
    def set_aside(row: csv.InvalidRow) -> str:
        uneven.append(row)
        return "skip"

    names, rules = list(map(str, range(width))), {"newlines_in_values": True, "ignore_empty_lines": False}
    reading = csv.ReadOptions(column_names=names, use_threads=False, block_size=min(len(body) + 1, 2**31 - 1))
    parsing = csv.ParseOptions(delimiter=dialect.separator, invalid_row_handler=set_aside, **rules)
    kinds = csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string()))
    return csv.read_csv(pa.py_buffer(body), reading, parsing, kinds).to_pandas()


def _narrowed(cells: pd.Series) -> pd.Series:
    with contextlib.suppress(pa.ArrowInvalid):
        text = pa.array(cells)
        text[:1].cast(pa.int64())  # a failing cast is slow, and most fail at once
        if (numbers := text.cast(pa.int64())).cast(text.type).equals(text):
            return pd.Series(numbers.to_numpy(), cells.index)
    return cells


def _drop_comments(table: Table) -> int:
    """A row of #4 is that of 4, put out of use, if there is such a node. Exports mark their captions with ##."""
    first, known = table.frame.iloc[:, 0].astype(str), table.frame.astype(str).to_numpy().ravel()
    dropped = first.str.startswith("##") | (first.str.startswith("#") & first.str[1:].isin(known))
    table.frame = table.frame[~dropped]
    return int(dropped.sum())


def _fit_headers(table: Table, headers: list[str], is_quoted: bool) -> None:
    """R leaves its row numbers without a header, and files joined end to end repeat theirs."""
    numbered = table.width == len(headers) + 1 and table.counts_rows(gaps=is_quoted)
    numbered = numbered and all(table.column(len(headers)).filled) and (is_quoted or len(table.frame) > 3)
    table.headers = ["", *headers] if numbered else headers + [""] * (table.width - len(headers))
    for column in map(table.column, range(len(headers) + numbered, table.width)):
        if len(column.values):
            raise InputError(f"{column.cite(0)} lies past the last header. Name it, or quote cells with the separator.")
    repeats = table.frame
    for k, header in reversed(list(enumerate(headers))):
        cells = repeats.iloc[:, k]
        repeats = repeats[:0] if cells.dtype.kind == "i" else repeats[cells.str.strip(" \ufeff") == header]
    if len(repeats):
        table.frame = table.frame.drop(repeats.index)
        table.notes.append(f"Skipped {counted(len(repeats), 'repeat')} of the header in {table.name}.")


def _check_total(table: Table) -> None:
    last = table.frame.tail(10).itertuples()
    rows = [(line, cells) for line, *row in last if (cells := [*filter(None, map(word, row))])]
    totals = [line for line, cells in rows if cells[0].rstrip(":") in ("total", "totals", "grand total")]
    if totals and totals[0] == rows[-1][0]:
        raise InputError(f"{table.name}, line {totals[0]}: the last row is a total. If Total is a node, move it up.")
