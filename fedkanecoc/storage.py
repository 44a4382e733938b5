"""Writing files that a crash or a full disk cannot leave half-written."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path


def write_whole(path: Path, content: bytes) -> None:
    """Once this returns the new file is on the disk; until then the old one stands."""
    partial = path.with_name(f"{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        with suppress(OSError):
            partial.unlink()
        raise OSError(error.errno, error.strerror, str(path)) from error
    if os.name == "posix":  # where the new name too has to be flushed
        folder = os.open(path.parent, os.O_RDONLY)
        os.fsync(folder)
        os.close(folder)


def write_once(path: Path, text: str) -> str:
    """Unless the file is there already. Gives the text that it holds."""
    if not path.exists():
        write_whole(path, text.encode())
    return path.read_text()


def cache_folder() -> Path:
    """For what can be made again. Only its owner may read it, since that derives from patients."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "fedkanecoc")
    folder = Path(os.environ.get("FEDKANECOC_CACHE_DIR") or usual).expanduser()
    folder.mkdir(0o700, parents=True, exist_ok=True)
    return folder


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
