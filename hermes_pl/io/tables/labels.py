"""One numbering for the labels of several inputs, whatever the order of their rows."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from hermes_pl.errors import InputError
from hermes_pl.io.tables.table import Column, factorize

PLAIN_LABEL_TYPES = ("int64", "str")
"""Those that JSON and Arrow hold as they are."""

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")


class Names(NamedTuple):
    """Labels from one input, repeats allowed. Those from a file are text, even if held as integers."""

    values: Any
    from_file: bool

    def texts(self) -> set[str]:
        return set(map(label_key, self.values.tolist()))


NO_NAMES = Names(np.zeros(0, np.int64), from_file=True)


def label_key(label: object) -> str:
    """The text by which labels match."""
    if isinstance(label, str):
        return (label if label.isascii() else unicodedata.normalize("NFC", label).replace("\xa0", " ")).strip()
    return str(int(label) if isinstance(label, float | np.floating) and label.is_integer() else label)


def label_keys(labels: pd.Index | np.ndarray, dtype: Any = object) -> pd.Index:
    keys = pa.array(labels).cast(pa.string()).to_pandas() if labels.dtype.kind == "i" else None
    return pd.Index([*map(label_key, labels.tolist())] if keys is None else keys, dtype)


def row_labels(node: Column) -> pd.Index:
    """The keys of a column in which no node has two rows, without its blanks."""
    labels = label_keys(node.values)[node.codes[node.filled]]
    if labels.has_duplicates:
        row = np.flatnonzero(node.filled)[labels.duplicated().argmax()]
        raise InputError(f"{node.place(row)}: node {labels[labels.duplicated()][0]!r} has a second row. Keep one.")
    return labels


def number_labels(inputs: Sequence[Names]) -> tuple[pd.Index, list[np.ndarray]]:
    """The sorted labels, and for each input the numbers of its values.

    A label comes back as the first Python input gave it, or as text if only files hold it.
    """
    order = sorted((i for i, names in enumerate(inputs) if len(names.values)), key=lambda i: inputs[i].from_file)
    parts = [Names(_narrowed(inputs[i].values), inputs[i].from_file) for i in order] or [NO_NAMES]
    if all(part.values.dtype.kind == "i" for part in parts):
        codes, labels = factorize(np.concatenate([part.values for part in parts]))
        index = label_keys(labels, "str") if parts[0].from_file else pd.Index(labels)
    else:
        codes, index = _number_objects(parts)
    numbers = [np.zeros(0, np.int32)] * len(inputs)
    pieces = np.split(codes.astype(np.int32), np.cumsum([len(part.values) for part in parts]))
    for i, piece in zip(order, pieces, strict=False):
        numbers[i] = piece
    return index.rename("node"), numbers


def _narrowed(values: Any) -> Any:
    """Integers, also those that a missing cell has made floats, as int64; anything else as text or objects."""
    if values.dtype == object and not isinstance(values[0], str) and pd.api.types.infer_dtype(values) == "integer":
        return values.astype(np.int64) if np.abs(values).max() < 2**63 else values
    if values.dtype.kind in "iuf" and np.abs(values).max() < 2**63 and (values == np.floor(values)).all():
        return values.astype(np.int64, copy=False)
    return values if values.dtype == "str" else np.asarray(values.astype(object, copy=False))


def _number_objects(parts: list[Names]) -> tuple[np.ndarray, pd.Index]:
    arrays = [pd.Series(values, dtype="str" if from_file else None) for values, from_file in parts]
    text = all(array.dtype == "str" for array in arrays)
    codes, labels = pd.factorize(pd.concat([array if text else array.astype(object) for array in arrays]).array)
    keys = pa.array(labels) if text else None
    if keys is None or not pc.all(pc.and_not(pc.ascii_is_printable(keys), pc.match_substring(keys, " "))).as_py():
        given = int(codes[: sum(len(part.values) for part in parts if not part.from_file)].max(initial=-1)) + 1
        codes, labels, keys = _merged(codes, np.asarray(labels, object), given, text)
    values = pc.if_else(pc.match_substring_regex(keys, f"^({_NUMBER.pattern})$"), keys, "inf").cast(pa.float64())
    order = pc.sort_indices(pa.table([values, keys], ["n", "t"]), [("n", "ascending"), ("t", "ascending")]).to_numpy()
    rank = np.empty(len(order), np.int32)  # numbers by value, then text
    rank[order] = np.arange(len(order))
    index = pd.Index(labels[order], dtype="str" if text else object, tupleize_cols=False)
    return rank[codes], index if text else index.infer_objects()


def _merged(codes: np.ndarray, labels: np.ndarray, given: int, text: bool) -> tuple[np.ndarray, np.ndarray, pa.Array]:
    """Joins the labels that share a key. The first `given` of them are from Python objects."""
    keys = list(map(label_key, labels))
    if not text:
        keys = _with_numbers_matched(labels, keys)
    groups, distinct = pd.factorize(np.array(keys, object))
    first = np.unique(groups, return_index=True)[1]
    labels = np.where(first < given, labels[first], distinct)
    if not text and pd.api.types.infer_dtype(labels[first < given]) == "integer":
        for position in np.flatnonzero(first >= given):
            if _INTEGER.fullmatch(labels[position]):
                labels[position] = int(labels[position])
    return groups[codes], labels, pa.array(distinct, pa.large_string())


def _with_numbers_matched(labels: np.ndarray, keys: list[str]) -> list[str]:
    """Gives text such as 007 or 7.0 the key of the number 7, unless other text could be that number too."""
    texts = {key for label, key in zip(labels, keys, strict=True) if isinstance(label, str)}
    numbers = {key for label, key in zip(labels, keys, strict=True) if not isinstance(label, str)} - texts
    values = {key: label_key(float(key)) for key in texts if numbers and len(key) < 16 and _NUMBER.fullmatch(key)}
    claims = Counter(values.values())
    matches = {key: value for key, value in values.items() if value in numbers and claims[value] == 1}
    return [matches.get(key, key) for key in keys]
