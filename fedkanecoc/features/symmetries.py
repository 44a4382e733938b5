"""The eight flips and quarter turns of a square image."""

from functools import cache
from math import prod

import torch
from torch import Tensor

_RINGS_ACROSS = 14


@cache
def symmetries(shape: tuple[int, ...], device: torch.device) -> Tensor:
    """Each of the eight, as an order of the image's flat pixels."""
    pixels = torch.arange(prod(shape), device=device).view(shape)
    sides = (pixels, pixels.flip(0))
    return torch.stack([side.rot90(turn).flatten() for side in sides for turn in range(4)])


def rings(shape: tuple[int, ...], device: torch.device) -> Tensor:
    """A number for each flat pixel, shared within a channel by those about as far from the
    centre. No flip or turn changes it."""
    side, _, channels = shape
    offsets = torch.arange(side, device=device) - (side - 1) / 2
    ring = (offsets.unsqueeze(1).hypot(offsets) * _RINGS_ACROSS / side).long()
    groups = ring.unsqueeze(2) * channels + torch.arange(channels, device=device)
    return groups.flatten().unique(return_inverse=True)[1]
