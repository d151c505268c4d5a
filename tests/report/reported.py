"""Quick results to draw."""

import networkx as nx

import hermes_pl

HOSTILE = [
    "<script>window.hacked=1</script>",
    "</script><b>x</b>",
    "<b>bold</b>",
    '<a href="x">y</a>',
    "<img src=x onerror=window.hacked=1>",
    "&lt; %{x} $a$",
    "<!-- {{ 7*7 }}",
]
NAMES = [f"Amara Okonkwo-{part} (ward 3, bed 1)" for part in ("Lindqvist", "Lindberg")]
NAMES += ["山田\u3000太郎", "Bo", "Chiara Rossi", "Dmitri", "Eve"]


def reconstruct(graph, observations, **keywords):
    return hermes_pl.reconstruct(graph, observations, **{"steps": 20, "chains": 4} | keywords)


def on_a_path(states, **keywords):
    observations = {time: dict(enumerate(letters)) for time, letters in states.items()}
    return reconstruct(nx.path_graph(len(states[max(states)])), observations, **{"sources": 1} | keywords)
