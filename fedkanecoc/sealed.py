"""Tensors in a file that shows whether it is whole: its SHA-256, then safetensors."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from safetensors.torch import load, save
from torch import Tensor

from fedkanecoc.storage import write_whole

_SEAL = 32


def write_sealed(path: Path, tensors: Mapping[str, Tensor]) -> None:
    content = save(
        {name: t.detach().to("cpu", copy=True).contiguous() for name, t in tensors.items()}
    )
    write_whole(path, hashlib.sha256(content).digest() + content)


def read_sealed(path: Path) -> dict[str, Tensor] | None:
    """None if the file is missing or damaged."""
    stored = path.read_bytes() if path.exists() else b""
    if stored[:_SEAL] != hashlib.sha256(content := stored[_SEAL:]).digest():
        return None
    # Copies, which torch aligns: products round differently at other addresses.
    return {name: tensor.clone() for name, tensor in load(content).items()}
