"""Nested named tuples of arrays, which is how kernels receive their data."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Absent(NamedTuple):
    """The value of a field that a model variant or a back end lacks. A CUDA kernel's arguments cannot hold None."""


ABSENT: Any = Absent()


def map_arrays(function: Callable[..., Any], *structures: Any) -> Any:
    """Apply `function` to the corresponding arrays of named tuples of the same type. Scalars are left as they are."""
    first = structures[0]
    if isinstance(first, tuple):
        return type(first)(*(map_arrays(function, *fields) for fields in zip(*structures, strict=True)))
    return function(*structures) if getattr(first, "ndim", 0) else first
