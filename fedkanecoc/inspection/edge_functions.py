"""The learned edge functions of one network."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fedkanecoc.models.bank import make_bank
from fedkanecoc.models.model import Model

_POINTS = 65


class Edge(NamedTuple):
    layer: int
    source: int
    target: int
    x: np.ndarray  # across the values that its input took
    y: np.ndarray
    spread: float  # the standard deviation of its output


@torch.no_grad()
def strongest_edges(model: Model, examples: np.ndarray, bit: int, count: int) -> list[Edge]:
    """Of each layer, the edges whose output varies most over these examples. A model without a
    bit bank has none."""
    if not model.bank:
        return []
    x, edges = model.bank_inputs(model.prepare(torch.tensor(examples, device=model.device))), []
    network = make_bank(model.spec.select([bit]), x.shape[1], None).to(model.device)
    network.load_state_dict({k: t[bit : bit + 1] for k, t in model.bank.state_dict().items()})
    for number, layer in enumerate(network.layers):
        edges += _strongest(number, layer, x, count)
        x = layer(x)[0]
    return edges


def _strongest(number: int, layer: Any, x: Tensor, count: int) -> list[Edge]:
    arguments, values = layer.edge_arguments(x), layer.edge_values
    spreads = values(arguments).std(0, correction=0)
    places = arguments.amin(0).lerp(arguments.amax(0), torch.linspace(0, 1, _POINTS).to(x)[:, None])
    curves = values(places).numpy(force=True)
    order = spreads.flatten().argsort(descending=True, stable=True)[:count].tolist()
    return [
        Edge(number, i, o, places[:, i].numpy(force=True), curves[:, o, i], float(spreads[o, i]))
        for o, i in (divmod(place, x.shape[1]) for place in order)
    ]
