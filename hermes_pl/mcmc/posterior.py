"""The output of an MCMC run: marginal sums, joint draws, traces and diagnostics of the moves."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hermes_pl.data import History


class Draws(NamedTuple):
    """Joint posterior draws over the nodes of `ModelData`, with one row per draw."""

    history: History
    parameters: np.ndarray
    infectivity: np.ndarray  # Has no columns unless the model has superspreading.

    def take(self, rows: Any) -> Draws:
        return Draws(self.history.take(rows), self.parameters[rows], self.infectivity[rows])

    @classmethod
    def concatenate(cls, parts: Sequence[Draws]) -> Draws:
        histories, *array_fields = zip(*parts, strict=True)
        history = History.of(*map(np.concatenate, zip(*histories, strict=True)))
        return cls(history, *map(np.concatenate, array_fields))


class Traces(NamedTuple):
    """Values recorded from every chain at a subset of the iterations, for convergence diagnostics."""

    iterations: np.ndarray  # (record,) iteration indices
    quantities: dict[str, np.ndarray]  # (chain, record) values, by the name of the parameter or statistic
    watched: np.ndarray  # (chain, record, node) infection times of the monitored nodes


@dataclass(frozen=True, eq=False)
class Posterior:
    """The results of a run's iterations after warm-up.

    Args:
        sums: The accumulated marginal probabilities, laid out by `MarginalOffsets`.
        draws: The retained joint draws.
        traces: The recorded values of each chain.
        fixed: The value of each fixed parameter, with rates as hazards, and NaN for each sampled one.
        moves: By (move name, diagnostic name), rows of (iteration, mean over the chains).
        chains: The number of chains.
        iterations: The number of iterations, including warm-up.
        warm_up: The number of warm-up iterations.
        cut_short: Whether the run was interrupted.
    """

    sums: np.ndarray
    draws: Draws
    traces: Traces
    fixed: np.ndarray
    moves: dict[tuple[str, str], np.ndarray]
    chains: int
    iterations: int
    warm_up: int
    cut_short: bool
