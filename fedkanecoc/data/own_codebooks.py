"""A codebook that the user brings: a CSV file, an array or a function."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedkanecoc import plugins
from fedkanecoc.data.names import numbered
from fedkanecoc.data.tables.sheets import read_whole_sheet
from fedkanecoc.errors import RunError
from fedkanecoc.settings import Settings

MAX_BITS = 1024


def load_codebook(
    settings: Settings, class_names: Sequence[str], rng: np.random.Generator
) -> np.ndarray:
    """Classes x bits, of -1 and 1."""
    classes = len(class_names)
    with plugins.blaming(f"codebook: cannot use {settings.codebook}"):
        if plugins.is_reference(settings.codebook):
            code = plugins.load(settings.codebook)
            if callable(code):
                code = code(classes, settings.bits or 2 * classes, rng, **settings.options_of(code))
        else:
            code = _read(Path(settings.codebook), class_names)
        return _checked(np.asarray(code), class_names, settings.bits)


def _read(path: Path, class_names: Sequence[str]) -> np.ndarray:
    """It has a column `class`, and one for each bit."""
    sheet = read_whole_sheet(path, ["class"])
    bits = [name for name in sheet.names if name and name.lower() != "class"]
    if any(len(sheet.places_of(name)) > 1 for name in bits):
        raise RunError("each bit's column should have a name of its own")
    classes = numbered(np.array(sheet.cells("class")), class_names, by_number=True)
    if sorted(classes) != list(range(len(class_names))):
        raise RunError(f"it should have one row for each class: {', '.join(class_names)}")
    return np.array([sheet.cells(bit) for bit in bits], np.float64).T[classes.argsort()]


def _checked(code: np.ndarray, class_names: Sequence[str], bits: int) -> np.ndarray:
    if code.ndim != 2 or len(code) != len(class_names) or not 0 < code.shape[1] <= MAX_BITS:
        raise RunError(
            f"it should be {len(class_names)} classes x up to {MAX_BITS} bits, not {code.shape}"
        )
    if bits not in (0, code.shape[1]):
        raise RunError(f"it has {code.shape[1]} bits, and the setting bits is {bits}")
    if not (np.isin(code, (0, 1)).all() or np.isin(code, (-1, 1)).all()):
        raise RunError("its entries should be 0 and 1, or -1 and 1")
    owners: dict[bytes, str] = {}
    for name, codeword in zip(class_names, code > 0, strict=True):
        if owners.setdefault(codeword.tobytes(), name) != name:
            raise RunError(f"{owners[codeword.tobytes()]!r} and {name!r} have the same codeword")
    return np.where(code > 0, 1, -1)
