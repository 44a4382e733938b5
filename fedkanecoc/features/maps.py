"""A few numbers that describe the neighbourhood of each pixel: shade, colour, slope, curvature.

Blurs are in pixels of a 28 x 28 image, and grow with larger ones.
"""

import torch
from torch import Tensor
from torch.nn import functional

from fedkanecoc.hardware import cached_tensors

_LUMA = (0.299, 0.587, 0.114)
_SHADE_BLURS, _SHAPE_BLURS = (0, 0.8, 2), (0, 1.5)
# JPEG keeps colour at half the resolution. Anything finer in such files is an artefact, which a
# model would learn and then miss in images straight from a camera.
_COLOUR_BLURS = (2, 2.8)
_FLAT = 1e-4  # a squared slope below this has no direction to speak of


@cached_tensors
def count_maps(channels: int, symmetric: bool) -> int:
    return local_maps(torch.zeros(1, 1, 1, channels, device="cpu"), symmetric).shape[1]


def local_maps(images: Tensor, symmetric: bool) -> Tensor:
    """From 8-bit rows x height x width x channels to rows x maps x pixels.

    `symmetric` maps flip and turn with the image, and are otherwise unchanged by that.
    """
    x = images.permute(0, 3, 1, 2) / 255
    channels = x.shape[1]
    luma = x.new_tensor(_LUMA if channels == 3 else [1 / channels] * channels)
    shade = (x * luma.view(-1, 1, 1)).sum(1, keepdim=True)
    maps = [_blurred(shade, blur) for blur in _SHADE_BLURS]
    if channels > 1:
        maps += [_blurred(x[:, ::2] - shade, blur) for blur in _COLOUR_BLURS]
    for blur in _SHAPE_BLURS:
        maps += _shape(_blurred(shade, blur), symmetric)
    return torch.cat(maps, dim=1).flatten(2)


def _shape(shade: Tensor, symmetric: bool) -> list[Tensor]:
    """First and second derivatives; or the slope's size, the elongation, and the curvature
    along the edge, which have no direction."""
    padded = functional.pad(shade, (1, 1, 1, 1), "replicate")
    left, right = padded[..., :-2], padded[..., 2:]
    across = (right - left) / 2
    above, below = padded[..., :-2, 1:-1], padded[..., 2:, 1:-1]
    x, xx = across[..., 1:-1, :], (left + right)[..., 1:-1, :] - 2 * shade
    y, yy = (below - above) / 2, above + below - 2 * shade
    if not symmetric:
        return [x, y, xx, yy]
    xy = (across[..., 2:, :] - across[..., :-2, :]) / 2
    slope = x * x + y * y
    along = (y * y * xx + x * x * yy - 2 * x * y * xy) / (slope + _FLAT)
    return [slope.sqrt(), ((xx - yy).square() + 4 * xy * xy).sqrt(), along]


def _blurred(x: Tensor, blur: float) -> Tensor:
    if not blur:
        return x
    down, across = (_gaussian(side, blur, x.device) for side in x.shape[-2:])
    return down @ x @ across.T


@cached_tensors
def _gaussian(side: int, blur: float, device: torch.device) -> Tensor:
    places = torch.arange(side, device=device) / (blur * max(1, side / 28))
    distances = (places.unsqueeze(1) - places).abs()
    weights = (-distances.square() / 2).exp() * (distances < 5)  # the rest would be denormals
    return weights / weights.sum(1, keepdim=True)
