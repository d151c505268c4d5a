"""Outbreaks under rules other than the model's, and the tables that record them."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import scipy.sparse as sp

Rule = Callable[[np.ndarray, int], np.ndarray]
"""From the infection times so far and a time, each node's chance of being infected then."""


def adjacency_of(edges: pd.DataFrame, nodes: int) -> sp.csr_array:
    one_way = sp.csr_array((np.ones(len(edges)), (edges.source, edges.target)), (nodes, nodes))
    return ((one_way + one_way.T) > 0).astype(float)


def spread(rule: Rule, nodes: int, sources: np.ndarray, end: int, rng: np.random.Generator) -> np.ndarray:
    """Infection times, with `end + 1` for never."""
    times = np.full(nodes, end + 1)
    times[sources] = 0
    for now in range(1, end + 1):
        times[(times > end) & (rng.random(nodes) < rule(times, now))] = now
    return times


def line_list(outbreaks: np.ndarray, end: int) -> pd.DataFrame:
    """The cases of (outbreak, node) infection times."""
    outbreak, node = np.nonzero(outbreaks <= end)
    return pd.DataFrame({"outbreak": outbreak, "node": node, "infected": outbreaks[outbreak, node]})


def last_snapshots(outbreaks: np.ndarray, end: int) -> pd.DataFrame:
    outbreak, node = np.indices(outbreaks.shape).reshape(2, -1)
    state = np.where(outbreaks.ravel() <= end, "I", "S")
    return pd.DataFrame({"outbreak": outbreak, "node": node, "time": end, "state": state})
