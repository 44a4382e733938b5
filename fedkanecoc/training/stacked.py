"""Training many clients side by side, each on its own copy of the weights.

A small client's step leaves a GPU idle while Python launches its kernels. With the clients along a
new first axis of every tensor, one launch serves them all. Each takes the steps of a `Trainer`, up
to rounding. `stackable.can_stack` says for which models that holds.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.func import vmap

from fedkanecoc.models.model import Model, Weights
from fedkanecoc.models.network import Network
from fedkanecoc.training.loop import Recipe, loss_terms
from fedkanecoc.training.optimizers import OptimizerState, optimizer_step
from fedkanecoc.training.passes import draw_pass, steps_of_passes, turned
from fedkanecoc.training.steps import LossTerms, loss_scale

# Fixed, because a size that followed the GPU's free memory would change the rounding.
_BYTES_PER_STACK = 2**31
_FEWEST_PADDED_ROWS = 8


class Job(NamedTuple):
    """One client's training."""

    inputs: Tensor  # what `Model.prepare` makes of its rows, on the model's device
    labels: np.ndarray
    rng: np.random.Generator  # draws its batches
    steps: int


class TrainedStack(NamedTuple):
    """Its tensors are on the model's device, with a first axis for the jobs."""

    jobs: list[int]  # their places among all that were given
    weights: Weights
    local_losses: Tensor  # the mean per bit over each one's last pass


