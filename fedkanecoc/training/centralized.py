"""Training in one place: on all rows, or on one client's."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from fedkanecoc.errors import RunError
from fedkanecoc.models.classifier import Classifier, check_finite
from fedkanecoc.seeds import generator
from fedkanecoc.training.loop import Recipe, Trainer

# Bits are independent, so groups of them train side by side on the same batches. The size is
# fixed, because one that followed the number of cores would change the rounding.
_BITS_PER_THREAD = 8


def train_epochs(
    model: Classifier,
    images: np.ndarray,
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
    trainers = [Trainer(group, images, labels, recipe) for group in groups]
    # A new thread takes up torch's thread count only once it has asked for it.
    with ThreadPoolExecutor(workers, initializer=torch.get_num_threads) as pool:
        for epoch in range(1, epochs + 1):
            passes = [
                pool.submit(
                    trainer.epoch, generator(seed, "batches", epoch, client), (epoch - 1) / epochs
                )
                for trainer in trainers
            ]
            losses = [finished.result() for finished in passes]
            try:
                check_finite(model.state_dict())
            except RunError as error:
                raise RunError(f"Epoch {epoch}: {error}.") from None
            yield float(np.average(losses, weights=[group.head.networks for group in groups]))
