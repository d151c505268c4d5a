import networkx as nx
import pandas as pd
import pytest
from reported import HOSTILE, NAMES, reconstruct

import hermes_pl


@pytest.fixture(scope="session")
def lattice():
    case = hermes_pl.simulate(family="lattice", nodes=100, degree=4, end=8, sources=2, infection_rate=0.3)
    return case, reconstruct(case.edges, case.snapshots, **case.keywords)


@pytest.fixture(scope="session")
def hostile():
    """The first label is not in the graph, so that the notes on what was read cite it."""
    snapshots = {"2024-03-03": dict(zip(HOSTILE, "SIIIISS", strict=True)), "2024-03-06": dict.fromkeys(HOSTILE, "I")}
    return reconstruct(nx.path_graph(HOSTILE[1:]), snapshots, start="2024-03-01", end="2024-03-08", model="sir")


@pytest.fixture(scope="session")
def forecast(lattice):
    case = lattice[0]
    return reconstruct(case.edges, case.snapshots, **case.keywords | {"end": 14}, steps=100, chains=16)


@pytest.fixture(scope="session")
def weekly():
    dates = [f"2024-03-{day:02}" for day in (5, 7, 12, 16, 23, 30)]
    cases = pd.DataFrame({"node": NAMES, "infected": [*dates, "never"]})
    graph = nx.relabel_nodes(
        nx.Graph([(0, 1), (0, 2), (1, 2), (2, 3), (3, 4), (2, 4), (4, 5), (5, 6)]), NAMES.__getitem__
    )
    return reconstruct(graph, cases, start="2024-03-01", step="1W", observed_until="2024-04-04", steps=200)
