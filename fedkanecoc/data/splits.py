"""Labelled rows, and drawing the splits that a source lacks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fedkanecoc.data.copies import number_copies
from fedkanecoc.data.groups import link, representatives
from fedkanecoc.data.on_disk import Examples, joined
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
    """A reader gives examples as it found them, and text for all else. In a `Dataset` the
    examples are 8-bit images or float64 columns, and the labels are class numbers. In multi-label
    data they are rows x findings instead, of 1 for present, 0 for absent and -1 for not known."""

    examples: Examples
    labels: np.ndarray
    sites: np.ndarray | None = None
    patients: np.ndarray | None = None
    files: np.ndarray | None = None  # that the examples were decoded from
    positions: np.ndarray | None = None  # of the rows in their table or array, counted from 0
    names: np.ndarray | None = None  # an image's file, a table's `file:line`, or `split:position`

    @property
    def classes(self) -> np.ndarray:
        """What rows are dealt by."""
        return as_classes(self.labels)

    def take(self, rows: np.ndarray) -> "Split":
        return Split(**{name: part[rows] for name, part in vars(self).items() if part is not None})

    def divide(self, names: np.ndarray) -> dict[str, "Split"]:
        """By the name of each row's split."""
        return {name: self.take(names == name) for name in SPLITS if (names == name).any()}


def as_classes(labels: np.ndarray) -> np.ndarray:
    """A row with several findings counts for its rarest. One with none comes after all findings."""
    if labels.ndim == 1:
        return labels
    is_present = labels == 1
    rarest = np.where(is_present, is_present.sum(axis=0), np.inf).argmin(axis=1)
    return np.where(is_present.any(axis=1), rarest, labels.shape[1])


def count_labels(labels: np.ndarray, classes: int) -> np.ndarray:
    """The rows of each class, or with each finding."""
    return np.bincount(labels, minlength=classes) if labels.ndim == 1 else (labels == 1).sum(axis=0)


def join(splits: Sequence[Split]) -> Split:
    names = [name for name in vars(splits[0]) if all(vars(s)[name] is not None for s in splits)]
    return Split(**{name: joined([vars(s)[name] for s in splits]) for name in names})


def split_named(text: str) -> str | None:
    return SPELLINGS.get(text.strip().lower())


def complete(
    given: Mapping[str, Split], seed: int, wanted: Sequence[str] = SPLITS, by_group: bool = True
) -> dict[str, Split]:
    """Draws the `wanted` splits that are missing from the first one, 7:1:2 within each class and
    site. `by_group` keeps a patient's rows together, and the copies of an example. Splits that
    are not wanted come back empty."""
    if "train" in wanted and "train" not in given:
        raise RunError("it has no training split")
    source = next(name for name in SPLITS if name in given)
    pool = given[source]
    splits = dict(given)
    if missing := set(wanted) - set(given):
        deal = np.array([name for name in _DEAL if name in missing | ({source} & set(wanted))])
        groups = groups_of(pool) if by_group else np.arange(len(pool.labels))
        splits |= pool.divide(
            _dealt(pool, representatives(groups, pool.classes), deal, seed)[groups]
        )
    if set(wanted) - set(splits):
        raise RunError(
            f"no class has enough {'different rows' if pool.patients is None else 'patients'} "
            f"for the splits {', '.join(wanted)}"
        )
    return {name: splits[name] if name in wanted else pool.take(np.arange(0)) for name in SPLITS}


def with_fold_as_test(
    given: Mapping[str, Split], folds: int, fold: int, seed: int, by_group: bool = True
) -> dict[str, Split]:
    """All rows are dealt into folds, within each class and site. One is the test split, and the
    others are for training."""
    pool = join(list(given.values()))
    groups = groups_of(pool) if by_group else np.arange(len(pool.labels))
    if groups.max() + 1 < 2 * folds:
        raise RunError(f"it has too few rows or patients for {folds} folds")
    chosen = representatives(groups, pool.classes)
    turns = _shuffled_by_class_and_site(pool, chosen, seed).argsort()
    return pool.divide(np.where(turns[groups] % folds == fold, "test", "train"))


def independent_counts(rows: Split, classes: int) -> np.ndarray:
    """For each class, in how many groups it has rows. A group counts like one row in a test."""
    if rows.labels.ndim == 2:
        return count_labels(rows.labels, classes)
    pairs = np.unique(np.c_[groups_of(rows), rows.labels], axis=0)
    return np.bincount(pairs[:, 1], minlength=classes)


def groups_of(pool: Split) -> np.ndarray:
    """A number for each row, which a patient's rows share, and the copies of an example."""
    [copies] = number_copies(pool.examples)
    return link(copies) if pool.patients is None else link(copies, pool.patients)


def _dealt(pool: Split, rows: np.ndarray, deal: np.ndarray, seed: int) -> np.ndarray:
    """The split of each of these rows. Each class takes the splits of `deal` in turn."""
    order = _shuffled_by_class_and_site(pool, rows, seed)
    labels = pool.classes[rows][order]
    place_in_class = np.arange(len(labels)) - labels.searchsorted(labels)
    return deal[place_in_class % len(deal)][order.argsort()]


def _shuffled_by_class_and_site(pool: Split, rows: np.ndarray, seed: int) -> np.ndarray:
    sites = () if pool.sites is None else (pool.sites[rows],)
    shuffled = generator(seed, "splits").permutation(len(rows))
    return np.lexsort((shuffled, *sites, pool.classes[rows]))
