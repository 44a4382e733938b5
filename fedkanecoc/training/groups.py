"""Training one model on several cores."""

import numpy as np
from torch import Tensor

from fedkanecoc.errors import RunError
from fedkanecoc.hardware import threads
from fedkanecoc.models.model import Model, check_finite
from fedkanecoc.seeds import generator
from fedkanecoc.tensors import Tensors
from fedkanecoc.training.loop import Recipe, Trainer

# Bits are independent, so groups of them train side by side on the same batches. The size is
# fixed, because one that followed the number of cores would change the rounding.
_BITS_PER_THREAD = 8


class GroupTrainer:
    """Trains `model` in place."""

    def __init__(
        self,
        model: Model,
        inputs: np.ndarray | Tensor,
        labels: np.ndarray,
        recipe: Recipe,
        workers: int = 1,
    ) -> None:
        self.model, self.workers, blocks = model, workers, range(model.spec.blocks)
        size = _BITS_PER_THREAD if model.device.type == "cpu" else len(blocks)
        groups = [model.select(blocks[start : start + size]) for start in blocks[::size]]
        self.trainers = [Trainer(group, inputs, labels, recipe) for group in groups]

    def state(self) -> dict[str, Tensor]:
        tensors = [tensor for trainer in self.trainers for tensor in trainer.stepper.state()]
        return {str(number): tensor for number, tensor in enumerate(tensors)}

    def restore(self, state: Tensors) -> None:
        own = self.state()
        if {k: t.shape for k, t in own.items()} != {k: t.shape for k, t in state.items()}:
            raise RunError("device: the optimiser's state is that of another kind of device.")
        for name, tensor in own.items():
            tensor.copy_(state[name])

    def epoch(self, number: int, epochs: int, seed: int, client: int = 0) -> float:
        """Gives the mean loss. The first epoch is number 1."""

        def train(trainer: Trainer) -> float:
            return trainer.epoch(generator(seed, "batches", number, client), (number - 1) / epochs)

        with threads(self.workers) as pool:
            losses = list(pool.map(train, self.trainers))
        try:
            check_finite(self.model.weights(), range(self.model.spec.blocks))
        except RunError as error:
            raise RunError(f"Epoch {number}: {error}.") from None
        return float(np.average(losses, weights=[t.model.spec.blocks for t in self.trainers]))
