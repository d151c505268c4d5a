"""Graphs of every kind give the right arcs, or a refusal that names the cause."""

import gzip
import subprocess
import sys
from types import SimpleNamespace

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from readings import arcs, plain

from hermes_pl.data import ALWAYS
from hermes_pl.errors import InputError
from hermes_pl.io import read_graph
from hermes_pl.options import InputOptions

PATH = nx.path_graph([1, 2, 3])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "source,target\n1,2\n2,3"),
        ("a.csv", " Target , SOURCE \r 2 , 1 \r\r3,2\r"),
        ("a.csv", "\ufeffsep=;\r\nWho met whom, in May;\r\n;\r\nSender;Receiver;\r\n1;2;\r\n;;\r\n2;3;\r\n"),
        ("a.csv", '"from"|"to"|"note"\n"1"|"2"|"two\nlines"\n"2"|"3"|""\n'),
        ("a.csv", "source,target\n1,2\nsource,target\n2,3\n"),
        ("a.csv", "```csv\nsource,target\n1,2\n# seen twice\n2,3\n```\n"),
        ("a.csv", "Contacts from wards to homes\n\n1,2\n2,3\n"),
        ("a.txt", "# Directed graph: a.txt\n# FromNodeId\tToNodeId\n1\t2\n2\t1\n2\t3\n3\t2\n3\t3\n"),
        ("a.txt", "i j\n  1   2\n  2   3 \n"),
        ("out.a", "% sym unweighted\n% 2 3 3\n1 2\n2\t3\n"),
        ("A.TXT.GZ", gzip.compress(b"1 2\n2 3\n")),
        ("a.mtx", "%%MatrixMarket matrix coordinate real symmetric\n% a path\n3 3 2\n2 1 1.0\n3 2 1.0\n"),
        ("a.csv", "SOURCE,TARGET,TYPE,ID,WEIGHT\n1,2,Undirected,7,1.0\n2,3,Undirected,8,1.0\n"),
        ("a.graphml", "\n".join(nx.generate_graphml(nx.MultiGraph([(1, 2), (1, 2), (2, 3)])))),
        ("a.gexf", "\n".join(nx.generate_gexf(PATH))),
        ("a.gml", "\n".join(nx.generate_gml(PATH))),
        (
            "a.gml",
            "graph [ node [ id 1 ] node [ id 2 ] node [ id 3 ] edge [ source 1 target 2 ] "
            "edge [ source 2 target 1 ] edge [ source 2 target 3 ] ]",
        ),
        ("a.net", '*Vertices 3\n1 "1"\n2 "2"\n3 "3"\n*Arcs\n*Edges\n1 2 1\n1 2 1\n2 3 1\n'),
        ("a.net", "*Vertices 3\n*Edges\n1 2\n2 3\n"),
    ],
    ids=lambda value: value if len(value) < 12 else "",
)
def test_files_of_one_path_read_alike(load, name, content):
    found, reading = load(content, name)
    assert found == plain("12", "21", "23", "32")
    assert (reading.account["nodes"], reading.account["edges"]) == (3, 2)


def test_a_workbook_is_read_from_the_sheet_with_the_header(load, tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"About": ["ward contacts"]}).to_excel(book, sheet_name="notes", index=False)
        table = pd.DataFrame({"From": [1, "#4"], "To": [2, 2], "Weight": [1.125, 2]})
        table.to_excel(book, sheet_name="data", index=False, startrow=2, startcol=1)
    assert load(tmp_path / "a.xlsx", directed=True)[0] == [("1", "2", 1.125, ALWAYS), ("#4", "2", 2.0, ALWAYS)]


