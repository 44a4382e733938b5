"""What each level of a folder's subfolders stands for: the split, site, class or patient."""

import re
from collections.abc import Sequence
from itertools import product

import numpy as np

from fedkanecoc.catalogue import catalogue
from fedkanecoc.data.names import PATIENT_WORDS, SITE_WORDS, is_one_of, words_of
from fedkanecoc.data.splits import split_named
from fedkanecoc.errors import RunError

Level = np.ndarray  # for each image, the name of its folder at one depth

_PATIENT = re.compile(rf"({PATIENT_WORDS}|case|slide|sub|pat|pt) ?(id )?\d+.*")
_SHORT_PATIENT = re.compile(r"(p|id) ?\d+")
_CLASS = re.compile(
    r"\b(class|grade|stage|(ab)?normal|healthy|sick|ill|diseased?|benign|malignant|tumou?r|cancer"
    r"|positive|negative|pos|neg|control|infected|covid)\b"
)
_CONTAINER = re.compile(r"(image|img|mask|label|annotation)s?")
_MANY = 10  # numbered folders, from which they may be patients


def read_levels(folders: np.ndarray, layout: str, classes: Sequence[str]) -> dict[str, Level]:
    """From levels x images to the levels by what they stand for, as `layout` says or as their
    names show. `classes` are those of a model, if there is one."""
    levels, found = list(folders), {}
    for depth, level in enumerate(levels):
        must_be_classes = len(levels) == 1 and layout != "auto"
        if not must_be_classes and (splits := _as_splits(level, is_last=level is levels[-1])):
            found["split"] = np.array([splits[name] for name in levels.pop(depth)])
            break
    if not levels:
        raise RunError(
            "its images lie right in the splits' folders. If those are its classes, say "
            "--layout class"
        )
    roles = layout.split("/")
    if layout == "auto" or len(roles) != len(levels):
        levels = _without_wrappers(levels, classes)
    if layout == "auto":
        roles = _only_reading(levels, classes)
    elif len(levels) == 1:
        roles = ["class"]
    elif len(roles) != len(levels):
        raise RunError(f"its folders run {_example(levels)}, which is not the layout {layout}")
    return found | dict(zip(roles, levels, strict=True))


def _as_splits(level: Level, is_last: bool) -> dict[str, str]:
    """The split of each folder, as in `seg_train`; none if these folders are no splits. A class
    may be called `valid`, and a site `test lab`."""
    splits = {
        name: next(filter(None, map(split_named, words_of(name).split())), "")
        for name in _names(level)
    }
    if all(splits.values()):
        return splits
    mostly_splits = sum(map(bool, splits.values())) > len(splits) / 2
    if mostly_splits or ("train" in map(split_named, splits) and not is_last):
        odd = min(name for name, split in splits.items() if not split)
        raise RunError(f"{odd} lies beside the splits, and is not train, val or test")
    return {}


def _without_wrappers(levels: list[Level], classes: Sequence[str]) -> list[Level]:
    """A level with a single name says nothing, unless it is the one class that the folder has."""

    def wraps(level: Level) -> bool:
        if len(names := _names(level)) > 1 or _are_classes(names, classes):
            return False
        return level is not levels[-1] or bool(_CONTAINER.fullmatch(words_of(names[0])))

    return [level for level in levels if not wraps(level)] or levels[-1:]


def _only_reading(levels: list[Level], classes: Sequence[str]) -> list[str]:
    known = [bool(classes) and _are_classes(_names(level), classes) for level in levels]
    options = [_possible_roles(levels, depth) for depth in range(len(levels))]
    if sum(known) == 1:
        options = [
            ["class"] if is_class else [role for role in roles if role != "class"] or ["site"]
            for is_class, roles in zip(known, options, strict=True)
        ]
    readings = [r for r in product(*options) if "class" in r and len(set(r)) == len(r)]
    if len(readings) == 1 or (readings and sum(known) == 1):
        return list(readings[0])
    if not readings:
        raise RunError(
            f"its folders run {_example(levels)}, and their names do not show one level of "
            "classes. Put the images into class folders, or say with --layout what each level "
            "is, such as site/class"
        )
    raise RunError(
        f"its folders run {_example(levels)}, which can be read in more than one way. Say which "
        f"level is the class: {' or '.join('--layout ' + '/'.join(r) for r in readings)}"
    )


def _possible_roles(levels: list[Level], depth: int) -> list[str]:
    names = _names(levels[depth])
    words = [words_of(name) for name in names]
    if all(map(_PATIENT.fullmatch, words)):
        return ["patient"]
    if all(map(_CONTAINER.fullmatch, words)):
        return []
    if len(levels) == 1:
        return ["class"]
    if len(names) > 3 and all(map(_SHORT_PATIENT.fullmatch, words)):  # p16 and p53 are stains
        return ["patient"]
    like_sites = np.mean([bool(re.search(SITE_WORDS, text)) for text in words]) > 0.5
    like_classes = _are_classes(names, ())
    if like_sites != like_classes:
        return ["site" if like_sites else "class"]
    numbered_names = len(names) >= _MANY and all(re.search(r"\d", name) for name in names)
    if depth == 0:
        return ["site", "class", "patient"] if numbered_names else ["site", "class"]
    one_parent_each = len(set(zip(levels[depth - 1], levels[depth], strict=True))) == len(names)
    if numbered_names and one_parent_each:
        return ["patient"]
    return ["class", "site", "patient"]


def _are_classes(names: list[str], classes: Sequence[str]) -> bool:
    """Those of the model; or without one, mostly names that classes are known to have."""
    if classes:
        return all(is_one_of(name, classes) for name in names)
    published = {name for entry in catalogue().values() for name in entry["label"].values()}
    known = {words_of(name) for name in published if not name.isdecimal()}
    words = map(words_of, names)
    return np.mean([bool(_CLASS.search(text)) or text in known for text in words]).item() > 0.5


def _names(level: Level) -> list[str]:
    return sorted(map(str, set(level)))


def _example(levels: list[Level]) -> str:
    return "/".join(str(level[0]) for level in levels)
