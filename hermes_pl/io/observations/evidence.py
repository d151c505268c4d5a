"""The facts of one outbreak into `Evidence`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from hermes_pl.data import Disease, EventTimeBounds, Evidence, History, Tests
from hermes_pl.errors import InputError
from hermes_pl.io.observations.facts import IS_NEVER, PHRASES, Facts, Kind, among
from hermes_pl.io.times.clock import Clock
from hermes_pl.io.times.parsing import Times, show
from hermes_pl.io.times.resolution import TOLERANCE
from hermes_pl.model.progression import INFECTIOUS, RECOVERY
from hermes_pl.options import InputOptions

# The kinds of fact that limit each of the four bounds of a window. A later bound follows from an earlier event.
_NOT_INFECTED = among(Kind.SUSCEPTIBLE, Kind.NEVER_INFECTED)
_NOT_RECOVERED = _NOT_INFECTED | among(Kind.EXPOSED, Kind.INFECTED, Kind.NEVER_RECOVERED)
_INFECTION_MIN = _NOT_INFECTED | among(Kind.INFECTED_AT, Kind.INFECTED_FROM)
_RECOVERY_MIN = _NOT_RECOVERED | _INFECTION_MIN | among(Kind.RECOVERED_AT, Kind.RECOVERED_FROM)
_RECOVERY_MAX = among(Kind.RECOVERED, Kind.RECOVERED_AT, Kind.RECOVERED_BY)
_INFECTIOUS_MAX = _RECOVERY_MAX | among(Kind.INFECTED)
_ONSET_MAX = among(Kind.ONSET_AT, Kind.ONSET_BY, Kind.UNDATED_ONSET)
_INFECTION_MAX = (
    _INFECTIOUS_MAX | _ONSET_MAX | among(Kind.EXPOSED, Kind.EVER, Kind.INFECTED_AT, Kind.INFECTED_BY, Kind.UNDATED)
)
_EVENTS = (
    (_INFECTION_MIN, _NOT_INFECTED, _INFECTION_MAX),
    (_RECOVERY_MIN, _NOT_RECOVERED, _RECOVERY_MAX),
    (_INFECTION_MIN | among(Kind.EXPOSED), _NOT_INFECTED | among(Kind.EXPOSED), _INFECTIOUS_MAX),
    (among(Kind.ONSET_AT, Kind.ONSET_FROM, Kind.NO_ONSET), among(Kind.NO_ONSET), _ONSET_MAX),
)
"""For infection, recovery and, with an incubation period, becoming infectious and the onset: the facts that bound it
below, those of them that it must follow, and those that bound it above."""

_SNAPSHOT = among(Kind.SUSCEPTIBLE, Kind.EXPOSED, Kind.INFECTED, Kind.RECOVERED, Kind.EVER)
_TEST = among(Kind.POSITIVE, Kind.NEGATIVE)
_INFORMATIVE = ~among(Kind.UNKNOWN, Kind.LISTED, Kind.FOLLOWED_UP)


@dataclass(frozen=True, eq=False)
class PlacedFacts:
    """Facts placed on a clock, about nodes numbered as in `labels`."""

    name: str
    labels: pd.Index
    node: np.ndarray  # of each fact
    facts: Facts
    times: Times
    clock: Clock
    until: int  # the step of the facts that have no time
    place: Callable[[int], str]  # names a row
    precision: float = 0.0  # the length of the interval that a line list's time stands for, in the user's steps
    has_stated_end: bool = False  # whether anything but its own last observation set `until`

    @cached_property
    def positions(self) -> np.ndarray:
        """In steps, with fractions, of each distinct time and then of `until`."""
        return np.append(self.clock.positions(self.times), self.until)

    @cached_property
    def step(self) -> np.ndarray:
        """Of each fact."""
        return self.positions.astype(np.int16)[self.facts.time]

    @cached_property
    def step_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The first and the last step of each fact's time. They differ where a line list's dates span several steps."""
        substeps = self.clock.substeps
        if self.precision * substeps <= 1:
            return self.step, self.step
        starts = self.positions[:-1] // substeps * substeps if self.precision == 1 else self.positions[:-1]
        stops = np.ceil(starts + self.precision * substeps - TOLERANCE).clip(max=self.until + 1)
        first, last = (np.append(each, self.until).astype(np.int16)[self.facts.time] for each in (starts, stops - 1))
        is_immunity = _RECOVERY_MAX[self.facts.kind] & (self.positions == 0)[self.facts.time]
        is_instant = (self.facts.kind < Kind.INFECTED_AT) | is_immunity
        return np.where(is_instant, self.step, first), np.where(is_instant, self.step, last)

    @cached_property
    def kinds(self) -> np.ndarray:
        """Marks the kinds of fact that occur."""
        return np.bincount(self.facts.kind, minlength=len(Kind)) > 0

    @property
    def is_line_list(self) -> bool:
        return bool(self.kinds[Kind.INFECTED_AT :].any())

    @property
    def has_onsets(self) -> bool:
        return bool(self.kinds[Kind.ONSET_AT :].any())

    def steps_with(self, kinds: np.ndarray) -> np.ndarray:
        step = self.step if kinds[self.kinds].all() else self.step[kinds[self.facts.kind]]
        return np.flatnonzero(np.bincount(step))

    def describe(self, fact: int) -> str:
        time = self.facts.time[fact]
        return PHRASES[Kind(self.facts.kind[fact])].format(show(self.times.at(time)) if time >= 0 else "the end")


