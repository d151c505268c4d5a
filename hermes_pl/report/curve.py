"""The epidemic curve, with its band and the observations."""

import numpy as np

from hermes_pl.data import Problem
from hermes_pl.model.progression import INFECTIOUS
from hermes_pl.report import chart
from hermes_pl.report.chart import Chart, Spec
from hermes_pl.results.result import Result

COLOURS = {
    "susceptible": chart.GREY,
    "exposed": chart.AMBER,
    "infected": chart.ORANGE,
    "recovered": chart.BLUE,
    "ever infected": chart.PINK,
}
COUNT_AXIS = {"rangemode": "tozero", "tickformat": ",~f"}


def curve(result: Result) -> Chart:
    problem = result.reading.problem
    prevalence, captions = _prevalence(result)
    panels = {"Nodes": prevalence, "New infections": _band(result, "new infections", _counts(result, "new_infections"))}
    if problem.disease.latent:
        panels["New infections"] += [_onsets(result)]
        captions.append("Onsets follow infections by the incubation period.")
    if len(problem.evidence.tests.time):
        panels["Tests"] = _tests(result)
        captions.append("Tests can be wrong, so their results are counted apart.")
    layout = chart.layout(540, barmode="stack", hovermode="x unified")
    domains, data = chart.stacked([2, 1, 0.8][: len(panels)], 0.05), []
    for number, (title, traces) in enumerate(panels.items(), 1):
        layout[f"yaxis{number}".removesuffix("1")] = chart.axis(title, domain=domains[number - 1], **COUNT_AXIS)
        data += [trace | {"yaxis": f"y{number}".removesuffix("1")} for trace in traces]
    layout["xaxis"] = chart.time_axis(result, anchor=f"y{len(panels)}")
    caption = " ".join(["Expected counts with 90% bands.", *captions])
    return _over_time(result, "Epidemic curve", caption, data, layout)


def reproduction(result: Result) -> Chart:
    title, disease = "Reproduction number", result.reading.problem.disease
    counts = _counts(result, "reproduction_number")
    if not np.isfinite(counts[0, 1:]).any():
        return Chart(title, "", chart.empty("There are too few infections to tell."))
    data, layout = _band(result, "reproduction number", counts), chart.layout(300, hovermode="x unified")
    caption = "How many a node infected at that time goes on to infect, with a 90% band. Below 1 the outbreak shrinks."
    if disease.trend or disease.changes:
        data += _band(result, "transmission", _counts(result, "transmission"))
        caption += " Transmission is the factor by which the rates have changed over time."
    one = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": 1, "y1": 1, "line": {"width": 1, "dash": "dot"}}
    layout |= {"xaxis": chart.time_axis(result), "yaxis": chart.axis(rangemode="tozero"), "shapes": [one]}
    return _over_time(result, title, caption, data, layout)


def _over_time(result: Result, title: str, caption: str, data: list[Spec], layout: Spec) -> Chart:
    """Marks the forecast, and has each hover say which span of time it is of."""
    spans = result.spans
    if spans.has_forecast or spans.first != spans.last:
        steps = np.arange(result.data.end + 1)
        unseen = {"mode": "lines", "line": {"width": 0}, "showlegend": False, "y": [0] * len(steps), "name": "Step"}
        unseen |= {"x": chart.time_values(result, steps), "text": [*map(spans.at, steps.tolist())]}
        unseen |= {"type": "scatter", "hovertemplate": "%{text}<extra></extra>"}
        data = data + [unseen | {"yaxis": axis} for axis in sorted({trace.get("yaxis", "y") for trace in data})]
    if spans.has_forecast:
        caption += f" Nothing was observed after {spans.format_end(spans.observed)}: the rest is a forecast."
    shapes = [*layout.get("shapes", []), *chart.forecast_shapes(result, 0, 0)]
    return Chart(title, caption, {"data": data, "layout": layout | {"shapes": shapes}})


def _onsets(result: Result) -> Spec:
    steps = np.arange(result.reading.problem.disease.presymptomatic, result.data.end + 1)
    counts = result.estimates.events[INFECTIOUS, : len(steps)].round(2).tolist()
    bars = {"type": "bar", "name": "Onsets", "x": chart.time_values(result, steps), "y": counts}
    return bars | {"marker": {"color": chart.translucent(chart.GREEN, 0.5)}, "hovertemplate": "%{y:,.1f}"}


def known_counts(problem: Problem) -> dict[str, np.ndarray]:
    """By step, how many nodes the exact observations place in each state for certain."""
    bounds, immune = problem.evidence.bounds, problem.evidence.immune.sum()

    def by_then(times: np.ndarray) -> np.ndarray:
        return np.bincount(times, minlength=problem.end + 2)[:-1].cumsum()

    seen_ill = bounds.latest.infectious_from < bounds.earliest.recovery
    incubating = bounds.latest.infection < bounds.earliest.infectious_from
    return {
        "susceptible": problem.contacts.nodes - immune - by_then(bounds.earliest.infection),
        "exposed": by_then(bounds.latest.infection[incubating]) - by_then(bounds.earliest.infectious_from[incubating]),
        "infected": by_then(bounds.latest.infectious_from[seen_ill]) - by_then(bounds.earliest.recovery[seen_ill]),
        "recovered": by_then(bounds.latest.recovery) + immune,
        "ever infected": by_then(bounds.latest.infection),
    }


