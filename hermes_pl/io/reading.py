"""A graph and observations into a `Problem`, with the labels and the clock that lead back to the user's terms."""

import math
import zlib
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from hermes_pl.data import Contacts, Disease, Evidence, Problem
from hermes_pl.errors import InputError
from hermes_pl.io.disease import changes_of, course_of, given_values
from hermes_pl.io.graphs.attributes import GraphAttributes
from hermes_pl.io.graphs.network import Membership
from hermes_pl.io.notes import describe
from hermes_pl.io.numbering import Numbered, examples, number_nodes
from hermes_pl.io.observations.evidence import PlacedFacts, build_evidence, check_population, check_sources
from hermes_pl.io.observations.facts import Kind, among
from hermes_pl.io.observations.follow_up import choose_resolution, find_follow_up_end
from hermes_pl.io.observations.node_features import NodeFeatures
from hermes_pl.io.observations.shapes import Observations, read_observations
from hermes_pl.io.tables.labels import PLAIN_LABEL_TYPES, Names, number_labels
from hermes_pl.io.tables.table import Column
from hermes_pl.io.times.clock import Clock
from hermes_pl.io.times.parsing import parse_time
from hermes_pl.io.times.resolution import TOLERANCE, Resolution
from hermes_pl.io.times.span import outbreak_clock, plain_clock, with_dates
from hermes_pl.options import InputOptions
from hermes_pl.validation import word

_DATED_INFECTION = among(
    *(Kind.INFECTED_AT, Kind.INFECTED_FROM, Kind.INFECTED_BY, Kind.ONSET_AT, Kind.ONSET_FROM, Kind.ONSET_BY),
    *(Kind.EXPOSED, Kind.INFECTED, Kind.EVER, Kind.POSITIVE),
)


@dataclass(frozen=True, eq=False)
class Reading:
    """Row `i` of every array is the node `labels[i]`. `account` is JSON-safe, and `notes` say the same in words."""

    problem: Problem
    labels: pd.Index
    clock: Clock
    account: dict[str, Any]
    notes: list[str]
    features: NodeFeatures | None = None
    attributes: GraphAttributes | None = None

    @property
    def fingerprint(self) -> str:
        """Differs if the problem, the labels, the layers' names, the clock or the nodes' features do."""
        labels = self.labels if str(self.labels.dtype) in PLAIN_LABEL_TYPES else self.labels.to_series().map(repr)
        listed = pa.table({"node": labels}).combine_chunks().to_batches()[0].serialize()
        rest = repr(
            (self.labels.dtype, self.problem.contacts.layers, self.clock, self.features and self.features.digest)
        )
        return f"{self.problem.fingerprint}-{zlib.crc32(listed, zlib.crc32(rest.encode())):08x}"


def read(graph: Any, observations: Any, options: InputOptions) -> Reading:
    """Reads one outbreak."""
    return read_many(graph, observations, options, just_one=True)[0]


def read_many(graph: Any, observations: Any, options: InputOptions, just_one: bool = False) -> Outbreaks:
    """Each outbreak as `read` gives it alone. With no outbreak column there is one, labelled None."""
    seen = read_observations(observations, options, "the observation table", graph is not None)
    if len(selections := _split(seen)) > 1 and just_one:
        raise InputError(
            f"{seen.table.name} holds {len(selections):,} outbreaks, such as {selections[0].label!r} and "
            f"{selections[1].label!r}. Use `reconstruct_many`, or keep the rows of one."
        )
    return Outbreaks(graph, seen, selections, with_dates(options))


def read_records(
    graph: Any, histories: Any, options: InputOptions, least_end: int, recovers: bool, substeps: int
) -> Outbreaks:
    """Recorded outbreaks, on one set of labels. Each runs to its last date or `least_end`, and lists all its cases.

    If any began before `start`, all are counted from their own first cases. `substeps` is that of the observations.
    """
    own = {"end": None, "observed_until": None, "unlisted": "susceptible", "node_features": None}
    options = replace(with_dates(options), model="sir" if recovers else "si", **own)  # type: ignore[arg-type]
    seen = read_observations(histories, options, "the histories", graph is not None)
    if seen.outbreak is None:
        raise InputError(f"{seen.table.name} needs an `outbreak` column, which tells the recorded outbreaks apart.")
    if options.start is not None and word(options.start) != "first":
        clock = Clock(1, parse_time(options.start, "start"), pd.Timedelta(days=1) if seen.times.dated else 1)
        options = replace(options, start="first") if (clock.positions(seen.times) < 0).any() else options
    return Outbreaks(graph, seen, _split(seen), options, least_end, substeps)


