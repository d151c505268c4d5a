"""Pajek networks and projects. networkx would merge vertices that share a label, and take a partition for edges."""

import re
from collections.abc import Iterator

import numpy as np

from hermes_pl.io.graphs.objects import Link
from hermes_pl.io.graphs.xml import Nodes
from hermes_pl.system.memory import require_problem_memory


def parse_pajek(text: str) -> tuple[Nodes, list[Link]]:
    """Partitions, vectors and the like are passed over."""
    nodes: Nodes = {}
    links, in_network, first_mode = list[Link](), True, 0
    for section in re.split(r"(?m)^\s*\*(?=[A-Za-z])", text)[1:]:
        title, *lines = (line for line in map(str.strip, section.split("\n")) if line and not line.startswith("%"))
        kind, *numbers = title.lower().split()
        if not re.fullmatch("vertices|matrix|(arcs|edges)(list)?", kind):
            in_network = kind == "network"
        elif in_network and kind == "vertices":
            if nodes:
                raise ValueError("it holds several *Network sections")
            require_problem_memory(int(numbers[0]), 0, 20)  # a node here takes as much as twenty node-steps
            nodes = {str(k + 1): {"label": str(k + 1)} for k in range(int(numbers[0]))}
            first_mode = int([*numbers, "0"][1])
            for number, quoted, plain in re.findall(r'(?m)^(\d+)\s+(?:"(.*?)"(?!\S)|(\S+))', "\n".join(lines)):
                nodes[str(int(number))]["label"] = quoted or plain
        elif in_network:
            relation = {"relation": title.partition(":")[2].replace('"', "")} if ":" in title else {}
            rows = _matrix(lines, len(nodes), first_mode) if kind == "matrix" else _rows(lines, kind.endswith("list"))
            one_way = kind.startswith("arcs") or (kind == "matrix" and not first_mode)
            links += [Link(str(u), str(v), one_way, relation | data) for u, v, data in rows]
    for stray in {end for link in links for end in link[:2]} - nodes.keys():
        raise ValueError(f"an edge has the vertex {stray}, but there are {len(nodes)}")
    return nodes, links


def _rows(lines: list[str], are_lists: bool) -> Iterator[tuple[int, int, dict[str, str | None]]]:
    """A line may open with its relation, and close with its times, as in [1-5,7,9-*]."""
    for line in lines:
        relation, cells, times = re.findall(r"^(?:(\d+):)?(.*?)(?:\[([\d\s,*-]+)\])?$", line)[0]
        source, *rest = cells.split()
        data = {"relation": relation} if relation else {}
        data |= {"weight": rest[1]} if not are_lists and rest[1:] and not rest[1][0].isalpha() else {}
        spans = [span.replace("*", "").split("-") for span in times.split(",") if span]
        for spell in [{"start": span[0], "end": span[-1]} for span in spans] or [{}]:
            yield from (
                (abs(int(source)), abs(int(target)), data | spell) for target in (rest if are_lists else [rest[0]])
            )


def _matrix(lines: list[str], nodes: int, first_mode: int) -> Iterator[tuple[int, int, dict[str, str | None]]]:
    """With two modes, the rows are of the first and the columns of the second."""
    cells = np.array(" ".join(lines).split()).reshape(first_mode or nodes, nodes - first_mode)
    for row, column in np.argwhere(cells.astype(float)).tolist():
        yield row + 1, first_mode + column + 1, {"weight": str(cells[row, column])}
