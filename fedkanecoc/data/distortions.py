"""Images as another lab might have taken them: in other colours, blurred, zoomed and moved."""

import hashlib
import zlib

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedkanecoc.data.on_disk import Examples, mapped
from fedkanecoc.seeds import generator

# At a strength of 1, the most that each may change.
_LOG_ZOOM, _MOVE, _MIXING, _TINT = 0.3, 0.1, 0.15, 0.075
_BLUR_SHARE = 1 / 28  # of an image's side, which a full blur reaches in each direction


def shifted(images: Examples, clients: np.ndarray, strength: float, seed: int) -> Examples:
    """Each in the way of its client."""
    size, owners = _count_draws(images), iter(clients.tolist())
    ways = {
        client: generator(seed, "feature shift", client=client).uniform(-1, 1, size)
        for client in np.unique(clients).tolist()
    }

    def shift(piece: np.ndarray) -> np.ndarray:
        draws = np.array([ways[next(owners)] for _ in piece])
        return _distorted(torch.tensor(piece), draws, strength).numpy()

    return mapped(shift, images)


def jittered(images: Tensor, copy: int) -> Tensor:
    """Each in a way of its own, which follows from its pixels alone. So it does not matter who
    holds an image."""
    if not len(images):
        return images
    checksums = (zlib.crc32(image.tobytes()) for image in images.numpy(force=True))
    size = _count_draws(images)
    digests = b"".join(hashlib.shake_128(b"%d %d" % (c, copy)).digest(size) for c in checksums)
    draws = np.frombuffer(digests, np.uint8).reshape(len(images), size) / 127.5 - 1
    return _distorted(images, draws, strength=1)


def _count_draws(images: np.ndarray | Tensor) -> int:
    channels = images.shape[-1]
    return 4 + channels + channels**2


def _distorted(images: Tensor, draws: np.ndarray, strength: float) -> Tensor:
    """`draws` has a row of numbers on [-1, 1] for each image."""
    x, channels = images.permute(0, 3, 1, 2) / 255, images.shape[-1]
    numbers = x.new_tensor(draws * strength)
    zoom, move, blur, tint, mixing = numbers.split([1, 2, 1, channels, channels**2], dim=1)

    scaling = (_LOG_ZOOM * zoom).exp().unsqueeze(2) * torch.eye(2, device=x.device)
    view = torch.cat([scaling, _MOVE * move.unsqueeze(2)], dim=2)
    grid = functional.affine_grid(view, list(x.shape), align_corners=False)
    x = functional.grid_sample(x, grid, padding_mode="reflection", align_corners=False)

    down, across = (_box(side, x.device) for side in x.shape[2:])
    x = x.lerp(down @ x @ across.T, ((blur + strength) / 2).clamp(max=1)[..., None, None])

    mean, mixing = x.mean((2, 3), keepdim=True), mixing.unflatten(1, (channels, channels))
    x = x + _MIXING * torch.einsum("rab,rbhw->rahw", mixing, x - mean)
    x = x + _TINT * tint[..., None, None]
    return (x.clamp(0, 1) * 255).round().to(torch.uint8).permute(0, 2, 3, 1).contiguous()


def _box(side: int, device: torch.device) -> Tensor:
    """A moving average, as a matrix."""
    places = torch.arange(side, device=device)
    weights = (side * _BLUR_SHARE + 1 - (places.unsqueeze(1) - places).abs()).clamp(0, 1)
    return weights / weights.sum(1, keepdim=True)
