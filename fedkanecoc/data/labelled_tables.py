"""What each column of a table is for: label, site, split, patient, input, or nothing."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedkanecoc.data.identifiers import Role, may_be_identifier, role_of, share_of_one_label
from fedkanecoc.data.names import plain
from fedkanecoc.data.numerals import as_number
from fedkanecoc.data.splits import Split, split_named
from fedkanecoc.data.tables import Table, TableFile
from fedkanecoc.errors import RunError
from fedkanecoc.settings import Settings

_SPLIT_COLUMN = "split"
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "?"}
_FEWEST_OF_A_CLASS = 5  # rows, if its name is also a word for missing


class LabelledTable(NamedTuple):
    splits: dict[str, Split]
    columns: tuple[str, ...]  # the inputs
    left_out: dict[str, str]  # the other columns, each with the reason


def read_labelled_table(
    path: Path, settings: Settings, label: str, columns: Sequence[str] = ()
) -> LabelledTable:
    """The inputs are the `columns` of a model, or without them, all that are measurements."""
    given = {"label": label, "site": settings.site_column, "patient": settings.group_column}
    given = {use: name for use, name in given.items() if name}
    kept = columns or settings.kept
    file = TableFile(path, [*columns, *given.values(), *settings.ignored, *settings.kept])
    if _SPLIT_COLUMN in set(map(plain, file.names)) - set(
        map(plain, [*settings.ignored, *kept, *given.values()])
    ):
        given["split"] = _SPLIT_COLUMN
    places = {use: file.place_of(name) for use, name in given.items()}
    inputs = [file.place_of(name) for name in kept]
    others = [place for place in range(len(file.names)) if place not in {*places.values(), *inputs}]
    ignored = [p for p in others if plain(file.names[p]) in map(plain, settings.ignored)]
    as_text = [p for p in others if columns or p in ignored or may_be_identifier(file.names[p])]
    as_numbers = inputs + [place for place in others if place not in as_text]

    table = file.read(as_numbers, [*places.values(), *as_text])
    cells = dict(zip([*places.values(), *as_text], table.texts.T, strict=True))
    named = {use: cells[place].astype(str) for use, place in places.items()}
    _check_names(named, given, table)
    values = dict(zip(as_numbers, table.values.T, strict=True))
    values |= {place: _as_numbers_or_text(cells[place]) for place in as_text}
    roles = {place: role_of(file.names[place], values[place], named["label"]) for place in others}

    if not columns:
        measured = [p for p in others if roles[p] is Role.MEASUREMENT and p not in ignored]
        inputs = sorted(inputs + measured)
    left_out = {
        file.names[place] or f"(column {place + 1})": (
            "it is in ignore-columns" if place in ignored else roles[place].value
        )
        for place in others
        if place not in inputs and (file.names[place] or cells[place].any())
    }
    if not inputs:
        reasons = "".join(f"; {name} is left out, as {why}" for name, why in left_out.items())
        raise RunError(f"it has no column of measurements{reasons}")
    for place in inputs:
        file.place_of(file.names[place])  # refuses a name that two columns have

    patient = places.get("patient", _patient_column(roles, values, named["label"]))
    patients = None
    if patient is not None:
        patients = _patients(cells[patient] if patient in cells else values[patient])
        if patient not in inputs and len(np.unique(patients)) < len(patients):
            left_out[file.names[patient]] = Role.PATIENT.value
    if set(inputs) <= set(as_numbers):
        examples = table.values[:, [as_numbers.index(place) for place in inputs]]
    else:  # a column that was read as text is a measurement after all
        examples = file.read(inputs).values
    rows = Split(
        examples, named["label"], named.get("site"), patients, positions=np.arange(len(examples))
    )
    names = columns or [file.names[place] for place in inputs]
    return LabelledTable(rows.divide(_split_names(named, table)), tuple(names), left_out)


def _as_numbers_or_text(cells: np.ndarray) -> np.ndarray:
    """A cell that is missing counts as -1 among numbers."""
    numbers = np.array([-1 if cell.lower() in _MISSING else as_number(cell) for cell in cells])
    return numbers.astype(float) if np.isfinite(numbers).all() else cells.astype(str)


def _patient_column(
    roles: dict[int, Role], values: dict[int, np.ndarray], labels: np.ndarray
) -> int | None:
    """One that is named as such, or else a repeated identifier. Of several, the one whose rows
    most often share a label, and then the coarsest."""
    wanted = Role.PATIENT if Role.PATIENT in roles.values() else Role.REPEATED
    counts = {p: len(np.unique(values[p])) for p, role in roles.items() if role is wanted}
    return min(
        (place for place, count in counts.items() if count < len(labels)),
        key=lambda place: (-share_of_one_label(values[place], labels), counts[place]),
        default=None,
    )


def _patients(cells: np.ndarray) -> np.ndarray:
    """A row without a patient's name is a patient of its own."""
    names = (plain(str(cell)) for cell in cells)
    return np.array([f"Row {row}" if name in _MISSING else name for row, name in enumerate(names)])


def _check_names(named: dict[str, np.ndarray], columns: dict[str, str], table: Table) -> None:
    """A class or a site may have any name. But NA among numbers, or in a few rows only, stands
    for a label that is missing."""
    for use in named.keys() & {"label", "site"}:
        names, counts = np.unique(named[use], return_counts=True)
        missing = names == ""
        if use == "label":
            doubtful = np.isin(np.char.lower(names), list(_MISSING))
            all_numbers = all(np.isfinite(as_number(name)) for name in names[~doubtful])
            missing |= doubtful & (all_numbers | (counts < _FEWEST_OF_A_CLASS))
        if missing.any():
            line = table.lines[int(np.isin(named[use], names[missing]).argmax())]
            raise RunError(f"line {line}, column {columns[use]!r}: the value is missing")


def _split_names(named: dict[str, np.ndarray], table: Table) -> np.ndarray:
    if "split" not in named:
        return np.full(len(table.lines), "train")
    names = [split_named(text) for text in named["split"]]
    if None in names:
        line = table.lines[names.index(None)]
        raise RunError(f"line {line}, column 'split': should be train, val or test")
    return np.array(names)
