"""GraphML and GEXF, in any namespace. networkx would drop times and defaults, and refuse mixed directions."""

import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element, fromstring

from hermes_pl.io.graphs.objects import Link

Nodes = dict[str, dict[str, str]]
"""Each node's attributes, by its id."""


def parse_graphml(content: bytes) -> tuple[Nodes, list[Link]]:
    root, graph = _only_graph(content)
    keys = {key.get("id"): key for key in root.iterfind("{*}key") if key.get("attr.name")}
    names = {number: key.attrib["attr.name"] for number, key in keys.items()}
    defaults = {
        names[k]: key.findtext("{*}default") for k, key in keys.items() if key.get("for") in ("edge", "all", None)
    }

    def data(element: Element) -> dict[str, str]:
        found = {
            names[key]: each.text or "" for each in element.iterfind("{*}data") if (key := each.get("key")) in names
        }
        return {"label": label} | found if (label := element.findtext("{*}data//{*}NodeLabel")) else found

    shared, one_way = {k: v for k, v in defaults.items() if v}, str(graph.get("edgedefault") == "directed").lower()
    links = [
        Link(edge.attrib["source"], edge.attrib["target"], edge.get("directed", one_way) == "true", shared | data(edge))
        for edge in graph.iterfind(".//{*}edge")
    ]
    return {node.attrib["id"]: data(node) for node in graph.iterfind(".//{*}node")}, links


def parse_gexf(content: bytes) -> tuple[Nodes, list[Link]]:
    """An edge gives a link for each of its spells, or for each weight that it has for a time."""
    graph, nodes, links = _only_graph(content)[1], {}, []
    declared = {kind: graph.findall(f"{{*}}attributes[@class='{kind}']/{{*}}attribute") for kind in ("node", "edge")}
    titles = {kind: {each.get("id"): each.get("title", "") for each in declared[kind]} for kind in declared}
    shared = {each.get("title"): value for each in declared["edge"] if (value := each.findtext("{*}default"))}

    def values(element: Element, kind: str) -> list[tuple[str, Element]]:
        found = element.iterfind("{*}attvalues/{*}attvalue")
        return [(titles[kind].get(key := each.get("for", each.get("id", "")), key), each) for each in found]

    for node in graph.iterfind(".//{*}node"):
        nodes[node.attrib["id"]] = {key: each.get("value", "") for key, each in values(node, "node")} | node.attrib
        shared |= {"the times of nodes": ""} if any(_spells(node)) else {}
    for edge in graph.iterfind(".//{*}edge"):
        own = shared | {key: value for key, value in edge.items() if key in ("weight", "label", "kind")}
        own |= {key: each.get("value", "") for key, each in values(edge, "edge")}
        weights = [(key, each) for key, each in values(edge, "edge") if key.lower() == "weight"]
        spells = [spell | {key: each.get("value")} for key, each in weights for spell in _spells(each)]
        one_way = edge.get("type", graph.get("defaultedgetype")) == "directed"
        links += [
            Link(edge.attrib["source"], edge.attrib["target"], one_way, own | spell)
            for spell in spells or list(_spells(edge)) or [{}]
        ]
    return nodes, links


def _spells(element: Element) -> Iterator[dict[str, str | None]]:
    for each in element.findall("*/{*}spell") + element.findall("*/{*}slice") or [element]:
        if each.get("startopen") or each.get("endopen"):
            raise ValueError("`startopen` and `endopen` are not read; write `start` and `end`")
        spells = [
            (time, time) for time in re.findall(r"[^<>\[\],; ]+", each.get("timestamps", each.get("timestamp", "")))
        ]
        spells += re.findall(r"\[([^,]+),([^\]]+)\]", each.get("intervals", ""))
        spells += [(each.get("start"), each.get("end"))] * ("start" in each.attrib or "end" in each.attrib)
        yield from ({"start": start, "end": end} for start, end in spells)


def _only_graph(content: bytes) -> tuple[Element, Element]:
    root = fromstring(content)
    if len(graphs := root.findall("{*}graph")) != 1 or root.find(".//{*}hyperedge") is not None:
        raise ValueError(f"it must hold one graph and no hyperedges, and holds {len(graphs)}")
    return root, graphs[0]
