"""Observations of every shape give the right windows, or a refusal that names the cause."""

import json

import numpy as np
import pandas as pd
import pytest
from readings import windows

from hermes_pl.errors import InputError
from hermes_pl.io import read, read_many
from hermes_pl.mcmc.chains.target import build_paper_problem
from hermes_pl.options import InputOptions

EDGES = pd.DataFrame({"source": ["a", "b"], "target": ["b", "c"]})
LONG = "node,time,state\na,2,I\nb,2,S\nc,2,S\na,4,R\nb,4,I\nc,4,S\n"
WINDOWS = [(0, 2, 3, 4), (3, 4, 5, 5), (5, 5, 5, 5)]


@pytest.fixture
def load(tmp_path):
    def load(content, graph=EDGES, reader=read, **options):
        if isinstance(content, str):
            (tmp_path / "seen.csv").write_text(content, "utf-8")
            content = tmp_path / "seen.csv"
        return reader(graph, content, InputOptions(**options))

    return load


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (LONG, {}),
        (LONG.replace(",S", ", susceptible ").replace(",I", ",1.0").replace(",R", ",Removed."), {}),
        (LONG.replace("node,time,state", "Ward 3\n\nID,Day (n),Status").replace(",", "\t"), {}),
        (LONG.replace("node,time", "who,when"), {"rename": {"Who": "node", "when": "time"}}),
        (LONG.replace(",2,", ",10.2,").replace(",4,", ",10.4,"), {"start": 10, "step": np.float64(0.1)}),
        (LONG.replace(",2,", ",12/01/2024,").replace(",4,", ",14/01/2024,"), {"start": "2024-01-10"}),
        (LONG.replace(",2,", ",1/12/24,").replace(",4,", ",1/14/24,"), {"start": pd.Timestamp("2024-01-10")}),
        (LONG.replace(",2,", ",15 Jan 2024,").replace(",4,", ",2024/01/29,"), {"start": "2024-01-01", "step": "1W"}),
        ("node,Day 4,t2\nc,S,S\nb,I,S\na,R,I\n", {}),
        (pd.DataFrame({2: list("ISS"), 4: list("RIS")}, list("abc")), {}),
        ({2: {"a": "I", "b": "S", "c": "S"}, 4: {"a": 2, "b": 1, "c": 0}}, {}),
        ("node,time,state\na,2,I\na,4,R\nb,4,I\n", {"unlisted": "Susceptible"}),
        ("node,infected_min,infected_max,recovered_min,recovered_max\na,,2,3,4\nb,3,4,never,\nc,never,,,\n", {}),
    ],
)
def test_shapes_and_spellings_read_alike(load, content, options):
    reading = load(content, **options)
    assert windows(reading) == WINDOWS
    assert reading.problem.recovers and reading.clock.end == 4
    assert json.loads(json.dumps(reading.account)) == reading.account


@pytest.mark.parametrize(("blank", "last"), [("never", (5, 5)), ("undated", (0, 4)), ("unknown", (0, 5))])
def test_a_blank_infection_means_what_the_user_says(load, blank, last):
    reading = load(
        "node,infected,recovered\na,1,4\nb,2,NA\nc,,\n", blank=blank, blank_recovered="unknown", population="closed"
    )
    assert windows(reading) == [(1, 1, 4, 4), (2, 2, 2, 5), (*last, max(last[0], 1), 5)]
    assert any("give `incubation`" in note for note in reading.notes)


def test_a_code_can_mean_never(load):
    content = "node,infected,recovered\na,2,0\nb,0,0\nc,0.0,0\n"
    assert windows(load(content, never=0, observed_until=3)) == [(2, 2, 4, 4), (4, 4, 4, 4), (4, 4, 4, 4)]


def test_dates_start_at_the_first_infection_and_fall_in_steps(load):
    dates = pd.to_datetime(["2024-03-01 09:00", "2024-03-09 00:00", "2024-03-03 00:00"])
    cases = pd.DataFrame({"node": ["a", "b"], "infected": dates[:2], "recovered": [dates[2], pd.NaT]})
    reading = load(
        cases, start="first", step="7D", observed_until="2024-03-21", unlisted="susceptible", blank_recovered="unknown"
    )
    assert reading.clock.start == pd.Timestamp("2024-03-01")
    assert windows(reading) == [(0, 0, 1, 1), (1, 1, 1, 3), (3, 3, 3, 3)]
    assert not reading.problem.evidence.immune.any()


def test_a_step_holds_the_later_of_two_states(load):
    assert windows(load("node,time,state\na,2,S\na,3,I\nb,4,S\n", step=2))[0] == (1, 1, 3, 3)


