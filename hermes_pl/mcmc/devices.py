"""Selection of the device, CPU or GPU, on which inference runs."""

import shutil
import warnings
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec

import torch

from hermes_pl.backends.cuda.placement import count_processes_per_gpu, get_gpu_index, resolve_gpu
from hermes_pl.data.model_data import ModelData
from hermes_pl.errors import InputError
from hermes_pl.mcmc.ranks import Ranks
from hermes_pl.model.state import has_groups, has_superspreading
from hermes_pl.options import SamplingOptions

CROSSOVER_NODES = {"default": 100_000, "paper": 3000}
"""By method: `auto` selects the GPU above this many possibly infected nodes. The `crossover` benchmark measures it."""


def choose_device(options: SamplingOptions, data: ModelData, ranks: Ranks, estimate_bytes: Callable[[], int]) -> str:
    """Return "cpu" or "cuda:N". Ranks that share one outbreak's chains all get the same back end.

    Args:
        options: The requested `device`, and the `method`.
        data: The problem.
        ranks: The processes that share the chains.
        estimate_bytes: Returns the GPU memory that this process would need.

    Raises:
        InputError: If a GPU was requested explicitly and cannot be used.
    """
    device = _choose_local_device(options, data, estimate_bytes)
    return "cpu" if "cpu" in ranks.all_gather(device) else device


def _choose_local_device(options: SamplingOptions, data: ModelData, estimate_bytes: Callable[[], int]) -> str:
    requested = options.device
    if requested == "cpu":
        return "cpu"
    unsupported_feature = _find_unsupported_feature(data)
    if requested == "auto":
        is_small = data.size <= CROSSOVER_NODES[options.method]
        if unsupported_feature or is_small or not (shutil.which("nvidia-smi") or torch.cuda.is_available()):
            return "cpu"
    elif unsupported_feature:
        raise InputError(f"device is {requested!r}, but {unsupported_feature} yet. Set device to 'cpu' or 'auto'.")
    if not (reason := _diagnose_cuda()):
        gpu = resolve_gpu(requested)
        if not (reason := _diagnose_memory(gpu, estimate_bytes())):
            return gpu
    if requested != "auto":
        raise InputError(f"device is {requested!r}, but {reason}. Or set device to 'cpu'.")
    warnings.warn(f"There is a GPU here, but {reason}. Running on the CPU.", stacklevel=5)
    return "cpu"


def _diagnose_memory(gpu: str, required_bytes: int) -> str | None:
    """Return why `gpu` cannot provide `required_bytes` to each process that shares it, or None if it can."""
    required_bytes *= count_processes_per_gpu()
    torch.cuda.empty_cache()  # PyTorch's cached blocks would count as used.
    free_bytes, _ = torch.cuda.mem_get_info(get_gpu_index(gpu))
    if required_bytes <= free_bytes:
        return None
    return (
        f"the run needs about {required_bytes / 2**30:,.1f} GiB of the GPU's memory, and {free_bytes / 2**30:,.1f} GiB "
        "is free: use fewer chains or draws, or skip the network with checkpoint 'none'"
    )


def _find_unsupported_feature(data: ModelData) -> str | None:
    """Return a message about a feature of the model that CUDA does not support, or None if there is none.

    Groups and superspreading both need totals over many nodes that change within a sweep.
    """
    if has_groups(data):
        return "large `groups` have no CUDA path"
    if has_superspreading(data):
        return "`superspreading`, which dated cases switch on unless it is false, has no CUDA path"
    return None


@cache
def _diagnose_cuda() -> str | None:
    """Return why this installation cannot use CUDA, or None if it can."""
    if not torch.cuda.is_available():
        return "PyTorch cannot use CUDA: install its CUDA build and a driver"
    if not find_spec("numba_cuda"):
        return "numba-cuda is missing: install this package with its extra cuda12 or cuda13, under Python 3.14"
    from hermes_pl.backends.compiler.cuda.context import is_cuda_available

    return None if is_cuda_available() else "Numba cannot use CUDA: run `numba -s` to see why"


def get_chain_device(device: str, options: SamplingOptions) -> str:
    """Return the device of the chains of a run on `device`.

    A user's move could make Algorithm 1's proposals depend on the state, which rules out prefetching them.
    """
    return "cpu" if options.method == "paper" and options.moves else device
