"""Tests of each reported quantity against a simulation's truth, in closed and open populations."""

from dataclasses import replace

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from branching import BRANCHING_KEYWORDS, build_line_list, simulate_branching

import hermes_pl
from hermes_pl.results.headlines import build_headlines

SHORT_RUN = {"chains": 16, "steps": 300}
TOWN_KEYWORDS = {
    "group_sizes": {"household": 4, "class": 25},
    "infection_rate": {"household": 0.1, "class": 0.012},
    "incubation": "gamma:5,2",
    "infectious_period": "gamma:4,1.5",
}
DISCRETIZATION_ERROR = 0.7  # In days. Daily steps add up to half a day to a continuous serial interval.
OBSERVED_UNTIL = 30
FORECAST_END = 40


def count_offspring(truth):
    return truth.infector.value_counts().reindex(truth.node, fill_value=0).to_numpy(float)


@pytest.mark.parametrize("model", ["sir", "si"])
def test_closed_reproduction_number_accounts_for_depletion_after_the_end(model):
    case = hermes_pl.simulate(family="random", nodes=5000, model=model, sources=150, end=90)
    history = case.history.map(lambda times: np.minimum(times, 8))
    observed = replace(case, history=history, end=7, times=[3, 7])
    curves = hermes_pl.reconstruct(observed.edges, observed.snapshots, **observed.keywords, **SHORT_RUN).curves
    expected = pd.Series(count_offspring(case.truth)).groupby(case.history.infection).mean().loc[:7]
    assert expected[1] > 2 * expected[7]
    np.testing.assert_allclose(curves.reproduction_number, expected, rtol=0.15)


def test_closed_reproduction_number_of_a_pair_is_the_transmission_probability():
    """The credible interval excludes the sampling variance of whether the one contact was infected."""
    pairs = nx.Graph((2 * index, 2 * index + 1) for index in range(2000))
    states = {0: {node: "S" if node % 2 else "I" for node in pairs}}
    keywords = {"infection_rate": 0.2, "background_rate": 0, "infectious_period": 3, "end": 1, "steps": 8}
    first_row = hermes_pl.reconstruct(pairs, states, **keywords).curves.iloc[0]
    assert first_row.reproduction_number == pytest.approx(1 - 0.8**3, abs=0.003)
    assert first_row.reproduction_number_high - first_row.reproduction_number_low < 0.02


def test_closed_reproduction_number_keeps_the_last_rate_after_the_end():
    """Each source is infectious for 2 steps at the first hazard, and for 8 at a quarter of it. Half are observed."""
    pair_count = 4000
    hazards = np.array([0.2, 0.2, 0.05, 0.05, 0.05])
    infected_counts = pair_count * -np.expm1(-np.cumsum(np.append(0, hazards)))
    states = {
        time: {node: "I" if node % 2 == 0 or node < 2 * count else "S" for node in range(2 * pair_count)}
        for time, count in enumerate(infected_counts)
    }
    pairs = nx.Graph((2 * index, 2 * index + 1) for index in range(pair_count))
    result = hermes_pl.reconstruct(pairs, states, background_rate=0, infectious_period=10, changes=[2], steps=64)
    assert result.curves.reproduction_number.iloc[0] == pytest.approx(-np.expm1(-2 * 0.2 - 8 * 0.05), abs=0.02)


@pytest.fixture(scope="module")
def town():
    return hermes_pl.simulate(nodes=4000, end=90, sources=60, **TOWN_KEYWORDS)


@pytest.fixture(scope="module")
def town_result(town):
    onsets = town.truth.onset.where(town.truth.onset <= OBSERVED_UNTIL)
    keywords = town.keywords | {"start": 0, "observed_until": OBSERVED_UNTIL, "end": FORECAST_END, "blank": "never"}
    return hermes_pl.reconstruct(None, town.line_list.assign(onset=onsets), **keywords, **SHORT_RUN)


@pytest.fixture(scope="module")
def town_transmissions(town):
    truth = town.truth
    return truth[truth.infector.notna() & (truth.infected <= FORECAST_END)]


def test_closed_reproduction_number_with_groups_matches_simulation(town, town_result):
    offspring = count_offspring(town.truth)
    # The last cohort has a wider tolerance, because it transmits after the last observation.
    for first, last, tolerance in ((1, 10, 0.1), (11, 20, 0.1), (21, 30, 0.3)):
        expected = offspring[(town.history.infection >= first) & (town.history.infection <= last)].mean()
        assert town_result.curves.reproduction_number.loc[first:last].mean() == pytest.approx(expected, rel=tolerance)


