"""SIMD operations on eight numbers, for the loops that the compiler does not vectorise.

These are LLVM's portable vectors: one register with AVX-512, and several on other processors.
Arrays must be contiguous, and places count their elements.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

WIDTH = 8
BYTES_AT_ONCE = 32
# A tag takes so many of a number's lowest bits.
TAGS = 1 << 16

_FLOATS = ir.VectorType(ir.DoubleType(), WIDTH)
_INTEGERS = ir.VectorType(ir.IntType(64), WIDTH)
_BYTES = ir.VectorType(ir.IntType(8), BYTES_AT_ONCE)


class _LanesType(types.Type):
    pass


_LANES = _LanesType("lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS)


def padded(count: int, unit: int = WIDTH) -> int:
    return -(-count // unit) * unit


def aligned(count: int, fill: float | None = 0, dtype: Any = np.float64) -> np.ndarray:
    """An array that starts on a cache line, so that no vector straddles two."""
    size = count * np.dtype(dtype).itemsize
    raw = np.empty(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    array: np.ndarray = raw[start : start + size].view(dtype)
    if fill is not None:
        array.fill(fill)
    return array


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


def _larger(builder: Any, first: Any, second: Any) -> Any:
    """`second` where either is NaN."""
    return builder.select(builder.fcmp_ordered(">", first, second), first, second)


splat = _operation(_LANES, 1)(_splat)
larger = _operation(_LANES, 2)(_larger)


@_operation(_LANES, 2)
def smaller(builder: Any, first: Any, second: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", first, second), first, second)


@_operation(_LANES, 2)
def load(builder: Any, array: Any, place: Any) -> Any:
    return builder.load(_at(builder, array, place, _FLOATS), align=8)


@_operation(types.void, 3)
def store(builder: Any, array: Any, place: Any, lanes: Any) -> None:
    builder.store(lanes, _at(builder, array, place, _FLOATS), align=8)


@_operation(_LANES, 1)
def magnitude(builder: Any, lanes: Any) -> Any:
    bits = builder.and_(builder.bitcast(lanes, _INTEGERS), _INTEGERS([2**63 - 1] * WIDTH))
    return builder.bitcast(bits, _FLOATS)


@_operation(_LANES, 3)
def where(builder: Any, bits: Any, chosen: Any, other: Any) -> Any:
    """Lane k is from `chosen` if bit k is set."""
    mask = builder.bitcast(
        builder.trunc(bits, ir.IntType(WIDTH)), ir.VectorType(ir.IntType(1), WIDTH)
    )
    return builder.select(mask, chosen, other)


@_operation(_LANES, 1)
def first_tags(builder: Any, start: Any) -> Any:
    return builder.bitcast(
        builder.add(_splat(builder, start), _INTEGERS(list(range(WIDTH)))), _FLOATS
    )


@_operation(_LANES, 1)
def next_tags(builder: Any, tags: Any) -> Any:
    following = builder.add(builder.bitcast(tags, _INTEGERS), _INTEGERS([WIDTH] * WIDTH))
    return builder.bitcast(following, _FLOATS)


@_operation(_LANES, 2)
def tagged(builder: Any, lanes: Any, tags: Any) -> Any:
    """Write a count into each lane's lowest bits, so that the largest tells where it was."""
    kept = builder.and_(builder.bitcast(lanes, _INTEGERS), _INTEGERS([-TAGS] * WIDTH))
    return builder.bitcast(builder.or_(kept, builder.bitcast(tags, _INTEGERS)), _FLOATS)


def _reduced(builder: Any, lanes: Any, combine: Callable[[Any, Any], Any]) -> Any:
    for distance in (4, 2, 1):
        lanes = combine(lanes, _shuffled(builder, lanes, [k ^ distance for k in range(WIDTH)]))
    return builder.extract_element(lanes, ir.IntType(32)(0))


@_operation(types.float64, 1)
def largest(builder: Any, lanes: Any) -> Any:
    return _reduced(builder, lanes, partial(_larger, builder))


@_operation(types.float64, 1)
def summed(builder: Any, lanes: Any) -> Any:
    return _reduced(builder, lanes, builder.fadd)


@_operation(types.int64, 1)
def bits_of(builder: Any, number: Any) -> Any:
    """Numbers that are not negative keep their order."""
    return builder.bitcast(number, ir.IntType(64))


@_operation(types.void, 4)
def xor_bytes(builder: Any, array: Any, target: Any, first: Any, second: Any) -> None:
    """`BYTES_AT_ONCE` of them, from two places of an array into a third."""
    parts = (builder.load(_at(builder, array, place, _BYTES), align=1) for place in (first, second))
    builder.store(builder.xor(*parts), _at(builder, array, target, _BYTES), align=1)


def _define(symbol: Any, instruction: str) -> None:
    apply = _operation(_LANES, 2)(lambda builder, a, b: getattr(builder, instruction)(a, b))
    overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if a == b == _LANES else None)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
