"""A table that lists image files, with their labels and perhaps sites, patients and splits."""

import os
import re
from functools import lru_cache
from pathlib import Path

import numpy as np

from fedkanecoc.data.folders import IMAGE_ENDINGS
from fedkanecoc.data.scans import is_dicom
from fedkanecoc.data.tables.numerals import is_number
from fedkanecoc.data.tables.table import Table
from fedkanecoc.settings import Settings

_FIRST_ROWS = 50
_IMAGE_NAME = re.compile(rf"\.({IMAGE_ENDINGS})\b", re.IGNORECASE)
_MOST_MEASUREMENTS = 5  # beside which a column of files only says where the numbers came from


def with_image_column(settings: Settings) -> Settings:
    """With that setting filled in, if the data is plainly a list of images."""
    path = Path(settings.dataset)
    if settings.data != "table" or settings.keep_columns or not path.exists():
        return settings
    column = _plain_image_column(path, settings.label_column or "label", path.stat().st_mtime_ns)
    return settings.model_copy(update={"image_column": column})


@lru_cache(maxsize=1)
def _plain_image_column(path: Path, label: str, _stamp: int) -> str:
    table = Table.read(path, [], [label], _FIRST_ROWS)
    first_cells = [table.texts(name)[0] for name in table.names]
    fractions = [cell for cell in first_cells if is_number(cell) and not cell.isdecimal()]
    return image_column(table, path) if len(fractions) <= _MOST_MEASUREMENTS else ""


def image_column(table: Table, path: Path) -> str:
    """The first whose first rows name an image that is there; empty if there is none."""
    for name in table.names:
        files = (str(_located(cell, path)) for cell in table.texts(name)[:_FIRST_ROWS])
        if any(os.path.isfile(f) and (_IMAGE_NAME.search(f) or is_dicom(f)) for f in files):
            return name
    return ""


def listed_files(table: Table, column: str, path: Path) -> np.ndarray:
    """Paths start from the list's folder. A file that is not there is a fault of the table."""
    cells = table.texts(column)
    files = np.array([str(_located(cell, path)) for cell in cells], object)
    is_absent = np.array([not Path(file).is_file() for file in files])
    table.add_fault(is_absent, column, f"there is no file {files[is_absent.argmax()]}")
    return files


def _located(cell: str, path: Path) -> Path:
    return (path if path.is_dir() else path.parent) / cell.replace("\\", "/")
