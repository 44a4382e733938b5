"""The compiled loops against torch's own layers."""

import pytest
import torch
from torch import nn

from fedkanecoc.models.pooled_convolution import PooledConvolution


def both_ways(channels, height, width):
    torch.manual_seed(0)
    ours = PooledConvolution(channels, 5, nn.Tanh())
    images = torch.randn(3, channels, height, width, requires_grad=True)
    images.data[0] = 1  # where pixels tie
    return [
        (network(images), [images, *ours.parameters()]) for network in (ours, nn.Sequential(*ours))
    ]


@pytest.mark.parametrize("shape", [(3, 28, 28), (3, 1, 1), (1, 5, 8), (24, 7, 7), (32, 2, 3)])
def test_its_gradients_are_torchs(shape):
    (ours, inputs), (theirs, _) = both_ways(*shape)
    weights = torch.randn(ours.shape)
    torch.testing.assert_close(ours, theirs)
    found, expected = (torch.autograd.grad(maps, inputs, weights) for maps in (ours, theirs))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_so_are_those_of_a_penalty_on_gradients():
    results = []
    for maps, (images, *parameters) in both_ways(3, 6, 6):
        [slopes] = torch.autograd.grad(maps.sum(), images, create_graph=True)
        results.append(torch.autograd.grad(slopes.square().sum(), parameters))
    torch.testing.assert_close(*results)
