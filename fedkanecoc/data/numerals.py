"""Numbers as a table spells them."""

import re
from collections.abc import Sequence
from math import isfinite

import numpy as np

from fedkanecoc.errors import RunError

_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


def as_number(cell: str) -> float:
    """NaN if it is none."""
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return np.nan


class Numerals:
    """Reads the cells of one file. In `1.234` and `1,234` the mark may be a decimal mark or a
    thousands separator, and only the file's other cells can tell."""

    def __init__(self) -> None:
        self.doubtful: dict[str, dict[str, str]] = {".": {}, ",": {}}  # by mark, then by column
        self.is_decimal = {".": False, ",": False}
        self.first_comma = ""

    def read(self, line: int, columns: Sequence[str], cells: Sequence[str]) -> list[float]:
        if self.is_decimal["."] or "." not in "".join(cells):  # the usual case, and twice as fast
            try:
                numbers = list(map(float, cells))
                if isfinite(sum(numbers)):
                    return numbers
            except ValueError:
                pass
        return [self._read_cell(line, *pair) for pair in zip(columns, cells, strict=True)]

    def check(self, columns: Sequence[str], values: np.ndarray) -> None:
        """Once all cells are read."""
        has_points = self.is_decimal["."] or self.doubtful["."]
        if self.first_comma and (has_points or not self.is_decimal[","]):
            raise _ambiguous(self.first_comma, "comma")
        if self.is_decimal["."]:
            return
        for name, column in zip(columns, values.T, strict=True):
            # 1.234 beside 987 is odd as a fraction, and beside 2 or 1.500 it is not.
            whole = column % 1 == 0
            if name in self.doubtful["."] and whole.any() and not whole.all():
                largest_whole, typical = abs(column[whole]).max(), np.median(abs(column[~whole]))
                if largest_whole > 3 * typical and whole.mean() > 0.002:
                    raise _ambiguous(self.doubtful["."][name], "point")

    def _read_cell(self, line: int, column: str, cell: str) -> float:
        place = f"line {line}, column {column!r}: {cell.strip()!r}"
        if not isfinite(number := as_number(cell)):
            raise RunError(
                f"{place} is not a number. Mend it, or name its column in --ignore-columns, "
                "--site-column or --group-column"
            )
        if "," in cell:
            self.first_comma = self.first_comma or place
        for mark in ".,":
            if mark in cell and _THOUSANDS.fullmatch(cell.strip()):
                self.doubtful[mark].setdefault(column, place)
            elif mark in cell:
                self.is_decimal[mark] = True
        return number


def _ambiguous(place: str, mark: str) -> RunError:
    return RunError(
        f"{place} may have a decimal {mark} or a thousands separator; save numbers with one "
        "decimal mark and no other"
    )
