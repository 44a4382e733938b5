"""What kind of values a column holds, and those values as float64. NaN stands for missing."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fedkanecoc.data.names import distinct
from fedkanecoc.data.tables.categories import FEWEST_ROWS, category_codes
from fedkanecoc.data.tables.dates import read_dates
from fedkanecoc.data.tables.faults import Faults
from fedkanecoc.data.tables.missing import MISSING
from fedkanecoc.data.tables.numerals import Values, plain_numbers, read_numbers
from fedkanecoc.data.tables.sheets import Sheet, sheet_of_frame
from fedkanecoc.data.tables.table import Table
from fedkanecoc.errors import RunError
from fedkanecoc.schema import ColumnType, Schema

_FEW_CODES = 10  # whole numbers, beside which text is one more category, as in stage 3a
_ADVICE = "Mend it, empty it, or name its column in --ignore-columns or --category-columns"


class Column(NamedTuple):
    type: ColumnType
    values: np.ndarray
    is_stray: np.ndarray  # marks the cells that are not of its kind
    doubts: Sequence[tuple[np.ndarray, str]] = ()  # the rows that are ambiguous, and why

    def report(self, table: Table, name: str) -> None:
        """Only a column that is used has faults."""
        table.check_single(name)
        stray = self.is_stray, f"is not a {self.type.kind}. {_ADVICE}"
        for rows, problem in (stray, *self.doubts):
            if rows.any():
                table.add_fault(rows, name, f"{table.texts(name)[rows.argmax()]!r} {problem}")


def read_column(
    table: Table, name: str, like: ColumnType | None = None, as_categories: bool = False
) -> Column:
    """Without a type to be `like`, the cells decide it."""
    if like:
        readers = {"number": _numbers, "date": _dates, "category": _categories}
        column = readers[like.kind](table, name, like)
        return column._replace(type=like)

    column = (_categories if as_categories else _numbers)(table, name)
    if not _is_of_its_kind(column):
        column = _dates(table, name)
    if not _is_of_its_kind(column):
        column = _categories(table, name)
    is_optional = not all(sheet.has(name) for sheet in table.sheets)
    return column._replace(type=column.type._replace(is_optional=is_optional))


def read_like(table: Table, schema: Schema) -> np.ndarray:
    """Rows x the schema's columns. The caller checks the table's faults."""
    columns = []
    for name, like in zip(schema.columns, schema.types, strict=True):
        column = read_column(table, name, like)
        column.report(table, name)
        columns.append(column.values)
    return np.stack(columns, axis=1)


def required_columns(schema: Schema) -> list[str]:
    """A name that is misspelt must not pass for a column of missing values."""
    pairs = zip(schema.columns, schema.types, strict=True)
    return [name for name, column in pairs if not column.is_optional]


def read_frames(
    frames: Sequence[Any], like: Schema | None = None
) -> tuple[list[np.ndarray], tuple[ColumnType, ...]]:
    """The rows of each DataFrame, and the types of their columns."""
    table = Table([sheet_of_frame(frame) for frame in frames], Faults())
    if like:
        absent = [name for name in required_columns(like) if not table.has(name)]
        if absent:
            raise RunError(f"the model takes the column {absent[0]!r} too")
        values, types = read_like(table, like), like.types
    else:
        columns = {name: read_column(table, name) for name in map(str, frames[0].columns)}
        for name, column in columns.items():
            column.report(table, name)
        values = np.stack([column.values for column in columns.values()], axis=1)
        types = tuple(column.type for column in columns.values())
    table.faults.check()
    return np.split(values, np.cumsum([len(frame) for frame in frames[:-1]], dtype=int)), types


def _is_of_its_kind(column: Column) -> bool:
    """Stray cells among many numbers or dates are faults, and among a few codes, categories."""
    if not column.is_stray.any():
        return True
    values = column.values[np.isfinite(column.values)]
    are_many = column.is_stray.sum() >= max(FEWEST_ROWS, len(values) / 4)  # as bands like 25-30 are
    are_codes = len(np.unique(values)) <= _FEW_CODES and (are_many or not (values % 1).any())
    is_coded = are_codes and column.type.kind == "number"
    return len(values) >= column.is_stray.sum() and not is_coded


def _numbers(table: Table, name: str, like: ColumnType | None = None) -> Column:
    parts = []
    for sheet in table.sheets:
        numbers = plain_numbers(sheet.cells(name), sheet)
        if numbers is not None:
            parts.append((Values(numbers, []), np.arange(len(sheet))))
        else:
            cells, which = _different_cells(sheet, name)
            parts.append((read_numbers(cells, sheet), which))

    units = [like.unit if like else "", *(values.unit for values, _ in parts)]
    unit = next(filter(None, units), "")
    for number, (values, which) in enumerate(parts):
        if values.unit not in ("", unit):
            first = int(np.isfinite(values.numbers).argmax())
            doubt = first, f"is in {values.unit}, and other values of that column are in {unit}"
            parts[number] = values._replace(doubt=doubt), which
    return _joined(ColumnType("number", unit=unit), parts)


def _dates(table: Table, name: str, like: ColumnType | None = None) -> Column:
    """Each sheet may have its own order of day and month."""
    parts, orders = [], set()
    for sheet in table.sheets:
        cells, which = _different_cells(sheet, name)
        values, day_first = read_dates(cells, like.day_first if like else None)
        parts.append((values, which))
        orders |= {day_first} - {None}
    return _joined(ColumnType("date", day_first=orders.pop() if len(orders) == 1 else None), parts)


def _categories(table: Table, name: str, like: ColumnType | None = None) -> Column:
    texts = table.texts(name)
    present = (text for text in texts if text.lower() not in MISSING)
    categories = like.categories if like else distinct(present)
    codes = category_codes(texts, categories)
    return Column(ColumnType("category", categories), codes, np.zeros(len(texts), bool))


def _different_cells(sheet: Sheet, name: str) -> tuple[list[str], np.ndarray]:
    """And the place among them of each row's cell."""
    places: dict[str, int] = {}
    which = [places.setdefault(cell, len(places)) for cell in sheet.cells(name)]
    return list(places), np.array(which)


def _joined(kind: ColumnType, parts: list[tuple[Values, np.ndarray]]) -> Column:
    numbers = np.concatenate([values.numbers[which] for values, which in parts])
    is_stray = np.concatenate([np.isin(which, values.others) for values, which in parts])
    doubts, first_row = [], 0
    for values, which in parts:
        if values.doubt:
            place, why = values.doubt
            doubts.append((np.arange(len(numbers)) == first_row + (which == place).argmax(), why))
        first_row += len(which)
    return Column(kind, numbers, is_stray, doubts)
