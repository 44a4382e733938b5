"""A 3 x 3 convolution under max pooling, which passes on one output in four.

The forward pass never stores the other three, and the backward pass visits only the windows that
won. Images are padded, flat and channels last, so each of a window's three lines is one run of
numbers. The backward pass takes a `PIECE` of all three runs at a time.
"""

from typing import NamedTuple

import numpy as np

from fedkanecoc.kernels.lanes import (
    add_product,
    compiled,
    lanes_in_registers,
    load,
    load_at,
    splat,
    store,
    store_at,
    where_greater,
)

TILE = 32 if lanes_in_registers(32) >= 4 else 16  # the filters that the forward pass takes at once
PIECE = 24  # three of them fill most registers of AVX2
_WIDTH = (0,) * PIECE


class Windows(NamedTuple):
    """The arrays are rows x pooled pixels x filters."""

    starts: np.ndarray  # where each winner begins in its image, as a float
    gradients: np.ndarray
    image_size: int
    line_size: int


@compiled
def forward(
    images: np.ndarray,
    candidates: np.ndarray,
    line: int,
    filters: np.ndarray,
    maps: np.ndarray,
    starts: np.ndarray,
    tile: tuple[int, ...],
) -> None:
    """`images` is rows x numbers, and `candidates` has the four starts of each pooled pixel.
    `filters` is tiles x 3 x run x lanes. It fills `maps` and `starts`, and adds no bias."""
    tiles, _, run, _ = filters.shape
    for r in range(len(images)):
        for t in range(tiles):
            for p in range(len(candidates)):
                a, b, c, d = candidates[p, 0], candidates[p, 1], candidates[p, 2], candidates[p, 3]
                of_a = of_b = of_c = of_d = splat(0, tile)
                for down in range(3):
                    for k in range(run):
                        weights, at = load(filters, (3 * t + down) * run + k, tile), down * line + k
                        of_a = add_product(of_a, weights, images[r, np.uintp(a + at)])
                        of_b = add_product(of_b, weights, images[r, np.uintp(b + at)])
                        of_c = add_product(of_c, weights, images[r, np.uintp(c + at)])
                        of_d = add_product(of_d, weights, images[r, np.uintp(d + at)])

                best, start = of_a, splat(a, tile)
                for value, place in ((of_b, b), (of_c, c), (of_d, d)):
                    start = where_greater(value, best, splat(place, tile), start)
                    best = where_greater(value, best, value, best)
                store(maps, (r * len(candidates) + p) * tiles + t, best)
                store(starts, (r * len(candidates) + p) * tiles + t, start)


@compiled
def add_filter_gradients(images: np.ndarray, windows: Windows, out: np.ndarray) -> None:
    """`out` is filters x 3 x pieces x `PIECE`."""
    starts, gradients, image, line = windows
    (rows, pixels, filters), pieces = gradients.shape, out.shape[2]
    for r in range(rows):
        for f in range(filters):
            for piece in range(pieces):
                first = 3 * f * pieces + piece
                top, middle = load(out, first, _WIDTH), load(out, first + pieces, _WIDTH)
                bottom = load(out, first + 2 * pieces, _WIDTH)
                for p in range(pixels):
                    at = r * image + piece * PIECE + np.intp(starts[r, p, f])
                    gradient = gradients[r, p, f]
                    top = add_product(top, load_at(images, at, _WIDTH), gradient)
                    middle = add_product(middle, load_at(images, at + line, _WIDTH), gradient)
                    bottom = add_product(bottom, load_at(images, at + 2 * line, _WIDTH), gradient)
                store(out, first, top)
                store(out, first + pieces, middle)
                store(out, first + 2 * pieces, bottom)


@compiled
def add_image_gradients(filters: np.ndarray, windows: Windows, out: np.ndarray) -> None:
    """`filters` is filters x 3 x pieces x `PIECE`."""
    starts, gradients, image, line = windows
    (rows, pixels, _), pieces = gradients.shape, filters.shape[2]
    for r in range(rows):
        for f in range(len(filters)):
            for piece in range(pieces):
                first = 3 * f * pieces + piece
                top, middle = load(filters, first, _WIDTH), load(filters, first + pieces, _WIDTH)
                runs = top, middle, load(filters, first + 2 * pieces, _WIDTH)
                for p in range(pixels):
                    at = r * image + piece * PIECE + np.intp(starts[r, p, f])
                    gradient = gradients[r, p, f]
                    for down in range(3):
                        total = load_at(out, at + down * line, _WIDTH)
                        store_at(out, at + down * line, add_product(total, runs[down], gradient))
