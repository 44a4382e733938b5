"""Passing a simulation's images through the backbone beforehand: on all cores, and with
progress."""

import numpy as np

from fedkanecoc.data.datasets import Dataset
from fedkanecoc.features.backbone import Backbone
from fedkanecoc.features.cache import most_bytes
from fedkanecoc.hardware import threads
from simulations.reports.progress import Reporter

_IMAGES_PER_TASK = 32
_STORED_BYTES_PER_FEATURE = 6  # with the database's own


def fill_cache(backbone: Backbone, dataset: Dataset, workers: int, reporter: Reporter) -> None:
    """Clients differ so much in size that most cores would otherwise wait for the largest."""
    splits = [split.examples for split in (dataset.train, dataset.val, dataset.test)]
    total, done = sum(map(len, splits)), 0
    if total * backbone.spec.features * _STORED_BYTES_PER_FEATURE > most_bytes():
        return

    size = _IMAGES_PER_TASK
    tasks = [images[row : row + size] for images in splits for row in range(0, len(images), size)]
    pool = threads(workers)
    try:
        for count in pool.map(lambda some: len(backbone.of_network(np.asarray(some))), tasks):
            done += count
            reporter.step("image", done, total, None)
    finally:
        pool.shutdown(cancel_futures=True)
