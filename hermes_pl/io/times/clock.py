"""Steps to the user's own times, and back."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hermes_pl.errors import InputError
from hermes_pl.io.times.parsing import Length, Time, Times, show, whole

_FAR = 1e15


@dataclass(frozen=True)
class Clock:
    """Step `k`, for `k` in 0..end, holds the times from `start + k * step` up to the next step.

    With dates, `start` is a Timestamp and `step` a Timedelta, and days are those of the calendar in `start`'s zone.
    These are the sampler's steps. Each step of the user's tables is `substeps` of them: see `resolution`.
    """

    end: int
    start: Time = 0
    step: Length = 1
    substeps: int = 1
    rounds_up: bool = False  # Whether a time between two of the user's steps counts to the later, as with snapshots.

    @property
    def dated(self) -> bool:
        return isinstance(self.start, pd.Timestamp)

    @property
    def output_clock(self) -> Clock:
        """The user's steps."""
        if self.substeps == 1:
            return self
        step = self.step * self.substeps
        return Clock(self.end // self.substeps, self.start, step if self.dated else whole(float(f"{step:.14g}")))

    def to_output_steps(self, steps: np.ndarray) -> np.ndarray:
        """Return the step of `output_clock` to which each of these steps counts. Never stays never."""
        return (steps + (self.substeps - 1) * self.rounds_up) // self.substeps

    def to_output_times(self, steps: np.ndarray) -> Any:
        """Return `times` at the resolution of `output_clock`."""
        return self.output_clock.times(self.to_output_steps(steps))

    def get_last_substeps(self) -> slice:
        """Return the last step that counts to each step of `output_clock`, whose state the tables show."""
        return slice(0 if self.rounds_up else self.substeps - 1, self.end + 1, self.substeps)

    def sum_substeps(self, values: np.ndarray) -> np.ndarray:
        """Return the sums of `values`, which have the steps 0..end on their last axis, by step of `output_clock`."""
        starts = np.flatnonzero(np.diff(self.to_output_steps(np.arange(self.end + 1)), prepend=-1))
        return np.asarray(np.add.reduceat(values, starts, axis=-1))

    def times(self, steps: np.ndarray) -> Any:
        """A pandas array in the user's units, missing where a step is past the end or is NaN."""
        missing = ~(np.asarray(steps) <= self.end)
        steps = np.where(missing, 0, steps).astype(np.int64)
        if isinstance(self.start, pd.Timestamp):
            dates = pd.DatetimeIndex(self.start.tz_localize(None) + pd.TimedeltaIndex(steps * np.array(self._tick)))
            dates = dates.tz_localize(self.start.tz, ambiguous=np.ones(len(steps), bool), nonexistent="shift_forward")
            return dates.where(~missing).array
        if float(self.start).is_integer() and float(self.step).is_integer() and abs(self.start) + self.step < _FAR:
            return pd.arrays.IntegerArray(int(self.start) + steps * int(self.step), missing)
        first = steps.min(initial=0)  # Negative before the start.
        # Rounding to 15 digits gives 0.3, and not 0.30000000000000004.
        grid = np.array([float(f"{self.start + k * self.step:.15g}") for k in range(first, self.end + 1)])
        return pd.arrays.FloatingArray(grid[steps - first], missing)

    def label(self, step: int) -> str:
        """One step's time, for a sentence."""
        return show(self.times(np.array([step]))[0]) if self.dated else f"time {self.times(np.array([step]))[0]}"

    def positions(self, times: Times) -> np.ndarray:
        """How many steps after the start each time lies, with fractions."""
        if not len(times.values):
            return np.zeros(0)
        if times.dated != self.dated:
            kinds = ("a date", "a number") if times.dated else ("a number", "a date")
            raise InputError(
                f"{times.cite(0)} is {kinds[0]}, but `start` ({show(self.start)}) is {kinds[1]}. "
                'Write both alike. For numbers that stand for dates, give `date_format`, such as "excel" or "%Y%m%d".'
            )
        if not isinstance(self.start, pd.Timestamp):
            with np.errstate(over="ignore"):
                positions = np.clip((times.values - float(self.start)) / float(self.step), -_FAR, _FAR)
            return np.where(np.abs(positions - positions.round()) < 1e-9, positions.round(), positions)
        dates = times.values
        if times.mixed_zones and self.start.tz is None:
            raise InputError(
                f"{times.cite(0)} and other times have different UTC offsets. "
                "Say where days begin by giving `start` an offset, as in 2024-01-31T00:00+01:00."
            )
        if dates.tz is not None and self.start.tz is not None:
            dates = dates.tz_convert(self.start.tz)
        return (dates.tz_localize(None).to_numpy() - self.start.tz_localize(None).as_unit("us").asm8) / self._tick

    @property
    def _tick(self) -> np.timedelta64:
        return pd.Timedelta(self.step).as_unit("us").to_timedelta64()

    def to_dict(self) -> dict[str, Any]:
        fields: dict[str, Any] = {"end": int(self.end)}
        if isinstance(self.start, pd.Timestamp):
            zone = getattr(self.start.tz, "key", None)
            fields |= {"start": self.start.isoformat(), "step": pd.Timedelta(self.step).isoformat(), "zone": zone}
        else:
            fields |= {"start": np.array(self.start).item(), "step": np.array(self.step).item()}
        return fields | ({"substeps": self.substeps, "rounds_up": self.rounds_up} if self.substeps > 1 else {})

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Clock:
        start, step = fields["start"], fields["step"]
        if isinstance(start, str):
            start = pd.Timestamp(start).tz_convert(fields["zone"]) if fields.get("zone") else pd.Timestamp(start)
            step = pd.Timedelta(step)
        return cls(fields["end"], start, step, fields.get("substeps", 1), fields.get("rounds_up", False))
