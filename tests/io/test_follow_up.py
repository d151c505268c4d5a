"""What blanks, the end of follow-up, coarse steps and dated contacts mean for a problem."""

import pandas as pd
import pytest
from readings import arcs, windows

from hermes_pl import InputError
from hermes_pl.io import read, read_many
from hermes_pl.options import InputOptions

PATH = pd.DataFrame({"source": list("ab"), "target": list("bc")})
DAYS = pd.date_range("2024-01-01", periods=40)


def read_table(columns, graph=PATH, **keywords):
    return read(graph, pd.DataFrame({"node": list("abc"), **columns}), InputOptions(**keywords))


def get_arc_steps(reading, source="a", target="b"):
    return [arc[3] for arc in arcs(reading.problem.contacts, reading.labels) if arc[:2] == (source, target)]


def test_blank_recovery_beside_dated_ones_needs_a_meaning():
    columns = {"infected": [1, 2, "never"], "recovered": [4, None, None]}
    with pytest.raises(InputError, match=r"for 1 case in all.*`blank_recovered`"):
        read_table(columns, observed_until=6)
    assert windows(read_table(columns, observed_until=6, blank_recovered="never"))[1] == (2, 2, 7, 7)
    assert windows(read_table(columns, observed_until=6, blank_recovered="unknown"))[1] == (2, 2, 2, 7)


def test_blank_recovery_needs_no_meaning_if_all_are_blank_or_a_snapshot_shows_the_state():
    assert windows(read_table({"infected": [1, 2, "never"], "recovered": None}, model="sir"))[1] == (2, 2, 2, 3)
    columns = {"infected": [1, 2, "never"], "recovered": [4, None, None], "6": ["R", "I", "S"]}
    assert windows(read_table(columns))[1] == (2, 2, 7, 7)


def test_observed_until_column_gives_each_node_its_own_follow_up():
    reading = read_table({"infected": [1, "never", "never"], "observed_until": [None, 4, 9]}, end=12)
    assert [bounds[0] for bounds in windows(reading)] == [1, 5, 10] and reading.problem.last_observation_time == 9


def test_outbreaks_of_a_series_are_followed_up_to_the_last_date_of_the_table():
    infected = [1, "never", "never", 1, 9, "never"]
    table = pd.DataFrame({"outbreak": [0, 0, 0, 1, 1, 1], "node": list("abcabc"), "infected": infected})

    def get_spans(table, **keywords):
        return [
            reading.problem.last_observation_time for _, reading in read_many(PATH, table, InputOptions(**keywords))
        ]

    assert get_spans(table) == get_spans(table, end=9) == [9, 9]
    assert get_spans(table.assign(observed_until=[5, 5, 5, 12, 12, 12])) == [5, 12]
    with pytest.raises(InputError, match="Give `observed_until`"):
        get_spans(table, end=12)


def test_open_population_needs_an_infectious_period_or_a_model():
    with pytest.raises(InputError, match="Give `infectious_period`"):
        read_table({"infected": [1, 2, 4]}, None, population="open")
    assert not read_table({"infected": [1, 2, 4]}, None, population="open", model="si").problem.recovers


def test_open_population_counts_the_time_after_its_last_infection_as_observed():
    reading = read_table({"infected": [1, 2, 4]}, None, population="open", infectious_period=2, observed_until=9)
    assert reading.problem.last_observation_time == 9


def test_fractional_step_places_the_start_before_the_first_onset():
    reading = read_table({"onset": [10, 12, "never"]}, incubation=2, step=0.5)
    assert (reading.clock.start, reading.clock.step) == (7.5, 0.5)


@pytest.mark.parametrize(
    ("days", "expected_bounds"), [([7, 14], [(7, 13), (14, 20)]), ([8, 20], [(8, 8), (20, 20)])], ids=["weeks", "days"]
)
def test_coarse_step_is_subdivided_and_a_coarse_date_is_a_pair_of_bounds(days, expected_bounds):
    keywords = {"incubation": "gamma:5,2", "step": "1W", "start": DAYS[0]}
    reading = read_table({"onset": [*DAYS[days], "never"]}, **keywords)
    assert (reading.clock.step, reading.clock.substeps, reading.clock.end) == (pd.Timedelta(days=1), 7, 20)
    assert [bounds[4:] for bounds in windows(reading)[:2]] == expected_bounds and len(reading.problem.dates) == 2


