"""The page that lists many outbreaks, and leads to their reports."""

from pathlib import Path
from typing import Any
from urllib.parse import quote

from hermes_pl.report.document import template
from hermes_pl.report.names import shortened
from hermes_pl.results.headlines import format_number
from hermes_pl.results.manifest import REPORT
from hermes_pl.results.overview import INDEX
from hermes_pl.system.atomic import write_atomically

_RATES = ("infection_rate", "recovery_rate", "rate in ")


def write_index(rows: list[dict[str, Any]], folders: list[str], folder: Path) -> Path:
    """From the rows of the overview, and the name of each one's folder."""
    names = dict.fromkeys(name for row in rows for name in row if row.get(f"{name}_high") and name.startswith(_RATES))
    titles = ["Outbreak", "Infected", *(shortened(name.replace("_rate", " rate").capitalize()) for name in names)]
    cells = [_cells(row, list(names), own) for row, own in zip(rows, folders, strict=True)]
    doubtful = sum(bool(_list_findings(row)) for row in rows)
    page = template("index.html.jinja").render(
        titles=[*titles, "Likeliest source", "Verdict"], rows=cells, doubtful=doubtful
    )
    with write_atomically(folder / INDEX) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")
    return folder / INDEX


def _cells(row: dict[str, Any], rates: list[str], folder: str) -> list[dict[str, Any]]:
    """Each has its `text`, and perhaps a `value` to sort by."""
    seen, ever = row["infected_when_observed"], row["ever_infected"]
    infected = f"{format_number(ever if seen is None else seen)} of {row['nodes']:,}"
    infected += "" if seen is None else f" (forecast: {format_number(ever)})"
    source = row["likeliest_source"] and f"{shortened(row['likeliest_source'])} ({row['source_probability']:.0%})"
    return [
        {"text": shortened(row["outbreak"], 120), "href": f"{quote(folder)}/{REPORT}"},
        {"text": infected, "value": ever if seen is None else seen},
        *({"text": _estimate(row, name), "value": row.get(name)} for name in rates),
        {"text": source or "", "value": row["source_probability"]},
        {"text": " ".join(_list_findings(row)) or "No fault found."},
    ]


def _list_findings(row: dict[str, Any]) -> list[str]:
    """Return the sentences on an outbreak's failed diagnostics and its warnings."""
    findings = {
        "The run was cut short.": row["cut_short"],
        "The chains disagree.": not row["chains_agree"],
        "The model does not fit.": row["model_fits"] is False,
        row["warnings"]: row["warnings"],
    }
    return [sentence for sentence, applies in findings.items() if applies]


def _estimate(row: dict[str, Any], name: str) -> str:
    if name not in row:
        return ""
    mean, low, high = (format_number(row[name + suffix]) for suffix in ("", "_low", "_high"))
    return mean if low == high else f"{mean} ({low} to {high})"
