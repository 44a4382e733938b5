"""Reading a CSV table of numbers, as people and spreadsheets save one."""

import csv
from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fedkanecoc.data.names import plain
from fedkanecoc.data.numerals import Numerals
from fedkanecoc.errors import RunError

MAX_BYTES = 2 * 10**9

_SEPARATORS, _LINES_BEFORE_HEADER = ",;\t|", 50

Rows = Iterator[tuple[int, list[str]]]  # each with its line in the file


class Table(NamedTuple):
    values: np.ndarray  # rows x the columns read as numbers
    texts: np.ndarray  # rows x the columns read as text
    lines: Sequence[int]  # of each row, in the file


class TableFile:
    """Its header is the line that has the most of the `required` names. Names match in any
    letter case."""

    def __init__(self, path: Path, required: Sequence[str]) -> None:
        if path.stat().st_size > MAX_BYTES:
            raise RunError(f"it is larger than {MAX_BYTES // 10**9} GB, which is the limit")
        self.path = path
        with self._lines() as lines:
            head = list(islice(lines, _LINES_BEFORE_HEADER))
            self._skipped, self._separator = _find_header(head, required)
            self._header = next(self._reader(iter(head)))
        self.names = [name.strip() for name in self._header]

    def place_of(self, name: str) -> int:
        places = [place for place, own in enumerate(self.names) if plain(own) == plain(name)]
        if len(places) > 1:
            raise RunError(f"it has two columns named {name!r}")
        return places[0]

    def read(self, numbers: Sequence[int], texts: Sequence[int] = ()) -> Table:
        """The columns at these places."""
        names, numerals = [self.names[place] for place in numbers], Numerals()
        values, lines, words = array("d"), array("q"), []
        for line, row in self._rows():
            values.extend(numerals.read(line, names, [row[place] for place in numbers]))
            words.append([row[place].strip() for place in texts])
            lines.append(line)
        if not lines:
            raise RunError("it has no rows under its header")
        table = np.array(values).reshape(len(lines), len(numbers))
        numerals.check(names, table)
        return Table(table, np.array(words, object), lines)

    def _rows(self) -> Rows:
        width = len(self._header)
        with self._lines() as lines:
            reader = self._reader(lines)
            next(reader)
            for row in reader:
                line = self._skipped + reader.line_num
                if row == self._header or not "".join(row).strip():
                    continue
                if "".join(row[width:]).strip():
                    raise RunError(f"line {line} has {len(row)} cells, and the header {width}")
                yield line, row + [""] * (width - len(row))

    def _reader(self, lines: Iterator[str]) -> Any:
        below_title = islice(lines, self._skipped, None)
        return csv.reader(below_title, delimiter=self._separator, skipinitialspace=True)

    @contextmanager
    def _lines(self) -> Iterator[Iterator[str]]:
        try:
            with self.path.open(encoding="utf-8-sig", newline="") as file:
                yield file
        except UnicodeError:
            raise RunError("it is not UTF-8 text; save it as CSV UTF-8") from None
        except csv.Error as error:
            raise RunError(str(error)) from None


def read_columns(path: Path, columns: Sequence[str]) -> Table:
    file = TableFile(path, columns)
    return file.read([file.place_of(name) for name in columns])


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
        advice = "; --label-column names the one with the classes" if absent[0] == "label" else ""
        raise RunError(
            f"it has no column {absent[0]!r}. Line {best[0] + 1} has {', '.join(header)[:500]}"
            + advice
        )
    return best
