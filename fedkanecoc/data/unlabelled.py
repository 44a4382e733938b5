"""Reading the files that a model is asked about."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

import numpy as np

from fedkanecoc.catalogue import schema_for
from fedkanecoc.data.archives import read_archive_images
from fedkanecoc.data.folders import find_images
from fedkanecoc.data.images import framings, join_framings
from fedkanecoc.data.lists import image_column, listed_files
from fedkanecoc.data.sources import check_kind, naming
from fedkanecoc.data.tables.columns import read_like, required_columns
from fedkanecoc.data.tables.table import Table
from fedkanecoc.errors import RunError
from fedkanecoc.schema import Schema
from fedkanecoc.settings.files import kind_of


def read_inputs(paths: Sequence[Path], schema: Schema) -> tuple[list[str], np.ndarray]:
    """A name for each example, and its `framings`; a table's row has one. A path is an image, a
    folder of images, an npz file or a table; a row of the last two is named `file:number`."""
    for path in paths:
        if not path.exists():
            raise RunError(f"There is no {path}.")
    names, examples = zip(*_parts(paths, schema), strict=True)
    return [name for part in names for name in part], join_framings(examples)


def _parts(paths: Sequence[Path], schema: Schema) -> Iterator[tuple[list[str], np.ndarray]]:
    for kind, group in groupby(paths, kind_of):
        files: list[str] = []  # gathered, so that they are decoded side by side
        for path in group:
            with naming(path):
                if kind == "table" and not schema.columns:
                    files += _listed(path)
                    continue
                check_kind(kind == "table", schema)
                if kind == "table":
                    table = Table.read(path, required_columns(schema), likely=schema.columns)
                    rows = read_like(table, schema)
                    table.faults.check()
                    yield table.row_names(path).tolist(), rows[:, None]
                elif kind == "npz":
                    images = framings(read_archive_images(path), schema_for(path, schema))
                    yield [f"{path}:{row}" for row in range(len(images))], images
                else:
                    files += find_images(path) if path.is_dir() else [str(path)]
        if files:
            with naming("the inputs"):
                yield files, framings(np.array(files, object), schema)


def _listed(path: Path) -> list[str]:
    table = Table.read(path, [])
    column = image_column(table, path)
    if not column:
        raise RunError("the model takes images, and no column names image files that are there")
    files = listed_files(table, column, path)
    table.faults.check()
    return files.tolist()