def test_states_events_and_tests_mix(load):
    content = "node,time,state,infected\na,,,1\nb,3,ever,\nc,3,Positive,\nc,2,negative,\n"
    reading = load(content, sensitivity=0.8, specificity=0.9)
    tests = reading.problem.evidence.tests
    assert windows(reading) == [(1, 1, 1, 4), (0, 3, 1, 4), (0, 4, 1, 4)]
    assert (tests.node.tolist(), tests.time.tolist()) == ([2, 2], [2, 3])
    assert np.exp(tests.log_ratio) == pytest.approx([0.2 / 0.9, 8])


@pytest.mark.parametrize("model", [None, "si"])
def test_nodes_recovered_at_the_start_are_immune(load, model):
    reading = load("node,0\na,I\nb,S\nc,R\n", end=3, model=model)
    assert reading.problem.evidence.immune.tolist() == [False, False, True]
    assert windows(reading)[2] == (4, 4, 4, 4)


@pytest.mark.parametrize(
    ("options", "rates"),
    [
        ({}, {"recovery_rate": 0}),
        ({"model": "SIR", "sources": np.int64(2)}, {"sources": 2}),
        ({"recovery_rate": np.float32(0.5), "background_rate": "0"}, {"recovery_rate": 0.5, "background_rate": 0}),
    ],
)
def test_rates_are_those_given(load, options, rates):
    assert load(LONG.replace(",R", ",I"), **options).problem.given == rates


def test_groups_are_cliques_and_need_no_graph(load):
    content = "node,house,class,1,2\na,1,x,I,I\nb,1,x,S,I\nc,1,,S,S\nd,2,x,S,S\ne,NA,,S,S\nf,NA,,S,S\n"
    contacts = load(content, None, groups=("House", "class")).problem.contacts
    pairs = [(u, v, k) for u, v, k in zip(contacts.source, contacts.target, contacts.layer, strict=True) if u < v]
    assert (contacts.nodes, contacts.layers) == (6, ("House", "class"))
    assert pairs == [(0, 1, 0), (0, 1, 1), (0, 2, 0), (0, 3, 1), (1, 2, 0), (1, 3, 1)]


def test_groups_add_to_timed_contacts(load):
    graph = pd.DataFrame({"source": ["a"], "target": ["b"], "time": [1], "weight": [2.0]})
    contacts = load("node,house,1,2\na,1,I,I\nb,1,S,I\n", graph, groups="house", directed=True).problem.contacts
    assert list(zip(contacts.source, contacts.step, contacts.weight, strict=True)) == [
        (0, 1, 2),
        (0, -1, 1),
        (1, -1, 1),
    ]
    assert contacts.layer.tolist() == [0, 1, 1]


def test_a_vast_group_is_refused_only_where_its_pairs_are_needed(load):
    crowd = pd.DataFrame({"node": range(500_000), "city": 1, "time": 1, "state": 0})
    problem = load(crowd, None, groups=["city"], sources=1).problem
    with pytest.raises(InputError, match=r"GiB.*default method"):
        build_paper_problem(problem)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (LONG + "a,3,S\n", {}, r"line 2: node 'a' is infected at 2, but susceptible at 3 \(line 8\)"),
        (LONG + "c,3,poorly\n", {}, "line 8: 'poorly' is not a state"),
        (LONG + "c,,S\n", {}, "line 8: a state has no time"),
        (LONG + ",3,S\n", {}, "line 8: the node is blank"),
        (LONG + "c,2.5,S\n", {}, "line 8.*`step`"),
        (LONG + "c,5000,S\n", {}, "5,000 steps.*limit is 1,000"),
        (LONG + "c,3,positive\n", {"sensitivity": 0.9}, "line 8.*`specificity`"),
        (LONG, {"end": 3}, "line 5: '4' is after the end"),
        (LONG, {"start": 3}, "line 2: '2' is before the start"),
        (LONG, {"start": "2024-01-01"}, "is a number, but `start`"),
        (LONG, {"model": "si"}, "line 5: node 'a' is recovered"),
        (LONG, {"recovery_rate": 0}, "recovery_rate=0"),
        (LONG, {"sources": 4}, "only 3 nodes"),
        (LONG, {"rename": {"who": "node"}}, "`rename` names 'who'"),
        (LONG, {"groups": "ward"}, "`groups` names 'ward'"),
        (LONG, {"contact_step": 2}, "no time column"),
        ("node,id,time,state\na,a,1,S\n", {}, "could both be `node`"),
        ("node,time,state\na,2,I\nb,2,S\n", {}, "only one time.*`sources`"),
        ("node,time,state\na,2,I\nb,3,I\n", {}, "`unlisted`"),
        ("node,time,state\na,2,I\na,3,I\nb,3,I\nc,3,I\n", {}, "`unlisted`"),
        ("node,time,state\na,0,I\nb,0,S\nc,0,S\n", {}, "later `end`"),
        ("node,date,state\na,2024-01-02,S\n", {}, "dates need `start`"),
        ("node,date,state\na,01/02/2024,S\n", {"start": "2024-01-01"}, "day-first or month-first"),
        ("node,date,state\na,2024-02-30,S\n", {"start": "2024-01-01"}, "not a valid date"),
        ("node,infected\na,1\nb,\nc,2\n", {}, "line 3.*`blank`"),
        ("node,infected\na,0\nb,0\nc,2\n", {}, "never=0"),
        ("node,infected,recovered\na,3,2\n", {}, "line 2: node 'a' is recovered at 2, but infected at 3"),
        ("node,day,infected\na,3,1\nb,3,0\n", {}, "yes or no"),
        ("cascade,node,time,state\n1,a,1,S\n2,a,1,S\n", {}, "2 outbreaks.*reconstruct_many"),
    ],
)
def test_doubtful_observations_are_refused(load, content, options, message):
    with pytest.raises(InputError, match=message):
        load(content, **options)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("infection_rate", [-0.1, 1.5, np.nan, "high", True]),
        ("sources", [-1, np.inf, [1]]),
        ("sensitivity", [0, 1]),
        ("model", ["seir", 3]),
        ("directed", ["sideways"]),
        ("step", [0, -1, "1M", np.timedelta64(1, "M"), "2D", np.nan, [1]]),
        ("end", ["soon", np.nan, pd.NaT]),
        ("columns", [3, ["source"]]),
        ("rename", ["node"]),
        ("encoding", ["klingon", "hex"]),
    ],
)
def test_bad_options_are_refused_by_name(load, name, values):
    for value in values:
        with pytest.raises(InputError, match=f"`{name}`"):
            load(LONG, **{name: value})


