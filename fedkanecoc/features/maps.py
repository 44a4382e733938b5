"""A few numbers that describe the neighbourhood of each pixel: shade, colour, slope, curvature.

Blurs are in pixels of a 28 x 28 image, and grow with larger ones.
"""

import torch
from torch import Tensor
from torch.nn import functional

from fedkanecoc.hardware import cached_tensors
from fedkanecoc.resizing import resizing_weights

_LUMA = (0.299, 0.587, 0.114)
SHADE_BLURS, SHAPE_BLURS = (0, 0.8, 2), (0, 1.5)
# JPEG keeps colour at half the resolution. Anything finer in such files is an artefact, which a
# model would learn and then miss in images straight from a camera.
COLOUR_BLURS = (2, 2.8)
_VOLUME_SHADE_BLURS, _VOLUME_SHAPE_BLURS = (0, 0.8, 2, 4), (0.8, 1.5, 3)
FLAT = 1e-4  # a squared slope below this has no direction to speak of


@cached_tensors
def count_maps(shape: tuple[int, ...], symmetric: bool) -> int:
    least = torch.zeros(1, *[1] * (len(shape) - 1), shape[-1], device="cpu")
    return local_maps(least, symmetric).shape[1]


def local_maps(images: Tensor, symmetric: bool, size: tuple[int, ...] = ()) -> Tensor:
    """From 8-bit rows x height x width x channels to rows x maps x pixels, at `size` if one is
    given. A volume has its depth first.

    `symmetric` maps flip and turn with the image, and are otherwise unchanged by that.
    """
    x = images.movedim(-1, 1) / 255
    x = resized(x, size) if size else x
    if x.ndim == 5:
        return _volume_maps(x, symmetric).flatten(2)
    shade, colours = shade_and_colours(x)
    maps = [_blurred(shade, blur) for blur in SHADE_BLURS]
    if colours.shape[1]:
        maps += [_blurred(colours, blur) for blur in COLOUR_BLURS]
    for blur in SHAPE_BLURS:
        maps += _shape(_blurred(shade, blur), symmetric)
    return torch.cat(maps, dim=1).flatten(2)


def shade_and_colours(x: Tensor) -> tuple[Tensor, Tensor]:
    """Of rows x channels x height x width. A colour is how far red or blue is from the shade."""
    channels = x.shape[1]
    luma = x.new_tensor(_LUMA if channels == 3 else [1 / channels] * channels)
    shade = (x * luma.view(-1, 1, 1)).sum(1, keepdim=True)
    return shade, x[:, ::2] - shade if channels > 1 else x[:, :0]


def resized(x: Tensor, size: tuple[int, ...]) -> Tensor:
    """Along its last axes, by linear interpolation that averages where it shrinks."""
    if tuple(x.shape[-len(size) :]) == size:
        return x
    for length in size:
        x = x.movedim(-len(size), -1)
        x = x @ resizing(x.shape[-1], length, x.device).T
    return x


def _volume_maps(x: Tensor, symmetric: bool) -> Tensor:
    """Shades; and derivatives, or the slope's size and three curvatures without a direction."""
    maps = [_blurred(x, blur) for blur in _VOLUME_SHADE_BLURS]
    for blur in _VOLUME_SHAPE_BLURS:
        smooth = _blurred(x, blur)
        slopes = [_derivative(smooth, axis) for axis in (2, 3, 4)]
        bends = {(a, b): _derivative(slopes[a], 2 + b) for a in range(3) for b in range(a, 3)}
        straight = [bends[axis, axis] for axis in range(3)]
        if not symmetric:
            maps += slopes + straight
            continue
        squared = torch.stack(slopes).square().sum(0)
        mean_bend, size, across = torch.stack(straight).sum(0), x * 0, x * 0
        for (a, b), bend in bends.items():
            times = 1 if a == b else 2
            size, across = size + times * bend * bend, across + times * slopes[a] * slopes[b] * bend
        maps += [squared.sqrt(), mean_bend, size.sqrt(), mean_bend - across / (squared + FLAT)]
    return torch.cat(maps, dim=1)


def _derivative(x: Tensor, axis: int) -> Tensor:
    length = x.shape[axis]
    padded = torch.cat([x.narrow(axis, 0, 1), x, x.narrow(axis, length - 1, 1)], axis)
    return (padded.narrow(axis, 2, length) - padded.narrow(axis, 0, length)) / 2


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
    along = (y * y * xx + x * x * yy - 2 * x * y * xy) / (slope + FLAT)
    return [slope.sqrt(), ((xx - yy).square() + 4 * xy * xy).sqrt(), along]


def _blurred(x: Tensor, blur: float) -> Tensor:
    if not blur:
        return x
    if x.ndim == 5:
        x = (x.movedim(2, -1) @ gaussian(x.shape[2], blur, x.device).T).movedim(-1, 2)
    down, across = (gaussian(side, blur, x.device) for side in x.shape[-2:])
    return down @ x @ across.T


@cached_tensors
def gaussian(side: int, blur: float, device: torch.device) -> Tensor:
    places = torch.arange(side, device=device) / (blur * max(1, side / 28))
    distances = (places.unsqueeze(1) - places).abs()
    weights = (-distances.square() / 2).exp() * (distances < 5)  # the rest would be denormals
    return weights / weights.sum(1, keepdim=True)


@cached_tensors
def resizing(length: int, new_length: int, device: torch.device) -> Tensor:
    return torch.tensor(resizing_weights(length, new_length), device=device)
