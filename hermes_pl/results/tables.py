"""A fast CSV writer that escapes text which a spreadsheet would evaluate as a formula."""

import re
from collections.abc import Callable, Container
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from hermes_pl.io.tables.table import factorize

_FORMULA_PREFIX = re.compile(r"\s*[=+\-@]|[\t\r']")
_NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?")
_CSV_SPECIAL_CHARACTER = re.compile(r'[",\r\n]')
# Matches a superset of the strings that `_escape_field` changes, so that all others can skip that slow call.
_ESCAPE_CANDIDATE_PATTERN = rf"^[^!-~]|^[=+\-@']|{_CSV_SPECIAL_CHARACTER.pattern}"
_STRING_TYPE = pa.large_string()
_EMPTY_SEPARATOR = pa.scalar("", _STRING_TYPE)
DECIMALS = 6  # Decimal places of rounded columns.
ROWS_AT_ONCE = 1 << 15  # Rows per write, chosen so that their text fits in the CPU cache.
MIN_ROWS_PER_STRING_PAIR = 16  # Adjacent columns are merged if there are this many rows per possible pair of strings.


class _EncodedColumn(NamedTuple):
    """A dictionary-encoded column. Row `i` is `strings[codes[i]]`, including any leading comma and line ending."""

    codes: np.ndarray
    strings: pa.Array


def write_table(table: pd.DataFrame, path: Path, index: bool = True, rounded_columns: Container[Any] = ()) -> None:
    """Write `table` to `path` as CSV.

    Each distinct value is formatted once, and Arrow concatenates the strings. `DataFrame.to_csv` is tens of times
    slower, and Arrow's CSV writer quotes either all strings or none.

    Args:
        table: The table to write.
        path: The output file.
        index: Whether to write the index as the first column.
        rounded_columns: Names of the columns to round to `DECIMALS` places. Only float64 columns are rounded.
    """
    columns = [table.index] * index + [
        values.to_numpy().round(DECIMALS) if name in rounded_columns and values.dtype == float else values
        for name, values in table.items()
    ]
    header = [table.index.name or ""] * index + _format_values(table.columns).to_pylist()
    encoded_columns: list[_EncodedColumn] = []
    for position, column in enumerate(columns):
        encoded = _encode_column(column, "," if position else "", "\r\n" if column is columns[-1] else "")
        if encoded_columns:
            string_pair_count = len(encoded_columns[-1].strings) * len(encoded.strings)
            if string_pair_count * MIN_ROWS_PER_STRING_PAIR <= len(table):
                encoded = _merge_columns(encoded_columns.pop(), encoded)
        encoded_columns.append(encoded)
    strings = pa.concat_arrays([encoded.strings for encoded in encoded_columns])
    offsets = np.cumsum([0, *(len(encoded.strings) for encoded in encoded_columns[:-1])])
    with path.open("wb") as file:
        file.write(f"{','.join(header)}\r\n".encode())
        for start_row in range(0, len(table), ROWS_AT_ONCE):
            codes = [
                encoded.codes[start_row : start_row + ROWS_AT_ONCE] + offset
                for encoded, offset in zip(encoded_columns, offsets, strict=True)
            ]
            # Buffer 2 of an Arrow string array is its concatenated UTF-8 data.
            file.write(strings.take(np.column_stack(codes).ravel()).buffers()[2])


def escape_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it as a formula.

    A leading apostrophe is doubled, so that the escaping is reversible.
    """
    return "'" + text if _FORMULA_PREFIX.match(text) and not _NEGATIVE_NUMBER.fullmatch(text) else text


def _escape_field(text: str) -> str:
    """Escape a formula in `text`, and quote the field if it contains a quote, comma or line break."""
    return (
        '"{}"'.format(escape_formula(text).replace('"', '""'))
        if _CSV_SPECIAL_CHARACTER.search(text)
        else escape_formula(text)
    )


def _factorize_column(values: Any) -> tuple[np.ndarray, Any]:
    """Return integer codes, with -1 for a missing value, and the distinct values that they index."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return values.array.codes, values.dtype.categories
    if values.dtype.kind != "i":
        return pd.factorize(values)
    codes, distinct_values = factorize(values.to_numpy(np.int64, na_value=0))
    codes[pd.isna(values.array)] = -1
    return codes, distinct_values


def _encode_column(values: Any, prefix: str, suffix: str) -> _EncodedColumn:
    """Dictionary-encode `values` as CSV fields between `prefix` and `suffix`. Code 0 is a missing value."""
    codes, distinct_values = _factorize_column(values)
    strings = pa.concat_arrays([pa.array([""], _STRING_TYPE), _format_values(distinct_values)])
    if prefix or suffix:
        strings = pc.binary_join_element_wise(
            pa.scalar(prefix, _STRING_TYPE), strings, pa.scalar(suffix, _STRING_TYPE), _EMPTY_SEPARATOR
        )
    return _EncodedColumn(np.add(codes, 1, dtype=np.int32), strings)


def _format_values(values: Any) -> pa.Array:
    """Format a pandas Series or Index as `str` does, and escape text. Uses Arrow's faster cast where it agrees."""
    if values.dtype.kind in "iu":
        return pa.array(np.asarray(values)).cast(_STRING_TYPE)
    if values.dtype.kind == "f":
        floats = np.asarray(values, float)
        # Arrow omits the ".0" of a whole number, and its exponent notation differs outside this range.
        arrow_matches_str = (floats != floats.round()) & (np.abs(floats) >= 1e-4) & (np.abs(floats) < 1e9)
        return _reformat_masked_entries(pa.array(floats).cast(_STRING_TYPE), ~arrow_matches_str, floats, str)
    is_vectorizable = values.dtype.kind == "M" or values.dtype == "str"  # Other objects need a call of `str` each.
    unescaped = values.astype(str).array if is_vectorizable else [*map(str, values)]
    strings = pa.array(unescaped, _STRING_TYPE)
    strings = strings.combine_chunks() if isinstance(strings, pa.ChunkedArray) else strings
    return _reformat_masked_entries(
        strings, np.asarray(pc.match_substring_regex(strings, _ESCAPE_CANDIDATE_PATTERN)), strings, _escape_field
    )


def _reformat_masked_entries(
    strings: pa.Array, mask: np.ndarray, values: Any, format_value: Callable[[Any], str]
) -> pa.Array:
    """Return `strings` with entry `i` replaced by `format_value(values[i])` wherever `mask[i]` is true."""
    replacements = [*map(format_value, values.take(np.flatnonzero(mask)).tolist())]
    return pc.replace_with_mask(strings, mask, pa.array(replacements, _STRING_TYPE)) if replacements else strings


def _merge_columns(left: _EncodedColumn, right: _EncodedColumn) -> _EncodedColumn:
    """Merge two adjacent columns into one, with a concatenated string for each pair of codes that occurs."""
    codes, pair_codes = factorize(left.codes * len(right.strings) + right.codes)
    left_codes, right_codes = np.divmod(pair_codes, len(right.strings))
    return _EncodedColumn(
        codes,
        pc.binary_join_element_wise(left.strings.take(left_codes), right.strings.take(right_codes), _EMPTY_SEPARATOR),
    )
