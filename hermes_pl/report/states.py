"""Each node's state probabilities over time: on the graph with a slider, and as a heat map."""

import numpy as np

from hermes_pl.data import ALWAYS
from hermes_pl.report import chart
from hermes_pl.report.chart import Chart, Spec
from hermes_pl.report.names import LONGEST_TICK, node_names
from hermes_pl.report.placement import positions
from hermes_pl.report.subgraph import neighbourhood, pairs_among, thinned
from hermes_pl.results.result import Result
from hermes_pl.results.step_formatter import StepFormatter

WHOLE_GRAPH, GRAPH_PART, MOST_EDGES = 1500, 800, 6000
MOST_ROWS, NAMED_ROWS, MOST_TIMES = 200, 40, 61
STATES = {"Susceptible": chart.PALE, "Exposed": chart.AMBER, "Infected": chart.ORANGE, "Recovered": chart.BLUE}
LEVELS, FEWER_LEVELS = 11, 6
"""Colours follow probabilities to the nearest tenth, or fifth with four states; hovering gives whole percentages."""


def graph(result: Result) -> Chart:
    nodes, pairs, parts = _drawn(result)
    steps, points = chart.spaced(result.data.end + 1, MOST_TIMES), positions(len(nodes), pairs).round(2)
    shades, percentages = _shades(result, nodes, steps)
    spans = result.spans
    hovers = [_hover(result, f"%{{hovertext}}<br>{spans.at(step)}") for step in steps.tolist()]
    states = [
        {"type": "scatter", "marker": {"color": shade}, "customdata": row, "hovertemplate": hover}
        for shade, row, hover in zip(shades.T.tolist(), percentages.swapaxes(0, 1).tolist(), hovers, strict=True)
    ]
    frames = [{"name": str(step), "traces": [1], "data": [state]} for step, state in zip(steps, states, strict=True)]
    # The slider opens half way up what was observed, where there is most to see.
    fallen = result.step_curves["susceptible"].to_numpy()[steps[steps <= spans.observed]]
    opening = int(np.abs(fallen - (fallen[0] + fallen[-1]) / 2).argmin())
    x, y = (chart.segments(*coordinate[pairs].tolist()) for coordinate in points.T)
    line = {"color": chart.translucent(chart.GREY, 0.45 if pairs.shape[1] < 1000 else 0.25), "width": 0.7}
    edges = {"type": "scatter", "mode": "lines", "x": x, "y": y, "line": line, "hoverinfo": "skip", "showlegend": False}
    marker = {
        "color": shades[:, opening].tolist(),
        "colorscale": _scale(result),
        "cmin": 0,
        "cmax": len(_scale(result)) - 1,
        "size": float(np.clip(260 / len(nodes) ** 0.5, 6, 13)),
        "line": {"color": chart.translucent(chart.INK, 0.4), "width": 0.5},
    }
    dots = {
        "type": "scatter",
        "mode": "markers+text" if len(nodes) <= NAMED_ROWS else "markers",
        "x": points[:, 0].tolist(),
        "y": points[:, 1].tolist(),
        "marker": marker,
        "text": node_names(result, nodes, LONGEST_TICK) if len(nodes) <= NAMED_ROWS else [],
        "textposition": "top center",
        "cliponaxis": False,
        "hovertext": node_names(result, nodes),
        "customdata": percentages[:, opening].tolist(),
        "hovertemplate": hovers[opening],
        "showlegend": False,
        **chart.of_nodes(nodes),
    }
    layout = chart.layout(540, xaxis={"visible": False}, yaxis={"visible": False, "scaleanchor": "x"})
    layout |= _slider(spans, steps, opening)
    if len(nodes) <= NAMED_ROWS:  # room for the names at the edges
        layout["margin"] |= {"l": 60, "r": 60}
    caption = "Move through time with the slider. A colour between two states is nearer to the likelier one."
    if result.data.directed or (result.reading.problem.contacts.step != ALWAYS).any():
        caption += " An edge stands for a contact in either direction, at any time."
    figure = {"data": [edges, dots, *_keys(result)], "layout": layout, "frames": frames}
    return Chart("Spread on the graph", caption, figure, " ".join(parts + _on_times(result)))


def heatmap(result: Result) -> Chart:
    nodes, part = _rows(result)
    title = "Each node over time"
    caption = "A row for each node, in order of expected infection time. A gradual change means an uncertain date."
    if not len(nodes):
        return Chart(title, "", chart.empty("Nobody is likely to have been infected."))
    steps = chart.spaced(result.data.end + 1, MOST_TIMES)
    shades, percentages = _shades(result, nodes, steps)
    cells = {
        "type": "heatmap",
        "x": chart.time_values(result, [*steps, result.data.end + 1]),  # edges, since a step is a span
        "z": shades.tolist(),
        "colorscale": _scale(result),
        "zmin": 0,
        "zmax": len(_scale(result)) - 1,
        "showscale": False,
        "text": [[name] * len(steps) for name in node_names(result, nodes)],
        "hovertext": [[*map(result.spans.at, steps.tolist())]] * len(nodes),
        "customdata": percentages.tolist(),
        "hovertemplate": _hover(result, "%{text}<br>%{hovertext}"),
        **chart.of_nodes(nodes),
    }
    named = len(nodes) <= NAMED_ROWS
    rows = chart.label_axis(node_names(result, nodes, LONGEST_TICK))
    rows |= {"showticklabels": named, "ticks": ""}
    across, shapes = chart.time_axis(result, showgrid=False), chart.forecast_shapes(result, 1, 1)
    if shapes:  # room for its label
        rows["range"][1] -= max(1.2, len(nodes) / 22)
    layout = chart.layout(
        170 + chart.ROW_HEIGHT * len(nodes) if named else 620, xaxis=across, yaxis=rows, shapes=shapes
    )
    return Chart(
        title, caption, {"data": [cells, *_keys(result)], "layout": layout}, " ".join(part + _on_times(result))
    )


