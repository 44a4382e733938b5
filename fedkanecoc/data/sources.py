"""Reading what `dataset` names, as it is: its splits, if any, and what its rows look like."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedkanecoc.catalogue import fetch, file_of, known_schema
from fedkanecoc.data.archives import read_archive, read_archive_sites
from fedkanecoc.data.arrays import read_objects
from fedkanecoc.data.folders import read_folder
from fedkanecoc.data.labelled_tables import read_labelled_table
from fedkanecoc.data.names import MAX_CLASSES, distinct, numbered
from fedkanecoc.data.splits import Split
from fedkanecoc.errors import RunError
from fedkanecoc.schema import Schema
from fedkanecoc.settings import Settings


class Source(NamedTuple):
    splits: dict[str, Split]  # with class numbers for labels
    schema: Schema
    left_out: dict[str, str]  # a table's columns that are no inputs, each with the reason


def locate(settings: Settings) -> Path | None:
    """None for digits and for Python objects. A MedMNIST file is downloaded if it is absent."""
    if settings.data in ("digits", "python"):
        return None
    if settings.data == "nodes":
        raise RunError("dataset: the rows are on the nodes, so name other data.")
    if settings.data == "medmnist":
        return fetch(settings.dataset, settings.image_size, Path(settings.data_dir))
    if not (path := Path(settings.dataset)).exists():
        raise RunError(f"dataset: there is no {path}.")
    if settings.data == "folder" and not path.is_dir():
        raise RunError(f"dataset: {path} is neither a folder, an .npz file nor a .csv table.")
    return path


def is_at_hand(settings: Settings) -> bool:
    """Whether the data is on this machine, and can be read without running a user's code."""
    if settings.data == "medmnist":
        return file_of(settings.dataset, settings.image_size, Path(settings.data_dir)).exists()
    return settings.data == "digits" or (
        settings.data not in ("nodes", "python") and Path(settings.dataset).exists()
    )


def read_source(settings: Settings, like: Schema | None) -> Source:
    """With `like`, for a model of that schema."""
    path = locate(settings)
    left_out: dict[str, str] = {}
    if like and settings.data != "python":
        check_kind(settings.data == "table", like)
    if settings.data == "python":
        splits, columns = read_objects(settings)
        shape = next(iter(splits.values())).examples.shape[1:]
        is_square = len(shape) > 1 and shape[0] == shape[1]
        schema = Schema(shape, (), columns=columns, can_turn=settings.turnable and is_square)
        if like and columns != like.columns:
            raise RunError(f"the model takes {', '.join(like.columns) or 'images'}")
    elif not path:
        splits = _digits()
        schema = Schema((8, 8, 1), (), value_range=(0, 16), split_seed=settings.split_seed)
    elif settings.data == "table":
        label = settings.label_column or (like and like.label_column) or "label"
        splits, columns, left_out = read_labelled_table(
            path, settings, label, like.columns if like else ()
        )
        schema = Schema((len(columns),), (), columns=columns, label_column=label)
    elif settings.data == "folder":
        splits = read_folder(path, settings.layout, like.class_names if like else ())
        shape = settings.image_size, settings.image_size, 3
        schema = Schema(shape, (), crop=(settings.crop, settings.crop), can_turn=settings.turnable)
    else:
        splits = read_archive(path)
        height, width, _ = shape = next(iter(splits.values())).examples.shape[1:]
        schema = known_schema(path, shape) or Schema(shape, ())
        can_turn = (schema.can_turn or settings.turnable) and height == width
        schema = replace(schema, can_turn=can_turn)
    schema = like or replace(schema, class_names=schema.class_names or _classes(splits))
    by_number = settings.data in ("medmnist", "npz", "python")  # elsewhere numbers may start at 1
    splits = {
        name: replace(
            split,
            labels=numbered(split.labels, schema.class_names, by_number),
            positions=np.arange(len(split.labels)) if split.positions is None else split.positions,
        )
        for name, split in splits.items()
    }
    return Source(splits, schema, left_out)


def has_sites(settings: Settings) -> bool:
    """Whether a folder, an npz file or a Python object has several. It decodes no image file."""
    path = Path(settings.dataset)
    if settings.data != "python" and not path.exists():
        return False
    locate(settings)
    with naming(path):
        if settings.data == "python":
            sites = next(iter(read_objects(settings)[0].values())).sites
        elif settings.data == "npz":
            sites = read_archive_sites(path)
        else:
            sites = next(iter(read_folder(path, settings.layout, ()).values())).sites
    return sites is not None and len(distinct(sites)) > 1


@contextmanager
def naming(source: Path | str) -> Iterator[None]:
    """Readers say what is wrong, and this adds where."""
    try:
        yield
    except RunError as error:
        raise RunError(f"Cannot use {source}: {error}.") from error


def check_kind(is_table: bool, schema: Schema) -> None:
    if is_table != bool(schema.columns):
        raise RunError(f"the model takes {'a CSV table' if schema.columns else 'images'}")


def _classes(splits: Mapping[str, Split]) -> tuple[str, ...]:
    labels = np.concatenate([split.labels for split in splits.values()])
    names = distinct(labels)
    if len(names) > MAX_CLASSES:
        raise RunError(f"it has {len(names):,} different labels; the limit is {MAX_CLASSES}")
    if len(names) > max(20, len(labels) / 3):
        raise RunError(
            f"its {len(labels):,} rows have {len(names)} labels, so those are no classes"
        )
    return names


def _digits() -> dict[str, Split]:
    from sklearn.datasets import load_digits

    digits = load_digits()
    return {"train": Split(digits.images[..., None], digits.target.astype(str))}
