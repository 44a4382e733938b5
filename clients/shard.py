"""The rows that a simulated client holds."""

import threading
from functools import lru_cache

from fedkanecoc.data.datasets import load_dataset
from fedkanecoc.data.partition import make_shards
from fedkanecoc.fitting.shard import Shard
from fedkanecoc.settings import Settings

_drawing = threading.Lock()


def own_shard(run: int, settings: Settings, client: int) -> Shard:
    with _drawing:
        return _shards(run, settings)[client]


@lru_cache(maxsize=1)
def _shards(run: int, settings: Settings) -> list[Shard]:
    """Drawn once per run and process, which may serve many clients."""
    train = load_dataset(settings).train
    return [Shard(train.examples, train.labels, rows) for rows in make_shards(train, settings)]
