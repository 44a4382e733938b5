"""What each column of a table is for: label, site, split, patient, input, or nothing."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedkanecoc.data.findings import UNKNOWN, as_findings
from fedkanecoc.data.folders import with_dicom_patients
from fedkanecoc.data.lists import listed_files
from fedkanecoc.data.names import plain, words_of
from fedkanecoc.data.splits import Split, as_classes, split_named
from fedkanecoc.data.tables.columns import Column, read_column, read_like, required_columns
from fedkanecoc.data.tables.identifiers import Role, role_of, share_of_one_label
from fedkanecoc.data.tables.missing import MISSING
from fedkanecoc.data.tables.numerals import is_number
from fedkanecoc.data.tables.table import Table
from fedkanecoc.errors import RunError
from fedkanecoc.schema import ColumnType, Schema
from fedkanecoc.settings import Settings

_SPLIT_COLUMN = "split"
_FEWEST_OF_A_CLASS = 5  # rows, if its name is also a word for missing


class LabelledTable(NamedTuple):
    splits: dict[str, Split]
    schema: (
        Schema  # with any findings as its classes, and with all the categories that the table has
    )
    left_out: dict[str, str]  # the columns that are no inputs, each with the reason


def read_labelled_table(
    path: Path, settings: Settings, label: str, like: Schema | None = None
) -> LabelledTable:
    """The inputs are the columns of the schema to be `like`, or else all measurements."""
    given = {"site": settings.site_column, "patient": settings.group_column}
    given = {use: name for use, name in given.items() if name}
    kept = like.columns if like else [*settings.kept, *settings.categorical]
    findings = [name.strip() for name in label.split(",")] if "," in label else []
    required = [*given.values(), *(required_columns(like) if like else ())]
    required += [] if findings else [label]
    required += [settings.image_column] if settings.data == "list" else []
    table = Table.read(path, required, likely=[label, *findings, *kept, *settings.ignored])
    if like and findings and set(map(plain, findings)) == set(map(plain, like.class_names)):
        findings = list(like.class_names)  # in the model's order
    if table.has(label):  # a name may have a comma
        given["label"], findings = label, []
    for name in (*findings, *(() if like else (*settings.ignored, *kept))):
        if not table.has(name):
            table.faults.add(f"it has no column {name!r}")

    is_taken = _among([*settings.ignored, *kept, *given.values()])
    if table.has(_SPLIT_COLUMN) and not is_taken(_SPLIT_COLUMN):
        given["split"] = _SPLIT_COLUMN
    named = _named_rows(table, given)
    labels = _findings(table, findings) if findings else named["label"]
    classes = as_classes(labels)

    has_a_use = _among([*kept, *findings, *given.values(), settings.image_column])
    others = {name: read_column(table, name) for name in table.names if not has_a_use(name)}
    roles = {
        name: role_of(name, column, classes, named.get("site")) for name, column in others.items()
    }
    is_ignored = _among(settings.ignored)
    left_out = _unnamed(table) | {
        name: "it is in ignore-columns" if is_ignored(name) else role.value
        for name, role in roles.items()
        if like or is_ignored(name) or role is not Role.MEASUREMENT
    }
    if settings.data == "list":
        examples = listed_files(table, settings.image_column, path)
        schema, left_out = Schema((), (), label_column=label), {}
    elif like:
        examples, schema = read_like(table, like), like
    else:
        examples, schema = _inputs(table, label, settings, others, left_out)
    table.faults.check()

    patient = given.get("patient") or _patient_column(roles, others, classes)
    patients = _patients(table.texts(patient)) if patient else None
    if patients is not None and len(np.unique(patients)) < len(patients):
        for name in filter(_among([str(patient)]), set(table.names) - set(schema.columns)):
            left_out[name] = Role.PATIENT.value

    names = table.row_names(Path("" if path.is_dir() else path.name))
    if settings.data == "list":
        names, patients = (
            table.texts(settings.image_column),
            with_dicom_patients(examples.tolist(), patients),
        )

    rows = Split(
        examples,
        labels,
        named.get("site"),
        patients,
        positions=np.arange(len(table)),
        names=names,
    )
    splits = rows.divide(named.get("split", np.full(len(table), "train")))
    return LabelledTable(splits, replace(schema, class_names=tuple(findings)), left_out)


def sites_and_splits(file_names: Sequence[str]) -> tuple[list[str], list[str]]:
    """What the names of a folder's files say, as in `north_train.csv`. Either may be empty."""
    stems = [Path(name).stem for name in file_names]
    words = [words_of(stem).split() for stem in stems]
    splits = [next(filter(None, map(split_named, own)), "") for own in words]
    if not all(splits) and any(map(split_named, stems)):
        odd = file_names[splits.index("")]
        raise RunError(f"the names of some files give a split, and that of {odd} does not")
    if all(splits):
        stems = [" ".join(word for word in own if not split_named(word)) for own in words]
    return stems if len(set(stems)) > 1 else [], splits if all(splits) else []