def test_closed_serial_interval_matches_simulation(town, town_result, town_transmissions):
    intervals = town_transmissions.onset - town.truth.onset[town_transmissions.infector].to_numpy()
    assert town_result.summary["serial_interval"]["mean"] == pytest.approx(intervals.mean(), rel=0.04)


def test_closed_onward_infections_are_calibrated(town, town_result, town_transmissions):
    actual = town_transmissions.infector.value_counts().reindex(town.truth.node, fill_value=0).to_numpy(float)
    has_onset = town.history.infectious_from <= OBSERVED_UNTIL - 10
    expected = town_result.onward_infections.to_numpy()
    for selected in (has_onset & (expected < 1.2), has_onset & (expected >= 1.2)):
        assert expected[selected].mean() == pytest.approx(actual[selected].mean(), abs=0.15)


def test_closed_forecast_totals_match_simulation(town, town_result):
    summary = town_result.summary
    infection = town.history.infection
    assert summary["infected_when_observed"] == pytest.approx((infection <= OBSERVED_UNTIL).sum(), rel=0.06)
    low, high = np.quantile(town_result.count_infected_in_draws(FORECAST_END), [0.01, 0.99])
    assert low < (infection <= FORECAST_END).sum() < high and low < summary["ever_infected"] < high < 2 * low


def compute_household_fraction(town, transmissions):
    household = town.groups.household.to_numpy()
    return (household[transmissions.node] == household[transmissions.infector.to_numpy(int)]).mean()


def test_closed_layer_fractions_match_simulation(town, town_result, town_transmissions):
    expected = compute_household_fraction(town, town_transmissions)
    assert town_result.summary["layers"]["household"]["share"] == pytest.approx(expected, abs=0.05)


@pytest.fixture(scope="module")
def growing_cases():
    return simulate_branching(lambda time: 1.4, end=61, source_count=25)


@pytest.fixture(scope="module")
def open_result(growing_cases):
    return hermes_pl.reconstruct(
        None, build_line_list(growing_cases, 51), observed_until=50, end=60, **BRANCHING_KEYWORDS, **SHORT_RUN
    )


def compute_serial_interval(cases):
    secondary_cases = cases[cases.infector >= 0]
    return (secondary_cases.onset - cases.onset[secondary_cases.infector].to_numpy()).mean()


@pytest.mark.parametrize(
    "background_rate",
    [
        1e-4,  # The simulation has no imports after its first days, which need a positive rate.
        pytest.param(
            None, marks=pytest.mark.xfail(reason="An initial burst inflates the constant background rate.", strict=True)
        ),
    ],
)
def test_open_reproduction_number_tracks_a_decrease_with_an_upper_bound_below_one(background_rate):
    cases = simulate_branching(lambda time: 1.8 if time < 30 else 0.6, end=70, source_count=25)
    keywords = BRANCHING_KEYWORDS | SHORT_RUN | {"background_rate": background_rate}
    curves = hermes_pl.reconstruct(None, build_line_list(cases, 70), **keywords).curves
    assert curves.reproduction_number.loc[8:16].mean() == pytest.approx(1.8, rel=0.2)
    assert curves.reproduction_number.loc[34:52].mean() == pytest.approx(0.6, rel=0.2)
    assert (curves.reproduction_number_high.loc[34:52] < 1).all()


def test_open_serial_interval_matches_simulation(growing_cases, open_result):
    expected = compute_serial_interval(growing_cases[growing_cases.onset < 51])
    assert open_result.summary["serial_interval"]["mean"] == pytest.approx(expected, abs=DISCRETIZATION_ERROR)


def test_open_onward_infections_are_calibrated(growing_cases, open_result):
    listed = growing_cases[growing_cases.onset < 51]
    actual = listed.infector.value_counts().reindex(listed.index, fill_value=0)
    for selected in (listed.onset.between(15, 38), listed.onset > 43):
        expected = open_result.onward_infections[listed.index[selected]]
        assert expected.mean() == pytest.approx(actual[selected].mean(), abs=0.1)


def test_open_forecast_totals_include_unlisted_cases(growing_cases, open_result):
    summary = open_result.summary
    assert summary["infected_when_observed"] == pytest.approx((growing_cases.infected < 51).sum(), rel=0.12)
    assert summary["ever_infected"] == pytest.approx(open_result.curves.new_infections.sum())
    low, high = np.quantile(open_result.count_infected_in_draws(open_result.data.end), [0.05, 0.95])
    assert len(open_result.nodes) < low < len(growing_cases) < high
    assert build_headlines(open_result)[1].value == f"{summary['ever_infected']:,.0f}"


