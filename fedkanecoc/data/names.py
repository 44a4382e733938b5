"""From labels and sites as people type them to numbers."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from fedkanecoc.errors import RunError

MAX_CLASSES = 500

# Patterns for `words_of` a name.
PATIENT_WORDS = "patient|subject|participant|person|proband|individual|donor"
SITE_WORDS = (
    r"\b(site|hospital|clinic|cent(er|re)|lab|laboratory|ward|institut\w*|university|client|node"
    r"|scanner|device|vendor)s?\b"
)


def plain(name: str) -> str:
    """The same for all spellings of a name: in any case, spacing and Unicode form, with or
    without a full stop, and 1.0 for 1."""
    text = " ".join(unicodedata.normalize("NFKC", name).casefold().split()).removesuffix(".")
    return re.sub(r"^(-?\d+)(\.0+|,00?)$", r"\1", text)


def words_of(name: str) -> str:
    """`PatientID`, `patient_id` and `Patient-Id` all give `patient id`."""
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Za-z])(?=[\d#])", " ", name)
    return " ".join(re.findall(r"[^\W_]+|#", plain(parted)))


def distinct(texts: Iterable[str]) -> tuple[str, ...]:
    """The commonest spelling of each name, in order, with `site 2` before `site 10`."""
    rarest_first = reversed(Counter(map(str, texts)).most_common())
    spellings = {plain(text): text.strip() for text, _ in rarest_first}
    names = (key if re.fullmatch(r"-?\d+", key) else text for key, text in spellings.items())
    return tuple(sorted(names, key=_natural))


def numbered(texts: np.ndarray, names: Sequence[str], by_number: bool = False) -> np.ndarray:
    """The place of each text in `names`. Failing its own name, a class answers to its singular
    without a remark in brackets, and if allowed to its number."""
    places = {plain(name): place for place, name in enumerate(names)}
    stems = [_stem(name) for name in names]
    if by_number and not any(stem.isdecimal() for stem in stems):
        places |= {str(place): place for place in range(len(names))}

    def find(text: str) -> int:
        if plain(text) in places:
            return places[plain(text)]
        if stems.count(_stem(text)) == 1:
            return stems.index(_stem(text))
        raise RunError(f"the label {text!r} is none of the classes: {', '.join(names)}")

    seen, which = np.unique(texts, return_inverse=True)
    return np.array([find(str(text)) for text in seen], np.int64)[which]


def is_one_of(text: str, names: Sequence[str], by_number: bool = False) -> bool:
    try:
        numbered(np.array([text]), names, by_number)
    except RunError:
        return False
    return True


def _stem(name: str) -> str:
    return plain(re.sub(r"\(.*\)|_|(?<=\w)-", " ", name)).removesuffix("s")


def _natural(name: str) -> list[object]:
    parts = re.split(r"(\d+)", plain(name))
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]