def _among(names: Sequence[str]) -> Callable[[str], bool]:
    keys = set(map(plain, names))
    return lambda name: plain(name) in keys


def _named_rows(table: Table, given: dict[str, str]) -> dict[str, np.ndarray]:
    """Each row's label, and its site and split if a column or the name of its file gives them."""
    named = {}
    if table.sheets[0].label:
        sites, splits = sites_and_splits([sheet.label for sheet in table.sheets])
        by_file = {"site": sites, "split": splits}
        named = {use: table.by_sheet(names) for use, names in by_file.items() if names}

    for use, column in given.items():
        table.check_single(column)
        texts = table.texts(column).astype(str)
        if use == "split":
            named[use] = np.array([split_named(text) or "" for text in texts])
            table.add_fault(named[use] == "", column, "should be train, val or test")
        elif use != "patient":
            named[use] = texts
            is_missing = _are_missing_labels(texts) if use == "label" else texts == ""
            table.add_fault(is_missing, column, "the value is missing")
    return named


def _findings(table: Table, names: Sequence[str]) -> np.ndarray:
    """An empty cell is not known, and so is a column that a site's file lacks."""
    columns = []
    for name in names:
        values = read_column(table, name, ColumnType("number"))
        is_odd = values.is_stray | ~(
            np.isin(values.values, (1, 0, UNKNOWN)) | np.isnan(values.values)
        )
        table.add_fault(is_odd, name, "a finding should be 1 or yes, 0 or no, or else -1 or empty")
        columns.append(np.where(is_odd, UNKNOWN, values.values))
    return as_findings(np.stack(columns, axis=1))


def _are_missing_labels(labels: np.ndarray) -> np.ndarray:
    """A class may have any name. But NA among numbers, or in a few rows only, stands for a label
    that is missing."""
    names, which, counts = np.unique(labels, return_inverse=True, return_counts=True)
    doubtful = np.isin(np.char.lower(names), list(MISSING))
    all_numbers = all(map(is_number, names[~doubtful]))
    return ((names == "") | doubtful & (all_numbers | (counts < _FEWEST_OF_A_CLASS)))[which]


def _unnamed(table: Table) -> dict[str, str]:
    return {
        f"(column {place + 1})": "it has no name"
        for sheet in table.sheets
        for place in sheet.places_of("")
        if sheet.texts[place].strip()
    }


def _inputs(
    table: Table,
    label: str,
    settings: Settings,
    others: dict[str, Column],
    left_out: dict[str, str],
) -> tuple[np.ndarray, Schema]:
    is_kept, is_category = (
        _among([*settings.kept, *settings.categorical]),
        _among(settings.categorical),
    )
    columns = {
        name: read_column(table, name, as_categories=is_category(name))
        if is_kept(name)
        else others[name]
        for name in table.names
        if is_kept(name) or (name in others and name not in left_out)
    }
    if not columns:
        table.faults.check()
        reasons = "".join(f"; {name} is left out, as {why}" for name, why in left_out.items())
        raise RunError(f"it has no column of measurements{reasons}")
    for name, column in columns.items():
        column.report(table, name)

    schema = Schema((len(columns),), (), columns=tuple(columns), label_column=label)
    examples = np.stack([column.values for column in columns.values()], axis=1)
    return examples, schema.with_types([column.type for column in columns.values()])


def _patient_column(
    roles: dict[str, Role], columns: dict[str, Column], labels: np.ndarray
) -> str | None:
    """One that is named as such, or else a repeated identifier. Of several, the one whose rows
    most often share a label, and then the coarsest."""
    wanted = Role.PATIENT if Role.PATIENT in roles.values() else Role.REPEATED
    counts = {
        name: len(np.unique(columns[name].values)) for name, role in roles.items() if role is wanted
    }
    return min(
        (name for name, count in counts.items() if count < len(labels)),
        key=lambda name: (-share_of_one_label(columns[name].values, labels), counts[name]),
        default=None,
    )


def _patients(cells: np.ndarray) -> np.ndarray:
    """A row without a patient's name is a patient of its own."""
    names = map(plain, cells)
    return np.array([f"Row {row}" if name in MISSING else name for row, name in enumerate(names)])
