"""The nine experiments. Each yields its rows for one data set."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from hermes_pl.benchmark.paper import published
from hermes_pl.benchmark.paper.cases import midpoint, since, stitched, until, with_snapshots
from hermes_pl.benchmark.paper.runs import Estimate, Runs
from hermes_pl.benchmark.paper.tables import BEST, DEFAULT, MIDPOINT, PAPER, PUBLISHED, Row, Scores, badness
from hermes_pl.synthetic.cases import Case
from hermes_pl.synthetic.scores import scores

METRICS = ("F1", "NRMSE")
SPREADS = tuple(f"{metric} sd" for metric in METRICS)
BACKGROUND_NOTE = "background"
Quoted = tuple[float, ...] | None


def two_snapshots(runs: Runs, name: str, case: Case) -> Iterator[Row]:
    row = _row(name, None, case, _estimates(runs, case), published.TWO_SNAPSHOTS[name])
    yield replace(row, columns=row.columns | {BEST: _quote(published.BEST[name])})


def one_snapshot(runs: Runs, name: str, case: Case) -> Iterator[Row]:
    yield _row(name, None, case, _estimates(runs, with_snapshots(case, 1)), published.ONE_SNAPSHOT[name])


def span(runs: Runs, name: str, case: Case) -> Iterator[Row]:
    for end in runs.settings.spans:
        cut = with_snapshots(until(case, end), 2)
        yield _row(name, end, cut, _estimates(runs, cut), published.SPAN.get((name, end)))


def snapshots(runs: Runs, name: str, case: Case) -> Iterator[Row]:
    for count in runs.settings.snapshot_counts:
        found = _estimates(runs, with_snapshots(case, count))
        yield _row(name, count, case, found, published.SNAPSHOTS.get((name, count)))


def rates(runs: Runs, name: str, case: Case) -> Iterator[Row]:
    found = {PAPER: runs.mean_field(case), DEFAULT: runs.default(case).rates}
    for kind, (rate, true) in enumerate(published.TRUE_RATES[name].items()):
        errors = {column: {"error": values[kind] - true} for column, values in found.items()}
        yield Row(name, rate, errors, f"true rate {true}")


def training(runs: Runs, name: str, case: Case) -> Iterator[Row]:
    for steps in runs.settings.training_steps:
        yield _row(name, steps, case, _estimates(runs, case, steps), published.TRAINING.get((name, steps)))


def stitch(runs: Runs, name: str, case: Case) -> Iterator[Row]:
    yield replace(next(one_snapshot(runs, name, case)), variant="last snapshot")
    joint = case.times[0]
    first, second = _estimates(runs, until(case, joint)), _estimates(runs, since(case, joint))
    found = {
        column: Estimate(stitched(a.history, b.history, joint), background=a.background or b.background)
        for column, a, b in zip(first, first.values(), second.values(), strict=True)
    }
    yield _row(name, "stitched", case, found, published.STITCHED.get(name))
    yield _row(name, "joint", case, _estimates(runs, case), published.TWO_SNAPSHOTS[name])


def mcmc(runs: Runs, name: str, case: Case) -> Iterator[Row]:
    seeds = range(runs.settings.seed, runs.settings.seed + runs.settings.mcmc_seeds)
    for steps in runs.settings.mcmc_steps:
        quoted = published.MCMC.get((name, steps))
        rows = [_row(name, steps, case, _estimates(runs, case, steps=steps, seed=seed), quoted) for seed in seeds]
        columns = rows[0].columns
        for column in (PAPER, DEFAULT):
            repeats = pd.DataFrame([row.columns[column] for row in rows])
            columns = columns | {column: repeats.mean().to_dict() | repeats.std().add_suffix(" sd").dropna().to_dict()}
        yield replace(rows[0], columns=columns)


def sources(runs: Runs, name: str, case: Case) -> Iterator[Row]:
    rows = []
    for factor in runs.settings.source_factors:
        count = min(max(round(factor * case.keywords["sources"]), 1), len(case.labels))
        rows.append(_row(name, factor, case, _estimates(runs, case, sources=count), None))
        yield rows[-1]
    for extreme, pick in (("worst", max), ("best", min)):
        columns = {
            column: {m: pick((row.columns[column][m] for row in rows), key=partial(badness, m)) for m in METRICS}
            for column in (PAPER, DEFAULT, MIDPOINT)
        }
        yield Row(name, extreme, columns | {PUBLISHED: _quote(published.SOURCES.get((name, extreme)))}, rows[0].note)


def _estimates(runs: Runs, case: Case, from_scratch: int | None = None, **changes: Any) -> dict[str, Estimate]:
    return {
        PAPER: runs.paper(case, from_scratch, **changes),
        DEFAULT: runs.default(case, **changes),
        MIDPOINT: Estimate(midpoint(case)),
    }


def _row(name: str, variant: float | str | None, case: Case, found: dict[str, Estimate], quoted: Quoted) -> Row:
    columns = {PUBLISHED: _quote(quoted)}
    for column, estimate in found.items():
        both = scores(case.history, estimate.history, case.end, case.model == "sir")
        columns[column] = {metric: both[metric.lower()] for metric in METRICS}
    return Row(name, variant, columns, BACKGROUND_NOTE * found[PAPER].background)


def _quote(figures: Quoted) -> Scores:
    return dict(zip(METRICS + SPREADS, figures or (), strict=False))


class Experiment(NamedTuple):
    rows: Callable[[Runs, str, Case], Iterator[Row]]
    title: str
    varied: str | None
    caption: str


EXPERIMENTS = {
    "two-snapshots": Experiment(
        two_snapshots,
        "Two snapshots (Table 2 of HERMES)",
        None,
        "Snapshots half way and at the end. Published is HERMES; best published is the best of its nine methods.",
    ),
    "one-snapshot": Experiment(
        one_snapshot, "One snapshot (DITTO)", None, "The last snapshot alone. Published is DITTO."
    ),
    "span": Experiment(
        span,
        "The span (Figure 2 of HERMES)",
        "span",
        "The outbreak is cut off at each span, and observed half way and at its end. HERMES states its scores for a "
        "span of 10 only, and that F1 falls by 0.0750 from a span of 3.",
    ),
    "snapshots": Experiment(
        snapshots,
        "The number of snapshots (Figure 3 of HERMES)",
        "snapshots",
        "Evenly spaced snapshots. HERMES does not name its data set here: its scores stand beside ER-SIR, "
        "whose scores in Table 2 are the nearest.",
    ),
    "rates": Experiment(
        rates,
        "Errors of the rates (Figure 4 of HERMES)",
        "rate",
        "The estimate less the true rate, from two snapshots: the paper method's mean-field estimate, and the mean of "
        "the default's sampled rates. HERMES states only that its errors are well below 0.1.",
    ),
    "training": Experiment(
        training,
        "Training steps (Figure 5 of HERMES)",
        "training steps",
        "The paper method's proposal is trained from scratch, anew for each row. "
        "The default keeps the pretrained proposal.",
    ),
    "stitch": Experiment(
        stitch,
        "Segment and stitch (Table 4 of HERMES)",
        "use of the snapshots",
        "Stitched joins two halves, each reconstructed from its own last snapshot and the number infected by its "
        "start. Published is DITTO for the last snapshot, DITTO-seg for stitched and HERMES for joint.",
    ),
    "mcmc": Experiment(
        mcmc,
        "MCMC steps (Table 5 of HERMES)",
        "MCMC steps",
        "The mean and standard deviation over the samplers' seeds, with one proposal. "
        "The default is held to the same steps, warm-up included.",
    ),
    "sources": Experiment(
        sources,
        "The prior on the number of sources (Table 6 of HERMES)",
        "multiple of the true sources",
        "Both methods are told a multiple of the true number; the proposal is the one trained with the true number. "
        "HERMES states only each score's worst and best, for multiples from 0.5 to 1.5.",
    ),
}
