"""Gaussian noise on a grid, from the operating system's random source, which no seed gives away.

Masks need whole numbers, so a client rounds its noisy sums to the grid. That costs no privacy. A
Gaussian that spans many steps has a rounding error that is uniform whatever its mean (Widrow's
quantisation theorem). So the total of n rounded replies is distributed as the exact total with all
their noise, plus n - 1 uniform errors, rounded: a function of the Gaussian mechanism's output. The
two differ by terms in exp(-pi^2 steps^2 / 2), which at `_LEAST_STEPS` is below 10^-500.
"""

import os
from math import sqrt

import numpy as np
import torch
from torch import Tensor

GRID = 2.0**-20

_LEAST_STEPS = 16  # of the grid, in a standard deviation
_DRAWS = 4  # several to a sample, so that the tails reach further than one draw's 52 bits allow


def with_noise(tensor: Tensor, deviation: float) -> Tensor:
    """In float64."""
    bits = np.frombuffer(os.urandom(8 * _DRAWS * tensor.numel()), np.uint64) >> np.uint64(12)
    draws = torch.special.ndtri(torch.from_numpy((bits + 0.5) / 2**52))
    noise = draws.view(_DRAWS, *tensor.shape).sum(0) / sqrt(_DRAWS)
    return (tensor.double() / GRID + noise * max(deviation / GRID, _LEAST_STEPS)).round() * GRID
