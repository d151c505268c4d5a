"""Counting the chains' histories themselves, and the moving average of Algorithm 1."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hermes_pl.backends.compiler.jit import device_function
from hermes_pl.backends.compiler.rng import Random
from hermes_pl.backends.phases import Context, PerNode
from hermes_pl.backends.workspace import NodeWorkspace
from hermes_pl.mcmc.chains.chains import Chains
from hermes_pl.mcmc.chains.marginals import MarginalSums, add_current_times, get_lane_weight
from hermes_pl.mcmc.updates.contract import Composite, Host, Phase, Update
from hermes_pl.mcmc.updates.statistics import ResampleCauses


class _Blend(NamedTuple):
    average: np.ndarray
    counts: np.ndarray  # (worker, entry)
    decay: float


class CountHistories(Update):
    """Adds each chain's current history to the marginal sums."""

    def build_phases(self, chains: Chains) -> list[Phase]:
        return [PerNode(_count_history, chains.marginals)]


class MovingAverage(CountHistories):
    """Lines 3 and 8 of Algorithm 1, applied to whole marginal distributions rather than to their means.

    Args:
        decay: The weight of the previous average.
        sum_over_ranks: Sums an array over the processes of a distributed run. None if there is only one.
    """

    def __init__(self, decay: float, sum_over_ranks: Callable[[np.ndarray], np.ndarray] | None = None) -> None:
        self.decay = float(decay)
        self._sum_over_ranks = sum_over_ranks

    def init(self, chains: Chains) -> None:
        """Start the average at the initial histories."""
        super().init(chains)
        average = chains.backend.to_device(np.zeros(chains.marginals.offsets.size))
        self._blend = _Blend(average, chains.marginals.sums, 0.0)
        self.step(chains, chains.random(self.name))
        self._blend = self._blend._replace(decay=self.decay)

    def build_phases(self, chains: Chains) -> list[Phase]:
        return [*super().build_phases(chains), Host(MovingAverage._blend_counts)]

    def get_sums(self, chains: Chains) -> np.ndarray:
        """Return the average, as laid out by `MarginalOffsets`."""
        return np.array(chains.backend.to_host(self._blend.average))

    def _blend_counts(self, chains: Chains, random: Random) -> None:
        if self._sum_over_ranks:
            counts = np.zeros(chains.marginals.sums.shape, np.int64)
            counts[0] = self._sum_over_ranks(chains.take_marginal_sums())
            chains.backend.overwrite(chains.marginals.sums, counts)
        chains.backend.map_elements(_blend_entry, chains.marginals.offsets.size, self._blend)


def count_histories(chains: Chains) -> np.ndarray:
    """Return marginal sums that consist of the chains' current histories. The running sums must be 0."""
    Composite([ResampleCauses(), CountHistories()]).apply(chains, chains.random("count"))
    return chains.take_marginal_sums()


@device_function
def _count_history(context: Context, node: int, workspace: NodeWorkspace, marginals: MarginalSums) -> None:
    add_current_times(context, node, get_lane_weight(context, marginals), marginals)


@device_function
def _blend_entry(index: int, blend: _Blend) -> None:
    """Move one entry of the counts into the average."""
    count = 0
    for worker in range(len(blend.counts)):
        count += blend.counts[worker, index]
        blend.counts[worker, index] = 0
    blend.average[index] = count * (1 - blend.decay) + blend.average[index] * blend.decay
