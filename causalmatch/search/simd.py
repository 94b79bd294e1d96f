"""Fixed-length vectors for numba kernels, which LLVM lowers to AVX-512, AVX2, NEON or plain registers.

A vector holds 8 integers or 64 floats. It supports `+ - * & | ^ << >>`, lane by lane. Positions count
items from the start of a C-contiguous array, whatever its shape, and are not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike

from causalmatch.compiled import compiled

INTEGER_LANES = 8
FLOAT_LANES = 64

# Kernels allocate nothing, so they do without numba's reference counts, whose atomic updates would
# otherwise take half of a search's time.
_BARE: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_INLINED: dict[str, Any] = {"forceinline": True, "no_cpython_wrapper": True}

kernel = compiled(**_BARE)
"""Compiles a function that Python calls."""

inlined = numba.njit(**_BARE, **_INLINED)
"""Compiles a step of a kernel."""


# numba's annotations count the typing context among an intrinsic's arguments.
intrinsic: Any = extending.intrinsic


def aligned_empty(size: int, dtype: DTypeLike) -> np.ndarray:
    """An uninitialised array that starts a cache line, so that no vector straddles two."""
    n_bytes = size * np.dtype(dtype).itemsize
    raw = np.empty(n_bytes + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + n_bytes].view(dtype)


class Vector(types.Type):
    """The numba type of a vector."""

    def __init__(self, dtype: types.Number) -> None:
        self.dtype = dtype
        self.lanes = FLOAT_LANES if isinstance(dtype, types.Float) else INTEGER_LANES
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        item = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(item, vector.lanes))


def _pointer(context: Any, builder: Any, signature: Any, args: Any, to: ir.Type) -> ir.Value:
    """The address of item `args[1]` of the array `args[0]`."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    position = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [position]), to.as_pointer())


def _shuffle(builder: Any, vector: ir.Value, source: Callable[[int], int]) -> ir.Value:
    lanes = [source(lane) for lane in range(vector.type.count)]
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), len(lanes))(lanes))


def _multiply_add(builder: Any, *vectors: ir.Value) -> ir.Value:
    shape = ir.FunctionType(vectors[0].type, [vectors[0].type] * 3)
    name = f"llvm.fmuladd.v{FLOAT_LANES}f32"
    return builder.call(cgutils.get_or_insert_function(builder.module, shape, name), vectors)


@intrinsic
def load(_: Any, array: Any, position: Any) -> Any:
    """The vector that starts at `position`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        return builder.load(_pointer(context, builder, signature, args, vector), align=1)

    return Vector(array.dtype)(array, position), emit


@intrinsic
def store(_: Any, array: Any, position: Any, vector: Any) -> Any:
    """Write a vector from `position` on."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _pointer(context, builder, signature, args, args[2].type), align=1)

    return types.void(array, position, vector), emit


@intrinsic
def load_word(_: Any, array: Any, position: Any) -> Any:
    """The 64 bits that start at `position`, which needn't be aligned."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, args, ir.IntType(64)), align=1)

    return types.uint64(array, position), emit


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """A vector with `value` in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zeros = context.get_value_type(signature.return_type)(None)
        return _shuffle(builder, builder.insert_element(zeros, args[0], ir.IntType(32)(0)), lambda lane: 0)

    return Vector(value)(value), emit


@intrinsic
def popcount(_: Any, word: Any) -> Any:
    """The number of set bits of a 64-bit integer."""
    return types.int64(word), lambda context, builder, signature, args: builder.ctpop(args[0])


@intrinsic
def any_set(_: Any, vector: Any) -> Any:
    """Whether an integer vector has a set bit."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = builder.icmp_unsigned("!=", args[0], args[0].type(None))
        mask = builder.bitcast(lanes, ir.IntType(vector.lanes))
        return builder.icmp_unsigned("!=", mask, mask.type(0))

    return types.boolean(vector), emit


@intrinsic
def multiply_add(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """`left * right + addend` of float32 vectors, in one instruction where the processor has it."""
    return left(left, right, addend), lambda context, builder, signature, args: _multiply_add(builder, *args)


@intrinsic
def pack_greater(_: Any, left: Any, right: Any) -> Any:
    """`numpy.packbits(left > right)` of float vectors, as one little-endian word."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word = builder.bitcast(builder.fcmp_ordered(">", *args), ir.IntType(FLOAT_LANES))
        return builder.bswap(builder.bitreverse(word))

    return types.uint64(left, right), emit


@intrinsic
def hadamard(_: Any, vector: Any) -> Any:
    """A float32 vector times the Hadamard matrix of its size."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = args[0]
        for stage in range(FLOAT_LANES.bit_length() - 1):
            signs = result.type([-1.0 if lane >> stage & 1 else 1.0 for lane in range(FLOAT_LANES)])
            partners = _shuffle(builder, result, (1 << stage).__xor__)
            result = _multiply_add(builder, result, signs, partners)
        return result

    return vector(vector), emit


def _define_operator(operation: Callable[..., Any], on_integers: str, on_floats: str = "") -> None:
    @type_callable(operation)
    def _(context: Any) -> Any:
        return lambda left, right: left if isinstance(left, Vector) and left == right else None

    @lower_builtin(operation, Vector, Vector)
    def _(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        is_float = isinstance(signature.return_type.dtype, types.Float)
        return getattr(builder, on_floats if is_float else on_integers)(*args)


_define_operator(operator.add, "add", "fadd")
_define_operator(operator.sub, "sub", "fsub")
_define_operator(operator.mul, "mul", "fmul")
_define_operator(operator.and_, "and_")
_define_operator(operator.or_, "or_")
_define_operator(operator.xor, "xor")
_define_operator(operator.lshift, "shl")
_define_operator(operator.rshift, "lshr")
