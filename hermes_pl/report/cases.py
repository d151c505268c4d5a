"""What the page knows of each node, for its table and its cards."""

from typing import Any

import numpy as np

from hermes_pl.model.progression import INFECTION, INFECTIOUS, RECOVERY
from hermes_pl.report.chart import largest
from hermes_pl.report.names import distinct
from hermes_pl.results.result import Result
from hermes_pl.results.transmissions import CAUSE_LABELS, Transmissions

MOST_NODES, LONGEST_NAME, MOST_INFECTEES = 20_000, 120, 25
ROOM, NODE_BYTES, LINK_BYTES = 1_200_000, 14, 7
"""About what the nodes may take in all once packed, and what one takes beside its name."""

EVENTS = {INFECTION: "Infection", INFECTIOUS: "Onset", RECOVERY: "Recovery"}


def case_data(result: Result, drawn: np.ndarray) -> dict[str, Any]:
    """Columns over the listed nodes, with times as steps. `names` goes on to others that their links mention.

    If all do not fit, the nodes that are `drawn` in figures come first.
    """
    data, estimates, spans, links = result.data, result.estimates, result.spans, result.indexed_transmissions
    nodes, row = _listed(result, drawn), np.full(len(result.labels), -1)
    row[data.node_indices] = np.arange(data.size - 1)
    own = row[nodes]  # -1 is the sink, which stands for all the others
    kept = _kept_links(links, own)
    infector, infectee = links.infector[kept], data.node_indices[links.infectee[kept]]
    by_contact = infector >= 0
    infector[by_contact] = data.node_indices[infector[by_contact]]
    named = np.append(nodes, np.setdiff1d(np.append(infector[by_contact], infectee), nodes))
    row[named] = np.arange(len(named))
    delay = result.reading.problem.disease.presymptomatic * (np.arange(len(estimates.mean)) == INFECTIOUS)[:, None]
    times = [
        (np.array(each)[:, own] + delay).clip(max=data.end + 1)
        for each in (estimates.rounded, estimates.low, estimates.high)
    ]
    events = [
        event for event in EVENTS if event < len(delay) and (event != RECOVERY or result.reading.problem.recovers)
    ]
    chances = {"infected": estimates.infected[own], "source": estimates.source[own]}
    if spans.has_forecast:
        immune = result.reading.problem.evidence.immune[nodes]
        chances["infectedBefore"] = np.where(immune, 0, 1 - result.step_probabilities[nodes, spans.observed, 0])
    if "infectivity" in result.nodes:
        chances["infectivity"] = np.nan_to_num(result.nodes["infectivity"].to_numpy()[nodes])
    return {
        "spans": spans._asdict(),
        "names": distinct(result.labels[named].tolist(), LONGEST_NAME),
        "nodes": nodes.tolist(),
        "unlisted": len(row) - len(nodes),
        "immune": np.flatnonzero(result.reading.problem.evidence.immune[nodes]).tolist(),
        "events": {EVENTS[event]: [each[event].tolist() for each in times] for event in events},
        **{name: _rounded(values) for name, values in (chances | {"onward": links.onward[own]}).items()},
        "layers": distinct(result.reading.problem.contacts.layers, LONGEST_NAME),
        "links": {
            "infector": np.where(by_contact, row[infector.clip(0)], infector).tolist(),
            "infectee": row[infectee].tolist(),
            "probability": _rounded(links.probability[kept]),
            "layer": links.layer[kept].tolist(),
        },
    }


def _rounded(values: np.ndarray) -> list[float]:
    return np.round(values.astype(float), 3).tolist()


def _listed(result: Result, drawn: np.ndarray) -> np.ndarray:
    """In order of number. After the drawn ones, likely sources and large spreaders are the last to be left out."""
    estimates, links, members = result.estimates, result.indexed_transmissions, result.data.node_indices
    interest, causes = np.zeros((2, len(result.labels)))
    interest[members] = (1e-3 + estimates.infected + 5 * estimates.source + links.onward)[:-1]
    interest[drawn] += interest.max()
    causes[members] = np.bincount(links.infectee, minlength=result.data.size)[:-1]
    candidates = np.flatnonzero((interest > 0) | (len(interest) <= MOST_NODES))
    nodes = candidates[largest(interest[candidates], MOST_NODES)]
    names = np.array(
        [len(str(label)[:LONGEST_NAME].encode(errors="replace")) for label in result.labels[nodes].tolist()]
    )
    sizes = NODE_BYTES + names + LINK_BYTES * causes[nodes]
    if sizes.sum() > ROOM or len(nodes) < len(candidates):  # then links lead to further names, both ways
        sizes += 2 * causes[nodes] * (names + LINK_BYTES)
    return np.sort(nodes[: max(np.searchsorted(np.cumsum(sizes), ROOM), 1)])


def _kept_links(links: Transmissions, nodes: np.ndarray) -> np.ndarray:
    """All causes of these nodes of the core, and each one's likeliest infectees."""
    infector, chances = links.infector, links.probability
    listed = np.zeros(len(links.onward) + len(CAUSE_LABELS), bool)  # what stands for no infector counts from the end
    listed[nodes[nodes >= 0]] = True
    kept = listed[links.infectee]
    others = np.flatnonzero(~kept & listed[infector])
    others = others[np.lexsort((-chances[others], infector[others]))]
    kept[others[np.arange(len(others)) - np.searchsorted(infector[others], infector[others]) < MOST_INFECTEES]] = True
    return np.flatnonzero(kept)