def test_many_outbreaks_share_their_contacts_but_not_their_nodes_or_ends(load):
    content = "outbreak,node,time,state\n10,a,3,S\n9,b,2,S\nx,z,1,I\nx,a,1,S\n"
    (first, one), (second, two), (third, three) = load(content, reader=read_many, sources=1)
    assert [first, second, third] == ["9", "10", "x"]
    assert [reading.clock.end for reading in (one, two, three)] == [2, 3, 1]
    assert one.problem.contacts is two.problem.contacts
    assert (two.labels.tolist(), three.labels.tolist()) == (list("abc"), list("abcz"))
    assert windows(two) == [(4, 4, 4, 4), (0, 4, 4, 4), (0, 4, 4, 4)]
    assert [label for label, _ in load(LONG, reader=read_many)] == [None]


def test_a_fault_in_a_later_outbreak_comes_before_the_first(load):
    with pytest.raises(InputError, match="node 'b'"):
        next(load("outbreak,node,time,state\n1,a,3,S\n2,b,1,I\n2,b,2,S\n", reader=read_many, sources=1))


NEVER = {
    "a blank": ("node,infected\na,1\nb,2\nc,\n", {"blank": "never"}),
    "the word": ("node,infected\na,1\nb,2\nc,never\n", {}),
    "a code": ("node,infected\na,1\nb,2\nc,-1\n", {"never": -1}),
    "no row": ("node,infected\na,1\nb,2\n", {"unlisted": "susceptible"}),
}


@pytest.mark.parametrize("name", NEVER)
def test_never_reaches_to_observed_until_and_no_further(load, name):
    content, keywords = NEVER[name]
    assert windows(load(content, **keywords))[2][:2] == (3, 3)
    assert windows(load(content, observed_until=4, **keywords))[2][:2] == (5, 5)
    assert windows(load(content, observed_until=4, end=9, **keywords))[2][:2] == (5, 10)
    with pytest.raises(InputError, match=r"between 2 and the end, time 9\. Give `observed_until`"):
        load(content, end=9, **keywords)


def test_observed_until_dates_all_that_has_no_time(load):
    recovering = "node,infected,recovered\na,1,2\nb,2,never\nc,,\n"
    reading = load(recovering, blank="undated", blank_recovered="unknown", observed_until=4, end=9, population="closed")
    assert windows(reading)[1:] == [(2, 2, 5, 10), (0, 4, 1, 10)]
    with pytest.raises(InputError, match="observed_until"):
        load(recovering, blank="unknown", end=9)
    assert windows(load("node,state\na,I\nb,I\nc,S\n", observed_until=4, end=9, sources=1))[1:] == [
        (0, 4, 10, 10),
        (5, 10, 10, 10),
    ]


@pytest.mark.parametrize(
    ("until", "words"), [(1, "is after `observed_until`"), (10, "outside the span"), ("soon", "soon")]
)
def test_a_wrong_observed_until_is_refused(load, until, words):
    with pytest.raises(InputError, match=words):
        load(NEVER["the word"][0], observed_until=until, end=9)
