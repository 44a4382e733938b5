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
from fedkanecoc.data.findings import are_one_hot
from fedkanecoc.data.folders import read_folder
from fedkanecoc.data.images import usual_shape
from fedkanecoc.data.names import MAX_CLASSES, distinct, is_one_of, numbered
from fedkanecoc.data.splits import Split
from fedkanecoc.data.tables.labelled import read_labelled_table, sites_and_splits
from fedkanecoc.errors import RunError
from fedkanecoc.schema import Schema
from fedkanecoc.settings import Settings
from fedkanecoc.settings.files import table_files

MOST_VOXELS_A_SIDE = 128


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
        raise RunError(
            f"dataset: {path} is neither a folder, an .npz file, a .csv table nor a workbook."
        )
    return path


def is_at_hand(settings: Settings) -> bool:
    """Whether the data is on this machine, and can be read without running a user's code."""
    if settings.data == "medmnist":
        return file_of(settings.dataset, settings.image_size, Path(settings.data_dir)).exists()
    return settings.data == "digits" or (
        settings.data not in ("nodes", "python") and Path(settings.dataset).exists()
    )


def read_source(settings: Settings, like: Schema | None, may_add_classes: bool = False) -> Source:
    """With `like`, for a model of that schema."""
    path = locate(settings)
    left_out: dict[str, str] = {}
    if like and settings.data != "python":
        check_kind(settings.data == "table", like)
    if settings.data == "python":
        splits, schema = read_objects(settings, like)
        schema = replace(schema, can_turn=_can_turn(schema, settings))
        if like and schema.columns != like.columns:
            raise RunError(f"the model takes {', '.join(like.columns) or 'images'}")
    elif not path:
        splits = _digits()
        schema = Schema((8, 8, 1), (), value_range=(0, 16), split_seed=settings.split_seed)
    elif settings.data in ("table", "list"):
        label = settings.label_column or (like and like.label_column) or "label"
        splits, schema, left_out = read_labelled_table(path, settings, label, like)
        if settings.data == "list":
            schema = _of_files(splits, settings, schema, like)
    elif settings.data == "folder":
        splits = read_folder(path, settings.layout, like.class_names if like else ())
        schema = _of_files(splits, settings, Schema((), ()), like)
    else:
        splits = read_archive(path)
        shape = next(iter(splits.values())).examples.shape[1:]
        schema = known_schema(path, shape) or Schema(shape, ())
        schema = replace(schema, can_turn=_can_turn(schema, settings))

    if all(split.labels.ndim == 2 for split in splits.values()):
        splits, schema = _with_findings(splits, schema, like, settings)
    elif (like and like.is_multi_label) or any(s.labels.ndim == 2 for s in splits.values()):
        raise RunError("each of its splits should have a row of findings for each example")
    schema = like or replace(schema, class_names=schema.class_names or _classes(splits))
    by_number = settings.data in ("medmnist", "npz", "python")  # elsewhere numbers may start at 1
    if like and may_add_classes and not like.is_multi_label:
        new = [
            name for name in _classes(splits) if not is_one_of(name, like.class_names, by_number)
        ]
        schema = replace(like, class_names=(*like.class_names, *new))
    for name, split in splits.items():
        positions = np.arange(len(split.labels)) if split.positions is None else split.positions
        names = split.names
        if names is None:
            names = np.array([f"{name}:{position}" for position in positions], object)
        labels = split.labels
        if not schema.is_multi_label:
            labels = numbered(labels, schema.class_names, by_number)
        splits[name] = replace(split, labels=labels, positions=positions, names=names)
    return Source(splits, schema, left_out)


def has_sites(settings: Settings) -> bool:
    """Whether a folder, an npz file or a Python object has several. It decodes no image file."""
    path = Path(settings.dataset)
    if settings.data in ("table", "list"):
        return bool(sites_and_splits([file.name for file in table_files(path)])[0])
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


