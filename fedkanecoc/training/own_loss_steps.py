"""The compiled step, around a loss that is written in torch."""

import numpy as np
import torch
from torch import Tensor

from fedkanecoc.errors import RunError
from fedkanecoc.global_draws import GlobalDraws
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.models.model import Weights
from fedkanecoc.training.compiled_steps import CompiledStepper
from fedkanecoc.training.objectives import Batch, Objective
from fedkanecoc.training.steps import LossTerms


class OwnLossStepper(CompiledStepper):
    """Autograd sees only the way from the network's outputs to the loss."""

    draws: GlobalDraws  # each call of `steps` seeds it anew

    def __init__(
        self, model: Classifier, terms: LossTerms, optimizer: str, start: Weights, own: Objective
    ) -> None:
        super().__init__(model, terms, optimizer, start)
        self.terms, self.own, self.parameters = terms, own, list(model.parameters())

    def steps(
        self,
        inputs: Tensor,
        labels: Tensor,
        batch_size: int,
        rate: float,
        rng: np.random.Generator,
        is_last: bool,
    ) -> float:
        self.draws = GlobalDraws(rng.spawn(1)[0], inputs.device, not self.own.is_harmless)
        return super().steps(inputs, labels, batch_size, rate, rng, is_last)

    def _is_one_call(self) -> bool:
        return False

    def _loss(
        self, x: np.ndarray, labels: np.ndarray, outputs: list[np.ndarray]
    ) -> tuple[float, np.ndarray | None]:
        spec, classes = self.model.spec, torch.from_numpy(labels)
        logits = representation = _leaf(outputs[-1], spec.logits)
        if self.later:
            representation = _leaf(outputs[-2], spec.networks * spec.hidden[-1])
        batch = Batch(torch.from_numpy(x), classes, logits + self.terms.offset, representation)
        with self.draws.seeded():
            losses = self.own.loss(batch)
        loss = (losses * self.terms.row_weights(classes)).mean()

        of_logits, of_representation, *of_weights = torch.autograd.grad(
            loss, [logits, representation, *self.parameters], allow_unused=True
        )
        if any(gradient is not None for gradient in of_weights):
            raise RunError("its loss reads the model's weights, so reads_only_batch must be False")
        outputs[-1][:, : spec.logits] = 0 if of_logits is None else of_logits.numpy()
        return loss.item(), None if of_representation is None else of_representation.numpy()


def _leaf(outputs: np.ndarray, columns: int) -> Tensor:
    """Without the spare columns."""
    return torch.from_numpy(outputs[:, :columns].copy()).requires_grad_()
