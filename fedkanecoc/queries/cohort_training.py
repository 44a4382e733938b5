"""Training a cohort, of whose updates only the total is wanted. None is ever written out."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fedkanecoc.federation.query import Member
from fedkanecoc.federation.shard import inputs_of_each
from fedkanecoc.models.model import Model, Weights
from fedkanecoc.queries.local_training import LocalTraining
from fedkanecoc.queries.updates import UpdateAdder, UpdateSums
from fedkanecoc.training.pooled_step import SingleStep, can_pool, pooled_step
from fedkanecoc.training.stackable import can_stack
from fedkanecoc.training.stacked import Job, train_stacked

# By device. A CPU gains nothing from stacks, and fewer clients than this train faster in turn.
FEWEST_STACKED = {"cuda": 16}


class _Trainee(NamedTuple):
    member: Member
    inputs: Tensor
    shared_loss: float | None


def train_together(members: Sequence[Member], model: Model) -> UpdateSums:
    query, shards = members[0].query, [client.train for client, _ in members]
    training, inputs = LocalTraining(query, model), inputs_of_each(shards, model)
    trainees = map(_Trainee, members, inputs, training.shared_losses(shards, inputs))

    may_pool = can_pool(model, query.plan.recipe) and not query.objective
    pooled: list[_Trainee] = []
    others: list[_Trainee] = []
    for trainee in trainees:
        takes_one_step = query.plan.count_steps(len(trainee.inputs)) == 1
        (pooled if may_pool and takes_one_step else others).append(trainee)
    are_many = len(others) >= FEWEST_STACKED.get(model.device.type, np.inf)
    may_stack = are_many and not query.objective and can_stack(model)

    adder = UpdateAdder(len(query.bits), query.sums_change_per_step)
    ways = (_as_one_batch, pooled), (_side_by_side if may_stack else _in_turn, others)
    first, *rest = (train(training, group, adder) for train, group in ways if group)
    return adder.sums(
        {name: sum((more[name] for more in rest), change).cpu() for name, change in first.items()}
    )


# Each of these adds the clients' updates to `adder`, and gives the sum of their weighted changes.


def _in_turn(training: LocalTraining, trainees: Sequence[_Trainee], adder: UpdateAdder) -> Weights:
    change: dict[str, Tensor] = {}
    for trainee in trainees:
        trainer, update = training.train(*trainee)
        adder.add(update, is_new=not trainee.member.query.accepted_round)
        trainer.stepper.add_change(change, training.start, adder.factors(update))
    return trainer.stepper.as_weights(change)


def _as_one_batch(
    training: LocalTraining, trainees: Sequence[_Trainee], adder: UpdateAdder
) -> Weights:
    updates, steps = [], []
    for (client, _), inputs, shared_loss in trainees:
        updates.append(training.report(client, shared_loss, local_loss=0))
        [factor] = adder.factors(updates[-1])
        steps.append(SingleStep(inputs, client.train.labels, training.batch_draws(client), factor))

    model, query = training.trained, training.query
    model.set_weights(training.start)
    change, losses = pooled_step(model, query.plan.recipe, query.progress, steps)
    for update, loss in zip(updates, losses.tolist(), strict=True):
        adder.add(replace(update, local_loss=loss), is_new=True)
    return change


def _side_by_side(
    training: LocalTraining, trainees: Sequence[_Trainee], adder: UpdateAdder
) -> Weights:
    query, updates, jobs = training.query, [], []
    for (client, _), inputs, shared_loss in trainees:
        updates.append(training.report(client, shared_loss, local_loss=0))
        draws = training.batch_draws(client)
        jobs.append(Job(inputs, client.train.labels, draws, updates[-1].steps))

    change = {name: torch.zeros_like(weight) for name, weight in training.start.items()}
    for stack in train_stacked(training.model, query.plan.recipe, query.progress, jobs):
        factors = stack.local_losses.new_tensor(
            np.array([adder.factors(updates[job]) for job in stack.jobs])
        )
        for name, start in training.start.items():
            change[name] += torch.einsum("cb,cb...->b...", factors, stack.weights[name] - start)
        for job, loss in zip(stack.jobs, stack.local_losses.tolist(), strict=True):
            adder.add(replace(updates[job], local_loss=loss), is_new=True)
    return change
