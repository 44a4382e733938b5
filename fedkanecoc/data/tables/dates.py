"""Dates as a table spells them. They become days since 1970."""

import re
from collections.abc import Sequence
from datetime import date

import numpy as np

from fedkanecoc.data.tables.missing import is_missing_number
from fedkanecoc.data.tables.numerals import Values

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NAME, _YEAR = rf"(?P<month>{'|'.join(_MONTHS)})[a-z]*\.?", r"(?P<year>\d{4}|\d\d)"
_TIME = (
    r"(?:[t, ]+(?P<hour>\d\d?):(?P<minute>\d\d)(?::\d\d(?:\.\d+)?)? ?(?P<half>am|pm)?"
    r"(?:z|[-+]\d\d:?\d\d)?)?"
)
_FORMS = [
    re.compile(form + _TIME)
    for form in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        rf"(?P<day>\d\d?)\.(?P<month>\d\d?)\.{_YEAR}",
        rf"(?P<first>\d\d?)[-/](?P<second>\d\d?)[-/]{_YEAR}",
        rf"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[- /]?{_NAME}[-, /]*{_YEAR}",
        rf"{_NAME} (?P<day>\d\d?)(?:st|nd|rd|th)?,? {_YEAR}",
    )
]
_EPOCH = date(1970, 1, 1)

Parts = dict[str, str]


def read_dates(cells: Sequence[str], day_first: bool | None) -> tuple[Values, bool | None]:
    """Also gives whether the day comes first in `01/02/2024`, if any cell shows it. Otherwise
    `day_first` decides."""
    present = {place: cell for place, cell in enumerate(cells) if not is_missing_number(cell)}
    found = {place: parts for place, cell in present.items() if (parts := _parts(cell.lower()))}

    pairs = {p: (int(d["first"]), int(d["second"])) for p, d in found.items() if "first" in d}
    shown = [first > 12 for first, second in pairs.values() if max(first, second) > 12]
    if shown:
        day_first = sum(shown) >= len(shown) / 2

    numbers = np.full(len(cells), np.nan)
    for place, parts in found.items():
        numbers[place] = _days(parts, day_first is not False)
    others = [place for place in present if np.isnan(numbers[place])]

    unclear = [place for place, (first, second) in pairs.items() if first != second]
    if unclear and day_first is None:
        doubt = unclear[0], "may have the day or the month first; save dates as 2024-01-31"
        return Values(numbers, others, doubt), None
    return Values(numbers, others), day_first


def as_date(days: float) -> date:
    return date.fromordinal(_EPOCH.toordinal() + round(days))


def _parts(cell: str) -> Parts | None:
    matches = (form.fullmatch(cell) for form in _FORMS)
    return next((match.groupdict("") for match in matches if match), None)


def _days(parts: Parts, day_first: bool) -> float:
    """NaN if there is no such date. A year of two digits is not in the future."""
    if "first" in parts:
        pair = parts["first"], parts["second"]
        day, month = pair if day_first else pair[::-1]
    else:
        day, month = parts["day"], parts["month"]

    year = int(parts["year"])
    if len(parts["year"]) == 2:
        year += 2000 if 2000 + year <= date.today().year else 1900
    hour = int(parts["hour"] or 0)
    if parts["half"]:
        hour = hour % 12 + (12 if parts["half"] == "pm" else 0)
    try:
        when = date(year, int(month) if month.isdigit() else _MONTHS.index(month) + 1, int(day))
    except ValueError:
        return np.nan
    return (when - _EPOCH).days + (hour + int(parts["minute"] or 0) / 60) / 24
