"""A Numba vector type with `SIMD_WIDTH` lanes, so that code written for scalars updates that many chains at once.

LLVM maps the vectors to the processor's SIMD instructions. Its loop vectorizer is not used instead, because it keeps
every intermediate value in memory and falls back to scalar code without a warning.

Each `@intrinsic` returns its Numba signature and a function that emits LLVM IR. Its docstring describes the compiled
operation. Arrays are C-contiguous with shape (row_count, SIMD_WIDTH).
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.extending import intrinsic, lower_builtin, lower_cast, models, register_model, type_callable

SIMD_WIDTH = 16  # Lanes per vector, which is the number of chains in a batch.


class Vector(types.Type):
    """The Numba type of `SIMD_WIDTH` values of `dtype`. Scalars convert to it implicitly, by broadcasting."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")

    def can_convert_from(self, context: Any, other_type: Any) -> Any:
        return Conversion.safe if isinstance(other_type, types.Number | types.Boolean) else None

    def unify(self, context: Any, other_type: Any) -> Vector | None:
        return self if self.can_convert_from(context, other_type) else None


FLOATS = Vector(types.float32)
BITS = Vector(types.uint32)
MASK = Vector(types.boolean)
_LLVM_FLOATS = ir.VectorType(ir.FloatType(), SIMD_WIDTH)
_LLVM_BITS = ir.VectorType(ir.IntType(32), SIMD_WIDTH)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    """Represents a `Vector` as an LLVM vector."""

    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), SIMD_WIDTH))


@lower_cast(types.Number, Vector)
@lower_cast(types.Boolean, Vector)
def _broadcast_scalar(context: Any, builder: Any, scalar_type: Any, vector_type: Vector, value: Any) -> Any:
    """Emit a cast that copies the scalar `value` to every lane."""
    zeros = ir.Constant(context.get_value_type(vector_type), None)
    element = context.cast(builder, value, scalar_type, vector_type.dtype)
    first_lane = builder.insert_element(zeros, element, ir.IntType(32)(0))
    return builder.shuffle_vector(first_lane, zeros, ir.Constant(_LLVM_BITS, None))


def _register_operators(
    functions: list[Any], operand_type: Vector, result_type: Vector, emit: Callable[[Any, Any, Any], Any]
) -> None:
    """Overload binary operators for calls in which at least one operand has `operand_type`.

    Args:
        functions: The functions of the `operator` module to overload.
        operand_type: The type that both operands are converted to.
        result_type: The type of the result.
        emit: Takes the IR builder and both operands, and returns the result's IR value.
    """

    def typer(x: Any, y: Any) -> Any:
        return result_type(operand_type, operand_type) if operand_type in (x, y) else None

    for function in functions:
        type_callable(function)(lambda context: typer)
        lower_builtin(function, operand_type, operand_type)(
            lambda context, builder, signature, values: emit(builder, *values)
        )


def _build_instruction_emitter(name: str, **flags: Any) -> Callable[[Any, Any, Any], Any]:
    return lambda builder, x, y: getattr(builder, name)(x, y, **flags)


def _build_comparison_emitter(symbol: str) -> Callable[[Any, Any, Any], Any]:
    return lambda builder, x, y: builder.fcmp_ordered(symbol, x, y)


def _get_operator_variants(name: str) -> list[Any]:
    """Return the function `operator.<name>` and its in-place variant."""
    return [getattr(operator, name), getattr(operator, "i" + name.rstrip("_"))]


for _name, _opcode in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _register_operators(
        _get_operator_variants(_name), FLOATS, FLOATS, _build_instruction_emitter(_opcode, flags=("contract",))
    )
for _name, _opcode in {"lt": "<", "le": "<=", "eq": "==", "ne": "!=", "ge": ">=", "gt": ">"}.items():
    _register_operators([getattr(operator, _name)], FLOATS, MASK, _build_comparison_emitter(_opcode))
for _name, _opcode in {"and_": "and_", "or_": "or_", "xor": "xor", "mul": "mul", "rshift": "lshr"}.items():
    _register_operators(_get_operator_variants(_name), BITS, BITS, _build_instruction_emitter(_opcode))
_register_operators(_get_operator_variants("lshift"), BITS, BITS, _build_instruction_emitter("shl"))
for _name in ("and_", "or_"):
    _register_operators(_get_operator_variants(_name), MASK, MASK, _build_instruction_emitter(_name))


def _get_row_pointer(context: Any, builder: Any, array_type: Any, array: Any, row: Any) -> Any:
    """Emit a vector pointer to `array[row]`."""
    vector_type = ir.VectorType(context.get_data_type(array_type.dtype), SIMD_WIDTH)
    data = context.make_array(array_type)(context, builder, array).data
    return builder.gep(builder.bitcast(data, vector_type.as_pointer()), [row])


@intrinsic
def load(typing_context: Any, array: Any, row: Any) -> Any:
    """Return `array[row]`: as `BITS` for a uint32 array, and as `FLOATS` for an int16, float32 or float64 array."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = builder.load(_get_row_pointer(context, builder, array, *values), align=1)
        convert = {types.int16: builder.sitofp, types.float64: builder.fptrunc}.get(array.dtype)
        return convert(value, _LLVM_FLOATS) if convert else value

    return (BITS if array.dtype == types.uint32 else FLOATS)(array, types.intp), emit


@intrinsic
def store(typing_context: Any, array: Any, row: Any, value: Any) -> Any:
    """Set `array[row] = value` in an int16, float32 or float64 array."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = _get_row_pointer(context, builder, array, *values[:2])
        convert = {types.int16: builder.fptosi, types.float64: builder.fpext}.get(array.dtype)
        builder.store(convert(values[2], pointer.type.pointee) if convert else values[2], pointer, align=1)

    return types.void(array, types.intp, FLOATS), emit


