"""The paper's way of training, written plainly: the benchmarks' baseline and the tests' oracle.

A separate network per bit, the Cox-de Boor recursion, torch's Adam, and a DataLoader over the
`medmnist` class. It shares no code with the product.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader

Batches = Iterable[tuple[Tensor, Tensor]]


def cox_de_boor(x: Tensor, knots: Tensor, order: int) -> Tensor:
    x = x.unsqueeze(-1)
    bases = ((knots[:-1] <= x) & (x < knots[1:])).to(x.dtype)
    for degree in range(1, order + 1):
        rising = (x - knots[: -degree - 1]) / (knots[degree:-1] - knots[: -degree - 1])
        falling = (knots[degree + 1 :] - x) / (knots[degree + 1 :] - knots[1:-degree])
        bases = rising * bases[..., :-1] + falling * bases[..., 1:]
    return bases


class SplineLayer(nn.Module):
    knots: Tensor

    def __init__(
        self, inputs: int, outputs: int, grid: int, order: int, scale: bool = True
    ) -> None:
        super().__init__()
        self.order = order
        self.register_buffer("knots", torch.arange(-order, grid + order + 1) * 2 / grid - 1)
        bound = inputs**-0.5
        self.base = nn.Parameter(torch.empty(outputs, inputs).uniform_(-bound, bound))
        factors = torch.empty(outputs, inputs).uniform_(-bound, bound)
        self.scale = nn.Parameter(factors) if scale else None
        noise = torch.empty(outputs, inputs, grid + 1).uniform_(-0.05, 0.05) / grid
        at_knots = cox_de_boor(self.knots[order:-order], self.knots, order)
        self.coefficients = nn.Parameter(noise @ at_knots.pinverse().T)

    def forward(self, x: Tensor) -> Tensor:
        bases = cox_de_boor(x, self.knots, self.order).flatten(1)
        splines = self.coefficients
        if self.scale is not None:
            splines = splines * self.scale.unsqueeze(-1)
        return functional.linear(functional.silu(x), self.base) + functional.linear(
            bases, splines.flatten(1)
        )


class RadialLayer(nn.Module):
    """FastKAN's layer, or with `faster` FasterKAN's."""

    centres: Tensor

    def __init__(self, inputs: int, outputs: int, grid: int, faster: bool) -> None:
        super().__init__()
        self.norm, self.bumps = nn.LayerNorm(inputs), nn.Linear(inputs * grid, outputs, bias=False)
        self.base = None if faster else nn.Linear(inputs, outputs)
        self.register_buffer("centres", torch.linspace(-1, 1, grid) * (1 if faster else 2))
        self.width = 4 / (grid - 1)

    def forward(self, x: Tensor) -> Tensor:
        distances = self.norm(x).unsqueeze(-1) - self.centres
        if self.base is None:
            return self.bumps((1 - distances.tanh() ** 2).flatten(1))
        bumps = torch.exp(-((distances / self.width) ** 2))
        return self.bumps(bumps.flatten(1)) + self.base(functional.silu(x))


def make_network(
    widths: Sequence[int], grid: int = 5, order: int = 3, kan: str = "bspline", scale: bool = True
) -> nn.Sequential:
    if kan == "bspline":
        return nn.Sequential(
            *(SplineLayer(*sizes, grid, order, scale) for sizes in pairwise(widths))
        )
    return nn.Sequential(
        *(RadialLayer(*sizes, grid, kan == "faster") for sizes in pairwise(widths))
    )


def train_epoch(
    network: nn.Module, optimizer: torch.optim.Optimizer, batches: Batches, column: Tensor | None
) -> None:
    """Learn the bit that `column`, of ±1, gives each class; without one, learn the class."""
    for images, labels in batches:
        logits, labels = network(images.flatten(1)), labels.flatten()
        if column is None:
            loss = functional.cross_entropy(logits, labels)
        else:
            targets = (column[labels] > 0).to(logits.dtype)
            loss = functional.binary_cross_entropy_with_logits(logits.flatten(), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


@cache
def bloodmnist_batches(folder: str) -> Batches:
    from medmnist import BloodMNIST
    from torchvision import transforms

    onto_grid = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.5, 0.5)])
    return DataLoader(BloodMNIST("train", onto_grid, root=folder), batch_size=64, shuffle=True)
