"""Assignment of GPUs to processes. This module needs neither a GPU nor numba-cuda."""

import math
import os

import torch

from hermes_pl.errors import InputError


def resolve_gpu(device: str) -> str:
    """Return the PyTorch name of this process's GPU, for a `device` of "auto", "cuda" or "cuda:N".

    Without an index, a machine's GPUs are assigned to its processes round-robin by `LOCAL_RANK`, which torchrun sets.
    Other launchers, such as Fabric under SLURM, select PyTorch's current device instead.
    """
    gpu_count = torch.cuda.device_count()
    if device in ("auto", "cuda"):
        local_rank = os.environ.get("LOCAL_RANK")
        return f"cuda:{int(local_rank) % gpu_count if local_rank else torch.cuda.current_device()}"
    if get_gpu_index(device) >= gpu_count:
        raise InputError(f"device is {device!r}, but there are only {gpu_count} GPUs, counted from 0.")
    return device


def get_gpu_index(device: str) -> int:
    return torch.device(device).index or 0


def count_processes_per_gpu() -> int:
    """Return the maximum number of this machine's torchrun processes that share one GPU's memory."""
    return math.ceil(int(os.environ.get("LOCAL_WORLD_SIZE", 1)) / max(torch.cuda.device_count(), 1))
