"""The filter bank: a frozen stage that all bits share."""

from math import prod

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedkanecoc.features.maps import count_maps, local_maps
from fedkanecoc.features.stage import FeatureStage
from fedkanecoc.hardware import cached_tensors

_MAPS_PER_FILTER = 4  # unrolled in `kernels`
_BUNDLE = 16  # the images that `kernels` takes at once
_LEAST_SPREAD = 1e-4
_LEAST_RESPONSE_VARIANCE = 1e-2  # so that a mix of constant maps is not magnified
_PIXELS_PER_PASS = 2**17  # keeps the maps in the processor's cache


class FilterBank(FeatureStage):
    """A filter is a random mix of a few local maps, cut off at a random level. A feature is the
    root of its mean response in a zone of the image. A `symmetric` bank gives the same features
    for all flips and quarter turns. `draw` and then `standardise` fit it, from sums alone.
    Images are shrunk to `largest_side` first, if that is not 0.
    """

    mix: Tensor  # filters x maps
    level: Tensor

    def __init__(
        self, shape: tuple[int, ...], count: int, symmetric: bool, largest_side: int = 0
    ) -> None:
        super().__init__(count, torch.float32)
        self.size = tuple(min(side, largest_side or side) for side in shape[:-1])
        self.symmetric = symmetric
        filters = -(-count // len(_zones(self.size, symmetric)))
        maps = count_maps(shape, symmetric)
        self.register_buffer("mix", torch.zeros(filters, maps))
        self.register_buffer("level", torch.zeros(filters))

    def draw(self, mean: np.ndarray, covariance: np.ndarray, rng: np.random.Generator) -> None:
        """Filters whose levels lie within their responses, given the maps' moments."""
        chosen = rng.random(self.mix.shape).argsort(axis=1) < _MAPS_PER_FILTER
        floor = _LEAST_SPREAD**2
        mix = chosen * rng.standard_normal(chosen.shape) / np.sqrt(covariance.diagonal() + floor)
        mix /= np.sqrt(
            np.sum(mix @ covariance * mix, axis=1, keepdims=True) + _LEAST_RESPONSE_VARIANCE
        )
        self.mix.copy_(torch.from_numpy(mix))
        self.level.copy_(torch.from_numpy(mix @ mean + rng.standard_normal(len(mix))))

    def least_spread(self) -> float:
        return _LEAST_SPREAD

    def passes(self, images: Tensor) -> tuple[Tensor, ...]:
        bundles = max(1, _PIXELS_PER_PASS // (_BUNDLE * prod(self.size)))
        return images.split(bundles * _BUNDLE)

    def maps(self, images: Tensor) -> Tensor:
        return local_maps(images, self.symmetric, self.size)

    def map_products(self, images: Tensor) -> Tensor:
        """Of a 1 and a pixel's maps, summed over all pixels in float64."""
        if images.is_cpu:
            maps = self._bundled_maps(images).flatten(1).double()
        else:
            maps = self.maps(images).transpose(0, 1).flatten(1).double()
        products = functional.pad(maps @ maps.T, (1, 0, 1, 0), value=len(images) * prod(self.size))
        products[0, 1:] = products[1:, 0] = maps.sum(1)
        return products

    def measure(self, images: Tensor) -> Tensor:
        compiled = images.is_cpu and not torch.compiler.is_exporting()
        zones = _zones(self.size, self.symmetric)
        sums = (self._compiled_responses if compiled else self._responses)(images, zones)
        means = sums / sums.new_tensor([max(len(zone), 1) for zone in zones])
        return means.flatten(1)[:, : self.count].sqrt()

    def _responses(self, images: Tensor, zones: list[Tensor]) -> Tensor:
        """Rows x filters x zones, each summed over its pixels."""
        maps, level = self.maps(images), self.level.unsqueeze(1)
        by_zone = (maps.index_select(2, zone.to(maps.device)) for zone in zones)
        return torch.stack([(self.mix @ part - level).relu().sum(2) for part in by_zone], dim=2)

    def _compiled_responses(self, images: Tensor, zones: list[Tensor]) -> Tensor:
        from fedkanecoc.features.bundles import summed_responses

        maps, taps = self._bundled_maps(images), self.mix.abs().topk(_MAPS_PER_FILTER).indices
        sums = summed_responses(maps, zones, taps, self.mix.gather(1, taps), self.level)
        return sums[: len(images)]

    def _bundled_maps(self, images: Tensor) -> Tensor:
        from fedkanecoc.features.bundles import bundled_maps

        return bundled_maps(images, self.symmetric, self.size)


@cached_tensors
def _zones(size: tuple[int, ...], symmetric: bool) -> list[Tensor]:
    """The pixels of a central disc or ball, and of the rest: whole, or an image's in quarters."""
    places = np.meshgrid(*(np.arange(1 - n, n, 2) / n for n in size), indexing="ij")
    centre = np.square(places).sum(axis=0) < 0.25
    zones = [centre, ~centre]
    if len(size) == 2 and not symmetric:
        y, x = places
        zones[1:] = [~centre & a & b for a in (y < 0, y >= 0) for b in (x < 0, x >= 0)]
    return [torch.from_numpy(np.flatnonzero(zone)) for zone in zones]
