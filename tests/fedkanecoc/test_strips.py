import numpy as np
import pytest
import torch

from fedkanecoc import strips
from tests.helpers import rng


def gram_of(rows):
    matrix = {row: torch.zeros(*s).double() for row, s in strips.shapes(rows.shape[1]).items()}
    strips.add_gram(matrix, torch.tensor(rows))
    return matrix


@pytest.mark.parametrize("width", [1, 256, 257, 600])
def test_a_packed_matrix_multiplies_and_divides_as_numpys(width):
    rows, vectors = rng().normal(size=(2 * width, width)), rng(1).normal(size=(3, width))
    whole = rows.T @ rows
    packed = {row: (strips.pack(strip), len(strip)) for row, strip in gram_of(rows).items()}
    sent = torch.cat([numbers for numbers, _ in packed.values()])
    np.testing.assert_allclose(np.sort(sent), np.sort(whole[np.triu_indices(width)]), atol=1e-9)

    matrix = {row: strips.unpack(*pair, torch.float64) for row, pair in packed.items()}
    product = strips.multiply(matrix, torch.tensor(vectors[0]))
    np.testing.assert_allclose(product, whole @ vectors[0], atol=1e-9)
    assert strips.factor(matrix)
    np.testing.assert_allclose(strips.diagonal(matrix), np.linalg.cholesky(whole).diagonal())
    quotient = strips.solve(matrix, torch.tensor(vectors))
    np.testing.assert_allclose(quotient, np.linalg.solve(whole, vectors.T).T, atol=1e-9)


def test_a_matrix_that_is_negative_only_at_its_end_has_no_factor():
    matrix = gram_of(rng().normal(size=(600, 300)))
    matrix[256][-1, -1] = 1
    assert not strips.factor(matrix)