def read_graph(graph: Any, options: InputOptions, end: int) -> tuple[Contacts, pd.Index]:
    """The contacts over `end` steps, and the labels, where nothing is observed."""
    if options.groups:
        raise InputError("`groups` are columns of the observations, and there are none here. Give a graph alone.")
    network, labels, in_graph, _, _ = number_nodes(graph, None, options)
    if not len(labels):
        raise InputError(f"{network.name} has no nodes. Check that it is the right table, and is complete.")
    clock = plain_clock(end, with_dates(options), network.timing and network.timing.times)
    network.check_clocks([clock], options)
    network.check_size(len(labels), clock.end)
    return network.contacts(in_graph, clock, [], options)[0], labels


class _Selection(NamedTuple):
    """The rows and the facts of one outbreak."""

    label: Any
    rows: Any
    facts: Any


class _Prepared(NamedTuple):
    """One outbreak, but for its contacts."""

    outbreak: PlacedFacts
    kept: np.ndarray  # marks its nodes among all the labels
    groups: list[Membership]
    evidence: Evidence
    given: dict[str, float]
    disease: Disease
    unlisted: int


def _split(seen: Observations) -> list[_Selection]:
    if seen.outbreak is None:
        return [_Selection(None, slice(None), slice(None))]
    labels, (numbers,) = number_labels([Names(seen.outbreak.values, seen.table.from_file)])
    number = seen.outbreak.spread(numbers, -1)
    rows, facts = (pd.Series(keys).groupby(keys).indices for keys in (number, number[seen.facts.row]))
    for position, label in enumerate(labels):
        if position not in facts:
            raise InputError(f"{seen.table.name}: outbreak {str(label)!r} has no observations. Remove its rows.")
    return [_Selection(label, rows[position], facts[position]) for position, label in enumerate(labels.tolist())]


