"""A large symmetric matrix, or its Cholesky factor, as strips of rows from the diagonal on.

That is about half of the numbers and of the work, in pieces that multiply at full speed.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from fedkanecoc.hardware import cached_tensors

HEIGHT = 256

# Each under the number of its first row. A strip begins with a square, which lies on the diagonal.
Strips = dict[int, Tensor]


def shapes(width: int) -> dict[int, tuple[int, int]]:
    return {row: (min(HEIGHT, width - row), width - row) for row in range(0, width, HEIGHT)}


def pack(strip: Tensor) -> Tensor:
    """Flat, and without what lies below the diagonal: the square's triangle, and then the rest."""
    height, width = strip.shape
    packed = strip.new_empty(count_packed(height, width))
    triangle, rest = _parts(packed, height)
    triangle.copy_(strip[:, :height].flatten()[_upper_places(height).to(strip.device)])
    rest.copy_(strip[:, height:])
    return packed


def count_packed(height: int, width: int) -> int:
    return height * width - height * (height - 1) // 2


def unpack(packed: Tensor, height: int, dtype: torch.dtype) -> Tensor:
    triangle, rest = _parts(packed, height)
    strip = packed.new_empty(height, height + rest.shape[1], dtype=dtype)
    strip[:, :height] = triangle[_places_in_triangle(height).to(packed.device)]
    strip[:, height:] = rest
    return strip


def packed_diagonal(packed: Tensor, height: int) -> Tensor:
    return packed[_places_in_triangle(height).diagonal().to(packed.device)]


def diagonal(matrix: Strips) -> Tensor:
    return torch.cat([strip.diagonal() for strip in matrix.values()])


def add_gram(matrix: Strips, rows: Tensor, sign: int = 1) -> None:
    """Add `rows' rows`, in place."""
    for first, strip in matrix.items():
        strip.addmm_(rows[:, first : first + HEIGHT].T, rows[:, first:], alpha=sign)


def multiply(matrix: Strips, vector: Tensor) -> Tensor:
    product = torch.zeros_like(vector)
    for own, later, square, rest in _blocks(matrix):
        product[own] += square @ vector[own] + rest @ vector[later]
        product[later] += vector[own] @ rest
    return product


def factor(matrix: Strips) -> bool:
    """Turn it into the upper triangular U of `matrix = U'U`, by Cholesky's method. False if it is
    not positive definite."""
    for own, later, square, rest in _blocks(matrix):
        upper, failure = torch.linalg.cholesky_ex(square, upper=True)
        if failure:
            return False
        square.copy_(upper)
        # Transposed, as LAPACK holds a matrix, which makes it three times as fast.
        rest.T.copy_(torch.linalg.solve_triangular(upper, rest.T, upper=True, left=False))
        below = {row - later.start: strip for row, strip in matrix.items() if row > own.start}
        add_gram(below, rest, sign=-1)
    return True


def solve(upper: Strips, vectors: Tensor) -> Tensor:
    """Each row of `vectors` divided by the matrix that has this `factor`."""
    blocks = list(_blocks(upper))
    x = vectors.to(upper[0].dtype, copy=True)
    for own, later, square, rest in blocks:
        x[:, own] = torch.linalg.solve_triangular(square, x[:, own], upper=True, left=False)
        x[:, later] -= x[:, own] @ rest
    for own, later, square, rest in reversed(blocks):
        x[:, own] -= x[:, later] @ rest.T
        x[:, own] = torch.linalg.solve_triangular(square.T, x[:, own], upper=False, left=False)
    return x.to(vectors.dtype)


def _blocks(matrix: Strips) -> Iterator[tuple[slice, slice, Tensor, Tensor]]:
    """Of each strip: its own columns and the later ones, and its numbers in those."""
    for first, strip in matrix.items():
        height = len(strip)
        own, later = slice(first, first + height), slice(first + height, None)
        yield own, later, strip[:, :height], strip[:, height:]


def _parts(packed: Tensor, height: int) -> tuple[Tensor, Tensor]:
    in_triangle = count_packed(height, height)
    rest = packed[in_triangle:]
    return packed[:in_triangle], rest.view(height, len(rest) // height)


@cached_tensors
def _upper_places(side: int) -> Tensor:
    """Of the triangle's numbers, in the flattened square."""
    rows, columns = torch.triu_indices(side, side)
    return rows * side + columns


@cached_tensors
def _places_in_triangle(side: int) -> Tensor:
    """Of each number of the symmetric square."""
    rows, columns = torch.triu_indices(side, side)
    places = rows.new_empty(side, side)
    places[rows, columns] = places[columns, rows] = torch.arange(len(rows))
    return places
