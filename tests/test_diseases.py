"""Onsets, durations, layers, groups, open populations and changing rates, as users give and read them."""

import json
import shlex

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import hermes_pl
from hermes_pl import InputError, Reconstruction, reconstruct, simulate
from hermes_pl.backends.compiler.rng import generate_keys
from hermes_pl.benchmark.diseases.line_lists import TOWN, towns
from hermes_pl.commands import main
from hermes_pl.io import read
from hermes_pl.io.times.durations import in_steps
from hermes_pl.mcmc.chains.target import Target
from hermes_pl.options import InputOptions
from hermes_pl.proposal.autoregressive import Proposal
from hermes_pl.proposal.checkpoint import load_network
from hermes_pl.validation import duration

SHORT = {"chains": 16, "steps": 240}
PATH = pd.DataFrame({"source": range(5), "target": range(1, 6)})
ONSETS = pd.DataFrame({"node": range(6), "onset": ["10", "15", "21", "never", "never", "never"]})


def of_town(case, people=None, **keywords):
    options = {"groups": list(case.groups), "incubation": TOWN["incubation"], "observed_until": case.end}
    return reconstruct(None, case.line_list if people is None else people, **options | SHORT | keywords)


def covers(entry, value, slack=1.15):
    return entry["low"] / slack <= value <= entry["high"] * slack


def problem_of(graph, observations, **keywords):
    return read(graph, observations, InputOptions(**keywords)).problem


@pytest.fixture(scope="module")
def town():
    return next(towns(1, least=300))


@pytest.fixture(scope="module")
def found(town):
    return of_town(town, end=town.end + 10)


def test_a_town_is_recovered_from_its_onsets(town, found):
    summary, truth = found.summary, town.truth.set_index("node")
    assert found.states == ("S", "E", "I", "R") and summary["settings"]["model"] == "seir"
    assert all(covers(summary["layers"][name], rate) for name, rate in TOWN["infection_rate"].items())
    assert covers(summary["infectious_period"], 4) and summary["infectious_period"]["shape"]["low"] > 1
    assert summary["diagnostics"]["model_fits"] and not summary["diagnostics"]["warnings"]
    cases = truth.dropna(subset="onset")
    nodes = found.nodes.loc[cases.index]
    assert (nodes.onset_time == cases.onset).all() and (nodes.onset_low == nodes.onset_high).all()
    assert 0.88 < cases.infected.between(nodes.infection_low, nodes.infection_high).mean() < 0.99
    linked = cases.dropna(subset="infector")
    assert covers(summary["serial_interval"], (linked.onset - truth.onset[linked.infector].to_numpy()).mean(), 1.03)
    at_home = town.groups.household[linked.index].to_numpy() == town.groups.household[linked.infector].to_numpy()
    assert summary["layers"]["household"]["share"] == pytest.approx(at_home.mean(), abs=0.05)
    assert hermes_pl.evaluate(found, town, nodes=cases.index)["infector_accuracy"] > 0.6


def test_the_outputs_agree_with_each_other(town, found):
    curves, nodes, links = found.curves, found.nodes, found.transmissions
    counts = curves[["susceptible", "exposed", "infected", "recovered"]]
    np.testing.assert_allclose(counts, found.probabilities.sum(axis=0), atol=0.3)
    np.testing.assert_allclose(
        links.groupby("infectee").probability.sum().reindex(nodes.index, fill_value=0),
        nodes.infected_probability,
        atol=1e-4,
    )
    by_contact = (nodes.infected_probability - nodes.source_probability - nodes.background_probability).sum()
    assert found.onward_infections.sum() == pytest.approx(by_contact, rel=1e-3)
    assert (links.layer.notna() == (links.cause == "contact")).all()
    for layer, rows in links.groupby("layer"):
        groups = town.groups[layer]
        assert (groups[rows.infector].to_numpy() == groups[rows.infectee].to_numpy()).all()
    forest, history = links[links.in_history & (links.cause == "contact")], found.history
    before = (history.loc[forest.infectee] == "S").sum(axis=1).to_numpy() - 1
    assert (history.to_numpy()[forest.infector.to_numpy(int), before] == "I").all()
    assert links.in_history.sum() == (history.iloc[:, -1] != "S").sum()
    assert curves.forecast.tolist() == (curves.index > town.end).tolist()
    assert set(found.draws(2)) == {"infection_time", "onset_time", "recovery_time"}


