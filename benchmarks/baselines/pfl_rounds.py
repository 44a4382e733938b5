"""`python -m benchmarks.baselines.pfl_rounds SETTINGS LOOP`: Apple's pfl drives one of our models.

LOOP is `own loop` for pfl's training loop, or `our steps` to have it call our compiled steps,
which leaves only the engines to differ. Prints the time at which each evaluated round ends.
"""

import json
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from pfl.aggregate.simulate import SimulatedBackend
from pfl.aggregate.weighting import WeightByDatapoints
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.callback.base import TrainingProcessCallback
from pfl.context import LocalResultMetaData
from pfl.data import FederatedDataset, get_user_sampler
from pfl.data.dataset import Dataset
from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
from pfl.internal.ops.pytorch_ops import distributed
from pfl.metrics import Metrics
from pfl.model.pytorch import PyTorchModel
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.workloads import make_workload
from fedkanecoc.data.datasets import load_dataset
from fedkanecoc.data.partition import make_shards
from fedkanecoc.factory import make_model, make_recipe
from fedkanecoc.federation.pooled import PooledRows
from fedkanecoc.fitting.start import fit_start
from fedkanecoc.settings import Settings
from fedkanecoc.training.loop import Trainer
from simulations.configuration import resolve
from simulations.process import reuse_freed_memory

_OPTIMIZERS = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}


class Task(NamedTuple):
    model: PyTorchModel
    learning_rate: float
    sizes: list[int]  # the rows that each client trains on in a round
    rows_of: Callable[[int], tuple[Any, Any]]  # a client's inputs and labels, for one round
    validate: Callable[[slice], object]  # predicts that share of the validation split


class Clock(TrainingProcessCallback):
    """Also predicts the validation split, as our rounds do, shared among pfl's workers."""

    def __init__(self, validate: Callable[[slice], object], every: int) -> None:
        self.validate, self.every = validate, every

    def after_central_iteration(self, *_: Any, central_iteration: int) -> tuple[bool, Metrics]:
        if (central_iteration + 1) % self.every == 0:
            self.validate(slice(distributed.global_rank, None, distributed.world_size))
            print(f"pfl round at {time.time()}", flush=True)
        return False, Metrics()


def cnn_task(settings: Settings, with_our_steps: bool) -> Task:
    plain = make_workload(settings)
    network = plain.make_network(with_our_loops=with_our_steps)
    model = _pfl_model(network, lambda x, y: functional.cross_entropy(network(x), y), "sgd")
    validate = partial(plain.validate, network)
    return Task(model, plain.learning_rate, plain.rows_per_round, plain.shuffled, validate)


def bank_task(settings: Settings, with_our_steps: bool) -> Task:
    """The features of all rows are made once, as ours are."""
    dataset = load_dataset(settings)
    bank, train = make_model(settings, dataset.schema), dataset.train
    pooled, recipe = PooledRows(train.examples, train.labels, 1), make_recipe(settings, bank.spec)
    fit_start(bank, pooled, closed_form=False, balance_classes=False)
    inputs = pooled.inputs(bank).flatten(1)
    validation = bank.prepare(torch.tensor(dataset.val.examples))
    shards = [(inputs[rows], train.labels[rows]) for rows in make_shards(train, settings)]
    rng = np.random.default_rng(0)

    def loss(x: Tensor, labels: Tensor) -> Tensor:
        return bank.head.losses(bank.outputs(x).logits, labels).mean()

    def shuffled(client: int) -> tuple[Tensor, Tensor]:
        """As tensors, since pfl would turn arrays into floats."""
        x, labels = shards[client]
        order = rng.permutation(len(labels))
        return x.index_select(0, torch.from_numpy(order)), torch.from_numpy(labels[order])

    def our_steps(user: Dataset, *_: Any, **__: Any) -> LocalResultMetaData:
        Trainer(bank, *user.raw_data, recipe).epoch(rng, is_last=True)
        return LocalResultMetaData(num_steps=-(-len(user) // settings.batch_size))

    def validate(share: slice) -> np.ndarray:
        return bank.probabilities(bank.logits_of(validation[share].contiguous()))

    model = _pfl_model(bank, loss, recipe.optimizer)
    if with_our_steps:
        model.do_multiple_epochs_of = our_steps
    rows_of = shards.__getitem__ if with_our_steps else shuffled  # our steps shuffle by themselves
    sizes = [len(labels) for _, labels in shards]
    return Task(model, recipe.learning_rate, sizes, rows_of, validate)


def _pfl_model(
    network: nn.Module, loss: Callable[[Tensor, Tensor], Tensor], optimizer: str
) -> PyTorchModel:
    network.loss, network.metrics = loss, lambda *_, **__: {}
    local = partial(_OPTIMIZERS[optimizer], fused=True)
    return PyTorchModel(network, local, torch.optim.SGD(network.parameters(), 1))


def main(values: str, loop: str) -> None:
    reuse_freed_memory()  # as our engine does
    np.random.seed(0)  # pfl's workers must sample alike,
    torch.manual_seed(0)  # and begin with the same weights
    settings = resolve(json.loads(values) | {"device": "cpu"})
    make_task = cnn_task if settings.model == "cnn" else bank_task
    task = make_task(settings, with_our_steps=loop == "our steps")
    data = FederatedDataset(
        lambda client: Dataset(task.rows_of(client)),
        get_user_sampler("minimize_reuse", list(range(len(task.sizes)))),
        dict(enumerate(task.sizes)),  # by which pfl balances its workers
    )
    FederatedAveraging().run(
        NNAlgorithmParams(settings.rounds, 10**6, len(task.sizes), val_cohort_size=None),
        SimulatedBackend(data, None, [WeightByDatapoints()]),
        task.model,
        NNTrainHyperParams(settings.batch_size, 1, task.learning_rate),
        NNEvalHyperParams(settings.batch_size),
        [Clock(task.validate, settings.evaluate_every)],
        send_metrics_to_platform=False,
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
