"""FedLC (Zhang et al. 2022): in training, a client takes `tau n_y^(-1/4)` from the logit of each
class y, where `n_y` counts its own rows of that class. So it does not unlearn the classes that it
hardly has. Under a code, each bit is calibrated as a problem of two classes."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from fedkanecoc.algorithms.parts import Parts
from fedkanecoc.settings import Settings
from fedkanecoc.training.objectives import Batch, Objective

_ABSENT = 1e-8  # the count of a class without rows, which keeps its margin finite


@dataclass
class CalibratedLoss(Objective):
    reads_only_batch = is_harmless = True

    tau: float

    def __post_init__(self) -> None:
        margins = self.model.head.logit_offsets(
            self.class_counts, lambda counts: self.tau * counts.clip(min=_ABSENT) ** -0.25
        )
        self.margins = torch.tensor(margins, dtype=torch.float32, device=self.model.device)

    def loss(self, batch: Batch) -> Tensor:
        return self.model.head.losses(batch.logits - self.margins, batch.labels)


def fedlc(settings: Settings, *, fedlc_tau: float = 1.0) -> Parts:
    return Parts(objective=partial(CalibratedLoss, tau=fedlc_tau))