def build_evidence(
    outbreak: PlacedFacts, disease: Disease, options: InputOptions, source_weight: np.ndarray | None, is_record: bool
) -> tuple[Evidence, bool, int]:
    """Also says whether nodes recover, and counts the unlisted. A record is complete, however long its span."""
    end = outbreak.clock.end
    bounds = _windows(outbreak, disease)
    listed = np.zeros(len(outbreak.labels), bool)
    listed[outbreak.node] = True
    if options.observed_until is None and not is_record:
        _check_reach_of_never(outbreak, disease.is_open or (options.unlisted == "susceptible" and not listed.all()))
    if disease.is_open:
        bounds.earliest.infection[bounds.latest.infection > end] = end + 1
    elif options.unlisted == "susceptible":
        _mark_susceptible(outbreak, disease, bounds, listed)
    elif options.unlisted is None:
        _check_not_cases_only(outbreak, listed)
    immune = bounds.latest.recovery == 0
    for bound in bounds.flatten():
        bound[immune] = end + 1
    if source_weight is not None:
        _rule_out_sources(outbreak, bounds, source_weight == 0)
    recovers = _recovers(outbreak, immune, options)
    evidence = Evidence(bounds.tighten(end, recovers), _tests(outbreak, options), immune, source_weight)
    _check_durations(outbreak, evidence, disease)
    return evidence, recovers, int((~listed).sum())


def _windows(outbreak: PlacedFacts, disease: Disease) -> EventTimeBounds:
    """In these an immune node has recovered by time 0. Only an onset can leave one empty."""
    nodes, end, events = len(outbreak.labels), outbreak.clock.end, _EVENTS if disease.latent else _EVENTS[:2]
    kind, node = outbreak.facts.kind.astype(np.intp), outbreak.node
    first_step, last_step = outbreak.step_bounds
    earliest, latest = [], []
    for below, after, above in events:
        low, high = np.zeros(nodes, np.int16), np.full(nodes, end + 1, np.int16)
        np.maximum.at(low, node, np.where(after[kind], last_step + 1, first_step) * below[kind])
        np.minimum.at(high, node, np.where(above[kind], last_step, np.int16(end + 1)))
        earliest.append(low)
        latest.append(high)
    has_empty = any((low > high).any() for low, high in zip(earliest, latest, strict=True))
    if has_empty or (outbreak.positions % 1 > 0).any():
        _check_order(outbreak, len(events))
        # A node that recovers during the first step was infectious at the start, not immune.
        at_start = np.zeros(nodes, bool)
        at_start[node[_RECOVERY_MAX[kind] & (outbreak.positions == 0)[outbreak.facts.time]]] = True
        latest[RECOVERY][(latest[RECOVERY] == 0) & ~at_start] = 1
        # Where a node changed state within a step, the step holds the later state.
        for low, high in zip(earliest, latest, strict=True):
            np.minimum(low, high, out=low)
    if disease.latent:
        low, high, early = earliest.pop(), latest.pop(), disease.presymptomatic
        np.maximum(earliest[INFECTIOUS], low - early, out=earliest[INFECTIOUS])
        np.minimum(latest[INFECTIOUS], (high - early * (high <= end)).clip(0), out=latest[INFECTIOUS])
    return EventTimeBounds(History.of(*earliest), History.of(*latest))


def _check_durations(outbreak: PlacedFacts, evidence: Evidence, disease: Disease) -> None:
    if not (disease.latent or disease.period):
        return
    clashes = disease.restrict_bounds(evidence.bounds, outbreak.clock.end).are_empty() | evidence.bounds.are_empty()
    if clashes.any():
        facts, others = np.flatnonzero(outbreak.node == clashes.argmax()), int(clashes.sum()) - 1
        said = " and ".join(outbreak.describe(fact) for fact in facts[:4] if outbreak.facts.kind[fact] in PHRASES)
        names = " and ".join(["`incubation`"] * bool(disease.latent) + ["`infectious_period`"] * bool(disease.period))
        raise InputError(
            f"{outbreak.place(outbreak.facts.row[facts[0]])}: node {str(outbreak.labels[clashes.argmax()])!r} is "
            f"{said}, which no course allows under the {names} given. Correct the times, or widen that."
            + (f" Other nodes with such times: {others:,}." if others else "")
        )


