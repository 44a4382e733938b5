"""Labelled rows, and drawing the splits that a source lacks."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fedkanecoc.errors import RunError
from fedkanecoc.seeds import generator

SPLITS = ("train", "val", "test")

_SPELLINGS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
_DEAL = ("train", "test", "val", "train", "train", "train", "train", "test", "train", "train")


@dataclass(frozen=True)
class Split:
    """A reader gives examples as it found them, and text for labels and sites. In a `Dataset`
    they are 8-bit images or float64 columns, and class numbers."""

    examples: np.ndarray
    labels: np.ndarray
    sites: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "Split":
        sites = None if self.sites is None else self.sites[rows]
        return Split(self.examples[rows], self.labels[rows], sites)

    def divide(self, names: np.ndarray) -> dict[str, "Split"]:
        """By the name of each row's split."""
        return {name: self.take(names == name) for name in SPLITS if (names == name).any()}


def split_named(text: str) -> str | None:
    name = text.strip().lower()
    return name if name in SPLITS else _SPELLINGS.get(name)


def complete(given: Mapping[str, Split], seed: int) -> dict[str, Split]:
    """Deals the training rows of each class, site by site, to the missing splits: 7:1:2."""
    if "train" not in given:
        raise RunError("it has no training split")
    if len(given) == len(SPLITS):
        return dict(given)
    train = given["train"]
    deal = np.array([name for name in _DEAL if name == "train" or name not in given])
    sites = () if train.sites is None else (train.sites,)
    shuffled = generator(seed, "splits").permutation(len(train.labels))
    order = np.lexsort((shuffled, *sites, train.labels))
    labels = train.labels[order]
    place_in_class = np.arange(len(labels)) - labels.searchsorted(labels)
    splits = dict(given) | train.divide(deal[place_in_class % len(deal)][order.argsort()])
    if len(splits) < len(SPLITS):
        raise RunError("no class has the 3 rows that training, validation and test need")
    return splits
