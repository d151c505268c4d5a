"""Matrices, lists, graph documents and spells lose nothing, or are refused with a remedy that works."""

import io
import zipfile

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from readings import plain

from hermes_pl.data import ALWAYS
from hermes_pl.errors import InputError

TRIANGLE_AND_TAIL = plain("12", "13", "21", "23", "31", "32", "34", "43")
MATRIX = [[0, 1, 1, 0], [1, 0, 1, 0], [1, 1, 0, 1], [0, 0, 1, 0]]
ROWS = [",".join(map(str, row)) for row in MATRIX]
LABELLED = "".join(f"{k},{row}\n" for k, row in enumerate(ROWS, 1))
SEEN = {1: {1: "I", 2: "S", 4: "S"}, 3: {2: "I"}}


def zipped(**members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return content.getvalue()


def gexf(edges, namespace="http://gexf.net/1.3", head=""):
    nodes = "".join(f'<node id="{k}"/>' for k in (1, 2, 3))
    return f'<gexf xmlns="{namespace}"><graph>{head}<nodes>{nodes}</nodes><edges>{edges}</edges></graph></gexf>'


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", ",1,2,3,4\n" + LABELLED),
        ("a.csv", "id,1,2,3,4\n" + "".join(reversed(LABELLED.splitlines(True)))),
        ("a.txt", ('"1","2","3","4"\n' + LABELLED).replace(",", " ")),
        ("a.csv", "\n".join(["1,2,3,4", *ROWS])),
        ("a.csv", "\n".join(ROWS)),
        ("a.csv", ",1,2,3,4\n1,-,1,1,\n2,,-,1,\n3,,,-,1\n4,,,,-\n"),
        ("", pd.DataFrame(MATRIX, [1, 2, 3, 4], [1, 2, 3, 4])),
        ("a.adjlist", "# written by a program\n1 2 3\n2 3\n3 4\n"),
        ("a.csv", "1,2,3\n2,3\n3,4\n4\n"),
        ("a.sif", "1\tmet at\t2\t3\n2\tmet at\t3\n3\tmet at\t4\n"),
        ("a.sif", "1 pp 2 3\n3 pp 2\n3 pd 4\n"),
        ("a.txt", "1 2 {}\n1 3 {}\n2 3 {}\n3 4 {}\n"),
        ("a.net", "*Vertices 4\n*Edgeslist\n1 2 3\n3 2 4\n"),
        ("a.net", "*Vertices 4\n*Matrix\n" + "\n".join(ROWS).replace(",", " ")),
        ("a.net", '*Vertices 4\n1 "x"\n2 "x"\n3 "y"\n*Edges\n1 2\n1 3 c Blue\n2 3\n3 4\n'),
        (
            "a.paj",
            "*Partition a\n*Vertices 4\n1\n2\n2\n1\n*Network b\n*Vertices 4\n*Edges\n1 2\n1 3\n2 3\n3 4\n*Vector c\n",
        ),
        ("a.zip", zipped(**{"data/a.txt": "1 2\n1 3\n2 3\n3 4\n", "__MACOSX/._a.txt": "x"})),
        ("a.txt", '"from" "to"\n"1" 1 2\n"2" 1 3\n"5" 2 3\n"9" 3 4\n'),
        ("a.csv", ",0,1\n0,1,2\n1,1,3\n2,2,3\n3,3,4\n"),
        ("a.csv", '"","V1","V2"\n"1",1,2\n"2",1,3\n"3",2,3\n"4",3,4\n'),
        ("a.csv", "infector,case_id,source\n1,2,ward\n1,3,ward\n2,3,home\n3,4,ward\n"),
        ("a.csv", "# user_a,user_b,rssi\n1,2,-70\n1,3,-70\n2,3,-70\n3,4,-70\n"),
        ("a.csv", "from,to\n1.0,2.0\n1.0,3.0\n2.0,3.0\n3.0,4.0\n"),
        ("a.csv", "from,to\n1,2\n1,3\n#2,4\n2,3\n3,4e+00\n"),
        ("a.csv", 'from,to,note\n1,2\n1, "3", "a, b"\n2,3\n3,4,\n'),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 12 else "",
)
def test_one_graph_in_many_forms(load, name, content):
    assert load(content, name, SEEN)[0] == TRIANGLE_AND_TAIL


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", ",1,2,3,4\n" + LABELLED, "adjacency matrix"),
        ("a.csv", ",1,2,3,4\n" + LABELLED.replace("\n", "\n   \n", 1), "adjacency matrix"),
        ("a.csv", "".join(f"{row},\n" for row in (",1,2,3,4", *LABELLED.splitlines())), "adjacency matrix"),
        ("a.csv", "".join(f"{row},\n" for row in ROWS), "adjacency matrix"),
        ("a.csv", "\n".join(ROWS), "adjacency matrix"),
        ("a.csv", "1,2,3\n2,3\n3,4\n4\n", "line 1: '3'.*adjacency list"),
        ("a.adjlist", "1 2 3\n2 1 3\n3 1 4\n", "line 1: '3'.*adjacency list"),
        ("a.txt", "1 2 {'weight': 2}\n", "Leave out `columns`"),
        ("a.gml", "\n".join(nx.generate_gml(nx.path_graph(3))), "Leave out `columns`"),
        ("a.csv", "id,from,to\n7,1,2\n", "`columns` puts the ends"),
    ],
)
def test_columns_that_would_lose_edges_are_refused_and_the_remedy_works(load, name, content, message):
    with pytest.raises(InputError, match=message):
        load(content, name, SEEN, columns=["source", "target"])
    assert load(content, name, SEEN)[0]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "0,1,1\n1,0,0\n1,0,0\n", "start at 0 or at 1"),
        ("a.paj", "*Network a\n*Vertices 2\n*Edges\n1 2\n*Network b\n*Vertices 2\n", "several"),
        ("a.net", "*Vertices 2\n*Edges\n1 5\n", "vertex 5"),
        ("a.net", '*Vertices 13\n11 "a"\n12 "a"\n13 "a"\n*Edges\n1 2 -1\n', "'-1'.*`rename`"),
        ("a.graphml", "<graphml><graph/><graph/></graphml>", "one graph"),
        ("a.zip", zipped(**{"a.csv": "1,2", "b.csv": "2,3"}), "holds 2 files"),
        ("a.sav", b"$FL2\xff", "SPSS"),
        ("a.rds", b"\x1f\x8b", "R files"),
        ("a.bin", b"\x89HDF\0\0\0", "binary format"),
        ("a.parquet", b"PAR1", "not a readable Parquet"),
        ("a.csv", "from,to\n1,2\nUnknown,1\n", r"line 3: 'Unknown'.*missing=\['Unknown'\]"),
        ("a.csv", "from,to\n1,2\n2,-1\n", "line 3: '-1'.*`missing"),
        ("a.csv", 'from,to\n1,2\n"1, 2",3\n', "line 3: '1, 2' may stand for 1 and 2"),
        ("a.csv", 'from,to,note\n1,2,"open\n2,3,x\n', "line 2 a quote is never closed"),
        ("a.csv", "from,to\n" + "1,2\n" * 200 + "2,3,4\n", "line 202 there are more"),
        ("a.csv", "from,to,start,end\n1,2,2,1\n", "line 2.*ends before it starts"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 12 else "",
)
def test_refusals_name_the_cause(load, name, content, message):
    with pytest.raises(InputError, match=message) as refusal:
        load(content, name)
    assert "encoding" not in str(refusal.value)


