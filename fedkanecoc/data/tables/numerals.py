"""Numbers as a table spells them: `1,5`, `1,234.5`, `<0.5`, `5.6%`, `72 kg`, yes and no."""

import re
from collections import Counter
from collections.abc import Sequence
from math import isfinite
from typing import NamedTuple

import numpy as np

from fedkanecoc.data.tables.missing import is_missing_number
from fedkanecoc.data.tables.sheets import Sheet

_YES_OR_NO = {
    **dict.fromkeys(("yes", "y", "true", "positive", "pos", "1", "1.0"), 1.0),
    **dict.fromkeys(("no", "n", "false", "negative", "neg", "0", "0.0"), 0.0),
}
_NUMERAL = re.compile(
    r"(?P<bound><=?|>=?|[≤≥~])?\s*(?P<sign>[-+\N{MINUS SIGN}]?)(?P<currency>[$€£]?)\s*"
    r"(?P<digits>[.,]?\d(?:[\d.,]|[\s'\N{RIGHT SINGLE QUOTATION MARK}](?=\d{3}\b))*)"
    r"(?P<exponent>[eE][-+]?\d+)?"
    # A single letter with no space before it is no unit, as in stage 3a.
    r"(?P<unit>\s*[%°$€£]\w?|"
    r"(\s+([x\N{MULTIPLICATION SIGN}*] ?)?10[\^*eE]?\d+/|\s+|"
    r"(?=[^\W\d][^\W\d_]|[^\W\d]/))[^\W\d][\w/^.]*)?"
)
_DOUBTFUL = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
_OTHER_MARK = {".": ",", ",": "."}
_GROUPED = {
    mark: re.compile(rf"[1-9]\d{{0,2}}(\{mark}\d{{3}})+(\{other}\d+)?")
    for mark, other in _OTHER_MARK.items()
}


class Values(NamedTuple):
    """What the different cells of a column stand for."""

    numbers: np.ndarray  # NaN if a cell is missing or of another kind
    others: list[int]  # the places of those that are of another kind
    doubt: tuple[int, str] | None = None  # a cell that can be read in two ways, and why
    unit: str = ""


class _Numeral(NamedTuple):
    digits: str  # with a decimal point, or with the `doubtful_mark` as it stood
    factor: float
    unit: str
    doubtful_mark: str = ""  # that may be a decimal mark or a thousands separator
    decimal_mark: str = ""  # that it shows its writer to use
    is_grouped: bool = False  # whether it certainly has thousands separators


def plain_numbers(cells: Sequence[str], sheet: Sheet) -> np.ndarray | None:
    """The usual case, at several times the speed of `read_numbers`; else None."""
    try:
        numbers = np.array(cells, np.float64)
    except ValueError:
        return None
    is_clear = sheet.decimal_marks == "." or not (numbers % 1).any()
    return numbers if is_clear and np.isfinite(numbers).all() else None


def read_numbers(cells: Sequence[str], sheet: Sheet) -> Values:
    """`cells` are the different ones of a column of this sheet."""
    numbers = np.full(len(cells), np.nan)
    present = {place: cell for place, cell in enumerate(cells) if not is_missing_number(cell)}
    if all(cell.lower() in _YES_OR_NO for cell in present.values()):
        numbers[list(present)] = [_YES_OR_NO[cell.lower()] for cell in present.values()]
        return Values(numbers, [])

    found = {place: numeral for place, cell in present.items() if (numeral := _parse(cell))}
    units = Counter(numeral.unit for numeral in found.values() if numeral.unit)
    usual_unit = max(units, key=units.__getitem__, default="")
    found = {place: numeral for place, numeral in found.items() if numeral.unit in ("", usual_unit)}

    in_column = "".join(sorted({numeral.decimal_mark for numeral in found.values()}))
    marks = in_column or sheet.decimal_marks  # of which there may be none, or both
    has_other_mark = any(numeral.doubtful_mark not in in_column for numeral in found.values())
    if in_column and has_other_mark and not any(numeral.is_grouped for numeral in found.values()):
        marks = ",."  # two people may have typed it
    for place, numeral in found.items():
        is_separator = numeral.doubtful_mark and marks == _OTHER_MARK[numeral.doubtful_mark]
        digits = re.sub("[.,]", "" if is_separator else ".", numeral.digits)
        numbers[place] = float(digits) * numeral.factor

    others = [place for place in present if not isfinite(numbers[place])]
    numbers[others] = np.nan
    return Values(numbers, others, _doubt(found, numbers, marks), usual_unit)


def is_number(cell: str) -> bool:
    return bool(_parse(cell))


def _parse(cell: str) -> _Numeral | None:
    match = _NUMERAL.fullmatch(cell)
    if not match:
        return None
    digits, exponent = re.sub(r"[^\d.,]", "", match["digits"]), match["exponent"] or ""
    unit = match["currency"] + (match["unit"] or "").strip().lower()
    factor = 1.0 if match["sign"] in ("", "+") else -1.0
    if match["bound"] == "<" and factor > 0:  # below a limit of detection, as labs count it
        factor /= 2

    if doubtful := not exponent and _DOUBTFUL.fullmatch(digits):
        return _Numeral(digits, factor, unit, doubtful_mark=doubtful[1])
    marks = re.sub(r"\d", "", digits)
    if len(marks) < 2:
        return _Numeral(digits.replace(",", ".") + exponent, factor, unit, decimal_mark=marks)
    if _GROUPED[separator := marks[0]].fullmatch(digits):
        digits = digits.replace(separator, "").replace(",", ".")
        return _Numeral(
            digits + exponent, factor, unit, decimal_mark=_OTHER_MARK[separator], is_grouped=True
        )
    return None


def _doubt(found: dict[int, _Numeral], numbers: np.ndarray, marks: str) -> tuple[int, str] | None:
    """In `1.234` and `1,234` the mark may be of either kind, and only other cells can tell."""
    if len(marks) == 1:
        return None
    for mark, name in {",": "comma", ".": "point"}.items():
        places = [place for place, numeral in found.items() if numeral.doubtful_mark == mark]
        if places and (mark == "," or marks or _are_beside_hundreds(numbers[list(found)])):
            return places[0], (
                f"may have a decimal {name} or a thousands separator; save numbers with one "
                "decimal mark and no other"
            )
    return None


def _are_beside_hundreds(numbers: np.ndarray) -> bool:
    """1.234 beside 987 is odd as a fraction, and beside 2 or 1.500 it is not."""
    whole = numbers % 1 == 0
    if whole.all() or whole.mean() <= 0.002:
        return False
    return bool(abs(numbers[whole]).max() > 3 * np.median(abs(numbers[~whole])))
