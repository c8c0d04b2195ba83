"""SIMD operations on eight numbers, for the loops that the compiler does not vectorise.

These are LLVM's portable vectors: one register with AVX-512, and several on other processors.
Arrays must be contiguous, and places count their elements. Lanes have the type of the array or
number that they come from. Only float64 ones take tags, and float32 ones have no `magnitude`.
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
# A tag takes so many of a number's lowest bits.
TAGS = 1 << 16

_FLOATS = ir.VectorType(ir.DoubleType(), WIDTH)
_INTEGERS = ir.VectorType(ir.IntType(64), WIDTH)
_BYTES = ir.VectorType(ir.IntType(8), BYTES_AT_ONCE)


class _LanesType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"lanes of {dtype}")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _vector(manager.lookup(kind.dtype).get_value_type()))


_LANES = _LanesType(types.float64)


def _vector(element: Any) -> Any:
    return ir.VectorType(element, WIDTH)


def _like_given(*kinds: Any) -> Any:
    """The signature of an operation whose lanes are of the type of its first array or number."""
    given = next(kind for kind in kinds if kind not in types.integer_domain)
    return _LanesType(getattr(given, "dtype", given))(*kinds)


def _like_a_lane(lanes: Any) -> Any:
    return lanes.dtype(lanes)


@helper
def padded(count: int, unit: int = WIDTH) -> int:
    return -(-count // unit) * unit


@helper
def aligned(count: int, fill: float | None = 0.0) -> np.ndarray:
    """A float64 array that starts on a cache line, so that no vector straddles two."""
    raw = np.empty(count + WIDTH)
    start = -(np.int64(raw.ctypes.data) // 8) % WIDTH
    array = raw[start : start + count]
    if fill is not None:
        array.fill(fill)
    return array


def in_lanes(rows: np.ndarray) -> np.ndarray:
    """Pad each row with zeros, to a whole number of vectors."""
    wide = np.zeros((len(rows), padded(rows.shape[1])))
    wide[:, : rows.shape[1]] = rows
    return wide


def _operation(result: Any, arguments: int) -> Callable[[Callable[..., Any]], Any]:
    """Turn a function of an IR builder into one that kernels can call. An array is a pointer."""

    def declare(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return emit(
                builder,
                *(
                    context.make_array(kind)(context, builder, value).data
                    if isinstance(kind, types.Array)
                    else value
                    for kind, value in zip(signature.args, values, strict=True)
                ),
            )

        def typed(*kinds: Any) -> Any:
            return result(
                *(types.int64 if k in types.integer_domain else k for k in kinds)
            ), generate

        # numba reads the number of arguments from the signature.
        by_count = {
            1: lambda context, a: typed(a),
            2: lambda context, a, b: typed(a, b),
            3: lambda context, a, b, c: typed(a, b, c),
            4: lambda context, a, b, c, d: typed(a, b, c, d),
        }
        return intrinsic(by_count[arguments])

    return declare


def _at(builder: Any, array: Any, place: Any, vector: Any) -> Any:
    return builder.bitcast(builder.gep(array, [place]), vector.as_pointer())


def _shuffled(builder: Any, lanes: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(lanes, lanes, ir.VectorType(ir.IntType(32), WIDTH)(order))


def _splat(builder: Any, value: Any) -> Any:
    empty = ir.VectorType(value.type, WIDTH)(ir.Undefined)
    return _shuffled(builder, builder.insert_element(empty, value, ir.IntType(32)(0)), [0] * WIDTH)


def _is_whole(lanes: Any) -> bool:
    return isinstance(lanes.type.element, ir.IntType)


def _larger(builder: Any, first: Any, second: Any) -> Any:
    """`second` where either is NaN."""
    if _is_whole(first):
        return builder.select(builder.icmp_signed(">", first, second), first, second)
    return builder.select(builder.fcmp_ordered(">", first, second), first, second)


splat = _operation(_like_given, 1)(_splat)
larger = _operation(_like_given, 2)(_larger)


@_operation(_like_given, 2)
def splat_like(builder: Any, array: Any, number: Any) -> Any:
    """Lanes of the array's type. An integer keeps its lowest bits."""
    if isinstance(element := array.type.pointee, ir.IntType):
        is_float = not isinstance(number.type, ir.IntType)
        number = builder.trunc(
            builder.fptosi(number, ir.IntType(64)) if is_float else number, element
        )
    return _splat(builder, number)


