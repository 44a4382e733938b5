"""Who holds which rows of each split: real sites, or simulated clients."""

from typing import NamedTuple

import numpy as np

from fedkanecoc.data.datasets import Dataset
from fedkanecoc.data.groups import link, representatives, rows_by_owner
from fedkanecoc.data.names import distinct, numbered, plain
from fedkanecoc.data.partition import make_shards
from fedkanecoc.data.splits import Split
from fedkanecoc.seeds import generator
from fedkanecoc.settings import Settings

_NO_ROWS = np.zeros(0, np.int64)


class Site(NamedTuple):
    """Its rows are numbers within each split, ascending."""

    name: str
    number: int  # which seeds what is simulated of it, and stays when another site leaves
    train: np.ndarray
    val: np.ndarray
    test: np.ndarray


def deal(dataset: Dataset, settings: Settings) -> list[Site]:
    """The clients in order, and then any sites without training rows. Centralized training on data
    without sites has none."""
    is_dealt = not settings.why_unused("partition")
    if is_dealt and settings.partition != "natural":
        shards = make_shards(dataset.train, settings)
        names = tuple(map(str, range(len(shards))))
    elif is_dealt or dataset.train.sites is not None:
        shards = make_shards(dataset.train, settings.model_copy(update={"partition": "natural"}))
        names = dataset.site_names
        if dataset.val.sites is not None and dataset.test.sites is not None:
            return _real_sites(dataset, shards)
    else:
        return []

    held_out = []
    for name, split in {"val": dataset.val, "test": dataset.test}.items():
        rng = generator(settings.seed, f"{name} shares")
        held_out.append(_drawn_like(shards, dataset.train.classes, split, rng))
    rows = zip(names, range(len(names)), shards, *held_out, strict=True)
    return [Site(*parts) for parts in rows]


def _real_sites(dataset: Dataset, shards: list[np.ndarray]) -> list[Site]:
    texts = [np.asarray(split.sites) for split in (dataset.val, dataset.test)]
    trained = set(map(plain, dataset.site_names))
    others = [name for name in distinct(np.concatenate(texts)) if plain(name) not in trained]
    names = [*dataset.site_names, *others]
    val, test = (rows_by_owner(numbered(own, names), len(names)) for own in texts)
    train = shards + [_NO_ROWS] * len(others)
    return [Site(*parts) for parts in zip(names, range(len(names)), train, val, test, strict=True)]


def _drawn_like(
    shards: list[np.ndarray], train_labels: np.ndarray, split: Split, rng: np.random.Generator
) -> list[np.ndarray]:
    """Each client gets the share of a class's rows that it has of that class's training rows. A
    patient's rows stay together."""
    groups = np.arange(len(split.labels)) if split.patients is None else link(split.patients)
    labels = split.classes[representatives(groups, split.classes)]
    classes = max(train_labels.max(), labels.max()) + 1
    counts = np.stack([np.bincount(train_labels[rows], minlength=classes) for rows in shards])

    owners = np.empty(len(labels), np.int64)
    for label in np.unique(labels):
        rows = rng.permutation(np.flatnonzero(labels == label))
        shares = counts[:, label] if counts[:, label].any() else counts.sum(axis=1)
        # Evenly spaced from a random start, so that each client is within one row of its share.
        places = (np.arange(len(rows)) + rng.random()) / len(rows) * shares.sum()
        owners[rows] = shares.cumsum().searchsorted(places, side="right")
    return rows_by_owner(owners[groups], len(shards))
