"""The cells of one CSV file, workbook or DataFrame, as text."""

import csv
import io
import re
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date
from functools import cached_property
from itertools import islice
from math import inf
from pathlib import Path
from typing import Any, TypeVar

from fedkanecoc.data.names import plain
from fedkanecoc.data.tables.faults import Faults
from fedkanecoc.errors import RunError
from fedkanecoc.settings.files import WORKBOOKS

MAX_BYTES, MAX_WORKBOOK_BYTES = 2 * 10**9, 2 * 10**8
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # those that Excel saves; the first that fits is right
_SEPARATORS, _LINES_BEFORE_HEADER = ",;\t|", 50
_CELLS_PER_CHUNK = 2**18
# A line with a number whose mark cannot separate thousands.
_CLEARLY_DECIMAL = {
    mark: re.compile(rf"^[-+<>]?(?![1-9]\d{{0,2}}\{mark}\d{{3}}%?$)\d*\{mark}\d+%?$", re.MULTILINE)
    for mark in ",."
}
_THREE_DECIMALS = re.compile(r"-?\d+\.\d{3}")

Place = TypeVar("Place")
Rows = Iterable[tuple[int, Sequence[str]]]  # each with its line in the file


class Sheet:
    """Names match in any letter case. Each column is kept as one text with a cell per line, which
    takes a tenth of the memory of a list of cells.

    Args:
        header: The columns' names.
        rows: Empty ones and repeats of the header are passed over.
        faults: Gets the rows that have too many cells.
        label: What messages call the sheet, if there are several.
    """

    def __init__(self, header: Sequence[str], rows: Rows, faults: Faults, label: str = "") -> None:
        self.names, self.label = [name.strip() for name in header], label
        self.lines = array("q")
        self._places: dict[str, list[int]] = {}
        for place, name in enumerate(self.names):
            self._places.setdefault(plain(name), []).append(place)

        chunks: list[list[str]] = [[] for _ in header]
        whole_rows = self._whole(list(header), rows, faults)
        while chunk := list(islice(whole_rows, _CELLS_PER_CHUNK // len(header) + 1)):
            for texts, cells in zip(chunks, zip(*chunk, strict=True), strict=True):
                texts.append(_joined(cells))
        self.texts = ["\n".join(texts) for texts in chunks]
        if not self.lines:
            faults.check()
            raise RunError("it has no rows under its header")

    def __len__(self) -> int:
        return len(self.lines)

    def has(self, name: str) -> bool:
        return plain(name) in self._places

    def places_of(self, name: str) -> list[int]:
        return self._places.get(plain(name), [])

    def cells(self, name: str) -> list[str]:
        """All are empty if it lacks the column."""
        places = self.places_of(name)
        return self.texts[places[0]].split("\n") if places else [""] * len(self)

    @cached_property
    def decimal_marks(self) -> str:
        """Those that its numbers show for certain."""
        return "".join(
            mark
            for mark, pattern in _CLEARLY_DECIMAL.items()
            if any(mark in text and pattern.search(text) for text in self.texts)
        )

    def where(self, line: int) -> str:
        return f"{self.label} line {line}".strip()

    def _whole(self, header: list[str], rows: Rows, faults: Faults) -> Iterator[Sequence[str]]:
        width = len(header)
        for line, row in rows:
            if row == header or not "".join(row).strip():
                continue
            if "".join(row[width:]).strip():
                faults.add(f"{self.where(line)} has {len(row)} cells, and the header {width}")
                continue
            self.lines.append(line)
            yield row if len(row) == width else [*row[:width], *[""] * (width - len(row))]


def read_sheet(
    path: Path,
    required: Sequence[str],
    faults: Faults,
    likely: Sequence[str] = (),
    label: str = "",
    most_rows: int | None = None,
) -> Sheet:
    """The header is the line that has the most of the `required` and `likely` names."""
    is_workbook = path.suffix.lower() in WORKBOOKS
    limit = MAX_WORKBOOK_BYTES if is_workbook else MAX_BYTES
    if path.stat().st_size > limit:
        raise RunError(f"it is larger than {limit // 10**6:,} MB, which is the limit")
    try:
        header, rows = (_workbook_rows if is_workbook else _text_rows)(path, required, likely)
        return Sheet(header, islice(rows, most_rows), faults, label)
    except csv.Error as error:
        raise RunError(str(error)) from None


def read_whole_sheet(path: Path, required: Sequence[str]) -> Sheet:
    faults = Faults()
    sheet = read_sheet(path, required, faults)
    faults.check()
    return sheet


def sheet_of_frame(frame: Any) -> Sheet:
    """Its lines count from 0, and a row without values is kept."""
    rows = ([*cells, "."] for cells in _as_text(frame))
    return Sheet([*map(str, frame.columns), ""], enumerate(rows), Faults())


def _text_rows(
    path: Path, required: Sequence[str], likely: Sequence[str]
) -> tuple[list[str], Rows]:
    from charset_normalizer import from_bytes

    fitting = from_bytes(path.read_bytes(), cp_isolation=_ENCODINGS, threshold=inf)
    if not fitting:
        raise RunError("it is not text in UTF-8, UTF-16 or Windows-1252; save it as CSV UTF-8")
    decoded = min(fitting, key=lambda match: _ENCODINGS.index(match.encoding))
    lines = io.TextIOWrapper(io.BytesIO(decoded.output()), "utf-8-sig", newline="")

    head = list(islice(lines, _LINES_BEFORE_HEADER))
    candidates = {
        (number, separator): next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        for number, line in enumerate(head)
        for separator in _SEPARATORS
    }
    skipped, separator = _find_header(candidates, required, likely)

    lines.seek(0)
    reader = csv.reader(islice(lines, skipped, None), delimiter=separator, skipinitialspace=True)
    header = next(reader)

    def rows() -> Iterator[tuple[int, list[str]]]:
        line = skipped + reader.line_num
        for row in reader:
            first, line = line + 1, skipped + reader.line_num
            if line > first and any(_holds_rows(cell, separator, len(header)) for cell in row):
                raise RunError(f"line {first} opens a quote that swallows the rows after it")
            yield line, row

    return header, rows()


def _holds_rows(cell: str, separator: str, width: int) -> bool:
    """Whether its further lines look like rows, and not like a note with line breaks."""
    lines = [line for line in cell.splitlines()[1:] if line.strip()]
    return sum(line.count(separator) >= width - 1 for line in lines) > len(lines) / 2


def _workbook_rows(
    path: Path, required: Sequence[str], likely: Sequence[str]
) -> tuple[list[str], Rows]:
    import pandas as pd

    try:
        frames = pd.read_excel(
            path, None, header=None, dtype=object, na_filter=False, engine="calamine"
        )
    except Exception as error:  # each format has errors of its own
        raise RunError(f"it cannot be read as a workbook ({error})") from None

    candidates = {
        (number, name): row
        for name, frame in frames.items()
        for number, row in enumerate(_as_text(frame.head(_LINES_BEFORE_HEADER)))
    }
    skipped, chosen = best = _find_header(candidates, required, likely)
    wanted = set(map(plain, [*required, *likely])) & set(map(plain, candidates[best]))
    least_width = len(set(candidates[best]) - {""}) / 2  # a sheet of notes may name a column too
    rivals = {
        name
        for (_, name), row in candidates.items()
        if wanted <= set(map(plain, row)) and len(set(row) & set(candidates[best])) > least_width
    }
    if len(rivals) > 1:
        raise RunError(
            f"its sheets {', '.join(sorted(rivals))} could each be the table. Save the right one "
            "alone; or if each is a site, save them as the files of one folder"
        )
    return candidates[best], islice(enumerate(_as_text(frames[chosen]), 1), skipped + 1, None)


def _find_header(
    candidates: Mapping[tuple[int, Place], list[str]],
    required: Sequence[str],
    likely: Sequence[str],
) -> tuple[int, Place]:
    """The keys are a line, and a way to read it."""
    if not any(map(any, candidates.values())):
        raise RunError("it is empty")
    wanted = set(map(plain, [*required, *likely]))

    def merit(key: tuple[int, Place]) -> tuple[int, int]:
        cells = set(map(plain, candidates[key])) - {""}
        return len(cells & wanted), len(cells)

    best = max(candidates, key=merit)
    header = [cell.strip() for cell in candidates[best]]
    present = set(map(plain, header))
    absent = [name for name in required if plain(name) not in present]
    if absent:
        advice = "; --label-column names the one with the classes" if "label" in absent else ""
        raise RunError(
            f"it has no column {', '.join(map(repr, absent))[:500]}. Line {best[0] + 1} has "
            f"{', '.join(header)[:500]}{advice}"
        )
    return best


def _as_text(frame: Any) -> Iterator[list[str]]:
    cells = frame.astype(object).where(frame.notna(), "")
    return (list(map(_cell_as_text, row)) for row in cells.itertuples(index=False))


def _cell_as_text(value: object) -> str:
    if isinstance(value, date):
        return value.isoformat()
    text = str(value)
    # A fourth decimal shows that the point does not separate thousands.
    return f"{text}0" if isinstance(value, float) and _THREE_DECIMALS.fullmatch(text) else text


def _joined(cells: Sequence[str]) -> str:
    text = "\n".join(map(str.strip, cells))
    if text.count("\n") < len(cells):
        return text
    return "\n".join(" ".join(cell.split()) for cell in cells)  # a cell has a line break