def test_a_node_with_no_onset_may_be_incubating(town, found):
    truth, now = town.truth, found.curves.loc[town.end]
    incubating = (truth.infected.notna() & truth.onset.isna()).sum()
    assert incubating > 20 and covers({"low": now.exposed_low, "high": now.exposed_high}, incubating)


def test_a_forecast_carries_the_trends_uncertainty(town, found):
    width = np.log(found.curves.transmission_high / found.curves.transmission_low)
    assert width.iloc[-1] > 1.2 * width.loc[town.end]


def test_the_reproduction_number_allows_for_infections_not_yet_seen():
    options = {"nodes": 20_000, "group_sizes": {"town": 20_000}, "infection_rate": 0.4 / 20_000, "sources": 40}
    case = simulate(end=24, incubation="gamma:4,1", infectious_period=4, **options)
    keywords = case.keywords | {"observed_until": 24, "start": 0, "background_rate": 0, "chains": 16, "steps": 400}
    result = reconstruct(None, case.line_list, **keywords)
    assert result.curves.reproduction_number.iloc[[0, 8, 16, 22]].between(1.2, 2.1).all()  # the truth is 1.6


def test_a_result_loads_whole_and_draws_its_figures(found, tmp_path):
    loaded = Reconstruction.load(found.save(tmp_path))
    for name in ("nodes", "history", "transmissions", "curves"):
        pd.testing.assert_frame_equal(getattr(loaded, name), getattr(found, name))
    assert loaded.summary == json.loads(json.dumps(found.summary)) and str(loaded) == str(found)
    assert {"Exposed", "Onsets"} <= {trace.name for trace in loaded.figure("curve").data}
    drawn = np.array({t.name: t.y for t in loaded.figure("reproduction").data}["Reproduction number"], float)
    assert np.nanmax(drawn) == pytest.approx(found.curves.reproduction_number.max(), rel=0.01)
    assert "rate, household" in str(found) and "Rate, household" in (tmp_path / "report.html").read_text("utf-8")
    forest = loaded.to_networkx("forest")
    assert {layer for *_, layer in forest.edges(data="layer")} == {"household", "class"}
    assert forest.size() == (found.transmissions.in_history & (found.transmissions.cause == "contact")).sum()
    loaded.to_graphml(tmp_path / "links.graphml")


def test_a_closure_and_the_superspreaders_are_found():
    case = next(towns(1, least=250, rate_ratios={45: 0.3}, dispersion=0.3, sources=12))
    result = of_town(case, changes=[45], trend=False)
    assert 0.1 < result.summary["changes"]["45"]["mean"] < 0.6 and result.summary["changes"]["45"]["high"] < 0.7
    levels = result.curves.transmission
    assert levels.loc[44] == 1 and levels.loc[45] == pytest.approx(result.summary["changes"]["45"]["mean"], rel=0.1)
    assert result.summary["dispersion"]["high"] < 1.5
    assert result.nodes.infectivity[case.truth.infector.value_counts().index[:5]].min() > 2


def test_the_model_grows_with_the_evidence(case, town):
    def switched_on(graph, seen, **keywords):
        settings = reconstruct(graph, seen, chains=1, steps=2, **keywords).summary["settings"]
        return {name for name in ("period_shape", "trend", "superspreading") if settings[name]}

    twice, groups = (case.edges, case.snapshots), {"groups": list(town.groups), "incubation": 6, "observed_until": 80}
    assert switched_on(*twice) == {"period_shape"}
    assert switched_on(*twice, infectious_period="geometric") == switched_on(*twice, recovery_rate=0.1) == set()
    assert switched_on(*twice, method="paper", sources=10) == set()
    assert switched_on(case.edges, case.snapshots.query("time == 8"), sources=10) == set()
    assert switched_on(None, town.line_list, **groups) == {"period_shape", "trend", "superspreading"}
    assert switched_on(None, town.line_list, **groups, infection_rate=0.05, infectious_period=4) == set()
    assert switched_on(PATH, ONSETS, incubation=4, trend=True) == {"period_shape", "trend"}


@pytest.mark.parametrize(
    ("told", "cause"),
    [({"incubation": 0}, "missing `incubation`"), ({"infectious_period": "gamma:14,2"}, "`infectious_period`")],
)
def test_a_wrong_disease_is_caught_and_named(town, told, cause):
    diagnostics = of_town(town, **told).summary["diagnostics"]
    assert diagnostics["model_fits"] is False and cause in diagnostics["verdict"]


