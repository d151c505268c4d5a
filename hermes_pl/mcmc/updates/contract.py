"""The contract of an MCMC update."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from hermes_pl.backends.compiler.lanes import to_batches
from hermes_pl.backends.compiler.rng import Random
from hermes_pl.backends.phases import DevicePhase
from hermes_pl.mcmc.chains.chains import Chains, Recording
from hermes_pl.mcmc.chains.target import Target
from hermes_pl.mcmc.config import SamplerConfig
from hermes_pl.model.assumptions import Assumption

Diagnostics = Mapping[str, np.ndarray]
"""By name, a number for each chain. "acceptance" is shown in the report."""


class Host(NamedTuple):
    """A phase in Python, called as `function(update, chains, random)`. It returns `Diagnostics` or None."""

    function: Callable[..., Diagnostics | None]


Phase = DevicePhase | Host


class Adaptation(NamedTuple):
    """What an update can use between two stages. Every rank gets the same results."""

    compute_mean: Callable[[np.ndarray], Any]  # Over the chains of all ranks, which are the first axis.
    run_trial: Callable[[], Diagnostics]  # Applies the update once.


def format_update_name(instance: object) -> str:
    """Return the name of the class of `instance` in snake case."""
    return re.sub(r"(?<=[a-z\d])(?=[A-Z])", "_", type(instance).__name__).lower()


class Update(ABC):
    """A transition that leaves the posterior invariant, or a record of the chains, as a list of phases.

    `init` comes first, then any number of calls of `step`, with `adapt` between stages. A `Schedule` runs the updates
    that have no `Host` phase in one loop of the back end, without calling `step`.
    """

    needs: Collection[Assumption] = ()
    """The assumptions about the model that it relies on."""

    is_deferrable = False
    """Whether a GPU may postpone its steps to the end of the stage, because each one copies the state to the host."""

    depends_on_recording = False
    """Whether `build_phases` reads `chains.recording`."""

    interval = 0
    """It runs in every iteration whose index plus 1 is a multiple of this. 0 is never."""

    _bound_phases: list[Any] | None = None
    _bound_recording: Recording | None = None

    @property
    def name(self) -> str:
        """The name of its diagnostics, and of the random numbers of its `step`."""
        return format_update_name(self)

    @abstractmethod
    def build_phases(self, chains: Chains) -> list[Phase]:
        """Allocate the arguments of the phases with `chains.backend`, and return the phases in order."""

    def get_interval(self, chains: Chains) -> int:
        return 1

    def init(self, chains: Chains) -> None:
        self.interval = self.get_interval(chains)
        self._bound_phases = None

    def step(self, chains: Chains, random: Random) -> Diagnostics:
        """Apply the update once to every chain."""
        diagnostics: dict[str, np.ndarray] = {}
        for phase in self.bind_phases(chains):
            if isinstance(phase, Host):
                diagnostics |= phase.function(self, chains, random) or {}
            else:
                chains.backend.run([(phase, 1)], range(1), to_batches(random.keys()[:, None]))
        return diagnostics

    def adapt(self, chains: Chains, adaptation: Adaptation) -> None:
        """Tune the proposals or `interval` to the last stage."""
        self.interval = self.get_interval(chains)

    def apply(self, chains: Chains, random: Random) -> Diagnostics:
        """Call `init` and `step`, for a single use outside a schedule."""
        self.init(chains)
        return self.step(chains, random)

    def list_early_updates(self, target: Target, config: SamplerConfig) -> Sequence[Update]:
        """Return extra updates to apply after each of the first iterations of the warm-up."""
        return ()

    def bind_phases(self, chains: Chains) -> list[Any]:
        """Return the `Host` phases, and for each run of other phases between them a result of `Backend.bind`."""
        recording = chains.recording if self.depends_on_recording else None
        if self._bound_phases is None or recording != self._bound_recording:
            bound_phases: list[Any] = []
            for is_host, group in groupby(self.build_phases(chains), lambda phase: isinstance(phase, Host)):
                phases: list[Any] = list(group)
                bound_phases += phases if is_host else [chains.backend.bind(phases)]
            self._bound_phases = bound_phases
            self._bound_recording = recording
        return self._bound_phases


class Composite(Update):
    """The phases of `updates` in order, as one update. Those that do not apply to the problem are left out."""

    def __init__(self, updates: Sequence[Update]) -> None:
        self.updates = updates

    def build_phases(self, chains: Chains) -> list[Phase]:
        return [
            phase for update in self.updates if update.get_interval(chains) for phase in update.build_phases(chains)
        ]
