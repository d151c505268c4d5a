"""Which nodes and edges of a large graph are drawn."""

import numpy as np

from hermes_pl.data import Contacts, Groups


def neighbourhood(contacts: Contacts, seeds: np.ndarray, count: int) -> np.ndarray:
    """The `count` nodes nearest to the first seed, in order of number. Later seeds go on where one reaches too few."""
    taken, room = np.zeros(contacts.nodes, bool), count
    for seed in seeds:
        ring = np.array([seed])
        while len(ring := ring[~taken[ring]][:room]):
            taken[ring], room = True, room - len(ring)
            ring = np.unique(contacts.target[_arcs_from(contacts, ring)])
        if not room:
            break
    return np.flatnonzero(taken)


def pairs_among(contacts: Contacts, nodes: np.ndarray) -> np.ndarray:
    """(2, pair) positions in `nodes` of those that are ever in contact, either way, each pair once."""
    position = np.full(contacts.nodes, -1)
    position[nodes] = np.arange(len(nodes))
    arcs = _arcs_from(contacts, nodes)
    arcs = arcs[position[contacts.target[arcs]] >= 0]
    joined = np.zeros((len(nodes), len(nodes)), bool)
    joined[position[contacts.source[arcs]], position[contacts.target[arcs]]] = True
    groups = contacts.groups
    shown = position[groups.node] >= 0
    one, other, _ = Groups(groups.group[shown], position[groups.node[shown]], groups.layer).pairs()
    joined[one, other] = True
    return np.array(np.divmod(np.flatnonzero(np.triu(joined | joined.T)), len(nodes)))


def thinned(pairs: np.ndarray, count: int) -> np.ndarray:
    """A sample of `count` pairs, taken in rounds over the nodes so that those with few contacts keep them."""
    if pairs.shape[1] <= count:
        return pairs
    pairs = pairs[:, np.random.default_rng(0).permutation(pairs.shape[1])]
    ends = pairs.T.ravel().astype(np.int16)  # which NumPy sorts by radix
    order, turn, degrees = np.argsort(ends, kind="stable"), np.empty(len(ends), int), np.bincount(ends)
    turn[order] = np.arange(len(ends)) - np.repeat(degrees.cumsum() - degrees, degrees)
    return pairs[:, np.argsort(np.minimum(turn[::2], turn[1::2]), kind="stable")[:count]]


def _arcs_from(contacts: Contacts, nodes: np.ndarray) -> np.ndarray:
    firsts, stops = contacts.offsets[nodes], contacts.offsets[nodes + 1]
    return np.arange((stops - firsts).sum()) + np.repeat(stops - (stops - firsts).cumsum(), stops - firsts)