def test_a_rate_that_changes_unannounced_is_caught():
    case = next(towns(1, least=250, rate_ratios={35: 0.1}, sources=20))
    assert "a change in the rate" in of_town(case, trend=False).summary["diagnostics"]["verdict"]


def test_a_list_of_cases_is_never_blamed_on_the_graph(town):
    cases = town.line_list.query("onset != 'never'").assign(household=lambda table: table.node)
    for population in ("open", "closed"):
        diagnostics = of_town(town, cases, groups=["household"], population=population).summary["diagnostics"]
        said = " ".join([diagnostics["verdict"], *diagnostics["warnings"].values()])
        assert (
            "not listed" in said
            and "graph" not in said
            and ("only_cases" in diagnostics["warnings"]) == (population == "closed")
        )


def test_an_open_population_gives_cases_for_each_case_and_forecasts_more():
    options = {"nodes": 200_000, "group_sizes": {"town": 200_000}, "infection_rate": 0.4 / 200_000, "sources": 40}
    case = simulate(end=36, incubation="gamma:4,1", infectious_period=4, **options)
    cases = case.truth.query("onset <= 28")[["node", "onset"]]
    keywords = {"incubation": "gamma:4,1", "infectious_period": 4, "start": 0, "end": 36, "observed_until": 28}
    result = reconstruct(None, cases, population="open", **keywords | SHORT)
    summary, curves = result.summary, result.curves
    assert summary["infection_rate"] is None and covers(summary["layers"]["everyone"], 1.6)
    assert summary["diagnostics"]["model_fits"] and curves.reproduction_number.loc[15:24].between(1.1, 2.2).all()
    for time in (27, 34):  # too recent to have onsets, and in the forecast
        band = {"low": curves.new_infections_low[time], "high": curves.new_infections_high[time]}
        assert band["low"] > 0 and covers(band, (case.truth.infected == time).sum())


@pytest.mark.parametrize("dated", [False, True])
def test_an_unknown_start_is_placed_early_enough(dated):
    onsets = ONSETS.assign(onset=["2024-03-10", "2024-03-15", "2024-03-21", *["never"] * 3]) if dated else ONSETS
    result = reconstruct(PATH, onsets, incubation="gamma:14,2", **SHORT)
    began, days = result.summary["began"], (lambda time: pd.Timestamp(time).day_of_year - 60) if dated else int
    assert result.summary["sources"]["mean"] == 0 and days(result.times[0]) < days(began["low"]) - 2
    assert days(began["low"]) <= -4 <= days(began["high"]) < 10


@pytest.mark.parametrize(
    ("given", "step", "mean", "deviation"),
    [
        ("gamma:6,2", 1, 6, 2),
        (" LogNormal: 6, 3", 0.25, 24, 12),
        ("gamma:6,2", pd.Timedelta("12h"), 12, 4),
        (7, 2, 4, 0),
    ],
)
def test_durations_are_rounded_to_steps(given, step, mean, deviation):
    chances = in_steps(duration(given), step, "incubation")
    found = stats.rv_discrete(values=(np.arange(len(chances)), chances))
    assert (found.mean(), found.std()) == pytest.approx((mean, deviation), abs=0.03)


def test_onsets_may_be_dated_bounded_missing_or_not_yet_seen():
    people = pd.DataFrame(
        [(0, 8, None, None), (1, None, 9, 12), (2, None, None, None), (3, "never", None, None)],
        columns=["node", "onset", "onset_min", "onset_max"],
    )
    keywords = {"incubation": [0, 0, 0.5, 0.5], "presymptomatic": 2, "blank": "undated", "start": 0, "end": 20}
    result = reconstruct(PATH[:3], people, observed_until=15, **keywords | SHORT)
    earliest, latest = (side.infectious_from.tolist() for side in result.reading.problem.evidence.bounds)
    assert (earliest, latest) == ([6, 7, 0, 14], [6, 10, 13, 21])
    assert result.nodes.onset_time[0] == 8 and result.probabilities[0, 6, 2:].sum() == 1
    assert result.nodes.infection_low[0] >= 5 and result.curves.forecast.idxmax() == 16


def test_an_incubation_of_0_takes_onsets_as_infections():
    as_onsets = problem_of(PATH, ONSETS, incubation=0, sources=1)
    assert (
        as_onsets.fingerprint == problem_of(PATH, ONSETS.rename(columns={"onset": "infected"}), sources=1).fingerprint
    )


