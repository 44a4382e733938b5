"""The filter bank's fast path on a CPU. `maps.py` and `filters.py` define what it must compute.

Images go through it in bundles, which are the last axis of every tensor here. Black images, whose
maps are all 0, fill the last bundle.
"""

from functools import cache
from math import prod

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedkanecoc.features import maps as definition
from fedkanecoc.kernels import filters as kernels
from fedkanecoc.kernels.filters import BUNDLE, PIXELS_PER_BLOCK

_CPU = torch.device("cpu")


def bundled_maps(images: Tensor, symmetric: bool, size: tuple[int, ...]) -> Tensor:
    """As `local_maps`, but maps x bundles x pixels x bundle."""
    if images.ndim == 5:
        each = [definition.local_maps(volume, symmetric, size) for volume in images.split(1)]
        return _bundled(torch.cat(each).mT)

    x = _bundled(images)  # channels x bundles x height x width x bundle
    for axis, length in enumerate(size, start=2):
        if x.shape[axis] != length:
            x = _multiplied(definition.resizing(x.shape[axis], length, _CPU), x, axis)
    planes = _multiplied(_shade_and_colours(len(x)), x, 0)
    shade, colours = planes[:1], planes[1:]

    maps = x.new_empty(definition.count_maps(images.shape[1:], symmetric), *x.shape[1:])
    counts = [1] * len(definition.SHADE_BLURS) + [len(colours)] * len(definition.COLOUR_BLURS)
    counts += [3 if symmetric else 4] * len(definition.SHAPE_BLURS)
    places = iter(maps.split(counts))
    for blur in definition.SHADE_BLURS:
        _blurred(shade, blur, next(places))
    for blur in definition.COLOUR_BLURS:
        _blurred(colours, blur, next(places))
    for blur in definition.SHAPE_BLURS:
        smooth = _blurred(shade, blur, torch.empty_like(shade))[0].numpy()
        kernels.shape_maps(smooth, symmetric, np.float32(definition.FLAT), next(places).numpy())
    return maps.flatten(2, 3)


def summed_responses(
    maps: Tensor, zones: list[Tensor], taps: Tensor, mix: Tensor, level: Tensor
) -> Tensor:
    """Rows x filters x zones, with the black rows. A filter mixes the maps that its `taps` name."""
    sums = maps.new_zeros(len(zones), maps.shape[1], len(level), BUNDLE)
    block = maps.new_empty(len(maps) * PIXELS_PER_BLOCK, BUNDLE)
    for zone, out in zip(zones, sums, strict=True):
        kernels.add_responses(*(t.numpy() for t in (maps, zone, taps, mix, level, block, out)))
    return sums.permute(1, 3, 2, 0).flatten(0, 1)


def _bundled(x: Tensor) -> Tensor:
    """From rows x ... x channels to channels x bundles x ... x bundle, in float32."""
    if len(x) % BUNDLE:
        x = functional.pad(x, (0, 0) * (x.ndim - 1) + (0, -len(x) % BUNDLE))
    x = x.unflatten(0, (-1, BUNDLE)).movedim(-1, 0).movedim(2, -1)
    return torch.empty(x.shape, dtype=torch.float32, device=_CPU).copy_(x)


@cache
def _shade_and_colours(channels: int) -> Tensor:
    """Their weights on 8-bit channels."""
    pure_pixels = torch.eye(channels, device=_CPU)[..., None, None] / 255
    return torch.cat(definition.shade_and_colours(pure_pixels), dim=1).flatten(1).T.contiguous()


def _blurred(x: Tensor, blur: float, out: Tensor) -> Tensor:
    if not blur:
        return out.copy_(x)
    down, across = (definition.gaussian(side, blur, _CPU) for side in x.shape[2:4])
    return _multiplied(across, _multiplied(down, x, 2), 3, out)


def _multiplied(weights: Tensor, x: Tensor, axis: int, out: Tensor | None = None) -> Tensor:
    """By the matrix `weights`, along one axis."""
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    out = x.new_empty(*before, len(weights), *after) if out is None else out
    lines = x.numpy().reshape(prod(before), x.shape[axis], prod(after[:-1]), BUNDLE)
    kernels.multiply(weights.numpy(), _spans(weights), lines, out.numpy().reshape(-1))
    return out


@cache
def _spans(weights: Tensor) -> np.ndarray:
    """For each four rows of a cached matrix, the range of columns outside which they are 0."""
    used = (rows.any(dim=0).nonzero() for rows in weights.split(4))
    # Unsigned, which spares the loop a test for negative indices.
    return np.array([(int(columns[0]), int(columns[-1]) + 1) for columns in used], np.uint32)
