"""Files into bytes, text and tables."""

import bz2
import csv
import gzip
import io
import lzma
import re
import warnings
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, NamedTuple

import pandas as pd
import pyarrow.parquet

from hermes_pl.errors import InputError
from hermes_pl.io.tables.delimited import parse_table
from hermes_pl.io.tables.dialect import HEAD_LINES, Dialect, IsHeader
from hermes_pl.io.tables.table import Table
from hermes_pl.options import InputOptions
from hermes_pl.system import memory

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_DAMAGED = (OSError, EOFError, RuntimeError, ValueError, lzma.LZMAError, zlib.error, zipfile.BadZipFile)
_PIECE_BYTES = 1 << 24
_AS_TEXT = {"header": False, "index": False, "quoting": csv.QUOTE_ALL, "lineterminator": "\n"}
_BINARY = {".xlsx": "workbook", ".xlsm": "workbook", ".parquet": "Parquet file", ".pq": "Parquet file"}
_BINARY |= {".dta": "Stata file"}
_UNREAD = {"SPSS": "sav zsav por", "SAS": "sas7bdat xpt", "R": "rds rda rdata", "MATLAB": "mat", "JSON": "json jsonl"}
_UNREAD |= {"Graphviz": "dot gv", "UCINET": "dl", "older or binary Excel": "xls xlsb", "OpenDocument": "ods"}
_UNREAD |= {"tar": "tar tgz", "NumPy": "npy npz", "pickled": "pt pkl pickle gpickle", "PDF": "pdf", "Word": "doc docx"}


class File(NamedTuple):
    name: str
    kind: str  # the extension, in lower case and inside any compression
    content: bytes

    @classmethod
    def read(cls, source: Any) -> File:
        """Unpacked piece by piece, since a small file can hold more than fits in memory."""
        path, pieces, needed = Path(source), [], 0
        try:
            file, kind = _opened(path)
            with file:
                for name in (name for name, kinds in _UNREAD.items() if kind[1:] in kinds.split()):
                    raise InputError(f"{path}: {name} files are not read. Save the table as .csv or .xlsx.")
                while piece := file.read(_PIECE_BYTES):
                    pieces.append(piece)
                    needed += memory.BYTES_PER_TEXT_BYTE * len(piece) + memory.BYTES_PER_TEXT_LINE * piece.count(b"\n")
                    _require(needed, f"just the first {sum(map(len, pieces)) / 2**30:,.2f} GiB of text in {path}")
        except InputError:
            raise
        except _DAMAGED as error:
            raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from None
        return cls(str(path), kind, b"".join(pieces))

    @property
    def is_binary(self) -> bool:
        return self.kind in _BINARY

    def text(self, encoding: str) -> str:
        remedy = 'Save it as UTF-8, or give its `encoding`, such as "cp1252" or "utf-16".'
        if not re.search("16|32", encoding) and b"\0\0" in self.content[:_PIECE_BYTES]:
            raise InputError(f"{self.name} is in a binary format that is not read. Save the table as .csv or .xlsx.")
        try:
            text = io.TextIOWrapper(io.BytesIO(self.content), encoding).read()
        except UnicodeError as error:
            raise InputError(f"{self.name} is not {encoding} text ({error}). {remedy}") from None
        if "\0" in text:
            raise InputError(f"{self.name} holds a NUL character, so it is not plain {encoding} text. {remedy}")
        return text.removeprefix("\ufeff")

    def table(self, options: InputOptions, is_header: IsHeader, fallback: str = " ") -> Table:
        """Where `is_header` recognises no row, its `headers` are None. `fallback` is the separator of last resort."""
        found = self._parsed(is_header) if self.is_binary else self.text(options.encoding)
        if isinstance(found, pd.DataFrame):
            return Table.of(found.reset_index(drop=found.index.names == [None]), self.name, from_file=True)
        dialect = Dialect.of(found, self.name, is_header, "," if self.is_binary else options.separator, fallback)
        table = parse_table(found, dialect, is_header)
        if not self.is_binary:
            table.notes.insert(0, f"{dialect}{f', and its header in line {dialect.header}' * bool(dialect.header)}.")
        return table

    def _parsed(self, is_header: IsHeader) -> pd.DataFrame | str:
        """A workbook comes as text, since it has titles and empty rows as text does."""
        content = io.BytesIO(self.content)
        try:
            with warnings.catch_warnings(action="ignore"):  # about styles
                if self.kind == ".dta":
                    return pd.read_stata(content)
                if _BINARY[self.kind] != "workbook":
                    about = pyarrow.parquet.read_metadata(content)
                    _require(memory.BYTES_PER_TEXT_LINE * about.num_rows * about.num_columns, self.name)
                    return pd.read_parquet(content)
                _require(
                    memory.BYTES_PER_TEXT_BYTE * sum(m.file_size for m in zipfile.ZipFile(content).infolist()),
                    self.name,
                )
                book = pd.read_excel(content, None, header=None, dtype=object, na_filter=False, engine="openpyxl")
        except InputError:
            raise
        except Exception as error:  # these parsers have no error class of their own
            raise InputError(f"{self.name} is not a readable {_BINARY[self.kind]} ({error}). Save it again.") from None
        sheets = {name: sheet.fillna("#ERROR").map(str) for name, sheet in book.items() if not sheet.empty}
        names = [name for name, cells in sheets.items() if any(map(is_header, cells[:HEAD_LINES].values.tolist()))]
        if len(names := names or list(sheets)) > 1:
            raise InputError(f"{self.name}: the sheets {', '.join(names)} could each be the table. Save one alone.")
        return "".join(sheets[name].to_csv(None, **_AS_TEXT) for name in names)


def _opened(path: Path) -> tuple[IO[bytes], str]:
    if (kind := path.suffix.lower()) != ".zip":
        return _OPENERS.get(kind, open)(path, "rb"), Path(path.stem).suffix.lower() if kind in _OPENERS else kind
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not re.search(r"/$|(^|/)\.[^/]", name)]
        if len(names) != 1:
            raise InputError(f"{path} holds {len(names)} files. Unpack it, and give the one that is meant.")
        return archive.open(names[0]), Path(names[0]).suffix.lower()


def _require(needed: int, what: str) -> None:
    memory.require_memory(needed, f"Reading {what}", "Keep only the rows and columns that are needed.")