def usual_image_shape(settings: Settings) -> tuple[int, ...] | None:
    """Of the files of a folder or a list, apart from the test split's, once they are cropped."""
    path = Path(settings.dataset)
    if not (settings.has_image_files and path.exists()):
        return None
    with naming(path):
        if settings.data == "list":
            splits = read_labelled_table(path, settings, settings.label_column or "label").splits
        else:
            splits = read_folder(path, settings.layout, ())
        shape = usual_shape(next(iter(splits.values())).examples)
    return tuple(min(side, settings.crop or side) for side in shape)


@contextmanager
def naming(source: Path | str) -> Iterator[None]:
    """Readers say what is wrong, and this adds where."""
    try:
        yield
    except RunError as error:
        raise RunError(f"Cannot use {source}: {error}.") from error


def check_kind(is_table: bool, schema: Schema) -> None:
    if is_table != bool(schema.columns):
        raise RunError(f"the model takes {'a table' if schema.columns else 'images'}")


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


def _of_files(
    splits: Mapping[str, Split], settings: Settings, schema: Schema, like: Schema | None
) -> Schema:
    if like:
        return schema
    first = next(iter(splits.values())).examples[:1]
    is_volume = len(usual_shape(first)) == 3
    if is_volume and settings.image_size > MOST_VOXELS_A_SIDE:
        raise RunError(f"its volumes can have an image-size of at most {MOST_VOXELS_A_SIDE}")
    if is_volume and (settings.crop or settings.site_crops):
        raise RunError("its volumes cannot be cropped")
    side, crops = settings.image_size, _checked_crops(settings, splits)
    schema = replace(schema, shape=(side, side, side, 1) if is_volume else (side, side, 3))
    schema = replace(schema, crop=(settings.crop, settings.crop), site_crops=crops)
    return replace(schema, can_turn=_can_turn(schema, settings))


def _can_turn(schema: Schema, settings: Settings) -> bool:
    is_square = not schema.columns and len(set(schema.shape[:-1])) == 1
    return is_square and (schema.can_turn or settings.turnable == "true")


def _with_findings(
    splits: dict[str, Split], schema: Schema, like: Schema | None, settings: Settings
) -> tuple[dict[str, Split], Schema]:
    """An array in which every row has exactly one finding is one of classes."""
    counts = {split.labels.shape[1] for split in splits.values()}
    if len(counts) > 1 or max(counts) > MAX_CLASSES:
        raise RunError(f"its splits should have the same findings, and at most {MAX_CLASSES}")
    is_array = settings.data not in ("table", "list")
    is_one_hot = is_array and all(are_one_hot(split.labels) for split in splits.values())
    if is_one_hot and not (like and like.is_multi_label):
        return {
            k: replace(s, labels=s.labels.argmax(axis=1).astype(str)) for k, s in splits.items()
        }, schema

    names = schema.class_names or tuple(map(str, range(max(counts))))
    if like and not is_array and names != like.class_names:
        raise RunError(f"the model's findings are {', '.join(like.class_names)}")
    if len(names) != max(counts) or (
        like and (not like.is_multi_label or len(like.class_names) != len(names))
    ):
        raise RunError(f"its {max(counts)} findings are not those of the model or the set")
    return splits, replace(schema, class_names=names, is_multi_label=True)


def _checked_crops(settings: Settings, splits: Mapping[str, Split]) -> tuple[tuple[str, int], ...]:
    sites = {site for split in splits.values() if split.sites is not None for site in split.sites}
    for site, _ in settings.crops_by_site:
        if site.casefold() not in map(str.casefold, sites):
            known = ", ".join(sorted(sites)) or "none"
            raise RunError(f"site-crops names {site!r}, and its sites are: {known}")
    return settings.crops_by_site


def _digits() -> dict[str, Split]:
    from sklearn.datasets import load_digits

    digits = load_digits()
    return {"train": Split(digits.images[..., None], digits.target.astype(str))}
