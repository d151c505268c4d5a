"""The default number of data loader workers. A GPU consumes batches several times as fast as one core makes them."""

import shutil
import sys

import torch
from pytorch_lightning import Trainer
from torch.utils.data import Dataset

from hermes_pl.backends.compiler.threads import count_cores

MAX_DEFAULT_WORKERS = 8
SHARED_BATCHES_PER_WORKER = 6  # Two are prefetched and one is in use. The rest allows for larger batches.
SHARED_MEMORY_DIRECTORY = "/dev/shm"  # Batches pass through it, and a container's may hold only 64 MB.


def count_default_workers(trainer: Trainer | None, batches: Dataset) -> int:
    """Return the workers per training process: 0 unless it trains on CUDA under Linux.

    Default workers are forked, which only Linux does safely. Any other start method would import Lightning again in
    each worker, and would require a main guard in the user's script.
    """
    if trainer is None or trainer.strategy.root_device.type != "cuda" or sys.platform != "linux":
        return 0
    sample_batch = batches[0]  # This also loads the kernels once, before the fork.
    batch_bytes = sum(value.nbytes for _, value in sample_batch if torch.is_tensor(value))
    shared_bytes = shutil.disk_usage(SHARED_MEMORY_DIRECTORY).free // trainer.num_devices
    spare_core_count = max(count_cores() // trainer.num_devices - 1, 0)
    return int(min(MAX_DEFAULT_WORKERS, spare_core_count, shared_bytes // (SHARED_BATCHES_PER_WORKER * batch_bytes)))