@pytest.mark.parametrize(
    ("name", "content", "options", "expected"),
    [
        ("a.csv", "from,to\n1,2\n2,3\n", {"directed": True}, ["12", "23"]),
        ("a.csv", "from,to\n1,2\n2,3\n", {"directed": "REVERSE"}, ["21", "32"]),
        ("out.a", "% asym unweighted\n1 2\n2 3\n", {}, ["12", "23"]),
        ("out.a", "% asym unweighted\n1 2\n", {"directed": False}, ["12", "21"]),
        ("a.txt", "# Directed graph\n1\t2\n2\t3\n", {}, ["12", "23"]),
        ("a.mtx", "%MatrixMarket matrix coordinate pattern general\n3 3 1\n1 2\n", {}, ["12"]),
        ("a.csv", "Source,Target,Type\n1,2,Directed\n2,3,Undirected\n", {}, ["12", "23", "32"]),
        ("a.net", "*Vertices 3\n1 1\n2 2\n3 3\n*Arcs\n1 2\n*Edges\n2 3\n", {}, ["12", "23", "32"]),
    ],
)
def test_direction_is_the_option_or_else_the_files(load, name, content, options, expected):
    assert load(content, name, **options)[0] == plain(*expected)


def test_what_is_merged_or_left_out_is_counted_and_said(load):
    _, reading = load("source,target,place\n1,2,x\n2,1,x\n1,2,y\n9,9,x\n4,,x\n,,\n")
    assert reading.labels.tolist() == [1, 2, 9]
    assert [reading.account[key] for key in ("edges", "merged_rows", "self_loops", "empty_rows")] == [1, 2, 1, 1]
    assert reading.account["unused_columns"] == ["place"]
    assert {"Dropped 1 self-loop.", "Skipped 1 row with an empty endpoint."} <= set(reading.notes)


def test_contacts_count_once_both_ways_and_are_summed_into_steps(load):
    rows = "100,1,2,1\n100,2,1,1\n130,2,1,0.5\n160,1,2,4\n160,1,2,4\n20,1,2,9\n280,1,2,9\n"
    found, reading = load("time,from,to,weight\n" + rows, contact_start=100, contact_step=60)
    assert found == [("1", "2", 1.5, 0), ("1", "2", 8.0, 1), ("2", "1", 1.5, 0), ("2", "1", 8.0, 1)]
    assert reading.account["contacts_outside_span"] == 2


def test_proximity_logs_are_read_with_columns(load):
    log = gzip.compress(b"20\t1\t2\t3A\t3B\n40\t1\t2\t3A\t3B\n120\t2\t3\t3B\t3B\n")
    options = {"columns": ("time", "source", "target", "class", "class"), "contact_step": 100, "directed": True}
    assert load(log, "a.csv.gz", **options)[0] == [("1", "2", 2.0, 0), ("2", "3", 1.0, 1)]


def test_dated_contacts_fall_in_the_days_of_the_starts_zone(load):
    content = "from,to,date\n1,2,2024-03-01T23:30:00Z\n2,3,2024-03-01T10:00:00Z\n"
    seen = {"2024-03-02": {1: "I", 2: "S"}, "2024-03-04": {2: "I"}}
    found, _ = load(content, observations=seen, start="2024-02-29T00:00+01:00", directed=True)
    assert found == [("1", "2", 1.0, 1), ("2", "3", 1.0, 0)]


@pytest.mark.parametrize("weights", [("0,5", "1.250,5"), ("0.5", "1,250.5"), ("5e-1", "1\xa0250,5")])
def test_decimal_marks_are_settled_by_the_column(load, weights):
    found, _ = load("from;to;weight\n1;2;{}\n2;3;{}\n".format(*weights), directed=True)
    assert [arc[2] for arc in found] == [0.5, 1250.5]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no rows"),
        ("1 2 5\n2 3 6\n", "`columns`"),
        ("giver,taker\n1,2\n", "line 1.*header or an edge"),
        ("1,2\n2,3\nsource,target\n", "line 3.*data above"),
        ("source,from,target\n1,1,2\n", "'source' and 'from' could both"),
        ("source,target\n1,2\n2,NA\n", "line 3: 'NA'"),
        ('source,target\n1,2\n"2,3\n3",4\n', "line 3.*several lines"),
        ('source,target,note,weight\n1,2,"a\nb",1\n2,3,,-1\n', "line 4: '-1'"),
        ("source,target,weight\n1,2,0,5\n", "line 2: '5'.*past the last header"),
        ("source,target,weight\n1,2,\n", "line 2: the weight is blank"),
        ("source;target;weight\n1;2;1,250\n", "could be 1250 or 1.25"),
        ("source,target,weight\n1,2,3\nTotal,2,3\n", "line 3.*total"),
        ("source,target,time\n1,2,500\n2,3,600\n", "contact_start"),
        ("source,target\nx,y\n", "share no label"),
        ("source,target\n1,René\n".encode("cp1252"), "`encoding`"),
        ("% bip unweighted\n1 2\n", "bipartite"),
        ("%%MatrixMarket matrix coordinate pattern general\n3 3 2\n1 2\n", "2 entries, but 1"),
        ("%%MatrixMarket matrix coordinate pattern general\n99999999999999 99999999999999 1\n1 2\n", "GiB"),
    ],
)
def test_doubtful_files_are_refused(load, content, message):
    with pytest.raises(InputError, match=message):
        load(content)


