"""Who infected whom in the one history that a result gives."""

import numpy as np

from hermes_pl.report import chart
from hermes_pl.report.chart import Chart, Spec
from hermes_pl.report.names import LONGEST_TICK, node_names
from hermes_pl.results.result import Result
from hermes_pl.results.transmissions import BACKGROUND_CAUSE, SOURCE_CAUSE

MOST_CASES, NAMED_CASES = 400, 40


def forest(result: Result) -> Chart:
    title, rows = "Who infected whom", result.indexed_transmissions
    cases = rows.infectee[rows.in_history]
    if not len(cases):
        return Chart(title, "", chart.empty("Nobody is infected in the history."))
    infector, chance = np.full(result.data.size, SOURCE_CAUSE), np.zeros(result.data.size)
    infector[cases], chance[cases] = rows.infector[rows.in_history], rows.probability[rows.in_history]
    shown = _largest_trees(cases, infector, result.typical_history.infection)
    position = {node: row for row, node in enumerate(shown.tolist())}
    parents = np.array([position.get(node, node) for node in infector[shown].tolist()])
    few, nodes, steps = (
        len(shown) <= NAMED_CASES,
        result.data.node_indices[shown],
        result.typical_history.infection[shown],
    )
    heights, times = _heights(parents.tolist(), few), np.array(chart.time_values(result, steps), object)
    data = _links(parents, chance[shown], times, heights) + _cases(
        result, nodes, parents, chance[shown], steps, heights
    )
    down = {"visible": False, "range": [heights.max() * 1.02 + 1, -heights.max() * 0.02 - 1]}
    if few:
        down = chart.label_axis(node_names(result, nodes[heights.argsort()], LONGEST_TICK)) | {"showgrid": True}
    height = 150 + chart.ROW_HEIGHT * len(shown) if few else 620
    layout = chart.layout(height, xaxis=chart.time_axis(result), yaxis=down, shapes=chart.forecast_shapes(result, 0, 0))
    caption = (
        "One typical history, with each case at its infection time and joined to an infector drawn by its "
        "probability. Other histories fit too: pale links are more likely wrong than right."
    )
    part = (
        f"Showing {len(shown):,} of {len(cases):,} cases: the largest trees, each from its earliest cases on. "
        "transmissions.csv has all."
    )
    return Chart(title, caption, {"data": data, "layout": layout}, part * (len(shown) < len(cases)))


def _largest_trees(cases: np.ndarray, infector: np.ndarray, infection: np.ndarray) -> np.ndarray:
    """Cases tree by tree and in order of time, so that each comes after its infector wherever the list is cut."""
    root = np.where(infector < 0, np.arange(len(infector)), infector)
    for _ in range(int(infection.max()).bit_length()):  # no chain is longer than the span
        root = root[root]
    sizes = np.bincount(root[cases])
    cases = cases[sizes[root[cases]] >= sizes[chart.largest(sizes, MOST_CASES)[-1]]]  # spares sorting the rest
    return cases[np.lexsort((infection[cases], root[cases], -sizes[root[cases]]))[:MOST_CASES]]


def _heights(parents: list[int], named: bool) -> np.ndarray:
    """Each leaf has a row, and an infector the middle of its descendants' rows or, if `named`, its own above them."""
    rows = np.zeros(len(parents))
    for case in reversed(range(len(parents))):
        rows[case] = rows[case] + 1 if named else max(rows[case], 1)
        if parents[case] >= 0:
            rows[parents[case]] += rows[case]
    tops, used, below = np.zeros(len(parents)), np.full(len(parents), float(named)), 0.0
    for case, parent in enumerate(parents):
        if parent < 0:
            tops[case], below = below, below + rows[case] + (not named)
        else:
            tops[case] = tops[parent] + used[parent]
            used[parent] += rows[case]
    return tops if named else tops + (rows - 1) / 2


def _links(parents: np.ndarray, chances: np.ndarray, times: np.ndarray, heights: np.ndarray) -> list[Spec]:
    traces = []
    for name, rows, line in (
        ("Link below 50%", chances < 0.5, {"color": chart.translucent(chart.GREY, 0.45), "width": 1}),
        ("50% or more", chances >= 0.5, {"color": chart.INK, "width": 1.2}),
    ):
        cases = np.flatnonzero(rows & (parents >= 0))
        x, y = (chart.segments(values[parents[cases]].tolist(), values[cases].tolist()) for values in (times, heights))
        traces.append({"type": "scatter", "mode": "lines", "name": name, "x": x, "y": y, "line": line})
    return [trace | {"hoverinfo": "skip"} for trace in traces]


def _cases(
    result: Result, nodes: np.ndarray, parents: np.ndarray, chances: np.ndarray, steps: np.ndarray, heights: np.ndarray
) -> list[Spec]:
    names, spans, size = node_names(result, nodes), result.spans, 9 if len(nodes) <= NAMED_CASES else 6
    causes, seen = {SOURCE_CAUSE: "a source", BACKGROUND_CAUSE: "infected by no known contact"}, steps <= spans.observed
    hovers = [
        f"{name}<br>{causes.get(parent) or f'infected by {names[parent]}'} ({chance:.0%})<br>{spans.at(step)}"
        for name, parent, chance, step in zip(names, parents.tolist(), chances.tolist(), steps.tolist(), strict=True)
    ]
    kinds = [
        ("Case", seen & (parents >= 0), {"color": chart.ORANGE, "size": size}),
        ("Source", parents == SOURCE_CAUSE, {"color": chart.INK, "size": 10, "symbol": "diamond"}),
        (
            "No known contact",
            seen & (parents == BACKGROUND_CAUSE),
            {"color": chart.BLUE, "size": 8, "symbol": "square"},
        ),
        ("Forecast case", ~seen, {"color": chart.ORANGE, "size": size, "symbol": "circle-open"}),
    ]
    return [
        {
            "type": "scatter",
            "mode": "markers",
            "name": name,
            "x": chart.time_values(result, steps[chosen]),
            "y": heights[chosen].tolist(),
            "marker": marker,
            "cliponaxis": False,
            "hovertext": [hovers[row] for row in np.flatnonzero(chosen)],
            "hovertemplate": "%{hovertext}<extra></extra>",
            **chart.of_nodes(nodes[chosen]),
        }
        for name, chosen, marker in kinds
        if chosen.any()
    ]
