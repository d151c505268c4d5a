"""Labels that are not what they seem: codes for nobody, lists of several, floats and near twins."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from hermes_pl.errors import InputError
from hermes_pl.io.tables.labels import Names, label_key, label_keys
from hermes_pl.io.tables.numbers import Cite
from hermes_pl.io.tables.table import MISSING, Column
from hermes_pl.validation import word

_CODES = MISSING | {"missing", "unknown", "unk", "other", "undefined", "unspecified", "n.a.", "?", "-", "--", "#ref!"}
_CODES |= {"#error", "not known", "not recorded", "not available", "not applicable", "no data"}
_MOST_NEGATIVE_CODES = 3
_FLOAT, _SEVERAL = r"\s*([0-9]+\.0+|[0-9](\.[0-9]+)?[eE]\+[0-9]+)\s*", r"^#|[,;|/&]| and "


def code_marks(labels: Any, given: list[str] | None) -> np.ndarray:
    """Marks those that stand for nobody: the `given` ones, or else those that usually do."""
    labels = pd.Index(labels, tupleize_cols=False)
    if given is not None:
        return label_keys(labels).map(word).isin({*map(word, given)} - {"none"})
    text = None if labels.dtype.kind in "iuf" else labels.astype(str).str.strip().str.lower()
    negative = labels < 0 if text is None else text.str.fullmatch(r"-[0-9]+(\.0)?")
    codes = negative & (negative.sum() <= min(_MOST_NEGATIVE_CODES, len(labels) / 2))
    return codes if text is None else codes | text.isin(_CODES)


def check_single(labels: pd.Index, doubtful: np.ndarray, cite: Cite) -> None:
    """Refuses a `doubtful` label that lists others, as "1, 2" does, or that puts one out of use, as #1 does."""
    text = labels.astype(str) if labels.dtype.kind == "O" else pd.Index([], str)
    marked = np.flatnonzero(text.str.contains(_SEVERAL) & doubtful[: len(text)])
    known = set(text.str.strip()) if len(marked) else set()
    for position in marked.tolist():
        if (parts := {part.strip() for part in re.split(_SEVERAL, text[position])} - {""}) and parts <= known:
            raise InputError(
                f"{cite(position)} may stand for {' and '.join(sorted(parts))}. Give each its own row or, if it is "
                'a label itself, give `missing="none"`.'
            )


def whole_labels(columns: Sequence[Column], from_file: Sequence[bool]) -> list[Names]:
    """Gives labels that a program has saved as 7.0 or 1e+05 their plain form, if that is in use too."""
    names = list(map(Names, (column.distinct for column in columns), from_file, strict=True))
    floats: list[dict[Any, str]] = [{} for _ in names]
    for column, (values, is_text), own in zip(columns, names, floats, strict=True):
        text = pd.Series(values, dtype=str) if is_text and values.dtype.kind == "O" else None
        if text is None or not text.str.contains(r"\n|\.0|\+").any():
            continue
        if (broken := text.str.contains("\n", regex=False)).any():
            raise InputError(f"{column.cite(broken.argmax())} runs over several lines. Close its quotes on the first.")
        marked = text[text.str.fullmatch(_FLOAT)]
        marked = marked if len(marked) == len(text) else marked[marked.str.contains("+", regex=False)]
        own |= {position: label_key(float(value)) for position, value in marked.items()}
    plain = {key for own in floats for key in own.values()}
    if not plain or all(plain.isdisjoint(each.texts()) for each in names):
        return names
    return [
        Names(np.array([own.get(k, value) for k, value in enumerate(each.values)], object), True) if own else each
        for each, own in zip(names, floats, strict=True)
    ]


def look_alikes(labels: pd.Index) -> list[str]:
    """Some labels that differ only by letter case, the width of their letters or a final period."""
    if labels.dtype != "str":
        return []
    plain = labels.str.lower() if labels.str.isascii().all() else labels.str.normalize("NFKC").str.casefold()
    keys = plain.str.removesuffix(".")
    return [] if keys.equals(labels) or keys.is_unique else labels[keys == keys[keys.duplicated()][0]].tolist()
