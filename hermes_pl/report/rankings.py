"""Bars: the likeliest sources, the largest spreaders, and the causes of infection."""

import numpy as np

from hermes_pl.report import chart
from hermes_pl.report.chart import Chart, Spec
from hermes_pl.report.names import LONGEST_TICK, distinct, node_names, plain
from hermes_pl.results.headlines import format_number
from hermes_pl.results.result import Result

MOST_BARS = 15


def sources(result: Result) -> Chart:
    title, chances = "Likeliest sources", result.estimates.source[:-1]
    if not len(top := _largest(chances)):
        return Chart(title, "", chart.empty("No node is likely to have been infected at the start."))
    spans, onward = result.spans, result.indexed_transmissions.onward[top]
    hover = f"a source: %{{x:.1%}}<br>{spans.counting('expected to have infected %{customdata}')}"
    figure = _node_bars(result, top, chances[top], "Probability", ".1~%", hover, onward.round(2).tolist())
    caption = f"The chance that a node was a source: infected in the first step ({spans.between(0, 0)}) or before it."
    count, held = int(np.count_nonzero(chances)), chances[top].sum() / chances.sum()
    part = (
        f"Showing {len(top)} of {count:,} candidates, who hold {format_number(100 * held)}% of the expected number of "
        "sources. nodes.csv has all."
    )
    return Chart(title, caption, figure, part * (len(top) < count))


def spreaders(result: Result) -> Chart:
    title, onward = "Largest spreaders", result.indexed_transmissions.onward[:-1]
    if not len(top := _largest(onward.round(2))):
        return Chart(title, "", chart.empty("Nobody is likely to have infected another."))
    counted, hover, more = result.spans.counting, "expected to have infected %{x:.1f}", []
    if "infectivity" in result.nodes:
        factors = result.nodes["infectivity"].to_numpy()[result.data.node_indices[top]]
        more = [f"<br>{factor:.1f} times as infectious as the mean" if factor > 0 else "" for factor in factors]
    hover = counted(hover) + "%{customdata}" * bool(more)
    figure = _node_bars(result, top, onward[top], counted("Nodes infected"), ",.1~f", hover, more)
    fifth = np.sort(onward)[::-1][: int(np.ceil(result.estimates.infected.sum() / 5))].sum() / onward.sum()
    caption = (
        f"The expected number that each infected. The fifth of the cases who infected most account for {fifth:.0%} of "
        "the infections by contact."
    )
    return Chart(title, caption, figure)


def layers(result: Result) -> Chart:
    title, entries = "Where infections happened", result.summary.get("layers", {})
    if len(entries) < 2:
        return Chart(title, "", chart.empty("The contacts have one layer."))
    shares, counted = [entry["share"] for entry in entries.values()], result.spans.counting
    ticks = [*map(plain, distinct(entries, LONGEST_TICK)), "No known contact"]
    hovers = [*map(plain, distinct(entries, 200)), ticks[-1]]
    figure = _bars(np.array([*shares, max(1 - sum(shares), 0)]), ticks, counted("Share of infections"), ".0%")
    figure["data"][0] |= {"hovertext": hovers, "hovertemplate": f"%{{hovertext}}: {counted('%{x:.1%}')}<extra></extra>"}
    figure["data"][0]["marker"] = {"color": [chart.ORANGE] * len(shares) + [chart.BLUE]}
    return Chart(title, "Each layer of contacts' share of the infections after the start.", figure)


def _largest(values: np.ndarray) -> np.ndarray:
    positive = np.flatnonzero(values > 0)
    return positive[chart.largest(values[positive], MOST_BARS)]


def _bars(values: np.ndarray, ticks: list[str], title: str, style: str) -> Spec:
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": values.round(4).tolist(),
        "marker": {"color": chart.ORANGE},
        "texttemplate": f"%{{x:{style}}}",
        "textposition": "outside",
        "cliponaxis": False,
    }
    across = chart.axis(title, tickformat=style, range=[0, 1.2 * float(values.max())])
    return {"data": [bars], "layout": chart.layout(110 + 21 * len(values), xaxis=across, yaxis=chart.label_axis(ticks))}


def _node_bars(
    result: Result, top: np.ndarray, values: np.ndarray, title: str, style: str, hover: str, custom: list
) -> Spec:
    nodes = result.data.node_indices[top]
    figure = _bars(values, node_names(result, nodes, LONGEST_TICK), title, style)
    hovers = {"hovertext": node_names(result, nodes), "hovertemplate": f"%{{hovertext}}<br>{hover}<extra></extra>"}
    figure["data"][0] |= hovers | {"customdata": custom} | chart.of_nodes(nodes)
    return figure
