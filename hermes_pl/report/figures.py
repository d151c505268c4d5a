"""The figures by name."""

from typing import TYPE_CHECKING

from hermes_pl.errors import InputError
from hermes_pl.report.curve import curve, reproduction
from hermes_pl.report.durations import durations
from hermes_pl.report.forest import forest
from hermes_pl.report.parameters import rates, traces
from hermes_pl.report.rankings import layers, sources, spreaders
from hermes_pl.report.states import graph, heatmap
from hermes_pl.results.result import Result

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

FIGURES = {
    draw.__name__: draw
    for draw in (curve, graph, heatmap, forest, sources, spreaders, layers, reproduction, durations, rates, traces)
}


def figure(result: Result, name: str) -> Figure:
    """One of `FIGURES`. Where it shows only a part of the result, its subtitle says which."""
    if not isinstance(name, str) or name not in FIGURES:
        raise InputError(f"There is no figure {name!r}. The figures are {', '.join(FIGURES)}.")
    from plotly.graph_objects import Figure

    chart = FIGURES[name](result)
    title = {"text": chart.title, "subtitle": {"text": chart.part}, "x": 0.01, "y": 1, "yanchor": "top"}
    return Figure(chart.figure).update_layout(
        template="none", title=title, title_pad_t=12, margin_t=96, height=chart.figure["layout"]["height"] + 60
    )
