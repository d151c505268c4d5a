"""The interface of a back end."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from hermes_pl.backends.phases import DevicePhase
from hermes_pl.model.state import State


class Backend(Protocol):
    """Holds the state of batches of chains on one device, and executes phases on it.

    The array methods accept an array or a named tuple of arrays. On the CPU, transfers return their argument.
    """

    is_host: bool
    """Whether the device is the CPU, so that reading `state` copies nothing."""

    device_state: State
    """(batch, row, lane) arrays on the device."""

    statistics: Any
    """The (batch, row, lane) result of the last `Reduction`, on the device."""

    worker_count: int
    """The number of values of `Context.worker`."""

    def set_state(self, state: State) -> None:
        """Replace the chains' state by one in host memory."""

    def allocate(self, shape: tuple[int, ...], dtype: Any) -> Any:
        """Return an uninitialized device array."""

    def allocate_workspace(self, row_count: int, dtype: Any) -> Any:
        """Return an uninitialized array for `Context.workspace`. Its values last for one execution of an update."""

    def to_device(self, structure: Any) -> Any: ...

    def to_host(self, structure: Any) -> Any: ...

    def copy(self, structure: Any) -> Any:
        """Return a copy of device arrays, on the device."""

    def overwrite(self, destination: Any, source: Any) -> None:
        """Copy host arrays into device arrays."""

    def get_available_bytes(self) -> float:
        """Return this process's part of the device's free memory."""

    def spawn(self, device_state: State) -> Backend:
        """Return a back end for other chains of the same problem, on the same device."""

    def bind(self, phases: Sequence[DevicePhase]) -> Any:
        """Compile one update's phases with their arguments, for `run`."""

    def run(self, updates: Sequence[tuple[Any, int]], iterations: range, keys: np.ndarray) -> None:
        """Execute `iterations` without returning to Python between phases.

        Args:
            updates: Pairs of a result of `bind` and an interval. One runs if its interval divides `iteration + 1`.
            iterations: The indices of the iterations.
            keys: The (batch, 1, lane) random keys, from which each iteration's are derived.
        """

    def map_elements(self, function: Callable[[int, Any], None], count: int, arguments: Any) -> None:
        """Call the device function `function(index, arguments)` for each index below `count`, in any order."""
