"""One table, of one or more sheets whose columns may differ in order or presence."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from fedkanecoc.data.names import plain
from fedkanecoc.data.tables.faults import Faults
from fedkanecoc.data.tables.sheets import Sheet, read_sheet
from fedkanecoc.errors import RunError
from fedkanecoc.settings.files import table_files


class Table:
    def __init__(self, sheets: Sequence[Sheet], faults: Faults) -> None:
        self.sheets, self.faults = sheets, faults
        spellings = [(plain(name), name) for sheet in sheets for name in sheet.names if name]
        first_spelling = dict(reversed(spellings))
        self.names = [first_spelling[key] for key in dict(spellings)]

    @classmethod
    def read(
        cls,
        path: Path,
        required: Sequence[str],
        likely: Sequence[str] = (),
        most_rows: int | None = None,
    ) -> "Table":
        """From a file, or from the files of a folder. Each must have the `required` columns."""
        faults = Faults()
        if not path.is_dir():
            return cls([read_sheet(path, required, faults, likely, "", most_rows)], faults)

        sheets, files = [], table_files(path)
        for file in files:
            own = Faults()
            try:
                sheets.append(read_sheet(file, required, own, likely, file.name, most_rows))
                faults.texts += own.texts
            except RunError as error:
                faults.add(f"{file.name}: {error}")
        if len(sheets) < len(files):
            faults.check()
        return cls(sheets, faults)

    def __len__(self) -> int:
        return sum(map(len, self.sheets))

    def has(self, name: str) -> bool:
        return any(sheet.has(name) for sheet in self.sheets)

    def texts(self, name: str) -> np.ndarray:
        return np.array([cell for sheet in self.sheets for cell in sheet.cells(name)], object)

    def by_sheet(self, values: Sequence[object]) -> np.ndarray:
        """From a value for each sheet to one for each row."""
        return np.repeat(np.array(values), list(map(len, self.sheets)))

    def check_single(self, name: str) -> None:
        for sheet in self.sheets:
            if len(sheet.places_of(name)) > 1:
                self.faults.add(f"{sheet.label or 'it'} has two columns named {name!r}")

    def add_fault(self, rows: np.ndarray, column: str, problem: str) -> None:
        """`rows` marks those that have it, if any do."""
        sheets, lines = self._origins
        places = [self.sheets[sheets[row]].where(lines[row]) for row in np.flatnonzero(rows)]
        if places:
            self.faults.add_cells(places, column, problem)

    def row_names(self, path: Path) -> np.ndarray:
        """`file:line`, where `path` is what the table was read from."""
        names = [f"{path / sheet.label}:{line}" for sheet in self.sheets for line in sheet.lines]
        return np.array(names, object)

    @cached_property
    def _origins(self) -> tuple[np.ndarray, np.ndarray]:
        lines = np.concatenate([sheet.lines for sheet in self.sheets])
        return self.by_sheet(range(len(self.sheets))), lines
