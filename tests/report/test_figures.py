import base64
import gzip
import html
import json
import re
import subprocess
import sys
from collections import Counter

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from reported import NAMES, on_a_path, reconstruct
from scipy.spatial.distance import pdist, squareform

import hermes_pl
from hermes_pl.report import FIGURES, figure, page
from hermes_pl.report.names import distinct
from hermes_pl.report.placement import positions
from hermes_pl.report.subgraph import thinned
from hermes_pl.results.headlines import build_headlines, format_number


def figures_in(text):
    packed = re.search(r'<script id="figures"[^>]*>([^<]*)', text)[1]
    return json.loads(gzip.decompress(base64.b64decode(packed)), parse_constant=pytest.fail)


def named(drawn, name):
    """The last trace of a name, since a curve follows its band."""
    return [trace for trace in drawn.data if trace.name == name][-1]


def test_the_page_opens_with_the_verdict_and_what_was_read():
    result = on_a_path({4: "IIISS"})
    text, diagnostics = html.unescape(page(result)), result.summary["diagnostics"]
    sentences = [diagnostics["verdict"], diagnostics["warnings"]["single_snapshot"], *result.reading.notes]
    text = re.sub("</?code>", "`", text)
    places = [text.index(sentence) for sentence in [*sentences, "Epidemic curve"]]
    assert places == sorted(places)
    assert "Recovery rate" not in text
    assert "Licensed under the MIT license" in text


def test_the_curve_shows_the_band_and_the_snapshots(lattice):
    case, result = lattice
    drawn, counts = figure(result, "curve"), pd.crosstab(case.snapshots["time"], case.snapshots["state"])
    for state in ("Susceptible", "Infected", "Recovered"):
        marks = named(drawn, f"{state}, observed")
        assert dict(zip(marks.x, marks.y, strict=True)) == counts[state[0]].to_dict()
    band, mean = (trace for trace in drawn.data if trace.name == "Infected")
    assert np.allclose(mean.y, result.curves["infected"], atol=0.01)
    assert list(band.y) == [*result.curves["infected_high"], *result.curves["infected_low"][::-1]]
    assert not drawn.layout.shapes


def test_partial_evidence_is_drawn_as_bounds_and_tests_apart():
    seen = {3: {0: "R", 1: "I", 2: "I", 3: "ever", 7: "S"}, 4: {4: "positive", 5: "negative", 6: "negative"}}
    result = reconstruct(nx.path_graph(9), seen, sources=1, end=6, sensitivity=0.8, specificity=0.95)
    drawn = figure(result, "curve")
    assert not [trace for trace in drawn.data if trace.name.endswith("observed")]
    for state, count in {"Susceptible": 1, "Infected": 2, "Recovered": 1, "Ever infected": 4}.items():
        marks = named(drawn, f"{state}, at least")
        assert (marks.x[0], marks.y[0]) == (3, count)
    assert (named(drawn, "Positive tests").y[4], named(drawn, "Negative tests").y[4]) == (1, 2)
    (forecast,) = drawn.layout.shapes
    assert (forecast.label.text, forecast.x0, forecast.x1) == ("Forecast", 4, 6)


def test_the_graph_and_the_heat_map_hold_each_nodes_probabilities(lattice):
    case, result = lattice
    graph, (cells, *_) = figure(result, "graph"), figure(result, "heatmap").data
    rows = result.labels.get_indexer([int(name) for name in graph.data[1].hovertext])
    assert len(rows) == 100
    assert len(graph.data[0].x) == 3 * len(case.edges)
    shown = np.stack([frame.data[0].customdata for frame in graph.frames], axis=1)
    assert np.allclose(shown, 100 * result.probabilities[rows], atol=0.51)
    rows = result.labels.get_indexer([int(names[0]) for names in cells.text])
    assert np.allclose(cells.customdata, 100 * result.probabilities[rows], atol=0.51)
    assert result.nodes["infection_time"].iloc[rows].is_monotonic_increasing
    last = result.probabilities[rows, -1].argmax(axis=1)
    assert {(state, cells.colorscale[z[-1]][1]) for state, z in zip(last, cells.z, strict=True)} == {
        (1, "#d55e00"),
        (2, "#0072b2"),
    }


def test_the_forest_draws_the_links_of_the_history(lattice):
    result = lattice[1]
    pale, dark, *markers = figure(result, "forest").data
    at = {
        (x, y): int(text.split("<br>")[0])
        for trace in markers
        for x, y, text in zip(trace.x, trace.y, trace.hovertext, strict=True)
    }
    links = result.transmissions.query("in_history and cause == 'contact'")
    for trace, rows in ((pale, links.query("probability < 0.5")), (dark, links.query("probability >= 0.5"))):
        ends = list(zip(trace.x, trace.y, strict=True))
        drawn = {(at[start], at[end]) for start, end in zip(ends[::3], ends[1::3], strict=True)}
        assert drawn == set(zip(rows["infector"], rows["infectee"], strict=True))
    assert all(result.history.loc[node].ne("S").idxmax() == time for (time, _), node in at.items())


