"""The clocks of an outbreak and of its contacts, from the options and the times observed."""

import datetime
import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from hermes_pl.data import MAX_STEPS
from hermes_pl.errors import InputError
from hermes_pl.io.times.clock import Clock
from hermes_pl.io.times.durations import lead_steps
from hermes_pl.io.times.parsing import (
    Length,
    Time,
    Times,
    dates_in,
    option_times,
    parse_length,
    parse_time,
    show,
    whole,
)
from hermes_pl.options import InputOptions
from hermes_pl.validation import word

_NEVER = "If it is a code for no event, give it as `never`."
_COMPACT = re.compile(r"(19|20)\d\d((0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])|0[1-9]|[1-4]\d|5[0-3])")


def with_dates(options: InputOptions) -> InputOptions:
    """With the year first in those of its times that are in the `date_format`."""

    def plain(value: Any) -> Any:
        return (
            list(map(plain, value)) if isinstance(value, list) else dates_in([value], options.date_format).get(0, value)
        )

    return replace(
        options, **{key: plain(getattr(options, key)) for key in ("start", "end", "observed_until", "changes")}
    )


def outbreak_clock(
    times: Times, infections: np.ndarray, options: InputOptions, name: str, least_end: int = 0
) -> tuple[Clock, float]:
    """The span of the user's steps that holds `times`, and the position in it at which facts with no time hold.

    `infections` marks the times at which an infection is dated or seen. The span is at least `least_end` steps.
    With no source, a start at the "first" of them is moved back, to leave time for that case to be infected.
    """
    clock = _open_clock(_start(times, infections, options, name), options.step, "step", times)
    _check_not_dates(times, options)
    if options.sources == 0 and word(options.start) == "first":
        earlier = replace(clock, end=0).times(np.array([-lead_steps(options, clock.step)]))[0]
        clock = replace(clock, start=earlier if clock.dated else whole(float(earlier)))
    positions = clock.positions(times)
    if options.step is None and not clock.dated and (positions % 1 > 0).any():
        raise InputError(
            f"{times.cite(int((positions % 1 > 0).argmax()))} is not a whole number of steps from the start "
            f"({show(clock.start)}). Give `step`: a shorter one, or 1 to count each time in the step that holds it."
        )
    if (positions < 0).any():
        raise InputError(
            f"{times.cite(int(positions.argmin()))} is before the start ({show(clock.start)}), outside the span. "
            f"Give an earlier `start`, or remove the row. {_NEVER}"
        )
    until = None if options.observed_until is None else option_times(options.observed_until, "observed_until")
    last = until if options.end is None else option_times(options.end, "end")
    if last is None and not len(positions):
        if least_end:
            return replace(clock, end=least_end), least_end
        raise InputError(f"{name}: no observation has a time. Give `end`, the time at which they hold.")
    last = last or times.take(np.array([positions.argmax()]))
    end = int(np.floor(clock.positions(last)[0]))
    end = max(end, least_end) if least_end else end
    if end < 1:
        raise InputError(
            f"{last.cite(0)} is the last time, and is not a step or more after the start ({show(clock.start)}). "
            "Give a later `end`, an earlier `start` or a shorter `step`."
        )
    if end > MAX_STEPS:
        raise InputError(
            f"{last.cite(0)} is {end:,} steps after the start ({show(clock.start)}), and the limit is {MAX_STEPS:,} "
            f"steps. Give a longer `step`, a later `start` or, if dates are misread, their `date_format`. {_NEVER}"
        )
    clock = replace(clock, end=end)
    until_position = max(float(clock.positions(until or last)[0]), 0 if until else end)
    observed = int(np.floor(clock.positions(until)[0])) if until else end
    if until and not 0 <= observed <= end:
        raise InputError(
            f"{until.cite(0)} is outside the span, from {clock.label(0)} to {clock.label(end)}. "
            "Correct it, or move `start` or `end`."
        )
    if (positions >= observed + 1).any():
        limit = (
            f"`observed_until` ({show(until.at(0))})" if until else f"the end ({show(last.at(0))}), outside the span"
        )
        raise InputError(f"{times.cite(int(positions.argmax()))} is after {limit}. Give a later one. {_NEVER}")
    return clock, until_position


def _check_not_dates(times: Times, options: InputOptions) -> None:
    """20240301 is not 72 steps after 20240229, nor 202401 fifty after 202351."""
    if times.dated or options.date_format or not len(times.values) or not _COMPACT.fullmatch(str(times.at(0))):
        return
    given = [str(time) for time in (options.start, options.end) if _COMPACT.fullmatch(str(time))]
    texts = [str(whole(value)) for value in times.values] + given
    if all(map(_COMPACT.fullmatch, texts)) and len({text[:-2] for text in texts}) > 1:
        raise InputError(
            f'{times.cite(0)} looks like a date. Give `date_format`: "%Y%m%d" for days, "%G%V" for ISO weeks, or '
            '"none" if the times are plain numbers.'
        )


