"""A backbone's features on disk, so that each image passes through the network only once."""

import hashlib
import os
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing

import numpy as np

from fedkanecoc.errors import RunError
from fedkanecoc.storage import cache_folder

LIMIT_VARIABLE, _USUAL_GIGABYTES = "FEDKANECOC_CACHE_GB", 10
_WAIT_SECONDS, _SECONDS_A_DAY = 600, 86_400
_TABLE = "CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, day INTEGER, numbers BLOB)"
_INDEX = "CREATE INDEX IF NOT EXISTS by_day ON features (day)"


def most_bytes() -> float:
    try:
        return float(os.environ.get(LIMIT_VARIABLE) or _USUAL_GIGABYTES) * 1e9
    except ValueError:
        raise RunError(f"{LIMIT_VARIABLE} should be a number of gigabytes.") from None


def cached(
    compute: Callable[[np.ndarray], np.ndarray], images: np.ndarray, about: str
) -> np.ndarray:
    """`compute(images)`, as rows of float32. `about` must name all else that they depend on.

    A row is found by its image's pixels, whichever run, split or client has that image.
    """
    if most_bytes() <= 0 or not len(images):
        return compute(images)
    context = f"{about} {images.shape[1:]}".encode()
    keys = [hashlib.sha256(context + image.tobytes()).digest() for image in images]
    path, today = cache_folder() / "features.sqlite", int(time.time()) // _SECONDS_A_DAY

    try:
        with closing(sqlite3.connect(path, _WAIT_SECONDS)) as database:
            database.execute(_TABLE)
            known = _look_up(database, keys, today)
            new = [row for row, key in enumerate(keys) if key not in known]
            if new:
                computed = compute(images[new]).astype(np.float32)
                fresh = {keys[row]: own.tobytes() for row, own in zip(new, computed, strict=True)}
                _store(database, fresh, today)
                known |= fresh
    except sqlite3.Error as error:
        raise RunError(
            f"The cache {path} cannot be used ({error}). It is safe to delete."
        ) from error
    return np.stack([np.frombuffer(known[key], np.float32) for key in keys])


def _look_up(database: sqlite3.Connection, keys: list[bytes], today: int) -> dict[bytes, bytes]:
    query = "SELECT key, day, numbers FROM features WHERE key = ?"
    rows = [row for key in keys for row in database.execute(query, [key])]
    stale = [(today, key) for key, day, _ in rows if day != today]
    if stale:
        with database:
            database.executemany("UPDATE features SET day = ? WHERE key = ?", stale)
    return {key: numbers for key, _, numbers in rows}


def _store(database: sqlite3.Connection, fresh: dict[bytes, bytes], today: int) -> None:
    """Beyond the limit, those that were used longest ago make room."""
    with database:
        database.execute(_INDEX)
        rows = [(key, today, numbers) for key, numbers in fresh.items()]
        database.executemany("INSERT OR REPLACE INTO features VALUES (?, ?, ?)", rows)
        oldest = "SELECT rowid FROM features ORDER BY day, rowid LIMIT ?"
        while _used_bytes(database) > most_bytes():
            if not database.execute(
                f"DELETE FROM features WHERE rowid IN ({oldest})", [len(rows)]
            ).rowcount:
                break


def _used_bytes(database: sqlite3.Connection) -> int:
    pages, free, size = (
        database.execute(f"PRAGMA {name}").fetchone()[0]
        for name in ("page_count", "freelist_count", "page_size")
    )
    return (pages - free) * size