@pytest.mark.parametrize(
    "keywords", [{"infection_rate": 0.1, "infectious_period": "gamma:4,2"}, {"infectious_period": 7}]
)
def test_step_is_kept_where_the_model_is_given_per_step(keywords):
    assert read_table({"infected": [7, 14, "never"]}, step=7, **keywords).clock.substeps == 1


def test_partly_observed_last_step_is_subdivided():
    assert read_table({"infected": [1, 13, "never"]}, step=7).clock.substeps == 1
    reading = read_table({"infected": [1, 14, "never"]}, step=7)
    assert (reading.clock.substeps, reading.problem.last_observation_time, reading.clock.end) == (7, 14, 20)


@pytest.mark.parametrize(
    ("last_time", "observed_until", "expected"),
    [("06 07:00", None, (4, 21)), ("06 22:00", None, (1, 5)), ("06 07:00", "2024-01-06", (1, 5))],
)
def test_timestamps_end_follow_up_within_a_step(last_time, observed_until, expected):
    columns = {"infected": ["2024-01-01 09:30", f"2024-01-{last_time}", "never"]}
    reading = read_table(columns, start="first", observed_until=observed_until)
    assert (reading.clock.substeps, reading.problem.last_observation_time) == expected


def test_subdivision_stays_within_the_limit_on_steps():
    reading = read_table({"infected": [7, 2100, "never"]}, step=7, infectious_period="gamma:4,2")
    assert (reading.clock.substeps, reading.clock.output_clock.step, reading.clock.end) == (3, 7, 902)


@pytest.mark.parametrize(
    ("contact_times", "infections", "keywords", "expected_step"),
    [
        (DAYS[[3, 5]], DAYS[[0, 3, 5]], {"start": "first"}, 2),
        ([3.2, 5.9], [0, 3.4, 5.95], {"step": 1}, 2),
        ([3, 4], [0, 4, 5], {}, 3),
    ],
    ids=["dates", "timestamps", "numbered steps"],
)
def test_dated_contact_acts_in_the_step_before_its_date(contact_times, infections, keywords, expected_step):
    reading = read_table({"infected": infections}, PATH.assign(time=contact_times), population="closed", **keywords)
    assert get_arc_steps(reading) == [expected_step]


def test_contact_on_the_day_of_onset_can_transmit():
    keywords = {"start": DAYS[0], "incubation": "gamma:5,2"}
    reading = read_table({"onset": [DAYS[8], DAYS[14], "never"]}, PATH.assign(time=DAYS[[8, 12]]), **keywords)
    assert (get_arc_steps(reading), get_arc_steps(reading, "b", "c")) == ([8], [11])


def test_contact_on_the_day_of_the_first_infection_can_transmit():
    reading = read_table({"infected": [DAYS[0], DAYS[1], "never"]}, PATH.assign(time=DAYS[0]), start="first")
    assert (get_arc_steps(reading), get_arc_steps(reading, "b", "c")) == ([0], [])


@pytest.mark.parametrize(
    ("contact_steps", "keywords", "expected"),
    [
        ([0, 2], {}, [0, 2, 4, 6, 8]),
        ([0, 2], {"future_contacts": "none"}, [0, 2]),
        ([0, 2, 30], {}, [0, 2]),
    ],
)
def test_forecast_repeats_timed_contacts_only_after_the_last_one(contact_steps, keywords, expected):
    contacts = pd.DataFrame({"source": "a", "target": "b", "time": contact_steps})
    assert get_arc_steps(read_table({"4": list("IIS")}, contacts, sources=1, end=9, **keywords)) == expected


def test_dated_contacts_repeat_on_the_same_weekday():
    contacts = pd.DataFrame({"source": "a", "target": "b", "time": DAYS[[1, 8]]})
    reading = read_table({str(DAYS[10].date()): list("IIS")}, contacts, sources=1, start=DAYS[0], end=DAYS[24])
    assert get_arc_steps(reading) == [0, 7, 14, 21]
