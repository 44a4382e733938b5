"""The eight flips and quarter turns of a square image."""

from functools import cache
from math import prod

import torch
from torch import Tensor


@cache
def symmetries(image_shape: tuple[int, ...], device: torch.device) -> Tensor:
    """Each of the eight, as an order of the image's flat pixels."""
    pixels = torch.arange(prod(image_shape), device=device).view(image_shape)
    sides = (pixels, pixels.flip(0))
    return torch.stack([side.rot90(turn).flatten() for side in sides for turn in range(4)])


def orbits(image_shape: tuple[int, ...], device: torch.device) -> Tensor:
    """A number for each flat pixel, shared by those that a flip or turn can swap."""
    return symmetries(image_shape, device).amin(0).unique(return_inverse=True)[1]
