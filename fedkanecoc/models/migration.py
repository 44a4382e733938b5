"""Bringing a stored model into today's format. It gives the answers that it always gave."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from fedkanecoc.features.columns import Columns
from fedkanecoc.schema import ColumnInput

_LOST_BLOCK = 128  # numbers; no trained tensor ends in so many exact zeros


def spec_of_format_1(spec: Mapping[str, Any]) -> dict[str, Any]:
    return {**spec, "full_depth": False}


def tensors_of_format_1(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A table's columns had no knots. Those of a new `Columns` change no value."""
    if "features.centre" not in tensors or "features.mix" in tensors:
        return dict(tensors)
    inputs = [ColumnInput(place, "value") for place in range(len(tensors["features.centre"]))]
    return dict(Columns(inputs).named_buffers("features")) | dict(tensors)


def check_format_1(tensors: Mapping[str, Tensor]) -> None:
    """It has no checksum, so this looks for what no training leaves."""
    for name, tensor in tensors.items():
        is_weight = name.startswith("bank.") and tensor.numel() >= _LOST_BLOCK
        if (
            not torch.isfinite(tensor).all()
            or (name == "features.spread" and not (tensor > 0).all())
            or (is_weight and not tensor.flatten()[-_LOST_BLOCK:].any())
        ):
            raise ValueError(f"its tensor {name} is damaged")
