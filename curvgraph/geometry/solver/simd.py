"""SIMD operations on eight numbers, for the loops that the compiler does not vectorise.

These are LLVM's portable vectors: one register with AVX-512, and several on other processors.
Arrays must be contiguous, and an `offset` into one is counted in elements. Lanes have the type of
the array or number that they come from. Only float64 lanes take tags, and float32 lanes have no
`magnitude`.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function, pack_array
from numba.extending import intrinsic, models, overload, register_model

from curvgraph.geometry.solver.jit import helper

WIDTH = 8
BYTES_AT_ONCE = 32
# This is the number of distinct tags. A tag takes up a number's lowest 16 bits.
TAGS = 1 << 16

_FLOAT64_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_INT64_VECTOR = ir.VectorType(ir.IntType(64), WIDTH)
_BYTE_VECTOR = ir.VectorType(ir.IntType(8), BYTES_AT_ONCE)


class _LanesType(types.Type):
    """numba's type for a vector of `WIDTH` numbers."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"lanes of {dtype}")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes_type: Any) -> None:
        super().__init__(
            manager, lanes_type, _vector(manager.lookup(lanes_type.dtype).get_value_type())
        )


_FLOAT64_LANES = _LanesType(types.float64)


def _vector(element: Any) -> Any:
    return ir.VectorType(element, WIDTH)


def _returning_lanes(*argument_types: Any) -> Any:
    """Return the signature of an operation that returns lanes.

    The lanes take their type from the first argument that is not an integer.
    """
    first_type = next(
        numba_type for numba_type in argument_types if numba_type not in types.integer_domain
    )
    return _LanesType(getattr(first_type, "dtype", first_type))(*argument_types)


def _returning_scalar(lanes: Any) -> Any:
    """Return the signature of an operation that reduces lanes to one number of their type."""
    return lanes.dtype(lanes)


