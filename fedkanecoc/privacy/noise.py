"""Gaussian noise from the operating system's random source, which no seed gives away."""

import os
from math import sqrt

import numpy as np
import torch
from torch import Tensor

_DRAWS = 4  # several to a sample, against attacks on floating point (Holohan and Braghin 2021)


def with_noise(tensor: Tensor, deviation: float) -> Tensor:
    bits = np.frombuffer(os.urandom(8 * _DRAWS * tensor.numel()), np.uint64) >> np.uint64(12)
    draws = torch.special.ndtri(torch.from_numpy((bits + 0.5) / 2**52))
    noise = draws.view(_DRAWS, *tensor.shape).sum(0) * (deviation / sqrt(_DRAWS))
    return (tensor + noise).float()
