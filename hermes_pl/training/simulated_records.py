"""Outbreaks from the user's own simulator, which are trained on as recorded ones are."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator

from hermes_pl.errors import InputError
from hermes_pl.io import read_records
from hermes_pl.io.tables.headers import OBSERVATION_ROLES, roles_of
from hermes_pl.model.progression import get_state_names
from hermes_pl.options import InputOptions
from hermes_pl.training.records import RecordReader, Records
from hermes_pl.training.scenarios import Example

LineListSimulator = Callable[[Generator], pd.DataFrame]

INITIAL_OUTBREAKS = 320
"""Drawn before training. A fifth are held out, and the others give each node's usual infection times."""

MAX_ATTEMPTS = 100  # to draw an outbreak that has a case within the span of the observations


def draw_line_lists(simulator: LineListSimulator, rng: Generator, count: int) -> pd.DataFrame:
    """Return the line lists of `count` outbreaks as one table, with an `outbreak` column."""
    tables = [simulator(rng) for _ in range(count)]
    for table in tables:
        if not isinstance(table, pd.DataFrame):
            raise InputError(f"`simulator` must return a line list as a DataFrame, not {type(table).__name__}.")
    tables = [table if "node" in table or table.index.name is None else table.reset_index() for table in tables]
    return pd.concat([table.assign(outbreak=index) for index, table in enumerate(tables)], ignore_index=True)


def observe_line_list(
    graph: Any, line_lists: pd.DataFrame, options: InputOptions, end: int, times: Sequence[int]
) -> tuple[pd.DataFrame, InputOptions]:
    """Return complete snapshots of the first outbreak at the steps `times`, and `options` with its model."""
    has_recoveries = "recovered" in roles_of(line_lists, OBSERVATION_ROLES, options.rename)
    recovers = has_recoveries if options.model is None else options.model != "si"
    first = line_lists[line_lists.outbreak == line_lists.outbreak.min()]
    reading = read_records(graph, first, options, end, recovers, 1)[0]
    problem = reading.problem.until(end)
    history = problem.disease.restrict_bounds(problem.evidence.bounds, end).latest
    codes = history.states(end)[:, list(times)]
    snapshots = pd.DataFrame(
        {
            "node": reading.labels.repeat(len(times)),
            "time": reading.clock.times(np.tile(times, len(codes))),
            "state": np.array(get_state_names(history))[codes.ravel()],
        }
    )
    return snapshots, replace(options, model=options.model or ("sir" if recovers else "si"))


@dataclass(frozen=True)
class SimulatedRecords:
    """A `Scenario` that draws a new outbreak for each example, and hides it as `initial` hides its own."""

    simulator: LineListSimulator
    reader: RecordReader
    initial: Records

    def __call__(self, rng: Generator, number: int) -> Example:
        for _ in range(MAX_ATTEMPTS):
            line_list = draw_line_lists(self.simulator, rng, 1)
            records, labels = self.reader.read(line_list) if len(line_list) else ([], self.initial.labels)
            if not labels.equals(self.initial.labels):
                label = labels.symmetric_difference(self.initial.labels)[0]
                raise InputError(f"`simulator` returned the node {label!r}, which is not in the graph. Add it there.")
            if records:
                return replace(self.initial, records=records, counted=False)(rng, number)
        raise InputError(f"None of {MAX_ATTEMPTS} outbreaks of `simulator` has a case within the observed span.")
