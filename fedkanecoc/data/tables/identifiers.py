"""Telling a table's identifiers from its measurements, by a column's name and its values.

An identifier follows the order in which rows were collected, which often gives the label away.
One that repeats shows which rows belong to one patient.
"""

import re
from enum import Enum

import numpy as np
from scipy.special import ndtri

from fedkanecoc.data.names import PATIENT_WORDS, SITE_WORDS, words_of
from fedkanecoc.data.tables.categories import FEWEST_ROWS as FEWEST_OF_A_CATEGORY
from fedkanecoc.data.tables.columns import Column

_NUMBER = r"(id|no|nr|nbr|num|number|code|key|name|identifier|index|idx|hash|#)"
_UNIT = (
    r"(case|encounter|exam|image|lesion|record|row|sample|scan|serial|slide|specimen|study|visit)"
)
_PATIENT_NAME = re.compile(
    rf"(.* )?({PATIENT_WORDS}|pat|pt|subj) ?{_NUMBER}|{_NUMBER} ({PATIENT_WORDS})"
    r"|mrn|pid|rid|eid|ptid|usubjid|(hospital|nhs) (no|number)|medical record (no|number)"
)
_IDENTIFIER_NAME = re.compile(
    rf"(.* )?(id|uid|uuid|accession|barcode)|id (no|nr|number|code)|{_UNIT} ?id"
)
# Names that measurements have too: nitric oxide, a severity index, a sample's volume.
_DOUBTFUL_NAME = re.compile(rf"unnamed \d+|(s|sl|sr) ?no|{_UNIT}? ?{_NUMBER}?|file ?(name)?")

_NO_PATIENT = re.compile(
    rf"{SITE_WORDS}|\b(batch|doctor|physician|operator|rater|reader|session|visit)\b"
)

_NOTES_NAME = re.compile(r"(.* )?(comment|description|narrative|note|remark|text)s?")
_FEWEST_GROUPS = 10  # a code with fewer values names a category, and no patient
_FEWEST_ROWS = 20  # from which values alone can show an identifier


class Role(Enum):
    """The value is the reason for leaving such a column out."""

    MEASUREMENT = ""
    PATIENT = "it names the patient"
    REPEATED = "it is an identifier that several rows share"
    IDENTIFIER = "it is an identifier"
    RUNNING = "it is a running number"
    UNIQUE = "it is a different whole number in every row"
    FREE_TEXT = "it is free text"
    EMPTY = "it is empty"


def role_of(name: str, column: Column, labels: np.ndarray, sites: np.ndarray | None) -> Role:
    name, is_present = words_of(name), ~np.isnan(column.values)
    values, labels = column.values[is_present], labels[is_present]
    if not (len(values) or column.is_stray.any()):
        return Role.EMPTY
    if _PATIENT_NAME.fullmatch(name):
        return Role.PATIENT
    if column.type.kind == "date":  # which may follow the order of collection, too
        return Role.RUNNING if _is_running(values, labels) else Role.MEASUREMENT

    is_text = column.type.kind == "category"
    if not is_text and (values % 1).any():
        return Role.MEASUREMENT
    distinct = len(np.unique(values))
    if re.fullmatch(PATIENT_WORDS, name) and (is_text or distinct > 2 or distinct == len(values)):
        return Role.PATIENT
    if not is_text and _is_running(values, labels):
        # It may start again at each site. If it does so within one, each round is a visit.
        within = np.zeros(len(values)) if sites is None else sites[is_present]
        is_repeated = len(set(zip(within, values, strict=True))) < 0.9 * len(values)
        is_named = _IDENTIFIER_NAME.fullmatch(name) or _DOUBTFUL_NAME.fullmatch(name)
        return (
            Role.REPEATED
            if is_repeated and is_named and distinct >= _FEWEST_GROUPS
            else Role.RUNNING
        )

    repeats = _FEWEST_GROUPS <= distinct < len(values) and not _NO_PATIENT.search(name)
    doubtful = bool(_DOUBTFUL_NAME.fullmatch(name))
    is_many = distinct == len(values) or (is_text and distinct >= _FEWEST_GROUPS)
    if _IDENTIFIER_NAME.fullmatch(name) or (doubtful and is_many):
        return Role.REPEATED if repeats else Role.IDENTIFIER
    if is_text:
        return _role_of_text(name, values, labels, repeats)
    if repeats and _marks_groups(values, labels, doubtful):
        return Role.REPEATED
    return Role.UNIQUE if _is_serial(values, labels) else Role.MEASUREMENT


