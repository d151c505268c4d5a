"""Any text gives a reading or an InputError; order does not matter; windows hold exactly the histories that fit."""

import contextlib
import datetime
import itertools

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from readings import arcs

from hermes_pl.errors import InputError
from hermes_pl.io import Clock, read, read_graph, read_many
from hermes_pl.io.observations.truth import TimeTable
from hermes_pl.io.times.parsing import parse_times
from hermes_pl.options import InputOptions

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=250)

EDGES = pd.DataFrame({"source": ["1", "2"], "target": ["2", "3"]})
SEEN = {1: {"1": "I", "2": "S"}, 3: {"2": "I"}}
ODD = [
    *("", " ", "NA", "never", "007", "-1", "2.5", "1,5", "1e400", "1e300", "9" * 30, "²", "٣", '"', "#", "%", "\ufeff"),
    *("2024-01-02", "0001-01-01", "9999-12-31", "13/01/2024", "5 May 2024", "2024-01-03T01:00+02:00", "Directed"),
    *(
        "2024-W01",
        "2024-W99",
        "20240102",
        "24feb24",
        "1 Jan 2024 10:00 GMT+0100",
        ".",
        "#1",
        "1, 2",
        "{}",
        "Inf",
        "2.0",
    ),
]
CELLS = {
    "state": st.sampled_from(["S", "I", "R", "ever", "positive", "negative", "?", ""]),
    "date": st.sampled_from(["2024-01-01", "2024-01-03 12:00", "14/01/2024"]),
}
CELLS["1"] = CELLS["3"] = CELLS["state"]
OPTIONS = st.fixed_dictionaries(
    {"sources": st.just(1), "sensitivity": st.just(0.9), "specificity": st.just(0.9)},
    optional={
        "start": st.sampled_from([0, "first", "2024-01-01"]),
        "end": st.sampled_from([4, "2024-02-01"]),
        "step": st.sampled_from([1, 2, 0.5]),
        "blank": st.sampled_from(["never", "undated", "unknown"]),
        "unlisted": st.sampled_from(["unknown", "susceptible"]),
        "never": st.sampled_from([0, "none"]),
        "date_format": st.sampled_from(["excel", "%d/%m/%Y", "%G%V", "none"]),
        "model": st.sampled_from(["si", "sir"]),
    },
)


@st.composite
def tables(draw, headers, openings=("",)):
    """Tables that are nearly right, which reach further than random text does."""
    header = draw(st.sampled_from(headers)).split()
    rows = draw(st.lists(st.tuples(*(CELLS.get(name, st.sampled_from("0123")) for name in header)), max_size=5))
    rows = [header, *map(list, rows)][draw(st.sampled_from([0, 0, 0, 1])) :]
    for _ in range(draw(st.integers(0, 2)) if rows else 0):
        row = rows[draw(st.integers(0, len(rows) - 1))]
        row[draw(st.integers(0, len(row) - 1))] = draw(st.sampled_from(ODD) | st.text(max_size=3))
    return draw(st.sampled_from(openings)) + "\n".join(map(draw(st.sampled_from(",;\t ")).join, rows))


