"""FastKAN and FasterKAN layers: bumps at fixed centres, over layer-normalised inputs.

Shapes are as in `edges`. `coefficients` is networks x outputs x centres x inputs.
"""

from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fedkanecoc.models.edges import on_grid


class RadialLayer(nn.Module):
    """`y_o = sum_ij coef_oji bump((u_i - c_j) / width)`, with `u = LayerNorm(x)`.

    Each network has its own gain and bias in that norm, so networks cannot share their bumps.
    """

    gaussian: ClassVar[bool]
    places: Tensor  # the centres, on the device

    def __init__(
        self, networks: int, inputs: int, outputs: int, centres: np.ndarray, width: float
    ) -> None:
        super().__init__()
        self.centres, self.width = centres / width, width
        self.register_buffer("places", torch.tensor(self.centres).float(), persistent=False)
        self.norm_gain = nn.Parameter(torch.empty(networks, inputs))
        self.norm_bias = nn.Parameter(torch.empty(networks, inputs))
        self.coefficients = nn.Parameter(torch.empty(networks, outputs, len(centres), inputs))

    def draw(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        shape = self.norm_gain.shape
        return {"norm_gain": np.ones(shape), "norm_bias": np.zeros(shape)}

    def forward(self, x: Tensor) -> Tensor:
        return self.edges(on_grid(x) if x.dtype == torch.uint8 else x)

    def edges(self, x: Tensor) -> Tensor:
        z = functional.layer_norm(x, x.shape[-1:])
        gain, bias = self.norm_gain / self.width, self.norm_bias / self.width
        compiled = z.ndim == 2 and z.is_cpu and z.dtype == torch.float32 and not z.requires_grad
        if compiled and not torch.compiler.is_exporting():
            from fedkanecoc.kernels.radial import SumOfBumps

            return SumOfBumps.apply(z, gain, bias, self.coefficients, self.centres, self.gaussian)
        u = torch.addcmul(bias.unsqueeze(1), gain.unsqueeze(1), z)
        return self._bumps(u).flatten(2) @ self.coefficients.flatten(2).mT

    def edge_arguments(self, x: Tensor) -> Tensor:
        return functional.layer_norm(x, x.shape[-1:])

    def edge_values(self, z: Tensor) -> Tensor:
        """As in `EdgeLayer`, of the bumps alone."""
        u = torch.addcmul(self.norm_bias[0], self.norm_gain[0], z) / self.width
        return torch.einsum("rci,oci->roi", self._bumps(u), self.coefficients[0])

    def _bumps(self, u: Tensor) -> Tensor:
        distances = u.unsqueeze(-2) - self.places.unsqueeze(1)
        return (-distances.square()).exp() if self.gaussian else 1 - distances.tanh().square()


class FastLayer(RadialLayer):
    """Gaussians on [-2, 2], as wide as their spacing, plus `sum_i base_oi SiLU(x_i) + bias_o`."""

    gaussian = True

    def __init__(self, networks: int, inputs: int, outputs: int, *, grid: int = 5) -> None:
        super().__init__(networks, inputs, outputs, np.linspace(-2, 2, grid), 4 / (grid - 1))
        self.base = nn.Parameter(torch.empty(networks, outputs, inputs))
        self.bias = nn.Parameter(torch.empty(networks, 1, outputs))

    def draw(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """The paper's start: coefficients are standard normal, cut at ±2."""
        coefficients = rng.standard_normal(self.coefficients.shape)
        while (beyond := np.abs(coefficients) > 2).any():
            coefficients[beyond] = rng.standard_normal(beyond.sum())
        bound = self.base.shape[-1] ** -0.5
        return super().draw(rng) | {
            "coefficients": coefficients,
            "base": rng.uniform(-bound, bound, self.base.shape),
            "bias": rng.uniform(-bound, bound, self.bias.shape),
        }

    def edges(self, x: Tensor) -> Tensor:
        return super().edges(x) + (self.base @ functional.silu(x).mT).mT + self.bias


class FasterLayer(RadialLayer):
    """`1 - tanh(u - c)^2` on [-1, 1], and nothing else."""

    gaussian = False

    def __init__(self, networks: int, inputs: int, outputs: int, *, grid: int = 5) -> None:
        super().__init__(networks, inputs, outputs, np.linspace(-1, 1, grid), 1)

    def draw(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Xavier-uniform."""
        _, outputs, centres, inputs = shape = self.coefficients.shape
        bound = (6 / (centres * inputs + outputs)) ** 0.5
        return super().draw(rng) | {"coefficients": rng.uniform(-bound, bound, shape)}
