"""Finding the images of a folder, and what its subfolders say about them."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedkanecoc.data.layouts import read_levels
from fedkanecoc.data.names import PATIENT_WORDS, words_of
from fedkanecoc.data.splits import Split
from fedkanecoc.errors import RunError

MAX_FILES = 1_000_000

_IMAGES = re.compile(r"avif|bmp|gif|jfif|jp2|jpe?g|pgm|png|ppm|tiff?|webp")
_OTHER_IMAGES = re.compile(r"czi|dcm|dicom|hei[cf]|lsm|mh[ad]|nd2|ndpi|nii|nrrd|svs")
_PATIENT_IN_NAME = re.compile(rf"\b({PATIENT_WORDS}|subj?) (?:id )?(\d+)")


def find_images(root: Path) -> list[str]:
    """At any depth, in order. Hidden files and those that are no images are passed over."""
    files: list[str] = []
    for folder, folders, names in os.walk(root, onerror=_refuse, followlinks=True):
        if os.path.islink(folder) and Path(folder).parent.resolve().is_relative_to(
            Path(folder).resolve()
        ):
            raise RunError(f"{folder} links to a folder above itself")
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        for name in sorted(name for name in names if not name.startswith(".")):
            ending = name.lower().removesuffix(".gz").rpartition(".")[2]
            if _OTHER_IMAGES.fullmatch(ending):
                raise RunError(f"{Path(folder, name)} is not supported; export 2D images as PNG")
            if _IMAGES.fullmatch(ending):
                files.append(os.path.join(folder, name))
        if len(files) > MAX_FILES:
            raise RunError(f"it has more than {MAX_FILES:,} images, which is the limit")
    if not files:
        raise RunError("it has no images")
    return files


def read_folder(root: Path, layout: str, classes: Sequence[str]) -> dict[str, Split]:
    """The examples are the files' paths. `layout` and `classes` are as in `read_levels`."""
    files = find_images(root)
    folders = [Path(file).parts[len(root.parts) : -1] for file in files]
    depth = max(map(len, folders))
    for file, own in zip(files, folders, strict=True):
        if not depth:
            raise RunError(f"{file} is not in a class folder")
        if len(own) < depth:
            deepest = files[[len(own) for own in folders].index(depth)]
            raise RunError(f"{file} is not in a class folder, as deep as {deepest}")
    levels = read_levels(np.array(folders).T, layout, classes)
    patients = levels.get("patient", _patients_in_names(files))
    rows = Split(np.array(files, object), levels["class"], levels.get("site"), patients)
    return rows.divide(levels.get("split", np.full(len(files), "train")))


def _patients_in_names(files: list[str]) -> np.ndarray | None:
    """As in `patient12_left.png`. A file that names none is a patient of its own."""
    matches = [_PATIENT_IN_NAME.search(words_of(os.path.basename(file))) for file in files]
    if not any(matches):
        return None
    return np.array(
        [match[2] if match else file for match, file in zip(matches, files, strict=True)]
    )


def _refuse(error: OSError) -> None:
    raise RunError(str(error))
