"""`python -m benchmarks.baselines.pfl_rounds SETTINGS STEPS`: Apple's pfl drives our bit bank.

STEPS is `autograd` for pfl's own training loop, or `compiled` to have it call ours, which leaves
only the engines to differ. Prints the time at which each round ends.
"""

import json
import sys
import time
from functools import partial
from typing import Any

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

from fedkanecoc.data.datasets import load_dataset
from fedkanecoc.data.partition import make_shards
from fedkanecoc.factory import make_model, make_recipe
from fedkanecoc.federation.pooled import PooledRows
from fedkanecoc.fitting.start import fit_start
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.training.loop import Trainer
from simulations.configuration import resolve
from simulations.process import reuse_freed_memory


class Clock(TrainingProcessCallback):
    """Also predicts the validation split, as our rounds do, shared among pfl's workers."""

    def __init__(self, bank: Classifier, inputs: torch.Tensor) -> None:
        self.bank, self.inputs = bank, inputs[distributed.global_rank :: distributed.world_size]

    def after_central_iteration(self, *_: Any, **__: Any) -> tuple[bool, Metrics]:
        self.bank.probabilities(self.bank.logits_of(self.inputs))
        print(f"pfl round at {time.time()}", flush=True)
        return False, Metrics()


def main(values: str, steps: str) -> None:
    reuse_freed_memory()  # as our engine does
    np.random.seed(0)  # pfl's workers must sample alike
    settings = resolve(json.loads(values))
    dataset = load_dataset(settings)
    bank, train = make_model(settings, dataset.schema), dataset.train
    pooled, recipe = PooledRows(train.examples, train.labels, 1), make_recipe(settings, bank.spec)
    fit_start(bank, pooled, closed_form=False, balance_classes=False)
    inputs = pooled.inputs(bank).flatten(1).numpy()
    bank.loss = lambda x, labels: bank.head.losses(bank.bank(x.byte()), labels.long()).mean()
    bank.metrics = lambda *_, **__: {}
    shards = make_shards(train, settings)
    users = [(inputs[rows], train.labels[rows]) for rows in shards]
    data = FederatedDataset(
        lambda user: Dataset(users[user]),
        get_user_sampler("minimize_reuse", list(range(len(users)))),
        {user: len(rows) for user, rows in enumerate(shards)},
    )
    local = partial(torch.optim.Adam, fused=True) if recipe.optimizer == "adam" else torch.optim.SGD
    model = PyTorchModel(bank, local, torch.optim.SGD(bank.parameters(), 1))

    def our_steps(user: Dataset, *_: Any, **__: Any) -> LocalResultMetaData:
        Trainer(bank, *user.raw_data, recipe).epoch(np.random.default_rng(0), is_last=True)
        return LocalResultMetaData(num_steps=-(-len(user) // settings.batch_size))

    if steps == "compiled":
        model.do_multiple_epochs_of = our_steps
    FederatedAveraging().run(
        NNAlgorithmParams(settings.rounds, 10**6, len(users), val_cohort_size=None),
        SimulatedBackend(data, None, [WeightByDatapoints()]),
        model,
        NNTrainHyperParams(settings.batch_size, 1, recipe.learning_rate),
        NNEvalHyperParams(settings.batch_size),
        [Clock(bank, bank.prepare(torch.tensor(dataset.val.examples)))],
        send_metrics_to_platform=False,
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
