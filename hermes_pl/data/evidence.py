"""Outbreak histories, and the evidence about them: bounds on event times and imperfect tests.

Times are the integers 0..end, and `end + 1` means that the event never happens. A node is infectious at time `t` if
`infectious_from <= t < recovery`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np


class History(NamedTuple):
    """The time of each event of each node, as int16 arrays with the nodes on the last axis.

    `History.of(*times)` builds a history from two events or, for a disease with an incubation period, from three.
    """

    infection: np.ndarray
    recovery: np.ndarray

    @staticmethod
    def of(*times: np.ndarray) -> History:
        """Build a history from `infection`, `recovery` and, optionally, `infectious_from`."""
        return History(*times) if len(times) == len(History._fields) else LatentHistory(*times)

    @property
    def is_latent(self) -> bool:
        return isinstance(self, LatentHistory)

    @property
    def infectious_from(self) -> np.ndarray:
        return self.infection

    @property
    def ends(self) -> History:
        """The infection and recovery times only. The proposal network samples and weights no other events."""
        return History(self.infection, self.recovery)

    @property
    def in_order(self) -> tuple[np.ndarray, ...]:
        """The events in chronological order."""
        return self.infection, *self[2:], self.recovery

    @classmethod
    def never(cls, shape: tuple[int, ...], end: int) -> History:
        """Return a history of the given shape in which no node is infected."""
        return cls(*(np.full(shape, end + 1, np.int16) for _ in cls._fields))

    def map(self, function: Callable[[np.ndarray], np.ndarray]) -> History:
        """Return the history that results from applying `function` to each event's array."""
        return type(self)(*map(function, self))

    def take(self, rows: Any) -> History:
        """Return the history with each event's array indexed by `rows`."""
        return self.map(lambda times: times[rows])

    def states(self, end: int) -> np.ndarray:
        """Return each node's state index at the times 0..end, as int8 on a new last axis.

        The state index is the number of events that have happened: S, I, R or S, E, I, R from 0.
        """
        time_grid = np.arange(end + 1, dtype=np.int16)
        states = np.zeros((*self.infection.shape, end + 1), np.int8)
        for times in self:
            states += time_grid >= times[..., None]
        return states


class _LatentFields(NamedTuple):
    infection: np.ndarray
    recovery: np.ndarray
    infectious_from: np.ndarray


class LatentHistory(_LatentFields, History):  # type: ignore[misc]
    """A history with a latent period.

    `infectious_from` is the last field, so that `infection` and `recovery` have the same indices in every history.
    """

    __slots__ = ()