@pytest.mark.parametrize(
    "background_rate",
    [0, pytest.param(None, marks=pytest.mark.xfail(reason="The background absorbs the groups' misfit.", strict=True))],
)
def test_open_layer_fractions_match_simulation(town, town_transmissions, background_rate):
    """The tolerance allows for a known bias against the layer of smaller groups, which docs/diseases.md states."""
    is_listed = town.history.infectious_from <= OBSERVED_UNTIL
    keywords = town.keywords | {
        "population": "open",
        "start": 0,
        "end": OBSERVED_UNTIL,
        "background_rate": background_rate,
    }
    layers = hermes_pl.reconstruct(None, town.line_list[is_listed], **keywords, **SHORT_RUN).summary["layers"]
    expected = compute_household_fraction(town, town_transmissions[town_transmissions.onset <= OBSERVED_UNTIL])
    assert expected - 0.12 < layers["household"]["share"] < expected + 0.03
    assert layers["household"]["share"] + layers["class"]["share"] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("dates", ["weekly", "daily", "daily, partial last week"])
def test_weekly_step_sets_only_the_resolution_of_the_outputs(growing_cases, dates):
    table = build_line_list(growing_cases, 57 if "partial" in dates else 56)
    table = table.assign(onset=table.onset // 7 * 7) if dates == "weekly" else table
    result = hermes_pl.reconstruct(None, table, step=7, start=-14, sources=0, **BRANCHING_KEYWORDS, **SHORT_RUN)
    curves = result.curves
    assert curves.index.tolist() == list(range(-14, 57 if "partial" in dates else 56, 7)) == list(result.history)
    assert curves.forecast.sum() == ("partial" in dates) and result.probabilities.shape[1] == len(curves)
    assert curves.reproduction_number.loc[21:49].between(1.15, 1.7).all()
    expected = compute_serial_interval(growing_cases[growing_cases.onset < 56])
    assert result.summary["serial_interval"]["mean"] == pytest.approx(expected, abs=DISCRETIZATION_ERROR)
    assert result.nodes.onset_time.tolist() == (table.onset // 7 * 7).tolist()
    assert curves.new_infections.sum() == pytest.approx(result.summary["ever_infected"])


def test_rates_are_reported_per_requested_step_when_it_is_subdivided(tmp_path):
    case = hermes_pl.simulate(family="random", nodes=3000, model="si", infection_rate=0.012, sources=100, end=29)
    keywords = {"step": 7, "observed_until": 29, "never": "never"}
    result = hermes_pl.reconstruct(case.edges, case.line_list, **keywords, **SHORT_RUN)
    assert result.summary["infection_rate"]["mean"] == pytest.approx(1 - (1 - 0.012) ** 7, rel=0.1)
    loaded = hermes_pl.Reconstruction.load(result.save(tmp_path))
    for name in ("nodes", "history", "curves"):
        pd.testing.assert_frame_equal(getattr(loaded, name), getattr(result, name))


def test_clustered_onset_dates_alone_do_not_imply_superspreading(growing_cases):
    """The onsets of weekends are reported on Monday."""
    table = build_line_list(growing_cases, 51)
    table["onset"] += np.select([table.onset % 7 == 5, table.onset % 7 == 6], [2, 1])
    result = hermes_pl.reconstruct(None, table, **BRANCHING_KEYWORDS | {"infectious_period": None}, **SHORT_RUN)
    assert result.summary["dispersion"] is None and result.onward_infections[table.node[table.onset > 14]].max() < 5
    assert result.summary["infectious_period"]["low"] >= 1


def test_multiple_household_outbreaks_condition_on_each_first_case():
    keywords = {"incubation": "gamma:5,2", "infectious_period": "gamma:4,1.5"}
    households = [
        hermes_pl.simulate(
            nodes=4, group_sizes={"home": 4}, infection_rate=0.1, sources=1, end=40, seed=seed, **keywords
        )
        for seed in range(100)
    ]
    table = pd.concat(case.line_list.assign(outbreak=index) for index, case in enumerate(households))
    results = hermes_pl.reconstruct_many(None, table, groups=["home"], population="closed", never="never", **keywords)
    summaries = [result.summary for _, result in results]
    assert np.median([summary["infection_rate"]["mean"] for summary in summaries]) == pytest.approx(0.1, rel=0.2)
    assert np.median([summary["background_rate"]["mean"] for summary in summaries]) < 1e-4
    assert all(summary["diagnostics"]["model_fits"] is not False for summary in summaries)
