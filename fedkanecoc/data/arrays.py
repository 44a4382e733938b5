"""Reading data that Python code holds: arrays, DataFrames or a torch Dataset."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fedkanecoc import plugins
from fedkanecoc.data.findings import labels_of_array
from fedkanecoc.data.splits import Split, split_named
from fedkanecoc.data.tables.columns import read_frames
from fedkanecoc.errors import RunError
from fedkanecoc.schema import Schema
from fedkanecoc.seeds import generator
from fedkanecoc.settings import Settings

_MOST_CHANNELS = 4
_ADVICE = {
    "sites": "A test split goes in a dict, under the key test",
    "patients": "The order is examples, labels, sites, patients",
}
_UNLIKE = "its splits should have examples of one shape, with the same columns"
_FORMS = "(examples, labels), a torch Dataset, or a dict of those under train, val and test"


def read_objects(settings: Settings, like: Schema | None = None) -> tuple[dict[str, Split], Schema]:
    """The splits, and what their examples look like. A table is read `like` a model's, if given."""
    import torch

    from fedkanecoc.global_draws import GlobalDraws

    data = plugins.load(settings.dataset)
    # Seeded, so that every process reads the same from a Dataset with random transforms.
    with GlobalDraws(generator(settings.split_seed, "dataset"), torch.device("cpu")).seeded():
        try:
            data = data(**settings.options_of(data)) if callable(data) else data
            by_split = data if isinstance(data, Mapping) else {"train": data}
            parts = {_split_name(name): _parts(rows) for name, rows in by_split.items()}
            examples, table = _tables([own[0] for own in parts.values()], like)
            splits = {
                name: _split(rows, *parts[name][1:])
                for name, rows in zip(parts, examples, strict=True)
            }
        except Exception as error:
            raise RunError(plugins.describe_error(error)) from error
    shapes = {split.examples.shape[1:] for split in splits.values()}
    if len(shapes) != 1:
        raise RunError(_UNLIKE)
    [shape] = shapes
    if table or len(shape) > 1:
        return splits, table or Schema(shape, ())
    return splits, Schema(shape, (), columns=tuple(f"x{place}" for place in range(shape[0])))


def _tables(examples: list[Any], like: Schema | None) -> tuple[list[Any], Schema | None]:
    """If the examples are DataFrames, their rows as numbers, and their columns."""
    names = {tuple(map(str, getattr(part, "columns", ()))) for part in examples}
    if len(names) != 1:
        raise RunError(_UNLIKE)
    [columns] = names
    if not columns:
        return examples, None

    schema = Schema((len(columns),), (), columns=columns)
    like = like if like and like.columns else None
    is_plain = not like or (like.columns == columns and not like.column_types)
    if is_plain and all(kind.kind in "buif" for part in examples for kind in part.dtypes):
        return [part.to_numpy(np.float64, na_value=np.nan) for part in examples], schema
    rows, types = read_frames(examples, like)
    return rows, like or schema.with_types(types)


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


def _split(examples: Any, labels: Any, *per_row: Any) -> Split:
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
    return Split(examples, labels_of_array(np.asarray(labels), len(examples)), *texts)


def _examples(array: np.ndarray) -> np.ndarray:
    """A table as float64, or images with their channels last."""
    if array.ndim == 2:
        array = array.astype(np.float64)
    elif array.ndim > 3 and array.shape[-1] > _MOST_CHANNELS >= array.shape[1]:
        array = np.ascontiguousarray(np.moveaxis(array, 1, -1))
    elif array.ndim == 3 or (array.ndim == 4 and array.shape[-1] > _MOST_CHANNELS):
        array = array[..., None]

    if array.ndim not in (2, 4, 5) or not array.size or array.shape[4:] > (1,):
        raise RunError(
            f"its examples have the shape {array.shape}, and should be rows of numbers, images "
            f"with up to {_MOST_CHANNELS} channels, or volumes with one"
        )
    values = array[~np.isnan(array)] if array.ndim == 2 else array  # a table may have gaps
    is_numeric = array.dtype.kind in "uif" and values.size
    if not (is_numeric and np.isfinite([values.min(), values.max()]).all()):
        raise RunError("an example holds a value that is not a finite number")
    return array
