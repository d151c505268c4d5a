"""Numbers as people write them."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hermes_pl.errors import InputError
from hermes_pl.validation import word

Cite = Callable[[int], str]
"""Opens a message with the place and the text of the value at a position."""

_GRAMMARS = {
    point: re.compile(rf"[+-]?(([1-9]\d{{0,2}}([{group} ']\d{{3}})+|\d+)([{point}]\d*)?|[{point}]\d+)(e[+-]?\d+)?")
    for point, group in (".,", ",.")
}


def is_number(value: object) -> bool:
    return any(grammar.fullmatch(word(value).replace("\u2212", "-")) for grammar in _GRAMMARS.values())


def parse_numbers(values: Sequence[Any] | np.ndarray, cite: Cite, separator: str = ",") -> np.ndarray:
    """Finite floats. The values settle between them whether the decimal mark is a point or a comma.

    Semicolons between cells suggest decimal commas, so there `1.234` alone is as ambiguous as `1,234` is anywhere.
    """
    array = np.asarray(values)
    numbers = None
    if array.dtype.kind in "iuf" or (separator != ";" and array.dtype.kind in "OU"):
        try:
            numbers = array.astype(np.float64)
        except ValueError, TypeError, OverflowError:
            numbers = None
    if numbers is None:
        numbers = _from_text([word(value).replace("\u2212", "-") for value in values], cite)
    if not np.isfinite(numbers).all():
        raise InputError(f"{cite(int(np.argmin(np.isfinite(numbers))))} is not a finite number. Correct it.")
    return numbers


def _from_text(texts: list[str], cite: Cite) -> np.ndarray:
    point, comma = (
        np.array([_number(text, mark) if grammar.fullmatch(text) else np.nan for text in texts], np.float64)
        for mark, grammar in _GRAMMARS.items()
    )
    neither = np.isnan(point) & np.isnan(comma)
    if neither.any():
        raise InputError(f"{cite(int(neither.argmax()))} is not a number. Write the number alone.")
    if np.isnan(point).any() and np.isnan(comma).any():
        raise InputError(
            f"{cite(int(np.isnan(point).argmax()))} has a decimal comma, but other values have a decimal point. "
            "Use one of the two throughout."
        )
    if np.isnan(point).any():
        return comma
    if not np.isnan(comma).any() and (point != comma).any():
        position = int((point != comma).argmax())
        raise InputError(
            f"{cite(position)} could be {point[position]:g} or {comma[position]:g}. Write numbers with no thousands "
            "separator, and save the file with decimal points and commas between cells."
        )
    return point


def _number(text: str, mark: str) -> float:
    return float(re.sub(rf"[^\de+{mark}-]", "", text).replace(",", "."))