def check_population(outbreak: PlacedFacts, evidence: Evidence) -> None:
    """For a rate that is inferred, where `population` is not given."""
    cases = evidence.bounds.latest.infection <= outbreak.clock.end
    if cases.all() and not (outbreak.kinds & _SNAPSHOT).any() and outbreak.is_line_list:
        raise InputError(
            f"All {len(cases):,} nodes of {outbreak.name} are cases, and the rate depends on whether anybody escaped. "
            'Give `population`: "open" if only cases are listed, or "closed" if these are all who were at risk.'
        )


def _check_order(outbreak: PlacedFacts, events: int) -> None:
    """Refuses two facts that contradict each other on the user's own clock."""
    kind, node = outbreak.facts.kind, outbreak.node
    positions = np.append(outbreak.positions[:-1], outbreak.positions.max())
    position = 2 * np.unique(positions, return_inverse=True)[1][outbreak.facts.time]
    for below, after, above in _EVENTS[:events]:
        low, high = np.where(below[kind], position + after[kind], -1), np.where(above[kind], position, np.inf)
        highest = np.full(len(outbreak.labels), np.inf)
        np.minimum.at(highest, node, high)
        clashes = low > highest[node]
        if not clashes.any():
            continue
        late = int(clashes.argmax())
        early = int(((node == node[late]) & (high == highest[node[late]])).argmax())
        places = [outbreak.place(outbreak.facts.row[fact]) for fact in (early, late)]
        elsewhere = "" if places[0] == places[1] else f" ({places[1].rsplit(', ', 1)[-1]})"
        others = len(np.unique(node[clashes])) - 1
        raise InputError(
            f"{places[0]}: node {str(outbreak.labels[node[late]])!r} is {outbreak.describe(early)}, but "
            f"{outbreak.describe(late)}{elsewhere}. States only go from S to I to R, so correct one of the two."
            + (" If a time is a code for no event, give it as `never`." if kind[early] >= Kind.INFECTED_AT else "")
            + (f" Other nodes with such a contradiction: {others:,}." if others else "")
        )


def _check_reach_of_never(outbreak: PlacedFacts, unlisted_are_spared: bool) -> None:
    """With `end` after the last dated row, the time between is either a quiet spell or a forecast."""
    says_never = outbreak.kinds[IS_NEVER].any()
    if not (says_never or (unlisted_are_spared and outbreak.is_line_list)) or not len(outbreak.times.values):
        return
    latest, clock = int(outbreak.positions[:-1].argmax()), outbreak.clock
    covered_steps = max(outbreak.precision, 1) * clock.substeps
    if outbreak.positions[latest] // clock.substeps * clock.substeps + covered_steps <= outbreak.until:
        raise InputError(
            f"{outbreak.name} has nodes that were never infected or never recovered, and nothing dated between "
            f"{show(outbreak.times.at(latest))} and the end, {clock.label(outbreak.until)}. Give `observed_until`, "
            "the last time at which an event would have been recorded. What follows it is a forecast."
        )


def _mark_susceptible(outbreak: PlacedFacts, disease: Disease, bounds: EventTimeBounds, listed: np.ndarray) -> None:
    """Nodes are susceptible in the snapshots that leave them out, up to the first that shows them otherwise."""
    kind = outbreak.facts.kind
    first = bounds.latest.infection.copy()
    doubtful = among(Kind.POSITIVE, Kind.UNKNOWN)[kind]
    np.minimum.at(first, outbreak.node[doubtful], outbreak.step[doubtful])
    snapshots = np.append(-1, outbreak.steps_with(_SNAPSHOT))
    last = snapshots[np.searchsorted(snapshots, first) - 1]
    last[~listed] = outbreak.until if outbreak.is_line_list else outbreak.step.max()
    if outbreak.has_onsets:  # those with no onset may be incubating
        last[~listed] = snapshots[-1]
        bounds.earliest.infectious_from[~listed] = max(outbreak.until + 1 - disease.presymptomatic, 0)
    np.maximum(bounds.earliest.infection, (last + 1).astype(np.int16), out=bounds.earliest.infection)


