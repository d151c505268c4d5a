"""The list of updates of each method."""

from collections.abc import Sequence

import numpy as np

from hermes_pl.mcmc.chains.target import Target
from hermes_pl.mcmc.config import DEFAULT_CONFIG, SamplerConfig
from hermes_pl.mcmc.updates.background_shift import BackgroundShift
from hermes_pl.mcmc.updates.collapsed_period import CollapsedPeriodUpdate
from hermes_pl.mcmc.updates.contract import Update
from hermes_pl.mcmc.updates.forecast import Forecast
from hermes_pl.mcmc.updates.hub_shift import HubShift
from hermes_pl.mcmc.updates.infectivity import InfectivityUpdate
from hermes_pl.mcmc.updates.move import Move, wrap_moves
from hermes_pl.mcmc.updates.moving_average import MovingAverage
from hermes_pl.mcmc.updates.offspring import OffspringUpdate
from hermes_pl.mcmc.updates.parameters import ParameterUpdate
from hermes_pl.mcmc.updates.prefetching import PrefetchedWholeHistory
from hermes_pl.mcmc.updates.source_swap import SourceSwap
from hermes_pl.mcmc.updates.statistics import ComputeStatistics, RecordTrace, ResampleCauses
from hermes_pl.mcmc.updates.sweep import Sweep
from hermes_pl.mcmc.updates.whole_history import WholeHistory
from hermes_pl.model.assumptions import Assumption
from hermes_pl.proposal.distance_features import has_many_generations


def build_gibbs_updates(overrelaxed_sweep_count: int = 0) -> list[Update]:
    """Return the updates of the default method that every back end runs in its own loop."""
    return [
        Forecast(),
        ResampleCauses(),
        Sweep(overrelaxed_sweep_count),
        ComputeStatistics(),
        ParameterUpdate(),
        OffspringUpdate(),
        CollapsedPeriodUpdate(),
        InfectivityUpdate(),
        RecordTrace(),
        SourceSwap(),
    ]


def build_default_updates(
    target: Target,
    coefficients: np.ndarray | None,
    config: SamplerConfig = DEFAULT_CONFIG,
    is_small_outbreak: bool = False,
    is_short: bool = False,
    has_exact_sources: bool = False,
) -> list[Update]:
    """Return the default method's updates that are valid for `target`.

    Args:
        target: The posterior.
        coefficients: The network's output for the whole-history update, or None for the untrained proposal.
        config: The policy.
        is_small_outbreak: Whether to omit the whole-history update.
        is_short: Whether the run is too short to converge. It then omits the background shift, and a GPU defers
            hub shifts.
        has_exact_sources: Whether the run is conditioned on the number of sources.
    """
    if not has_many_generations(target.data, target.parameters):  # Overrelaxation would only slow the rates down.
        overrelaxed_sweep_count = 0
    elif is_small_outbreak and has_exact_sources:
        overrelaxed_sweep_count = config.exact_sources_overrelaxed_sweep_count
    else:
        overrelaxed_sweep_count = config.overrelaxed_sweep_count
    updates: list[Update] = [HubShift(is_deferrable=is_short)]
    if not is_short:
        updates.append(BackgroundShift())
    if not is_small_outbreak:
        updates.append(WholeHistory(coefficients, is_adaptive=True))
    updates += build_gibbs_updates(overrelaxed_sweep_count)
    assumptions = target.assumptions
    return [update for update in updates if assumptions.issuperset(update.needs)]


def build_paper_updates(
    coefficients: np.ndarray | None, moving_average: MovingAverage, prefetch_limit: int
) -> list[Update]:
    """Return Algorithm 1. Unless `prefetch_limit` is 0, it prefetches proposals for up to that many iterations."""
    sampler = PrefetchedWholeHistory(coefficients, prefetch_limit) if prefetch_limit else WholeHistory(coefficients)
    return [sampler, moving_average, ComputeStatistics(), RecordTrace()]


def add_user_moves(updates: list[Update], moves: Sequence[Move], assumptions: frozenset[Assumption]) -> list[Update]:
    """Return `updates` with `moves` after them, but before the moving average."""
    index = next((index for index, update in enumerate(updates) if isinstance(update, MovingAverage)), len(updates))
    return [*updates[:index], *wrap_moves(moves, [update.name for update in updates], assumptions), *updates[index:]]
