"""Per-node histograms of the event times in recorded outbreaks.

Counts need no fitting, so they are informative even for a node that appears in one outbreak. During training, each
outbreak's counts are subtracted before its features are computed (leave-one-out).

Each event has a histogram on two axes: the *relative* axis spans the time horizon of each outbreak, and the *calendar*
axis spans all recorded outbreaks. A *position* is a coordinate on either axis, from 0 to 1.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from hermes_pl.data import EventTimeBounds
from hermes_pl.proposal.correction.graph_sample import GraphSample

RELATIVE_BIN_COUNT = 21
CALENDAR_BIN_COUNT = 48

# The layout of the last axis of `NodeTimeHistograms.counts`.
RELATIVE_COLUMNS = slice(0, RELATIVE_BIN_COUNT)
CALENDAR_COLUMNS = slice(RELATIVE_BIN_COUNT, RELATIVE_BIN_COUNT + CALENDAR_BIN_COUNT)
TIME_ZERO_COLUMN = CALENDAR_COLUMNS.stop  # Number of outbreaks in which the event occurred at time 0.
OCCURRENCE_COLUMN = CALENDAR_COLUMNS.stop + 1  # Number of outbreaks in which it is known to have occurred.
COLUMN_COUNT = CALENDAR_COLUMNS.stop + 2

SMOOTHING_SETTINGS = ((0.04, 1.0), (0.15, 1.0), (0.08, 8.0))
"""Pairs of a kernel bandwidth, as a fraction of the axis, and the pseudocount of the pooled histogram, in events."""

HISTOGRAM_FEATURE_COUNT = 2 * (len(SMOOTHING_SETTINGS) + 3) + 5  # For the two axes, and for the last two columns.

_MIN_POSITION_STD = 0.05  # Added to the standard deviation of a node's positions, so that z-scores are finite.


class Calendar(NamedTuple):
    """An evenly spaced grid on the user's time axis, such as an outbreak's steps."""

    start: float
    step: float
    dated: bool  # Whether the times are dates, in days since 1970. Otherwise they are the user's numbers.


class RecordedCases(NamedTuple):
    """The nodes of one recorded outbreak that may have been infected."""

    labels: np.ndarray  # In the string form that is used to match labels.
    bounds: EventTimeBounds
    end: int
    calendar: Calendar


@dataclass(frozen=True, eq=False)
class NodeTimeHistograms:
    """The event time histograms of all nodes in a set of recorded outbreaks.

    Attributes:
        labels: The node label of each row of `counts`.
        counts: The (label, event, COLUMN_COUNT) counts.
        outbreaks: The number of recorded outbreaks.
        calendar: The grid of the calendar bins.
        graph: A sample of the graph on which the outbreaks occurred.
    """

    labels: list[str]
    counts: np.ndarray
    outbreaks: int
    calendar: Calendar
    graph: GraphSample

    @classmethod
    def from_records(cls, records: list[RecordedCases], graph: GraphSample) -> NodeTimeHistograms:
        """Build the histograms of `records`."""
        start_time = min(record.calendar.start for record in records)
        end_time = max(record.calendar.start + record.end * record.calendar.step for record in records)
        calendar = Calendar(start_time, (end_time - start_time) / (CALENDAR_BIN_COUNT - 1), records[0].calendar.dated)
        labels = pd.unique(np.concatenate([record.labels for record in records])).tolist()
        counts = np.zeros((len(labels), len(records[0].bounds.earliest), COLUMN_COUNT), np.float32)
        histograms = cls(labels, counts, len(records), calendar, graph)
        for record in records:
            counts[histograms.rows(record.labels)] += histograms.counts_in(record)
        return histograms

    def rows(self, labels: Iterable[str]) -> np.ndarray:
        """Return the row of `counts` for each of `labels`, or -1 for a label that is in no record."""
        return np.array([self._row_by_label.get(label, -1) for label in labels], np.int64)

    def counts_at(self, rows: np.ndarray) -> np.ndarray:
        """Return the (row, event, COLUMN_COUNT) counts at `rows`, with zeros where the row is -1."""
        result = np.zeros((len(rows), *self.counts.shape[1:]), np.float32)
        result[rows >= 0] = self.counts[rows[rows >= 0]]
        return result

    def counts_in(self, record: RecordedCases) -> np.ndarray:
        """Return the (node, event, COLUMN_COUNT) counts that `record` contributes. Only exact times enter the bins."""
        result = np.zeros((len(record.labels), *self.counts.shape[1:]), np.float32)
        for event, (earliest, latest) in enumerate(zip(*record.bounds, strict=True)):
            result[:, event, OCCURRENCE_COLUMN] = latest <= record.end
            result[:, event, TIME_ZERO_COLUMN] = latest == 0
            observed_nodes = np.flatnonzero((earliest == latest) & (latest <= record.end))
            for columns, position in self._compute_positions(latest[observed_nodes], record.end, record.calendar):
                result[observed_nodes, event, columns] = _compute_bin_weights(position, columns.stop - columns.start)
        return result

    def compute_features(
        self, counts: np.ndarray, event: int, node: np.ndarray, time: np.ndarray, end: int, calendar: Calendar
    ) -> np.ndarray:
        """Return (cell, HISTOGRAM_FEATURE_COUNT) features that compare each cell's time with its node's histograms.

        For each axis, the features are the smoothed log ratios of the node's density to the pooled density of all
        nodes, and the time's deviation from the node's mean. The last five compare how often the node had the event, at
        time 0 and at all, with the pooled frequencies.

        Args:
            counts: The (node, event, COLUMN_COUNT) counts of the nodes.
            event: The event of all the cells.
            node: Each cell's row of `counts`.
            time: Each cell's time, in 0..end + 1.
            end: The last step of the outbreak.
            calendar: The mapping from the outbreak's steps to the user's time axis.
        """
        node_counts = counts[:, event]
        pooled_counts = self._pooled_counts[event]
        steps = np.arange(end + 2)
        columns = []
        for bins, position in self._compute_positions(steps.clip(max=end), end, calendar):
            histogram = node_counts[:, bins]
            bin_count = bins.stop - bins.start
            event_count = histogram.sum(axis=1)
            pooled_pmf = (pooled_counts[bins] + 1 / bin_count) / (pooled_counts[bins].sum() + 1)
            for bandwidth, pseudocount in SMOOTHING_SETTINGS:
                kernel = _build_smoothing_kernel(bin_count, bandwidth) @ _compute_bin_weights(position, bin_count).T
                ratio = (histogram @ kernel / (pooled_pmf @ kernel) + pseudocount) / (
                    event_count[:, None] + pseudocount
                )
                columns.append(np.log(ratio[node, time]))
            bin_positions = np.linspace(0, 1, bin_count)
            mean, mean_square = (
                (histogram + pooled_pmf) @ bin_positions**power / (event_count + 1) for power in (1, 2)
            )
            deviation = position[time] - mean[node]
            z_score = np.abs(deviation) / (np.sqrt((mean_square - mean**2).clip(0))[node] + _MIN_POSITION_STD)
            columns += [
                feature * (event_count > 0)[node]
                for feature in (2 * deviation, 2 * np.abs(deviation), np.log1p(z_score**2))
            ]
        # The calendar features are 0 if `_compute_positions` omitted that axis.
        columns += [np.zeros(len(node))] * (2 * (len(SMOOTHING_SETTINGS) + 3) - len(columns))

        occurrence_count = node_counts[:, OCCURRENCE_COLUMN]
        pooled_time_zero_rate = (pooled_counts[TIME_ZERO_COLUMN] + 1) / (pooled_counts[OCCURRENCE_COLUMN] + 2)
        time_zero_ratio = (node_counts[:, TIME_ZERO_COLUMN] / pooled_time_zero_rate + 2) / (occurrence_count + 2)
        log_time_zero_ratio = np.log(time_zero_ratio)[node]
        mean_occurrence_count = pooled_counts[OCCURRENCE_COLUMN] / max(len(self.labels), 1)
        occurrence_ratio = (occurrence_count + 1) / (mean_occurrence_count + 1)
        log_occurrence_ratio = np.log(occurrence_ratio)[node] * (occurrence_count > 0)[node]
        columns += [
            log_time_zero_ratio,
            log_time_zero_ratio * (time == 0),
            log_occurrence_ratio,
            log_occurrence_ratio * (time > end),
            np.log1p(occurrence_count)[node] / 3,
        ]
        return np.stack(columns, axis=1, dtype=np.float32)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as built-in types and tensors, which `torch.load(weights_only=True)` accepts."""
        fields = {"labels": self.labels, "outbreaks": self.outbreaks, **self.graph._asdict()}
        return fields | {"counts": torch.from_numpy(self.counts), "calendar": list(self.calendar)}

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> NodeTimeHistograms:
        """Restore the histograms from the output of `to_dict`."""
        counts = fields["counts"].cpu().numpy()
        calendar = Calendar(*fields["calendar"])
        graph = GraphSample(fields["edges"], fields.get("non_edges", []))  # Formats 2 to 4 have no non-edges.
        return cls(fields["labels"], counts, fields["outbreaks"], calendar, graph)

    @cached_property
    def digest(self) -> bytes:
        """The SHA-256 hash of `counts` and `labels`."""
        return hashlib.sha256(self.counts.tobytes() + repr(self.labels).encode()).digest()

    def __deepcopy__(self, memo: Any) -> NodeTimeHistograms:
        return self  # The object is immutable and may be large.

    @cached_property
    def _row_by_label(self) -> dict[str, int]:
        return {label: row for row, label in enumerate(self.labels)}

    @cached_property
    def _pooled_counts(self) -> np.ndarray:
        """The (event, COLUMN_COUNT) counts, summed over all nodes."""
        return self.counts.sum(axis=0, dtype=np.float64)

    def _compute_positions(self, steps: np.ndarray, end: int, calendar: Calendar) -> list[tuple[slice, np.ndarray]]:
        """Return, for each axis, its columns of `counts` and the positions of an outbreak's `steps` on it.

        The calendar axis is omitted if only one of `calendar` and `self.calendar` uses dates.
        """
        calendar_bins = (calendar.start + steps * calendar.step - self.calendar.start) / self.calendar.step
        axes = [
            (RELATIVE_COLUMNS, steps / end),
            (CALENDAR_COLUMNS, (calendar_bins / (CALENDAR_BIN_COUNT - 1)).clip(0, 1)),
        ]
        return axes if calendar.dated == self.calendar.dated else axes[:1]


def _compute_bin_weights(position: np.ndarray, bin_count: int) -> np.ndarray:
    """Return (position, bin) weights that interpolate each position linearly between its two nearest bins."""
    return (1 - np.abs(position[:, None] * (bin_count - 1) - np.arange(bin_count))).clip(0)


@cache
def _build_smoothing_kernel(bin_count: int, bandwidth: float) -> np.ndarray:
    """Return an unnormalized (bin, bin) kernel. Its tails are heavy, so that no density ratio overflows."""
    bin_positions = np.linspace(0, 1, bin_count)
    return 1 / (1 + ((bin_positions[:, None] - bin_positions) / bandwidth) ** 2) ** 2