@_operation(_like_given, 2)
def smaller(builder: Any, first: Any, second: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", first, second), first, second)


@_operation(_like_given, 2)
def load(builder: Any, array: Any, place: Any) -> Any:
    return builder.load(_at(builder, array, place, _vector(array.type.pointee)), align=4)


@_operation(types.void, 3)
def store(builder: Any, array: Any, place: Any, lanes: Any) -> None:
    builder.store(lanes, _at(builder, array, place, lanes.type), align=4)


@_operation(_like_given, 1)
def magnitude(builder: Any, lanes: Any) -> Any:
    if _is_whole(lanes):
        return _larger(builder, lanes, builder.sub(lanes.type([0] * WIDTH), lanes))
    bits = builder.and_(builder.bitcast(lanes, _INTEGERS), _INTEGERS([2**63 - 1] * WIDTH))
    return builder.bitcast(bits, _FLOATS)


def _call(builder: Any, name: str, *arguments: Any) -> Any:
    lanes = arguments[0].type
    kind, element = ir.FunctionType(lanes, [lanes] * len(arguments)), lanes.element.intrinsic_name
    function = get_or_insert_function(builder.module, kind, f"llvm.{name}.v{WIDTH}{element}")
    return builder.call(function, arguments)


@_operation(_like_given, 1)
def root(builder: Any, lanes: Any) -> Any:
    return _call(builder, "sqrt", lanes)


@_operation(_like_given, 3)
def add_product(builder: Any, total: Any, first: Any, second: Any) -> Any:
    """One instruction, and one rounding, on a processor that has it."""
    return _call(builder, "fmuladd", first, second, total)


@_operation(types.int64, 2)
def below(builder: Any, first: Any, second: Any) -> Any:
    """Bit k is set if lane k of `first` is less than that of `second`."""
    bits = builder.bitcast(builder.fcmp_ordered("<", first, second), ir.IntType(WIDTH))
    return builder.zext(bits, ir.IntType(64))


@_operation(types.int64, 2)
def true_bits(builder: Any, array: Any, place: Any) -> Any:
    """Eight booleans of an array, as bits."""
    flags = builder.load(_at(builder, array, place, _vector(ir.IntType(8))), align=1)
    bits = builder.bitcast(builder.trunc(flags, _vector(ir.IntType(1))), ir.IntType(WIDTH))
    return builder.zext(bits, ir.IntType(64))


@_operation(types.void, 3)
def store_bits(builder: Any, array: Any, place: Any, bits: Any) -> None:
    """Eight bits, as booleans of an array."""
    flags = builder.zext(_as_mask(builder, bits), _vector(ir.IntType(8)))
    builder.store(flags, _at(builder, array, place, flags.type), align=1)


def _as_mask(builder: Any, bits: Any) -> Any:
    return builder.bitcast(builder.trunc(bits, ir.IntType(WIDTH)), _vector(ir.IntType(1)))


@_operation(_LANES, 1)
def widened(builder: Any, lanes: Any) -> Any:
    """As float64."""
    return lanes if lanes.type == _FLOATS else builder.fpext(lanes, _FLOATS)


@_operation(_LanesType(types.int32), 1)
def truncated(builder: Any, lanes: Any) -> Any:
    """As int32. A lane that does not fit is undefined."""
    return builder.fptosi(lanes, _vector(ir.IntType(32)))


@_operation(_like_given, 3)
def where(builder: Any, bits: Any, chosen: Any, other: Any) -> Any:
    """Lane k is from `chosen` if bit k is set."""
    return builder.select(_as_mask(builder, bits), chosen, other)


@_operation(_LANES, 1)
def first_tags(builder: Any, start: Any) -> Any:
    return builder.bitcast(
        builder.add(_splat(builder, start), _INTEGERS(list(range(WIDTH)))), _FLOATS
    )


@_operation(_like_given, 1)
def next_tags(builder: Any, tags: Any) -> Any:
    following = builder.add(builder.bitcast(tags, _INTEGERS), _INTEGERS([WIDTH] * WIDTH))
    return builder.bitcast(following, _FLOATS)


@_operation(_like_given, 2)
def tagged(builder: Any, lanes: Any, tags: Any) -> Any:
    """Write a count into each lane's lowest bits, so that the largest tells where it was."""
    kept = builder.and_(builder.bitcast(lanes, _INTEGERS), _INTEGERS([-TAGS] * WIDTH))
    return builder.bitcast(builder.or_(kept, builder.bitcast(tags, _INTEGERS)), _FLOATS)


def _reduced(builder: Any, lanes: Any, combine: Callable[[Any, Any], Any]) -> Any:
    for distance in (4, 2, 1):
        lanes = combine(lanes, _shuffled(builder, lanes, [k ^ distance for k in range(WIDTH)]))
    return builder.extract_element(lanes, ir.IntType(32)(0))


@_operation(_like_a_lane, 1)
def largest(builder: Any, lanes: Any) -> Any:
    return _reduced(builder, lanes, partial(_larger, builder))


@_operation(_like_a_lane, 1)
def summed(builder: Any, lanes: Any) -> Any:
    return _reduced(builder, lanes, builder.fadd)


@_operation(types.UniTuple(types.int64, 2), 1)
def first_largest(builder: Any, lanes: Any) -> Any:
    """The largest of integer lanes, and the first lane that has it."""
    best, whole = _reduced(builder, lanes, partial(_larger, builder)), ir.IntType(64)
    bits = builder.bitcast(
        builder.icmp_signed("==", lanes, _splat(builder, best)), ir.IntType(WIDTH)
    )
    lane = builder.cttz(builder.zext(bits, whole), ir.IntType(1)(1))
    return pack_array(builder, [builder.sext(best, whole), lane])


@_operation(types.int64, 1)
def bits_of(builder: Any, number: Any) -> Any:
    """Numbers that are not negative keep their order."""
    return builder.bitcast(number, ir.IntType(64))


@_operation(types.void, 4)
def xor_bytes(builder: Any, array: Any, target: Any, first: Any, second: Any) -> None:
    """`BYTES_AT_ONCE` of them, from two places of an array into a third."""
    parts = (builder.load(_at(builder, array, place, _BYTES), align=1) for place in (first, second))
    builder.store(builder.xor(*parts), _at(builder, array, target, _BYTES), align=1)


def _are_lanes(first: Any, second: Any) -> bool:
    return isinstance(first, _LanesType) and bool(first == second)


def _define(symbol: Any, instruction: str) -> None:
    @_operation(_like_given, 2)
    def apply(builder: Any, first: Any, second: Any) -> Any:
        return getattr(builder, "f" * (not _is_whole(first)) + instruction)(first, second)

    overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if _are_lanes(a, b) else None)


_define(operator.add, "add")
_define(operator.sub, "sub")
_define(operator.mul, "mul")
_define(operator.truediv, "div")
