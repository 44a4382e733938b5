"""Reading a CSV table of numbers, as people and spreadsheets save one."""

import csv
import re
from array import array
from collections.abc import Iterator, Sequence
from itertools import islice
from math import isfinite
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedkanecoc.data.names import plain
from fedkanecoc.data.splits import Split, split_named
from fedkanecoc.errors import RunError

MAX_BYTES = 2 * 10**9

_SEPARATORS, _LINES_BEFORE_HEADER = ",;\t|", 50
_SPLIT_COLUMN = "split"
# Row numbers and identifiers follow the order of the file, which often gives the label away.
_NO_MEASUREMENT = re.compile(
    r"|#|index|unnamed: \d+|no|nr|mrn|(.*[ _.-])?id"
    r"|(patient|sample|subject|case|record|row)[ _.-]?(id|no|nr|number)?"
)
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "?"}


class Table(NamedTuple):
    columns: tuple[str, ...]
    values: np.ndarray
    texts: dict[str, np.ndarray]
    lines: Sequence[int]  # of each row, in the file


def read_labelled_table(
    path: Path, label: str, site: str, ignore: Sequence[str], columns: Sequence[str]
) -> tuple[dict[str, Split], tuple[str, ...]]:
    """The splits, and the names of their columns."""
    table = read_table(path, columns, [label, site] if site else [label], ignore)
    names = [split_named(text) for text in table.texts.get(_SPLIT_COLUMN, ["train"])]
    if None in names:
        line = table.lines[names.index(None)]
        raise RunError(f"line {line}, column 'split': should be train, val or test")
    rows = Split(table.values, table.texts[label], table.texts.get(site))
    return rows.divide(np.resize(np.array(names), len(table.lines))), table.columns


def read_table(
    path: Path, columns: Sequence[str], texts: Sequence[str] = (), ignore: Sequence[str] = ()
) -> Table:
    """Without `columns`, all that are measurements. Names match in any letter case."""
    if path.stat().st_size > MAX_BYTES:
        raise RunError(f"it is larger than {MAX_BYTES // 10**9} GB, which is the limit")
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            head = list(islice(file, _LINES_BEFORE_HEADER))
            skipped, separator = _find_header(head, [*columns, *texts, *ignore])
            file.seek(0)
            reader = csv.reader(
                islice(file, skipped, None), delimiter=separator, skipinitialspace=True
            )
            rows = ((skipped + reader.line_num, row) for row in reader)
            return _parse(rows, columns, texts, ignore)
    except UnicodeError:
        raise RunError("it is not UTF-8 text; save it as CSV UTF-8") from None
    except csv.Error as error:
        raise RunError(str(error)) from None


def _find_header(lines: list[str], names: Sequence[str]) -> tuple[int, str]:
    """The line and separator that give the most of these names."""
    wanted = set(map(plain, names))
    candidates = {
        (number, separator): next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        for number, line in enumerate(lines)
        for separator in _SEPARATORS
    }
    if not candidates:
        raise RunError("it is empty")

    def merit(place: tuple[int, str]) -> tuple[int, int]:
        cells = set(map(plain, candidates[place])) - {""}
        return len(cells & wanted), len(cells)

    best = max(candidates, key=merit)
    header = [cell.strip() for cell in candidates[best]]
    if absent := [name for name in names if plain(name) not in map(plain, header)]:
        raise RunError(
            f"it has no column {absent[0]!r}. Line {best[0] + 1} has {', '.join(header)[:500]}"
            + "; --label-column names the one with the classes" * (absent[0] == "label")
        )
    return best


def _parse(
    rows: Iterator[tuple[int, list[str]]],
    columns: Sequence[str],
    texts: Sequence[str],
    ignore: Sequence[str],
) -> Table:
    _, header = next(rows)
    keys = [plain(name) for name in header]
    places = {key: place for place, key in enumerate(keys)}
    if _SPLIT_COLUMN in places.keys() - set(map(plain, [*ignore, *columns])) and texts:
        texts = [*texts, _SPLIT_COLUMN]
    others = set(map(plain, [*texts, *ignore]))
    columns = columns or [
        name.strip()
        for name, key in zip(header, keys, strict=True)
        if key not in others and not _NO_MEASUREMENT.fullmatch(key)
    ]
    if not columns:
        raise RunError("it has no column of numbers")
    for name in (*columns, *texts):
        if keys.index(plain(name)) != places[plain(name)]:
            raise RunError(f"it has two columns named {name!r}")
    numbers, lines = _Numbers(columns), array("q")
    words: dict[str, list[str]] = {name: [] for name in texts}
    of_numbers, of_words = ([places[plain(name)] for name in names] for names in (columns, words))
    for line, row in rows:
        if row == header or not "".join(row).strip():
            continue
        if "".join(row[len(header) :]).strip():
            raise RunError(f"line {line} has {len(row)} cells, and the header {len(header)}")
        row += [""] * (len(header) - len(row))
        for (name, column), place in zip(words.items(), of_words, strict=True):
            if row[place].strip().lower() in _MISSING:
                raise RunError(f"line {line}, column {name!r}: the value is missing")
            column.append(row[place])
        numbers.add(line, [row[place] for place in of_numbers])
        lines.append(line)
    if not lines:
        raise RunError("it has no rows under its header")
    return Table(
        tuple(columns), numbers.finish(), {k: np.array(v) for k, v in words.items()}, lines
    )


class _Numbers:
    """A comma counts as the decimal mark only where the file shows that it is one."""

    def __init__(self, columns: Sequence[str]) -> None:
        self.columns, self.values = columns, array("d")
        self.first_comma, self.has_points, self.comma_is_decimal = "", False, False

    def add(self, line: int, cells: list[str]) -> None:
        self.has_points = self.has_points or "." in "".join(cells)
        try:
            row = list(map(float, cells))
            if not isfinite(sum(row)):
                raise ValueError
        except ValueError:
            row = [self._careful(line, *pair) for pair in zip(self.columns, cells, strict=True)]
        self.values.extend(row)

    def finish(self) -> np.ndarray:
        if self.first_comma and (self.has_points or not self.comma_is_decimal):
            raise RunError(
                f"{self.first_comma} may have a decimal comma or a thousands separator; save "
                "numbers with one decimal mark and no other"
            )
        return np.array(self.values).reshape(-1, len(self.columns))

    def _careful(self, line: int, column: str, cell: str) -> float:
        place = f"line {line}, column {column!r}: {cell.strip()!r}"
        if "," in cell:
            self.first_comma = self.first_comma or place
            self.comma_is_decimal |= not re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell.strip())
        try:
            if isfinite(number := float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))):
                return number
        except ValueError:
            pass
        raise RunError(f"{place} is not a number. Mend it, or use --ignore-columns")