def test_missing_says_which_codes_are_no_node(load):
    content = "from,to\n1,2\n2,-1\nUNKNOWN,1\n"
    assert load(content, missing=[-1, "Unknown"], directed=True)[0] == plain("12")
    assert load(content, missing="none")[1].account["nodes"] == 4


def test_labels_that_observations_use_may_not_be_shared(load):
    with pytest.raises(InputError, match="share the label 'Ada'"):
        load('*Vertices 3\n1 "Ada"\n2 "Ada"\n3 "Bo"\n*Edges\n1 3\n', "a.net", {1: {"Bo": "S"}, 2: {"Ada": "I"}})


@pytest.mark.parametrize("header", ["", "from,to\n"])
def test_a_label_may_start_with_a_hash(load, header):
    seen = "node,time,state\n#4,1,S\n1,1,I\n#4,2,I\n"
    assert load(f"{header}#4,2\n# a remark, at length\n1,#4\n", observations=seen, directed=True)[0] == plain(
        ("1", "#4"), ("#4", "2")
    )


def test_rename_and_separator_choose_in_either_table(load):
    seen = "who;on, or about;state\n1;1;I\n2;1;S\n2;3;I\n"
    rename = {"who": "node", "on, or about": "time", "b": "source", "state": "state", "a": "target", "n": "weight"}
    found, reading = load("a;b;n\n1;2;5\n", observations=seen, rename=rename, separator=";", directed=True)
    assert found == [("2", "1", 5, ALWAYS)]
    assert any(
        note.endswith("edges.csv has semicolons between its cells, and its header in line 1.") for note in reading.notes
    )
    assert load("1:2\n2:3\n", separator=":", directed=True)[0] == plain("12", "23")
    assert load(nx.DiGraph([(1, 2, {"value": 3})]), rename={"value": "weight"})[0] == [("1", "2", 3, ALWAYS)]