def _prevalence(result: Result) -> tuple[list[Spec], list[str]]:
    problem, nodes = result.reading.problem, len(result.labels)
    known, observed, immune = (
        known_counts(problem),
        np.array(problem.observed_times, int),
        problem.evidence.immune.sum(),
    )
    complete = (known["susceptible"] + known["exposed"] + known["infected"] + known["recovered"])[observed] == nodes
    states = (
        ["susceptible"] * (not problem.disease.is_open)
        + ["exposed"] * bool(problem.disease.latent)
        + ["infected"]
        + ["recovered"] * bool(problem.recovers or immune)
    )
    counts = {state: _counts(result, state) for state in states}
    placed = known["exposed"] + known["infected"] + known["recovered"]
    if "susceptible" in counts and (known["ever infected"] + immune > placed)[observed].any():
        # Cases whose recovery is unknown bound neither of the other curves.
        counts["ever infected"] = nodes - immune - counts["susceptible"][[0, 2, 1]]

    traces, captions = [], []
    for state, values in counts.items():
        partial = observed[~complete & (known[state][observed] > 0)]
        traces += _band(result, state, values)
        traces += _marks(result, state, known[state], observed[complete], "observed", "circle")
        traces += _marks(result, state, known[state], partial, "at least", "triangle-up-open")
    symbols = {trace["marker"]["symbol"] for trace in traces if "marker" in trace}
    if "circle" in symbols:
        captions.append("Dots are the counts at times when every node's state is known.")
    if "triangle-up-open" in symbols:
        captions.append("Where only some states are known, triangles count those: the truth is at least as high.")
    if (
        "susceptible" in counts and 0.7 * nodes < counts["susceptible"][0].min() < nodes
    ):  # it would flatten the other curves
        traces = [each | {"visible": "legendonly"} if each["legendgroup"] == "susceptible" else each for each in traces]
        captions.append("Most nodes stay susceptible; click the legend to show them.")
    return traces, captions


def _counts(result: Result, column: str) -> np.ndarray:
    """Rows for the mean and the two ends of the band."""
    return np.array([result.step_curves[column + suffix] for suffix in ("", "_low", "_high")], float)


def _band(result: Result, name: str, counts: np.ndarray) -> list[Spec]:
    first = int(name not in COLOURS)  # sources are not new infections, and a zero there would read as a lull
    steps = first + np.flatnonzero(np.isfinite(counts[0, first:]))
    times, colour = chart.time_values(result, steps), (COLOURS | {"transmission": chart.GREEN}).get(name, chart.INK)
    mean, low, high = counts[:, steps].round(2).tolist()
    shared = {"type": "scatter", "mode": "lines", "legendgroup": name, "name": name.capitalize()}
    band = {
        "x": times + times[::-1],
        "y": high + low[::-1],
        "fill": "toself",
        "fillcolor": chart.translucent(colour, 0.18),
        "line": {"width": 0},
        "hoverinfo": "skip",
        "showlegend": False,
    }
    line = {
        "x": times,
        "y": mean,
        "mode": "lines" if len(times) > 1 else "markers",
        "line": {"color": colour, "width": 2},
        "customdata": list(zip(low, high, strict=True)),
        "hovertemplate": "%{y:,.1f} (%{customdata[0]:,} to %{customdata[1]:,})",
        "showlegend": True,
    }
    return [shared | band, shared | line]


def _marks(result: Result, state: str, counts: np.ndarray, steps: np.ndarray, kind: str, symbol: str) -> list[Spec]:
    trace = {
        "type": "scatter",
        "mode": "markers",
        "name": f"{state.capitalize()}, {kind}",
        "legendgroup": state,
        "showlegend": False,
        "x": chart.time_values(result, steps),
        "y": counts[steps].tolist(),
        "marker": {"color": COLOURS[state], "symbol": symbol, "size": 9 if len(steps) < 30 else 5},
        "cliponaxis": False,
        "hovertemplate": "%{y:,}",
    }
    return [trace] if len(steps) else []


def _tests(result: Result) -> list[Spec]:
    tests, traces = result.reading.problem.evidence.tests, []
    for name, rows, colour in (
        ("Positive tests", tests.log_ratio > 0, chart.AMBER),
        ("Negative tests", tests.log_ratio <= 0, chart.SKY),
    ):
        counts = np.bincount(tests.time[rows], minlength=result.data.end + 1)
        times = chart.time_values(result, np.arange(len(counts)))
        traces.append({"type": "bar", "name": name, "x": times, "y": counts.tolist(), "marker": {"color": colour}})
    return traces
