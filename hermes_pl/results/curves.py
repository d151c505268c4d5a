"""Epidemic curves with 90% bands, and selection of the most typical posterior draw."""

from typing import NamedTuple

import numpy as np

from hermes_pl.data import History
from hermes_pl.io import Clock
from hermes_pl.results.estimates import TAIL_PROBABILITY, Estimates


class Curves(NamedTuple):
    """The number of nodes in each state, and of new infections, over time. Curves are in the order of `names`."""

    names: list[str]
    mean: np.ndarray  # (curve, time)
    low: np.ndarray  # (curve, time): lower end of the 90% band
    high: np.ndarray  # (curve, time): upper end of the 90% band
    per_draw: np.ndarray  # (curve, draw, time)

    @classmethod
    def from_draws(
        cls, estimates: Estimates, draws: History, immune: np.ndarray, clock: Clock, unlisted: np.ndarray | None = None
    ) -> Curves:
        """Return the curves on the steps of `clock.output_clock`.

        Args:
            estimates: Marginal estimates, which give the means.
            draws: Event times of shape (draw, node), which give the bands.
            immune: Mask over all nodes of those that are immune from the start.
            clock: Mapping from the sampler's steps to the output steps.
            unlisted: (event, draw, time) event counts of an open population's cases that are not nodes.
        """
        per_draw = _resample_counts(
            _compute_curves(count_events(draws, estimates.events.shape[1]), immune, unlisted), clock
        )
        mean = _resample_counts(
            _compute_curves(estimates.events, immune, None if unlisted is None else unlisted.mean(axis=1)), clock
        )
        low, high = np.quantile(per_draw, [TAIL_PROBABILITY, 1 - TAIL_PROBABILITY], axis=1, method="inverted_cdf")
        names = ["susceptible", *["exposed"] * draws.is_latent, "infected", "recovered", "new_infections"]
        return cls(names, mean, low, high, per_draw)


def _resample_counts(counts: np.ndarray, clock: Clock) -> np.ndarray:
    """Return the state counts at the end of each output step, and the number of new infections within it."""
    return np.concatenate([counts[:-1, ..., clock.get_last_substeps()], clock.sum_substeps(counts[-1:])])


def count_events(draws: History, time_count: int) -> np.ndarray:
    """Return the number of nodes with each event time, as (event, draw, time). The sink is excluded."""
    return np.array([[np.bincount(row[:-1], minlength=time_count) for row in times] for times in draws])


def _compute_curves(event_counts: np.ndarray, immune: np.ndarray, unlisted: np.ndarray | None) -> np.ndarray:
    """Return the (curve, ..., time) counts for the times 0..end, in the order of `Curves.names`.

    Args:
        event_counts: (event, ..., time) counts for the times 0..end + 1, where end + 1 means never.
        immune: Mask of the nodes that count as recovered from the start.
        unlisted: Counts like `event_counts` for cases that are not nodes. They do not reduce the susceptible count.
    """
    susceptible = (~immune).sum() - event_counts[0, ..., :-1].cumsum(axis=-1)
    event_counts = event_counts if unlisted is None else event_counts + unlisted
    cumulative = np.array(History.of(*event_counts[..., :-1].cumsum(axis=-1)).in_order)
    new_infections = event_counts[0, ..., :-1].copy()
    new_infections[..., 0] = 0  # Sources are not new infections.
    return np.stack(
        [susceptible, *(cumulative[:-1] - cumulative[1:]), cumulative[-1] + immune.sum(), new_infections]
    ).clip(0)


def compute_band(values: np.ndarray) -> dict[str, np.ndarray]:
    """Return the mean and the 90% band over draws, keyed by the column suffixes "", "_low" and "_high".

    `values` is (draw, time), with NaN where a draw has no value. The result is NaN at a time unless more than half of
    the draws have a value.
    """
    finite_counts = np.isfinite(values).sum(axis=0)
    sorted_values = np.sort(values, axis=0)
    low, high = (
        np.take_along_axis(sorted_values, np.ceil(quantile * finite_counts).astype(int)[None] - 1, 0)[0]
        for quantile in (TAIL_PROBABILITY, 1 - TAIL_PROBABILITY)
    )
    columns = {"": np.nansum(values, axis=0) / finite_counts.clip(1), "_low": low, "_high": high}
    return {suffix: np.where(2 * finite_counts > len(values), column, np.nan) for suffix, column in columns.items()}


def select_typical_draw(curves: Curves, estimates: Estimates, draws: History) -> int:
    """Return the index of the most typical draw.

    Draws are ranked by three criteria, in this order:

    1. The number of points at which the draw's curves are outside the 90% bands.
    2. Whether its source count is within the interquartile range. Each source adds to the distance in 3, which alone
       would therefore favor draws with few sources.
    3. The squared distance of its event times from the posterior mean times.

    A history built from the mean times is not typical: means cluster between snapshots, and rarely include a source.
    """
    penalty = ((curves.per_draw < curves.low[:, None]) | (curves.per_draw > curves.high[:, None])).sum(axis=(0, 2))
    source_counts = curves.per_draw[curves.names.index("infected"), :, 0]
    lower_quartile, upper_quartile = np.quantile(source_counts, [0.25, 0.75], method="inverted_cdf")
    penalty = penalty + 0.5 * ((source_counts < lower_quartile) | (source_counts > upper_quartile))
    never = curves.mean.shape[1]
    mean_times = estimates.happened * estimates.mean + (1 - estimates.happened) * never

    def compute_squared_distance(draw: int) -> float:
        return sum(np.square(times[draw] - mean).sum() for times, mean in zip(draws, mean_times, strict=True))

    return min(np.flatnonzero(penalty == penalty.min()).tolist(), key=compute_squared_distance)
