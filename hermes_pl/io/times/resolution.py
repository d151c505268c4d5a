"""Sampling on a finer step than the user's `step`, which then sets only the resolution of the outputs.

The model needs one step per generation at least, so a step near the generation time inflates the serial interval and
the reproduction number. A last step that is only partly observed would count as complete.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hermes_pl.data import MAX_STEPS
from hermes_pl.io.tables.numbers import is_number
from hermes_pl.io.times.clock import Clock
from hermes_pl.io.times.durations import get_step_length
from hermes_pl.io.times.parsing import Length, Times, option_times, parse_length, whole
from hermes_pl.options import InputOptions

MIN_STEPS_PER_GENERATION = 4  # A coarser `step` is subdivided,
TARGET_STEPS_PER_GENERATION = 6  # so as to reach this many.
MAX_DATE_SUBSTEPS = 8  # A partly observed last step is subdivided into its dates if it holds up to this many,
TIMESTAMP_SUBSTEPS = 4  # and otherwise into this many parts.
TOLERANCE = 1e-9  # In steps.


class Resolution(NamedTuple):
    """How to subdivide the user's step. The default leaves it as it is."""

    substeps: int = 1  # The sampler's steps per step of the user.
    partial_substeps: int = 1  # The same if the last step is only partly observed.
    precision: float = 0.0  # The length of the interval that an event's time stands for, in steps of the user.

    @classmethod
    def from_observations(
        cls, event_times: Times, has_follow_up: bool, is_series: bool, options: InputOptions
    ) -> Resolution:
        """Return the resolution for one table of observations.

        Args:
            event_times: The distinct times of its line list's events, if it has any.
            has_follow_up: Whether it says that some event did not happen, which holds up to `observed_until`.
            is_series: Whether it has several outbreaks. They share their rates per step, so they need one step.
            options: Rates or lists of probabilities that are given per step define the model on that step.
        """
        durations = [each for each in (options.incubation, options.infectious_period) if each and each != "geometric"]
        has_step_values = options.infection_rate is not None or options.recovery_rate or options.background_rate
        if has_step_values or any(isinstance(duration, list) for duration in durations):
            return cls()
        step = 1 if options.step is None else options.step
        length = get_step_length(parse_length(step, "step", event_times.dated or not is_number(step)))
        precision = _find_precision(event_times, length) / length
        is_discrete = all(not isinstance(each, str) and is_on_grid(np.array([0, each]), length) for each in durations)
        substeps = 1
        if not is_discrete:
            steps_per_generation = _estimate_generation_time(options) / length
            if steps_per_generation < MIN_STEPS_PER_GENERATION:
                substeps = _round_substeps(math.ceil(TARGET_STEPS_PER_GENERATION / steps_per_generation), length)
        partial_substeps = substeps
        if has_follow_up and 1 / MAX_DATE_SUBSTEPS <= precision < 1:
            partial_substeps = max(substeps, math.ceil(1 / precision - TOLERANCE))
        elif has_follow_up and precision < 1 and len(event_times.values) and not is_series:
            partial_substeps = max(substeps, TIMESTAMP_SUBSTEPS)
        if is_discrete and partial_substeps == 1:
            return cls()
        return cls(partial_substeps if is_series else substeps, partial_substeps, precision)

    def subdivide_clock(
        self, clock: Clock, until_position: float, times: Times, is_line_list: bool
    ) -> tuple[Clock, int]:
        """Return the sampler's clock for the user's `clock`, and its last observed step.

        Args:
            clock: The user's steps.
            until_position: The last observed time, in the user's steps.
            times: The times of the outbreak's observations.
            is_line_list: Whether a user's step stands for all the times that it holds, and not for its first.
        """
        if self.partial_substeps == 1 and self.precision <= 1:
            return clock, math.floor(until_position)
        if is_line_list:
            until_position = self._find_stop(clock, until_position, times)
        is_partial = is_line_list and -until_position % 1 * self.partial_substeps >= 1 - TOLERANCE
        substeps = self.partial_substeps if is_partial else self.substeps
        if is_line_list:
            end = max(clock.end, math.ceil(until_position - TOLERANCE) - 1)
        else:
            end = max(clock.end, math.ceil(until_position - TOLERANCE))
        substeps = min(substeps, max((MAX_STEPS + 1) // (end + 1), 1))
        while not _divides_exactly(clock.step, substeps):
            substeps -= 1
        step = clock.step / substeps if clock.dated else whole(clock.step / substeps)
        if is_line_list:
            until = math.ceil(until_position * substeps - TOLERANCE) - 1
            return replace(clock, end=(end + 1) * substeps - 1, step=step, substeps=substeps), until
        until = math.floor(until_position * substeps + TOLERANCE)
        if substeps == 1:
            return clock, until
        return replace(clock, end=end * substeps, step=step, substeps=substeps, rounds_up=True), until

    def _find_stop(self, clock: Clock, position: float, times: Times) -> float:
        """Return the end of the interval that a line list's last observed time stands for, in the user's steps."""
        positions = clock.positions(times)
        if self.precision == 1 and is_on_grid(np.append(positions[:1], position), 1):
            return math.floor(position) + 1
        length = get_step_length(clock.step)
        start = to_numbers(option_times(clock.start, "start"))[0]
        is_whole_unit = is_on_grid(np.array([0, start + position * length]), 1)  # A date, or a whole number.
        unit = (1 if clock.dated else min(1, length)) / length
        width = max(self.precision * (self.precision != 1), unit * is_whole_unit, 2 * TOLERANCE)
        return max(position + width, positions.max(initial=0) + 2 * TOLERANCE)


def to_numbers(times: Times) -> np.ndarray:
    """Return `times` in the unit of durations. Dates are days of the local calendar."""
    if times.dated:
        return np.asarray((times.values.tz_localize(None) - pd.Timestamp(0)) / pd.Timedelta(days=1))
    return np.asarray(times.values, float)


def is_on_grid(values: np.ndarray, length: float) -> bool:
    """Return whether all `values` differ by multiples of `length`."""
    positions = (values - values[:1]) / length
    return bool((np.abs(positions - positions.round()) < 1e3 * TOLERANCE).all())


def _find_precision(event_times: Times, length: float) -> float:
    """Return the length of the interval that each event's time stands for, or 0 if the times are instants."""
    values = to_numbers(event_times)
    if not len(values):
        return 0.0
    are_integers = bool((values == values.round()).all()) and np.abs(values).max() < 2**53
    if are_integers and event_times.dated and length < 1:
        return 1.0
    if is_on_grid(values, length):
        return length
    if event_times.dated and length % 7 == 0 and is_on_grid(values, 7):
        return 7.0
    return min(1.0, length) if are_integers else 0.0


def _estimate_generation_time(options: InputOptions) -> float:
    """Return the mean time from an infection to those it causes. An inferred period counts as half the incubation."""
    incubation = _get_mean(options.incubation)
    period = _get_mean(options.infectious_period) or incubation / 2
    return max(incubation - options.presymptomatic, 0) + period / 2


def _get_mean(duration: Any) -> float:
    if isinstance(duration, str):
        return 0.0 if duration == "geometric" else float(duration.partition(":")[2].partition(",")[0])
    return float(duration or 0)


def _round_substeps(substeps: int, length: float) -> int:
    """Return the next count, up to twice `substeps`, that gives whole days or numbers. Without one, `substeps`."""
    substeps = min(substeps, MAX_STEPS)
    return next((count for count in range(substeps, 2 * substeps + 1) if length % count == 0), substeps)


def _divides_exactly(step: Length, substeps: int) -> bool:
    return not isinstance(step, pd.Timedelta) or step // pd.Timedelta(microseconds=1) % substeps == 0
