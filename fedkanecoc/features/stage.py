"""A frozen stage before the bit bank, which puts what it measures on the spline grid."""

import hashlib

import numpy as np
import torch
from torch import Tensor, nn

_REACH = 3.5  # the standard deviations of a feature that the grid covers on each side


class FeatureStage(nn.Module):
    """Turns an example into `count` features, each in 8 bits like a pixel."""

    centre: Tensor
    spread: Tensor

    def __init__(self, count: int, dtype: torch.dtype) -> None:
        super().__init__()
        self.count = count
        self.register_buffer("centre", torch.zeros(count, dtype=dtype))
        self.register_buffer("spread", torch.ones(count, dtype=dtype))

    def passes(self, examples: Tensor) -> tuple[Tensor, ...]:
        raise NotImplementedError

    def measure(self, examples: Tensor) -> Tensor:
        """The features of a pass, before they are put on the grid."""
        raise NotImplementedError

    def least_spread(self) -> float:
        """So that rounding in something constant is not magnified."""
        raise NotImplementedError

    def standardise(self, mean: Tensor, variance: Tensor) -> None:
        """Place the grid, given the moments of `measure`."""
        self.centre.copy_(mean)
        self.spread.copy_(variance.clamp(0).sqrt())
        self.spread.clamp_(self.least_spread())

    def forward(self, examples: Tensor) -> Tensor:
        passes = (examples,) if torch.compiler.is_exporting() else self.passes(examples)
        return torch.cat([self.in_eight_bits(self.measure(batch)) for batch in passes])

    def in_eight_bits(self, features: Tensor) -> Tensor:
        return self.to_levels(features).clamp(0, 255).to(torch.uint8)

    def to_levels(self, features: Tensor) -> Tensor:
        """The grid runs from level 0 to 255, and these may lie beyond it."""
        return (features - self.centre) / (self.spread * _REACH) * 127.5 + 128

    def off_grid(self, places: np.ndarray, feature: int) -> np.ndarray:
        """The values of a feature at these places of the grid."""
        return (
            float(self.centre[feature])
            + places.astype(float) * float(self.spread[feature]) * _REACH
        )

    def fingerprint(self, with_grid: bool = True) -> bytes:
        """Of what it gives, or without the grid, of what it measures."""
        digest = hashlib.sha256(str(self.count).encode())
        for name, buffer in self.named_buffers():
            if with_grid or name not in ("centre", "spread"):
                digest.update(buffer.numpy(force=True).tobytes())
        return digest.digest()
