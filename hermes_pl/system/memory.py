"""Checks that an operation fits in host memory before it allocates, and the measured sizes used to estimate that."""

from collections.abc import Iterator
from pathlib import Path

import psutil

from hermes_pl.errors import InputError

# Measured peak memory use, in bytes per item. A node is "open" if it may be infected, and an arc if both its nodes are.

# Parsing a file.
BYTES_PER_TEXT_BYTE = 9  # Per byte of text.
BYTES_PER_TEXT_LINE = 50  # Per line.

# The problem and the result.
BYTES_PER_ARC = 60
BYTES_PER_NODE_STEP = 30

# `ModelData` and the proposal network's forward pass, in addition to the problem and the result.
NETWORK_BYTES_PER_EDGE = 180  # Per open arc.
NETWORK_BYTES_PER_NODE = 900  # Per open node.

# Sampling.
BYTES_PER_CHAIN = 400  # Per chain.
BYTES_PER_CHAIN_NODE = 16  # Per node of a chain's state.
BYTES_PER_DRAW_NODE = 8  # Per node of a retained draw.
BYTES_PER_MARGINAL_SUM = 8  # Per event time in the marginal sums.

# A chain under heterogeneous transmission, in addition to the above.
BYTES_PER_HETEROGENEOUS_NODE = 40  # Per node.
BYTES_PER_GROUP_STEP = 16  # Per group and step.

# Each history in a training batch, including its gradients.
TRAINING_BYTES_PER_EDGE = 1000  # Per arc.
TRAINING_BYTES_PER_NODE = 12_000  # Per node.

_PROCESS_CGROUPS_PATH = Path("/proc/self/cgroup")  # Lists the cgroups of this process.
_CGROUP_ROOT = Path("/sys/fs/cgroup")  # The mount point of the cgroup hierarchy.
# By controller name (empty in cgroup v2): the limit file, the usage file and the page cache's `memory.stat` key.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}
_MAX_UNCHECKED_BYTES = 1 << 26  # 64 MiB, which is less than importing the libraries takes.


def require_memory(required_bytes: float, operation: str, remedy: str) -> None:
    """Raise `InputError` if `required_bytes` exceeds the available memory.

    Args:
        required_bytes: The estimated peak memory use.
        operation: The start of the error message, such as "Reading edges.csv".
        remedy: The last sentence of the error message, which says how to reduce the memory use.
    """
    if required_bytes > _MAX_UNCHECKED_BYTES and required_bytes > (available_bytes := get_available_memory()):
        raise InputError(
            f"{operation} needs about {required_bytes / 2**30:,.1f} GiB of memory, and "
            f"{available_bytes / 2**30:,.1f} GiB is available. {remedy}"
        )


def require_problem_memory(
    node_count: int,
    arc_count: int,
    end: int,
    open_arc_count: int = 0,
    remedy: str = "Use a longer `step` or a smaller graph.",
) -> None:
    """Raise `InputError` if a problem of this size and its result would not fit in memory.

    Args:
        node_count: The number of nodes.
        arc_count: The number of arcs.
        end: The last time.
        open_arc_count: The number of arcs between nodes that may be infected.
        remedy: The last sentence of the error message.
    """
    required_bytes = (
        BYTES_PER_ARC * arc_count
        + NETWORK_BYTES_PER_EDGE * open_arc_count
        + BYTES_PER_NODE_STEP * node_count * (end + 1)
    )
    operation = f"A problem of {node_count:,} nodes and {arc_count:,} one-way contacts over {end:,} steps"
    require_memory(required_bytes, operation, remedy)


def get_available_memory() -> int:
    """Return the bytes that this process can allocate within the limits of the host, its cgroups and `ulimit -v`."""
    available_bytes = [psutil.virtual_memory().available, *_read_cgroup_available_bytes()]
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        if (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            available_bytes.append(limit - process.memory_info().vms)
    return max(min(available_bytes), 0)


def _read_cgroup_available_bytes() -> Iterator[int]:
    """Yield the bytes available under each memory limit of this process's cgroups and their ancestors.

    Containers and batch jobs set such limits, and psutil reports the host's memory regardless of them.
    """
    for line in _PROCESS_CGROUPS_PATH.read_text().splitlines() if _PROCESS_CGROUPS_PATH.exists() else []:
        _, controller, cgroup = line.split(":", 2)
        if controller not in _CGROUP_FILES:
            continue
        limit_file, usage_file, cache_key = _CGROUP_FILES[controller]
        for ancestor in (Path(cgroup), *Path(cgroup).parents):
            directory = _CGROUP_ROOT / controller / ancestor.relative_to("/")
            try:
                limit, usage = (int((directory / name).read_text()) for name in (limit_file, usage_file))
                statistics = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
            except OSError, ValueError:  # This level is not mounted, or its limit is "max".
                continue
            yield limit - usage + int(statistics.get(cache_key, 0))  # The inactive page cache can be reclaimed.