def test_graphml_has_defaults_and_a_direction_for_each_edge(load):
    content = """<graphml xmlns="http://graphml.graphdrawing.org/xmlns">
        <key id="w" for="edge" attr.name="weight"><default>5</default></key><graph edgedefault="undirected">
        <edge source="1" target="2"/><edge source="2" target="3" directed="true"><data key="w">2</data></edge>
        </graph></graphml>"""
    assert load(content, "a.graphml")[0] == [("1", "2", 5, ALWAYS), ("2", "1", 5, ALWAYS), ("2", "3", 2, ALWAYS)]


def test_gexf_is_read_in_an_older_namespace_with_mixed_directions(load):
    content = gexf(
        '<edge source="1" target="2"/><edge source="2" target="3" type="directed"/>', "http://www.gephi.org/gexf"
    )
    assert load(content, "a.gexf")[0] == plain("12", "21", "23")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "from,to,start,end\n1,2,0,1\n2,3,2,\n"),
        ("a.csv", "onset,terminus,tail,head\n-Inf,2,1,2\n2,2,2,3\n"),
        ("a.csv", "from,to,time,end_time\n1,2,-5,1\n2,3,2,90\n"),
        ("a.net", "*Vertices 3\n*Arcs\n1 2 1 [0,1]\n2 3 1 [2-*]\n"),
        ("a.gexf", gexf('<edge source="1" target="2" end="1"/><edge source="2" target="3" start="2"/>')),
        (
            "a.gexf",
            gexf(
                '<edge source="1" target="2" timestamps="&lt;[0.5, 1.5]&gt;"/>'
                '<edge source="2" target="3" timestamp="2.5"/>'
            ),
        ),
        (
            "a.gexf",
            gexf(
                '<edge source="1" target="2"><spells><spell start="0" end="0"/><spell start="1" end="1"/>'
                '</spells></edge><edge source="2" target="3" intervals="&lt;[2, 7]&gt;"/>'
            ),
        ),
    ],
    ids=lambda value: value if len(value) < 12 else "",
)
def test_spells_are_live_in_their_steps(load, name, content):
    assert load(content, name, directed=True)[0] == [("1", "2", 1, 0), ("1", "2", 1, 1), ("2", "3", 1, 2)]


def test_a_spell_weighs_by_its_length_in_each_step(load):
    content = "from,to,start,end,weight\n1,2,2024-03-01 18:00,2024-03-02 12:00,2\n"
    seen = {"2024-03-02": {1: "I", 2: "S"}, "2024-03-04": {2: "I"}}
    assert load(content, observations=seen, start="2024-02-29", directed=True)[0] == [
        ("1", "2", 0.5, 0),
        ("1", "2", 1, 1),
    ]


def test_a_dated_register_may_be_far_longer_than_the_outbreak(load):
    register = pd.DataFrame({"from": 1, "to": 2, "date": pd.date_range("2020-01-01", "2025-01-01")})
    seen = {"2024-03-02": {1: "I", 2: "S"}, "2024-03-04": {2: "I"}}
    assert [arc[3] for arc in load(register, observations=seen, start="2024-03-01", directed=True)[0]] == [0, 1, 2]
    with pytest.raises(InputError, match="outside the span"):
        load(register[:100], observations=seen, start="2024-03-01")


def test_a_square_table_of_edges_is_no_matrix(load):
    rows = [(1, 2, 3), (2, 3, 1), (3, 1, 2)]
    text = "\n".join(" ".join(map(str, row)) for row in rows)
    for graph in (text, np.array(rows)):
        assert len(load(graph, columns=["source", "target", "weight"], directed=True)[0]) == 3
