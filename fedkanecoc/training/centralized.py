"""Training in one place: on all rows, or on one client's."""

from collections.abc import Iterator

import numpy as np
from torch import Tensor

from fedkanecoc.errors import RunError
from fedkanecoc.hardware import threads
from fedkanecoc.models.classifier import Classifier, check_finite
from fedkanecoc.seeds import generator
from fedkanecoc.training.loop import Recipe, Trainer

# Bits are independent, so groups of them train side by side on the same batches. The size is
# fixed, because one that followed the number of cores would change the rounding.
_BITS_PER_THREAD = 8


def train_epochs(
    model: Classifier,
    inputs: np.ndarray | Tensor,
    labels: np.ndarray,
    recipe: Recipe,
    *,
    epochs: int,
    seed: int,
    client: int = 0,
    workers: int = 1,
) -> Iterator[float]:
    """Train `model` in place, and give the mean loss after each epoch."""
    bits = model.head.networks
    size = _BITS_PER_THREAD if model.device.type == "cpu" else bits
    groups = [model.select(slice(start, start + size)) for start in range(0, bits, size)]
    trainers = [Trainer(group, inputs, labels, recipe) for group in groups]
    with threads(workers) as pool:
        for epoch in range(1, epochs + 1):
            passes = [
                pool.submit(
                    trainer.epoch, generator(seed, "batches", epoch, client), (epoch - 1) / epochs
                )
                for trainer in trainers
            ]
            losses = [finished.result() for finished in passes]
            try:
                check_finite(model.weights())
            except RunError as error:
                raise RunError(f"Epoch {epoch}: {error}.") from None
            yield float(np.average(losses, weights=[group.head.networks for group in groups]))