def _check_not_cases_only(outbreak: PlacedFacts, listed: np.ndarray) -> None:
    if (outbreak.kinds & (_NOT_INFECTED | among(Kind.NEGATIVE, Kind.NO_ONSET))).any():
        return
    missing = ~listed
    if not missing.any() and not outbreak.is_line_list:
        snapshots = outbreak.steps_with(_SNAPSHOT)
        if len(snapshots):  # leaving out a node that is already a case hides nothing about its infection
            missing = np.ones(len(listed), bool)
            missing[outbreak.node[outbreak.step <= snapshots[0]]] = False
    if missing.any():
        raise InputError(
            f"{outbreak.name} leaves out {int(missing.sum()):,} of {len(missing):,} nodes, such as "
            f"{str(outbreak.labels[missing.argmax()])!r}, and shows nobody susceptible or negative, so it may list "
            'only the cases. Give `unlisted`: "susceptible" if so, or else "unknown".'
        )


def _rule_out_sources(outbreak: PlacedFacts, bounds: EventTimeBounds, ruled_out: np.ndarray) -> None:
    if (clashes := ruled_out & (bounds.latest.infection == 0)).any():
        raise InputError(
            f"{outbreak.name}: node {str(outbreak.labels[clashes.argmax()])!r} is infected at the start, but its "
            "`source_weight` is 0. Correct one of the two."
        )
    np.maximum(bounds.earliest.infection, ruled_out, out=bounds.earliest.infection)


def _recovers(outbreak: PlacedFacts, immune: np.ndarray, options: InputOptions) -> bool:
    if options.model != "si" and options.recovery_rate != 0:
        seen = (outbreak.kinds & (_RECOVERY_MAX | _TEST)).any()
        told = options.recovery_rate is not None or options.infectious_period is not None or options.is_latent
        if options.population == "open" and not (options.model or told or seen):
            raise InputError(
                f"{outbreak.name} lists only cases and no recovery, so it does not say for how long a case infects "
                'others. Give `infectious_period`, such as "gamma:4,1.5"; or `model`: "sir" to infer it, or "si" if '
                "cases stay infectious."
            )
        return bool(options.model == "sir" or told or seen)
    if (outbreak.kinds & _RECOVERY_MAX).any():
        recoveries = _RECOVERY_MAX[outbreak.facts.kind] & ~immune[outbreak.node]
        if recoveries.any():
            fact = int(recoveries.argmax())
            option = '`model="si"`' if options.model == "si" else "`recovery_rate=0`"
            raise InputError(
                f"{outbreak.place(outbreak.facts.row[fact])}: node {str(outbreak.labels[outbreak.node[fact]])!r} is "
                f"{outbreak.describe(fact)}, but with {option} nobody recovers. Drop that option, or the recoveries."
            )
    return False


def _tests(outbreak: PlacedFacts, options: InputOptions) -> Tests:
    if not (outbreak.kinds & _TEST).any():
        return Tests.none()
    tested = np.flatnonzero(_TEST[outbreak.facts.kind])
    if options.sensitivity is None or options.specificity is None:
        raise InputError(
            f"{outbreak.place(outbreak.facts.row[tested[0]])}: test results need both `sensitivity` and `specificity`. "
            "Give them, or write certain results as S, I or R."
        )
    node, step, positive = outbreak.node[tested], outbreak.step[tested], outbreak.facts.kind[tested] == Kind.POSITIVE
    order = np.lexsort((positive, step, node))
    return Tests.from_results(node[order], step[order], positive[order], options.sensitivity, options.specificity)


def check_sources(outbreak: PlacedFacts, evidence: Evidence, options: InputOptions) -> None:
    bounds, candidates = evidence.bounds, int((~evidence.immune).sum())
    if options.sources is None:
        start_known = ((bounds.earliest.infection > 0) | (bounds.latest.infection == 0)).all()
        if len(outbreak.steps_with(_INFORMATIVE)) < 2 and not start_known:
            raise InputError(
                f"{outbreak.name} observes only one time, and one snapshot cannot tell a few early sources from many "
                "that spread slowly. Give `sources`, the rough number of nodes infected at the start."
            )
    elif options.sources > candidates:
        raise InputError(
            f"`sources` is {options.sources:g}, but only {candidates:,} nodes could be infected. Give a smaller count."
        )
    elif options.sources == 0 and (bounds.latest.infection == 0).any():
        label = str(outbreak.labels[bounds.latest.infection.argmin()])
        raise InputError(f"`sources` is 0, but node {label!r} is infected at the start. Give a count of 1 or more.")
    elif options.exact_sources:
        known_count = int((bounds.latest.infection == 0).sum())
        is_allowed = True if evidence.source_weight is None else evidence.source_weight > 0
        possible_count = int(((bounds.earliest.infection == 0) & is_allowed).sum())
        if not known_count <= options.sources <= possible_count:
            raise InputError(
                f"With `exact_sources`, `sources` is {options.sources:g}, but {outbreak.name} allows only "
                f"{known_count:,} to {possible_count:,} nodes to be infected at the start. Check `sources` and `start`."
            )
