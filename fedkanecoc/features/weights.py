"""Finding a pretrained network's files. A model names them by their hash, and never holds them."""

import hashlib
import os
from functools import cache
from pathlib import Path

from fedkanecoc.errors import RunError
from fedkanecoc.storage import cache_folder, file_sha256

CONFIG, WEIGHTS = "config.json", "model.safetensors"
FOLDER_VARIABLE = "FEDKANECOC_BACKBONE"


def locate(source: str) -> Path:
    """The folder of what the setting `backbone` names. One on the hub is downloaded if absent."""
    if not Path(source).is_absolute():
        return _from_hub(source)
    folder = Path(source)
    if not _is_whole(folder):
        raise RunError(
            f"backbone: {folder} should hold the {CONFIG} and {WEIGHTS} of a timm model."
        )
    _note_of(digest_of(folder)).write_text(str(folder), errors="surrogateescape")
    return folder


def find(name: str, sha256: str, is_on_hub: bool) -> Path:
    """The folder with exactly those weights: the one in the environment, one that this machine
    has used before, or the hub's."""
    note = _note_of(sha256)
    noted = Path(note.read_text(errors="surrogateescape")) if note.exists() else None
    for folder in (_own_copy(), noted):
        if folder and _is_whole(folder) and digest_of(folder) == sha256:
            return folder
    if is_on_hub and digest_of(downloaded := _from_hub(name)) == sha256:
        return downloaded
    raise RunError(
        f"The model needs the backbone {name}, with the hash {sha256[:12]}, and this machine has "
        f"no such weights. Set {FOLDER_VARIABLE} to the folder with its {CONFIG} and {WEIGHTS}."
    )


def digest_of(folder: Path) -> str:
    facts = (folder / WEIGHTS).stat()
    return _digest(folder / WEIGHTS, facts.st_mtime_ns, facts.st_size)


@cache
def _digest(path: Path, *_stamp: int) -> str:
    return file_sha256(path)


def _own_copy() -> Path | None:
    folder = os.environ.get(FOLDER_VARIABLE)
    return Path(folder).expanduser() if folder else None


def _is_whole(folder: Path) -> bool:
    return (folder / CONFIG).is_file() and (folder / WEIGHTS).is_file()


def _note_of(sha256: str) -> Path:
    return cache_folder() / f"backbone-{hashlib.sha256(sha256.encode()).hexdigest()[:32]}.txt"


def _from_hub(name: str) -> Path:
    """Only these two files are taken, so no code of the repository can run."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    repository = _repository(name)
    try:
        files = [
            known
            if isinstance(known := try_to_load_from_cache(repository, file), str)
            else hf_hub_download(repository, file)
            for file in (CONFIG, WEIGHTS)
        ]
    except Exception as error:  # each layer of the network stack has errors of its own
        raise RunError(
            f"backbone: could not get {repository} ({type(error).__name__}). Save {CONFIG} and "
            f"{WEIGHTS} from https://huggingface.co/{repository} in a folder, and give that folder "
            f"as --backbone, or for a stored model as {FOLDER_VARIABLE}."
        ) from error
    return Path(files[1]).parent


def _repository(name: str) -> str:
    """A name without its tag has timm's usual weights."""
    name = name.removeprefix("hf-hub:").removeprefix("hf_hub:")
    if "/" in name:
        return name
    if "." in name:
        return f"timm/{name}"

    import timm

    if (
        not timm.is_model(name)
        or not (known := timm.get_pretrained_cfg(name))
        or not known.hf_hub_id
    ):
        raise RunError(f"backbone: {name!r} is neither a folder nor a pretrained timm model.")
    return str(known.hf_hub_id)