def train_stacked(
    model: Model, recipe: Recipe, progress: float, jobs: Sequence[Job]
) -> Iterator[TrainedStack]:
    """Train a copy of `model` for each job, a stack at a time.

    Clients whose batches are of about one size share a stack. Those with the most steps come first
    in it, so the ones that are still training are always the first rows of its tensors.
    """
    by_width = defaultdict(list)
    for place in sorted(range(len(jobs)), key=lambda place: -jobs[place].steps):
        by_width[_padded_rows(len(jobs[place].labels), recipe.batch_size)].append(place)

    for width, places in by_width.items():
        size = max(1, _BYTES_PER_STACK // _bytes_per_client(model, width))
        for first in range(0, len(places), size):
            members = places[first : first + size]
            stack = _Stack(model, recipe, [jobs[place] for place in members], width)
            local_losses = stack.train(progress)
            weights = {
                name: stack.parameters[name].view(len(members), *tensor.shape)
                for name, tensor in model.weights().items()
            }
            yield TrainedStack(members, weights, local_losses)


class _Batch(NamedTuple):
    rows: np.ndarray
    turns: np.ndarray
    is_of_last_pass: bool


class _Stack:
    """Jobs in falling order of their steps, whose batches are padded to `width` rows."""

    def __init__(self, model: Model, recipe: Recipe, jobs: Sequence[Job], width: int) -> None:
        self.model, self.recipe, self.jobs, self.width = model, recipe, jobs, width
        self.network = Network(model)
        self.parameters = {
            name: tensor.expand(len(jobs), *tensor.shape).clone()
            for name, tensor in self.network.trained.items()
        }
        self.state = OptimizerState.zeros(recipe.optimizer, list(self.parameters.values()))
        self.inputs = torch.cat([job.inputs for job in jobs])
        self.labels = self._on_device(np.concatenate([job.labels for job in jobs]))
        self.first_rows = np.cumsum([0, *(len(job.labels) for job in jobs)])
        terms = [loss_terms(model, recipe, job.labels, torch.device("cpu")) for job in jobs]
        self.terms = LossTerms(
            torch.stack([own.offset for own in terms]).to(model.device),
            terms[0].class_weights.to(model.device),  # which all share
        )

    def train(self, progress: float) -> Tensor:
        """Gives each client's mean loss over its last pass."""
        rate = torch.full((), self.recipe.rate(progress), device=self.model.device)
        totals, rows = rate.new_zeros(len(self.jobs)), np.zeros(len(self.jobs), np.float32)
        schedules = [_batches(job, self.recipe.batch_size) for job in self.jobs]
        self.network.train()
        for step in range(self.jobs[0].steps):
            active = sum(job.steps > step for job in self.jobs)
            batches = [next(schedule) for schedule in schedules[:active]]
            mean_losses = self._step(batches, rate)
            counted = np.array([len(b.rows) if b.is_of_last_pass else 0 for b in batches], "f4")
            totals[:active] += mean_losses * self._on_device(counted)
            rows[:active] += counted
        self.network.eval()
        return totals / self._on_device(rows) / self.model.head.questions

    def _step(self, batches: Sequence[_Batch], rate: Tensor) -> Tensor:
        """Of the first clients, one for each batch. Gives their mean losses."""
        active = len(batches)
        inputs, labels, shares = self._padded(batches)
        own = {name: t[:active].detach().requires_grad_() for name, t in self.parameters.items()}
        logits = vmap(self.network.logits)(own, inputs.unflatten(0, shares.shape))
        logits = logits + self.terms.offset[:active].unsqueeze(1)
        losses = self.model.head.losses(logits.flatten(0, 1), labels)
        mean_losses = ((losses * self.terms.row_weights(labels)).view_as(shares) * shares).sum(1)

        # Clients share no weight, so the gradient of the sum is each one's own.
        weights, loss = list(own.values()), mean_losses.sum() * loss_scale(self.model)
        gradients = torch.autograd.grad(loss, weights, allow_unused=True, materialize_grads=True)
        state = self.state._replace(
            means=[tensor[:active] for tensor in self.state.means],
            squares=[tensor[:active] for tensor in self.state.squares],
        )
        optimizer_step(weights, gradients, state, rate)
        return mean_losses.detach()

    def _padded(self, batches: Sequence[_Batch]) -> tuple[Tensor, Tensor, Tensor]:
        """The inputs and labels of all batches, and as clients x width each row's share of its
        batch. A short batch is filled up with the client's first row, at a share of 0."""
        counts = np.array([[len(batch.rows)] for batch in batches])
        is_real = np.arange(self.width) < counts
        rows, turns = np.zeros((2, *is_real.shape), np.int64)
        rows[is_real] = np.concatenate([batch.rows for batch in batches])
        turns[is_real] = np.concatenate([batch.turns for batch in batches])

        chosen = self._on_device((rows + self.first_rows[: len(batches), None]).ravel())
        inputs = self.inputs.index_select(0, chosen)
        if self.recipe.augment:
            inputs = turned(inputs, self._on_device(turns.ravel()), self.model.spec.shape)
        return inputs, self.labels[chosen], self._on_device((is_real / counts).astype(np.float32))

    def _on_device(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.model.device, non_blocking=True)


def _batches(job: Job, batch_size: int) -> Iterator[_Batch]:
    count = len(job.labels)
    passes = steps_of_passes(count, batch_size, job.steps)
    for number, steps in enumerate(passes, 1):
        rows, turns = draw_pass(job.rng, count, min(count, steps * batch_size))
        for first in range(0, len(rows), batch_size):
            batch = slice(first, first + batch_size)
            yield _Batch(rows[batch], turns[batch], number == len(passes))


def _padded_rows(count: int, batch_size: int) -> int:
    """Powers of two make few stacks, and at most double the work of all but the least clients."""
    return min(batch_size, max(_FEWEST_PADDED_ROWS, 1 << (count - 1).bit_length()))


def _bytes_per_client(model: Model, rows: int) -> int:
    """Its weights, their gradient and Adam's two moments, and what a step keeps for the backward
    pass. Only a trial can tell that of a user's module."""
    network, kept = Network(model), []
    inputs = torch.zeros(rows, model.spec.inputs, dtype=torch.uint8, device=model.device)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t.nbytes), lambda t: t):
        network(inputs)
    return 4 * sum(tensor.nbytes for tensor in network.trained.values()) + sum(kept)
