"""The loops of the filter bank on a CPU.

The last axis of every array is a bundle of images, one in each lane. So the loops read as those for
a single image, and no image's numbers depend on the others.
"""

import numpy as np

from fedkanecoc.kernels.lanes import add_product, compiled, load, root, splat, store, where_greater

BUNDLE = 16
_WIDTH = (0,) * BUNDLE
_HALF, _TWO, _FOUR = np.float32(0.5), np.float32(2), np.float32(4)
PIXELS_PER_BLOCK = 32  # whose maps stay in the processor's nearest cache for all filters


@compiled
def multiply(weights: np.ndarray, spans: np.ndarray, x: np.ndarray, out: np.ndarray) -> None:
    """`out[a, i, b] = sum_j weights[i, j] x[a, j, b]`.

    Four rows of weights share each load, and `spans` has the range of j that they need. Where fewer
    are left, the last one is repeated.
    """
    before, length, after, _ = x.shape
    rows = len(weights)
    for a in range(before):
        for group in range(len(spans)):
            i0 = group * 4
            i1 = i0 + (i0 + 1 < rows)
            i2 = i1 + (i1 + 1 < rows)
            i3 = i2 + (i2 + 1 < rows)
            for b in range(after):
                sum0 = sum1 = sum2 = sum3 = splat(0, _WIDTH)
                for j in range(spans[group, 0], spans[group, 1]):
                    value = load(x, (a * length + np.intp(j)) * after + b, _WIDTH)
                    sum0 = add_product(sum0, value, weights[i0, j])
                    sum1 = add_product(sum1, value, weights[i1, j])
                    sum2 = add_product(sum2, value, weights[i2, j])
                    sum3 = add_product(sum3, value, weights[i3, j])
                store(out, (a * rows + i0) * after + b, sum0)
                store(out, (a * rows + i1) * after + b, sum1)
                store(out, (a * rows + i2) * after + b, sum2)
                store(out, (a * rows + i3) * after + b, sum3)


@compiled
def shape_maps(shade: np.ndarray, symmetric: bool, flat: np.float32, out: np.ndarray) -> None:
    """As `features.maps._shape`, from bundles x height x width to maps of that size."""
    bundles, height, width, _ = shade.shape
    size = bundles * height * width
    for line in range(bundles * height):
        row = line * width
        up = row - width if line % height > 0 else row
        down = row + width if line % height < height - 1 else row
        for column in range(width):
            place, before, after = (
                row + column,
                column - (column > 0),
                column + (column < width - 1),
            )
            left, right = load(shade, row + before, _WIDTH), load(shade, row + after, _WIDTH)
            above, below = load(shade, up + column, _WIDTH), load(shade, down + column, _WIDTH)
            twice = load(shade, place, _WIDTH) * _TWO
            x, xx = (right - left) * _HALF, left + right - twice
            y, yy = (below - above) * _HALF, above + below - twice
            if symmetric:
                x_above = load(shade, up + after, _WIDTH) - load(shade, up + before, _WIDTH)
                x_below = load(shade, down + after, _WIDTH) - load(shade, down + before, _WIDTH)
                xy, slope = (x_below - x_above) / _FOUR, x * x + y * y
                along = (y * y * xx + x * x * yy - x * y * xy * _TWO) / (slope + flat)
                store(out, place, root(slope))
                store(out, size + place, root((xx - yy) * (xx - yy) + xy * xy * _FOUR))
                store(out, 2 * size + place, along)
            else:
                store(out, place, x)
                store(out, size + place, y)
                store(out, 2 * size + place, xx)
                store(out, 3 * size + place, yy)


@compiled
def add_responses(
    maps: np.ndarray,
    zone: np.ndarray,
    taps: np.ndarray,
    mix: np.ndarray,
    level: np.ndarray,
    block: np.ndarray,
    out: np.ndarray,
) -> None:
    """`out[b, f] += sum_p max(0, sum_t mix[f, t] maps[taps[f, t], b, zone[p]] - level[f])`.

    `block` is room for maps x `PIXELS_PER_BLOCK`.
    """
    count, bundles, pixels, _ = maps.shape
    for b in range(bundles):
        for start in range(0, len(zone), PIXELS_PER_BLOCK):
            size = len(zone) - start if start + PIXELS_PER_BLOCK > len(zone) else PIXELS_PER_BLOCK
            for m in range(count):
                for p in range(size):
                    value = load(maps, (m * bundles + b) * pixels + zone[start + p], _WIDTH)
                    store(block, m * PIXELS_PER_BLOCK + p, value)

            for f in range(len(level)):
                total = zero = splat(0, _WIDTH)
                for p in range(size):
                    response = splat(-level[f], _WIDTH)
                    for t in range(4):
                        value = load(block, taps[f, t] * PIXELS_PER_BLOCK + p, _WIDTH)
                        response = add_product(response, value, mix[f, t])
                    total += where_greater(response, zero, response, zero)
                place = b * len(level) + f
                store(out, place, load(out, place, _WIDTH) + total)
