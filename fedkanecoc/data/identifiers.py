"""Telling a table's identifiers from its measurements, by a column's name and its values.

An identifier follows the order in which rows were collected, which often gives the label away.
One that repeats shows which rows belong to one patient.
"""

import re
from enum import Enum

import numpy as np

from fedkanecoc.data.names import PATIENT_WORDS, SITE_WORDS, words_of

_NUMBER = r"(id|no|nr|nbr|num|number|code|key|name|identifier|index|idx|#)"
_UNIT = (
    r"(case|encounter|exam|image|lesion|record|row|sample|scan|serial|slide|specimen|study|visit)"
)
_PATIENT_NAME = re.compile(
    rf"(.* )?({PATIENT_WORDS}|pat|pt|subj) ?{_NUMBER}|{_NUMBER} ({PATIENT_WORDS})"
    r"|mrn|pid|usubjid|medical record (no|number)"
)
_IDENTIFIER_NAME = re.compile(rf"(.* )?(id|uid|uuid|accession|barcode)|id .*|{_UNIT} ?id|")
# Names that measurements have too: nitric oxide, a severity index, a sample's volume.
_DOUBTFUL_NAME = re.compile(rf"unnamed \d+|(s|sl|sr) ?no|{_UNIT}? ?{_NUMBER}?|file ?(name)?")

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


def may_be_identifier(name: str) -> bool:
    """Whether the name allows for a column of text."""
    patterns = _PATIENT_NAME, PATIENT_WORDS, _IDENTIFIER_NAME, _DOUBTFUL_NAME
    return any(re.fullmatch(pattern, words_of(name)) for pattern in patterns)


def role_of(name: str, values: np.ndarray, labels: np.ndarray) -> Role:
    """`values` are numbers if all cells are, and else text."""
    name, is_text = words_of(name), values.dtype.kind == "U"
    if _PATIENT_NAME.fullmatch(name):
        return Role.PATIENT
    if not is_text and (values % 1).any():
        return Role.MEASUREMENT if name else Role.IDENTIFIER
    distinct = len(np.unique(values))
    if re.fullmatch(PATIENT_WORDS, name) and (is_text or distinct > 2 or distinct == len(values)):
        return Role.PATIENT
    repeats = _FEWEST_GROUPS <= distinct < len(values) and not re.search(SITE_WORDS, name)
    doubtful = _DOUBTFUL_NAME.fullmatch(name)
    if not is_text and _is_running(values):
        return Role.RUNNING
    if _IDENTIFIER_NAME.fullmatch(name) or (doubtful and (is_text or distinct == len(values))):
        return Role.REPEATED if repeats else Role.IDENTIFIER
    if is_text:
        return Role.MEASUREMENT
    if repeats and (_counts_groups(values) or (doubtful and _marks_groups(values, labels))):
        return Role.REPEATED
    return Role.UNIQUE if distinct == len(values) and _is_serial(values) else Role.MEASUREMENT


def _is_running(numbers: np.ndarray) -> bool:
    """It counts in even steps, or only ever one way. It may start again, as at each site."""
    steps = np.diff(numbers)
    if len(steps) < 5:
        return False
    usual = np.median(steps)
    if len(numbers) < _FEWEST_ROWS:
        return bool(usual and (steps == usual).all())
    return bool(usual and np.mean(np.sign(steps) == np.sign(usual)) >= 0.9)


def _is_serial(numbers: np.ndarray) -> bool:
    """Of numbers that are all different: whether no measurement would be."""
    if len(numbers) < _FEWEST_ROWS:
        return False
    gaps = np.diff(np.sort(numbers))
    # Random draws leave exponential gaps, and about half of a gap under 1 becomes a tie.
    expected_ties = len(numbers) * np.log(2) / (2 * np.median(gaps) / gaps.min())
    if (gaps % gaps.min()).any():
        expected_ties /= gaps.min()
    if expected_ties > 7:  # so none at all has a chance of 1 in 1,000
        return True
    shortest, longest = (len(f"{number:.0f}") for number in (numbers.min(), numbers.max()))
    return shortest == longest and (shortest >= 7 or (shortest >= 5 and _is_even(numbers)))


def _is_even(numbers: np.ndarray) -> bool:
    """Spread evenly over their range, by the Kolmogorov-Smirnov test at 5%."""
    shares = (np.sort(numbers) - numbers.min()) / np.ptp(numbers)
    distance = np.abs(shares - np.linspace(0, 1, len(numbers))).max()
    return len(numbers) >= 100 and distance < 1.36 / np.sqrt(len(numbers))


def _counts_groups(numbers: np.ndarray) -> bool:
    """As in 1, 1, 1, 2, 2, 3."""
    counts_up = np.isin(np.diff(numbers), (0, 1)).all() and np.ptp(numbers) >= _FEWEST_ROWS
    return bool(counts_up and (numbers[0] <= 1 or _equally_often(numbers)))


def _marks_groups(numbers: np.ndarray, labels: np.ndarray) -> bool:
    """Rows of one value stand together, or are equally many, or share a label that the next
    value says nothing about."""
    values, firsts, which = np.unique(numbers, return_index=True, return_inverse=True)
    together = np.count_nonzero(np.diff(numbers)) == len(values) - 1
    label_of_value = labels[firsts]
    changes = np.count_nonzero(label_of_value[1:] != label_of_value[:-1])
    share_a_label = (label_of_value[which] == labels).all() and changes > len(values) / 4
    return bool(together or _equally_often(numbers) or share_a_label)


def _equally_often(numbers: np.ndarray) -> bool:
    counts = np.unique(numbers, return_counts=True)[1]
    return bool(np.mean(counts == np.median(counts)) >= 0.9)
