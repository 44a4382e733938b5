"""Many clients that each take a single step of SGD, as one batch.

All start from the same weights, so the weighted sum of their changes is one step on the weighted
sum of their losses. No client needs weights of its own, and none pays for a small batch.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fedkanecoc.models.model import Model
from fedkanecoc.tensors import means_of_runs, on_device, take_rows
from fedkanecoc.training.loop import Recipe, loss_terms
from fedkanecoc.training.passes import draw_pass, turned
from fedkanecoc.training.steps import loss_scale

_INPUTS_PER_PASS = {"cpu": 2**19, "cuda": 2**23}  # they bound the memory


class SingleStep(NamedTuple):
    """One client's."""

    inputs: Tensor  # what `Model.prepare` makes of its rows
    labels: np.ndarray
    rng: np.random.Generator  # draws its batch
    factor: float  # of its change


def can_pool(model: Model, recipe: Recipe) -> bool:
    """A bit bank has steppers that are faster still."""
    return bool(model.spec.module) and model.has_independent_rows and recipe.optimizer == "sgd"


def pooled_step(
    model: Model, recipe: Recipe, progress: float, steps: Sequence[SingleStep]
) -> tuple[dict[str, Tensor], np.ndarray]:
    """The sum of the clients' changes, each times its factor, and each one's mean loss per bit.
    The model's weights stay as they are."""
    device, cpu = model.device, torch.device("cpu")
    inputs, labels, turns, offsets, shares = [], [], [], [], []
    for step in steps:
        count = min(len(step.labels), recipe.batch_size)
        rows, own_turns = draw_pass(step.rng, len(step.labels), count)
        terms = loss_terms(model, recipe, step.labels, cpu)
        inputs.append(take_rows(step.inputs, rows))
        labels.append(step.labels[rows])
        turns.append(own_turns)
        offsets.append(np.tile(terms.offset.numpy(), (count, 1)))
        shares.append(np.full(count, step.factor / count, np.float32))

    parameters = {name: model.get_parameter(name) for name in model.weights()}
    change = {name: torch.zeros_like(weight) for name, weight in model.weights().items()}
    terms = loss_terms(model, recipe, steps[0].labels, device)  # all share the class weights
    size = max(recipe.batch_size, _INPUTS_PER_PASS[device.type] // model.spec.inputs)
    columns = [torch.cat(inputs)]
    columns += [
        on_device(np.concatenate(parts), device) for parts in (labels, turns, offsets, shares)
    ]
    row_losses = []
    model.train()
    for x, classes, turn, offset, share in zip(*(c.split(size) for c in columns), strict=True):
        logits = model.outputs(turned(x, turn, model.spec.shape) if recipe.augment else x).logits
        losses = model.head.losses(logits + offset, classes) * terms.row_weights(classes)
        gradients = torch.autograd.grad(
            losses @ share, list(parameters.values()), allow_unused=True, materialize_grads=True
        )
        for total, gradient in zip(change.values(), gradients, strict=True):
            total.sub_(gradient, alpha=recipe.rate(progress) * loss_scale(model))
        row_losses.append(losses.detach())
    model.eval()
    return change, means_of_runs(
        torch.cat(row_losses), list(map(len, labels))
    ) / model.head.questions
