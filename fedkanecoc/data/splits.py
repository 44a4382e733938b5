"""Labelled rows, and drawing the splits that a source lacks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fedkanecoc.errors import RunError
from fedkanecoc.seeds import generator

SPLITS = ("train", "val", "test")

SPELLINGS = {name: name for name in SPLITS} | {
    "training": "train",
    "valid": "val",
    "validation": "val",
    "testing": "test",
}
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
    return SPELLINGS.get(text.strip().lower())


def complete(
    given: Mapping[str, Split], seed: int, wanted: Sequence[str] = SPLITS
) -> dict[str, Split]:
    """Deals the first split's rows of each class, site by site, to the `wanted` splits that are
    missing: 7:1:2. Those that are not wanted come back empty."""
    if "train" in wanted and "train" not in given:
        raise RunError("it has no training split")
    source = next(name for name in SPLITS if name in given)
    pool = given[source]
    splits = dict(given)
    if missing := set(wanted) - set(given):
        deal = np.array([name for name in _DEAL if name in missing | ({source} & set(wanted))])
        sites = () if pool.sites is None else (pool.sites,)
        shuffled = generator(seed, "splits").permutation(len(pool.labels))
        order = np.lexsort((shuffled, *sites, pool.labels))
        labels = pool.labels[order]
        place_in_class = np.arange(len(labels)) - labels.searchsorted(labels)
        splits |= pool.divide(deal[place_in_class % len(deal)][order.argsort()])
    if set(wanted) - set(splits):
        raise RunError(f"no class has enough rows for the splits {', '.join(wanted)}")
    return {name: splits[name] if name in wanted else pool.take(np.arange(0)) for name in SPLITS}
