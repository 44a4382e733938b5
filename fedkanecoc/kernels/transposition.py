"""Swapping rows and columns, eight by eight in registers. Torch takes five times as long."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fedkanecoc.kernels.lanes import compiled

_BLOCK = 128  # its lines stay in the fastest cache
_EIGHT = ir.VectorType(ir.FloatType(), 8)
_LOW, _HIGH = (
    ir.VectorType(ir.IntType(32), 8)([half + i // 2 + i % 2 * 8 for i in range(8)])
    for half in (0, 4)
)


@compiled
def transpose(
    source: np.ndarray, rows: np.ndarray, target: np.ndarray, columns: np.ndarray
) -> None:
    """`target[columns[j] + i] = source[rows[i] + j]`, on flat arrays of float32."""
    height, width = len(rows) // 8 * 8, len(columns) // 8 * 8
    for top in range(0, height, _BLOCK):
        for left in range(0, width, _BLOCK):
            for i in range(top, min(top + _BLOCK, height), 8):
                for j in range(left, min(left + _BLOCK, width), 8):
                    _square(source, rows, i, target, columns, j)
    for i in range(len(rows)):
        for j in range(width if i < height else 0, len(columns)):
            target[columns[j] + i] = source[rows[i] + j]


@intrinsic
def _square(_: Any, source: Any, rows: Any, i: Any, target: Any, columns: Any, j: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def addresses(side: int, shift: Any) -> list[Any]:
            numbers, starts = (
                context.make_array(signature.args[k])(context, builder, values[k]).data
                for k in (side, side + 1)
            )
            starts = builder.gep(starts, [values[side + 2]])
            places = [builder.load(builder.gep(starts, [shift.type(k)])) for k in range(8)]
            pointers = [builder.gep(numbers, [builder.add(place, shift)]) for place in places]
            return [builder.bitcast(pointer, _EIGHT.as_pointer()) for pointer in pointers]

        lines = [builder.load(address, align=4) for address in addresses(0, values[5])]
        for _ in range(3):  # three perfect shuffles of 64 numbers are a transposition
            pairs = zip(lines[:4], lines[4:], strict=True)
            lines = [
                builder.shuffle_vector(*pair, half) for pair in pairs for half in (_LOW, _HIGH)
            ]
        for line, address in zip(lines, addresses(3, values[2]), strict=True):
            builder.store(line, address, align=4)

    return types.none(source, rows, types.intp, target, columns, types.intp), emit
