"""The first layer, which holds nearly all weights, on 8-bit inputs.

Of an edge's terms only the last and a few neighbours are non-zero for any one input. These loops
visit just those, with the outputs of many bits side by side in lanes.

weights   tiles x inputs x slots x lanes; the slots are the terms, then `scale` if there is one
x         rows x inputs
y         rows x (tiles * lanes), the outputs or their gradients
table     per level, the first of its neighbours, and all its terms; per term, the constant that
          centring takes from it; and the number of neighbours, as a `width`, to unroll them
"""

import numpy as np

from fedkanecoc.kernels.descent import Step, adam
from fedkanecoc.kernels.lanes import add_product, compiled, load, splat, store

Width = tuple[int, ...]
Table = tuple[np.ndarray, np.ndarray, np.ndarray, Width]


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
    firsts, values, centres, run = table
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
                    store(scratch, i * terms + t, edge)
                    shift = add_product(shift, edge, centres[t])
            for r in range(len(x)):
                total = load(y, r * tiles + tile, width) - shift
                for i in range(count):
                    level = x[r, np.uintp(start + i)]
                    first = firsts[level]
                    edge = (
                        load(scratch, i * terms + terms - 1, width)
                        * values[level, np.uintp(terms - 1)]
                    )
                    for t in range(taps):
                        term = load(scratch, i * terms + first + t, width)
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
    width: Width,
) -> None:
    """Each edge's gradient is used as soon as it is made. Without `moments` the step is SGD's;
    `fresh` ones count as zeros, whatever they hold, and `final` ones are not stored."""
    firsts, values, centres, run = table
    tiles, inputs, slots, _ = weights.shape
    terms, taps, zero = len(centres), len(run), splat(0, width)
    lows, highs = x[0].copy(), x[0].copy()
    for r in range(len(x)):
        for i in range(inputs):
            lows[i], highs[i] = min(lows[i], x[r, i]), max(highs[i], x[r, i])
    for tile in range(tiles):
        total = zero
        for r in range(len(x)):
            total += load(y, r * tiles + tile, width)
        for i in range(inputs):
            for t in range(terms):
                store(scratch, t, total * -centres[t])
            # The terms that any row reaches, then the last: two at a time, summed in registers.
            end = firsts[highs[i]] + taps
            for t in range(firsts[lows[i]], end + 1, 2):
                a, b = (
                    np.uintp(t if t < end else terms - 1),
                    np.uintp(t + 1 if t + 1 < end else terms - 1),
                )
                of_a, of_b = load(scratch, a, width), load(scratch, b, width)
                for r in range(len(x)):
                    level, gradient = x[r, i], load(y, r * tiles + tile, width)
                    of_a = add_product(of_a, gradient, values[level, a])
                    of_b = add_product(of_b, gradient, values[level, b])
                store(scratch, a, of_a)
                store(scratch, b, of_b)

            at = (tile * inputs + i) * slots
            if slots > terms:
                scale, of_scale = load(weights, at + terms, width), zero
                for t in range(terms - 1):
                    of_scale += load(scratch, t, width) * load(weights, at + t, width)
                    store(scratch, t, load(scratch, t, width) * scale)
                store(scratch, terms, of_scale)
            for t in range(slots):
                weight, gradient = load(weights, at + t, width), load(scratch, t, width)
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
