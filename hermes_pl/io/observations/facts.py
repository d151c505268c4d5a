"""What an observation can say about a node, whatever the shape of its table."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from hermes_pl.io.tables.table import Column

AT_END = -1
"""The `time` of a fact that holds at `observed_until`, or without one at the end of the span."""


class Kind(IntEnum):
    SUSCEPTIBLE = 0
    INFECTED = 1
    RECOVERED = 2
    EVER = 3
    POSITIVE = 4
    NEGATIVE = 5
    UNKNOWN = 6
    EXPOSED = 7
    # From here on, those of a line list.
    INFECTED_AT = 8
    INFECTED_FROM = 9
    INFECTED_BY = 10
    RECOVERED_AT = 11
    RECOVERED_FROM = 12
    RECOVERED_BY = 13
    NEVER_INFECTED = 14
    NEVER_RECOVERED = 15
    UNDATED = 16
    LISTED = 17
    FOLLOWED_UP = 18  # Its time is the row's own `observed_until`.
    # And these, where onsets are not infections.
    ONSET_AT = 19
    ONSET_FROM = 20
    ONSET_BY = 21
    NO_ONSET = 22
    UNDATED_ONSET = 23


PHRASES = {
    Kind.SUSCEPTIBLE: "susceptible at {}",
    Kind.INFECTED: "infected at {}",
    Kind.RECOVERED: "recovered at {}",
    Kind.EVER: "infected by {}",
    Kind.INFECTED_AT: "infected at {}",
    Kind.INFECTED_FROM: "infected no earlier than {}",
    Kind.INFECTED_BY: "infected by {}",
    Kind.RECOVERED_AT: "recovered at {}",
    Kind.RECOVERED_FROM: "recovered no earlier than {}",
    Kind.RECOVERED_BY: "recovered by {}",
    Kind.NEVER_INFECTED: "never infected",
    Kind.NEVER_RECOVERED: "never recovered",
    Kind.UNDATED: "an undated case",
    Kind.EXPOSED: "exposed at {}",
    Kind.ONSET_AT: "ill from {}",
    Kind.ONSET_FROM: "ill no earlier than {}",
    Kind.ONSET_BY: "ill by {}",
    Kind.NO_ONSET: "never ill",
    Kind.UNDATED_ONSET: "an undated case",
}


def among(*kinds: Kind) -> np.ndarray:
    """A look-up table, by kind, that marks these."""
    return np.isin(np.arange(len(Kind)), kinds)


IS_EVENT = among(
    *map(Kind, range(Kind.INFECTED_AT, Kind.NEVER_INFECTED)), Kind.ONSET_AT, Kind.ONSET_FROM, Kind.ONSET_BY
)
"""The kinds that date an event, or bound its time."""

IS_NEVER = among(Kind.NEVER_INFECTED, Kind.NEVER_RECOVERED, Kind.NO_ONSET)


class Facts(NamedTuple):
    """One entry for each thing said."""

    row: np.ndarray  # of the table
    kind: np.ndarray
    time: np.ndarray  # a position among the table's distinct times, or AT_END

    def take(self, chosen: np.ndarray) -> Facts:
        return Facts(*(part[chosen] for part in self))


class ColumnFacts(NamedTuple):
    """Facts whose times are positions among the values of `times`."""

    facts: Facts
    times: Column | None
