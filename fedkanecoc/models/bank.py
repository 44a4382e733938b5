"""The bit bank: many small KANs that run as one module and share no parameter."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fedkanecoc.models.bspline import BSplineLayer
from fedkanecoc.models.edges import LinearLayer
from fedkanecoc.models.radial import FasterLayer, FastLayer
from fedkanecoc.models.refinement import later_grid
from fedkanecoc.models.spec import ModelSpec

LAYERS: dict[str, type[BSplineLayer | FastLayer | FasterLayer | LinearLayer]] = {
    "bspline": BSplineLayer,
    "fast": FastLayer,
    "faster": FasterLayer,
    "linear": LinearLayer,
}


class BitBank(nn.Module):
    """`networks` KANs of the given widths and kind. `options` go to each layer, and `later`
    overrides them after the first.

    Takes rows x inputs, as 8-bit pixels or as floats on the grid [-1, 1], and gives
    rows x (networks * outputs). The weights are drawn from `rng`; without one they are left
    unset, for `load_state_dict`.
    """

    def __init__(
        self,
        networks: int,
        widths: Sequence[int],
        rng: np.random.Generator | None,
        kan: str = "bspline",
        later: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        first, *others = pairwise(widths)
        layers = [LAYERS[kan](networks, *first, **options)]
        layers += [
            LAYERS[kan](networks, *sizes, **{**options, **(later or {})}) for sizes in others
        ]
        self.layers = nn.ModuleList(layers)
        if rng is not None:
            for layer in layers:
                layer.load_state_dict({k: torch.tensor(v) for k, v in layer.draw(rng).items()})

    def forward(self, x: Tensor) -> Tensor:
        return self.layer_outputs(x)[-1]

    def layer_outputs(self, x: Tensor) -> list[Tensor]:
        """Of each layer: rows x (networks * its width)."""
        outputs = []
        for layer in self.layers:
            x = layer(x)
            outputs.append(x.transpose(0, 1).flatten(1))
        return outputs


def make_bank(spec: ModelSpec, inputs: int, rng: np.random.Generator | None) -> BitBank:
    options: dict[str, Any] = {} if spec.kan == "linear" else {"grid": spec.grid}
    if spec.kan == "bspline":
        options = {"order": spec.order, "scale": spec.scale, "centred": spec.centred}
        options |= {"grid": spec.grid << spec.refinements, "later": later_grid(spec)}
    widths = [inputs, *spec.hidden, spec.logits // spec.networks]
    return BitBank(spec.networks, widths, rng, spec.kan, **options)
