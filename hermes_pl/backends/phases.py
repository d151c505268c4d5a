"""The phases that updates consist of. Each back end executes the same list of them.

A phase names a module-level device function and how it is to be mapped over the nodes and the chains. Its `arguments`
are a scalar, an array or a named tuple, with the arrays on the back end's device. `stream` names its random stream.

The function of a node phase is called as `function(context, node, workspace, arguments)` with a `NodeWorkspace`, and
that of a chain phase as `function(context, statistics, arguments)`. It is written with the operations of
`compiler.lanes`, so that the CPU can run it for a whole batch at once. With `is_scalar` it is called chain by chain
instead, and may index arrays and branch on their values.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NamedTuple

from hermes_pl.backends.compiler.lanes import Lanes
from hermes_pl.backends.compiler.structures import ABSENT
from hermes_pl.data.model_data import ModelData
from hermes_pl.model.density import Model
from hermes_pl.model.state import State


class Context(NamedTuple):
    """What a phase's function knows of its chains: one batch of them on the CPU, or else one chain."""

    data: ModelData
    state: State
    model: Model  # Derived from `state.parameters` when the phase begins. A scalar phase must not use it.
    key: Lanes  # The random key of this phase in this iteration.
    iteration: int
    batch: int
    chains: Any  # `array[context.chains]` selects these chains from a (batch, row, lane) array.
    workspace: Any  # The same for an array from `Backend.allocate_workspace`.
    worker: int  # Concurrent phases with the same value add to a shared array atomically.


@dataclass(frozen=True)
class FunctionPhase:
    function: Callable[..., Any]
    arguments: Any = ABSENT
    _: KW_ONLY
    stream: str = ""  # By default the function's name.

    @property
    def stream_name(self) -> str:
        return self.stream or self.function.__name__


@dataclass(frozen=True, kw_only=True)
class PerNode(FunctionPhase):
    """Visits every node, the sink included, in any order or concurrently.

    If `is_cooperative`, a group of CUDA threads calls the function for a hub, and shares its edges.
    """

    is_scalar: bool = False
    is_cooperative: bool = False


@dataclass(frozen=True, kw_only=True)
class PerColor(FunctionPhase):
    """Visits each node with a censored event time, concurrently only where nodes are conditionally independent.

    The function may read its neighbors, and write its own times and its out-neighbors' pressure. On CUDA it must
    condition on `workspace.hub_infectors`, as `remove_node_contribution` and `add_node_contribution` do.
    """

    is_cooperative: bool = False


@dataclass(frozen=True, kw_only=True)
class ReversibleScan(FunctionPhase):
    """Like `PerColor`, but visits every node except the sink, in the order `workspace.order`.

    `is_reversed` is a (batch,) array that reverses the order.
    The function must not change the times of a hub, or of a node whose infection time is known.
    """

    is_reversed: Any


@dataclass(frozen=True, kw_only=True)
class PerChain(FunctionPhase):
    """Visits every chain. `is_divergent` says that chains take different branches throughout a long function."""

    is_scalar: bool = False
    is_divergent: bool = False


@dataclass(frozen=True)
class Guard(FunctionPhase):
    """A scalar chain phase that returns a bool. The update's later phases skip a batch in which all return false."""


@dataclass(frozen=True)
class Reduction:
    """Runs node phases that add to `workspace.partial_sums`. The totals replace each chain's `statistics`."""

    phases: Sequence[FunctionPhase]


DevicePhase = FunctionPhase | Reduction


def prefix_streams(phases: Iterable[Any], prefix: str) -> list[Any]:
    """Return `phases` with other random numbers, for an iteration that contains them twice."""
    return [
        Reduction(prefix_streams(phase.phases, prefix))
        if isinstance(phase, Reduction)
        else replace(phase, stream=f"{prefix} {phase.stream_name}")
        for phase in phases
    ]