class Outbreaks:
    """The outbreaks of one table, in sorted order. All are checked at once, and each is made when it is asked for.

    With a `least_end` they are records, and have the given `substeps`.
    """

    def __init__(
        self,
        graph: Any,
        seen: Observations,
        selections: list[_Selection],
        options: InputOptions,
        least_end: int = 0,
        substeps: int = 1,
    ) -> None:
        self._seen, self._selections, self._options, self._least_end = seen, selections, options, least_end
        self._numbered, self._has_graph = number_nodes(graph, seen, options, least_end > 0), graph is not None
        if (network := self._numbered.network).timing is not None:
            network = replace(network, timing=network.timing.align_with_events(seen.times, options))
            self._numbered = self._numbered._replace(network=network)
        self.labels = [selection.label for selection in selections]
        self.features = NodeFeatures.find(graph, self._numbered.labels, options)
        self._attributes = GraphAttributes.from_graph(graph, self._numbered.labels)
        self._prepared: tuple[int, _Prepared] | None = None  # only one, since the windows of all may not fit in memory
        self._contacts: tuple[Hashable, Contacts, dict[str, int]] | None = None
        self._is_series = len(selections) > 1 and not least_end
        self._resolution = choose_resolution(seen, self._is_series, options)
        if least_end:
            self._set_substeps(substeps)
        clocks = [self._prepare(number).outbreak.clock for number in range(len(self))]
        if len(counts := {clock.substeps for clock in clocks}) > 1:  # The longest outbreak limits all.
            self._set_substeps(min(counts))
            clocks = [self._prepare(number).outbreak.clock for number in range(len(self))]
        network.check_clocks(clocks, options)

    def __len__(self) -> int:
        return len(self.labels)

    def __iter__(self) -> Iterator[tuple[Any, Reading]]:
        return ((label, self[number]) for number, label in enumerate(self.labels))

    def __getitem__(self, number: int) -> Reading:
        numbered, network, seen = self._numbered, self._numbered.network, self._seen
        outbreak, kept, groups, evidence, given, disease, unlisted = self._prepare(number)
        members = [(group.group.tobytes(), group.node.tobytes()) for group in groups]
        bounds = evidence.bounds if network.timing is not None and network.timing.infects_in_own_step else None
        timing_key = None if network.timing is None else (outbreak.clock, bounds and number)
        key = (kept.tobytes(), timing_key, *members)
        if self._contacts is None or self._contacts[0] != key:
            self._contacts = key, *network.contacts(kept, outbreak.clock, groups, self._options, bounds)
        _, contacts, counts = self._contacts
        problem = Problem(contacts, evidence, outbreak.clock.end, given, disease)
        if network.timing is not None and disease.repeats_contacts:
            problem = replace(
                problem, contacts=network.timing.extend_to_forecast(problem, outbreak.clock, self._options)
            )
        isolated = np.flatnonzero(kept & ~numbered.in_graph & self._has_graph)
        account = {
            "nodes": contacts.nodes,
            "edges": contacts.edges,
            "directed": contacts.directed,
            "weighted": network.rows.weight is not None,
            "timed": network.timing is not None,
            "layers": list(contacts.layers),
            **counts,
            "repeated_contacts": problem.contacts.edges - contacts.edges,
            "line_list": outbreak.is_line_list,
            "has_stated_end": outbreak.has_stated_end,
            "observations": len(outbreak.node),
            "tests": len(evidence.tests.node),
            "between_steps": int((outbreak.positions % 1 > 0)[outbreak.facts.time].sum()),
            "nodes_not_in_graph": len(isolated),
            "unlisted_nodes": unlisted,
            "immune_nodes": int(evidence.immune.sum()),
            "unused_columns": [*numbered.unused, *seen.unused],
        }
        notes = describe(account, outbreak, examples(numbered.labels[isolated]), self._options)
        notes += network.notes + seen.table.notes
        attributes = self._attributes and replace(self._attributes, labels=outbreak.labels)
        return Reading(problem, outbreak.labels, outbreak.clock, account, notes, self.features, attributes)

    def _set_substeps(self, substeps: int) -> None:
        self._resolution = self._resolution._replace(substeps=substeps, partial_substeps=substeps)
        self._prepared = None

    def _prepare(self, number: int) -> _Prepared:
        if self._prepared is None or self._prepared[0] != number:
            selection = self._selections[number]
            settings = self._options, self._least_end, self._resolution, self._is_series
            self._prepared = number, _prepare(self._numbered, self._seen, selection, *settings)
        return self._prepared[1]


