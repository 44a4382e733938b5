"""After the rounds: a client tries personal models on its validation rows, and then builds one."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from fedkanecoc.errors import RunError
from fedkanecoc.federation.client import NOT_PRIVATE, Client
from fedkanecoc.federation.query import Query, SumQuery, Sums, check_counts, check_not_negative
from fedkanecoc.federation.wire import shapes_of
from fedkanecoc.models.files import model_bytes
from fedkanecoc.models.model import Model, check_finite
from fedkanecoc.privacy.disclosure import Content
from fedkanecoc.queries.evaluation import TEMPERATURES, Evaluate, temperature_losses
from fedkanecoc.queries.local_training import PERSONAL
from fedkanecoc.queries.memory import RoundStore
from fedkanecoc.seeds import generator
from fedkanecoc.storage import write_whole
from fedkanecoc.tensors import Tensors, copied
from fedkanecoc.training.loop import Recipe, Trainer
from fedkanecoc.training.personal import IN_ROUNDS, with_own
from fedkanecoc.training.personal_closed_form import pulled_towards
from fedkanecoc.training.site_balance import target_sizes

OWN_MODEL = "personal.safetensors"  # in the store of a client that keeps its model

_DIVERGED = 1e9  # a loss


@dataclass(frozen=True)
class PersonalPlan:
    """How clients get their own models.

    Attributes:
        method: As in the setting `personalize`.
        candidates: For `closed-form` the strengths of the pull, and for `fine-tune` the numbers of
            epochs, rising.
        recipe: The class weights, and how to fine-tune.
        seed: Fixes the batches.
        balance_site: Whether the closed form has the `target_sizes` that the shared one had.
    """

    method: str
    candidates: tuple[float, ...]
    recipe: Recipe
    seed: int = 0
    balance_site: bool = False

    def models(self, client: Client, model: Model, remembered_round: int) -> Iterator[Model]:
        """One for each candidate. Each must be used before the next is asked for."""
        inputs, labels = client.train.inputs(model), client.train.labels
        if self.method in IN_ROUNDS:
            yield with_own(model, RoundStore(client.store, PERSONAL, remembered_round).read())
        elif self.method == "closed-form":
            weights = torch.tensor(self.recipe.class_weights, dtype=torch.float64)[labels]
            weights = (weights / weights.mean()).to(model.device)
            sizes = (
                target_sizes(labels, np.array(self.recipe.class_weights))
                if self.balance_site
                else None
            )
            yield from pulled_towards(model, inputs, labels, weights, self.candidates, sizes)
        else:
            own, done = with_own(model, {}), 0
            trainer = Trainer(own, inputs, labels, self.recipe)
            for epochs in map(int, self.candidates):
                for epoch in range(done, epochs):
                    trainer.epoch(generator(self.seed, "fine-tuning", epoch, client.number))
                done = epochs
                yield own


@dataclass(frozen=True)
class PersonalLosses(Sums):
    losses: Tensor  # for each candidate, as `temperature_losses` gives them
    rows: Tensor

    def check(self) -> None:
        check_not_negative(self.losses)
        check_counts(self.rows)


@dataclass(frozen=True)
class TryPersonal(SumQuery[PersonalLosses]):
    reply_type = PersonalLosses
    needs_weights = True

    plan: PersonalPlan
    remembered_round: int

    def content(self, model: Model) -> Content:
        return "counts"

    def for_all(self) -> Self:
        return replace(self, remembered_round=0)

    def run(self, client: Client, model: Model) -> PersonalLosses:
        rows, losses = client.held_out["val"], []
        for own in self.plan.models(client, model, self.remembered_round):
            scores = own.head.class_scores(own.logits_of(rows.inputs(model)))
            losses.append(torch.from_numpy(temperature_losses(scores, rows.labels)))
        # A candidate that has diverged is a bad choice, and no failure.
        bounded = torch.stack(losses).nan_to_num(_DIVERGED).clamp(max=_DIVERGED)
        return PersonalLosses(bounded, bounded.new_tensor([len(rows)]))

    def no_summands(self, model: Model) -> PersonalLosses:
        losses = torch.zeros(len(self.plan.candidates), len(TEMPERATURES), 2, dtype=torch.float64)
        return PersonalLosses(losses, losses.new_zeros(1))


@dataclass(frozen=True)
class PersonalModel:
    """Its tensors; or from a client that keeps those, how it does on the client's test rows."""

    tensors: Tensors = field(default_factory=dict)
    test: Tensors = field(default_factory=dict)  # `confusion` and `tallies`


@dataclass(frozen=True)
class BuildPersonal(Query[PersonalModel]):
    reply_type = PersonalModel
    needs_weights = True

    plan: PersonalPlan  # with a single candidate
    remembered_round: int
    temperature: float
    with_scores: bool = True  # from a client that keeps its model

    def content(self, model: Model) -> Content:
        """Only a simulated client sends its model."""
        return "counts" if self.with_scores else "hidden"

    def run(self, client: Client, model: Model) -> PersonalModel:
        if client.budget:
            raise RunError(NOT_PRIVATE)
        [own] = self.plan.models(client, model, self.remembered_round)
        if not client.keeps_its_model:
            return PersonalModel(copied(own.weights() | own.statistics()))

        own = with_own(own, {})
        own.spec = replace(own.spec, temperature=self.temperature)
        with client.store.writing() as folder:
            write_whole(folder / OWN_MODEL, model_bytes(own))
        if not self.with_scores:
            return PersonalModel()
        sums = Evaluate("test").run(client, own)
        return PersonalModel(test={"confusion": sums.confusion, "tallies": sums.tallies})

    def validate(self, reply: PersonalModel, model: Model) -> None:
        sent, expected = reply.tensors, model.weights() | model.statistics()
        if not (sent or reply.test or self.with_scores):
            return
        if not sent:
            zero = Evaluate("test").zero(model)
            sent, expected = reply.test, {"confusion": zero.confusion, "tallies": zero.tallies}
        if shapes_of(sent) != shapes_of(expected):
            raise RunError("its personal model does not have the shape that was asked for")
        check_finite(sent)