class EventTimeBounds(NamedTuple):
    """Inclusive bounds on each node's event times. Every exact observation reduces to such bounds."""

    earliest: History
    latest: History

    @classmethod
    def unconstrained(cls, node_count: int, end: int, latent: bool = False) -> EventTimeBounds:
        """Return the bounds of unobserved nodes, with a third event if `latent`."""
        earliest = History.of(*(np.full(node_count, time, np.int16) for time in (0, 1, 0)[: 2 + latent]))
        return cls(earliest, earliest.never((node_count,), end))

    @property
    def ends(self) -> EventTimeBounds:
        """The bounds on the infection and recovery times only."""
        return EventTimeBounds(self.earliest.ends, self.latest.ends)

    def map(self, function: Callable[[np.ndarray], np.ndarray]) -> EventTimeBounds:
        """Return the bounds that result from applying `function` to each array."""
        return EventTimeBounds(self.earliest.map(function), self.latest.map(function))

    def flatten(self) -> list[np.ndarray]:
        """Return the arrays as `[earliest.infection, latest.infection, earliest.recovery, latest.recovery, ...]`."""
        return [bound for pair in zip(*self, strict=True) for bound in pair]

    def widths(self) -> History:
        """Return `latest - earliest` for each event, which is 0 where the time is known."""
        return History.of(*(latest - earliest for earliest, latest in zip(*self, strict=True)))

    def are_censored(self) -> np.ndarray:
        """Return a mask of the nodes with at least one unknown event time."""
        return np.any([width > 0 for width in self.widths()], axis=0)

    def are_empty(self) -> np.ndarray:
        """Return a mask of the nodes with an empty interval, which means that their observations are contradictory."""
        return np.any([width < 0 for width in self.widths()], axis=0)

    def contains(self, history: History) -> np.ndarray:
        """Return a mask of the nodes of `history` whose times are within the bounds and in chronological order."""
        in_bounds = [
            (earliest <= times) & (times <= latest) for times, earliest, latest in zip(history, *self, strict=True)
        ]
        return np.all([*in_bounds, *(first <= second for first, second in pairwise(history.in_order))], axis=0)

    def observe(self, node: np.ndarray, time: np.ndarray, state: np.ndarray) -> None:
        """Tighten the bounds in place, given exact observations of states.

        Args:
            node: The node index of each observation.
            time: The time of each observation, or one time for all.
            state: The observed state index, as in `History.states`.
        """
        time = np.broadcast_to(time, node.shape).astype(np.int16)
        for event, (earliest, latest) in enumerate(zip(self.earliest.in_order, self.latest.in_order, strict=True)):
            has_happened = state > event
            np.maximum.at(earliest, node[~has_happened], time[~has_happened] + 1)
            np.minimum.at(latest, node[has_happened], time[has_happened])

    def tighten(self, end: int, recovers: bool) -> EventTimeBounds:
        """Return the bounds tightened by the order of the events, and with no recovery unless `recovers` (SI)."""
        earliest, latest = self
        infectious_start_min = np.maximum(earliest.infection, earliest.infectious_from)
        infectious_start_max = np.minimum(latest.infectious_from, latest.recovery)
        event_count = len(earliest)
        recovery_min = np.maximum(earliest.recovery, np.maximum(infectious_start_min, 1 if recovers else end + 1))
        infection_max = np.minimum(latest.infection, infectious_start_max)
        return EventTimeBounds(
            History.of(*(earliest.infection, recovery_min, infectious_start_min)[:event_count]),
            History.of(*(infection_max, latest.recovery, infectious_start_max)[:event_count]),
        )

    def find_fully_observed_times(self, end: int) -> np.ndarray:
        """Return the times at which every node's state is known."""
        # An event makes its node's state unknown in `[earliest, latest)`. The cumulative sum counts these intervals.
        start_counts, stop_counts = (sum(np.bincount(times, minlength=end + 2) for times in bound) for bound in self)
        return np.flatnonzero(np.cumsum(start_counts - stop_counts)[: end + 1] == 0)


class Tests(NamedTuple):
    """Results of imperfect tests for infectiousness, with one entry per test, in any order."""

    node: np.ndarray
    time: np.ndarray
    log_ratio: np.ndarray  # log P(result | infectious) - log P(result | not infectious)

    @classmethod
    def none(cls) -> Tests:
        return cls(np.zeros(0, np.int32), np.zeros(0, np.int16), np.zeros(0))

    @classmethod
    def from_results(
        cls, node: np.ndarray, time: np.ndarray, is_positive: np.ndarray, sensitivity: float, specificity: float
    ) -> Tests:
        """Convert positive and negative test results to log-likelihood ratios."""
        likelihood_ratio = np.where(is_positive, sensitivity / (1 - specificity), (1 - sensitivity) / specificity)
        return cls(node.astype(np.int32), time.astype(np.int16), np.log(likelihood_ratio))


@dataclass(frozen=True, eq=False)
class Evidence:
    """All observations of one outbreak.

    Args:
        bounds: The bounds on event times, already passed through `EventTimeBounds.tighten`.
        tests: The results of imperfect tests.
        immune: A mask of the nodes that are in state R at time 0. Their bounds are those of a node that is never
            infected.
        source_weight: Each node's relative prior odds of being a source, or None if they are equal. A node of weight 0
            has an earliest infection time of at least 1.
    """

    bounds: EventTimeBounds
    tests: Tests
    immune: np.ndarray
    source_weight: np.ndarray | None = None

    @classmethod
    def none(cls, node_count: int, end: int, latent: bool = False) -> Evidence:
        return cls(EventTimeBounds.unconstrained(node_count, end, latent), Tests.none(), np.zeros(node_count, bool))

    @classmethod
    def from_snapshots(cls, history: History, times: Sequence[int], end: int, recovers: bool) -> Evidence:
        """Return the evidence from observing the state of every node of `history` at each of `times`."""
        bin_edges = np.array([-1, *sorted(times), end + 1], np.int16)
        next_snapshot = history.map(bin_edges.searchsorted)  # The index of the first edge at or after each event.
        bounds = EventTimeBounds(
            next_snapshot.map(lambda index: bin_edges[index - 1] + 1), next_snapshot.map(bin_edges.take)
        )
        return cls(bounds.tighten(end, recovers), Tests.none(), np.zeros(len(history.infection), bool))