def test_sources_rates_and_traces_follow_the_result(lattice):
    result = lattice[1]
    bars, top = figure(result, "sources"), result.source_candidates["source_probability"].head(15)
    assert list(bars.layout.yaxis.ticktext) == [str(label) for label in top.index]
    assert np.allclose(bars.data[0].x, top, atol=1e-4)
    histogram = named(figure(result, "rates"), "infection_rate")
    assert np.dot(histogram.x, histogram.y) == pytest.approx(result.summary["infection_rate"]["mean"], rel=0.02)
    assert np.allclose(figure(result, "traces").data[1].y, result.traces["infection_rate"][1])


def test_dates_stay_dates(hostile):
    days = [f"2024-03-0{day}" for day in range(1, 9)]
    assert list(named(figure(hostile, "curve"), "Infected").x) == days
    assert [step.label[:10] for step in figure(hostile, "graph").layout.sliders[0].steps] == days
    assert figure(hostile, "forest").layout.xaxis.type == "date"


def test_a_step_is_a_span(weekly):
    cells, text = figure(weekly, "heatmap").data[0], page(weekly)
    assert (cells.x[0], cells.x[-1], len(cells.x)) == ("2024-03-01", "2024-04-05", len(cells.z[0]) + 1)
    assert cells.hovertext[0][1] == "2024-03-08 to 2024-03-14"
    assert "in the first step (2024-03-01 to 2024-03-07)" in text and "Ever infected by 2024-03-14" in text


def test_names_stay_apart_and_keep_their_spaces(weekly):
    for name in ("forest", "heatmap"):
        ticks = figure(weekly, name).layout.yaxis.ticktext
        assert len(set(ticks)) == 6 and NAMES[2] in ticks and any("Lindberg" in tick for tick in ticks)
    assert len(set(distinct(["a" * 30 + f"{k // 2}{'b' * 40}{k % 2}" + "c" * 30 for k in range(4)], 22))) == 4
    assert distinct(["a\x1b[0m\u202e"], 22) == [r"a\x1b[0m\u202e"]


def test_the_page_leads_with_what_suits_the_evidence(weekly, result):
    for each, first, words in (
        (weekly, "forest", "of the 6 cases, one infector is more likely than not"),
        (on_a_path({2: "SSIIISS"}), "sources", "The likeliest origin is"),
        (result, "curve", "New infections are highest"),
    ):
        assert next(iter(figures_in(text := page(each)))) == first and words in text


def test_the_words_are_plain(weekly):
    assert [*map(format_number, (6.75e-6, 0.09549, 12.0, 1234.5))] == ["0.00000675", "0.0955", "12", "1,234"]
    assert not re.search(r"`|\de-\d|whole history|fixed", re.sub(r"(?s)<(script|style).*?</\1>", "", page(weekly)))
    details = {
        each.title: each.detail for each in build_headlines(on_a_path({3: "RIIS"}, method="paper", recovery_rate=0.2))
    }
    assert (details["infection rate"], details["recovery rate"]) == ("estimated, with no interval", "given")


def test_the_terminal_keeps_a_forecast_apart(lattice, forecast):
    seen = (lattice[0].history.infection <= 8).sum()
    assert re.search(rf"infected by time 8 +{seen} .*\nforecast: infected by time 14", str(forecast))
    assert "ever infected" not in str(forecast) and forecast.summary["infected_when_observed"] == pytest.approx(seen)


