"""The rows that a simulated client holds."""

import threading
from functools import lru_cache

from fedkanecoc.data.datasets import Dataset
from fedkanecoc.data.partition import make_shards
from fedkanecoc.fitting.shard import Shard
from fedkanecoc.settings import Settings

_drawing = threading.Lock()


def own_shard(dataset: Dataset, settings: Settings, client: int) -> Shard:
    with _drawing:
        return _shards(dataset, settings)[client]


@lru_cache(maxsize=1)
def _shards(dataset: Dataset, settings: Settings) -> list[Shard]:
    """Drawn once per process, which may serve many clients."""
    images, labels = dataset.train.images, dataset.train.labels
    return [Shard(images, labels, rows) for rows in make_shards(labels, settings)]