@helper
def padded(count: int, unit: int = WIDTH) -> int:
    """Round `count` up to a multiple of `unit`."""
    return -(-count // unit) * unit


@helper
def aligned(count: int, fill: float | None = 0.0) -> np.ndarray:
    """Return a float64 array that starts on a cache line, so that no vector straddles two."""
    raw = np.empty(count + WIDTH)
    start = -(np.int64(raw.ctypes.data) // 8) % WIDTH
    array = raw[start : start + count]
    if fill is not None:
        array.fill(fill)
    return array


def in_lanes(rows: np.ndarray) -> np.ndarray:
    """Pad each row with zeros, to a whole number of vectors."""
    padded_rows = np.zeros((len(rows), padded(rows.shape[1])))
    padded_rows[:, : rows.shape[1]] = rows
    return padded_rows


def _operation(signature_of: Any, argument_count: int) -> Callable[[Callable[..., Any]], Any]:
    """Make a decorator that turns a function that emits LLVM IR into one that kernels can call.

    The decorated function gets an IR builder and then the arguments, with each array as a pointer.
    """

    def declare(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return emit(
                builder,
                *(
                    context.make_array(argument_type)(context, builder, value).data
                    if isinstance(argument_type, types.Array)
                    else value
                    for argument_type, value in zip(signature.args, values, strict=True)
                ),
            )

        def typed(*argument_types: Any) -> Any:
            return signature_of(
                *(
                    types.int64 if numba_type in types.integer_domain else numba_type
                    for numba_type in argument_types
                )
            ), generate

        # numba reads the number of arguments from the signature.
        by_count = {
            1: lambda context, a: typed(a),
            2: lambda context, a, b: typed(a, b),
            3: lambda context, a, b, c: typed(a, b, c),
            4: lambda context, a, b, c, d: typed(a, b, c, d),
        }
        return intrinsic(by_count[argument_count])

    return declare


def _vector_pointer(builder: Any, array: Any, offset: Any, vector: Any) -> Any:
    return builder.bitcast(builder.gep(array, [offset]), vector.as_pointer())


def _shuffled(builder: Any, lanes: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(lanes, lanes, ir.VectorType(ir.IntType(32), WIDTH)(order))


def _splat(builder: Any, value: Any) -> Any:
    """Copy a number into every lane."""
    empty = ir.VectorType(value.type, WIDTH)(ir.Undefined)
    return _shuffled(builder, builder.insert_element(empty, value, ir.IntType(32)(0)), [0] * WIDTH)


def _is_integer(lanes: Any) -> bool:
    return isinstance(lanes.type.element, ir.IntType)


def _larger(builder: Any, first: Any, second: Any) -> Any:
    """Take the larger number in each lane, or that of `second` where either is NaN."""
    if _is_integer(first):
        return builder.select(builder.icmp_signed(">", first, second), first, second)
    return builder.select(builder.fcmp_ordered(">", first, second), first, second)


def _smaller(builder: Any, first: Any, second: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", first, second), first, second)


splat = _operation(_returning_lanes, 1)(_splat)
smaller = _operation(_returning_lanes, 2)(_smaller)
larger = _operation(_returning_lanes, 2)(_larger)


@_operation(_returning_lanes, 2)
def splat_like(builder: Any, array: Any, number: Any) -> Any:
    """Copy a number into lanes of the array's type. An integer keeps only its lowest bits."""
    if isinstance(element := array.type.pointee, ir.IntType):
        is_float = not isinstance(number.type, ir.IntType)
        number = builder.trunc(
            builder.fptosi(number, ir.IntType(64)) if is_float else number, element
        )
    return _splat(builder, number)


@_operation(_returning_lanes, 2)
def load(builder: Any, array: Any, offset: Any) -> Any:
    return builder.load(
        _vector_pointer(builder, array, offset, _vector(array.type.pointee)), align=4
    )


@_operation(_returning_lanes, 3)
def load_strided(builder: Any, array: Any, offset: Any, stride: Any) -> Any:
    """Load numbers that lie `stride` elements apart, such as a column of a matrix."""
    lanes = _vector(array.type.pointee)(ir.Undefined)
    for lane in range(WIDTH):
        place = builder.add(offset, builder.mul(stride, stride.type(lane)))
        number = builder.load(builder.gep(array, [place]))
        lanes = builder.insert_element(lanes, number, ir.IntType(32)(lane))
    return lanes


@_operation(types.void, 3)
def store(builder: Any, array: Any, offset: Any, lanes: Any) -> None:
    builder.store(lanes, _vector_pointer(builder, array, offset, lanes.type), align=4)


@_operation(types.void, 2)
def prefetch(builder: Any, array: Any, offset: Any) -> None:
    """Start loading an element into the cache. An offset outside the array does no harm."""
    byte_pointer, flag = ir.IntType(8).as_pointer(), ir.IntType(32)
    signature = ir.FunctionType(ir.VoidType(), [byte_pointer, flag, flag, flag])
    function = builder.module.declare_intrinsic("llvm.prefetch", [byte_pointer], signature)
    address = builder.bitcast(builder.gep(array, [offset]), byte_pointer)
    builder.call(function, [address, flag(0), flag(3), flag(1)])  # to read, keep close, as data


@_operation(_returning_lanes, 1)
def magnitude(builder: Any, lanes: Any) -> Any:
    """Take the absolute value of each lane."""
    if _is_integer(lanes):
        return _larger(builder, lanes, builder.sub(lanes.type([0] * WIDTH), lanes))
    bits = builder.and_(builder.bitcast(lanes, _INT64_VECTOR), _INT64_VECTOR([2**63 - 1] * WIDTH))
    return builder.bitcast(bits, _FLOAT64_VECTOR)


def _call_llvm(builder: Any, name: str, *arguments: Any) -> Any:
    lanes = arguments[0].type
    function_type, element = (
        ir.FunctionType(lanes, [lanes] * len(arguments)),
        lanes.element.intrinsic_name,
    )
    function = get_or_insert_function(
        builder.module, function_type, f"llvm.{name}.v{WIDTH}{element}"
    )
    return builder.call(function, arguments)


@_operation(_returning_lanes, 1)
def root(builder: Any, lanes: Any) -> Any:
    """Take the square root of each lane."""
    return _call_llvm(builder, "sqrt", lanes)


@_operation(_returning_lanes, 3)
def add_product(builder: Any, total: Any, first: Any, second: Any) -> Any:
    """Compute `total + first * second`, in one instruction and one rounding where possible."""
    return _call_llvm(builder, "fmuladd", first, second, total)


@_operation(types.int64, 2)
def below(builder: Any, first: Any, second: Any) -> Any:
    """Return bits, of which bit k is set if lane k of `first` is less than that of `second`."""
    bits = builder.bitcast(builder.fcmp_ordered("<", first, second), ir.IntType(WIDTH))
    return builder.zext(bits, ir.IntType(64))


@_operation(types.int64, 2)
def true_bits(builder: Any, array: Any, offset: Any) -> Any:
    """Load eight booleans of an array as bits."""
    flags = builder.load(_vector_pointer(builder, array, offset, _vector(ir.IntType(8))), align=1)
    bits = builder.bitcast(builder.trunc(flags, _vector(ir.IntType(1))), ir.IntType(WIDTH))
    return builder.zext(bits, ir.IntType(64))


@_operation(types.void, 3)
def store_bits(builder: Any, array: Any, offset: Any, bits: Any) -> None:
    """Store eight bits as booleans of an array."""
    flags = builder.zext(_as_mask(builder, bits), _vector(ir.IntType(8)))
    builder.store(flags, _vector_pointer(builder, array, offset, flags.type), align=1)


def _as_mask(builder: Any, bits: Any) -> Any:
    return builder.bitcast(builder.trunc(bits, ir.IntType(WIDTH)), _vector(ir.IntType(1)))


@_operation(_FLOAT64_LANES, 1)
def widened(builder: Any, lanes: Any) -> Any:
    """Convert the lanes to float64."""
    return lanes if lanes.type == _FLOAT64_VECTOR else builder.fpext(lanes, _FLOAT64_VECTOR)


@_operation(_LanesType(types.int32), 1)
def truncated(builder: Any, lanes: Any) -> Any:
    """Convert the lanes to int32. A lane that does not fit is undefined."""
    return builder.fptosi(lanes, _vector(ir.IntType(32)))


@_operation(_returning_lanes, 3)
def where(builder: Any, bits: Any, chosen: Any, other: Any) -> Any:
    """Take lane k from `chosen` if bit k is set, and otherwise from `other`."""
    return builder.select(_as_mask(builder, bits), chosen, other)


@_operation(_FLOAT64_LANES, 1)
def first_tags(builder: Any, start: Any) -> Any:
    """Return the tags that count up from `start`, one in each lane. See `tagged`."""
    return builder.bitcast(
        builder.add(_splat(builder, start), _INT64_VECTOR(list(range(WIDTH)))), _FLOAT64_VECTOR
    )


@_operation(_returning_lanes, 1)
def next_tags(builder: Any, tags: Any) -> Any:
    """Return the tags of the next vector, which are greater by `WIDTH`."""
    following = builder.add(builder.bitcast(tags, _INT64_VECTOR), _INT64_VECTOR([WIDTH] * WIDTH))
    return builder.bitcast(following, _FLOAT64_VECTOR)


@_operation(_returning_lanes, 2)
def tagged(builder: Any, lanes: Any, tags: Any) -> Any:
    """Write an index into each lane's lowest bits, so that a maximum also tells where it was."""
    high_bits = builder.and_(builder.bitcast(lanes, _INT64_VECTOR), _INT64_VECTOR([-TAGS] * WIDTH))
    return builder.bitcast(
        builder.or_(high_bits, builder.bitcast(tags, _INT64_VECTOR)), _FLOAT64_VECTOR
    )


def _reduce_lanes(builder: Any, lanes: Any, combine: Callable[[Any, Any], Any]) -> Any:
    for distance in (4, 2, 1):
        lanes = combine(lanes, _shuffled(builder, lanes, [k ^ distance for k in range(WIDTH)]))
    return builder.extract_element(lanes, ir.IntType(32)(0))


@_operation(_returning_scalar, 1)
def largest(builder: Any, lanes: Any) -> Any:
    return _reduce_lanes(builder, lanes, partial(_larger, builder))


@_operation(_returning_scalar, 1)
def smallest(builder: Any, lanes: Any) -> Any:
    return _reduce_lanes(builder, lanes, partial(_smaller, builder))


@_operation(_returning_scalar, 1)
def summed(builder: Any, lanes: Any) -> Any:
    return _reduce_lanes(builder, lanes, builder.fadd)


@_operation(types.UniTuple(types.int64, 2), 1)
def first_largest(builder: Any, lanes: Any) -> Any:
    """Return the largest of integer lanes, and the first lane that holds it."""
    best, int64 = _reduce_lanes(builder, lanes, partial(_larger, builder)), ir.IntType(64)
    bits = builder.bitcast(
        builder.icmp_signed("==", lanes, _splat(builder, best)), ir.IntType(WIDTH)
    )
    lane = builder.cttz(builder.zext(bits, int64), ir.IntType(1)(1))
    return pack_array(builder, [builder.sext(best, int64), lane])


@_operation(types.int64, 1)
def bits_of(builder: Any, number: Any) -> Any:
    """Read a float's bits as an integer. Numbers that are not negative keep their order."""
    return builder.bitcast(number, ir.IntType(64))


@_operation(types.void, 4)
def xor_bytes(builder: Any, array: Any, target: Any, first: Any, second: Any) -> None:
    """Store at `target` the XOR of the `BYTES_AT_ONCE` bytes at `first` and those at `second`."""
    parts = (
        builder.load(_vector_pointer(builder, array, offset, _BYTE_VECTOR), align=1)
        for offset in (first, second)
    )
    builder.store(
        builder.xor(*parts), _vector_pointer(builder, array, target, _BYTE_VECTOR), align=1
    )


def _are_lanes(first: Any, second: Any) -> bool:
    return isinstance(first, _LanesType) and bool(first == second)


def _overload_operator(symbol: Any, instruction: str) -> None:
    """Make an arithmetic operator work on lanes, by way of this LLVM instruction."""

    @_operation(_returning_lanes, 2)
    def apply(builder: Any, first: Any, second: Any) -> Any:
        # LLVM's instructions for floats start with "f", as in fadd.
        name = instruction if _is_integer(first) else f"f{instruction}"
        return getattr(builder, name)(first, second)

    overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if _are_lanes(a, b) else None)


_overload_operator(operator.add, "add")
_overload_operator(operator.sub, "sub")
_overload_operator(operator.mul, "mul")
_overload_operator(operator.truediv, "div")
