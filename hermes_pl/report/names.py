"""Labels as short text that still tells them apart."""

import html
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import takewhile

import numpy as np

from hermes_pl.results.headlines import escape_control_characters
from hermes_pl.results.result import Result

LONGEST_LABEL, LONGEST_TICK = 60, 22


def shortened(text: object, length: int = LONGEST_LABEL) -> str:
    """Printable text about as wide as `length` letters at most. The middle goes, as labels tend to differ at an end."""
    whole = escape_control_characters(text)
    is_wide = not whole.isascii() and any(unicodedata.east_asian_width(letter) == "W" for letter in whole[:length])
    half = (length - 1) // (4 if is_wide else 2)
    return whole if len(whole) <= 2 * half + 2 else f"{whole[:half]}…{whole[-half:]}"


def distinct(labels: Iterable[object], length: int) -> list[str]:
    """Those that would be shortened alike keep the part where they begin to differ, or failing that get a number."""
    wholes, alike = list(map(escape_control_characters, labels)), defaultdict(list)
    names = [shortened(whole, length) for whole in wholes]
    for position, name in enumerate(names):
        alike[name].append(position)
    for name, group in alike.items():
        if len(group) > 1:
            letters = zip(*(wholes[k] for k in group), strict=False)
            start = max(len([*takewhile(lambda each: len(set(each)) == 1, letters)]) - 4, 4)
            for k in group:
                names[k] = f"{wholes[k][:4]}…{wholes[k][start:][: len(name) - 6]}…" if "…" in name else name
    counts, seen = Counter(names), Counter[str]()
    for position, name in enumerate(names):
        if counts[name] > 1:
            seen[name] += 1
            names[position] = f"{name} ({seen[name]})"
    return names


def plain(text: str) -> str:
    """Text that Plotly shows as it is: it obeys some tags, and in a notebook reads dollar signs as TeX."""
    return html.escape(text, quote=False).replace("$", "&#36;")


def node_names(result: Result, nodes: np.ndarray, length: int = LONGEST_LABEL) -> list[str]:
    return list(map(plain, distinct(result.labels[nodes].tolist(), length)))
