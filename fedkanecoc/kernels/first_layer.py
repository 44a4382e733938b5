"""The first layer, which holds nearly all weights, on 8-bit inputs.

Of an edge's terms only the last and a few neighbours are non-zero for any one input. These loops
visit just those, with the outputs of many bits side by side in lanes.

weights   tiles x inputs x slots x lanes; the slots are the terms, then `scale` if there is one
x         rows x inputs
y         rows x (tiles * lanes), the outputs or their gradients
scratch   inputs x slots x lanes, padded to whole cache lines
table     per level, the first of its neighbours, and all its terms; per term, the constant that
          centring takes from it; and as a `width` each, to unroll them, the number of neighbours
          and of the terms whose gradients are summed at once
"""

import numpy as np

from fedkanecoc.kernels.descent import Step, adam
from fedkanecoc.kernels.lanes import (
    add_product,
    add_products,
    compiled,
    load,
    load_padded,
    repeat,
    splat,
    store,
    store_padded,
)

Width = tuple[int, ...]
Table = tuple[np.ndarray, np.ndarray, np.ndarray, Width, Width]
# As in `LinearCorrection`: the pull, the weights that it is towards, the shift, and the sums of the
# gradients. Each array is laid out like the weights, or is empty if it is not wanted.
Correction = tuple[np.float32, np.ndarray, np.ndarray, np.ndarray]


@compiled
def forward(
    weights: np.ndarray,
    table: Table,
    x: np.ndarray,
    y: np.ndarray,
    scratch: np.ndarray,
    width: Width,
) -> None:
    """`scratch` holds the edges of as many inputs as stay in the fastest cache."""
    firsts, values, centres, run, _ = table
    tiles, inputs, slots, _ = weights.shape
    terms, taps, one = len(centres), len(run), splat(1, width)
    y[:] = 0
    for tile in range(tiles):
        for start in range(0, inputs, len(scratch)):
            count, shift = min(len(scratch), inputs - start), splat(0, width)
            for i in range(count):
                at = (tile * inputs + start + i) * slots
                scale = load(weights, at + terms, width) if slots > terms else one
                for t in range(terms):
                    edge = load(weights, at + t, width) * (scale if t < terms - 1 else one)
                    store_padded(scratch, i * terms + t, edge)
                    shift = add_product(shift, edge, centres[t])
            for r in range(len(x)):
                total = load(y, r * tiles + tile, width) - shift
                for i in range(count):
                    level = x[r, np.uintp(start + i)]
                    first = firsts[level]
                    edge = (
                        load_padded(scratch, i * terms + terms - 1, width)
                        * values[level, np.uintp(terms - 1)]
                    )
                    for t in range(taps):
                        term = load_padded(scratch, i * terms + first + t, width)
                        edge = add_product(edge, term, values[level, np.uintp(first + t)])
                    total += edge
                store(y, r * tiles + tile, total)


@compiled
def update(
    weights: np.ndarray,
    moments: np.ndarray,
    fresh: bool,
    final: bool,
    table: Table,
    x: np.ndarray,
    y: np.ndarray,
    scratch: np.ndarray,
    step: Step,
    correction: Correction,
    width: Width,
) -> None:
    """Each edge's gradient is used as soon as it is made. Without `moments` the step is SGD's;
    `fresh` ones count as zeros, whatever they hold, and `final` ones are not stored."""
    firsts, values, centres, run, at_once = table
    pull, anchor, shift, gradient_sums = correction
    tiles, inputs, slots, _ = weights.shape
    terms, zero = len(centres), splat(0, width)
    lows, highs = x[0].copy(), x[0].copy()  # terms that no row reaches need no pass over the rows
    for r in range(len(x)):
        for i in range(inputs):
            lows[i], highs[i] = min(lows[i], x[r, i]), max(highs[i], x[r, i])
    for tile in range(tiles):
        negative_total = zero
        for r in range(len(x)):
            negative_total = negative_total - load(y, r * tiles + tile, width)
        for i in range(inputs):
            lowest, highest = firsts[lows[i]], firsts[highs[i]] + len(run) - 1
            for end in range(terms, 0, -len(at_once)):
                first = max(end - len(at_once), 0)
                sums = add_products(repeat(zero, at_once), negative_total, centres, first)
                if end == terms or (first <= highest and end > lowest):
                    for r in range(len(x)):
                        gradient = load(y, r * tiles + tile, width)
                        sums = add_products(sums, gradient, values, x[r, i] * terms + first)
                for t in range(len(at_once)):
                    if first + t < end:
                        store_padded(scratch, first + t, sums[t])

            at = (tile * inputs + i) * slots
            if slots > terms:
                scale, of_scale = load(weights, at + terms, width), zero
                for t in range(terms - 1):
                    of_scale += load_padded(scratch, t, width) * load(weights, at + t, width)
                    store_padded(scratch, t, load_padded(scratch, t, width) * scale)
                store_padded(scratch, terms, of_scale)
            for t in range(slots):
                weight, gradient = load(weights, at + t, width), load_padded(scratch, t, width)
                if gradient_sums.size:
                    store(gradient_sums, at + t, load(gradient_sums, at + t, width) + gradient)
                if pull:
                    gradient = add_product(gradient, weight - load(anchor, at + t, width), pull)
                if shift.size:
                    gradient += load(shift, at + t, width)
                if moments.size:
                    m, v = 2 * (at + t), 2 * (at + t) + 1
                    mean = zero if fresh else load(moments, m, width)
                    square = zero if fresh else load(moments, v, width)
                    weight, mean, square = adam(weight, mean, square, gradient, step)
                    if not final:
                        store(moments, m, mean)
                        store(moments, v, square)
                else:
                    weight = add_product(weight, gradient, -step[0])
                store(weights, at + t, weight)


@compiled
def move_change(
    weights: np.ndarray, anchor: np.ndarray, factors: np.ndarray, total: np.ndarray, width: Width
) -> None:
    """Add `(weights - anchor) * factors` to `total`, and put the weights back to `anchor`.
    `factors` is tiles x lanes."""
    tiles, inputs, slots, _ = weights.shape
    for tile in range(tiles):
        factor = load(factors, tile, width)
        for at in range(tile * inputs * slots, (tile + 1) * inputs * slots):
            start = load(anchor, at, width)
            store(total, at, load(total, at, width) + (load(weights, at, width) - start) * factor)
            store(weights, at, start)
