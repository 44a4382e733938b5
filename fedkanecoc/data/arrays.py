"""Reading data that Python code holds: arrays, DataFrames or a torch Dataset."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fedkanecoc import plugins
from fedkanecoc.data.splits import Split, split_named
from fedkanecoc.errors import RunError
from fedkanecoc.seeds import generator
from fedkanecoc.settings import Settings

_MOST_CHANNELS = 4
_ADVICE = {
    "labels": "Give class numbers or names, and not one-hot rows",
    "sites": "A test split goes in a dict, under the key test",
    "patients": "The order is examples, labels, sites, patients",
}
_FORMS = "(examples, labels), a torch Dataset, or a dict of those under train, val and test"


def read_objects(settings: Settings) -> tuple[dict[str, Split], tuple[str, ...]]:
    """The splits, and if the examples are a table, the names of its columns."""
    import torch

    from fedkanecoc.global_draws import GlobalDraws

    data = plugins.load(settings.dataset)
    # Seeded, so that every process reads the same from a Dataset with random transforms.
    with GlobalDraws(generator(settings.split_seed, "dataset"), torch.device("cpu")).seeded():
        try:
            data = data(**settings.options_of(data)) if callable(data) else data
            by_split = data if isinstance(data, Mapping) else {"train": data}
            parts = {_split_name(name): _parts(rows) for name, rows in by_split.items()}
            splits = {name: _split(*arrays) for name, arrays in parts.items()}
        except Exception as error:
            raise RunError(plugins.describe_error(error)) from error
    shapes = {split.examples.shape[1:] for split in splits.values()}
    names = {tuple(map(str, getattr(examples, "columns", ()))) for examples, *_ in parts.values()}
    if len(shapes) != 1 or len(names) != 1:
        raise RunError("its splits should have examples of one shape, with the same columns")
    [shape], [columns] = shapes, names
    if len(shape) == 1 and not columns:
        columns = tuple(f"x{place}" for place in range(shape[0]))
    return splits, columns


def _split_name(name: object) -> str:
    split = split_named(str(name))
    if not split:
        raise RunError(f"it has the key {name!r}, and should be {_FORMS}")
    return split


def _parts(rows: Any) -> tuple[Any, ...]:
    """The examples, the labels, and perhaps the sites and the patients."""
    from torch.utils.data import Dataset, IterableDataset

    if isinstance(rows, Dataset):
        items = rows if isinstance(rows, IterableDataset) else (rows[n] for n in range(len(rows)))  # type: ignore[arg-type]
        pairs = [(np.asarray(example), np.asarray(label)) for example, label, *_ in items]
        if len({example.shape for example, _ in pairs}) != 1:
            raise RunError("its examples should all have one size; add a Resize transform")
        return tuple(map(np.stack, zip(*pairs, strict=True)))
    if not (isinstance(rows, tuple | list) and 2 <= len(rows) <= 4):
        raise RunError(f"it should be {_FORMS}, not {type(rows).__name__}")
    return tuple(rows)


def _split(examples: Any, *per_row: Any) -> Split:
    examples = _examples(np.asarray(examples))
    texts = []
    for kind, given in zip(_ADVICE, per_row, strict=False):
        values = np.asarray(given)
        if given is not None and values.size != len(examples):
            raise RunError(
                f"its {kind} have the shape {values.shape}, and should be one for each of the "
                f"{len(examples):,} examples. {_ADVICE[kind]}"
            )
        if given is not None and any(value is None or value != value for value in values.flat):
            raise RunError(f"one of its {kind} is missing")
        texts.append(None if given is None else values.ravel().astype(str))
    return Split(examples, *texts)  # type: ignore[arg-type]


def _examples(array: np.ndarray) -> np.ndarray:
    """A table as float64, or images with their channels last."""
    if array.ndim == 2:
        array = array.astype(np.float64)
    elif array.ndim == 3:
        array = array[..., None]
    elif array.ndim == 4 and array.shape[3] > _MOST_CHANNELS >= array.shape[1]:
        array = np.ascontiguousarray(array.transpose(0, 2, 3, 1))
    if array.ndim not in (2, 4) or not array.size or array.shape[3:] > (_MOST_CHANNELS,):
        raise RunError(
            f"its examples have the shape {array.shape}, and should be rows of numbers or 2D "
            f"images with up to {_MOST_CHANNELS} channels"
        )
    if array.dtype.kind not in "uif" or not np.isfinite([array.min(), array.max()]).all():
        raise RunError("an example holds a value that is not a finite number")
    return array
