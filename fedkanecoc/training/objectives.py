"""What a client minimises, where that is not the model's plain loss."""

from collections import Counter
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from torch import Tensor

from fedkanecoc.models.model import Model, Weights


class Batch(NamedTuple):
    """The rows of one step, and what the model in training makes of them."""

    inputs: Tensor  # what `Model.outputs` takes
    labels: Tensor
    logits: Tensor  # one for each class, or under a code for each bit
    representation: Tensor  # what the model's last layer reads


@dataclass
class Objective:
    """A client makes one afresh in each round. Override `loss`, `correct` or both.

    With `remembers = True`, the client keeps what `memory` gives until its next round. It also
    sends the server the change, unless `shares_memory = False`.

    `reads_only_batch = True` says that `loss` knows the model in training only through its `batch`.
    The compiled loops then do the rest of a KAN's step, unless `correct` is overridden.

    Attributes:
        settings: The run's settings, with your own among them.
        start: The weights that the server sent.
        own: What this client remembered last time; zeros at first.
        mean: The mean of all clients' memories, weighted by their rows; zeros at first.
        model: The model in training.
        server_model: The model that the server sent. Do not change it.
        class_counts: This client's training rows of each class.
    """

    remembers: ClassVar[bool] = False
    shares_memory: ClassVar[bool] = True
    reads_only_batch: ClassVar[bool] = False
    # Unless it is, its draws are seeded, it gets copies of all that it might change, and its memory
    # is copied.
    is_harmless: ClassVar[bool] = False

    settings: Any
    start: Weights
    own: Weights
    mean: Weights
    _: KW_ONLY
    model: Model
    server_model: Model
    class_counts: np.ndarray

    def __post_init__(self) -> None:
        """Prepare for the round."""

    def loss(self, batch: Batch) -> Tensor:
        """The loss of each row. The step is taken on their mean, under the class weights."""
        return self.model.head.losses(batch.logits, batch.labels)

    def correct(self, name: str, weight: Tensor, gradient: Tensor) -> Tensor | None:
        """Before a step, change the gradient of one weight tensor in place, or give a new one."""
        return None

    def memory(self) -> Weights:
        """What to remember after the last step: tensors shaped like the weights."""
        raise NotImplementedError("an objective that remembers needs a method memory")


@dataclass
class LinearCorrection(Objective):
    """Steps along `gradient + pull * (weight - start) + shift`, which the compiled loops can do.

    A subclass sets what it needs in `__post_init__`, after this one's. With `sums_gradients`, the
    gradients are added up before they are corrected.
    """

    sums_gradients: ClassVar[bool] = False

    def __post_init__(self) -> None:
        self.pull = 0.0
        self.shift: Weights = {}
        self.gradient_sums: dict[str, Tensor] = {}
        self.steps: Counter[str] = Counter()

    def correct(self, name: str, weight: Tensor, gradient: Tensor) -> None:
        if self.sums_gradients:
            self.add_gradients(name, gradient.clone(), steps=1)
        if self.pull:
            gradient.add_(weight - self.start[name], alpha=self.pull)
        if self.shift:
            gradient += self.shift[name]

    def add_gradients(self, name: str, total: Tensor, steps: int) -> None:
        """`total` is the sum of so many steps' gradients, and becomes this object's."""
        if name in self.gradient_sums:
            total += self.gradient_sums[name]
        self.gradient_sums[name] = total
        self.steps[name] += steps


@dataclass
class Proximal(LinearCorrection):
    """Adds `mu / 2 |w - w_server|^2` to the loss."""

    is_harmless = True

    mu: float

    def __post_init__(self) -> None:
        super().__post_init__()
        self.pull = self.mu


def is_linear_correction(objective: Objective) -> bool:
    """Whether it is that and no more."""
    kind = type(objective)
    return kind.correct is LinearCorrection.correct and kind.loss is Objective.loss


def is_loss_of_batch(objective: Objective) -> bool:
    """Likewise."""
    return objective.reads_only_batch and type(objective).correct is Objective.correct