ANY_TEXT = st.text() | st.text('12,;\t\n\r "#%.-SI')
BANNERS = ["", "", "% asym\n", "# Directed\n", "%%MatrixMarket matrix coordinate real general\n3 3 2\n"]
GRAPHS = tables(
    [
        *("source target", "from to weight", "from to time weight", "from to date", "from to type", "0 1 2"),
        *("from to start end", "onset terminus tail head", "infector id source", "id 1 2 3"),
    ],
    BANNERS,
)
PAJEK = st.lists(
    st.sampled_from(["*Vertices 3", "*Vertices 3 1", "*Arcs", "*Edges :1 a", "*Matrix", "*Arcslist", "*Partition"])
    | st.sampled_from(["1 2", "2 3 0.5", '1 "a b"', "1 2 1 [1-*]", "0 1 0", "4 1", "2", *ODD]),
).map("\n".join)
XML = st.lists(
    st.builds(
        '<edge source="{}" target="{}" {}="{}"/>'.format,
        *(st.sampled_from("123"), st.sampled_from("123")),
        *(st.sampled_from(["weight", "start", "end", "timestamp", "intervals", "type"]), st.sampled_from(["1", *ODD])),
    )
).map(lambda edges: f"<gexf><graph>{''.join(edges)}</graph></gexf>")
SUFFIXES = [".gml", ".net", ".graphml", ".xlsx", ".gz", ".zip", ".parquet", ".dta", ".sif", ".adjlist"]
GRAPH_OPTIONS = [{}, {}, {"contact_start": "2024-01-01"}, {"columns": ["target", "source"]}, {"missing": [0, "NA"]}]
GRAPH_OPTIONS += [{"separator": ";"}, {"date_format": "excel"}]
OBSERVATIONS = tables(
    [
        *("node time state", "node date state", "node 1 3", "node state", "outbreak node time state"),
        *("node infected recovered", "node infected_min infected_max", "node time state infected house"),
    ]
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("texts")


@seeded
@given(
    file=st.tuples(GRAPHS | ANY_TEXT, st.sampled_from([".csv"] * 20 + SUFFIXES))
    | st.tuples(PAJEK, st.just(".net"))
    | st.tuples(XML, st.sampled_from([".gexf", ".graphml"])),
    options=st.sampled_from(GRAPH_OPTIONS),
)
def test_any_graph_text_is_read_or_refused(folder, file, options):
    text, path = file[0], folder / f"graph{file[1]}"
    path.write_bytes(text.encode())
    with contextlib.suppress(InputError):
        contacts = read(path, SEEN, InputOptions(**options)).problem.contacts
        assert (contacts.source != contacts.target).all() and (contacts.step < 3).all()
        assert (contacts.weight > 0).all() and np.isfinite(contacts.weight).all()


@seeded
@given(text=OBSERVATIONS | ANY_TEXT, options=OPTIONS)
def test_any_observation_text_is_read_or_refused(folder, text, options):
    path = folder / "seen.csv"
    path.write_bytes(text.encode())
    with contextlib.suppress(InputError):
        for _, reading in read_many(EDGES, path, InputOptions(**options, groups=["house"] * ("house" in text))):
            bounds = np.array(reading.problem.evidence.bounds.flatten())
            assert bounds.dtype == np.int16 and bounds.min() >= 0 and bounds.max() <= reading.clock.end + 1
    with contextlib.suppress(InputError):
        TimeTable.read(path, "the truth").history(pd.Index(["1"]), Clock(3))


@seeded
@given(rows=st.lists(st.tuples(st.integers(0, 3), st.sampled_from(["S", "I", "R", "ever"])), min_size=1, max_size=4))
def test_a_window_holds_exactly_the_courses_that_fit(rows):
    def fits(a, b):
        return all("SIR"[(t >= a) + (t >= b)] in state.replace("ever", "IR") for t, state in rows)

    courses = [(a, b) for a, b in itertools.product(range(5), repeat=2) if a <= b and fits(a, b)]
    seen = pd.DataFrame([("1", *row) for row in rows], columns=["node", "time", "state"])
    options = InputOptions(sources=1, end=3, model="sir", unlisted="unknown")
    if not courses:
        with pytest.raises(InputError, match="node '1'"):
            read(EDGES, seen, options)
        return
    evidence = read(EDGES, seen, options).problem.evidence
    assert evidence.immune[0] == (courses == [(0, 0)])
    infection, recovery = zip(*([course for course in courses if course[1]] or [(4, 4)]), strict=True)
    assert [bound[0] for bound in evidence.bounds.flatten()] == [
        min(infection),
        max(infection),
        min(recovery),
        max(recovery),
    ]


@pytest.mark.parametrize("directed", [False, True])
def test_the_order_of_rows_does_not_matter(directed):
    rng = np.random.default_rng(0)
    names = np.array(["9", "10", "007", "7", "b", "a"])
    ends = {side: rng.choice(names, 400) for side in ("source", "target")}
    edges = pd.DataFrame(ends | {"weight": rng.random(400), "time": rng.integers(0, 8, 400) / 2})
    seen = pd.DataFrame({"node": rng.choice(names, 30), "time": rng.integers(1, 5, 30)})
    seen["state"] = rng.choice(["S", "positive", "negative"], 30)
    options = InputOptions(directed=directed, sensitivity=0.9, specificity=0.9)

    def arrays(seed):
        reading = read(edges.sample(frac=1, random_state=seed), seen.sample(frac=1, random_state=seed), options)
        contacts, evidence = reading.problem.contacts, reading.problem.evidence
        parts = reading.labels, contacts.source, contacts.target, contacts.weight, contacts.step
        return [part.tolist() for part in (*parts, *evidence.bounds.flatten(), *evidence.tests)]

    assert arrays(1) == arrays(2)


def table_writer(method, **keywords):
    return lambda graph, path: getattr(nx.to_pandas_edgelist(graph), method)(path, **keywords)


WRITERS = {
    **{"a.graphml": nx.write_graphml, "a.gexf": nx.write_gexf, "a.gml": nx.write_gml, "a.net": nx.write_pajek},
    "a.edgelist": nx.write_edgelist,
    "matrix.csv": lambda graph, path: nx.to_pandas_adjacency(graph).to_csv(path),
    "a.csv": table_writer("to_csv", sep=";", quoting=1),
    "a.csv.zip": table_writer("to_csv"),
    "a.parquet": table_writer("to_parquet"),
    "a.dta": table_writer("to_stata"),
}
LABELS = st.sampled_from(["7", "007", "12", "a", "i", "j", "Ada", "x-1", "p1", "p2"])


@settings(seeded, max_examples=150)
@given(
    rows=st.lists(st.tuples(LABELS, LABELS, st.sampled_from([0.5, 2.0])), min_size=1), name=st.sampled_from([*WRITERS])
)
def test_a_graph_that_a_library_saved_reads_as_the_graph(folder, rows, name):
    graph = nx.Graph()
    graph.add_weighted_edges_from([("y", "z", 3.0), *rows])
    WRITERS[name](graph, folder / name)
    assert arcs(*read_graph(folder / name, InputOptions(), 1)) == arcs(*read_graph(graph, InputOptions(), 1))


@seeded
@given(spells=st.lists(st.tuples(st.integers(-3, 12), st.integers(0, 9))), step=st.sampled_from([1, 2, 7]))
def test_a_spell_is_its_days(spells, step):
    day, spells = (lambda k: pd.Timestamp("2024-02-25") + pd.Timedelta(days=k)), [(0, 0), *spells]
    whole = pd.DataFrame([(1, 2, day(a), day(a + n)) for a, n in spells], columns=["from", "to", "start", "end"])
    daily = pd.DataFrame([(1, 2, day(a + k)) for a, n in spells for k in range(n + 1)], columns=["from", "to", "date"])
    options = InputOptions(start=day(0), step=step)
    assert arcs(*read_graph(whole, options, 4)) == arcs(*read_graph(daily, options, 4))


@seeded
@given(
    date=st.dates(datetime.date(1969, 1, 20), datetime.date(2068, 12, 1)),
    spelling=st.sampled_from(["%d%b%Y", "%d-%b-%y", "%b %d, %y", "%d %B %Y", "%G-W%V-%u", "%Y/%m/%d", "%d%b%y"]),
    stated=st.sampled_from([None, "%d/%m/%y", "%m/%d/%Y", "%Y%m%d", "%y.%m.%d", "%Y-%j"]),
)
def test_a_date_is_the_same_in_any_spelling(date, spelling, stated):
    values = np.array([date.strftime(stated or spelling)], object)
    assert parse_times(values, str, date_format=stated).at(0) == pd.Timestamp(date)
