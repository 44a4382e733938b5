import torch
from hypothesis import given
from hypothesis import strategies as st

from fedkanecoc.models.classifier import Classifier
from fedkanecoc.models.refinement import refine
from tests.helpers import rng, small_model


@given(st.integers(1, 6), st.integers(1, 4), st.booleans(), st.integers(1, 3))
def test_refining_keeps_every_edge_function_wherever_its_input_can_be(grid, order, centred, times):
    model = small_model(grid=grid, order=order, centred=centred, hidden=(3,))
    for weight in model.weights().values():
        weight.copy_(torch.tensor(rng().normal(size=weight.shape)))
    spec, weights = model.spec, model.weights()
    for _ in range(times):
        spec, weights = refine(spec, weights)
    finer = Classifier.around(spec, weights)
    assert finer.bank.layers[0].weight.shape[-1] == grid * 2**times + order + 1
    for coarse, fine, reach in zip(model.bank.layers, finer.bank.layers, (1, 12), strict=True):
        x = torch.linspace(-reach, reach, 301)
        expected = coarse.weight @ coarse.terms(x).T
        torch.testing.assert_close(fine.weight @ fine.terms(x).T, expected, rtol=0, atol=1e-4)
