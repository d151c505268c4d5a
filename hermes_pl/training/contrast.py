"""The contrastive-divergence gradient of a recorded outbreak's likelihood, and the errors of posterior marginals.

A *cell* is one feasible (event, node, time), in the flat layout of `data.time_weights`. An example's *evidence* is the
censored version of its *record*, so the record's bounds lie within those of the evidence.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hermes_pl.backends.compiler.lanes import SIMD_WIDTH
from hermes_pl.backends.compiler.rng import generate_keys
from hermes_pl.data import EventTimeBounds, History
from hermes_pl.data.time_weights import EventTimeIndex, TimeWeights, get_event_time_offsets
from hermes_pl.mcmc.chains.marginals import MarginalOffsets
from hermes_pl.mcmc.chains.target import Target
from hermes_pl.mcmc.initialization import build_chains
from hermes_pl.mcmc.plan import RunPlan
from hermes_pl.mcmc.updates.defaults import build_default_updates
from hermes_pl.mcmc.updates.schedule import Schedule
from hermes_pl.options import SamplingOptions
from hermes_pl.training.scenarios import Example

# These limits apply to the warm-up, and again to the accumulation of marginals. Chains start from the record, so a run
# that is too short biases the gradient toward 0.
WORK_BUDGET = 1e7  # In the unit of `RunPlan.iteration_work`.
MIN_ITERATIONS = 4
MAX_ITERATIONS = 24

MIN_PROBABILITY = 1e-4  # In the log loss, so that one cell that a short run never visited cannot dominate it.
_SINGLE_BATCH_OPTIONS = SamplingOptions(chains=SIMD_WIDTH, progress=False)


class MarginalErrors(NamedTuple):
    """Sums over the events whose bounds are narrower in the record than in the evidence."""

    log_loss: float  # The negative log-probability that the event's time is within the record's bounds.
    events: int  # The number of terms in `log_loss`.
    squares: float  # The squared error of the mean time, as a fraction of end + 1, if the record has the exact time.
    dated: int  # The number of terms in `squares`.


def build_weighted_target(example: Example, log_weights: np.ndarray) -> Target:
    """Return the example's target with time weights. `log_weights` has a value for each of `example.lesson.cells`."""
    assert example.lesson is not None
    weights = TimeWeights.uniform(example.data.bounds)
    weights.log_values[example.lesson.cells.cell] = log_weights
    return replace(example.target, data=example.data.with_time_weights(weights))


def estimate_gradient(
    example: Example, log_weights: np.ndarray, chains: int = SIMD_WIDTH, iterations: int | None = None
) -> tuple[np.ndarray, MarginalErrors]:
    """Estimate the gradient of -log P(record | evidence) with respect to `log_weights`.

    For each cell, that is its marginal probability given the evidence, minus that given the record. The latter is 0 or
    1 if the record has the event's exact time.

    Args:
        example: An example with a `lesson`.
        log_weights: A value for each of `example.lesson.cells`.
        chains: The number of chains.
        iterations: The length of the warm-up and of the accumulation. By default it follows from `WORK_BUDGET`.

    Returns:
        The gradient, and the errors of the marginals given the evidence.
    """
    assert example.lesson is not None
    target = build_weighted_target(example, log_weights)
    record_bounds = example.lesson.recorded
    if not iterations:
        iteration_work = RunPlan.from_data(target.data, _SINGLE_BATCH_OPTIONS).iteration_work
        iterations = int(np.clip(WORK_BUDGET / iteration_work, MIN_ITERATIONS, MAX_ITERATIONS))
    history = example.history.take(np.zeros(chains, int))
    record_cells = EventTimeIndex.from_bounds(record_bounds)
    record_marginals = np.ones(len(record_cells.time))
    if record_bounds.are_censored().any():
        record_target = replace(target, data=target.data._replace(bounds=record_bounds))
        record_keys = generate_keys(chains, example.seed, 1)
        record_marginals, history = _estimate_marginals(record_target, history, iterations, record_keys)
    marginals, _ = _estimate_marginals(target, history, iterations, generate_keys(chains, example.seed, 2))
    cell_gradient = marginals.copy()
    cell_gradient[_get_flat_indices(record_cells, target.data.bounds)] -= record_marginals
    errors = _compute_errors(marginals, target.data.bounds, record_bounds, target.data.end)
    return cell_gradient[example.lesson.cells.cell], errors


def compute_posterior_errors(example: Example, sums: np.ndarray) -> MarginalErrors:
    """Return the errors of a posterior's marginal `sums` against the example's record, or else its history."""
    bounds = example.data.bounds
    true_bounds = example.lesson.recorded if example.lesson else EventTimeBounds(*[example.history.take(0)] * 2)
    return _compute_errors(_normalize_marginal_sums(sums, bounds), bounds, true_bounds, example.data.end)


def _estimate_marginals(
    target: Target, history: History, iterations: int, keys: np.ndarray
) -> tuple[np.ndarray, History]:
    """Run chains from `history`, and return each cell's marginal probability and the chains' final histories.

    The chains warm up for `iterations`, and then accumulate marginals for as many again.
    """
    schedule = Schedule(build_chains(target, history, keys), build_default_updates(target, None))
    schedule.advance(iterations)
    schedule.advance(iterations, accumulates=True)
    return _normalize_marginal_sums(schedule.chains.take_marginal_sums(), target.data.bounds), schedule.chains.history


def _normalize_marginal_sums(sums: np.ndarray, bounds: EventTimeBounds) -> np.ndarray:
    """Return each cell's probability. Nothing is accumulated for a known time, so its probability is set to 1."""
    widths = np.concatenate(bounds.widths()).astype(np.int64)
    is_censored = np.repeat(widths > 0, widths + 1)
    return np.where(is_censored, sums[: MarginalOffsets.from_bounds(bounds).background] / sums[-1], 1)


def _get_flat_indices(cells: EventTimeIndex, bounds: EventTimeBounds) -> np.ndarray:
    """Return the index of each of `cells` in the flat layout of `bounds`, which must contain them."""
    return np.array(get_event_time_offsets(bounds))[cells.event, cells.node] + cells.time


def _compute_errors(
    marginals: np.ndarray, bounds: EventTimeBounds, record_bounds: EventTimeBounds, end: int
) -> MarginalErrors:
    """Return the errors against `record_bounds` of `marginals`, which has a probability for each cell of `bounds`."""
    node_count = len(bounds.earliest.infection)
    cells = EventTimeIndex.from_bounds(bounds)
    record_cells = EventTimeIndex.from_bounds(record_bounds)
    # The arrays below are indexed by event * node_count + node.
    record_probability = np.bincount(
        record_cells.event * node_count + record_cells.node, marginals[_get_flat_indices(record_cells, bounds)]
    )
    mean_time = np.bincount(cells.event * node_count + cells.node, marginals * cells.time)
    width = np.concatenate(bounds.widths())
    record_width = np.concatenate(record_bounds.widths())
    is_scored = record_width < width
    is_dated = is_scored & (record_width == 0)
    squared_error = np.square((mean_time - np.concatenate(record_bounds.earliest))[is_dated] / (end + 1)).sum()
    log_loss = -np.log(record_probability[is_scored].clip(MIN_PROBABILITY, 1)).sum()
    return MarginalErrors(log_loss, int(is_scored.sum()), squared_error, int(is_dated.sum()))