def share_of_one_label(values: np.ndarray, labels: np.ndarray) -> float:
    """Of the rows, those that have the label of the first row with their value."""
    _, firsts, which = np.unique(values, return_index=True, return_inverse=True)
    return float(np.mean(labels[firsts][which] == labels))


def _role_of_text(name: str, codes: np.ndarray, labels: np.ndarray, repeats: bool) -> Role:
    """As a category, a patient's code under any name would give that patient's label away."""
    counts = np.unique(codes, return_counts=True)[1]
    if _NOTES_NAME.fullmatch(name):
        return Role.FREE_TEXT
    if repeats and len(counts) >= _FEWEST_ROWS and 1.5 < counts.mean() < _FEWEST_ROWS:
        together = np.count_nonzero(np.diff(codes)) == len(counts) - 1
        equally_many = np.mean(counts == np.median(counts)) >= 0.9
        if together or equally_many or share_of_one_label(codes, labels) == 1:
            return Role.REPEATED
    mostly_rare = counts[counts < FEWEST_OF_A_CATEGORY].sum() > len(codes) / 2
    return Role.FREE_TEXT if len(counts) >= _FEWEST_GROUPS and mostly_rare else Role.MEASUREMENT


def _is_running(numbers: np.ndarray, labels: np.ndarray) -> bool:
    """It counts in even steps, or only ever one way. It may start again, as at each site."""
    steps = np.diff(numbers)
    if len(steps) < 5 or not (usual := np.median(steps)):
        return False
    if len(numbers) < _FEWEST_ROWS:
        return bool((steps == usual).all())
    one_way = np.mean(np.sign(steps) == np.sign(usual)) >= 0.9
    return bool(one_way and not _is_bell_shaped(numbers, labels))


def _is_serial(numbers: np.ndarray, labels: np.ndarray) -> bool:
    """Whether they repeat less often than measurements would, or are spread as none is."""
    values = np.unique(numbers)
    ties = len(numbers) - len(values)
    if len(values) < _FEWEST_ROWS or ties > len(numbers) / 10:
        return False
    gaps = np.diff(values)
    unit = 1 if (gaps % gaps.min()).any() else gaps.min()
    # Random draws leave exponential gaps, and about half of a gap under one unit becomes a tie.
    expected_ties = len(values) * np.log(2) / (2 * np.median(gaps) / unit)
    if expected_ties > 7 + 3 * ties:  # none at all then has a chance of 1 in 1,000
        return True
    shortest, longest = (len(f"{number:.0f}") for number in values[[0, -1]])
    long_enough = shortest >= (5 if len(values) >= 100 else 7)
    return not ties and shortest == longest and long_enough and not _is_bell_shaped(numbers, labels)


def _is_bell_shaped(numbers: np.ndarray, labels: np.ndarray) -> bool:
    """Nearer to normal or log-normal than to uniform, in all or within the classes. Numbers that
    are handed out are not."""

    def lead(sample: np.ndarray) -> float:
        sample, shares = np.sort(sample), (np.arange(len(sample)) + 0.5) / len(sample)
        if len(sample) < _FEWEST_ROWS or sample[0] == sample[-1]:
            return 0
        forms = sample, np.log(sample - min(0, sample[0] - 1))
        normal = max(np.corrcoef(form, ndtri(shares))[0, 1] for form in forms)
        return (normal - max(np.corrcoef(sample, shares)[0, 1], 0.97)) * len(sample)

    return lead(numbers) > 0 or sum(lead(numbers[labels == c]) for c in np.unique(labels)) > 0


def _marks_groups(numbers: np.ndarray, labels: np.ndarray, doubtful_name: bool) -> bool:
    """Whether rows of one value belong together. A name that allows for it takes less evidence."""
    values, firsts, counts = np.unique(numbers, return_index=True, return_counts=True)
    together = np.count_nonzero(np.diff(numbers)) == len(values) - 1
    equally_many = np.mean(counts == np.median(counts)) >= 0.9 and np.median(counts) > 1
    one_label = share_of_one_label(numbers, labels) == 1 and counts.mean() > 1.5
    # A measurement that decides the label has one label too, but then so have its neighbours.
    unlike_neighbours = np.mean(labels[firsts][1:] != labels[firsts][:-1]) > 1 / 4
    if doubtful_name:
        return bool(together or equally_many or (one_label and unlike_neighbours))
    if len(values) < _FEWEST_ROWS:
        return False
    counts_up = np.isin(np.diff(numbers), (0, 1)).all() and (numbers[0] <= 1 or equally_many)
    in_order = np.sort(firsts)
    handed_out = _is_running(numbers[in_order], labels[in_order]) or _is_serial(
        values, labels[firsts]
    )
    return bool(counts_up or (one_label and handed_out and (together or unlike_neighbours)))
