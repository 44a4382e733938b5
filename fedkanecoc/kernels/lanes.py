"""A short vector of float32 that Numba keeps in registers, on any processor.

Left to itself, the compiler sends every partial sum through memory. A `width` is a tuple whose
length, being part of its type, is the number of lanes: a multiple of 8.
"""

import operator
from collections.abc import Callable
from functools import partial
from math import ceil, prod
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from fedkanecoc.kernels.compilation import kernel

# No fastmath: a function that others call is compiled more than once, and if each copy could fuse
# products as it liked, results would depend on which copy a process happened to load first.
compiled = kernel(error_model="numpy")

_INDEX = ir.IntType(32)
_PIECE = 16  # lanes, as many as a cache line and a register of AVX-512 hold


class Lanes(types.Type):  # type: ignore[misc]
    """LLVM takes a vector of an odd length apart into single numbers, so lanes come in pieces of 16
    or 8. A processor without AVX-512 splits the longer ones in two, with the same results."""

    def __init__(self, count: int) -> None:
        super().__init__(f"Lanes({count})")
        sizes = [min(_PIECE, count - start) for start in range(0, count, _PIECE)]
        self.count = count
        self.llvm = ir.LiteralStructType([ir.VectorType(ir.FloatType(), size) for size in sizes])


def lanes_in_registers(count: int) -> int:
    """How many sums of so many lanes this processor can hold, beside what is added to them."""
    if binding.get_host_cpu_features().get("avx512f"):
        return max(1, 27 // ceil(count / _PIECE))  # of 32 registers
    return max(1, 12 // (count // 8))  # of 16


register_model(Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.llvm))


def _accessors(stride: Callable[[int], int]) -> tuple[Any, Any]:
    """To load and to store the `index`-th vector of a contiguous array. `stride` gives the distance
    between two vectors from their number of lanes."""

    def addresses(context: Any, builder: Any, array: Any, kind: Lanes, values: Any) -> list[Any]:
        data, index = context.make_array(array)(context, builder, values[0]).data, values[1]
        start = builder.gep(data, [builder.mul(index, index.type(stride(kind.count)))])
        return [
            builder.bitcast(builder.gep(start, [_INDEX(_PIECE * number)]), piece.as_pointer())
            for number, piece in enumerate(kind.llvm.elements)
        ]

    @intrinsic
    def load(_: Any, array: Any, index: Any, width: Any) -> Any:
        kind = Lanes(len(width))

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            places = addresses(context, builder, array, kind, values)
            pieces = [builder.load(place, align=4) for place in places]
            return cgutils.make_anonymous_struct(builder, pieces)

        return kind(array, types.intp, width), emit

    @intrinsic
    def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
            for number, place in enumerate(addresses(context, builder, array, lanes, values)):
                builder.store(builder.extract_value(values[2], number), place, align=4)

        return types.none(array, types.intp, lanes), emit

    return load, store


def padded(count: int) -> int:
    """So many lanes fill whole cache lines."""
    return ceil(count / _PIECE) * _PIECE


load, store = _accessors(stride=lambda count: count)
load_padded, store_padded = _accessors(stride=padded)
load_at, store_at = _accessors(stride=lambda count: 1)


@intrinsic
def splat(_: Any, number: Any, width: Any) -> Any:
    kind = Lanes(len(width))
    return kind(types.float32, width), lambda _, builder, __, v: _spread(builder, kind, v[0])


@intrinsic
def add_product(_: Any, total: Any, lanes: Any, number: Any) -> Any:
    """`total + lanes * number`, in one instruction where the processor has it."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _add_product(builder, lanes, *values)

    return total(total, lanes, types.float32), emit


@intrinsic
def repeat(_: Any, lanes: Any, times: Any) -> Any:
    """A tuple of these lanes, as long as the tuple `times`."""
    kind = types.UniTuple(lanes, len(times))

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.make_tuple(builder, kind, [values[0]] * len(times))

    return kind(lanes, times), emit


@intrinsic
def add_products(_: Any, totals: Any, lanes: Any, numbers: Any, start: Any) -> Any:
    """The tuple of all `totals[k] + lanes * numbers.flat[start + k]`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(numbers)(context, builder, values[2]).data
        first, sums = builder.gep(data, [values[3]]), []
        for k, total in enumerate(cgutils.unpack_tuple(builder, values[0])):
            number = builder.load(builder.gep(first, [_INDEX(k)]))
            sums.append(_add_product(builder, lanes, total, values[1], number))
        return context.make_tuple(builder, totals, sums)

    return totals(totals, lanes, numbers, types.intp), emit


@intrinsic
def root(_: Any, x: Any) -> Any:
    """The square root of lanes or of a number."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        sqrt = partial(_call, builder, "sqrt")
        return _by_pieces(builder, sqrt, *values) if isinstance(x, Lanes) else sqrt(*values)

    return x(x), emit


@intrinsic
def where_greater(_: Any, left: Any, right: Any, chosen: Any, otherwise: Any) -> Any:
    """`chosen if left > right else otherwise`, lane by lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def choose(left: Any, right: Any, chosen: Any, otherwise: Any) -> Any:
            return builder.select(builder.fcmp_ordered(">", left, right), chosen, otherwise)

        return _by_pieces(builder, choose, *values)

    return left(left, left, left, left), emit


def _spread(builder: Any, kind: Lanes, number: Any) -> Any:
    def fill(piece: Any) -> Any:
        first = builder.insert_element(piece(ir.Undefined), number, _INDEX(0))
        return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, piece.count)(None))

    return cgutils.make_anonymous_struct(builder, list(map(fill, kind.llvm.elements)))


def _add_product(builder: Any, kind: Lanes, total: Any, lanes: Any, number: Any) -> Any:
    factors = lanes, _spread(builder, kind, number)
    return _by_pieces(builder, partial(_call, builder, "fmuladd"), *factors, total)


def _call(builder: Any, name: str, *operands: Any) -> Any:
    """One of LLVM's own functions, on pieces or on numbers."""
    kind = operands[0].type
    ending = f"v{kind.count}f32" if isinstance(kind, ir.VectorType) else "f32"
    signature = ir.FunctionType(kind, [kind] * len(operands))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{ending}")
    return builder.call(function, operands)


def _by_pieces(builder: Any, operation: Callable[..., Any], *lanes: Any) -> Any:
    pieces = zip(*(cgutils.unpack_tuple(builder, value) for value in lanes), strict=True)
    return cgutils.make_anonymous_struct(builder, [operation(*operands) for operands in pieces])


def _define(operation: Any, instruction: str) -> None:
    """`lanes op lanes`, and `lanes op number`."""

    @type_callable(operation)
    def _(context: Any) -> Any:
        return lambda left, right: left if isinstance(left, Lanes) else None

    @lower_builtin(operation, Lanes, Lanes)
    @lower_builtin(operation, Lanes, types.float32)
    def _(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        left, right = signature.args
        other = values[1] if right == left else _spread(builder, left, values[1])
        return _by_pieces(builder, getattr(builder, instruction), values[0], other)


_define(operator.add, "fadd")
_define(operator.iadd, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


def aligned_zeros(*shape: int) -> np.ndarray:
    """A vector that straddles two cache lines takes twice as long, and NumPy does not care."""
    spare = np.zeros(prod(shape) + 16, np.float32)
    start = -spare.ctypes.data % 64 // 4
    return spare[start : start + prod(shape)].reshape(shape)
