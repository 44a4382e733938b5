"""Finding the images of a folder, and what its subfolders say about them."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedkanecoc.data.groups import link
from fedkanecoc.data.layouts import read_levels
from fedkanecoc.data.names import PATIENT_WORDS, words_of
from fedkanecoc.data.scans import has_dicom_ending, is_dicom, patient_of
from fedkanecoc.data.splits import Split
from fedkanecoc.errors import RunError

MAX_FILES = 1_000_000

IMAGE_ENDINGS = r"avif|bmp|dcm|dicom|gif|jfif|jp2|jpe?g|nii|pgm|png|ppm|tiff?|webp"
_IMAGES = re.compile(IMAGE_ENDINGS)
_OTHER_IMAGES = re.compile(r"czi|hei[cf]|lsm|mh[ad]|nd2|ndpi|nrrd|svs")
_MASK = re.compile(r"[_-](mask|seg|segmentation|gt)(_?\d+)?\.\w+(\.gz)?$", re.IGNORECASE)
# Each with the number of different patients that it takes to believe it.
_PATIENT_IN_NAME = {
    re.compile(rf"\b({PATIENT_WORDS}|subj?) (?:id )?(\d+)"): 1,
    re.compile(r"^(case|slide|pat|pt|p) (\d+)"): 10,
}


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
                raise RunError(f"{Path(folder, name)} is not supported; export it as PNG or NIfTI")
            path = os.path.join(folder, name)
            if _IMAGES.fullmatch(ending) or (ending != "dicomdir" and _is_dicom(path)):
                files.append(path)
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
    if not classes:
        _refuse_masks(files)
    levels = read_levels(np.array(folders).T, layout, classes)
    patients = levels["patient"] if "patient" in levels else _patients_in_names(files)
    patients = with_dicom_patients(files, patients)
    names = np.array([Path(file).relative_to(root).as_posix() for file in files], object)
    rows = Split(
        np.array(files, object), levels["class"], levels.get("site"), patients, names=names
    )
    return rows.divide(levels.get("split", np.full(len(files), "train")))


def with_dicom_patients(files: Sequence[str], patients: np.ndarray | None) -> np.ndarray | None:
    """Files are of one patient if their headers say so, or if `patients` does. An ID that all
    files share, as some anonymisers leave it, says nothing."""
    names = [_dicom_patient(file) for file in files]
    if len(set(names) - {""}) < 2:
        return patients
    own = np.array([name or file for name, file in zip(names, files, strict=True)])
    if patients is None:
        return own
    groups = link(own, patients)
    return own[np.unique(groups, return_index=True)[1]][groups]


def _dicom_patient(file: str) -> str:
    is_other_image = _IMAGES.fullmatch(file.lower().rpartition(".")[2]) and not has_dicom_ending(
        file
    )
    try:
        return "" if is_other_image or not is_dicom(file) else patient_of(file)
    except Exception:  # which is named when its pixels are read
        return ""


def _is_dicom(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.R_OK) and is_dicom(path)


def _patients_in_names(files: list[str]) -> np.ndarray | None:
    """As in `patient12_left.png`. A file that names none is a patient of its own."""
    names = [words_of(os.path.basename(file)) for file in files]
    for pattern, fewest in _PATIENT_IN_NAME.items():
        matches = [pattern.search(name) for name in names]
        if len({match[2] for match in matches if match}) >= fewest:
            return np.array([m[2] if m else file for m, file in zip(matches, files, strict=True)])
    return None


def _refuse_masks(files: list[str]) -> None:
    stems = {os.path.splitext(file.removesuffix(".gz"))[0] for file in files}
    for file in files:
        if (mask := _MASK.search(file)) and file[: mask.start()] in stems:
            raise RunError(f"{file} is the mask of an image beside it; move the masks elsewhere")


def _refuse(error: OSError) -> None:
    raise RunError(str(error))