def scoring_clock(times: Times, options: InputOptions, name: str) -> Clock:
    """The span of a known history, whose `times` may reach beyond it."""
    clock = _open_clock(_start(times, np.ones(len(times.values), bool), options, name), options.step, "step", times)
    last = times if options.end is None else option_times(options.end, "end")
    end = int(np.floor(clock.positions(last).max(initial=0)))
    if not 1 <= end <= MAX_STEPS:
        raise InputError(f"{name} spans {end:,} steps, not 1 to {MAX_STEPS:,}. Give `start`, `end` and `step`.")
    return replace(clock, end=end)


def plain_clock(end: int, options: InputOptions, contact_times: Times | None) -> Clock:
    """`end` steps from the given start, where nothing is observed."""
    if isinstance(end, bool) or not isinstance(end, int | np.integer) or not 1 <= end <= MAX_STEPS:
        raise InputError(f"`end` must be a whole number of steps from 1 to {MAX_STEPS:,}, not {end!r}.")
    if word(options.start) == "first":
        raise InputError('`start="first"` needs observations. Give the time itself.')
    start = 0 if options.start is None else parse_time(options.start, "start")
    return replace(_open_clock(start, options.step, "step", contact_times), end=int(end))


def contact_clock(times: Times, clock: Clock, options: InputOptions) -> Clock:
    """The outbreak's steps on the contacts' own clock."""
    if not len(times.values):
        return clock
    same_kind = times.dated == clock.dated
    kind = "a date" if times.dated else "a number"
    if not same_kind and (options.contact_start is None or (options.contact_step is None and not times.dated)):
        raise InputError(
            f"{times.cite(0)} is {kind}, unlike the start ({show(clock.start)}). Give `contact_start` and "
            "`contact_step`: where the start falls, and how long a step is, on the contacts' own clock. "
            'For numbers that stand for dates, give `date_format`, such as "excel".'
        )
    start = clock.start if options.contact_start is None else parse_time(options.contact_start, "contact_start")
    if isinstance(start, pd.Timestamp) != times.dated:
        raise InputError(f"{times.cite(0)} is {kind}, so `contact_start` must be one too, not {show(start)}.")
    step = options.contact_step if options.contact_step is not None else clock.step if same_kind else 1
    own = _open_clock(start, step, "contact_step", times)
    is_user_step = options.contact_step is not None or not same_kind
    return replace(
        own, end=clock.end, step=own.step / clock.substeps if is_user_step and clock.substeps > 1 else own.step
    )


def _start(times: Times, infections: np.ndarray, options: InputOptions, name: str) -> Time:
    if word(options.start) == "first":
        if not infections.any():
            raise InputError(f'{name}: `start="first"` needs a dated infection, and there is none. Give the time.')
        earliest = times.take(np.flatnonzero(infections))
        first = earliest.at(int(earliest.values.argmin()))
        daily = times.dated and _in_days(parse_length(options.step or 1, "step", dated=True))
        return pd.Timestamp(first).normalize() if daily else first
    if options.start is None and times.dated:
        raise InputError(
            f"{times.cite(0)} is a date, and dates need `start`. Give the date on which the outbreak began, "
            'or "first" for the earliest dated infection.'
        )
    return 0 if options.start is None else parse_time(options.start, "start")


def _open_clock(start: Time, step: object, option: str, times: Times | None) -> Clock:
    """A start with no time zone takes that of the times."""
    length = parse_length(1 if step is None else step, option, isinstance(start, pd.Timestamp))
    if times is not None and times.weekly and isinstance(length, pd.Timedelta) and length.days < 7:
        raise InputError(f'{times.cite(0)} is a week, which does not say the day. Give a `{option}` of "1W" or more.')
    if isinstance(start, pd.Timestamp):
        if start.tz is None and times is not None and times.dated and not times.mixed_zones:
            start = start.tz_localize(times.values.tz, ambiguous=True, nonexistent="shift_forward")
        if start.tz is not None and not _in_days(length):  # hours keep their length when the clocks change
            start = start.tz_convert(datetime.timezone(start.utcoffset()))
    return Clock(MAX_STEPS, start, length)


def _in_days(length: Length) -> bool:
    return length % pd.Timedelta(days=1) == pd.Timedelta(0)
