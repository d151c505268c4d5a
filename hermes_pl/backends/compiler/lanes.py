"""The operations with which a kernel is written once for both a single chain and a batch of chains.

A value is either one chain's scalar or, on the CPU, a vector with a lane for each of `SIMD_WIDTH` chains. The arrays
determine which: a row of a (row, SIMD_WIDTH) array is a vector, and an element of a one-dimensional array, such as a
CUDA thread's column, is a scalar. The body of each operation defines it for scalars, and `_with_vector_overload`
registers the same operation for vectors.
"""

import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from hermes_pl.backends.compiler import simd
from hermes_pl.backends.compiler.jit import device_function, register_inline
from hermes_pl.backends.compiler.simd import SIMD_WIDTH

Index = Any
"""An integer of any width. Kernels widen mixed integer types with `np.int64`, as Numba may unify them to a float."""

Lanes = Any
"""One chain's scalar, or a vector with a value for each chain of a batch."""

LOG_ZERO = -1e30
"""The logarithm of zero. It is finite so that sums and differences of it are never NaN."""

MIN_DENOMINATOR = 1e-30
"""Replaces 0 in a denominator."""

FIXED_POINT_SCALE = 2.0**30
"""Probabilities are summed as integer multiples of 1 / FIXED_POINT_SCALE, so a sum does not depend on its order."""

_CACHE_LINE_BYTES = 64
_LOG_2 = math.log(2)
_LOG_2_HIGH = 0.693359375  # log(2) to 9 bits, so that its product with an exponent is exact in float32.
_MIN_EXP_ARGUMENT = -60.0  # From here down the vector `exp` is 0, which avoids subnormal numbers.

_EXPONENT_ROUNDING_OFFSET = 1.5 * 2**23 + 127
"""Adding this to a float32 rounds it to an integer, and leaves that plus the exponent bias of 127 in the low bits."""


def allocate_lanes(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Return zeros of shape `(*shape, SIMD_WIDTH)`, aligned to a cache line so that no vector load straddles two."""
    byte_count = math.prod(shape) * SIMD_WIDTH * np.dtype(dtype).itemsize
    buffer = np.zeros(byte_count + _CACHE_LINE_BYTES, np.uint8)
    padding = -buffer.ctypes.data % _CACHE_LINE_BYTES
    return buffer[padding : padding + byte_count].view(dtype).reshape(*shape, SIMD_WIDTH)


def to_batches(values: np.ndarray) -> np.ndarray:
    """Return (chain, row) `values` as a new (batch, row, lane) array. Unused lanes repeat the first chains."""
    batch_count = -(-len(values) // SIMD_WIDTH)
    batches = allocate_lanes((batch_count, values.shape[1]), values.dtype.type)
    chain_indices = np.arange(batch_count * SIMD_WIDTH) % len(values)
    batches[:] = values[chain_indices].reshape(batch_count, SIMD_WIDTH, -1).transpose(0, 2, 1)
    return batches


def to_chains(batches: np.ndarray, chain_count: int) -> np.ndarray:
    """Return (batch, row, lane) `batches` as a new (chain, row) array. This is the inverse of `to_batches`."""
    return batches.transpose(0, 2, 1).copy().reshape(-1, batches.shape[1])[:chain_count]


def _with_vector_overload(vector_function: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Return a decorator that makes kernels call `vector_function` if an argument is a vector or a 2-D array."""

    def register(scalar_function: Callable[..., Any]) -> Callable[..., Any]:
        def select_function(*numba_types: Any) -> Callable[..., Any]:
            is_vector = any(
                isinstance(numba_type, simd.Vector) or getattr(numba_type, "ndim", 0) == 2 for numba_type in numba_types
            )
            return vector_function if is_vector else scalar_function

        return register_inline(scalar_function, select_function)

    return register


@_with_vector_overload(lambda array, row: simd.load(array, row))
def load(array: np.ndarray, row: int) -> Lanes:
    return array[row]


@_with_vector_overload(lambda array, row, value: simd.store(array, row, value))
def store(array: np.ndarray, row: int, value: Lanes) -> None:
    array[row] = value


@_with_vector_overload(lambda array, row, value: simd.add(array, row, value))
def add(array: np.ndarray, row: int, value: Lanes) -> None:
    array[row] += value


@_with_vector_overload(lambda array, row: simd.gather(array, row))
def gather(array: np.ndarray, row: Lanes) -> Lanes:
    """Load from a different `row` for each chain. It costs about as much as a logarithm."""
    return array[int(row)]


@_with_vector_overload(lambda array, row, value: simd.scatter_add(array, row, value))
def scatter_add(array: np.ndarray, row: Lanes, value: Lanes) -> None:
    """Add `value` to a different `row` for each chain."""
    array[int(row)] += value


@_with_vector_overload(lambda array, row: simd.prefetch(array, row))
def prefetch(array: np.ndarray, row: int) -> None:
    """Prefetch a row into the CPU's cache. The scalar version does nothing, as a GPU hides memory latency itself."""


@_with_vector_overload(lambda x: simd.reduce_max(x))
def reduce_max(x: Lanes) -> int:
    """Return the maximum of the chains' integer values, for the bound of a loop that they execute together."""
    return int(x)


@device_function
def reduce_min(x: Lanes) -> int:
    return -reduce_max(0.0 - x)


@_with_vector_overload(lambda condition, x, y: simd.select(condition, x, y))
def where(condition: Lanes, x: Lanes, y: Lanes) -> Lanes:
    return x if condition else y


def _add_probability_vector(sums: np.ndarray, index: int, value: Lanes) -> None:
    sums[index] += np.int64(simd.reduce_sum(value) * FIXED_POINT_SCALE)


@_with_vector_overload(_add_probability_vector)
def add_probability(sums: np.ndarray, index: int, value: Lanes) -> None:
    """Add every chain's probability `value` to the fixed-point total `sums[index]`. On CUDA this is atomic."""
    sums[index] += np.int64(value * FIXED_POINT_SCALE)


@device_function
def atomic_min(array: np.ndarray, row: int, value: int) -> None:
    """Lower one chain's integer `array[row]` to at most `value`. On CUDA this is atomic."""
    array[row] = min(array[row], value)


@device_function
def atomic_max(array: np.ndarray, row: int, value: int) -> None:
    """Raise one chain's integer `array[row]` to at least `value`. On CUDA this is atomic."""
    array[row] = max(array[row], value)


def synchronize_threads() -> None:
    """Wait for all threads of the CUDA block. This body is for the simulator, and no CPU kernel calls it."""
    threading.current_thread().syncthreads()  # type: ignore[attr-defined]


@device_function
def maximum(x: Lanes, y: Lanes) -> Lanes:
    return where(x > y, x, y)


@device_function
def minimum(x: Lanes, y: Lanes) -> Lanes:
    return where(x < y, x, y)


@device_function
def _decompose_exp(x: Lanes) -> tuple[Lanes, Lanes]:
    """Return `(scale, fraction)` with exp(x) = scale * (1 + fraction), for a vector `x`.

    With x = exponent * log(2) + r, `scale` is 2 ** exponent and `fraction` is the Taylor polynomial of exp(r) - 1.
    Both are 0 from `_MIN_EXP_ARGUMENT` down.
    """
    shifted = x * (1 / _LOG_2) + _EXPONENT_ROUNDING_OFFSET
    exponent = shifted - _EXPONENT_ROUNDING_OFFSET
    r = maximum(x - exponent * _LOG_2_HIGH - exponent * (_LOG_2 - _LOG_2_HIGH), -1.0)
    fraction = r + r * r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720)))))
    is_in_range = x > _MIN_EXP_ARGUMENT
    scale = simd.reinterpret(simd.reinterpret(shifted) << 23)  # Moves the low bits into the exponent field.
    return where(is_in_range, scale, 0.0), where(is_in_range, fraction, 0.0)


