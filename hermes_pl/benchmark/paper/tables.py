"""An experiment's results, and the same as CSV and Markdown."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from hermes_pl.system.atomic import write_atomically

Scores = dict[str, float]
"""By metric: F1 and NRMSE, or a rate's error. The key "F1 sd" holds the spread of "F1" over seeds."""

PUBLISHED, BEST = "published (quoted)", "best published (quoted)"
PAPER, DEFAULT, MIDPOINT = "paper method", "default", "midpoint"
COLUMNS = (PUBLISHED, BEST, PAPER, DEFAULT, MIDPOINT)
DIGITS = 4


@dataclass(frozen=True)
class Row:
    dataset: str
    variant: float | str | None
    columns: dict[str, Scores]
    note: str = ""

    @property
    def losses(self) -> str:
        """The columns that beat the default, to the digits shown."""
        parts = []
        for metric in filter(is_mean, self.columns[DEFAULT]):
            ours = badness(metric, self.columns[DEFAULT][metric])
            rivals = [name for name in COLUMNS if metric in self.columns.get(name, {})]
            if winners := [name for name in rivals if badness(metric, self.columns[name][metric]) < ours]:
                parts.append(f"{metric}: {', '.join(winners)}")
        return "; ".join(parts)


@dataclass(frozen=True)
class Table:
    title: str
    caption: str
    varied: str | None  # what the rows' variants are
    rows: list[Row]

    def frame(self) -> pd.DataFrame:
        records = []
        for row in self.rows:
            record: dict[str, object] = {"data set": row.dataset}
            if self.varied:
                record[self.varied] = str(row.variant)
            for metric in row.columns[DEFAULT]:
                record |= {f"{metric}: {name}": row.columns.get(name, {}).get(metric) for name in COLUMNS}
            records.append(record | {"default loses to": row.losses, "note": row.note or None})
        return pd.DataFrame(records).dropna(axis=1, how="all")

    def markdown(self) -> str:
        frame = self.frame()
        cells = frame.map(lambda value: value if isinstance(value, str) else f"{value:.{DIGITS}f}", na_action="ignore")
        for name in cells.filter(like=" sd: "):
            cells[name.replace(" sd: ", ": ")] += (" ± " + cells.pop(name)).fillna("")
        lines = [cells.columns, ["---"] * cells.shape[1], *cells.fillna("").to_numpy()]
        body = "\n".join(f"| {' | '.join(line)} |" for line in lines)
        lost = sum(bool(row.losses) for row in self.rows)
        verdict = f"The default loses to another column in {lost} of {len(self.rows)} rows."
        return f"# {self.title}\n\n{self.caption}\n\n{body}\n\n{verdict}\n"

    def save(self, stem: Path) -> None:
        with write_atomically(stem.with_suffix(".csv")) as draft:
            self.frame().to_csv(draft, index=False, float_format=f"%.{DIGITS}f")
        with write_atomically(stem.with_suffix(".md")) as draft:
            draft.write_text(self.markdown(), encoding="utf-8")


def is_mean(metric: str) -> bool:
    return not metric.endswith(" sd")


def badness(metric: str, value: float) -> float:
    return round(-value if metric == "F1" else abs(value), DIGITS)
