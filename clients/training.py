"""A client's part of a round."""

from dataclasses import dataclass
from typing import cast

import torch
from flwr.app import RecordDict

from clients.attacks import attackers, tamper
from clients.memory import Memory
from clients.task import Task
from fedkanecoc import messages as keys
from fedkanecoc import plugins
from fedkanecoc.factory import make_recipe
from fedkanecoc.models.classifier import Weights
from fedkanecoc.seeds import generator
from fedkanecoc.training.loop import Trainer
from fedkanecoc.training.objectives import Objective


@dataclass(frozen=True)
class Outcome:
    arrays: dict[str, Weights]  # by the record that carries them
    loss: float
    bit_weights: list[float]


def train_round(task: Task, state: RecordDict) -> Outcome:
    settings, shard = task.settings, task.shard
    bits, server_round = cast(list[int], task.config[keys.BITS]), int(task.text(keys.ROUND))
    model = task.model(task.spec.select(bits))
    weights = model.weights()

    objective: Objective | None = None
    memory = Memory(state, task, bits, weights) if keys.MEMORY_ROUNDS in task.config else None
    if keys.OBJECTIVE in task.config:
        objective = plugins.load(task.text(keys.OBJECTIVE))(
            settings,
            start=task.tensors(keys.ARRAYS),
            own=memory.recall() if memory else {},
            mean=task.tensors(keys.MEMORY),
        )
    class_weights = cast(list[float], task.config.get(keys.CLASS_WEIGHTS, []))
    recipe = make_recipe(settings, model.spec, class_weights)
    trainer = Trainer(
        model, shard.inputs(model), shard.labels, recipe, objective, task.views(keys.ARRAYS)
    )
    rng = generator(settings.seed, "batches", server_round, task.client)
    progress = (server_round - 1) / settings.rounds
    for epoch in range(1, settings.local_epochs + 1):
        loss = trainer.epoch(rng, progress, final=epoch == settings.local_epochs)
    if settings.attackers and task.client in attackers(settings):
        weights = dict(tamper(settings, bits, task.tensors(keys.ARRAYS), weights))

    # A change is far smaller than a weight, so 16 bits lose far less of it.
    halved = settings.upload == "float16"
    kind = torch.float16 if halved else torch.float32
    arrays: dict[str, Weights] = (
        {keys.CHANGE: _change(task.tensors(keys.ARRAYS), weights, kind)}
        if halved
        else {keys.ARRAYS: weights}
    )
    if memory and objective:
        arrays[keys.MEMORY] = _change(memory.recall(), objective.memory(), kind)
        memory.add(arrays[keys.MEMORY])
    return Outcome(arrays, loss, _bit_weights(task, trainer))


def _change(before: Weights, after: Weights, kind: torch.dtype) -> Weights:
    return {name: (after[name] - tensor).to(kind) for name, tensor in before.items()}


def _bit_weights(task: Task, trainer: Trainer) -> list[float]:
    rows, head = len(task.shard.labels), trainer.model.head
    if task.settings.weighting == "examples":
        return [float(rows)] * head.networks
    # A large client takes more steps, so its rows already count in the size of its update.
    per_step = min(rows, task.settings.batch_size)
    if task.settings.weighting == "per-step":
        return [float(per_step)] * head.networks
    return (per_step * head.label_variance(trainer.class_counts)).tolist()
