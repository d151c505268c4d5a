"""Other views of an outbreak with a known history, and the guess that needs no model."""

from dataclasses import replace

import numpy as np

from hermes_pl.data import Evidence, History
from hermes_pl.errors import InputError
from hermes_pl.synthetic.cases import Case


def with_snapshots(case: Case, count: int) -> Case:
    """Observed at `count` evenly spaced times, the last of them the end."""
    if count > case.end:
        raise InputError(f"{count} snapshots do not fit in {case.end} steps. Ask for fewer, or for a longer span.")
    return replace(case, times=[case.end * k // count for k in range(1, count + 1)])


def until(case: Case, end: int) -> Case:
    """The times 0..end, observed at the last."""
    if end > case.end:
        raise InputError(f"A span of {end} is longer than the data set, which ends at {case.end}. Shorten it.")
    history = History(*(np.minimum(times, end + 1) for times in case.history))
    return replace(case, history=history, end=end, times=[end])


def since(case: Case, start: int) -> Case:
    """The times from `start` on, counted from 0 and observed at the last. All who were infected by then are sources."""
    history = History((case.history.infection - start).clip(0), (case.history.recovery - start).clip(1))
    return replace(case, history=history, end=case.end - start, times=[case.end - start])


def stitched(first: History, second: History, joint: int) -> History:
    """An event that `first` puts by time `joint` stays there. `second`, whose time 0 is `joint`, dates the others."""
    return History(*(np.where(a <= joint, a, joint + b.clip(1)) for a, b in zip(first, second, strict=True)))


def midpoint(case: Case) -> History:
    """The middle of the window that the snapshots leave for each time, rounded up."""
    bounds = Evidence.from_snapshots(case.history, case.times, case.end, case.model == "sir").bounds
    return History(*((low + high + 1) // 2 for low, high in zip(*bounds, strict=True)))
