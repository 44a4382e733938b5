"""A step by compiled loops, for B-splines on a CPU. Tests hold it to autograd's."""

import numpy as np
import torch
from torch import Tensor

from fedkanecoc.kernels import later_layers
from fedkanecoc.kernels.descent import Step
from fedkanecoc.kernels.packed import NO_CORRECTION
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.models.model import Weights
from fedkanecoc.training.compiled_bank import compiled_bank
from fedkanecoc.training.objectives import LinearCorrection
from fedkanecoc.training.optimizers import BETA1, BETA2, EPSILON
from fedkanecoc.training.steps import LossTerms, add_weighted_change

_PACKED = "packed"  # in a total of changes: that of the first layer


class CompiledStepper:
    """Starts from `start`, and leaves the first layer of the model stale until `finish`."""

    def __init__(
        self,
        model: Classifier,
        terms: LossTerms,
        optimizer: str,
        start: Weights,
        objective: LinearCorrection | None = None,
    ) -> None:
        self.model, self.objective = model, objective
        self.adam, self.step_count = optimizer == "adam", np.zeros(1, np.int64)
        self.bank = bank = compiled_bank(model, self.adam)
        self.first, self.later = bank.first, bank.later
        bank.go_to(start)
        self.first.correction = bank.correction(objective) if objective else NO_CORRECTION
        offset, class_weights = (tensor.numpy() for tensor in terms)
        self.loss = (bank.class_targets, offset, class_weights, not model.spec.codebook)

    def steps(
        self,
        inputs: Tensor,
        labels: Tensor,
        batch_size: int,
        rate: float,
        rng: np.random.Generator,
        is_last: bool,
    ) -> float:
        x, classes, self.bank.holds = inputs.numpy(), labels.numpy(), None
        starts, (*_, gradient_sums) = range(0, len(x), batch_size), self.first.correction
        gradient_sums.fill(0)
        if self._is_one_call():
            step = self._next_step(rate)
            total = self.first.sgd_steps(x, classes, batch_size, self.loss, step)
        else:
            total = 0.0
            for start in starts:
                rows = slice(start, start + batch_size)
                last = is_last and rows.stop >= len(x)
                total += self._step(x[rows], classes[rows], self._next_step(rate), last)
        if self.objective and gradient_sums.size:
            for name, sums in self.bank.unpacked(gradient_sums).items():
                self.objective.add_gradients(name, sums, len(starts))
        return total

    def logits(self, inputs: Tensor) -> Tensor:
        return torch.tensor(self._forward(inputs.numpy())[-1][:, : self.model.spec.logits])

    def finish(self) -> None:
        self.bank.write_back()

    def add_change(self, total: dict[str, Tensor], start: Weights, factors: np.ndarray) -> None:
        if _PACKED not in total:
            total[_PACKED] = torch.from_numpy(self.first.zeros())
        self.first.move_change(self.bank.anchor(start), factors, total[_PACKED].numpy())
        self.bank.holds = start
        for layer in self.later:
            add_weighted_change(total, start, layer.weights, factors)

    def as_weights(self, total: dict[str, Tensor]) -> Weights:
        later = {name: change for name, change in total.items() if name != _PACKED}
        return self.bank.unpacked(total[_PACKED].numpy()) | later

    def state(self) -> list[Tensor]:
        later = [moments for layer in self.later for moments in layer.moments]
        return [
            torch.from_numpy(x) for x in (self.step_count, self.first.moments, *later) if x.size
        ]

    def _forward(self, x: np.ndarray) -> list[np.ndarray]:
        outputs = [self.first.forward(x)]
        for layer in self.later:
            outputs.append(layer.forward(outputs[-1]))
        return outputs

    def _step(self, x: np.ndarray, labels: np.ndarray, step: Step, final: bool) -> float:
        """Each layer's outputs are overwritten by their gradients on the way back."""
        outputs = self._forward(x)
        loss, of_representation = self._loss(x, labels, outputs)
        for layer in reversed(self.later):
            layer.update(outputs.pop(), outputs[-1], step, self.objective)
            if layer is self.later[-1] and of_representation is not None:
                outputs[-1][:, : of_representation.shape[1]] += of_representation
        self.first.update(x, outputs[0], step, self.step_count[0] == 1, final)
        return loss * len(x)

    def _loss(
        self, x: np.ndarray, labels: np.ndarray, outputs: list[np.ndarray]
    ) -> tuple[float, np.ndarray | None]:
        """Overwrites the logits by their gradients. Gives the mean loss, and its gradient in what
        the last layer reads, if it depends on that by another way than the logits."""
        return later_layers.cross_entropy(outputs[-1], labels, *self.loss), None

    def _is_one_call(self) -> bool:
        """Whether one compiled loop can take many steps."""
        return not (self.later or self.adam)

    def _next_step(self, rate: float) -> Step:
        """With both of Adam's bias corrections folded into the size and epsilon."""
        count = self.step_count[0] = int(self.step_count[0]) + 1
        root = (1 - BETA2**count) ** 0.5
        size = rate * root / (1 - BETA1**count) if self.adam else rate
        return tuple(map(np.float32, (size, BETA1, BETA2, EPSILON * root)))
