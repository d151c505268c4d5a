"""The graph coloring that says which nodes can be updated concurrently."""

from typing import NamedTuple

import numpy as np

from hermes_pl.backends.compiler.jit import kernel
from hermes_pl.data.model_data import ModelData
from hermes_pl.model.state import is_heterogeneous

MAX_NON_HUB_DEGREE = 48  # A node of a higher degree is a hub: its infector is sampled, and it gets a thread group.
FIRST_RANK = -1
_COLORS_PER_PASS = 63  # The bits of a non-negative int64.


class Coloring(NamedTuple):
    """The nodes with a censored time, by color. Two of one color are not adjacent, and share no out-neighbor but hubs.

    A distance-2 coloring of the whole graph would need as many colors as the largest degree.
    """

    hubs: np.ndarray
    hub_colors: list[np.ndarray]
    other_colors: list[np.ndarray]

    @classmethod
    def from_data(cls, data: ModelData, hubs: np.ndarray) -> Coloring:
        degrees = get_degrees(data, np.arange(data.size))
        is_hub = np.zeros(data.size, bool)
        is_hub[hubs] = True
        colors = []
        for is_selected in (is_hub, ~is_hub):
            nodes = np.flatnonzero(is_selected & data.bounds.are_censored())
            # Decreasing degree needs fewer colors, and gives the threads of one launch similar work.
            nodes = nodes[np.argsort(-degrees[nodes], kind="stable")].astype(np.int32)
            colors.append(_split_by_color(data, nodes, is_hub))
        return cls(hubs, *colors)

    def compute_ranks(self, data: ModelData) -> np.ndarray:
        """Return each node's rank in a `ReversibleScan`: the index of its color, with the sink after all colors.

        Hubs and nodes with a known infection time have `FIRST_RANK`.
        """
        ranks = np.full(data.size, FIRST_RANK, np.int32)
        for rank, nodes in enumerate(self.other_colors):
            ranks[nodes] = rank
        ranks[data.bounds.widths().infection == 0] = FIRST_RANK
        ranks[data.sink] = len(self.other_colors)
        return ranks


def find_hubs(data: ModelData) -> np.ndarray:
    """Return the hubs. Heterogeneous transmission has none, as its updates do not condition on `HubInfectors`."""
    is_hub = (get_degrees(data, np.arange(data.size)) > MAX_NON_HUB_DEGREE) & (not is_heterogeneous(data))
    return np.flatnonzero(is_hub).astype(np.int32)


def get_degrees(data: ModelData, nodes: np.ndarray) -> np.ndarray:
    """Return the larger of each node's in-degree and out-degree."""
    degrees = (edges.offsets[nodes + 1] - edges.offsets[nodes] for edges in (data.incoming, data.outgoing))
    return np.maximum(*degrees).astype(np.int64)


def _split_by_color(data: ModelData, nodes: np.ndarray, is_hub: np.ndarray) -> list[np.ndarray]:
    """Color `nodes` greedily in their order, in passes of `_COLORS_PER_PASS` colors."""
    classes = []
    while len(nodes):
        colors = np.empty(len(nodes), np.int8)
        _assign_colors(data.proposal_view, nodes, is_hub, colors, np.zeros(data.size, np.int64))
        boundaries = np.cumsum(np.bincount(colors))[:_COLORS_PER_PASS]
        *colored, nodes = np.split(nodes[np.argsort(colors, kind="stable")], boundaries)
        classes += colored
    return classes


@kernel
def _assign_colors(
    data: ModelData, nodes: np.ndarray, is_hub: np.ndarray, colors: np.ndarray, writer_colors: np.ndarray
) -> None:
    """Give each of `nodes` the lowest color without a write conflict, or `_COLORS_PER_PASS` if there is none.

    An update writes to its node and to its out-neighbors, except to hubs and the sink. `writer_colors` starts at 0, and
    holds for each node the bit mask of the colors that write to it.
    """
    incoming = data.incoming
    outgoing = data.outgoing
    for index, node in enumerate(nodes):
        conflicts = writer_colors[node]
        for edge in range(outgoing.offsets[node], outgoing.offsets[node + 1]):
            conflicts |= writer_colors[outgoing.neighbor[edge]]
        if is_hub[node]:
            for edge in range(incoming.offsets[node], incoming.offsets[node + 1]):
                conflicts |= writer_colors[incoming.neighbor[edge]] * is_hub[incoming.neighbor[edge]]
        color = 0
        while color < _COLORS_PER_PASS and conflicts >> color & 1:
            color += 1
        colors[index] = color
        if color < _COLORS_PER_PASS:
            writer_colors[node] |= 1 << color
            for edge in range(outgoing.offsets[node], outgoing.offsets[node + 1]):
                neighbor = outgoing.neighbor[edge]
                if not is_hub[neighbor] and neighbor != data.sink:
                    writer_colors[neighbor] |= 1 << color
