"""Recorded outbreaks, each hidden as one of the user's observed ones is."""

import hashlib
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.random import Generator

from hermes_pl.backends.compiler.rng import Random, generate_keys
from hermes_pl.data import Contacts, Disease, EventTimeBounds, Evidence, Problem, Tests
from hermes_pl.data.model_data import ModelData
from hermes_pl.errors import InputError
from hermes_pl.io import Reading, read_records
from hermes_pl.io.graphs.attributes import GraphAttributes
from hermes_pl.io.tables.labels import label_keys
from hermes_pl.mcmc.chains.target import Target
from hermes_pl.mcmc.initialization import add_latent_periods
from hermes_pl.mcmc.network_outputs import build_calendar
from hermes_pl.options import InputOptions
from hermes_pl.proposal.autoregressive import Proposal
from hermes_pl.proposal.correction.cells import CellFeatureBuilder
from hermes_pl.proposal.correction.encoding import FeatureEncoding, encode_features, get_encoded_width
from hermes_pl.proposal.correction.graph_sample import GraphSample
from hermes_pl.proposal.correction.histograms import NodeTimeHistograms, RecordedCases
from hermes_pl.proposal.mask import Mask
from hermes_pl.training.scenarios import CorrectionTargets, Example
from hermes_pl.training.surveys import Survey

HELD_OUT, MOST_HELD_OUT = 0.2, 64
WITHOUT_HABITS = 0.1
"""The share of examples, and of the other examples' nodes, shown no habits, so that the general part works alone."""


class Template(NamedTuple):
    """How one of the user's outbreaks was observed."""

    survey: Survey
    end: int
    given: dict[str, float]
    disease: Disease


@dataclass(frozen=True, eq=False)
class Record:
    """Holds its cases alone, so that many records on a large graph take little room."""

    contacts: Contacts
    nodes: np.ndarray  # of `cases`
    bounds: EventTimeBounds  # of those
    cases: RecordedCases
    immune: np.ndarray  # node numbers
    source_weight: pd.Series | None  # by node number, where it is not 1

    @classmethod
    def of(cls, reading: Reading, labels: pd.Index, longest: int | None, contacts: Contacts | None) -> Record:
        problem = reading.problem.until(longest) if longest else reading.problem
        evidence, weight = problem.evidence, problem.evidence.source_weight
        earliest, latest = evidence.bounds
        nodes = np.flatnonzero((earliest.infectious_from <= problem.end) | (latest.infection <= problem.end))
        bounds = problem.disease.restrict_bounds(evidence.bounds.map(lambda bound: bound[nodes]), problem.end)
        cases = RecordedCases(labels[nodes].to_numpy(), bounds.ends, problem.end, build_calendar(reading.clock))
        weights = None if weight is None else pd.Series(weight).loc[weight != 1]
        return cls(contacts or problem.contacts, nodes, bounds, cases, np.flatnonzero(evidence.immune), weights)

    def evidence(self, end: int) -> Evidence:
        """Up to a time no later than its own end."""
        size = self.contacts.nodes
        bounds = self.bounds.map(lambda bound: np.full(size, end + 1, bound.dtype))
        for whole, own in zip(bounds.flatten(), self.bounds.flatten(), strict=True):
            whole[self.nodes] = np.minimum(own, end + 1)
        weight = (
            None if self.source_weight is None else self.source_weight.reindex(range(size), fill_value=1).to_numpy()
        )
        return Evidence(bounds, Tests.none(), np.isin(np.arange(size), self.immune), weight)


class RecordReader:
    """Reads line lists as records of the graph and the span of the `observed` outbreaks.

    Attributes:
        hidden: The observed outbreaks that leave a time to reconstruct, each with its last observed step.
        own_span: Whether they end with their last dated case, as the records then do.
    """

    def __init__(self, graph: Any, observed: list[Reading], options: InputOptions) -> None:
        self.first = observed[0]
        spans = [reading.problem.last_observation_time for reading in observed]
        self.hidden = [
            (reading, span)
            for reading, span in zip(observed, spans, strict=True)
            if span and reading.problem.until(span).evidence.bounds.are_censored().any()
        ]
        if not self.hidden:
            raise InputError(
                "The observations leave no time to reconstruct, so they cannot show how to hide the records."
            )
        self.own_span = self.first.account["line_list"] and not self.first.account["has_stated_end"]
        self._max_span = None if self.own_span else max(spans)
        self._has_groups = bool(options.groups)
        if self._has_groups:  # The records do not list the groups, so self-loops only declare the nodes.
            graph = pd.DataFrame({"source": self.first.labels, "target": self.first.labels})
            unread = ("groups", "columns", "contact_start", "contact_step", "infection_rate", "background_rate")
            options = replace(options, **dict.fromkeys(unread))  # type: ignore[arg-type]
        self._graph = graph
        self._options = replace(options, changes=None)

    def read(self, histories: Any) -> tuple[list[Record], pd.Index]:
        """Return the outbreaks that have a case within the span, and the labels of their nodes."""
        problem = self.first.problem
        substeps = self.first.clock.substeps
        outbreaks = read_records(self._graph, histories, self._options, self._max_span or 1, problem.recovers, substeps)
        labels = label_keys(outbreaks[0].labels)
        contacts = None
        if self._has_groups:
            contacts = problem.contacts.remap_nodes(labels.get_indexer(label_keys(self.first.labels)), len(labels))
        records = [
            _checked(Record.of(each, labels, self._max_span, contacts), label, each) for label, each in outbreaks
        ]
        last_step = np.inf if self.own_span else min(span for _, span in self.hidden)
        return [each for each in records if (each.cases.bounds.earliest.infection <= last_step).any()], labels


