"""A table as a picture: lines along a number that was varied, and otherwise a dot for each column of each row."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from hermes_pl.benchmark.paper.tables import BEST, DEFAULT, MIDPOINT, PAPER, PUBLISHED, Row, Table, is_mean
from hermes_pl.system.atomic import write_atomically

STYLES: dict[str, dict[str, Any]] = {
    MIDPOINT: {"color": "0.55", "marker": "x"},
    PAPER: {"color": "tab:orange", "marker": "s", "markersize": 5},
    DEFAULT: {"color": "tab:blue", "marker": "o", "markersize": 5},
    PUBLISHED: {"color": "black", "marker": "D", "fillstyle": "none", "linestyle": "none", "markersize": 7},
    BEST: {"color": "tab:green", "marker": "|", "markersize": 14, "markeredgewidth": 1.5},
}
LABELS = {"F1": "F1 (higher is better)", "NRMSE": "NRMSE (lower is better)", "error": "estimate less the true rate"}


def save_figure(table: Table, path: Path) -> None:
    metrics = list(filter(is_mean, table.rows[0].columns[DEFAULT]))
    numbered = [row for row in table.rows if isinstance(row.variant, int | float)]
    figure = _lines(numbered, metrics, table.varied or "") if numbered else _dots(table.rows, metrics)
    entries = {name: line for axes in figure.axes for line, name in zip(*axes.get_legend_handles_labels(), strict=True)}
    figure.legend(entries.values(), entries.keys(), loc="outside lower center", ncols=len(entries), frameon=False)
    figure.suptitle(table.title)
    with write_atomically(path) as draft:
        figure.savefig(draft, dpi=130)


def _lines(rows: list[Row], metrics: list[str], varied: str) -> Figure:
    datasets = list(dict.fromkeys(row.dataset for row in rows))
    figure = Figure((10, 1 + 2.6 * len(datasets)), layout="constrained")
    for dataset, panels in zip(datasets, figure.subplots(len(datasets), len(metrics), squeeze=False), strict=True):
        own = sorted((row for row in rows if row.dataset == dataset), key=lambda row: row.variant or 0)
        places = [row.variant for row in own]
        for metric, axes in zip(metrics, panels, strict=True):
            for name, values in _series(own, metric).items():
                spread = _series(own, f"{metric} sd").get(name)
                axes.errorbar(places, values, spread, label=name, **STYLES[name])
            axes.set(title=dataset, xlabel=varied, ylabel=LABELS[metric], xticks=places)
            axes.grid(alpha=0.3)
    return figure


def _dots(rows: list[Row], metrics: list[str]) -> Figure:
    figure = Figure((10, 1.8 + 0.3 * len(rows)), layout="constrained")
    names = [row.dataset if row.variant is None else f"{row.dataset}, {row.variant}" for row in rows]
    for metric, axes in zip(metrics, figure.subplots(1, len(metrics), sharey=True, squeeze=False)[0], strict=True):
        for name, values in _series(rows, metric).items():
            axes.plot(values, range(len(rows)), label=name, **STYLES[name] | {"linestyle": "none"})
        if metric == "error":
            axes.axvline(0, color="black", linewidth=0.8)
        axes.set(xlabel=LABELS[metric], yticks=range(len(rows)), yticklabels=names, ylim=(len(rows) - 0.5, -0.5))
        axes.grid(alpha=0.3)
    return figure


def _series(rows: list[Row], metric: str) -> dict[str, np.ndarray]:
    """The values of each column that has any, with NaN for the gaps."""
    series = {name: np.array([row.columns.get(name, {}).get(metric, np.nan) for row in rows]) for name in STYLES}
    return {name: values for name, values in series.items() if not np.isnan(values).all()}
