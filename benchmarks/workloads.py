"""Giving a baseline the rows, shards and recipe that our own run would have.

Apart from the baselines, whose workers would otherwise be timed while they import all this.
"""

import torch

from benchmarks.baselines.plain_cnn import PlainCnn
from fedkanecoc.data.datasets import load_dataset
from fedkanecoc.data.partition import make_shards
from fedkanecoc.factory import make_recipe, make_spec
from fedkanecoc.settings import Settings


def make_workload(settings: Settings) -> PlainCnn:
    """Of `--model cnn`."""
    dataset = load_dataset(settings)
    train, spec = dataset.train, make_spec(settings, dataset.schema)
    shards, recipe = make_shards(train, settings), make_recipe(settings, spec)
    assert (recipe.optimizer, recipe.augment, settings.strategy) == ("sgd", True, "fedavg")
    return PlainCnn(
        [(torch.tensor(train.examples[rows]), torch.tensor(train.labels[rows])) for rows in shards],
        (torch.tensor(dataset.val.examples), torch.tensor(dataset.val.labels)),
        len(spec.class_names),
        recipe.batch_size,
        recipe.learning_rate,
        settings.local_steps,
        settings.evaluate_every,
    )
