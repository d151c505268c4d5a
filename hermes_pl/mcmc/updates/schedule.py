"""Running each update when it is due."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from hermes_pl.backends.compiler.lanes import to_batches
from hermes_pl.backends.compiler.rng import Random
from hermes_pl.errors import InputError
from hermes_pl.mcmc.chains.chains import Chains, Recording
from hermes_pl.mcmc.chains.trace import TraceBuffer
from hermes_pl.mcmc.updates.contract import Adaptation, Diagnostics, Host, Update


class Schedule:
    """An iteration applies the due updates that have a host phase, in order, and then the others, in order.

    Args:
        chains: The chains to advance.
        updates: Their `init` is called here.
        source_bounds: If given, the marginal sums count only histories whose number of sources is within them.
    """

    def __init__(self, chains: Chains, updates: Sequence[Update], source_bounds: tuple[int, int] | None = None) -> None:
        self.chains = chains
        self.updates = updates
        self.source_bounds = source_bounds
        self.diagnostics: dict[tuple[str, str], list[tuple[int, np.ndarray]]] = defaultdict(list)
        """By update and diagnostic: pairs of an iteration and each chain's value."""
        self._deferred_since = chains.iteration
        self._keys = to_batches(chains.random("compiled moves").keys()[:, None])
        for update in updates:
            update.init(chains)

    def advance(self, iteration_count: int, trace: TraceBuffer | None = None, accumulates: bool = False) -> None:
        """Run `iteration_count` iterations, returning to Python only where an update with a host phase is due."""
        chains = self.chains
        chains.recording = Recording(trace, accumulates, self.source_bounds)
        host_updates: list[Update] = []
        fused_updates: list[tuple[Any, int]] = []
        for update in self.updates:
            if update.interval and not self._is_deferred(update):
                phases = update.bind_phases(chains)
                if any(isinstance(phase, Host) for phase in phases):
                    host_updates.append(update)
                else:
                    fused_updates += [(phase, update.interval) for phase in phases]
        stop = chains.iteration + iteration_count
        while (start := chains.iteration) < stop:
            for update in host_updates:
                if (start + 1) % update.interval == 0:
                    self._step(update, chains.random(update.name))
            next_due = min(
                [stop, *(start + update.interval - (start + 1) % update.interval for update in host_updates)]
            )
            chains.backend.run(fused_updates, range(start, next_due), self._keys)
            chains.iteration = next_due

    def apply_updates(self, updates: Sequence[Update], stream: str) -> None:
        """Apply initialized `updates` once, with the random numbers named `stream`."""
        random = self.chains.random(stream)
        for update in updates:
            self._step(update, random)

    def apply_deferred_updates(self) -> None:
        """Make the steps that were postponed since the last call, and at least one of each such update."""
        iteration_count = self.chains.iteration - self._deferred_since
        self._deferred_since = self.chains.iteration
        for update in self.updates:
            if update.interval and self._is_deferred(update):
                self.apply_updates([update] * max(iteration_count // update.interval, 1), update.name)

    def adapt(self, compute_mean: Callable[[np.ndarray], np.ndarray]) -> None:
        """Let each update adapt. `compute_mean` averages over the chains of all ranks."""
        for update in self.updates:
            update.adapt(self.chains, Adaptation(compute_mean, partial(self._run_trial, update)))

    def _is_deferred(self, update: Update) -> bool:
        return update.is_deferrable and not self.chains.backend.is_host

    def _run_trial(self, update: Update) -> Diagnostics:
        return self._step(update, self.chains.random(f"trial of {update.name}"))

    def _step(self, update: Update, random: Random) -> Diagnostics:
        diagnostics = {name: np.array(values, float) for name, values in update.step(self.chains, random).items()}
        for name, values in diagnostics.items():
            if values.shape != (self.chains.count,) or not np.isfinite(values).all():
                raise InputError(
                    f"The diagnostic {name!r} of the move {update.name} must be a finite array of shape "
                    f"({self.chains.count},). It has the shape {values.shape}, with "
                    f"{np.count_nonzero(~np.isfinite(values))} non-finite values."
                )
            self.diagnostics[update.name, name].append((self.chains.iteration, values))
        return diagnostics
