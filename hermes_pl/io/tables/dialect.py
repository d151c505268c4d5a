"""How a text file is laid out, from its first lines: the separator, the header and the comments."""

import csv
import re
from collections.abc import Callable
from typing import NamedTuple

IsHeader = Callable[[list[str]], bool]

HEAD_LINES = 100
_SEPARATORS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars", " ": "spaces"}


class Dialect(NamedTuple):
    name: str
    separator: str
    rows: dict[int, list[str]]  # the first lines that hold anything, by number
    comments: dict[int, str]  # those among them
    header: int | None

    @classmethod
    def of(cls, text: str, name: str, is_header: IsHeader, given: str | None, fallback: str = " ") -> Dialect:
        """By the separator under which a header shows, or else the one that splits most lines."""
        (lines, comments), found = _head(text), list[Dialect]()
        for separator in given or [*(s for s in "\t;,|" if any(s in line for line in lines.values())), fallback]:
            rows = {number: cells for number, line in lines.items() if any(cells := split(line, separator))}
            dialect = cls(name, separator, rows, comments, None)
            if separator == " " and found:  # KONECT and SNAP mix tabs with spaces between numbers
                numbers = all(re.fullmatch(r"[\d\s.eE+-]*", line) for line in lines.values())
                return dialect if numbers and len(set(map(len, rows.values()))) == 1 else found[0]
            lettered = [n for n, cells in rows.items() if _are_letters(cells[cells[0].isdigit() :][:2])]
            filled = {n: sum(map(bool, cells)) for n, cells in rows.items() if is_header(cells)}
            # A row such as `u,v` is data if other nodes are single letters too, and a title may pass for a header.
            if headers := [number for number in filled if number not in lettered or len(lettered) == 1]:
                return dialect._replace(header=max(headers, key=filled.__getitem__))
            if 2 * sum(len(cells) > 1 for cells in rows.values()) > len(rows):
                found.append(dialect)
        return found[0] if found else dialect

    def is_row(self, line: str, width: int) -> bool:
        """Whether a line that starts with # may be that of a node such as #4."""
        mark = re.escape(self.separator)
        return bool(re.match(rf"#[^\s#{mark}]+{mark}(?! )", line)) and len(split(line, self.separator)) <= width

    def __str__(self) -> str:
        return f"{self.name} has {_SEPARATORS.get(self.separator, repr(self.separator))} between its cells"


def _are_letters(cells: list[str]) -> bool:
    """Return whether a row's first two cells, after any row number, are single letters."""
    return bool(cells) and all(len(cell) == 1 and cell.isalpha() for cell in cells)


def split(line: str, separator: str) -> list[str]:
    line = (line.replace("\t", " ").strip(" ") if separator == " " else line)[: csv.field_size_limit()]
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def _head(text: str) -> tuple[dict[int, str], dict[int, str]]:
    lines, comments = dict[int, str](), dict[int, str]()
    for number, match in enumerate(re.finditer(r"(?m)^.*", text), 1):
        if match[0].startswith(("#", "```")) or (not lines and re.match(r'%|"?sep=.', match[0])):
            comments[number] = match[0]
        elif match[0].strip():
            lines[number] = match[0]
        if len(lines) == HEAD_LINES:
            break
    return lines, comments
