"""MOON (Li, He and Song 2021): a client draws its representation `z` of each row towards the
server model's, and away from that of its own previous model. It adds `mu` times

    -log( exp(cos(z, z_server) / T) / (exp(cos(z, z_server) / T) + exp(cos(z, z_previous) / T)) )

The representation is what the model's last layer reads. The paper's projection head is part of its
model, so add one to yours if you want it.
"""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, softplus

from fedkanecoc.algorithms.parts import Parts
from fedkanecoc.models.model import Weights
from fedkanecoc.settings import Settings
from fedkanecoc.training.objectives import Batch, Objective


@dataclass
class ContrastiveLoss(Objective):
    remembers, shares_memory = True, False
    reads_only_batch = True

    mu: float
    temperature: float

    def __post_init__(self) -> None:
        # Where a client has not trained yet its memory is zero, and the server's weights stand in.
        previous = {name: own.where(own != 0, self.start[name]) for name, own in self.own.items()}
        self.previous_model = self.server_model.with_weights(previous)

    def loss(self, batch: Batch) -> Tensor:
        with torch.no_grad():
            of_server = self.server_model.outputs(batch.inputs).representation
            of_previous = self.previous_model.outputs(batch.inputs).representation
        positive = cosine_similarity(batch.representation, of_server)
        negative = cosine_similarity(batch.representation, of_previous)
        return super().loss(batch) + self.mu * softplus((negative - positive) / self.temperature)

    def memory(self) -> Weights:
        return self.model.weights()


def moon(settings: Settings, *, moon_mu: float = 1.0, moon_temperature: float = 0.5) -> Parts:
    return Parts(objective=partial(ContrastiveLoss, mu=moon_mu, temperature=moon_temperature))
