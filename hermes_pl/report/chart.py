"""What the figures share: their form, their colours, and how labels and times are written.

Figures are plain dicts in Plotly's schema, since importing and validating its classes takes longer than a whole report.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hermes_pl.results.result import Result

Spec = dict[str, Any]

# Okabe and Ito's hues, which stay apart under the common kinds of colour blindness.
ORANGE, BLUE, GREEN, PINK, AMBER, SKY = "#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"
INK, GREY, PALE, GRID = "#1f2933", "#74808c", "#dfe3e8", "#eef0f3"

ROW_HEIGHT = 18


class Chart(NamedTuple):
    """`caption` says how to read the figure, and `part` what was left out of it, if anything."""

    title: str
    caption: str
    figure: Spec
    part: str = ""


def of_nodes(nodes: np.ndarray) -> Spec:
    """For a trace whose points or rows are these nodes, so that the page can open them."""
    return {"meta": {"nodes": nodes.tolist()}}


def time_values(result: Result, steps: np.ndarray | list[int]) -> list[Any]:
    """Where steps begin, up to the one after the last. Plotly knows no time zones, so dates are of the local clock."""
    clock = result.reading.clock
    times = pd.Index(replace(clock, end=clock.end + 1).times(np.asarray(steps, int)))
    return (times.tz_localize(None).astype(str) if clock.dated else times).tolist()


def forecast_shapes(result: Result, begins: int, ends: int) -> list[Spec]:
    """Marks a time axis from this many steps after the last observation, to this many after the end."""
    spans = result.spans
    if not spans.has_forecast:
        return []
    start, end = time_values(result, [spans.observed + begins, result.data.end + ends])
    label = {"text": "Forecast", "textposition": "top center", "font": {"color": INK}}
    style = {"fillcolor": translucent(GREY, 0.12), "line": {"width": 1, "dash": "dash", "color": INK}, "label": label}
    return [{"type": "rect", "x0": start, "x1": end, "yref": "paper", "y0": 0, "y1": 1, **style}]


def spaced(count: int, most: int) -> np.ndarray:
    """Up to `most` evenly spaced positions in `range(count)`, the first and last among them."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def largest(values: np.ndarray, count: int) -> np.ndarray:
    """Their positions, from the largest down. Of equal values the earlier comes first."""
    return pd.Series(values).nlargest(count).index.to_numpy()


def axis(title: str = "", /, **settings: Any) -> Spec:
    base = {"gridcolor": GRID, "linecolor": PALE, "zeroline": False, "automargin": True, "exponentformat": "none"}
    return base | {"title": {"text": title, "standoff": 8, "font": {"size": 12}}} | settings


def time_axis(result: Result, **settings: Any) -> Spec:
    clock = result.reading.clock
    if clock.dated:
        return axis("Date", type="date", **settings)
    ticks = (
        {"tickvals": result.step_curves.index.tolist()} if clock.end <= 10 else {}
    )  # else Plotly would tick half steps
    return axis("Time", tickformat=".12~g", hoverformat=".15~g", **ticks, **settings)


def label_axis(names: list[str]) -> Spec:
    """Rows from the top down. They are numbered rather than categories, which would merge labels that look alike."""
    ticks = {"tickvals": list(range(len(names))), "ticktext": names}
    return axis(range=[len(names) - 0.5, -0.5], showgrid=False, **ticks)


def layout(height: int, **settings: Any) -> Spec:
    return {
        "height": height,
        "font": {"family": "system-ui, Helvetica, Arial, sans-serif", "size": 12, "color": INK},
        "margin": {"l": 10, "r": 30, "t": 36, "b": 10},
        "modebar": {"orientation": "v"},
        "legend": {"orientation": "h", "x": 0, "y": 1.01, "yanchor": "bottom"},
        "hovermode": "closest",
        "hoverlabel": {"bgcolor": "white", "bordercolor": GREY, "font": {"color": INK}, "namelength": -1},
    } | settings


def stacked(shares: list[float], gap: float) -> list[list[float]]:
    """The domains of panels from the top down, with heights in proportion to `shares`."""
    bounds = np.cumsum([0, *shares]) / sum(shares) * (1 + gap)
    return np.stack([1 - bounds[1:] + gap, 1 - bounds[:-1]], axis=1).clip(0, 1).tolist()


def key(name: str, **marker: Any) -> Spec:
    """An entry in the legend that draws nothing."""
    return {"type": "scatter", "mode": "markers", "x": [None], "y": [None], "name": name, "marker": marker}


def segments(starts: list[Any], ends: list[Any]) -> list[Any]:
    """One coordinate of many separate lines, which draw much faster as a single trace."""
    return [value for start, end in zip(starts, ends, strict=True) for value in (start, end, None)]


def translucent(colour: str, opacity: float) -> str:
    return "rgba({},{},{},{})".format(*bytes.fromhex(colour[1:]), opacity)


def empty(message: str) -> Spec:
    note = {"text": message, "showarrow": False, "xref": "paper", "yref": "paper", "x": 0.5, "y": 0.5}
    return {"data": [], "layout": layout(160, annotations=[note], xaxis={"visible": False}, yaxis={"visible": False})}