@dataclass(frozen=True, eq=False)
class Records:
    """A `Scenario`. Training draws from the records at random; validation takes each in turn."""

    records: list[Record]
    templates: list[Template]
    own_span: bool  # whether the observed outbreaks end with their last dated case, as the records then do
    labels: pd.Index
    coded: np.ndarray  # each node's features
    habits: NodeTimeHistograms
    attributes: GraphAttributes | None
    in_turn: bool = False
    counted: bool = True  # whether `habits` holds these records

    @classmethod
    def read(cls, reader: RecordReader, histories: Any, coding: FeatureEncoding) -> Records:
        records, labels = reader.read(histories)
        if not records:
            raise InputError("No recorded outbreak has a case within the span of the observations. Check their times.")
        first = reader.first
        templates = [_template(reading, span, labels, reader.own_span) for reading, span in reader.hidden]
        coded = np.zeros((len(labels), get_encoded_width(coding)), np.float32)
        if coding and first.features:
            coded = encode_features(first.features.of(labels), coding)
        attributes = first.attributes and replace(first.attributes, labels=labels)
        return cls(records, templates, reader.own_span, labels, coded, _habits(records, labels), attributes)

    def split(self, seed: int) -> tuple[Records, Records]:
        """For training and for validation. A single record serves both, and can never show that a correction helps."""
        shuffled = [self.records[k] for k in np.random.default_rng(seed).permutation(len(self.records))]
        count = int(np.clip(round(HELD_OUT * len(shuffled)), 1, MOST_HELD_OUT))
        kept = shuffled[count:] or shuffled
        training = replace(self, records=kept, habits=_habits(kept, self.labels))
        return training, replace(training, records=shuffled[:count], in_turn=True, counted=kept is shuffled)

    def digest(self) -> str:
        digest = hashlib.sha256(self.coded.tobytes())
        for record in self.records:
            weights = [] if record.source_weight is None else [record.source_weight.reset_index().to_numpy(float)]
            for array in (record.nodes, record.immune, *record.bounds.flatten(), *weights):
                digest.update(array.tobytes())
            digest.update(repr(tuple(record.cases.calendar)).encode())
        return digest.hexdigest()[:16]

    def __call__(self, rng: Generator, number: int) -> Example:
        record = self.records[number % len(self.records) if self.in_turn else rng.integers(len(self.records))]
        survey, end, given, disease = self.templates[rng.integers(len(self.templates))]
        if self.own_span:
            survey, end = survey.stretched(record.cases.end / end), record.cases.end
        known = record.evidence(end)
        hidden = survey.hide(known, end, given.get("recovery_rate") != 0, int(rng.integers(2**32)))
        target = replace(
            Target.from_problem(Problem(record.contacts, hidden, end, given, disease)), last_observation_time=end
        )
        data, seed = target.data, int(rng.integers(2**32))
        recorded = known.bounds.map(lambda bound: np.append(bound[data.node_indices], end + 1).astype(np.int16))
        recorded = disease.restrict_bounds(recorded, end)
        counts = self._counts(record, data)
        if not self.in_turn:
            counts[np.minimum(rng.random(), rng.random(len(counts))) < WITHOUT_HABITS] = 0
        cells = CellFeatureBuilder(data.proposal_view, record.cases.calendar, self.habits).read(
            slice(0, data.size - 1), counts
        )
        lesson = CorrectionTargets(recorded, cells, self.coded[data.node_indices])
        narrow = data._replace(bounds=recorded)  # undated cases get any times, for the proposal and as a start
        mask = Mask.with_minimal_imports(narrow) if target.strict and target.has_exact_mask else Mask.from_data(narrow)
        keys = generate_keys(1, seed)
        history = add_latent_periods(narrow, Proposal(narrow, mask).sample_histories(keys), Random(keys))
        return Example(target, history, None, seed, lesson, self.attributes)

    def _counts(self, record: Record, data: ModelData) -> np.ndarray:
        counts = self.habits.counts_at(self.habits.rows(self.labels[data.node_indices]))
        if self.counted:
            position = pd.Index(data.node_indices).get_indexer(record.nodes)
            counts[position[position >= 0]] -= self.habits.counts_in(record.cases)[position >= 0]
        return np.where(counts > 1e-3, counts, 0)  # what subtraction leaves of nothing


def _checked(record: Record, label: Any, reading: Reading) -> Record:
    if reading.problem.given.get("background_rate") == 0:
        target = Target.from_problem(reading.problem, labels=reading.labels)
        try:
            _ = target.mask  # refuses what the strict model cannot explain
        except InputError as error:
            raise InputError(f"The recorded outbreak {str(label)!r}: {error}") from None
    return record


def _template(reading: Reading, span: int, labels: pd.Index, own_span: bool) -> Template:
    survey = Survey.like(reading.problem.until(span)).remap_nodes(labels.get_indexer(label_keys(reading.labels)))
    if reading.account["line_list"]:
        survey = survey.anchored(reading.problem, [0, span] if own_span else [0])
    disease = replace(reading.problem.resolve_model_defaults(False).disease, exact_sources=False)
    return Template(survey, span, dict(reading.problem.given), disease)


def _habits(records: list[Record], labels: pd.Index) -> NodeTimeHistograms:
    return NodeTimeHistograms.from_records(
        [record.cases for record in records], GraphSample.from_contacts(records[0].contacts, labels)
    )