def test_a_diseases_results_are_drawn():
    keywords = {"incubation": "gamma:4,1", "presymptomatic": 1, "groups": ["house", "class"], "population": "closed"}
    onsets = [6, 9, 10, 13, 14, 14, 17, 18, 21, 22, 22, 26]
    cases = pd.DataFrame({"node": range(12), "onset": onsets, "house": np.arange(12) // 3, "class": np.arange(12) % 2})
    result = reconstruct(None, cases, superspreading=True, **keywords)
    bars = named(figure(result, "curve"), "Onsets")
    assert {x: y for x, y in zip(bars.x, bars.y, strict=True) if y} == Counter(onsets)
    shares = [entry["share"] for entry in result.summary["layers"].values()]
    assert figure(result, "layers").data[0].x[:2] == pytest.approx(shares, abs=1e-4)
    incubation, period = figure(result, "durations").data
    assert np.dot(incubation.x, incubation.y) == pytest.approx(4, rel=0.05)
    assert np.dot(period.x, period.y) == pytest.approx(result.summary["infectious_period"]["mean"], rel=0.15)
    assert figure(result, "spreaders").data[0].x[0] == pytest.approx(result.onward_infections.max(), abs=1e-3)
    line = named(figure(result, "reproduction"), "Reproduction number")
    assert line.y == pytest.approx(result.curves["reproduction_number"][list(line.x)].tolist(), abs=0.01)


def test_an_unknown_figure_is_refused_with_the_names(lattice):
    with pytest.raises(hermes_pl.InputError, match=r"'pie'.*curve, graph, heatmap, forest, sources, spreaders"):
        lattice[1].figure("pie")


AWKWARD = {
    "nobody infected": lambda: on_a_path({3: "SSSS"}),
    "everybody infected": lambda: on_a_path({0: "IIII", 3: "IIII"}),
    "one node": lambda: on_a_path({1: "I"}),
    "no edges": lambda: reconstruct(nx.empty_graph(3), {2: {0: "I", 1: "S", 2: "R"}}, sources=1),
    "one step": lambda: on_a_path({3: "RIIS"}, steps=1, chains=1),
    "one chain": lambda: on_a_path({3: "RIIS"}, chains=1),
    "paper": lambda: on_a_path({3: "RIIS"}, method="paper"),
    "immune": lambda: on_a_path({0: "RISS", 3: "RRIS"}),
    "only a forecast": lambda: on_a_path({0: "ISSS"}, end=3, infection_rate=0.5, background_rate=0),
    "fractional times": lambda: on_a_path({0.3: "IISS"}, step=0.1),
    "time zone": lambda: on_a_path({"2024-03-02T00:00+01:00": "IISS"}, start="2024-03-01T00:00+01:00", step="6h"),
    "tuples": lambda: reconstruct(nx.grid_2d_graph(2, 2), {2: {(0, 0): "I", (1, 1): "S"}}, sources=1),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_results_give_the_same_page_when_saved_and_loaded(name, tmp_path):
    result = AWKWARD[name]()
    text = (result.save(tmp_path) / "report.html").read_text(encoding="utf-8")
    assert text == page(hermes_pl.Reconstruction.load(tmp_path))
    assert figures_in(text)["graph"]["data"][1]["hovertext"] == [str(label) for label in result.labels]
    drawn = [figure(result, each) for each in FIGURES]
    assert all((f"<h2>{each.layout.title.text}" in text) == bool(each.data) for each in drawn)


@pytest.mark.parametrize(("nodes", "end"), [(1500, 1000), (4000, 6)])
def test_a_large_result_shows_a_stated_part_within_five_megabytes(nodes, end):
    rates = dict.fromkeys(("infection_rate", "recovery_rate"), 1 / end)
    case = hermes_pl.simulate(family="random", nodes=nodes, degree=12, end=end, **rates)
    letters = np.random.default_rng(0).integers(0x4E00, 0x9FFF, (nodes, 300), np.uint32)  # these hardly compress
    labels = letters.view("U300").ravel()
    edges = pd.DataFrame({name: labels[column] for name, column in case.edges.items()})
    snapshots = case.snapshots.assign(node=labels[case.snapshots["node"]])
    text = page(reconstruct(edges, snapshots, **case.keywords, steps=2, chains=1))
    assert len(text.encode()) < 5_000_000
    graph = figures_in(text)["graph"]
    assert f"Showing 200 of {nodes:,} nodes" in text
    assert re.search(r"Showing 400 of [\d,]+ cases", text)
    if end == 1000:
        assert "Showing 61 of 1,001 times" in text and len(graph["frames"]) == 61
        assert "a sample of 6,000 of the" in text and len(graph["data"][0]["x"]) == 3 * 6000
    else:
        assert re.search(r"Listing [\d,]+ of 4,000 nodes[^<]*nodes.csv", text)
        assert "Showing 800 of 4,000 nodes" in text and len(graph["data"][1]["x"]) == 800


def test_the_layout_follows_path_lengths_and_keeps_components_apart():
    grid = nx.convert_node_labels_to_integers(nx.grid_2d_graph(12, 9))
    graph = nx.disjoint_union_all([grid, nx.star_graph(8), nx.path_graph(2), nx.empty_graph(5)])
    points = positions(len(graph), np.array(graph.edges).T)
    assert np.corrcoef(pdist(points[: len(grid)]), squareform(nx.floyd_warshall_numpy(grid)))[0, 1] > 0.95
    assert pdist(points).min() > 0.3


def test_thinning_leaves_every_node_an_edge():
    graph = nx.complete_graph(60)
    graph.add_edges_from((node, node + 60) for node in range(60))
    kept = thinned(np.array(graph.edges).T, 200)
    assert kept.shape == (2, 200) and len(np.unique(kept)) == 120


def test_the_page_does_not_load_plotlys_classes(lattice, tmp_path):
    lattice[1].save(tmp_path, report=False)
    script = (
        "import sys, hermes_pl.report as report, hermes_pl; report.page(hermes_pl.Reconstruction.load(sys.argv[1]));"
        "assert 'plotly.basedatatypes' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
