"""Finding the images of a folder, and what its subfolders say about them."""

import os
import re
from pathlib import Path

import numpy as np

from fedkanecoc.data.names import plain
from fedkanecoc.data.splits import Split, split_named
from fedkanecoc.errors import RunError

MAX_FILES = 1_000_000

_IMAGES = re.compile(r"avif|bmp|gif|jfif|jp2|jpe?g|pgm|png|ppm|tiff?|webp")
_OTHER_IMAGES = re.compile(r"czi|dcm|dicom|hei[cf]|lsm|mh[ad]|nd2|ndpi|nii|nrrd|svs")
_NO_CLASS = re.compile(r"(image|img|mask|label|annotation)s?|(patient|subject|case|slide)[\W_]*\d+")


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


def read_folder(root: Path, expect_sites: bool) -> dict[str, Split]:
    """The layout is `[split/][site/]class/image`, and site and split may change places.
    The examples are the files' paths."""
    files = find_images(root)
    levels = [Path(file).parts[len(root.parts) : -1] for file in files]
    depth = max(map(len, levels))
    for file, own in zip(files, levels, strict=True):
        if not 0 < len(own) == depth:
            deepest = files[[len(own) for own in levels].index(depth)]
            raise RunError(
                f"{file} is not in a class folder" + f", as deep as {deepest}" * bool(depth)
            )
    *above, labels = np.array(levels).T
    splits = np.full(len(files), "train")
    for level, names in enumerate(above):
        found = {name: _split_in(name) for name in map(str, set(names))}
        if any(found.values()):
            if odd := [name for name, split in found.items() if not split]:
                raise RunError(f"{min(odd)} lies beside the splits, and is not train, val or test")
            splits = np.array([found[name] for name in above.pop(level)])
            break
    if len(above) > 1 or any(map(split_named, set(labels))):
        raise RunError(f"{files[0]} does not fit the layout [split/][site/]class/image")
    if all(_NO_CLASS.fullmatch(plain(name)) for name in set(labels)):
        raise RunError(f"{files[0]} should lie right in its class folder, and {labels[0]} is none")
    if above and not expect_sites:
        _check_sites(above[0], labels)
    return Split(np.array(files, object), labels, *above).divide(splits)


def _split_in(name: str) -> str | None:
    """As in `seg_train`."""
    return next(filter(None, map(split_named, re.split(r"[\W_]+", name))), None)


def _check_sites(sites: np.ndarray, labels: np.ndarray) -> None:
    pairs = set(zip(sites, map(plain, labels), strict=True))
    if len(set(sites)) > 1 and len(pairs) == len({label for _, label in pairs}):
        raise RunError(
            "no two of its folders have a subfolder of one name, so they may be class/patient and "
            "not site/class. Put images right into their class folder, or for sites add "
            "--partition natural"
        )


def _refuse(error: OSError) -> None:
    raise RunError(str(error))
