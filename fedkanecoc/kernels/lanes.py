"""A short vector of float32 that Numba keeps in registers, on any processor.

Left to itself, the compiler sends every partial sum through memory. A `width` is a tuple whose
length, being part of its type, is the number of lanes: a multiple of 8.
"""

import operator
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from fedkanecoc.kernels.compilation import kernel

# No fastmath: a function that others call is compiled more than once, and if each copy could fuse
# products as it liked, results would depend on which copy a process happened to load first.
compiled = kernel(error_model="numpy")

# LLVM takes a longer vector apart into single numbers, so lanes are an array of these.
EIGHT, _INDEX = ir.VectorType(ir.FloatType(), 8), ir.IntType(32)


class Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, count: int) -> None:
        super().__init__(f"Lanes({count})")
        self.count, self.llvm = count, ir.ArrayType(EIGHT, count // 8)


register_model(Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.llvm))


@intrinsic
def load(_: Any, array: Any, index: Any, width: Any) -> Any:
    """The `index`-th vector of a contiguous array."""
    kind = Lanes(len(width))

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, kind, *values[:2]), align=4)

    return kind(array, types.intp, width), emit


@intrinsic
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, array, lanes, *values[:2]), align=4)

    return types.none(array, types.intp, lanes), emit


@intrinsic
def splat(_: Any, number: Any, width: Any) -> Any:
    kind = Lanes(len(width))
    return kind(types.float32, width), lambda _, builder, __, v: _spread(builder, kind, v[0])


@intrinsic
def add_product(_: Any, total: Any, lanes: Any, number: Any) -> Any:
    """`total + lanes * number`, in one instruction where the processor has it."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(EIGHT, [EIGHT] * 3)
        fused = cgutils.get_or_insert_function(builder.module, kind, "llvm.fmuladd.v8f32")
        operands = values[1], _spread(builder, lanes, values[2]), values[0]
        return _by_eights(builder, lambda *eights: builder.call(fused, eights), *operands)

    return total(total, lanes, types.float32), emit


@intrinsic
def root(_: Any, x: Any) -> Any:
    """The square root of lanes or of a number."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def sqrt(value: Any) -> Any:
            name = "llvm.sqrt.v8f32" if value.type == EIGHT else "llvm.sqrt.f32"
            kind = ir.FunctionType(value.type, [value.type])
            return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [value])

        return _by_eights(builder, sqrt, *values) if isinstance(x, Lanes) else sqrt(*values)

    return x(x), emit


def _address(context: Any, builder: Any, array: Any, kind: Lanes, value: Any, index: Any) -> Any:
    data = context.make_array(array)(context, builder, value).data
    start = builder.gep(data, [builder.mul(index, index.type(kind.count))])
    return builder.bitcast(start, kind.llvm.as_pointer())


def _spread(builder: Any, kind: Lanes, number: Any) -> Any:
    first = builder.insert_element(EIGHT(ir.Undefined), number, _INDEX(0))
    eight = builder.shuffle_vector(first, first, ir.VectorType(_INDEX, 8)(None))
    return cgutils.pack_array(builder, [eight] * kind.llvm.count)


def _by_eights(builder: Any, operation: Callable[..., Any], *lanes: Any) -> Any:
    eights = zip(*(cgutils.unpack_tuple(builder, value) for value in lanes), strict=True)
    return cgutils.pack_array(builder, [operation(*operands) for operands in eights])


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
        return _by_eights(builder, getattr(builder, instruction), values[0], other)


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