def _prepare(
    numbered: Numbered,
    seen: Observations,
    selection: _Selection,
    options: InputOptions,
    least_end: int,
    resolution: Resolution,
    is_series: bool,
) -> _Prepared:
    name = seen.table.name if selection.label is None else f"{seen.table.name}, outbreak {str(selection.label)!r},"
    facts, node, labels = seen.facts.take(selection.facts), numbered.node[selection.rows], numbered.labels
    kept = np.append(numbered.in_graph | (least_end > 0), False)
    kept[node] = True
    kept = kept[:-1]
    renumbered = numbered.node
    if not kept.all():
        labels, renumbered = labels[kept], np.append(np.cumsum(kept) - 1, -1)[numbered.node]

    begins_later = options.sources is None and (facts.kind >= Kind.ONSET_AT).any()
    if begins_later or (options.sources == 0 and options.is_latent):
        options = replace(options, sources=0, start="first" if options.start is None else options.start)
    if options.observed_until is None and not least_end:
        options = replace(options, observed_until=find_follow_up_end(seen, facts, is_series, options))
    used, infections = np.zeros((2, len(seen.times.values) + 1), bool)
    used[facts.time] = True
    if word(options.start) == "first":
        infections[facts.time[_DATED_INFECTION[facts.kind]]] = True
    positions = np.flatnonzero(used[:-1])
    times = seen.times.take(positions)
    if not used[:-1].all():
        facts = facts._replace(time=np.append(np.cumsum(used[:-1]) - 1, -1)[facts.time])
    least_user_end = -(-least_end // resolution.substeps)
    clock, until_position = outbreak_clock(times, infections[positions], options, name.rstrip(","), least_user_end)
    clock, until = resolution.subdivide_clock(
        clock, until_position, times, bool((facts.kind >= Kind.INFECTED_AT).any())
    )

    groups = [_membership(key, column, seen, renumbered, selection) for key, column in seen.groups.items()]
    if options.population == "open" and not groups and not numbered.network.layers:
        groups = [Membership("everyone", np.zeros(len(labels), int), np.arange(len(labels)))]
    numbered.network.check_size(len(labels), clock.end)
    has_stated_end = options.end is not None or options.observed_until is not None
    outbreak = PlacedFacts(
        name,
        labels,
        renumbered[facts.row],
        facts,
        times,
        clock,
        until,
        seen.node.place,
        resolution.precision,
        has_stated_end,
    )
    disease, weight = _build_disease(outbreak, options, is_series), _source_weight(seen, renumbered, selection, labels)
    evidence, recovers, unlisted = build_evidence(outbreak, disease, options, weight, least_end > 0)
    if begins_later and (disease.restrict_bounds(evidence.bounds, clock.end).latest.infection == 0).any():
        options = replace(options, sources=None)  # the `start` that was given is too late for that
    layers = numbered.network.layers_with(groups)
    given = given_values(options, layers, disease, recovers)
    if not least_end:
        check_sources(outbreak, evidence, options)
        if options.population is None and sum(name.startswith("infection_rate") for name in given) < len(layers):
            check_population(outbreak, evidence)
    if groups:
        numbered.network.check_groups(groups, evidence.bounds.earliest.infection <= clock.end, clock.end)
    return _Prepared(outbreak, kept, groups, evidence, given, disease, unlisted)


def _build_disease(outbreak: PlacedFacts, options: InputOptions, is_series: bool) -> Disease:
    clock = outbreak.clock
    is_open = options.population == "open"
    return replace(
        course_of(options.incubation, options.presymptomatic, options.infectious_period, clock.step),
        trend=options.trend,
        superspreading=options.superspreading,
        changes=changes_of(options.changes, clock, outbreak.until),
        is_open=is_open,
        onsets_until=outbreak.until if outbreak.has_onsets else None,
        infections_until=outbreak.until if is_open and outbreak.is_line_list and not outbreak.has_onsets else None,
        date_width=max(math.ceil(outbreak.precision * clock.substeps - TOLERANCE) - 1, 0),
        repeats_contacts=options.future_contacts == "repeat",
        conditions_on_first_case=is_series and options.sources == 0 and options.background_rate is None,
        exact_sources=options.exact_sources,
    )


def _source_weight(seen: Observations, node: np.ndarray, selection: _Selection, labels: pd.Index) -> np.ndarray | None:
    if seen.source_weight is None:
        return None
    rows = np.arange(len(node))[selection.rows]
    rows = rows[(node[rows] >= 0) & ~np.isnan(seen.source_weight[rows])]
    weight = np.ones(len(labels))
    weight[node[rows]] = seen.source_weight[rows]
    if len(differing := rows[weight[node[rows]] != seen.source_weight[rows]]):
        label = str(labels[node[differing[0]]])
        raise InputError(
            f"{seen.node.place(differing[0])}: node {label!r} has two values of `source_weight`. Keep one."
        )
    return weight


def _membership(name: str, column: Column, seen: Observations, node: np.ndarray, selection: _Selection) -> Membership:
    numbers = number_labels([Names(column.values, seen.table.from_file)])[1][0]
    group, node = np.append(numbers, -1)[column.codes[selection.rows]], node[selection.rows]
    both = (group >= 0) & (node >= 0)
    return Membership(name, *np.divmod(np.unique(group[both].astype(np.int64) * 2**31 + node[both]), 2**31))