def test_the_independent_cascade_is_a_period_of_one_step():
    case = simulate(family="random", nodes=1500, infectious_period=1, infection_rate=0.2, sources=30, end=6)
    assert (case.history.recovery - case.history.infection)[case.history.infection < 6].tolist().count(1) > 300
    summary = reconstruct(case.edges, case.snapshots, background_rate=0, **case.keywords | SHORT).summary
    assert covers(summary["infection_rate"], 0.2, 1.05) and summary["recovery_rate"] is None
    assert summary["infectious_period"]["mean"] == 1


def test_the_strict_model_refuses_what_the_durations_cannot_explain():
    with pytest.raises(InputError, match="No contact can explain the infection of '2'"):
        people = ONSETS.assign(onset=["0", "3", "21", *["never"] * 3])
        reconstruct(PATH, people, incubation=2, infectious_period=2, sources=1, background_rate=0, **SHORT)


def test_layers_come_from_an_edge_column_and_a_pair_counts_in_each():
    edges = pd.DataFrame({"source": [0, 0, 0], "target": [1, 1, 2], "layer": ["Home", "work", "home "]})
    people = pd.DataFrame({"node": [0, 1, 2], "time": 0, "state": list("ISS"), "club": ["x", "x", None]})
    rates = {"home": 0.2, "WORK": 0.5, "club": 0.1}
    result = reconstruct(edges, people, groups=["club"], infection_rate=rates, background_rate=0, end=1, **SHORT)
    assert list(result.summary["layers"]) == ["home", "work", "club"]
    np.testing.assert_allclose(result.nodes.infected_probability, [1, 1 - 0.8 * 0.5 * 0.9, 0.2], atol=1e-4)
    parameters = -np.log1p(-np.array([0.2, 0.5, 0.1]))
    found = result.transmissions.query("infectee == 1").set_index("layer").probability[["home", "work", "club"]]
    np.testing.assert_allclose(found, 0.64 * parameters / parameters.sum(), atol=1e-3)


def test_a_group_costs_its_size(tmp_path):
    case = simulate(nodes=5000, group_sizes={"town": 5000}, model="si", infection_rate=1e-4, sources=50)
    result = reconstruct(None, case.snapshots, chains=16, steps=40, **case.keywords)
    assert len(result.data.incoming.neighbor) == 0 and covers(result.summary["infection_rate"], 1e-4, 1.1)
    assert result.summary["input"]["group_pairs"] == 5000 * 4999 // 2 and len(result.transmissions) < 10 * 5000
    assert sum(path.stat().st_size for path in result.save(tmp_path).iterdir()) < 10e6


def test_the_papers_method_takes_a_large_group_as_its_pairs():
    case = simulate(nodes=40, group_sizes={"town": 40}, infection_rate=0.01, sources=4)
    result = reconstruct(None, case.snapshots, method="paper", steps=4, **case.keywords)
    assert len(result.reading.problem.contacts.source) == 40 * 39


@pytest.mark.parametrize(
    ("seen", "keywords", "words"),
    [
        (ONSETS, {}, "Give `incubation`"),
        ({2: {0: "E", 1: "S"}}, {"sources": 1}, "state E needs an `incubation`"),
        (ONSETS, {"incubation": "gamma:6"}, "`incubation` must be a number"),
        (ONSETS, {"incubation": [0.5, 0.2]}, "`incubation` must be a number"),
        (ONSETS, {"incubation": "gamma:6000,2"}, "over 1,000 steps"),
        (ONSETS, {"incubation": 3, "presymptomatic": 5}, "no `incubation` is that long"),
        (ONSETS, {"incubation": 3, "infectious_period": 0.2}, "nobody would transmit"),
        (ONSETS, {"incubation": 3, "recovery_rate": 1}, "infectious_period=1"),
        (ONSETS, {"incubation": 3, "recovery_rate": 0.2, "infectious_period": 2}, "Drop one"),
        (ONSETS, {"incubation": 3, "changes": [40]}, "a rate on each side"),
        (ONSETS, {"incubation": 3, "infection_rate": {"home": 0.1}}, r"the layers are \['contacts'\]"),
        (ONSETS, {"incubation": 3, "method": "paper"}, "paper's model cannot have `incubation`"),
        (ONSETS, {"incubation": 3, "population": "open", "infection_rate": 0.1}, "Leave out `infection_rate`"),
        (ONSETS[:3], {"incubation": 3, "population": "open", "end": 30}, "Give `observed_until`"),
        (ONSETS.assign(onset=range(10, 16)), {"incubation": 3}, "Give `population`"),
        (ONSETS.assign(infected=[2, *[None] * 5]), {"incubation": 3}, "node '0' is infected at 2 and ill from 10"),
    ],
)
def test_what_cannot_be_taken_at_face_value_is_refused(seen, keywords, words):
    with pytest.raises(InputError, match=words):
        reconstruct(PATH, seen, **keywords)


