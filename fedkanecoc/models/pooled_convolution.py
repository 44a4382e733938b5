"""A convolution with max pooling, which on a CPU trains by compiled loops."""

from math import prod

import torch
from torch import Tensor, nn

_MOST_NUMBERS = 2**22  # of an image, so that the loops can hold a place in it as a float32


class PooledConvolution(nn.Sequential):
    """A 3 x 3 convolution, pooling that halves each side, and then the `later` layers."""

    def __init__(self, inputs: int, outputs: int, *later: nn.Module) -> None:
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1)
        super().__init__(convolution, nn.MaxPool2d(2, ceil_mode=True), *later)

    def forward(self, images: Tensor) -> Tensor:
        if not (self.training and _suits_the_loops(images)):
            return super().forward(images)  # type: ignore[no-untyped-call]
        from fedkanecoc.models.compiled_convolution import CompiledConvolution

        convolution, _, *later = self
        filters, bias = convolution.parameters()
        maps = CompiledConvolution.apply(images, filters) + bias.view(-1, 1, 1)
        for layer in later:
            maps = layer(maps)
        return maps


def _suits_the_loops(images: Tensor) -> bool:
    is_transformed = torch.func.debug_unwrap(images) is not images  # as under `vmap`
    is_plain = images.is_cpu and images.dtype == torch.float32 and not is_transformed
    return is_plain and prod(images.shape[1:]) <= _MOST_NUMBERS
