"""A client's part of a round: train the server's model on its own rows, and report."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import ceil, isfinite
from typing import Any, Literal, Self

import torch

from fedkanecoc import plugins
from fedkanecoc.errors import RunError
from fedkanecoc.federation.client import Client
from fedkanecoc.federation.cohort_sizes import CohortSizes
from fedkanecoc.federation.query import MAX_ROWS, Member, Summable
from fedkanecoc.federation.wire import count_bytes, shapes_of
from fedkanecoc.models.model import Model, check_finite, per_block
from fedkanecoc.privacy.disclosure import Content
from fedkanecoc.queries.cohort_training import train_together
from fedkanecoc.queries.local_training import train_alone
from fedkanecoc.queries.updates import ClientUpdate, UpdateAdder, UpdateSums
from fedkanecoc.settings import Settings
from fedkanecoc.tensors import Tensors
from fedkanecoc.training.loop import Recipe
from fedkanecoc.training.pooled_step import can_pool

_FEWEST_POOLED_ROWS = 160  # a smaller batch spends more time in Python than on its rows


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

    def count_steps(self, rows: int) -> int:
        return self.steps or self.epochs * ceil(rows / self.recipe.batch_size)


@dataclass(frozen=True)
class TrainLocally(Summable[ClientUpdate]):
    reply_type = ClientUpdate
    sums_type = UpdateSums
    needs_weights = True

    plan: LocalPlan
    seed: int
    server_round: int
    progress: float  # the share of the rounds that is done, for the learning rate
    bits: tuple[int, ...]  # the blocks that the client is sent
    block_count: int  # of the whole model
    measured_rounds: int = 1  # that the shared model's loss stands for; 0 if it is not wanted
    fewest_loss_rows: int = 64  # on which that loss is measured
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

    @property
    def uses_store(self) -> bool:
        return bool(
            self.plan.personal or (self.objective and plugins.load(self.objective).remembers)
        )

    def summands(self, reply: ClientUpdate, model: Model) -> UpdateSums:
        adder = UpdateAdder(len(self.bits), self.sums_change_per_step)
        adder.add(reply, is_new=not self.accepted_round)
        factors = torch.from_numpy(adder.factors(reply))
        change = {name: tensor.float() for name, tensor in reply.arrays.items()}
        if not reply.is_change:
            change = {name: change[name] - sent.cpu() for name, sent in model.weights().items()}
        return adder.sums({name: t * per_block(factors, t) for name, t in change.items()})

    def no_summands(self, model: Model) -> UpdateSums:
        def zeros(like: Tensors, kind: torch.dtype) -> Tensors:
            return {name: torch.zeros(tensor.shape, dtype=kind) for name, tensor in like.items()}

        adder = UpdateAdder(len(self.bits), self.sums_change_per_step)
        return replace(
            adder.sums(zeros(model.weights(), torch.float32)),
            statistics=zeros(model.statistics(), torch.float64),
            memory_change=zeros(self.mean_memory, torch.float32),
        )

    def reply_bytes(self, model: Model) -> int:
        in_float32 = count_bytes(model.weights(), self.mean_memory)
        return in_float32 // (2 if self.plan.half_precision else 1) + count_bytes(
            model.statistics()
        )

    def run(self, client: Client, model: Model) -> ClientUpdate:
        return train_alone(Member(client, self), model)

    def sum_together(self, members: Sequence[Member], model: Model) -> UpdateSums | None:
        if self.plan.personal or self.plan.half_precision or self.without_classes:
            return None
        return train_together(members, model)

    def cohort_sizes(self, usual: CohortSizes, model: Model) -> CohortSizes:
        if self.plan.steps == 1 and can_pool(model, self.plan.recipe):
            return usual._replace(fewest_rows=_FEWEST_POOLED_ROWS)
        return usual if model.spec.module else usual.doubled()

    def rows_used(self, rows: int) -> int:
        steps, batch_size = self.plan.steps, self.plan.recipe.batch_size
        return steps * min(rows, batch_size) if steps else rows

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
