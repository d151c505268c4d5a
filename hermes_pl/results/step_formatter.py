"""Formatting of steps as text. A step covers a time range, and steps after the last observation are forecasts."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from hermes_pl.io import Reading
from hermes_pl.io.times.parsing import show

_ONE_DAY = pd.Timedelta(days=1)


class StepFormatter(NamedTuple):
    """Formatter of the sampler's steps in the user's time units."""

    first: list[str]  # For each step, the first date or numeric time that it covers.
    last: list[str]  # For each step, the last one.
    prefix: str  # "time " for numeric times, and empty for dates.
    observed: int  # The last step with evidence.

    @classmethod
    def from_reading(cls, reading: Reading) -> StepFormatter:
        clock = reading.clock
        boundaries = pd.Index(replace(clock, end=clock.end + 1).times(np.arange(clock.end + 2)))
        if clock.dated:
            boundaries = boundaries.tz_localize(None)
            last_times = boundaries[1:] - (
                _ONE_DAY if (boundaries == boundaries.normalize()).all() else pd.Timedelta(0)
            )
        else:
            last_times = boundaries[1:] - 1 if boundaries.dtype.kind == "i" else boundaries[:-1]
        last_observed = reading.problem.last_observation_time
        return cls(
            [*map(show, boundaries[:-1])], [*map(show, last_times)], "" if clock.dated else "time ", last_observed
        )

    @property
    def has_forecast(self) -> bool:
        return self.observed < len(self.first) - 1

    def between(self, first_step: int, last_step: int) -> str:
        """Format the time range from the start of `first_step` to the end of `last_step`."""
        first = self.first[first_step]
        last = self.last[last_step]
        return self.prefix + (first if first == last else f"{first} to {last}")

    def at(self, step: int) -> str:
        """Format the time range of `step`, marking it if it is a forecast."""
        return self.between(step, step) + (" (forecast)" if step > self.observed else "")

    def format_end(self, step: int) -> str:
        """Format the last time that `step` covers."""
        return self.prefix + self.last[step]

    def counting(self, text: str) -> str:
        """Return `text`, which describes a total over all steps, with a note if those include a forecast."""
        return f"{text}, forecast included" if self.has_forecast else text
