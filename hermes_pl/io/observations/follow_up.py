"""The time up to which a line list's "never" holds, and the step that this and its dates call for."""

import numpy as np

from hermes_pl.io.observations.facts import IS_EVENT, IS_NEVER, Facts, Kind
from hermes_pl.io.observations.shapes import Observations
from hermes_pl.io.times.parsing import Time, Times, option_times
from hermes_pl.io.times.resolution import Resolution, to_numbers
from hermes_pl.options import InputOptions


def has_follow_up(facts: Facts, options: InputOptions) -> bool:
    """Return whether these facts are a line list that says or implies that some event has not happened."""
    lists_only_cases = options.population == "open" or options.unlisted == "susceptible"
    return bool(IS_NEVER[facts.kind].any() or (lists_only_cases and (facts.kind >= Kind.INFECTED_AT).any()))


def find_follow_up_end(seen: Observations, facts: Facts, is_series: bool, options: InputOptions) -> Time | None:
    """Return the default `observed_until` of the outbreak with these `facts`, or None for its own last date.

    That is the latest value of the column `observed_until`. Without one, the outbreaks of a series are followed up to
    the table's last date: ending each at its own last case would drop the time in which its other nodes escaped.
    """
    if len(indices := facts.time[facts.kind == Kind.FOLLOWED_UP]):
        return _get_latest(seen.times.take(np.append(indices, facts.time[facts.time >= 0])))
    if not (is_series and len(seen.times.values) and has_follow_up(facts, options)):
        return None
    if options.end is not None and to_numbers(option_times(options.end, "end"))[0] != to_numbers(seen.times).max():
        return None  # The time between the two may be a forecast or not, so the reader asks.
    return _get_latest(seen.times)


def choose_resolution(seen: Observations, is_series: bool, options: InputOptions) -> Resolution:
    """Return the resolution for all the outbreaks of `seen`."""
    if options.step is None and not seen.times.dated:
        return Resolution()  # Numbered steps are the model's own.
    event_times = seen.times.take(np.unique(seen.facts.time[IS_EVENT[seen.facts.kind]]))
    return Resolution.from_observations(event_times, has_follow_up(seen.facts, options), is_series, options)


def _get_latest(times: Times) -> Time:
    return times.at(int(times.values.argmax()))
