"""The strict model where the mask does not apply, so that chains may start with infections that have no cause.

Sweeps remove nearly all of those, as each multiplies a history's probability by `MIN_BACKGROUND_HAZARD`.
"""

import numpy as np

from hermes_pl.backends.compiler.lanes import SIMD_WIDTH, to_chains
from hermes_pl.mcmc.chains.chains import Chains
from hermes_pl.mcmc.chains.marginals import MarginalOffsets
from hermes_pl.mcmc.chains.target import Target
from hermes_pl.model.density import BEFORE_START, build_state, compute_statistics
from hermes_pl.model.parameters import BACKGROUND_RATE
from hermes_pl.model.statistics import EVENT_COUNTS

MAX_EXPECTED_UNEXPLAINED = 0.999  # With more in the posterior mean, no chain has found a feasible history.


def replace_infeasible_chains(chains: Chains) -> None:
    """Replace each chain with such an infection by a feasible one of its batch, independently of the rank count."""
    if not chains.target.strict or chains.target.has_exact_mask:
        return
    draws = chains.draws
    statistics = compute_statistics(chains.data, build_state(chains.data, *draws), BEFORE_START, chains.data.end)
    is_infeasible = to_chains(statistics, chains.count)[:, EVENT_COUNTS + BACKGROUND_RATE] > 0
    source_rows = np.arange(chains.count)
    for start in range(0, chains.count, SIMD_WIDTH):
        batch_rows = source_rows[start : start + SIMD_WIDTH]
        is_replaced = is_infeasible[start : start + SIMD_WIDTH]
        if not is_replaced.all():
            batch_rows[is_replaced] = np.resize(batch_rows[~is_replaced], is_replaced.sum())
    chains.state = build_state(chains.data, *draws.take(source_rows))


def validate_feasibility(target: Target, marginal_sums: np.ndarray) -> None:
    """Raise `InputError`, with the nodes that are most often unexplained, if no chain found a feasible history."""
    if target.strict and not target.has_exact_mask:
        offset = MarginalOffsets.from_bounds(target.data.bounds).background
        probabilities = marginal_sums[offset:-1] / marginal_sums[-1]
        if probabilities.sum() > MAX_EXPECTED_UNEXPLAINED:
            target.raise_if_unexplained(np.flatnonzero(probabilities > min(0.5, probabilities.max() / 2)))
