"""When contacts are live: at a time, or for a spell with a start and an end."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hermes_pl.data import Contacts, EventTimeBounds, Problem
from hermes_pl.errors import InputError
from hermes_pl.io.tables.numbers import is_number
from hermes_pl.io.tables.table import MISSING, Column, counted, factorize
from hermes_pl.io.times.clock import Clock
from hermes_pl.io.times.durations import get_step_length
from hermes_pl.io.times.parsing import Times, parse_columns, parse_length, show
from hermes_pl.io.times.resolution import is_on_grid, to_numbers
from hermes_pl.io.times.span import contact_clock
from hermes_pl.options import InputOptions
from hermes_pl.system.memory import require_problem_memory

_OPEN = MISSING | {"inf", "-inf", "infinity", "-infinity"}


class Timing(NamedTuple):
    """The distinct spells."""

    times: Times  # sorted
    first: np.ndarray  # positions in those, or -1 where a spell is open
    last: np.ndarray | None  # None if contacts have no length
    tail: int  # 1 if a spell includes the whole day or unit of time that it ends in
    infects_in_own_step: bool = False  # whether a contact explains an infection in its own step, and not in the next

    @classmethod
    def of(
        cls, first: Column, last: Column | None, inclusive: bool, options: InputOptions
    ) -> tuple[Timing, np.ndarray]:
        """Also returns the number of each row's spell. Contacts that have a clock of numbers hold no dates."""
        columns = (
            [c.without(np.isinf(c.values) if c.values.dtype.kind == "f" else _OPEN) for c in (first, last)]
            if last
            else [first]
        )
        times = parse_columns(columns, None if is_number(options.contact_start) else options.date_format)
        instants = np.asarray(times.values.astype(np.int64) if times.dated else times.values)
        _, distinct, rank = np.unique(instants, return_index=True, return_inverse=True)
        times, begun = times.take(distinct), columns[0].spread(rank[: len(columns[0].values)], -1)
        ended = columns[1].spread(rank[len(columns[0].values) :], -1) if last else begun
        if (begun == ended).all() and (begun >= 0).all():
            return cls(times, np.arange(len(distinct)), None, 0), begun
        if (backwards := (ended >= 0) & (ended < begun)).any():
            raise InputError(f"{first.place(int(backwards.argmax()))}: the contact ends before it starts. Correct it.")
        number, spells = factorize((begun + 1) * (len(distinct) + 1) + ended + 1)
        whole = (times.values == (times.values.normalize() if times.dated else times.values.round())).all()
        starts, ends = np.divmod(spells, len(distinct) + 1)
        return cls(times, starts - 1, ends - 1, int(inclusive and whole)), number

    def _reach(self, clock: Clock, options: InputOptions) -> tuple[np.ndarray, np.ndarray, float]:
        """From when until when each is live, in steps, and the weight of a whole step."""
        own = contact_clock(self.times, clock, options)
        positions = own.positions(self.times) - self.infects_in_own_step  # An arc acts in the step before an infection.
        low = np.append(positions, -np.inf)[self.first]
        if self.last is None:
            width = clock.substeps if clock.substeps > 1 and is_on_grid(positions, clock.substeps) else 1
            return np.floor(low), np.floor(low) + width, 1 / width
        unit = get_step_length(own.step)
        high = np.append(positions, np.inf)[self.last] + self.tail / unit
        shortest = (high - low)[high > low].min(initial=1 / unit)  # serves those that end as they start
        return low, np.where(high > low, high, np.minimum(low + shortest, np.floor(low) + 1)).round(12), unit

    def extend_to_forecast(self, problem: Problem, clock: Clock, options: InputOptions) -> Contacts:
        """Return the problem's contacts, repeated from the last timed one or the last observation to the end."""
        contacts = problem.contacts
        last_contact_stop = np.ceil(self._reach(clock, options)[1].max(initial=0))
        stop = max(last_contact_stop, problem.last_observation_time, int(contacts.step.max(initial=0)) + 1)
        if stop >= clock.end:
            return contacts
        require_problem_memory(contacts.nodes, int(len(contacts.step) * clock.end / stop), clock.end)
        steps_per_week = 7 / get_step_length(clock.step)
        cycle_unit = int(steps_per_week) if clock.dated and steps_per_week.is_integer() else 1
        return contacts.repeat_until(int(stop), clock.end, cycle_unit)

    def align_with_events(self, event_times: Times, options: InputOptions) -> Timing:
        """Set `infects_in_own_step` if the contacts and `event_times` are both dates, or both unbinned timestamps."""
        if self.times.dated or event_times.dated:
            return self._replace(infects_in_own_step=self.times.dated and event_times.dated)
        if not is_number(options.step) or options.contact_start is not None or options.contact_step is not None:
            return self
        length = get_step_length(parse_length(options.step, "step", dated=False))
        is_binned = any(is_on_grid(to_numbers(times), length) for times in (self.times, event_times))
        return self._replace(infects_in_own_step=not is_binned)

    def in_steps(self, spell: np.ndarray, clock: Clock, options: InputOptions) -> tuple[np.ndarray, ...]:
        """For each step of each row's spell within the span: the row, the step, and how long it is live in that.

        With `infects_in_own_step`, the contacts of the span's first date have the step -1.
        """
        low, high, unit = self._reach(clock, options)
        low, high = (each.clip(-self.infects_in_own_step, clock.end)[spell] for each in (low, high))
        counts = np.where(high > low, np.ceil(high) - np.floor(low), 0).astype(np.int64)
        require_problem_memory(0, 2 * int(counts.sum()), clock.end)
        row = np.repeat(np.arange(len(counts)), counts)
        step = np.arange(len(row)) + (np.floor(low) - np.cumsum(counts) + counts)[row]
        return row, step.astype(np.int16), unit * (np.minimum(high[row], step + 1) - np.maximum(low[row], step))

    def check(self, spell: np.ndarray, clocks: Sequence[Clock], options: InputOptions, name: str) -> None:
        """Refuses contacts that all lie outside every span, or mostly if their clock may be another."""
        if options.contact_start is not None and len({clock.start for clock in clocks}) > 1:
            raise InputError("The outbreaks start at different times, so no `contact_start` can serve. Give `start`.")
        near, inside = np.zeros((2, len(self.first)), bool)
        for clock in set(clocks):
            low, high, _ = self._reach(clock, options)
            is_after_start = high > -self.infects_in_own_step
            near |= is_after_start & (low < clock.end + 1)  # The last step's contacts are no sign of a mismatch.
            inside |= is_after_start & (low < clock.end)
        is_sure = self.times.dated or None not in (options.contact_start, options.contact_step)
        if not inside[spell].any() or (near[spell].mean() < 0.5 and not is_sure):
            own = contact_clock(self.times, clocks[0], options)
            raise InputError(
                f"{name}: {int((~inside[spell]).sum()):,} of {len(spell):,} contacts lie outside the span. They run "
                f"from {show(self.times.at(0))} to {show(self.times.at(-1))}; the span is {counted(own.end, 'step')} "
                f"of {show(own.step)} from {show(own.start)}. Place it with `contact_start` and `contact_step`."
            )


def postpone_first_day_contacts(
    source: np.ndarray, target: np.ndarray, step: np.ndarray, bounds: EventTimeBounds, end: int
) -> np.ndarray:
    """Return the arcs' steps, one later for a contact on the day on which one of its nodes became infectious.

    The model has a node infect others only from the step after that one, so the contact could explain nothing. It
    stays if it can explain that node's own infection.

    Args:
        source: Each contact's first node.
        target: Its second node.
        step: Its step, which is the one before its date.
        bounds: The evidence on the nodes.
        end: The last time of the span.
    """
    earliest, latest = bounds
    date = step + 1
    is_postponed = np.zeros(len(step), bool)
    for node, other in ((source, target), (target, source)):
        becomes_infectious = (earliest.infectious_from[node] == date) & (latest.infectious_from[node] == date)
        may_be_infected = (earliest.infectious_from[other] < date) & (not earliest.is_latent)
        is_postponed |= becomes_infectious & ~may_be_infected
    return step + (is_postponed & (date < end))
