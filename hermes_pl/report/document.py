"""Fills the template of report.html."""

import base64
import gzip
import json
import os
import re
import zlib
from functools import cache
from importlib import resources
from pathlib import Path
from urllib.parse import quote

import jinja2
import numpy as np
from markupsafe import Markup

from hermes_pl.report.cases import case_data
from hermes_pl.report.figures import FIGURES
from hermes_pl.report.findings import lead
from hermes_pl.report.names import shortened
from hermes_pl.report.parameters import heading
from hermes_pl.results.headlines import build_headlines, format_number
from hermes_pl.results.result import Result
from hermes_pl.system.atomic import write_atomically

LONGEST_NOTE = 1000


def page(result: Result, folder: Path = Path(), script: Path | None = None) -> str:
    """One HTML file that needs no network. The verdict and the tables can be read without JavaScript.

    It holds Plotly, unless it is to load that from a `script` near its `folder`.
    """
    first, finding = lead(result)
    charts = {name: FIGURES[name](result) for name in (first, *(name for name in FIGURES if name != first))}
    charts = {name: each for name, each in charts.items() if each.figure["data"]}
    drawn = [trace["meta"]["nodes"] for each in charts.values() for trace in each.figure["data"] if "meta" in trace]
    summary, spans, cases = result.summary, result.spans, case_data(result, np.concatenate(drawn))
    return template("report.html.jinja").render(
        diagnostics=summary["diagnostics"],
        settings=summary["settings"],
        headlines=build_headlines(result),
        finding=finding,
        notes=[shortened(note, LONGEST_NOTE) for note in result.reading.notes],
        spans=spans,
        charts=charts,
        figures=_packed(_compact({name: each.figure for name, each in charts.items()})),
        cases=_packed(_compact(cases)),
        listed=len(cases["nodes"]),
        nodes=len(result.labels),
        script=script and quote(Path(os.path.relpath(script, folder)).as_posix()),
        library=None if script else _packed_library(),
        licence=_library()[: _library().index(b"*/")].decode().strip("/*\n"),
    )


def write_script(folder: Path) -> Path:
    """One copy of Plotly for all the reports under `folder`. Its name changes with it, so earlier ones keep theirs."""
    path = folder / f"plotly-{zlib.crc32(_library()):08x}.js"
    with write_atomically(path) as draft:
        draft.write_bytes(_library())
    return path


@cache
def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": format_number, "heading": heading, "count": "{:,}".format, "code": _with_code}
    return environment.get_template(name)


def _with_code(text: str) -> Markup:
    """Messages put the names of options in backticks."""
    parts = re.split(r"`([a-z_]+(?:=[^`]*)?)`", text)
    return Markup("").join(Markup("<code>{}</code>").format(part) if k % 2 else part for k, part in enumerate(parts))


def _compact(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode(errors="replace")


@cache
def _library() -> bytes:
    return (resources.files("plotly") / "package_data" / "plotly.min.js").read_bytes()


@cache
def _packed_library() -> str:
    return _packed(_library())


def _packed(content: bytes) -> str:
    """Plotly alone is near 5 MB unpacked. Base64 also leaves a label no way to close its element."""
    return base64.b64encode(gzip.compress(content, compresslevel=1, mtime=0)).decode()
