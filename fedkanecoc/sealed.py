"""Tensors in a file that shows whether it is whole: its SHA-256, then safetensors."""

import hashlib
from pathlib import Path

from safetensors.torch import load, save
from torch import Tensor

from fedkanecoc.storage import write_whole
from fedkanecoc.tensors import Tensors, copied

_CHECKSUM_BYTES = 32


def write_sealed(path: Path, tensors: Tensors) -> None:
    content = save(copied(tensors))
    write_whole(path, hashlib.sha256(content).digest() + content)


def read_sealed(path: Path) -> dict[str, Tensor] | None:
    """None if the file is missing or damaged."""
    stored = path.read_bytes() if path.exists() else b""
    checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    if checksum != hashlib.sha256(content).digest():
        return None
    return copied(load(content))
