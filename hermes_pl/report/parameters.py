"""The rates and the number of sources: their posteriors, and the chains' paths through them."""

import textwrap

import numpy as np

from hermes_pl.report import chart
from hermes_pl.report.chart import Chart, Spec
from hermes_pl.report.names import plain, shortened
from hermes_pl.results.parameters import summarize_draws
from hermes_pl.results.result import Result

MOST_RECORDS, BINS = 300, 30
PLAIN_NAMES = {
    "sources": "Number of sources",
    "which_sources": "Who the sources are",
    "time_infected": "How early the cases are",
    "log_probability": "Fit of the history",
    "hub_times": "Times of the best-connected nodes",
    "infection_times": "Single nodes' times",
    "period_shape": "Regularity of recovery",
}
CHAIN_COLOURS = (chart.BLUE, chart.ORANGE, chart.GREEN, chart.PINK, chart.AMBER, chart.SKY)


def heading(name: str) -> str:
    """A layer's own name stays as it is."""
    if name in PLAIN_NAMES:
        return PLAIN_NAMES[name]
    ours, joint, layer = name.partition(" in ")
    return ours.replace("_", " ").capitalize() + joint + layer


def rates(result: Result) -> Chart:
    title, varying = "Rates", {name: each for name, each in _varying(result).items() if name != "log_probability"}
    if not varying:
        return Chart(title, "", chart.empty("No rate varies between the samples."))
    rows, data = -(-len(varying) // 2), []
    layout = chart.layout(85 + 170 * rows, showlegend=False, bargap=0.06)
    for place, (name, values) in enumerate(varying.items()):
        number = str(place + 1) if place else ""
        data.append(
            _histogram(values, summarize_draws(values))
            | {"name": plain(shortened(name)), "xaxis": f"x{number}", "yaxis": f"y{number}"}
        )
        across = [[0, 0.46], [0.54, 1]][place % 2] if len(varying) > 1 else [0, 1]
        layout[f"xaxis{number}"] = chart.axis(
            _title(name), domain=across, anchor=f"y{number}", nticks=4, **_ticks(name)
        )
        layout[f"yaxis{number}"] = {
            "visible": False,
            "domain": chart.stacked([1] * rows, 0.4 / max(rows, 2))[place // 2],
        }
    caption = "Posterior distributions, dark within the 90% interval. Rates are for one step."
    return Chart(title, caption, {"data": data, "layout": layout})


def traces(result: Result) -> Chart:
    title, varying, iterations = "Traces", _varying(result), result.posterior.traces.iterations
    if not varying:
        return Chart(title, "", chart.empty("Nothing varies between the samples."))
    total, records = len(result.posterior.traces.watched), chart.spaced(len(iterations), MOST_RECORDS)
    layout, data = chart.layout(100 + 115 * len(varying)), []
    domains = chart.stacked([1] * len(varying), 0.2 / max(len(varying), 5))
    for place, (name, values) in enumerate(varying.items()):
        number = str(place + 1) if place else ""
        layout[f"yaxis{number}"] = chart.axis(
            "<br>".join(map(plain, textwrap.wrap(shortened(heading(name), 44), 16))),
            domain=domains[place],
            nticks=4,
            **_ticks(name),
        )
        data += [
            {
                "type": "scatter",
                "mode": "lines" if len(records) > 1 else "markers",
                "name": f"Chain {chain + 1}",
                "legendgroup": str(chain),
                "showlegend": not place,
                "x": iterations[records].tolist(),
                "y": values[chain, records].tolist(),
                "yaxis": f"y{number}",
                "line": {"color": colour, "width": 1},
                "opacity": 0.8,
            }
            for chain, colour in enumerate(CHAIN_COLOURS[:total])
        ]
    layout["xaxis"] = chart.axis("Iteration", anchor=f"y{number}")
    parts = [f"Showing the first {len(CHAIN_COLOURS)} of {total:,} chains."] * (total > len(CHAIN_COLOURS))
    parts += [f"Showing {len(records)} of {len(iterations):,} records, evenly spaced."] * (
        len(records) < len(iterations)
    )
    caption = "The chains after warm-up. Chains that agree overlap and show no drift."
    return Chart(title, caption, {"data": data, "layout": layout}, " ".join(parts))


def _title(name: str) -> str:
    return plain(shortened(heading(name), 44))


def _ticks(name: str) -> Spec:
    return {} if "_rate" in name else {"tickformat": ",~f"}


def _varying(result: Result) -> dict[str, np.ndarray]:
    return {name: values for name, values in result.traces.items() if values.min() < values.max()}


def _histogram(values: np.ndarray, interval: dict[str, float]) -> Spec:
    low, high = values.min(), values.max()
    if (values == values.round()).all():  # bins of unequal numbers of whole values would give a false comb
        width = np.ceil((high - low + 1) / BINS)
        edges = np.arange(low - 0.5, high + width, width)
    else:
        edges = np.linspace(low, high, BINS + 1)
    inside = (edges[1:] >= interval["low"]) & (edges[:-1] <= interval["high"])
    return {
        "type": "bar",
        "x": ((edges[:-1] + edges[1:]) / 2).tolist(),
        "y": (np.histogram(values, edges)[0] / values.size).tolist(),
        "marker": {"color": np.where(inside, chart.BLUE, chart.translucent(chart.BLUE, 0.3)).tolist()},
        "hovertemplate": "%{y:.1%} of the samples near %{x}<extra></extra>",
    }