def test_the_commands_take_the_same(tmp_path, capsys):
    disease = ["--incubation", "gamma:4,1", "--infectious-period", "[0,0.5,0.5]", "--presymptomatic", "1"]
    layers = ["--group-sizes", "{home: 4, class: 20}", "--infection-rate", "{home: 0.2, class: 0.04}"]
    assert main(["simulate", "--nodes", "200", "--end", "20", *disease, *layers, "--out", str(tmp_path / "a b")]) == 0
    command = shlex.split(capsys.readouterr().out.splitlines()[-1])[1:]
    assert (
        main([*command, "--steps", "40", "--changes", "10", "--trend", "false", "--infection-rate", "{home: 0.2}"]) == 0
    )
    summary = Reconstruction.load(tmp_path / "a b" / "run").summary
    assert summary["layers"]["home"]["mean"] == 0.2 and list(summary["changes"]) == ["10"]
    assert summary["infectious_period"]["mean"] == 1.5 and not summary["settings"]["trend"]


@pytest.fixture(scope="module")
def villages():
    keywords = TOWN | {"nodes": 100, "end": 30, "sources": 4}
    first = simulate(**keywords)
    rows = (simulate(seed=seed, **keywords).line_list.assign(outbreak=seed) for seed in range(4))
    return first, pd.concat(rows), {"groups": list(first.groups), "incubation": "gamma:6,2", "observed_until": 30}


def test_many_outbreaks_share_each_layers_rate(villages):
    _, result = next(hermes_pl.reconstruct_many(None, villages[1], **villages[2] | SHORT))
    assert {"infection_rate in household", "infection_rate in class"} < set(result.summary["settings"]["shared_rates"])


@pytest.mark.parametrize("kind", ["closed", "open", "recorded"])
def test_training_simulates_the_general_model(villages, kind, tmp_path):
    first, many, keywords = villages
    keywords = keywords | {"start": 0, "sources": 4} | ({"population": "open"} if kind == "open" else {})
    histories = many.query("onset != 'never'")[["outbreak", "node", "onset"]] if kind == "recorded" else None
    data = hermes_pl.OutbreakDataModule(None, first.line_list, histories=histories, batch_size=2, **keywords)
    for example in data.batches(0)[0].examples:
        assert example.history.is_latent and len(example.data.transmission.rate_rows) == 2
        assert example.data.bounds.contains(example.history).all() and not example.data.bounds.widths()[2].any()
    best = hermes_pl.train(None, first.line_list, histories=histories, out=tmp_path, steps=2, batch_size=2, **keywords)
    assert reconstruct(None, first.line_list, checkpoint=best, steps=8, **keywords).states[1] == "E"


def test_the_pretrained_proposal_knows_of_durations(town):
    def error(checkpoint):
        keywords = {"groups": list(town.groups), "incubation": TOWN["incubation"], "observed_until": town.end}
        target = Target.from_problem(
            problem_of(None, town.line_list, **keywords, start=0, sources=2).resolve_model_defaults()
        )
        network, cases = load_network(checkpoint), town.history.infectious_from <= town.end
        coefficients = network and network.coefficients(target.data, target.conditioning_parameters)
        drawn = Proposal(target.data, target.mask, coefficients).sample_histories(generate_keys(16, 0))
        return np.abs(drawn.infection[:, :-1] - town.history.infection)[:, cases].mean()

    assert error(None) < 2.6 < 4 < error("none")


def test_groups_that_differ_only_in_case_are_pointed_out():
    people = ONSETS.assign(home=["North", "north", 1, 1, None, 2])
    assert any(
        "different groups" in note for note in read(None, people, InputOptions(groups="home", incubation=3)).notes
    )


def test_true_onsets_are_scored_as_infections_only_without_an_incubation_period():
    assert hermes_pl.evaluate(reconstruct(PATH, ONSETS, incubation=0, sources=0, steps=4), ONSETS)["nrmse"] == 0
    with pytest.raises(InputError, match="needs node, infected"):
        hermes_pl.evaluate(reconstruct(PATH, ONSETS, incubation=3, steps=4), ONSETS)
