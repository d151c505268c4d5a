"""How long cases incubate and stay infectious."""

import numpy as np

from hermes_pl.io.times.durations import get_step_length
from hermes_pl.report import chart
from hermes_pl.report.chart import Chart
from hermes_pl.results.periods import compute_period_pmf
from hermes_pl.results.result import Result

SHOWN = 0.99  # of each distribution


def durations(result: Result) -> Chart:
    title, problem, clock = "Durations", result.reading.problem, result.reading.clock
    disease, lengths = problem.disease, []
    if disease.latent:
        lengths.append(("Incubation, as given", chart.AMBER, np.pad(disease.latent, (disease.presymptomatic, 0))))
    if problem.recovers:
        origin = "as given" if "recovery_rate" in problem.given else "estimated"
        chances = compute_period_pmf(problem, result.data, result.posterior.draws.parameters)
        lengths.append((f"Infectious period, {origin}", chart.ORANGE, chances))
    if not lengths:
        return Chart(title, "", chart.empty("Cases are infectious at once, and never recover."))
    data = []
    for name, colour, chances in lengths:
        shown = chances[: np.searchsorted(np.cumsum(chances), SHOWN) + 1]
        x, marker = np.arange(len(shown)) * get_step_length(clock.step), {"color": chart.translucent(colour, 0.7)}
        bars = {"type": "bar", "name": name, "x": x.tolist(), "y": shown.round(4).tolist(), "marker": marker}
        data.append(bars | {"hovertemplate": "%{y:.1%} last %{x}<extra></extra>"})
    across = chart.axis("Days" if clock.dated else "Length, in the unit of the times")
    layout = chart.layout(300, barmode="overlay", showlegend=True, xaxis=across, yaxis=chart.axis(tickformat=".1~%"))
    caption = "The share of cases with each length. A period of 0 infects nobody."
    return Chart(title, caption, {"data": data, "layout": layout})
