"""Device arrays, and named tuples of them. All copies are ordered by the default stream."""

from typing import Any

import numpy as np
from numba import cuda

from hermes_pl.backends.compiler.structures import map_arrays


def allocate_device_array(shape: tuple[int, ...], dtype: Any) -> Any:
    """Return an uninitialized array. An empty one gets strides, or its unknown layout would recompile kernels."""
    strides = np.empty([max(size, 1) for size in shape], dtype).strides if 0 in shape else None
    return cuda.device_array(shape, dtype, strides=strides)


def copy_to_device(structure: Any) -> Any:
    """Return a device copy of host or device arrays."""
    return map_arrays(_copy_array, structure)


def copy_to_host(structure: Any) -> Any:
    return map_arrays(
        lambda array: array.copy_to_host() if array.size else np.zeros(array.shape, array.dtype), structure
    )


def overwrite_device_arrays(destination: Any, source: Any) -> None:
    map_arrays(lambda array, values: values.size and array.copy_to_device(values), destination, source)


def _copy_array(array: Any) -> Any:
    result = allocate_device_array(tuple(array.shape), array.dtype)
    overwrite_device_arrays(result, array)
    return result
