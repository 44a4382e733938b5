"""Finding the file of a MedMNIST set, and downloading it when it is absent."""

import hashlib
import importlib.util
import re
import runpy
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from fedkanecoc.errors import RunError
from fedkanecoc.schema import Schema

_CONNECT_SECONDS, _READ_SECONDS = 4, 60
# A cell or a patch of skin has no up or left. A chest, an organ or a digit has.
_WITHOUT_ORIENTATION = {"bloodmnist", "dermamnist", "pathmnist", "tissuemnist"}
# How the source images were cut before they were resized.
_CUTS: dict[str, dict[str, Any]] = {
    "bloodmnist": {"crop": (200, 225), "source_side": 360},
    "octmnist": {"cut_square": True},
    "pneumoniamnist": {"cut_square": True},
    "retinamnist": {"cut_square": True},
}


@cache
def catalogue() -> dict[str, dict[str, Any]]:
    """`medmnist.INFO`, without the seconds that importing its package spends on torchvision."""
    package = importlib.util.find_spec("medmnist")
    assert package, "medmnist is a dependency"
    info: dict[str, dict[str, Any]]
    info = runpy.run_path(str(Path(str(package.origin)).with_name("info.py")))["INFO"]
    return info


def sizes_of(name: str) -> tuple[int, ...]:
    return (28, 64) if name.endswith("3d") else (28, 64, 128, 224)


def known_schema(path: Path, shape: tuple[int, ...]) -> Schema | None:
    """If the file is named as one of the sets."""
    if (name := re.sub(r"_\d+$", "", path.stem)) not in catalogue():
        return None
    names = tuple(catalogue()[name]["label"].values())
    return Schema(shape, names, can_turn=name in _WITHOUT_ORIENTATION, **_CUTS.get(name, {}))


def schema_for(path: Path, schema: Schema) -> Schema:
    """How to read this file for a model of `schema`. The images of a set are cut already."""
    is_a_set = path.suffix.lower() == ".npz" and known_schema(path, schema.shape)
    return replace(schema, crop=(0, 0), source_side=0) if is_a_set else schema


def file_of(name: str, image_size: int, folder: Path) -> Path:
    return folder / (f"{name}.npz" if image_size == 28 else f"{name}_{image_size}.npz")


def fetch(name: str, image_size: int, folder: Path) -> Path:
    """The set's file. One that is already there is used as it is, whatever its checksum."""
    path = file_of(name, image_size, folder)
    if not path.exists():
        entry, suffix = catalogue()[name], path.stem.removeprefix(name)
        download(entry[f"url{suffix}"], entry[f"MD5{suffix}"], path)
    return path


def download(url: str, md5: str, path: Path) -> None:
    """Leave the whole, verified file at `path`, or nothing."""
    import requests
    from rich.console import Console
    from rich.progress import track

    try:
        with requests.get(url, stream=True, timeout=(_CONNECT_SECONDS, _READ_SECONDS)) as reply:
            reply.raise_for_status()
            path.parent.mkdir(parents=True, exist_ok=True)
            megabytes = int(reply.headers.get("Content-Length", 0)) / 2**20 or None
            chunks = track(
                reply.iter_content(2**20),
                f"Downloading {path.name}",
                total=megabytes,
                console=Console(stderr=True),
                transient=True,
            )
            with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                partial, digest = Path(scratch, path.name), hashlib.md5(usedforsecurity=False)
                with partial.open("wb") as file:
                    for chunk in chunks:
                        file.write(chunk)
                        digest.update(chunk)
                if digest.hexdigest() != md5:
                    raise OSError(f"what arrived does not have the MD5 {md5}")
                if not path.exists():
                    partial.rename(path)
    except OSError as error:  # requests' errors are OSErrors too
        cause = "no connection" if isinstance(error, requests.ConnectionError) else error
        raise RunError(
            f"Could not download {path.name} ({cause}). Get it from {url} and save it as {path}, "
            "or point data-dir or FEDKANECOC_DATA_DIR at the folder that has it. "
            "--dataset digits needs no download."
        ) from error
