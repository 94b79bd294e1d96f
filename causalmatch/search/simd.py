"""Fixed-length vectors for numba kernels, which LLVM lowers to AVX-512, AVX2, NEON or plain registers.

A vector holds 8 integers or 64 floats, and a wide one 32 integers. It supports `+ - * & | ^ << >>`, lane by
lane. Positions count items from the start of a C-contiguous array, whatever its shape, and are not checked.
"""

import operator
import re
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import extending, types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike

INTEGER_LANES = 8
WIDE_LANES = 32
FLOAT_LANES = 64

# numba's annotations count the typing context among an intrinsic's arguments.
intrinsic: Any = extending.intrinsic


_COUNT_BITS = """
declare <8 x i64> @llvm.ctpop.v8i64(<8 x i64>)
define <8 x i64> @count(<8 x i64> %words) {
  %counts = call <8 x i64> @llvm.ctpop.v8i64(<8 x i64> %words)
  ret <8 x i64> %counts
}
"""


@cache
def has_vector_popcount() -> bool:
    """Whether numba's target counts the bits of eight words in one instruction.

    The target is what numba keys its cache by, and needn't be this processor. LLVM is asked, because a
    processor's name implies features, and one feature that is switched off takes others with it.
    """
    triple, name, features = cpu_target.target_context.codegen().magic_tuple()
    machine = binding.Target.from_triple(triple).create_target_machine(cpu=name, features=features)
    # Windows passes the words in memory, so only the result is sure to be a register.
    return bool(re.search(r"vpopcntq\t.*%zmm", machine.emit_assembly(binding.parse_assembly(_COUNT_BITS))))


def aligned_empty(size: int, dtype: DTypeLike) -> np.ndarray:
    """An uninitialised array that starts a cache line, so that no vector straddles two."""
    n_bytes = size * np.dtype(dtype).itemsize
    raw = np.empty(n_bytes + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + n_bytes].view(dtype)


class Vector(types.Type):
    """The numba type of a vector."""

    def __init__(self, dtype: types.Number, lanes: int | None = None) -> None:
        self.dtype = dtype
        self.lanes = lanes or (FLOAT_LANES if isinstance(dtype, types.Float) else INTEGER_LANES)
        super().__init__(f"Vector({dtype}, {self.lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        item = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(item, vector.lanes))


def _pointer(context: Any, builder: Any, signature: Any, args: Any, to: ir.Type) -> ir.Value:
    """The address of item `args[1]` of the array `args[0]`."""
    data = args[0]
    if isinstance(signature.args[0], types.Array):
        data = context.make_array(signature.args[0])(context, builder, data).data
    position = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [position]), to.as_pointer())


def _shuffle(builder: Any, vector: ir.Value, source: Callable[[int], int]) -> ir.Value:
    lanes = [source(lane) for lane in range(vector.type.count)]
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), len(lanes))(lanes))


def _call(builder: Any, name: str, result: ir.Type, args: Any) -> ir.Value:
    shape = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, shape, name), args)


def _multiply_add(builder: Any, *vectors: ir.Value) -> ir.Value:
    return _call(builder, f"llvm.fmuladd.v{FLOAT_LANES}f32", vectors[0].type, vectors)


def _emit_load(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    loaded = context.get_value_type(signature.return_type)
    return builder.load(_pointer(context, builder, signature, args, loaded), align=1)


def _emit_splat(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    zeros = context.get_value_type(signature.return_type)(None)
    return _shuffle(builder, builder.insert_element(zeros, args[0], ir.IntType(32)(0)), lambda lane: 0)


def _lanes_where(comparison: str, vector: Vector) -> Any:
    """An intrinsic's signature and code for a word with a bit for each lane, which it compares with zero."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = builder.icmp_signed(comparison, args[0], args[0].type(None))
        return builder.zext(builder.bitcast(lanes, ir.IntType(vector.lanes)), ir.IntType(64))

    return types.int64(vector), emit


@intrinsic
def keep_loops_rolled(_: Any) -> Any:
    """Stop LLVM from unrolling and vectorising the calling function, which then compiles much sooner."""
    return types.void(), lambda context, builder, signature, args: builder.function.attributes.add("optsize")


@intrinsic
def load(_: Any, array: Any, position: Any) -> Any:
    """The vector that starts at `position`."""
    return Vector(array.dtype)(array, position), _emit_load


@intrinsic
def load_wide(_: Any, array: Any, position: Any) -> Any:
    """The wide vector that starts at `position`."""
    return Vector(array.dtype, WIDE_LANES)(array, position), _emit_load


@intrinsic
def load_word(_: Any, array: Any, position: Any) -> Any:
    """The 64 bits that start at `position`, which needn't be aligned."""
    return types.uint64(array, position), _emit_load


@intrinsic
def load_words(_: Any, array: Any, position: Any) -> Any:
    """The vector of 64-bit words that starts at `position`, whatever the array's type."""
    return Vector(types.uint64)(array, position), _emit_load


@intrinsic
def store(_: Any, array: Any, position: Any, vector: Any) -> Any:
    """Write a vector from `position` on."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _pointer(context, builder, signature, args, args[2].type), align=1)

    return types.void(array, position, vector), emit


@intrinsic
def prefetch(_: Any, array: Any, position: Any) -> Any:
    """Start to bring the cache line at `position` in, to be read soon."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _pointer(context, builder, signature, args, ir.IntType(8))
        read, keep_close, data = map(ir.IntType(32), (0, 3, 1))
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, read, keep_close, data])

    return types.void(array, position), emit


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """A vector with `value` in every lane."""
    return Vector(value)(value), _emit_splat


@intrinsic
def splat_wide(_: Any, word: Any) -> Any:
    """A wide vector with `word`, as 64 unsigned bits, in every lane."""
    return Vector(types.uint64, WIDE_LANES)(types.uint64), _emit_splat


@intrinsic
def least(_: Any, left: Any, right: Any) -> Any:
    """`min` of two integers, which numba would compile as a function of its own."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.icmp_signed("<", *args), *args)

    return types.int64(types.int64, types.int64), emit


@intrinsic
def popcount(_: Any, word: Any) -> Any:
    """The number of set bits of a 64-bit integer."""
    return types.int64(word), lambda context, builder, signature, args: builder.ctpop(args[0])


@intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    """The position of the lowest set bit of a 64-bit integer that isn't zero."""
    return types.int64(word), lambda context, builder, signature, args: builder.cttz(
        args[0], cgutils.true_bit
    )


@intrinsic
def without_lowest_bit(_: Any, word: Any) -> Any:
    """`word & (word - 1)`, which numba leaves undefined for an int64 with only its highest bit set."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.and_(args[0], builder.sub(args[0], args[0].type(1)))

    return word(word), emit


@intrinsic
def popcounts(_: Any, vector: Any) -> Any:
    """The number of set bits in each lane of a vector of words."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, f"llvm.ctpop.v{vector.lanes}i64", args[0].type, args)

    return vector(vector), emit


@intrinsic
def lane_sum(_: Any, vector: Any) -> Any:
    """The sum of a vector of words."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, f"llvm.vector.reduce.add.v{vector.lanes}i64", ir.IntType(64), args)

    return types.int64(vector), emit


@intrinsic
def nonzero_lanes(_: Any, vector: Any) -> Any:
    """A word with a set bit for each lane of an integer vector that isn't zero."""
    return _lanes_where("!=", vector)


@intrinsic
def negative_lanes(_: Any, vector: Any) -> Any:
    """A word with a set bit for each lane of an integer vector whose highest bit is set."""
    return _lanes_where("<", vector)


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
