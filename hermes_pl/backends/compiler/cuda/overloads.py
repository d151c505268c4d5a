"""The CUDA versions of the operations in `lanes`: float32 arithmetic, and atomic updates of memory that threads share.

Numba types a Python float as float64, and likewise any sum or product of a float32 and an integer. Most GPUs run
float64 at 1/32 of the speed of float32, or less. So in this package's functions, and in no others, float constants
become float32, and an integer that is combined with a float32 is converted to float32, as with the CPU's vectors. An
element that is read directly from a float64 array, such as `statistics`, stays float64.

The CUDA simulator compiles nothing, and needs none of this.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import config, cuda, types
from numba.extending import overload

from hermes_pl.backends.compiler.lanes import (
    FIXED_POINT_SCALE,
    Lanes,
    add_probability,
    atomic_max,
    atomic_min,
    load,
    synchronize_threads,
    where,
)

_OPERATORS = [getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "lt", "le", "eq", "ne", "ge", "gt")]
_OVERLOAD_OPTIONS = {"target": "cuda", "strict": False, "jit_options": {"forceinline": True}}


def _mixes_float32_and_integer(*numba_types: Any) -> bool:
    """Return whether the types include both float32 and an integer or a Boolean."""
    return types.float32 in numba_types and any(
        isinstance(numba_type, types.Integer | types.Boolean) for numba_type in numba_types
    )


@overload(load, **_OVERLOAD_OPTIONS)
def _overload_load(array: Any, row: Any) -> Callable[..., Lanes]:
    return lambda array, row: np.float32(array[row])


@overload(where, **_OVERLOAD_OPTIONS)
def _overload_where(condition: Any, x: Any, y: Any) -> Callable[..., Lanes]:
    if _mixes_float32_and_integer(x, y):
        return lambda condition, x, y: np.float32(x) if condition else np.float32(y)
    return where


@overload(add_probability, **_OVERLOAD_OPTIONS)
def _overload_add_probability(sums: Any, index: Any, value: Any) -> Callable[..., None]:
    def add_atomically(sums: np.ndarray, index: int, value: float) -> None:
        # Most times within a node's bounds have a probability that rounds to 0, and need no atomic operation.
        if increment := np.int64(value * FIXED_POINT_SCALE):
            cuda.atomic.add(sums, index, increment)

    return add_atomically


@overload(atomic_min, **_OVERLOAD_OPTIONS)
def _overload_atomic_min(array: Any, row: Any, value: Any) -> Callable[..., None]:
    def update_atomically(array: np.ndarray, row: int, value: int) -> None:
        cuda.atomic.min(array, row, value)

    return update_atomically


@overload(atomic_max, **_OVERLOAD_OPTIONS)
def _overload_atomic_max(array: Any, row: Any, value: Any) -> Callable[..., None]:
    def update_atomically(array: np.ndarray, row: int, value: int) -> None:
        cuda.atomic.max(array, row, value)

    return update_atomically


@overload(synchronize_threads, **_OVERLOAD_OPTIONS)
def _overload_synchronize_threads() -> Callable[..., None]:
    return lambda: cuda.syncthreads()


if not config.ENABLE_CUDASIM:
    from numba.cuda.core import ir
    from numba.cuda.core.rewrites import Rewrite, register_rewrite
    from numba.cuda.extending import intrinsic

    def _build_float32_operator(function: Callable[[Any, Any], Any]) -> Any:
        """Return the operator `function` as an intrinsic that converts an integer operand to the other's float32."""

        def type_operator(typing_context: Any, x: Any, y: Any) -> Any:
            operand_types = (types.float32, types.float32) if _mixes_float32_and_integer(x, y) else (x, y)
            function_type = typing_context.resolve_value_type(function)

            def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
                return context.get_function(function_type, signature)(builder, values)

            signature = typing_context.resolve_function_type(function_type, operand_types, {})
            return signature and (signature, emit)

        return intrinsic(type_operator)

    _FLOAT32_OPERATORS = {function: _build_float32_operator(function) for function in _OPERATORS}

    @register_rewrite("before-inference")
    class _Float32Rewrite(Rewrite):
        """Replaces the float constants and binary operators in this package's functions with float32 versions."""

        def match(self, function: Any, block: Any, *type_information: Any) -> bool:
            self.block = block
            is_in_package = function.func_id.modname.startswith("hermes_pl.")
            values = (statement.value for statement in block.find_insts(ir.Assign))
            return is_in_package and any(_is_float_constant(value) or _get_float32_operator(value) for value in values)

        def apply(self) -> Any:
            block = self.block
            statements = block.body
            block.body = []
            for statement in statements:
                value = statement.value if isinstance(statement, ir.Assign) else None
                location = statement.loc
                if _is_float_constant(value):
                    statement.value = ir.Const(np.float32(statement.value.value), location)
                elif float32_operator := _get_float32_operator(value):
                    callee = block.scope.redefine("$narrow", location)
                    block.append(ir.Assign(ir.Global("narrow", float32_operator, location), callee, location))
                    statement.value = ir.Expr.call(callee, [statement.value.lhs, statement.value.rhs], (), location)
                block.append(statement)
            return block

    def _is_float_constant(value: Any) -> bool:
        """Return whether the IR `value` is a literal, a global or a closure variable that holds a Python float."""
        is_constant = any(isinstance(value, ir_class) for ir_class in (ir.Const, ir.Global, ir.FreeVar))
        return is_constant and isinstance(value.value, float)

    def _get_float32_operator(value: Any) -> Any:
        """Return the intrinsic that replaces the IR `value`, or None unless it applies one of `_OPERATORS`."""
        if isinstance(value, ir.Expr) and value.op in ("binop", "inplace_binop"):
            return _FLOAT32_OPERATORS.get(value.fn if value.op == "binop" else value.immutable_fn)
        return None