def test_columns_replace_a_header_and_encoding_is_obeyed(load):
    content = "giver,taker\n1,René\n".encode("cp1252")
    assert load(content, columns="target,source", directed=True, encoding="cp1252")[0] == plain(("René", "1"))


def test_labels_from_files_are_text_in_numeric_order(tmp_path):
    (tmp_path / "a.csv").write_text("source,target\n10,9\n007,7\nbed#1, e\u0301 \n\xe9,u\nU,v\n", "utf-8")
    assert read_graph(tmp_path / "a.csv", InputOptions(), 1)[1].tolist() == [
        *("007", "7", "9", "10", "U", "bed#1", "u", "v", "é")
    ]


def test_labels_that_look_alike_are_pointed_out(load):
    _, reading = load("source,target\nAda,Bo\nADA,Bo\n", observations={1: {"Bo": "S"}, 2: {"Bo": "I"}})
    assert any("'ADA', 'Ada'" in note for note in reading.notes)


def test_single_letters_are_nodes_not_a_header(load):
    assert load("u v\nv w\n", observations={1: {"u": "S"}, 2: {"u": "I"}}, directed=True)[0] == plain("uv", "vw")


def test_python_labels_come_back_as_given(load):
    grid = load(nx.grid_2d_graph(1, 2), observations={1: {(0, 0): "S"}, 2: {(0, 1): "I"}})[1]
    assert grid.labels.tolist() == [(0, 0), (0, 1)]
    gappy = pd.DataFrame({"source": [7, 8, 9], "target": [8, np.nan, 7]})
    assert load(gappy, observations={1: {"007": "S"}, 2: {"8": "I"}})[1].labels.tolist() == [7, 8, 9]


def test_networkx_keeps_isolated_nodes_weights_and_direction(load):
    graph = nx.MultiDiGraph([(1, 2, {"weight": 2}), (1, 2, {"weight": 0.5}), (2, 3)])
    graph.add_node(4)
    found, reading = load(graph)
    assert found == [("1", "2", 2.5, ALWAYS), ("2", "3", 1.0, ALWAYS)]
    assert reading.labels.tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("ends", "expected", "directed"),
    [([[1, 2], [2, 1]], ["12", "21"], False), ([[0, 2], [1, 1]], ["01", "21"], True)],
)
def test_matrices_and_edge_indices_are_directed_unless_symmetric(load, ends, expected, directed):
    for graph in (sp.csr_array((np.ones(2), ends), (4, 4)), SimpleNamespace(edge_index=np.array(ends), num_nodes=4)):
        found, reading = load(graph)
        assert (found, reading.account["nodes"], reading.account["directed"]) == (plain(*expected), 4, directed)


def test_a_graph_alone_is_read_over_the_given_steps():
    edges = pd.DataFrame({"source": ["b", "a", "a"], "target": ["a", "c", "c"], "time": [0, 1, 7]})
    assert arcs(*read_graph(edges, InputOptions(directed=True), 2)) == [("a", "c", 1.0, 1), ("b", "a", 1.0, 0)]


def test_importing_the_readers_loads_no_heavy_library():
    code = "import sys, hermes_pl.io; sys.exit(bool({'torch', 'networkx'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
