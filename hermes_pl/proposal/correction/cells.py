"""Input features of the correction head.

A *cell* is one (event, node, time) combination within the bounds of an unobserved event time. Its features describe the
time itself, the neighbors' infection times, the outbreak's observed event times, and the node's histograms from
recorded outbreaks, in that order.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.ndimage import gaussian_filter1d

from hermes_pl.data.model_data import ModelData
from hermes_pl.data.time_weights import EventTimeIndex, get_event_time_offsets
from hermes_pl.model.progression import INFECTION
from hermes_pl.proposal.correction.histograms import HISTOGRAM_FEATURE_COUNT, Calendar, NodeTimeHistograms

RBF_COUNT = 6  # Gaussian radial basis functions of time, evenly spaced over the time horizon.
BANDWIDTHS = (0.03, 0.12)  # For smoothing the outbreak's observed event times, as fractions of the time horizon.

TIME_FEATURE_COUNT = 10 + RBF_COUNT
NEIGHBOR_FEATURE_COUNT = 9
OUTBREAK_FEATURE_COUNT = len(BANDWIDTHS) + 3
CELL_FEATURE_COUNT = TIME_FEATURE_COUNT + NEIGHBOR_FEATURE_COUNT + OUTBREAK_FEATURE_COUNT + HISTOGRAM_FEATURE_COUNT


class CellInputs(NamedTuple):
    """The correction's inputs for the cells of a range of nodes."""

    node: np.ndarray  # (cell,) node index in the `ModelData`.
    cell: np.ndarray  # (cell,) index into `TimeWeights.log_values`.
    features: np.ndarray  # (cell, CELL_FEATURE_COUNT)


class CellFeatureBuilder:
    """Computes the cell features of one outbreak. The constructor precomputes the arrays that all nodes share.

    Args:
        data: The outbreak's model data.
        calendar: The mapping from its steps to the user's time axis.
        histograms: The event time histograms from the recorded outbreaks.
    """

    def __init__(self, data: ModelData, calendar: Calendar, histograms: NodeTimeHistograms) -> None:
        self.data = data
        self.calendar = calendar
        self.histograms = histograms
        self.offsets = get_event_time_offsets(data.bounds)
        incoming = data.incoming
        times = np.arange(-1, data.end + 3, dtype=np.float32)
        weight = np.minimum(incoming.weight, 10) * (incoming.stop_step - incoming.start_step) / data.end
        self.adjacency = sp.csr_array((weight, incoming.neighbor, incoming.offsets), (data.size,) * 2, np.float32)
        earliest, latest = (side.infection[:, None] for side in data.bounds)
        # (node, time + 1): the probability of infection by that time, if the time is uniform within its bounds.
        self.infection_cdf = ((times.clip(max=data.end) - earliest + 1) / (latest - earliest + 1)).clip(0, 1)
        self.is_infection_observed = (earliest == latest).astype(np.float32)
        self.outbreak_features = [self._compute_outbreak_features(*bounds) for bounds in zip(*data.bounds, strict=True)]

    def read(self, nodes: slice, counts: np.ndarray) -> CellInputs:
        """Return the inputs for the cells of `nodes`, given their (node, event, column) histogram `counts`."""
        data = self.data
        bounds = self.data.bounds.map(lambda bound: bound[nodes])
        cells = EventTimeIndex.from_bounds(bounds)
        adjacency = self.adjacency[nodes]
        inputs_by_event = []
        infected_weight = adjacency @ self.infection_cdf
        observed_weight = adjacency @ (self.infection_cdf * self.is_infection_observed)
        for event, (earliest, latest) in enumerate(zip(*bounds, strict=True)):
            is_selected = (cells.event == event) & (earliest < latest)[cells.node]
            node = cells.node[is_selected]
            time = cells.time[is_selected]
            columns = [
                *_compute_time_features(time, earliest[node], latest[node], data.end, event),
                *_compute_neighbor_features(infected_weight, observed_weight, node, time),
                *(column[time] for column in self.outbreak_features[event]),
            ]
            histogram_features = self.histograms.compute_features(counts, event, node, time, data.end, self.calendar)
            features = np.column_stack([np.stack(columns, axis=1, dtype=np.float32), histogram_features])
            inputs_by_event.append((node + nodes.start, self.offsets[event][node + nodes.start] + time, features))
        return CellInputs(*map(np.concatenate, zip(*inputs_by_event, strict=True)))

    def _compute_outbreak_features(self, earliest: np.ndarray, latest: np.ndarray) -> list[np.ndarray]:
        """Return features by time, for 0..end + 1, of the exactly observed times of one event with these bounds.

        They are the log density for each of `BANDWIDTHS`, the centered CDF, its absolute value, and the log count.
        """
        end = self.data.end
        counts = np.bincount(latest[earliest == latest], minlength=end + 2).astype(float)
        counts[-1] = 0  # Time `end + 1` means that the event never occurred.
        total = counts.sum()
        cdf = (np.cumsum(counts) - counts / 2 + 0.5) / (counts.sum() + 1)
        smoothed_counts = [gaussian_filter1d(counts, bandwidth * end) for bandwidth in BANDWIDTHS]
        log_densities = [np.log((smoothed * (end + 1) + 1) / (total + 1)) for smoothed in smoothed_counts]
        return [*log_densities, (2 * cdf - 1), np.abs(2 * cdf - 1), np.full(end + 2, np.log1p(total) / 3)]


def _compute_time_features(
    time: np.ndarray, earliest: np.ndarray, latest: np.ndarray, end: int, event: int
) -> list[np.ndarray]:
    """Return `TIME_FEATURE_COUNT` (cell,) features of each cell's `time`, given its bounds `earliest` and `latest`."""
    relative_time = time / end
    indicators = [time == 0, time == 1, time == end, time > end, time == earliest, time == latest]
    radial_basis = [
        np.exp(-(((relative_time - center) * (RBF_COUNT - 1)) ** 2)) for center in np.linspace(0, 1, RBF_COUNT)
    ]
    trends = [2 * relative_time - 1, np.log1p(time) / 2, 2 * (time - earliest) / (latest - earliest) - 1]
    return [*indicators, *trends, np.full(len(time), event != INFECTION), *radial_basis]


def _compute_neighbor_features(
    infected_weight: np.ndarray, observed_weight: np.ndarray, node: np.ndarray, time: np.ndarray
) -> list[np.ndarray]:
    """Return `NEIGHBOR_FEATURE_COUNT` (cell,) features of the neighbors' infection times.

    Args:
        infected_weight: The expected edge weight from neighbors infected before each time, as (node, time).
        observed_weight: The same, for only the neighbors whose infection time is observed exactly.
        node: Each cell's row in those arrays.
        time: Each cell's time.
    """
    columns = []
    for cumulative_weight in (infected_weight, observed_weight):
        weight_before = cumulative_weight[node, time]
        columns += [
            np.log1p(weight_before),
            weight_before / (cumulative_weight[node, -1] + 0.1),
            np.log1p(np.cumsum(cumulative_weight, axis=1)[node, time]) / 2,
        ]
    # The weight of the neighbors with an observed infection at exactly `time + shift`.
    adjacent_weights = (
        observed_weight[node, time + shift + 1] - observed_weight[node, (time + shift).clip(0)] for shift in (-1, 0, 1)
    )
    return [*columns, *(np.log1p(weight.clip(0)) for weight in adjacent_weights)]
