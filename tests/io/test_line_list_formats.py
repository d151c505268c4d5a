"""One line list, with its dates, headers and codes as different programs write them."""

import pandas as pd
import pytest
from readings import plain, windows

from hermes_pl.errors import InputError

EDGES = "from,to\n1,2\n2,3\n"
OPTIONS = {"start": "first", "population": "closed", "incubation": 0}
DAYS = [(0, 0), (2, 2), (6, 6)]


def listed(*times, header="id,onset"):
    return header + "\n" + "".join(f"{k},{time}\n" for k, time in enumerate(times, 1))


def infections(reading):
    return [bounds[:2] for bounds in windows(reading)]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (listed(20240224, 20240226, 20240301), {"date_format": "%Y%m%d", "start": 20240224}),
        (listed(45346, 45348.5, "2024-03-01"), {"date_format": "Excel", "start": "2024-02-24"}),
        (listed("24feb2024", "26FEB24", "01-Mar-24"), {}),
        (listed("24/02/2024", "26/ 02 /24", "1.3.24"), {}),
        (listed("24/02/24", "24/02/26", "24/03/01"), {"date_format": "%y/%m/%d", "end": "24/03/01"}),
        (listed("2024-W08-6", "2024W091", "2024-W09-5"), {}),
        (
            listed(*(f"{day} 2024 23:30:00 GMT+0100 (CET)" for day in ("Feb 24", "Feb 26", "Mar 01"))),
            {"start": "2024-02-24T00:00+01:00"},
        ),
        (listed("2024-02-24,Ohio", "2024-02-26,Iowa", "2024-03-01,", header="ID,Date of symptom onset,State"), {}),
        ('"id","onset"\n"1",1,2024-02-24\n"2",2,2024-02-26\n"3",3,2024-03-01\n', {}),
        ('"id";"onset"\n"##Case";"Date of onset"\n"1.0";"24.02.2024"\n"2.0";"26.02.2024"\n"3.0";"01.03.2024"\n', {}),
    ],
)
def test_dates_and_headers_read_alike(load, content, options):
    reading = load(EDGES, observations=content, **OPTIONS | options)[1]
    assert infections(reading) == DAYS and reading.labels.tolist() == ["1", "2", "3"]
    assert str(reading.clock.start).startswith("2024-02-24 00:00")


@pytest.mark.parametrize("name", ["a.parquet", "a.dta"])
def test_parquet_and_stata_are_tables(load, tmp_path, name):
    frame = pd.DataFrame({"id": [1.0, 2.0, 3.0], "onset": pd.to_datetime(["2024-02-24", "2024-02-26", "2024-03-01"])})
    (frame.set_index("id").to_parquet if name == "a.parquet" else frame.to_stata)(tmp_path / name)
    reading = load(EDGES, observations=tmp_path / name, **OPTIONS)[1]
    assert infections(reading) == DAYS and reading.labels.tolist() == ["1", "2", "3"]


@pytest.mark.parametrize(
    ("content", "date_format", "days"),
    [
        (listed("2020-W52", "2020-W53", "2021-W02"), None, "Monday to Sunday"),
        (listed(202052, 202053, 202102), "%G%V", "Monday to Sunday"),
        (listed(202352, 202353, 202402), "%Y%U", "Sunday to Saturday"),
    ],
)
def test_weeks_need_a_weekly_step_which_says_its_days(load, content, date_format, days):
    with pytest.raises(InputError, match="is a week"):
        load(EDGES, observations=content, date_format=date_format, **OPTIONS)
    reading = load(EDGES, observations=content, date_format=date_format, step="1W", **OPTIONS)[1]
    assert infections(reading) == [(0, 0), (1, 1), (3, 3)] and any(days in note for note in reading.notes)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (listed(20240224, 20240226, 20240301), {}, "looks like a date.*`date_format`"),
        (listed(202351, 202352, 202401), {}, "looks like a date.*`date_format`"),
        (listed(45346, 45348, 45352), {"start": "2024-02-24"}, "`date_format`"),
        (listed("01/03/2024", "02/03/2024", "04/03/2024"), {}, "ambiguous.*`date_format`"),
        (listed("01/03/2024", "13/03/2024", "04/03/2024"), {"date_format": "%m/%d/%Y"}, "line 3.*does not fit"),
        (listed(1, 2, 3), {"date_format": "dd/mm/yyyy"}, "`date_format` must be"),
        ("onset,age\n1,30\n2,40\n", {}, "`node` column"),
        (",onset\n0,1\n1,2\n2,3\n", {}, "`node` column"),
        (listed(1, 2, 3) + "#4,3\n", {"graph": "from,to\n1,2\n3,4\n"}, "'#4' may stand for 4"),
    ],
)
def test_doubtful_lists_are_refused(load, content, options, message):
    with pytest.raises(InputError, match=message):
        load(options.pop("graph", EDGES), observations=content, **OPTIONS | options)


def test_numbers_that_only_look_like_dates_and_a_period_for_missing(load):
    assert load(EDGES, observations=listed(202351, 202352, 202401), date_format="none", **OPTIONS)[1].clock.end == 50
    reading = load(EDGES, observations=listed("24feb2024", "26feb2024", "."), blank="never", **OPTIONS)[1]
    assert infections(reading) == [(0, 0), (2, 2), (3, 3)]


def test_codes_are_no_group_and_a_list_needs_no_id(load):
    rows = "".join(f"{ward},{k}\n" for k, ward in enumerate(["a", "Missing", "a", "missing", -1, -1, "Unknown"], 1))
    found, reading = load(None, observations="ward,onset\n" + rows, groups="ward", **OPTIONS)
    assert found == plain("13", "31") and reading.account["nodes"] == 7
    assert len(load(None, observations="ward,onset\n" + rows, groups="ward", missing="none", **OPTIONS)[0]) == 4
    with pytest.raises(InputError, match="'a, b' may stand for a and b"):
        load(None, observations='ward,onset\na,1\nb,2\n"a, b",3\n', groups="ward", **OPTIONS)
