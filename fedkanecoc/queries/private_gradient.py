"""A client's part of a round of DP-SGD (Abadi et al. 2016)."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.func import grad, vmap
from torch.nn import functional

from fedkanecoc.errors import RunError
from fedkanecoc.features.symmetries import symmetries
from fedkanecoc.federation.shard import Shard
from fedkanecoc.models.model import Model
from fedkanecoc.models.network import Network
from fedkanecoc.privacy.accounting import NoisyRounds
from fedkanecoc.privacy.budget import Budget
from fedkanecoc.queries.private import PrivateQuery
from fedkanecoc.tensors import Tensors

_NUMBERS_PER_PASS = 2**23  # of gradients


@dataclass(frozen=True)
class NoisyGradient(PrivateQuery):
    """The sum of the gradients of a secret sample of the rows. Each is scaled to length 1, and
    then by its class's weight (Bu et al. 2023), so there is no bound to tune."""

    needs_weights = True

    rounds: NoisyRounds
    server_round: int
    class_weights: Tensor  # of at most 1
    augment: bool = False

    def pay(self, budget: Budget, ledger: Path) -> float:
        budget.take_round(ledger, self.rounds)
        return self.rounds.noise_multiplier

    def sensitivity(self, model: Model) -> float:
        """When a record is added or removed."""
        return 1

    def exact_sums(self, rows: Shard, model: Model) -> Tensors:
        if self.class_weights.shape != (len(model.spec.class_names),):
            raise RunError("there should be one weight for each class")
        weights = model.weights()
        sums = {name: torch.zeros_like(w, dtype=torch.float64) for name, w in weights.items()}
        draws = np.frombuffer(os.urandom(8 * len(rows)), "<u8")
        sampled = np.flatnonzero((draws >> np.uint64(11)) < self.rounds.sample_rate * 2**53)
        # A blank row of no weight comes first, so that no error shows whether the sample is empty.
        inputs = functional.pad(rows.inputs(model)[sampled], (0, 0, 1, 0))
        labels = torch.tensor(np.r_[0, rows.labels[sampled]], device=model.device)
        row_weights = self.class_weights.to(model.device).nan_to_num().clamp(0, 1)[labels]
        row_weights[0] = 0
        if self.augment:  # by bits that the sampling has left unused
            turns = np.r_[0, (draws[sampled] % 8).astype(np.int64)]
            inputs = inputs.gather(1, symmetries(model.spec.shape, model.device)[turns])

        size = _NUMBERS_PER_PASS // sum(w.numel() for w in weights.values()) + 1
        for batch in zip(*(t.split(size) for t in (inputs, labels, row_weights)), strict=True):
            for name, total in _scaled_total(model, *batch).items():
                sums[name] += total.view_as(sums[name])
        return sums


def _scaled_total(model: Model, inputs: Tensor, labels: Tensor, row_weights: Tensor) -> Tensors:
    gradients = {name: g.flatten(1) for name, g in row_gradients(model, inputs, labels).items()}
    lengths = torch.stack([g.norm(dim=1) for g in gradients.values()]).norm(dim=0)
    is_usable = lengths.isfinite()
    # The margin keeps tiny gradients tiny, and covers the rounding of float32.
    factors = (row_weights / (lengths * 1.001 + 0.01)).float()
    if not is_usable.all():
        gradients, factors = {n: g[is_usable] for n, g in gradients.items()}, factors[is_usable]
    return {name: factors @ gradient for name, gradient in gradients.items()}


def row_gradients(model: Model, inputs: Tensor, labels: Tensor) -> Tensors:
    """Each row goes through the network alone, and in evaluation mode. So no module, BatchNorm
    included, can let one row change the gradient of another."""
    network = Network(model)
    parameters = network.trained

    def loss(parameters: dict[str, Tensor], row: Tensor, label: Tensor) -> Tensor:
        logits = network.logits(parameters, row.unsqueeze(0))
        return model.head.losses(logits, label.unsqueeze(0)).sum()

    try:
        return vmap(grad(loss), (None, 0, 0), randomness="different")(parameters, inputs, labels)
    except RuntimeError:  # as for a module that branches on its inputs
        by_row = [grad(loss)(parameters, *pair) for pair in zip(inputs, labels, strict=True)]
        return {name: torch.stack([row[name] for row in by_row]) for name in parameters}
