"""A client's part of a round: train the server's model on its own rows, and report."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from math import ceil, isfinite
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor

from fedkanecoc import plugins
from fedkanecoc.errors import RunError
from fedkanecoc.federation.client import Client
from fedkanecoc.federation.query import MAX_ROWS, Summable, Sums, check_not_negative
from fedkanecoc.federation.wire import shapes_of
from fedkanecoc.global_draws import GlobalDraws
from fedkanecoc.models.heads import FindingsHead
from fedkanecoc.models.model import Model, Weights, check_finite, per_block
from fedkanecoc.privacy.disclosure import Content
from fedkanecoc.queries.memory import ClientMemory, RoundStore
from fedkanecoc.seeds import generator
from fedkanecoc.settings import Settings
from fedkanecoc.tensors import Tensors, copied
from fedkanecoc.training.loop import Recipe, Trainer
from fedkanecoc.training.objectives import Objective
from fedkanecoc.training.personal import PullToServer, own_tensors, with_own

PERSONAL = "personal"  # what a client stores its own tensors as

# The shared model's loss is measured on about this share of the rows that were trained on since it
# was last measured.
_LOSS_SAMPLE_SHARE, _FEWEST_LOSS_ROWS = 1 / 8, 64


@dataclass(frozen=True)
class LocalPlan:
    """How clients train, in every round.

    Attributes:
        recipe: The optimiser, its rate, the batch size and the class weights.
        epochs: Passes over the client's rows.
        steps: If not 0, so many optimiser steps in place of whole passes.
        weighting: How much a client counts, as in the setting of that name.
        half_precision: Whether it sends its change in 16 bits, in place of its weights.
        settings: For the objective to read.
        personal: `fedper`, `fedbn` or `ditto`, if each client also keeps a model of its own.
        personal_strength: Of Ditto's pull.
    """

    recipe: Recipe
    epochs: int = 1
    steps: int = 0
    weighting: Literal["examples", "per-step", "balance"] = "examples"
    half_precision: bool = False
    settings: Settings | None = None
    personal: str = ""
    personal_strength: float = 0

    def most_weight(self, rows: int) -> int:
        """Where clients take whole passes, a large one takes more steps. Its rows then already
        count in the size of its update, so `per-step` does not count them again."""
        by_rows = self.weighting == "examples" or self.steps
        return rows if by_rows else min(rows, self.recipe.batch_size)


@dataclass(frozen=True)
class ClientUpdate:
    """Its tensors are of the blocks that the client was sent."""

    server_round: int
    fingerprint: str  # of the spec that it was trained under
    examples: int
    steps: int
    shared_loss: float | None  # of the server's model before the client trained it, if asked for
    local_loss: float  # the mean over its last pass, while it trained
    bit_weights: tuple[float, ...]  # how much it counts, for each block
    arrays: Tensors  # the trained weights, or their change if `is_change`
    is_change: bool = False
    statistics: Tensors = field(default_factory=dict)
    memory_change: Tensors = field(default_factory=dict)


@dataclass(frozen=True)
class UpdateSums(Sums):
    """Updates in the form in which they add up: each part times the weight that it is averaged by.
    That is the bit weights for the change, and the rows for all others."""

    bit_weights: Tensor
    rows: Tensor
    new_rows: Tensor  # of the clients that had no update accepted before
    steps: Tensor  # by block, times the bit weights
    losses: Tensor  # the shared model's, and the local one
    change: Tensors
    statistics: Tensors
    memory_change: Tensors

    def check(self) -> None:
        check_not_negative(torch.cat([self.bit_weights, self.rows, self.new_rows, self.steps]))


@dataclass(frozen=True)
class TrainLocally(Summable[ClientUpdate]):
    reply_type = ClientUpdate
    needs_weights = True

    plan: LocalPlan
    seed: int
    server_round: int
    progress: float  # the share of the rounds that is done, for the learning rate
    bits: tuple[int, ...]  # the blocks that the client is sent
    block_count: int  # of the whole model
    measured_rounds: int = 1  # that the shared model's loss stands for; 0 if it is not wanted
    known_examples: int = 0  # what the client has claimed before, if it has
    objective: str = ""  # a reference to its class
    objective_options: dict[str, Any] = field(default_factory=dict)
    # The round whose memory the client goes on from, and those that checkpoints refer to.
    accepted_round: int = 0
    checkpointed_rounds: tuple[int, ...] = ()
    mean_memory: Tensors = field(default_factory=dict)
    sums_change_per_step: bool = False  # and by rows, as FedNova averages it
    without_classes: tuple[int, ...] = ()  # whose rows it leaves out

    def content(self, model: Model) -> Content:
        return "update"

    def for_all(self) -> Self:
        return replace(self, known_examples=0, accepted_round=0, checkpointed_rounds=())

    def summands(self, reply: ClientUpdate, model: Model) -> UpdateSums:
        rows, weights = reply.examples, torch.tensor(reply.bit_weights, dtype=torch.float64)
        factors = weights
        if self.sums_change_per_step:
            weights = (weights > 0).double() * rows
            factors = weights / reply.steps
        change = reply.arrays
        if not reply.is_change:
            change = {name: change[name] - sent.cpu() for name, sent in model.weights().items()}
        return UpdateSums(
            weights,
            rows=weights.new_tensor([rows]),
            new_rows=weights.new_tensor([0 if self.accepted_round else rows]),
            steps=weights * reply.steps,
            losses=weights.new_tensor([reply.shared_loss or 0, reply.local_loss]) * rows,
            change={name: t.float() * per_block(factors, t.float()) for name, t in change.items()},
            statistics={name: t.double() * rows for name, t in reply.statistics.items()},
            memory_change={name: t.float() * rows for name, t in reply.memory_change.items()},
        )

    def no_summands(self, model: Model) -> UpdateSums:
        nothing = ClientUpdate(
            *(self.server_round, model.spec.fingerprint),
            examples=0,
            steps=1,
            shared_loss=0,
            local_loss=0,
            bit_weights=(0,) * len(self.bits),
            arrays=copied(model.weights()),
            statistics=copied(model.statistics()),
            memory_change=self.mean_memory,
        )
        return self.summands(nothing, model)

    def run(self, client: Client, model: Model) -> ClientUpdate:
        if self.without_classes:
            client = replace(client, train=client.train.without(self.without_classes))
        plan, sent, inputs = self.plan, model.weights(), client.train.inputs(model)
        personal = RoundStore(client.store, PERSONAL, self.accepted_round)
        if plan.personal in ("fedper", "fedbn"):
            model = with_own(model, personal.read())

        start = model.weights()
        trained = model.working_copy()
        memory, objective = self._memory_and_objective(client, model, trained)
        trainer = Trainer(trained, inputs, client.train.labels, plan.recipe, objective, start)
        shared_loss = self._shared_loss(trainer) if self.measured_rounds else None
        steps, local_loss = self._train(trainer, client)

        if plan.personal:
            own = self._ditto(client, model, personal) if plan.personal == "ditto" else trained
            personal.prune(self.server_round, self.checkpointed_rounds)
            personal.write(copied(own_tensors(own, plan.personal)), self.server_round)

        # A change is far smaller than a weight, so 16 bits lose far less of it.
        kind = torch.float16 if plan.half_precision else torch.float32
        weights = trained.weights()
        memory_change: Weights = {}
        if memory and objective:
            with self._seeded(client, "memory"):
                remembered = objective.memory()
            is_sent = objective.shares_memory
            before = copied(memory.of_blocks(self.bits), model.device)
            change = _change(before, remembered, kind if is_sent else torch.float32)
            memory.add(self.bits, change, self.server_round)
            memory_change = change if is_sent else {}
        return ClientUpdate(
            self.server_round,
            model.spec.fingerprint,
            examples=len(client.train),
            steps=steps,
            shared_loss=shared_loss,
            local_loss=local_loss,
            bit_weights=self._bit_weights(trainer),
            arrays=_change(sent, weights, kind) if plan.half_precision else copied(weights),
            is_change=plan.half_precision,
            statistics=copied(trained.statistics()),
            memory_change=memory_change,
        )

    def validate(self, reply: ClientUpdate, model: Model) -> None:
        if reply.fingerprint != model.spec.fingerprint:
            raise RunError("its update was made under another codebook, grid or architecture")
        if reply.server_round != self.server_round:
            raise RunError(f"its update is stale, from round {reply.server_round}")
        if not 1 <= reply.examples <= MAX_ROWS:
            raise RunError(f"it claims {reply.examples} examples")
        if self.known_examples not in (0, reply.examples):
            raise RunError(
                f"it claims {reply.examples} examples, and earlier {self.known_examples}"
            )
        if reply.steps < 1:
            raise RunError(f"it claims {reply.steps} steps")
        most, weights = self.plan.most_weight(reply.examples), reply.bit_weights
        if len(weights) != len(self.bits) or not all(0 <= weight <= most for weight in weights):
            raise RunError(f"its bit-weights are not {len(self.bits)} numbers from 0 to {most}")
        for sent, expected in (
            (reply.arrays, model.weights()),
            (reply.statistics, model.statistics()),
            (reply.memory_change, self.mean_memory),
        ):
            if shapes_of(sent) != shapes_of(expected):
                raise RunError("its update does not have the model's shape")
            check_finite(sent, self.bits)
        losses = (
            [reply.local_loss, reply.shared_loss] if self.measured_rounds else [reply.local_loss]
        )
        if not all(loss is not None and isfinite(loss) for loss in losses):
            raise RunError("its loss is not finite (try a lower learning-rate)")

    def _memory_and_objective(
        self, client: Client, model: Model, trained: Model
    ) -> tuple[ClientMemory | None, Objective | None]:
        if not self.objective:
            return None, None
        kind, start, memory = plugins.load(self.objective), model.weights(), None
        if kind.remembers:
            rounds = RoundStore(client.store, "memory", self.accepted_round)
            memory = ClientMemory(rounds, self.block_count, start)
            rounds.prune(self.server_round, self.checkpointed_rounds)
        trained.set_weights(start)
        with self._seeded(client, "objective"):
            return memory, kind(
                self.plan.settings,
                start=copied(start, model.device),
                own=copied(memory.of_blocks(self.bits) if memory else {}, model.device),
                mean=copied(self.mean_memory, model.device),
                model=trained,
                server_model=model.for_one_thread(),
                class_counts=client.train.class_counts(model.spec),
                **self.objective_options,
            )

    def _ditto(self, client: Client, model: Model, personal: RoundStore) -> Model:
        own, rows = with_own(model, personal.read()), client.train
        pull = PullToServer(
            self.plan.settings,
            model.weights(),
            {},
            {},
            self.plan.personal_strength,
            model=own,
            server_model=model,
            class_counts=rows.class_counts(model.spec),
        )
        self._train(Trainer(own, rows.inputs(model), rows.labels, self.plan.recipe, pull), client)
        return own

    def _seeded(self, client: Client, purpose: str) -> AbstractContextManager[None]:
        rng = generator(self.seed, purpose, self.server_round, client.number)
        return GlobalDraws(rng, client.device).seeded()

    def _train(self, trainer: Trainer, client: Client) -> tuple[int, float]:
        """Gives the number of steps, and the mean loss of the last pass."""
        rng = generator(self.seed, "batches", self.server_round, client.number)
        per_pass = ceil(len(client.train) / self.plan.recipe.batch_size)
        steps = self.plan.steps or self.plan.epochs * per_pass
        for left in range(steps, 0, -per_pass):
            loss = trainer.epoch(rng, self.progress, is_last=left <= per_pass, most_steps=left)
        return steps, loss

    @torch.no_grad()
    def _shared_loss(self, trainer: Trainer) -> float:
        """On the same sample of the client's rows each time. All would slow it by a third."""
        rows, plan, model = len(trainer.labels), self.plan, trainer.model
        rows_per_round = plan.steps * plan.recipe.batch_size or plan.epochs * rows
        trained_rows = self.measured_rounds * rows_per_round
        count = min(rows, max(_FEWEST_LOSS_ROWS, round(_LOSS_SAMPLE_SHARE * trained_rows)))
        sample = torch.arange(count, device=model.device) * rows // count
        labels = trainer.labels[sample]
        logits = trainer.stepper.logits(trainer.inputs.index_select(0, sample))
        if model.spec.is_multi_label:
            logits = logits + trainer.terms.offset
        losses = model.head.losses(logits, labels)
        return float((losses * trainer.terms.row_weights(labels)).mean()) / model.head.questions

    def _bit_weights(self, trainer: Trainer) -> tuple[float, ...]:
        weights = np.full(len(self.bits), float(self.plan.most_weight(len(trainer.labels))))
        head = trainer.model.head
        if isinstance(head, FindingsHead):  # it has no say in a finding that it has no labels for
            known = (trainer.labels[:, head.findings] >= 0).double().mean(0).numpy(force=True)
            weights *= known.reshape(len(self.bits), -1).mean(axis=1)
        elif self.plan.weighting == "balance":
            variances = head.label_variance(trainer.class_counts)
            weights *= variances.reshape(len(self.bits), -1).mean(axis=1)
        return tuple(weights.tolist())


def _change(before: Weights, after: Weights, kind: torch.dtype) -> dict[str, Tensor]:
    return {name: (after[name] - tensor).to("cpu", kind) for name, tensor in before.items()}
