"""Data sets in memory: three splits, of 8-bit images or of a table's numbers."""

import hashlib
import os
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from fedkanecoc import plugins
from fedkanecoc.data import images
from fedkanecoc.data.copies import number_copies
from fedkanecoc.data.depths import EIGHT_BITS
from fedkanecoc.data.folders import find_images
from fedkanecoc.data.lists import listed_files
from fedkanecoc.data.names import distinct, numbered
from fedkanecoc.data.on_disk import pieces
from fedkanecoc.data.sources import is_at_hand, locate, naming, read_source
from fedkanecoc.data.splits import SPLITS, Split, complete, count_labels, with_fold_as_test
from fedkanecoc.data.tables.table import Table
from fedkanecoc.errors import RunError
from fedkanecoc.schema import Schema
from fedkanecoc.settings import Settings, describe, setting_names
from fedkanecoc.settings.files import table_files
from fedkanecoc.storage import file_sha256

DATA_SETTINGS = [name for name in setting_names() if describe(name)["group"] == "Data"]
_NAMES_SHOWN, _FEW_LEVELS = 12, 32
_loading = threading.Lock()


@dataclass(frozen=True, eq=False)
class Dataset:
    train: Split
    val: Split
    test: Split
    schema: Schema
    site_names: tuple[str, ...]  # of the training rows
    left_out: dict[str, str]  # a table's columns that are no inputs, each with the reason
    sha256: str

    @cached_property
    def seen_in_training(self) -> dict[str, np.ndarray]:
        """Which test rows are `copies` of training rows, and which are of `training_patients`.
        A split that the data gives may have both."""
        train, test = self.train, self.test
        of_test, of_train = number_copies(test.examples, train.examples)
        seen = {"copies": np.isin(of_test, of_train)}
        if train.patients is not None and test.patients is not None:
            seen["training_patients"] = np.isin(test.patients, train.patients)
        return seen

    def in_words(self, with_counts: bool = True) -> str:
        """So that a misread file shows at once."""
        schema, splits = self.schema, (self.train, self.val, self.test)
        counts = (len(split.labels) for split in splits)
        text = "Read {:,} training, {:,} validation and {:,} test rows".format(*counts)
        text = text if with_counts else "Read rows"
        if not schema.columns:
            text += f" of {' x '.join(map(str, schema.shape))}"
        patients = {name for s in splits if s.patients is not None for name in s.patients}
        if patients and with_counts:
            text += f"; {len(patients):,} patients"
        labels = "findings" if schema.is_multi_label else "classes"
        lists = {labels: schema.class_names, "sites": self.site_names, "columns": schema.columns}
        for kind, names in lists.items():
            if names:
                more = ", ..." if len(names) > _NAMES_SHOWN else ""
                text += f"; {len(names)} {kind} ({', '.join(names[:_NAMES_SHOWN])}{more})"
        return f"{text}."


def load_dataset(
    settings: Settings,
    like: Schema | None = None,
    wanted: tuple[str, ...] = SPLITS,
    may_add_classes: bool = False,
) -> Dataset:
    """Read once for as long as its files stay the same, and shared by all threads. With `like`,
    as that schema has it."""
    values = settings.to_dict()
    own = set(values) - set(setting_names()) if settings.data == "python" else set()
    reading = Settings.stored({name: values[name] for name in (*DATA_SETTINGS, *own)})
    with _loading:
        path = locate(settings)
        with naming(path or settings.dataset):
            stamp = _stamp(settings, path) if path else plugins.generation
            return _load(reading, like, wanted, may_add_classes, stamp)


def read_ahead(settings: Settings) -> None:
    """Begin to unpack a MedMNIST file on another thread, for a later `load_dataset` to find.

    Other data may need more packages, and two threads cannot safely import at once.
    """

    def read() -> None:
        with suppress(Exception):  # the later call meets it again, and reports it
            load_dataset(settings)

    has_other_schema = bool(settings.start_from)
    if settings.data == "medmnist" and is_at_hand(settings) and not has_other_schema:
        threading.Thread(target=read, daemon=True).start()


