"""The filter bank: a frozen stage that all bits share."""

import hashlib
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from fedkanecoc.features.maps import count_maps, local_maps

_MAPS_PER_FILTER = 4  # unrolled in `kernels`
_REACH = 3.5  # the standard deviations of a feature that the spline grid covers on each side
_LEAST_SPREAD = 1e-4  # so that rounding in something constant is not magnified
_PIXELS_PER_PASS = 2**16  # keeps the maps in the processor's cache


class FilterBank(nn.Module):
    """Turns an image into `count` features, each in 8 bits like a pixel.

    A filter is a random mix of a few local maps, cut off at a random level. A feature is the
    root of its mean response in a zone of the image. A `symmetric` bank gives the same features
    for all flips and quarter turns. `draw` and then `standardise` fit it, from sums alone.
    """

    mix: Tensor  # filters x maps
    level: Tensor
    centre: Tensor
    spread: Tensor

    def __init__(self, image_shape: tuple[int, ...], count: int, symmetric: bool) -> None:
        super().__init__()
        self.image_shape, self.count, self.symmetric = image_shape, count, symmetric
        filters = -(-count // len(_zones(*image_shape[:2], symmetric)))
        maps = count_maps(image_shape[-1], symmetric)
        self.register_buffer("mix", torch.zeros(filters, maps))
        self.register_buffer("level", torch.zeros(filters))
        self.register_buffer("centre", torch.zeros(count))
        self.register_buffer("spread", torch.ones(count))

    def draw(self, mean: np.ndarray, covariance: np.ndarray, rng: np.random.Generator) -> None:
        """Filters whose levels lie within their responses, given the maps' moments."""
        chosen = rng.random(self.mix.shape).argsort(axis=1) < _MAPS_PER_FILTER
        floor = _LEAST_SPREAD**2
        mix = chosen * rng.standard_normal(chosen.shape) / np.sqrt(covariance.diagonal() + floor)
        mix /= np.sqrt(np.sum(mix @ covariance * mix, axis=1, keepdims=True) + 1e-2)
        self.mix.copy_(torch.from_numpy(mix))
        self.level.copy_(torch.from_numpy(mix @ mean + rng.standard_normal(len(mix))))

    def standardise(self, mean: Tensor, variance: Tensor) -> None:
        """Place the grid, given the moments of `measure`."""
        self.centre.copy_(mean)
        self.spread.copy_(variance.clamp(_LEAST_SPREAD**2).sqrt())

    def passes(self, images: Tensor) -> tuple[Tensor, ...]:
        return images.split(_PIXELS_PER_PASS // (self.image_shape[0] * self.image_shape[1]) + 1)

    def measure(self, images: Tensor) -> Tensor:
        """The features of a pass, before they are put on the grid."""
        maps = local_maps(images, self.symmetric)
        respond = self._compiled_responses if maps.is_cpu else self._responses
        zones = _zones(*self.image_shape[:2], self.symmetric)
        means = [respond(maps.index_select(2, zone.to(maps.device))) for zone in zones]
        return torch.stack(means, dim=2).flatten(1)[:, : self.count].sqrt()

    def forward(self, images: Tensor) -> Tensor:
        places = (
            (self.measure(batch) - self.centre) / (self.spread * _REACH)
            for batch in self.passes(images)
        )
        return torch.cat([(x.clamp(-1, 1) * 127.5 + 128).to(torch.uint8) for x in places])

    def fingerprint(self) -> bytes:
        numbers = torch.cat([buffer.flatten() for buffer in self.buffers()])
        return hashlib.sha256(numbers.cpu().numpy().tobytes()).digest()

    def _responses(self, maps: Tensor) -> Tensor:
        """Rows x filters: the mean over these pixels."""
        responses = (self.mix @ maps - self.level.unsqueeze(1)).relu()
        return responses.sum(2) / max(maps.shape[2], 1)

    def _compiled_responses(self, maps: Tensor) -> Tensor:
        from fedkanecoc.kernels.filters import mean_responses

        taps = self.mix.abs().topk(_MAPS_PER_FILTER).indices
        out = maps.new_empty(len(maps), len(self.mix))
        mean_responses(
            *(t.numpy() for t in (maps, taps, self.mix.gather(1, taps), self.level, out))
        )
        return out


@cache
def _zones(height: int, width: int, symmetric: bool) -> list[Tensor]:
    """The pixels of a central disc, and of the rest, whole or in quarters."""
    y, x = np.meshgrid(*(np.arange(1 - n, n, 2) / n for n in (height, width)), indexing="ij")
    disc = x * x + y * y < 0.25
    quarters = [~disc & a & b for a in (y < 0, y >= 0) for b in (x < 0, x >= 0)]
    zones = [disc, ~disc] if symmetric else [disc, *quarters]
    return [torch.from_numpy(np.flatnonzero(zone)) for zone in zones]
