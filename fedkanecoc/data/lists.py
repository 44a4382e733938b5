"""A table that lists image files, with their labels and perhaps sites, patients and splits."""

import re
from pathlib import Path

import numpy as np

from fedkanecoc.data.folders import IMAGE_ENDINGS
from fedkanecoc.data.tables.numerals import is_number
from fedkanecoc.data.tables.table import Table
from fedkanecoc.settings import Settings

_HEAD_BYTES = 2**14
_IMAGE_NAME = re.compile(rf"\.({IMAGE_ENDINGS})\b", re.IGNORECASE)
_MOST_MEASUREMENTS = 5  # beside which a column of files only says where the numbers came from


def with_image_column(settings: Settings) -> Settings:
    """With that setting filled in, if the data is plainly a list of images."""
    path = Path(settings.dataset)
    if settings.data != "table" or settings.keep_columns or not _may_name_images(path):
        return settings
    table = Table.read(path, [], likely=[settings.label_column or "label"])
    first_cells = [table.texts(name)[0] for name in table.names]
    fractions = [cell for cell in first_cells if is_number(cell) and not cell.isdecimal()]
    column = image_column(table, path) if len(fractions) <= _MOST_MEASUREMENTS else ""
    return settings.model_copy(update={"image_column": column})


def image_column(table: Table, path: Path) -> str:
    """The first whose first cell names an image that is there; empty if there is none."""
    for name in table.names:
        cell = table.texts(name)[0]
        if _IMAGE_NAME.search(cell) and _located(cell, path).is_file():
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


def _may_name_images(path: Path) -> bool:
    """A look at its start, which spares reading a large table twice."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    return bool(_IMAGE_NAME.search(head.replace(b"\0", b"").decode("latin-1")))
