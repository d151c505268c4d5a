"""Calls between CPU kernels through function pointers, with arguments that were converted once.

A loop over a table of such calls runs any sequence of separately compiled kernels with no return to Python.

An entry point has the signature `(shared_pointer, arguments_pointer, int, int, int) -> bool`, and reads its two
structures with `dereference`. Nothing checks their types at run time, so the caller must pass `shared` with the type
for which the call was bound, which `get_type_key` identifies.
"""

from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types
from numba._dispatcher import compute_fingerprint as get_type_key
from numba.core import cgutils
from numba.extending import intrinsic

from hermes_pl.backends.compiler.jit import KERNEL_OPTIONS, cache_on_disk, kernel

__all__ = ["NativeCall", "bind_call", "call_native", "dereference", "entry_point", "get_address", "get_type_key"]

MAX_ARGUMENT_BYTES = 4096

entry_point = cache_on_disk(numba.njit, **KERNEL_OPTIONS, no_cpython_wrapper=True)
"""Compiles a function for `bind_call`."""

_function_addresses: dict[tuple[Any, bytes, bytes], int] = {}


class NativeCall(NamedTuple):
    """A compiled entry point with its arguments. The addresses are valid while this object exists."""

    function_address: int
    arguments_address: int
    referents: tuple[Any, ...]


def bind_call(entry: Any, shared: Any, arguments: Any) -> NativeCall:
    """Compile `entry` for the types of `shared` and `arguments`, and convert `arguments` to native form."""
    key = entry, get_type_key(shared), get_type_key(arguments)
    if key not in _function_addresses:
        pointer_types = (types.CPointer(numba.typeof(value)) for value in (shared, arguments))
        signature = *pointer_types, types.int64, types.int64, types.int64
        entry.compile(signature)
        result = entry.overloads[signature]
        _function_addresses[key] = result.library.get_pointer_to_function(result.fndesc.llvm_func_name)
    buffer = np.empty(MAX_ARGUMENT_BYTES // 8, np.int64)
    return NativeCall(_function_addresses[key], _pack_arguments(arguments, buffer), (arguments, buffer))


@kernel
def _pack_arguments(arguments: Any, buffer: np.ndarray) -> int:
    return _store_value(buffer, arguments)


@intrinsic
def _store_value(typing_context: Any, buffer: Any, value: Any) -> Any:
    """Write `value` into the array `buffer`, and return its address."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value_type = context.get_value_type(value)
        if (size := context.get_abi_sizeof(value_type)) > MAX_ARGUMENT_BYTES:
            raise TypeError(f"The arguments take {size} bytes, and MAX_ARGUMENT_BYTES is {MAX_ARGUMENT_BYTES}.")
        pointer = context.make_array(buffer)(context, builder, values[0]).data
        builder.store(values[1], builder.bitcast(pointer, value_type.as_pointer()))
        return builder.ptrtoint(pointer, cgutils.intp_t)

    return types.intp(buffer, value), emit


@intrinsic
def get_address(typing_context: Any, value: Any) -> Any:
    """Copy `value` to the calling kernel's stack, and return a pointer to it."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = cgutils.alloca_once_value(builder, values[0])
        return builder.bitcast(pointer, cgutils.voidptr_t)

    return types.voidptr(value), emit


@intrinsic
def dereference(typing_context: Any, pointer: Any) -> Any:
    """Return the value behind one of an entry point's pointers."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(builder.bitcast(values[0], context.get_value_type(pointer.dtype).as_pointer()))

    return pointer.dtype(pointer), emit


@intrinsic
def call_native(typing_context: Any, function_address: Any, shared: Any, arguments_address: Any, integers: Any) -> Any:
    """Call an entry point with a pointer from `get_address`, the addresses of a `NativeCall` and three integers."""
    parameter_types = types.voidptr, types.voidptr, types.int64, types.int64, types.int64

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        function_type = context.call_conv.get_function_type(types.boolean, parameter_types)
        function = builder.inttoptr(values[0], function_type.as_pointer())
        arguments = [
            values[1],
            builder.inttoptr(values[2], cgutils.voidptr_t),
            *cgutils.unpack_tuple(builder, values[3]),
        ]
        status, result = context.call_conv.call_function(builder, function, types.boolean, parameter_types, arguments)
        with cgutils.if_unlikely(builder, status.is_error):
            context.call_conv.return_status_propagate(builder, status)
        return result

    return types.boolean(types.intp, types.voidptr, types.intp, types.UniTuple(types.int64, 3)), emit
