"""What a client does when it is asked to `TrainLocally`."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from fedkanecoc import plugins
from fedkanecoc.federation.client import Client
from fedkanecoc.federation.query import Member
from fedkanecoc.federation.shard import Shard
from fedkanecoc.global_draws import GlobalDraws
from fedkanecoc.models.heads import FindingsHead
from fedkanecoc.models.model import Model, Weights
from fedkanecoc.queries.memory import ClientMemory, RoundStore
from fedkanecoc.queries.updates import ClientUpdate
from fedkanecoc.seeds import generator
from fedkanecoc.tensors import copied, means_of_runs, take_rows
from fedkanecoc.training.loop import Trainer
from fedkanecoc.training.objectives import Objective, Proximal
from fedkanecoc.training.personal import own_tensors, with_own

if TYPE_CHECKING:
    from fedkanecoc.queries.training import TrainLocally

PERSONAL = "personal"  # what a client stores its own tensors as

# The shared model's loss is measured on about this share of the rows that were trained on since it
# was last measured.
_LOSS_SAMPLE_SHARE = 1 / 8


def train_alone(member: Member, model: Model) -> ClientUpdate:
    client, query = member
    if query.without_classes:
        client = replace(client, train=client.train.without(query.without_classes))
    plan, sent, inputs = query.plan, model.weights(), client.train.inputs(model)
    personal = RoundStore(client.store, PERSONAL, query.accepted_round)
    if plan.personal in ("fedper", "fedbn"):
        model = with_own(model, personal.read())

    training = LocalTraining(query, model)
    [shared_loss] = training.shared_losses([client.train], [inputs])
    trainer, update = training.train(Member(client, query), inputs, shared_loss)
    trainer.stepper.finish()
    trained = trainer.model.weights()

    if plan.personal:
        own = training.ditto(client, personal) if plan.personal == "ditto" else trainer.model
        personal.prune(query.server_round, query.checkpointed_rounds)
        personal.write(copied(own_tensors(own, plan.personal)), query.server_round)

    if plan.half_precision:  # a change is far smaller than a weight, so 16 bits lose far less of it
        return replace(update, arrays=_change(sent, trained, torch.float16), is_change=True)
    return replace(update, arrays=copied(trained))


class LocalTraining:
    """Of the server's `model`, by any number of clients in turn."""

    def __init__(self, query: "TrainLocally", model: Model) -> None:
        self.query, self.plan, self.model, self.device = query, query.plan, model, model.device
        self.start, self.statistics = model.weights(), model.statistics()
        self.objective_class = plugins.load(query.objective) if query.objective else None
        self.trained = model.working_copy()
        self.trained.set_weights(self.statistics)

    @torch.no_grad()
    def shared_losses(
        self, shards: Sequence[Shard], inputs: Sequence[Tensor]
    ) -> Sequence[float | None]:
        """Of the server's model, on the same sample of each client's rows in every round. All rows
        would slow a round by a third."""
        if not self.query.measured_rounds:
            return [None] * len(shards)
        samples = [self._loss_sample(len(shard)) for shard in shards]
        sample = Trainer(
            self.trained,
            torch.cat([take_rows(own, rows) for own, rows in zip(inputs, samples, strict=True)]),
            np.concatenate([s.labels[rows] for s, rows in zip(shards, samples, strict=True)]),
            self.plan.recipe,
            start=self.start,
        )
        logits = sample.stepper.logits(sample.inputs)
        if self.model.spec.is_multi_label:
            logits = logits + sample.terms.offset
        head = self.model.head
        losses = head.losses(logits, sample.labels) * sample.terms.row_weights(sample.labels)
        return (means_of_runs(losses, list(map(len, samples))) / head.questions).tolist()

    def train(
        self, member: Member, inputs: Tensor, shared_loss: float | None
    ) -> tuple[Trainer, ClientUpdate]:
        """The update lacks its arrays, which the trainer's stepper has."""
        (client, query), plan = member, self.plan
        if self.model.is_users_own:
            self.trained = self.model.working_copy()
        self.trained.set_weights(self.statistics)

        memory = None
        if self.objective_class and self.objective_class.remembers:
            rounds = RoundStore(client.store, "memory", query.accepted_round)
            memory = ClientMemory(rounds, query.bits, query.block_count, self.start)
            rounds.prune(query.server_round, query.checkpointed_rounds)
        objective = self._objective(client, memory)
        labels = client.train.labels
        trainer = Trainer(self.trained, inputs, labels, plan.recipe, objective, self.start)
        local_loss = self._take_steps(trainer, client)

        update = self.report(client, shared_loss, local_loss)
        if self.statistics:
            update = replace(update, statistics=copied(self.trained.statistics()))
        if objective and memory:
            update = replace(
                update, memory_change=self._remember(client, trainer, objective, memory)
            )
        return trainer, update

    def report(self, client: Client, shared_loss: float | None, local_loss: float) -> ClientUpdate:
        """Its update, without any tensors."""
        rows = len(client.train)
        return ClientUpdate(
            self.query.server_round,
            self.model.spec.fingerprint,
            examples=rows,
            steps=self.plan.count_steps(rows),
            shared_loss=shared_loss,
            local_loss=local_loss,
            bit_weights=self._bit_weights(client.train),
            arrays={},
        )

    def batch_draws(self, client: Client) -> np.random.Generator:
        return generator(self.query.seed, "batches", self.query.server_round, client.number)

    def ditto(self, client: Client, personal: RoundStore) -> Model:
        own, rows = with_own(self.model, personal.read()), client.train
        pull = Proximal(
            self.plan.settings,
            start=self.start,
            own={},
            mean={},
            mu=self.plan.personal_strength,
            model=own,
            server_model=self.model,
            class_counts=rows.class_counts(own.spec),
        )
        trainer = Trainer(own, rows.inputs(self.model), rows.labels, self.plan.recipe, pull)
        self._take_steps(trainer, client)
        trainer.stepper.finish()
        return own

    def _objective(self, client: Client, memory: ClientMemory | None) -> Objective | None:
        if not self.objective_class:
            return None
        server_model = self.model
        tensors = {"own": memory.recalled if memory else {}, "mean": self.query.mean_memory}
        tensors |= {"start": self.start}
        if not (self.objective_class.is_harmless and self.device.type == "cpu"):
            tensors = {name: copied(group, self.device) for name, group in tensors.items()}
            server_model = self.model.for_one_thread()
            self.trained.set_weights(self.start)
        with self._seeded(client, "objective"):
            return self.objective_class(
                self.plan.settings,
                **tensors,
                model=self.trained,
                server_model=server_model,
                class_counts=client.train.class_counts(self.model.spec),
                **self.query.objective_options,
            )

    def _take_steps(self, trainer: Trainer, client: Client) -> float:
        """Gives the mean loss of the last pass."""
        steps = self.plan.count_steps(len(client.train))
        return trainer.take_steps(steps, self.batch_draws(client), self.query.progress)

    def _remember(
        self, client: Client, trainer: Trainer, objective: Objective, memory: ClientMemory
    ) -> Weights:
        """Gives the memory's change, if the server is to know it."""
        if not objective.is_harmless:  # it may look at the model
            trainer.stepper.finish()
        with self._seeded(client, "memory"):
            remembered = objective.memory()
        is_halved = objective.shares_memory and self.plan.half_precision
        change = _change(memory.recalled, remembered, torch.float16 if is_halved else torch.float32)
        if is_halved or not objective.is_harmless:  # as the server knows it, and in a copy
            remembered = {name: old + change[name] for name, old in memory.recalled.items()}
        memory.write(remembered, self.query.server_round)
        return change if objective.shares_memory else {}

    def _seeded(self, client: Client, purpose: str) -> AbstractContextManager[None]:
        if self.objective_class and self.objective_class.is_harmless:
            return nullcontext()
        rng = generator(self.query.seed, purpose, self.query.server_round, client.number)
        return GlobalDraws(rng, self.device).seeded()

    def _loss_sample(self, rows: int) -> np.ndarray:
        plan, query = self.plan, self.query
        rows_per_round = plan.steps * plan.recipe.batch_size or plan.epochs * rows
        wanted = round(_LOSS_SAMPLE_SHARE * query.measured_rounds * rows_per_round)
        count = min(rows, max(query.fewest_loss_rows, wanted))
        return np.arange(count) * rows // count

    def _bit_weights(self, rows: Shard) -> tuple[float, ...]:
        head, blocks = self.model.head, len(self.query.bits)
        weight = float(self.plan.most_weight(len(rows)))
        if isinstance(head, FindingsHead):  # it has no say in a finding that it has no labels for
            shares = (rows.labels[:, head.findings] >= 0).mean(axis=0)
        elif self.plan.weighting == "balance":
            class_weights = self.plan.recipe.class_weights or 1
            shares = head.label_variance(
                rows.class_counts(self.model.spec) * np.array(class_weights)
            )
        else:
            return (weight,) * blocks
        return tuple((weight * shares.reshape(blocks, -1).mean(axis=1)).tolist())


def _change(before: Weights, after: Weights, kind: torch.dtype) -> dict[str, Tensor]:
    return {name: (after[name].cpu() - tensor.cpu()).to(kind) for name, tensor in before.items()}
