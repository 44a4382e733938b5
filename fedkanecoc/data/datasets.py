"""Data sets in memory: three splits, of 8-bit images or of a table's numbers."""

import hashlib
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from fedkanecoc.data import images
from fedkanecoc.data.archives import read_archive
from fedkanecoc.data.catalogue import fetch, known_schema
from fedkanecoc.data.folders import find_images, read_folder
from fedkanecoc.data.names import MAX_CLASSES, distinct, numbered
from fedkanecoc.data.splits import SPLITS, Split, complete
from fedkanecoc.data.tables import read_labelled_table
from fedkanecoc.errors import RunError
from fedkanecoc.schema import Schema
from fedkanecoc.settings import Settings, describe, setting_names

DATA_SETTINGS = [name for name in setting_names() if describe(name)["group"] == "Data"]
_loading = threading.Lock()


@dataclass(frozen=True, eq=False)
class Dataset:
    train: Split
    val: Split
    test: Split
    schema: Schema
    site_names: tuple[str, ...]  # of the training rows
    sha256: str

    def in_words(self) -> str:
        """So that a misread file shows at once."""
        schema, counts = self.schema, (len(s.labels) for s in (self.train, self.val, self.test))
        text = "Read {:,} training, {:,} validation and {:,} test rows".format(*counts)
        if not schema.columns:
            text += f" of {' x '.join(map(str, schema.shape))}"
        lists = {"classes": schema.class_names, "sites": self.site_names, "columns": schema.columns}
        for kind, names in lists.items():
            more = ", ..." * (len(names) > 12)
            text += f"; {len(names)} {kind} ({', '.join(names[:12])}{more})" * bool(names)
        return f"{text}."


def load_dataset(
    settings: Settings, like: Schema | None = None, wanted: tuple[str, ...] = SPLITS
) -> Dataset:
    """Read once for as long as its files stay the same, and shared by all threads. With `like`,
    as that schema has it."""
    values = settings.to_dict()
    reading = Settings.parse({name: values[name] for name in DATA_SETTINGS})
    with _loading:
        path = _locate(settings)
        with naming(path or settings.dataset):
            return _load(reading, settings.partition == "natural", like, wanted, _stamp(path))


def load_held_out(settings: Settings, like: Schema) -> tuple[str, Split]:
    """The test split if the source has one, or else all its rows; and which of the two."""
    with naming(_locate(settings) or settings.dataset):
        given, _ = _read(settings, like, expect_sites=True)
        parts = [
            _numbered(given[name], like, settings)
            for name in (["test"] if "test" in given else given)
        ]
        examples = np.concatenate([_conformed(part, like).examples for part in parts])
    rows = Split(examples, np.concatenate([part.labels for part in parts]))
    return "test" if "test" in given else "all", rows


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


@lru_cache(maxsize=1)
def _load(
    settings: Settings,
    expect_sites: bool,
    like: Schema | None,
    wanted: tuple[str, ...],
    _stamp: int,
) -> Dataset:
    given, schema = _read(settings, like, expect_sites)
    splits = complete(
        {k: _numbered(v, schema, settings) for k, v in given.items()}, settings.split_seed, wanted
    )
    if not (like or schema.columns or settings.data == "digits"):
        # Of the split that the server holds.
        schema = replace(schema, value_range=images.range_of(splits["val"].examples))
    splits = {name: _conformed(splits[name], schema) for name in SPLITS}
    if not like and settings.data == "folder" and all(map(_is_grey, splits.values())):
        schema = replace(schema, shape=(*schema.shape[:2], 1))
        splits = {k: replace(v, examples=v.examples[..., :1].copy()) for k, v in splits.items()}
    train, val, test = splits.values()
    site_names = () if train.sites is None else distinct(train.sites)
    if train.sites is not None:
        train = replace(train, sites=numbered(train.sites, site_names))
    return Dataset(train, val, test, schema, site_names, _sha256(settings, splits))


def _read(
    settings: Settings, like: Schema | None, expect_sites: bool
) -> tuple[dict[str, Split], Schema]:
    path, crop = _locate(settings), (settings.crop, settings.crop)
    if like:
        check_kind(settings.data == "table", like)
    if not path:
        given, schema = _digits(), Schema((8, 8, 1), (), value_range=(0, 16))
    elif settings.data == "table":
        label = settings.label_column or (like and like.label_column) or "label"
        given, columns = read_labelled_table(
            path, label, settings.site_column, settings.ignored, like.columns if like else ()
        )
        schema = Schema((len(columns),), (), columns=columns, label_column=label)
    elif settings.data == "folder":
        given = read_folder(path, expect_sites)
        shape = settings.image_size, settings.image_size, 3
        schema = Schema(shape, (), crop=crop, can_turn=settings.turnable)
    else:
        given = read_archive(path)
        height, width, _ = shape = next(iter(given.values())).examples.shape[1:]
        schema = known_schema(path, shape) or Schema(shape, ())
        schema = replace(
            schema, can_turn=(schema.can_turn or settings.turnable) and height == width
        )
    if like or schema.class_names:
        return given, like or schema
    return given, replace(schema, class_names=_classes(given))


def _classes(given: Mapping[str, Split]) -> tuple[str, ...]:
    labels = np.concatenate([split.labels for split in given.values()])
    names = distinct(labels)
    if len(names) > MAX_CLASSES:
        raise RunError(f"it has {len(names):,} different labels; the limit is {MAX_CLASSES}")
    if len(names) > max(20, len(labels) / 3):
        raise RunError(
            f"its {len(labels):,} rows have {len(names)} labels, so those are no classes"
        )
    trained = numbered(given["train"].labels if "train" in given else labels, names)
    if untrained := set(range(len(names))) - set(trained.tolist()):
        raise RunError(f"the class {names[min(untrained)]!r} has no training rows")
    return names


def _digits() -> dict[str, Split]:
    from sklearn.datasets import load_digits

    digits = load_digits()
    return {"train": Split(digits.images[..., None], digits.target.astype(str))}


def _numbered(split: Split, schema: Schema, settings: Settings) -> Split:
    by_number = settings.data in ("medmnist", "npz")  # elsewhere they may start at 1
    return replace(split, labels=numbered(split.labels, schema.class_names, by_number))


def _conformed(split: Split, schema: Schema) -> Split:
    return (
        split if schema.columns else replace(split, examples=images.conform(split.examples, schema))
    )


def _is_grey(split: Split) -> bool:
    return bool((split.examples == split.examples[..., :1]).all())


def _locate(settings: Settings) -> Path | None:
    if settings.data == "digits":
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


def _stamp(path: Path | None) -> int:
    files = [] if not path else find_images(path) if path.is_dir() else [path]
    facts = ((file, Path(file).stat()) for file in files)
    return hash(tuple((file, stat.st_mtime_ns, stat.st_size) for file, stat in facts))


def _sha256(settings: Settings, splits: Mapping[str, Split]) -> str:
    """Of the file, where there is a single one; else of the images as they are used."""
    if (path := _locate(settings)) and path.is_file():
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    digest = hashlib.sha256()
    for split in splits.values():
        for part in (split.examples, split.labels, split.sites):
            digest.update(b"" if part is None else part.tobytes())
    return digest.hexdigest()
