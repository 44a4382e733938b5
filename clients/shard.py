"""The rows that a simulated client holds."""

from functools import lru_cache

import numpy as np

from fedkanecoc.data.datasets import Dataset, Split
from fedkanecoc.data.partition import make_shards
from fedkanecoc.settings import Settings


def own_shard(dataset: Dataset, settings: Settings, client: int) -> Split:
    return dataset.train.take(_shards(dataset, settings)[client])


@lru_cache(maxsize=1)
def _shards(dataset: Dataset, settings: Settings) -> list[np.ndarray]:
    """Drawn once per process, which may serve many clients."""
    return make_shards(dataset.train.labels, settings)
