"""Tensors by name, such as a model's weights or a checkpoint. A slash in a name nests them."""

from collections.abc import Mapping

import numpy as np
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


# Each operation of torch hands the interpreter lock to another thread, and getting it back takes
# far longer than a small operation does. On a CPU these two need none.


def on_device(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    tensor = values if isinstance(values, Tensor) else torch.from_numpy(values)
    return tensor if tensor.device == device else tensor.to(device)


def take_rows(tensor: Tensor, rows: np.ndarray) -> Tensor:
    if tensor.is_cpu:
        return torch.from_numpy(tensor.numpy()[rows])
    return tensor.index_select(0, on_device(rows, tensor.device))
