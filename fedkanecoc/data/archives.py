"""Reading an npz file in the MedMNIST layout."""

import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from math import prod
from pathlib import Path

import numpy as np
from numpy.lib import format as npy
from numpy.lib.npyio import NpzFile

from fedkanecoc.data.findings import labels_of_array
from fedkanecoc.data.on_disk import Examples, gathered, rows_per_piece
from fedkanecoc.data.splits import SPELLINGS, Split
from fedkanecoc.errors import RunError


def read_archive(path: Path) -> dict[str, Split]:
    """Plain `images` and `labels` count as the training split."""
    with _opened(path) as archive:
        prefixes = {
            name: f"{own}_" for own, name in SPELLINGS.items() if f"{own}_images" in archive
        }
        splits = {
            name: _split(archive, prefix) for name, prefix in (prefixes or {"train": ""}).items()
        }
    if len({split.examples.shape[1:] for split in splits.values()}) > 1:
        shapes = (f"{name}_images has the shape {s.examples.shape}" for name, s in splits.items())
        raise RunError(", but ".join(shapes))
    return splits


def read_archive_sites(path: Path) -> np.ndarray | None:
    """Those of the training split."""
    with _opened(path) as archive:
        keys = [key for key in ("train_sites", "training_sites", "sites") if key in archive]
        return archive[keys[0]].ravel().astype(str) if keys else None


def read_archive_images(path: Path) -> Examples:
    """Those to predict: `images`, or else the test split."""
    with _opened(path) as archive:
        if not (keys := [key for key in ("images", "test_images") if key in archive]):
            raise RunError("it has neither images nor test_images")
        return _images(archive, keys[0])


@contextmanager
def _opened(path: Path) -> Iterator[NpzFile]:
    try:
        with path.open("rb") as file, NpzFile(file) as archive:
            yield archive
    except KeyError as error:
        raise RunError(f"{error.args[0]}; expected train_images and train_labels") from error
    except (OSError, EOFError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        advice = "; save labels with .astype(str)" if "Object arrays" in str(error) else ""
        raise RunError(f"{error}{advice}") from error


def _images(archive: NpzFile, key: str) -> Examples:
    """With a last axis of channels. They are unpacked a few at a time."""
    if key not in archive:
        raise KeyError(f"{key} is not a file in the archive")
    assert archive.zip
    with archive.zip.open(f"{key}.npy") as member:
        is_first_version = npy.read_magic(member) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        stored, by_column, dtype = read_header(member)
        count, *shape = _with_channels(stored, key)
        if dtype.kind not in "buif":
            raise RunError(f"{key} holds a value that is not a finite number")

        size = rows_per_piece(tuple(shape), dtype)
        parts: Iterable[np.ndarray] = (
            np.frombuffer(
                member.read(min(size, count - row) * prod(shape) * dtype.itemsize), dtype
            ).reshape(min(size, count - row), -1)
            for row in range(0, count, size)
        )
        if by_column:
            parts = [archive[key]]
        return gathered((_finite(part, key).reshape(-1, *shape) for part in parts), count)


def _with_channels(shape: tuple[int, ...], key: str) -> tuple[int, ...]:
    has_channels = len(shape) > 3 and shape[-1] <= 4
    full = shape if has_channels else (*shape, 1)
    if not prod(shape) or not (len(full) == 4 or (len(full) == 5 and full[-1] == 1)):
        raise RunError(
            f"{key} has the shape {shape}, and should be rows x height x width with up to 4 "
            "channels last, or rows x depth x height x width"
        )
    return full


def _finite(images: np.ndarray, key: str) -> np.ndarray:
    if images.dtype.kind == "f" and not np.isfinite(images).all():
        raise RunError(f"{key} holds a value that is not a finite number")
    return images * np.uint8(255) if images.dtype == bool else images


def _split(archive: NpzFile, prefix: str) -> Split:
    images, labels = _images(archive, f"{prefix}images"), archive[f"{prefix}labels"]
    if labels.shape[:1] != images.shape[:1] and labels.size != len(images):
        raise RunError(f"{prefix}labels has {labels.size} labels for {len(images)} images")
    if labels.size == len(images) and labels.dtype.kind == "f" and np.isnan(labels).any():
        raise RunError(f"{prefix}labels lacks the label of row {np.isnan(labels).argmax()}")
    sites, patients = (_names(archive, prefix + key, len(images)) for key in ("sites", "patients"))
    return Split(images, labels_of_array(labels, len(images)), sites, patients)


def _names(archive: Mapping[str, np.ndarray], key: str, count: int) -> np.ndarray | None:
    if key not in archive:
        return None
    if archive[key].size != count:
        raise RunError(f"{key} has {archive[key].size} names for {count} images")
    return archive[key].ravel().astype(str)
