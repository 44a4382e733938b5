"""Which kind of data a path holds, by the endings of files alone."""

import os
from pathlib import Path

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
_TABLES = (".csv", ".tsv", *WORKBOOKS)
_NOTES = ("", ".txt", ".md", ".pdf", ".doc", ".docx", ".json", ".toml", ".ini", ".db", ".py")


def kind_of(path: Path) -> str:
    """npz, table (a file or a folder of them), or else folder (of images)."""
    ending = path.suffix.lower()
    if ending == ".npz":
        return "npz"
    return "table" if ending in (*_TABLES, ".txt") or table_files(path) else "folder"


def table_files(folder: Path) -> list[Path]:
    """None if it holds more than tables and notes, as a folder of images with a list does."""
    files = []
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.startswith((".", "~$", "__")):  # `~$` is Excel's lock
                    continue
                ending = Path(entry.name).suffix.lower()
                if entry.is_dir() or ending not in (*_TABLES, *_NOTES):
                    return []
                if ending in _TABLES:
                    files.append(Path(entry.path))
    except OSError:  # which is named when the data is read
        return []
    return sorted(files)