@intrinsic
def add(typing_context: Any, array: Any, row: Any, value: Any) -> Any:
    """Add `value` to `array[row]`, in the precision of the floating-point `array`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = _get_row_pointer(context, builder, array, *values[:2])
        term = builder.fpext(values[2], pointer.type.pointee)
        builder.store(builder.fadd(builder.load(pointer, align=1), term, flags=("contract",)), pointer, align=1)

    return types.void(array, types.intp, FLOATS), emit


def _get_lane_pointers(context: Any, builder: Any, array_type: Any, array: Any, rows: Any) -> list[Any]:
    """Emit a pointer to `array[rows[lane], lane]` for each lane. `rows` is a vector of integer-valued floats."""
    data = context.make_array(array_type)(context, builder, array).data
    int32 = ir.IntType(32)
    row_offsets = builder.mul(builder.fptosi(rows, _LLVM_BITS), ir.Constant(_LLVM_BITS, [SIMD_WIDTH] * SIMD_WIDTH))
    flat_indices = builder.add(row_offsets, ir.Constant(_LLVM_BITS, list(range(SIMD_WIDTH))))
    return [builder.gep(data, [builder.extract_element(flat_indices, int32(lane))]) for lane in range(SIMD_WIDTH)]


@intrinsic
def gather(typing_context: Any, array: Any, rows: Any) -> Any:
    """Return `array[rows[lane], lane]` in each lane. `array` must be float32."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = ir.Constant(_LLVM_FLOATS, None)
        for lane, pointer in enumerate(_get_lane_pointers(context, builder, array, *values)):
            result = builder.insert_element(result, builder.load(pointer), ir.IntType(32)(lane))
        return result

    return FLOATS(array, FLOATS), emit


@intrinsic
def scatter_add(typing_context: Any, array: Any, rows: Any, value: Any) -> Any:
    """Add `value[lane]` to `array[rows[lane], lane]` for each lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        for lane, pointer in enumerate(_get_lane_pointers(context, builder, array, *values[:2])):
            term = builder.extract_element(values[2], ir.IntType(32)(lane))
            builder.store(
                builder.fadd(builder.load(pointer), context.cast(builder, term, FLOATS.dtype, array.dtype)), pointer
            )

    return types.void(array, FLOATS, FLOATS), emit


@intrinsic
def reduce_max(typing_context: Any, value: Any) -> Any:
    """Return the maximum over the lanes as an integer, rounded toward 0."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        function_type = ir.FunctionType(ir.IntType(32), [_LLVM_BITS])
        llvm_function = cgutils.get_or_insert_function(
            builder.module, function_type, f"llvm.vector.reduce.smax.v{SIMD_WIDTH}i32"
        )
        return builder.sext(builder.call(llvm_function, [builder.fptosi(values[0], _LLVM_BITS)]), ir.IntType(64))

    return types.int64(FLOATS), emit


@intrinsic
def prefetch(typing_context: Any, array: Any, row: Any) -> Any:
    """Prefetch `array[row]` into the processor's cache."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(_get_row_pointer(context, builder, array, *values), cgutils.voidptr_t)
        int32 = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [address.type, int32, int32, int32])
        llvm_function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        # The arguments select a read access (0), every cache level (3) and the data cache (1).
        builder.call(llvm_function, [address, int32(0), int32(3), int32(1)])

    return types.void(array, types.intp), emit


@intrinsic
def select(typing_context: Any, mask: Any, x: Any, y: Any) -> Any:
    """Return `x` in the lanes where `mask` is true, and `y` in the others."""
    return FLOATS(MASK, FLOATS, FLOATS), lambda context, builder, signature, values: builder.select(*values)


@intrinsic
def reduce_sum(typing_context: Any, value: Any) -> Any:
    """Return the float32 sum over the lanes. LLVM chooses the order of the additions."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        function_type = ir.FunctionType(ir.FloatType(), [ir.FloatType(), _LLVM_FLOATS])
        llvm_function = cgutils.get_or_insert_function(
            builder.module, function_type, f"llvm.vector.reduce.fadd.v{SIMD_WIDTH}f32"
        )
        return builder.call(llvm_function, [ir.FloatType()(-0.0), values[0]], fastmath=("reassoc",))

    return types.float32(FLOATS), emit


@intrinsic
def floor(typing_context: Any, value: Any) -> Any:
    """Round each lane down to an integer-valued float."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        function_type = ir.FunctionType(_LLVM_FLOATS, [_LLVM_FLOATS])
        return builder.call(
            cgutils.get_or_insert_function(builder.module, function_type, f"llvm.floor.v{SIMD_WIDTH}f32"), values
        )

    return FLOATS(FLOATS), emit


@intrinsic
def reinterpret(typing_context: Any, value: Any) -> Any:
    """Bit-cast `FLOATS` to `BITS`, or `BITS` to `FLOATS`."""
    result_type, llvm_type = (BITS, _LLVM_BITS) if value == FLOATS else (FLOATS, _LLVM_FLOATS)
    return result_type(value), lambda context, builder, signature, values: builder.bitcast(values[0], llvm_type)


@intrinsic
def to_floats(typing_context: Any, value: Any) -> Any:
    """Convert each lane of `BITS`, read as a signed integer, to float32."""
    return FLOATS(BITS), lambda context, builder, signature, values: builder.sitofp(values[0], _LLVM_FLOATS)
