"""Partitioning of the chains among the processes (ranks) started by `torchrun` or Lightning Fabric."""

import atexit
import os
import warnings
from datetime import timedelta
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import distributed

from hermes_pl.backends.compiler.simd import SIMD_WIDTH

_PROCESS_GROUP_TIMEOUT = timedelta(days=7)  # One rank may finish its outbreaks long before another.


class Ranks:
    """Collective operations over all processes if `is_distributed`, and otherwise over this process alone.

    Chains keep their global indices, so the result does not depend on the number of ranks.
    """

    def __init__(self, is_distributed: bool = False) -> None:
        self.group = _join_process_group() if is_distributed else None
        self.rank, self.size = (distributed.get_rank(), distributed.get_world_size()) if self.group else (0, 1)

    def get_chain_slice(self, chain_count: int) -> slice:
        """Return the slice of chain indices that this rank runs. A batch of `SIMD_WIDTH` chains is never split."""
        batch_count = -(-chain_count // SIMD_WIDTH)
        start, stop = (SIMD_WIDTH * (batch_count * rank // self.size) for rank in (self.rank, self.rank + 1))
        return slice(start, min(stop, chain_count))

    def all_gather[T](self, value: T) -> list[T]:
        """Return every rank's `value`, in rank order (all-gather)."""
        values = [value] * self.size
        if self.group:
            distributed.all_gather_object(values, value, self.group)
        return values

    def all_reduce_sum(self, sums: np.ndarray) -> np.ndarray:
        """Replace `sums` in place with its total over the ranks (all-reduce), and return it."""
        if self.group:
            distributed.all_reduce(torch.from_numpy(sums), group=self.group)
        return sums


def _join_process_group() -> Any:
    """Return a Gloo process group of all ranks, or None if no launcher started other processes.

    Fabric's launchers initialize the default group but set no environment variables. `torchrun` sets the variables but
    does not initialize the group.
    """
    if not distributed.is_initialized():
        if "WORLD_SIZE" not in os.environ:
            warnings.warn(
                "distributed is set, but this process is alone, so it runs every chain. Start it with torchrun, or "
                "call Fabric's launch first.",
                stacklevel=2,
            )
        if int(os.environ.get("WORLD_SIZE", 1)) == 1:
            return None
        distributed.init_process_group("gloo", timeout=_PROCESS_GROUP_TIMEOUT)
    return _get_gloo_group(distributed.group.WORLD)


@cache
def _get_gloo_group(world_group: Any) -> Any:
    """Return `world_group` if its backend is Gloo, or else a new Gloo group of the same ranks.

    Gloo suffices for GPU runs too, because ranks exchange only sums and traces, once per stage and from host memory.
    """
    atexit.register(_destroy_process_groups)
    if distributed.get_backend(world_group) == "gloo":
        return world_group
    return distributed.new_group(backend="gloo", timeout=_PROCESS_GROUP_TIMEOUT)


def _destroy_process_groups() -> None:
    """Destroy all process groups at exit.

    Gloo's threads abort the process if they outlive the interpreter, and Fabric destroys only NCCL groups.
    """
    _get_gloo_group.cache_clear()
    if distributed.is_initialized():
        distributed.destroy_process_group()