def _compute_exp_vector(x: Lanes) -> Lanes:
    scale, fraction = _decompose_exp(x)
    return scale + scale * fraction


def _hazard_to_probability_vector(hazard: Lanes) -> Lanes:
    scale, fraction = _decompose_exp(0.0 - hazard)
    return (1.0 - scale) - scale * fraction


def _compute_log_vector(x: Lanes) -> Lanes:
    """Return log(x) = exponent * log(2) + log(mantissa), with the mantissa between sqrt(1/2) and sqrt(2).

    log(mantissa) is the Taylor polynomial of 2 * atanh(ratio), where ratio = (mantissa - 1) / (mantissa + 1).
    """
    biased_exponent = simd.reinterpret(x * math.sqrt(2)) >> 23
    # The second factor is 2 ** -exponent, whose biased exponent is 254 - biased_exponent.
    mantissa = x * simd.reinterpret(simd.reinterpret((254.0 + 2**23) - simd.to_floats(biased_exponent)) << 23)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    square = ratio * ratio
    log_mantissa = ratio * (2.0 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7))))
    return where(x > 0.0, (simd.to_floats(biased_exponent) - 127.0) * _LOG_2 + log_mantissa, LOG_ZERO)


@_with_vector_overload(_compute_exp_vector)
def exp(x: Lanes) -> Lanes:
    """Return exp(x), for x < 80."""
    return math.exp(x)


@_with_vector_overload(_hazard_to_probability_vector)
def hazard_to_probability(hazard: Lanes) -> Lanes:
    """Return 1 - exp(-hazard), accurately even for small hazards."""
    return -math.expm1(-hazard)


@_with_vector_overload(_compute_log_vector)
def log(x: Lanes) -> Lanes:
    """Return log(x), or `LOG_ZERO` if x <= 0."""
    return math.log(x) if x > 0 else LOG_ZERO


@_with_vector_overload(lambda x: simd.floor(x))
def floor(x: Lanes) -> Lanes:
    return x // 1


@device_function
def clip(x: Lanes, low: Lanes, high: Lanes) -> Lanes:
    return minimum(maximum(x, low), high)


@device_function
def log1p(x: Lanes) -> Lanes:
    """Return log(1 + x), for x >= 0."""
    return where(x < 1e-3, x - x * x * 0.5, log(1.0 + x))


@_with_vector_overload(lambda integer: simd.to_floats(integer))
def to_float(integer: Lanes) -> Lanes:
    return integer * 1.0
