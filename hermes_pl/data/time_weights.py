"""A flat layout with one entry per feasible (event, node, time), and log weights stored in that layout.

The weights of a history's event times multiply its probability.
"""

from typing import NamedTuple

import numpy as np

from hermes_pl.data.evidence import EventTimeBounds, History


class EventTimeIndex(NamedTuple):
    """The coordinates of each entry of the flat layout, sorted by event, then node, then time."""

    event: np.ndarray
    node: np.ndarray
    time: np.ndarray

    @classmethod
    def from_bounds(cls, bounds: EventTimeBounds) -> EventTimeIndex:
        node_count = len(bounds.earliest.infection)
        time_counts = np.concatenate(bounds.widths()).astype(np.int64) + 1
        interval_index = np.repeat(np.arange(len(time_counts)), time_counts)  # event * node_count + node
        time = np.arange(len(interval_index)) - np.concatenate(get_event_time_offsets(bounds))[interval_index]
        return cls(interval_index // node_count, interval_index % node_count, time)


def get_event_time_offsets(bounds: EventTimeBounds) -> History:
    """Return int64 offsets such that the flat index of (event, node, time) is `offsets[event][node] + time`."""
    entry_count = 0
    offsets = []
    for earliest, latest in zip(*bounds, strict=True):
        stops = entry_count + np.cumsum(latest - earliest + 1, dtype=np.int64)
        entry_count = int(stops[-1])
        offsets.append(stops - 1 - latest)
    return History.of(*offsets)


def count_event_times(bounds: EventTimeBounds, offsets: History) -> int:
    """Return the length of the flat layout, given `offsets` from `get_event_time_offsets(bounds)`."""
    return int(offsets[-1][-1] + bounds.latest[-1][-1]) + 1


class TimeWeights(NamedTuple):
    """A log weight for each feasible infection time and recovery time. Empty arrays mean that every weight is 1."""

    offsets: History
    log_values: np.ndarray  # float32

    @classmethod
    def none(cls) -> TimeWeights:
        return cls(History(*(np.zeros(0, np.int64) for _ in History._fields)), np.zeros(0, np.float32))

    @classmethod
    def uniform(cls, bounds: EventTimeBounds) -> TimeWeights:
        """Return weights of 1, with `log_values` allocated so that the caller can modify it."""
        offsets = get_event_time_offsets(bounds.ends)
        return cls(offsets, np.zeros(count_event_times(bounds.ends, offsets), np.float32))
