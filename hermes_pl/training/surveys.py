"""Ways of observing an outbreak, to be applied to simulated ones."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.random import Generator

from hermes_pl.data import EventTimeBounds, Evidence, History, Problem, Tests


def _no_visits() -> np.ndarray:
    return np.zeros((2, 0), int)


@dataclass(frozen=True)
class Survey:
    """Who is looked at, when and how. Visits are (2, count) arrays of nodes and times."""

    snapshots: list[int]
    looks: np.ndarray = field(default_factory=_no_visits)  # visits that see the state
    tests: np.ndarray = field(default_factory=_no_visits)
    dated: tuple[float, float] = (0.0, 0.0)  # the shares of infections and recoveries whose time is known
    sensitivity: float = 0.9
    specificity: float = 0.99
    anchors: dict[int, bool] = field(
        default_factory=dict
    )  # times at which some infection is sure to be dated, or none is
    onsets: tuple[float, int] = (0.0, 0)  # the share of nodes known to have become infectious or not, and by when

    @classmethod
    def like(cls, problem: Problem) -> Survey:
        """The survey that, as far as the windows show, gave the problem's evidence."""
        bounds, tests, end = problem.evidence.bounds, problem.evidence.tests, problem.end
        snapshots = bounds.find_fully_observed_times(end)
        looks, shares, onsets, listed = [], [0.0, 0.0], (0.0, 0), np.zeros(problem.contacts.nodes, bool)
        if problem.disease.onsets_until is not None:
            last = min(problem.disease.onsets_until - problem.disease.presymptomatic, end)
            listed = (bounds.widths().infectious_from == 0) | (bounds.earliest.infectious_from > last)
            onsets = float(listed.mean()), last
        for event in range(1 + problem.recovers):
            low, high = bounds.earliest[event], bounds.latest[event]
            by_snapshots = np.isin(low - 1, [-1, *snapshots]) & np.isin(high, snapshots)
            happened = (high <= end) & ~by_snapshots
            shares[event] = (low == high)[happened].sum() / max((high <= end).sum(), 1)
            undated = np.flatnonzero(((low < high) | (high > end)) & ~listed)
            looks += [np.stack([undated, time[undated]]) for time in (low - 1, high)]
        visits = np.concatenate(looks, axis=1)
        visits = visits[:, (visits[1] > 0) & (visits[1] <= end) & ~np.isin(visits[1], snapshots)]
        strongest = max(np.abs(tests.log_ratio).max(initial=0), 1e-3)
        up = np.exp(tests.log_ratio.max() if (tests.log_ratio > 0).any() else strongest)
        down = np.exp(tests.log_ratio.min() if (tests.log_ratio < 0).any() else -strongest)
        specificity = (up - 1) / (up - down)
        tested = np.stack([tests.node, tests.time])
        dated = shares[0], shares[1]
        return cls(snapshots.tolist(), visits, tested, dated, 1 - down * specificity, specificity, onsets=onsets)

    @classmethod
    def random(cls, nodes: int, end: int, rng: Generator) -> Survey:
        """Mostly one to four complete snapshots; else patchy ones, a line list or tests."""
        earlier = rng.choice([0, 1, 2, 3], p=[0.55, 0.33, 0.08, 0.04])
        times = sorted({end, *rng.integers(rng.random() > 0.1, end + 1, earlier).tolist()})
        kind = rng.choice(["complete", "patchy", "dated", "tests"], p=[0.82, 0.06, 0.06, 0.06])
        if kind == "complete":
            return cls(times)
        visits = np.stack([np.tile(np.arange(nodes), len(times)), np.repeat(times, nodes)])
        looks = visits[:, rng.random(visits.shape[1]) < rng.uniform(0.1, 0.95)]
        if kind == "patchy":
            return cls([], looks)
        if kind == "dated":
            return cls([end] * int(rng.random() < 0.7), looks, dated=(rng.random(), rng.random() * rng.integers(2)))
        count = int(nodes * rng.uniform(0.2, 3))
        tests = np.stack([rng.integers(nodes, size=count), rng.integers(end + 1, size=count)])
        looks = looks[:, : looks.shape[1] * rng.integers(2)]
        return cls([], looks, tests, sensitivity=rng.uniform(0.6, 0.99), specificity=rng.uniform(0.9, 0.999))

    def anchored(self, problem: Problem, times: list[int]) -> Survey:
        """A line list's first and last dates often set its span, so they are not hidden like any others."""
        earliest, latest = (side.infection for side in problem.evidence.bounds)
        return replace(self, anchors={time: bool(((earliest == time) & (latest == time)).any()) for time in times})

    def remap_nodes(self, numbers: np.ndarray) -> Survey:
        """For a graph in which node `u` is `numbers[u]`, or is missing if that is -1."""
        looks, tests = (
            np.stack([numbers[node], time])[:, numbers[node] >= 0] for node, time in (self.looks, self.tests)
        )
        return replace(self, looks=looks, tests=tests)

    def stretched(self, factor: float) -> Survey:
        """For a span that is this many times as long."""
        anchors = {round(time * factor): dated for time, dated in self.anchors.items()}
        looks, tests = (np.stack([node, np.rint(time * factor).astype(int)]) for node, time in (self.looks, self.tests))
        return replace(
            self,
            snapshots=sorted({round(time * factor) for time in self.snapshots}),
            looks=looks,
            tests=tests,
            anchors=anchors,
            onsets=(self.onsets[0], round(self.onsets[1] * factor)),
        )

    def hide(self, known: Evidence, end: int, recovers: bool, seed: int) -> Evidence:
        """What it would have shown of a record. An event that the record does not date stays at least as open."""
        early, late = (
            self.observe(side, end, recovers, known.immune, np.random.default_rng(seed)) for side in known.bounds
        )
        bounds = EventTimeBounds(early.bounds.earliest, late.bounds.latest)
        if known.source_weight is not None:
            np.maximum(bounds.earliest.infection, known.source_weight == 0, out=bounds.earliest.infection)
        return replace(known, bounds=bounds, tests=late.tests)

    def observe(self, history: History, end: int, recovers: bool, immune: np.ndarray, rng: Generator) -> Evidence:
        def states(node: np.ndarray, time: np.ndarray) -> np.ndarray:
            return np.sum([times[node] <= time for times in history], axis=0)

        bounds = Evidence.from_snapshots(history, self.snapshots, end, recovers).bounds
        bounds.observe(self.looks[0], self.looks[1], states(*self.looks))
        for low, high, time, share in zip(*bounds, history, self.dated, strict=False):
            known = (time <= end) & (rng.random(len(time)) < share)
            for anchor, is_dated in self.anchors.items() if time is history.infection else ():
                cases = np.flatnonzero(time == anchor)
                if not (is_dated and known[cases].any()):
                    known[cases] = is_dated and np.arange(len(cases)) == 0
            low[known] = high[known] = time[known]
        if self.onsets[0]:
            listed, began, last = rng.random(len(immune)) < self.onsets[0], history.infectious_from, self.onsets[1]
            earliest, latest = (side.infectious_from for side in bounds)
            np.maximum(earliest, np.minimum(began, last + 1), out=earliest, where=listed)
            np.copyto(latest, began, where=listed & (began <= last))
        bounds.earliest.infection[immune] = end + 1
        positive = rng.random(self.tests.shape[1]) < np.where(
            states(*self.tests) == len(history) - 1, self.sensitivity, 1 - self.specificity
        )
        tests = Tests.from_results(self.tests[0], self.tests[1], positive, self.sensitivity, self.specificity)
        return Evidence(bounds.tighten(end, recovers), tests, immune)
