"""`kernels.pooled_convolution` as an operation of autograd."""

from functools import cache
from math import ceil
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedkanecoc.kernels import pooled_convolution as kernels
from fedkanecoc.kernels.pooled_convolution import PIECE, TILE


class CompiledConvolution(torch.autograd.Function):
    """`_by_torch`, faster."""

    @staticmethod
    def forward(context: Any, images: Tensor, filters: Tensor) -> Tensor:
        padded = _Padded(*images.shape)
        padded.inner.copy_(images)
        tiles = functional.pad(filters.permute(2, 3, 1, 0), (0, -len(filters) % TILE))
        tiles = tiles.flatten(1, 2).unflatten(2, (-1, TILE)).movedim(2, 0).contiguous()

        rows, channels, height, width = images.shape
        shape = rows, ceil(height / 2), ceil(width / 2), len(tiles) * TILE
        maps, starts = torch.empty(shape), torch.empty(shape)
        kernels.forward(
            padded.by_row.numpy(),
            _candidates(channels, height, width),
            padded.line_size,
            *(tensor.numpy() for tensor in (tiles, maps, starts)),
            (0,) * TILE,
        )
        context.save_for_backward(images, filters)
        context.padded, context.starts = padded, starts.flatten(1, 2).numpy()
        return maps[..., : len(filters)].movedim(-1, 1)

    @staticmethod
    def backward(context: Any, gradients: Tensor) -> tuple[Tensor | None, ...]:
        (images, filters), padded = context.saved_tensors, context.padded
        if torch.is_grad_enabled():  # for a loss that has gradients in it
            return torch.func.vjp(_by_torch, images, filters)[1](gradients)

        by_pixel = gradients.movedim(1, -1).flatten(1, 2).contiguous().numpy()
        windows = kernels.Windows(context.starts, by_pixel, padded.image_size, padded.line_size)
        run = 3 * images.shape[1]
        pieces = torch.zeros(len(filters), 3, ceil(run / PIECE), PIECE)
        pieces_as_filters = pieces.flatten(2)[..., :run].unflatten(2, (3, -1)).movedim(-1, 1)
        kernels.add_filter_gradients(padded.flat.numpy(), windows, pieces.numpy())
        of_filters = pieces_as_filters.clone()
        if not context.needs_input_grad[0]:
            return None, of_filters

        of_images = _Padded(*images.shape)
        pieces.zero_()
        pieces_as_filters.copy_(filters)
        kernels.add_image_gradients(pieces.numpy(), windows, of_images.flat.numpy())
        return of_images.inner, of_filters


class _Padded:
    """Black images with a margin of one pixel, and room for the last piece's spare lanes."""

    def __init__(self, rows: int, channels: int, height: int, width: int) -> None:
        self.line_size = (width + 2) * channels
        self.image_size = (height + 2) * self.line_size
        self.flat = torch.zeros(rows * self.image_size + PIECE)
        self.by_row = self.flat[:-PIECE].view(rows, self.image_size)
        pixels = self.by_row.view(rows, height + 2, width + 2, channels)
        self.inner = pixels[:, 1:-1, 1:-1].movedim(-1, 1)


@cache
def _candidates(channels: int, height: int, width: int) -> np.ndarray:
    """Pooled pixels x 4: where their windows begin. At an odd edge, windows are repeated."""
    ys, xs = (
        np.arange(side + side % 2).clip(max=side - 1).reshape(-1, 2) for side in (height, width)
    )
    starts = (ys[:, None, :, None] * (width + 2) + xs[None, :, None, :]) * channels
    return starts.reshape(-1, 4)


def _by_torch(images: Tensor, filters: Tensor) -> Tensor:
    return functional.max_pool2d(functional.conv2d(images, filters, padding=1), 2, ceil_mode=True)
