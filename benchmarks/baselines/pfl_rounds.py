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
from fedkanecoc.hardware import reuse_freed_memory
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.training.loop import Trainer
from simulations.configuration import resolve


class Clock(TrainingProcessCallback):
    """Also predicts the validation split, as our rounds do, shared among pfl's workers."""

    def __init__(self, bank: Classifier, images: np.ndarray) -> None:
        self.bank, self.images = bank, images[distributed.global_rank :: distributed.world_size]

    def after_central_iteration(self, *_: Any, **__: Any) -> tuple[bool, Metrics]:
        self.bank.predict_proba(self.images)
        print(f"pfl round at {time.time()}", flush=True)
        return False, Metrics()


def main(values: str, steps: str) -> None:
    reuse_freed_memory()  # as our engine does
    np.random.seed(0)  # pfl's workers must sample alike
    settings = resolve(json.loads(values))
    dataset = load_dataset(settings)
    bank, train = make_model(settings, dataset), dataset.train
    bank.loss = lambda images, labels: bank.head.losses(bank(images.byte()), labels.long()).mean()
    bank.metrics = lambda *_, **__: {}
    shards = make_shards(train.labels, settings)
    users = [(train.images[rows], train.labels[rows]) for rows in shards]
    data = FederatedDataset(
        lambda user: Dataset(users[user]),
        get_user_sampler("minimize_reuse", list(range(len(users)))),
        {user: len(rows) for user, rows in enumerate(shards)},
    )
    adam = partial(torch.optim.Adam, fused=True)
    model = PyTorchModel(bank, adam, torch.optim.SGD(bank.parameters(), 1))

    def our_steps(user: Dataset, *_: Any, **__: Any) -> LocalResultMetaData:
        Trainer(bank, *user.raw_data, make_recipe(settings, bank.spec)).epoch(
            np.random.default_rng(0)
        )
        return LocalResultMetaData(num_steps=-(-len(user) // settings.batch_size))

    if steps == "compiled":
        model.do_multiple_epochs_of = our_steps
    FederatedAveraging().run(
        NNAlgorithmParams(settings.rounds, 10**6, len(users), val_cohort_size=None),
        SimulatedBackend(data, None, [WeightByDatapoints()]),
        model,
        NNTrainHyperParams(settings.batch_size, 1, settings.learning_rate),
        NNEvalHyperParams(settings.batch_size),
        [Clock(bank, dataset.val.images)],
        send_metrics_to_platform=False,
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