@lru_cache(maxsize=1)
def _load(
    settings: Settings,
    like: Schema | None,
    wanted: tuple[str, ...],
    may_add_classes: bool,
    _stamp: int,
) -> Dataset:
    given, schema, left_out = read_source(settings, like, may_add_classes)
    if settings.has_image_files:  # decoded first, so that copies can be found
        given = {name: _decoded(split, schema) for name, split in given.items()}
    by_group = settings.split_by == "group"
    if settings.folds and wanted == SPLITS:
        given = with_fold_as_test(
            given, settings.folds, settings.fold, settings.split_seed, by_group
        )
    splits = complete(given, settings.split_seed, wanted, by_group)
    if settings.has_image_files and not like:
        schema, splits = _fit_to_files(schema, splits)
    elif not settings.has_image_files and not schema.columns:
        if not (like or settings.data == "digits"):
            schema = images.described(splits["val"].examples, schema)
            brightest = float(splits["val"].examples.max()) if settings.data == "python" else 0
            is_dim = schema.value_range == EIGHT_BITS and 0 < brightest <= _FEW_LEVELS
            if is_dim:  # as scikit-learn's digits are
                schema = replace(schema, value_range=(0, brightest))
        splits = {
            name: replace(split, examples=images.conform(split.examples, schema))
            for name, split in splits.items()
        }
    train, val, test = splits.values()
    if "train" in wanted and not like:
        _check_trained(train, given, schema)
    site_names = () if train.sites is None else distinct(train.sites)
    if train.sites is not None:
        train = replace(train, sites=numbered(train.sites, site_names))
    return Dataset(train, val, test, schema, site_names, left_out, _sha256(settings, splits))


def _decoded(split: Split, schema: Schema) -> Split:
    files = split.examples if split.files is None else split.files
    return replace(split, examples=images.conform(files, schema, split.sites), files=files)


def _fit_to_files(schema: Schema, splits: dict[str, Split]) -> tuple[Schema, dict[str, Split]]:
    """The depth comes from the split that the server holds. The test split decides nothing."""
    assert splits["val"].files is not None
    schema = images.described(splits["val"].files, schema)
    if schema.value_range != EIGHT_BITS:
        splits = {name: _decoded(split, schema) for name, split in splits.items()}
    if not schema.is_volume and images.is_grey(splits["train"].examples, splits["val"].examples):
        schema = replace(schema, shape=(*schema.shape[:2], 1))
        levels = Schema(schema.shape, ())
        splits = {
            name: replace(split, examples=images.conform(split.examples, levels))
            for name, split in splits.items()
        }
    return schema, splits


def _check_trained(train: Split, given: Mapping[str, Split], schema: Schema) -> None:
    labels = np.concatenate([split.labels for split in given.values()])
    held, trained = (count_labels(x, len(schema.class_names)) for x in (labels, train.labels))
    if len(untrained := np.flatnonzero((held > 0) & (trained == 0))):
        raise RunError(f"the class {schema.class_names[untrained[0]]!r} has no training rows")


def _stamp(settings: Settings, path: Path) -> int:
    files = [*(table_files(path) or find_images(path))] if path.is_dir() else [path]
    if settings.data == "list":
        table = Table.read(path, [settings.image_column])
        files += filter(os.path.isfile, listed_files(table, settings.image_column, path))
    facts = ((file, os.stat(file)) for file in files)
    return hash(tuple((file, stat.st_mtime_ns, stat.st_size) for file, stat in facts))


def _sha256(settings: Settings, splits: Mapping[str, Split]) -> str:
    """Of the file, where there is a single one; else of the images as they are used."""
    if (path := locate(settings)) and path.is_file() and not settings.has_image_files:
        return file_sha256(path)
    digest = hashlib.sha256()
    if path and settings.data == "table":
        for file in table_files(path):
            digest.update(f"{file.name} {file_sha256(file)}".encode(errors="replace"))
        return digest.hexdigest()
    for split in splits.values():
        for part in (*pieces(split.examples), split.labels, split.sites):
            digest.update(b"" if part is None else part.tobytes())
    return digest.hexdigest()