def _drawn(result: Result) -> tuple[np.ndarray, np.ndarray, list[str]]:
    contacts, nodes, parts = result.reading.problem.contacts, np.arange(len(result.labels)), []
    if len(nodes) > WHOLE_GRAPH:
        promise = (result.nodes["source_probability"] + 1e-6 * result.nodes["infected_probability"]).to_numpy()
        nodes = neighbourhood(contacts, chart.largest(promise, GRAPH_PART), GRAPH_PART)
        parts.append(f"Showing {len(nodes):,} of {contacts.nodes:,} nodes: those nearest to the likeliest sources.")
        parts.append("history.csv has a state for each.")
    pairs = pairs_among(contacts, nodes)
    if pairs.shape[1] > MOST_EDGES:
        parts.append(f"Showing a sample of {MOST_EDGES:,} of the {pairs.shape[1]:,} edges between these nodes.")
    return nodes, thinned(pairs, MOST_EDGES), parts


def _rows(result: Result) -> tuple[np.ndarray, list[str]]:
    total, estimates = len(result.labels), result.estimates
    cases = np.flatnonzero(estimates.infected[:-1] >= 0.05)
    cases = cases[np.lexsort(estimates.mean[::-1, cases])]
    nodes = result.data.node_indices[cases[chart.spaced(len(cases), MOST_ROWS)]]
    which = "those" if len(nodes) == len(cases) else f"evenly spaced among the {len(cases):,}"
    part = f"Showing {len(nodes):,} of {total:,} nodes: {which} with at least a 5% chance of infection."
    part += " nodes.csv has all."
    return nodes, [part] * (len(nodes) < total)


def _on_times(result: Result) -> list[str]:
    count = result.data.end + 1
    return [f"Showing {MOST_TIMES} of {count:,} times, evenly spaced."] * (count > MOST_TIMES)


def _shades(result: Result, nodes: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(node, time) positions on `_scale`, and (node, time, state) percentages."""
    chances, levels = result.step_probabilities[np.ix_(nodes, steps)], _levels(result)
    digits = np.moveaxis(np.rint(chances[..., 1:] * (levels[0] - 1)).astype(int), 2, 0)
    return np.ravel_multi_index(tuple(digits), levels), np.rint(100 * chances).astype(int)


def _levels(result: Result) -> tuple[int, ...]:
    """Of each state but the first."""
    return (FEWER_LEVELS,) * 3 if "E" in result.states else (LEVELS,) * 2


def _scale(result: Result) -> list[tuple[float, str]]:
    """Plotly's colour scales have one dimension, so this one lists every blend of the states in turn."""
    later = np.indices(levels := _levels(result)).reshape(len(levels), -1).T
    shares = np.column_stack([(levels[0] - 1 - later.sum(axis=1)).clip(0), later])
    pure = np.array([list(bytes.fromhex(colour[1:])) for state, colour in STATES.items() if state[0] in result.states])
    blends = np.rint(shares @ pure / shares.sum(axis=1, keepdims=True)).astype(np.uint8)
    return [(shade / (len(blends) - 1), f"#{blend.tobytes().hex()}") for shade, blend in enumerate(blends)]


def _states(result: Result) -> list[str]:
    problem, states = result.reading.problem, [state for state in STATES if state[0] in result.states]
    return states if problem.recovers or problem.evidence.immune.any() else states[:-1]


def _hover(result: Result, heading: str) -> str:
    lines = [f"{state} %{{customdata[{k}]}}%" for k, state in enumerate(_states(result))]
    return "<br>".join([heading, *lines]) + "<extra></extra>"


def _keys(result: Result) -> list[Spec]:
    """Each state, and after it the even blend with the next."""
    states, keys = _states(result), []
    for state, following in zip(states, [*states[1:], None], strict=True):
        keys.append(chart.key(state, color=STATES[state], size=11))
        if following:
            pair = zip(*(bytes.fromhex(STATES[each][1:]) for each in (state, following)), strict=True)
            blend = bytes((one + other) // 2 for one, other in pair)
            keys.append(chart.key(f"{state} or {following.lower()}", color=f"#{blend.hex()}", size=11))
    return keys


def _slider(spans: StepFormatter, steps: np.ndarray, opening: int) -> Spec:
    at_once = {"mode": "immediate", "frame": {"duration": 0, "redraw": True}, "transition": {"duration": 0}}
    labels = [spans.at(step) for step in steps.tolist()]
    slider = {
        "active": opening,
        "steps": [
            {"label": label, "method": "animate", "args": [[str(step)], at_once]}
            for step, label in zip(steps, labels, strict=True)
        ],
        "font": {"color": "rgba(0,0,0,0)"},  # the labels of its steps would overprint
        "currentvalue": {"font": {"size": 14, "color": chart.INK}},
        "pad": {"t": 4, "l": 60},
        "transition": {"duration": 0},
    }
    play = {
        "label": "Play",
        "method": "animate",
        "args": [None, at_once | {"frame": {"duration": 300, "redraw": True}}],
    }
    menu = {"type": "buttons", "buttons": [play], "x": 0, "y": 0, "xanchor": "left", "yanchor": "top", "pad": {"t": 24}}
    return {"sliders": [slider], "updatemenus": [menu]}
