"""Tensors by name, such as a model's weights or a checkpoint. A slash in a name nests them."""

from collections.abc import Mapping

import torch
from torch import Tensor

Tensors = Mapping[str, Tensor]


def nest(**parts: Tensors) -> dict[str, Tensor]:
    return {f"{key}/{name}": tensor for key, part in parts.items() for name, tensor in part.items()}


def part(tensors: Tensors, key: str) -> dict[str, Tensor]:
    """The inverse of `nest`, for one key."""
    prefix = f"{key}/"
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}


def copied(tensors: Tensors, device: torch.device | str = "cpu") -> dict[str, Tensor]:
    """Copies in memory of their own. Torch aligns that memory, which matters for tensors read from
    a file or a message: products round differently at other addresses."""
    return {
        name: tensor.detach().to(device, copy=True, memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
