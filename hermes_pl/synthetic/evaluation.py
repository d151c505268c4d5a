"""Scoring a reconstruction, or anybody's predictions, against a known history."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hermes_pl.data import History
from hermes_pl.errors import InputError
from hermes_pl.io import Clock
from hermes_pl.io.observations.truth import TimeTable, positions, read_labels
from hermes_pl.io.tables.labels import label_keys
from hermes_pl.io.times.span import scoring_clock
from hermes_pl.options import InputOptions
from hermes_pl.reconstruction import Reconstruction
from hermes_pl.synthetic.cases import Case
from hermes_pl.synthetic.scores import infector_accuracy, scores, source_scores


class _Prediction(NamedTuple):
    """For the nodes that are scored."""

    labels: pd.Index
    clock: Clock
    recovers: bool
    histories: dict[str, History]  # by the prefix of their scores
    source_score: np.ndarray
    links: pd.DataFrame | None  # the infector's label, the infectee's position among `labels`, and the probability


def evaluate(
    result: Any, truth: Any, nodes: Any = None, start: Any = None, end: Any = None, step: Any = None
) -> dict[str, float]:
    """The paper's macro-F1 and NRMSE, the sources' AUC and precision, and the infectors' accuracy, where each applies.

    Args:
        result: A `Reconstruction` or its folder, or any table of predicted times like `truth`.
        truth: A `Case`, or a path or DataFrame with `node`, `infected`, and perhaps `recovered` and `infector`.
        nodes: The labels of the nodes to score, or a file of them. By default all.
        start: With `end` and `step`, the clock of a table of predictions. By default from 0 to the last true event.
    """
    chosen = None if nodes is None else read_labels(nodes)
    if isinstance(result, str | os.PathLike) and not Path(result).is_file():
        result = Reconstruction.load(result)
    is_latent = isinstance(result, Reconstruction) and "E" in result.states
    known = TimeTable.read(truth.truth if isinstance(truth, Case) else truth, "the truth", not is_latent)
    if isinstance(result, Reconstruction):
        if any(value is not None for value in (start, end, step)):
            raise InputError("`start`, `end` and `step` are for a table of predictions. A result has its own.")
        predicted = _of_result(result, known, chosen)
    else:
        clock = InputOptions(start=start, end=truth.end if end is None and isinstance(truth, Case) else end, step=step)
        predicted = _of_table(TimeTable.read(result, "the predictions"), known, chosen, clock)

    true, found = known.history(predicted.labels, predicted.clock), dict[str, float]()
    for prefix, history in predicted.histories.items():
        both = scores(true, history, predicted.clock.end, predicted.recovers)
        found |= {prefix + name: value for name, value in both.items()}
    found |= source_scores((true.infection == 0) & (true.recovery > 0), predicted.source_score)
    infectors = known.infectors(predicted.labels)
    if infectors is not None and len(infectors) and predicted.links is not None:
        found["infector_accuracy"] = infector_accuracy(infectors, predicted.links)
    return found


def _of_result(result: Reconstruction, known: TimeTable, chosen: pd.Index | None) -> _Prediction:
    problem, labels = result.reading.problem, label_keys(result.labels)
    if problem.recovers and "recovered" not in known.columns:
        raise InputError(
            f"{known.name} has no `recovered` column, but the result is of an SIR outbreak, whose recoveries are "
            "scored too. Add the column, with a blank cell for never."
        )
    rows = np.arange(len(labels)) if chosen is None else positions(chosen, labels, "The result")
    if not known.recovers and (problem.evidence.bounds.latest.recovery[rows] <= problem.end).any():
        raise InputError("Nobody has `recovered` in the truth, but the observations show recoveries. Fill them in.")
    both = {"": result.estimates.rounded, "history_": result.typical_history}
    histories = {prefix: result.expand_history(history.ends).take(rows) for prefix, history in both.items()}
    links = _links_into(result, rows, labels) if "infector" in known.columns else None
    source_score = result.nodes["source_probability"].to_numpy()[rows]
    return _Prediction(labels[rows], result.reading.clock, problem.recovers, histories, source_score, links)


def _links_into(result: Reconstruction, rows: np.ndarray, labels: pd.Index) -> pd.DataFrame:
    """Of the nodes in these `rows`, summed over the layers."""
    causes, members, position = result.indexed_transmissions, result.data.node_indices, np.full(len(labels), -1)
    position[rows] = np.arange(len(rows))
    infectee = position[members][causes.infectee]
    links = pd.DataFrame({"infector": causes.infector, "infectee": infectee, "probability": causes.probability})
    links = links[(causes.infector >= 0) & (infectee >= 0)]
    if len(result.reading.problem.contacts.layers) > 1:
        links = links.groupby(["infector", "infectee"], as_index=False).sum()
    return links.assign(infector=pd.Categorical.from_codes(members[links.infector], labels))


def _of_table(table: TimeTable, known: TimeTable, chosen: pd.Index | None, options: InputOptions) -> _Prediction:
    for has, lacks in ((table, known), (known, table)):
        if has.recovers and "recovered" not in lacks.columns:
            raise InputError(
                f"{has.name} has recoveries, but {lacks.name} has no `recovered` column. Give both or neither."
            )
    labels, clock = known.labels if chosen is None else chosen, scoring_clock(known.times, options, known.name)
    infectors, links = table.infectors(labels), None
    if infectors is not None:
        links = pd.DataFrame({"infector": infectors.to_numpy(), "infectee": infectors.index, "probability": 1.0})
    # Between whole steps of 1, a number can only be a mean. On any other clock it may be a moment.
    history = table.history(labels, clock, nearest=not clock.dated and clock.step == 1)
    return _Prediction(labels, clock, known.recovers, {"": history}, table.source_scores(labels, clock), links)
