"""Reading an npz file in the MedMNIST layout."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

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


def read_archive_images(path: Path) -> np.ndarray:
    """Those to predict: `images`, or else the test split."""
    with _opened(path) as archive:
        if not (keys := [key for key in ("images", "test_images") if key in archive]):
            raise RunError("it has neither images nor test_images")
        return _images(archive, keys[0])


@contextmanager
def _opened(path: Path) -> Iterator[Mapping[str, np.ndarray]]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            yield archive
    except KeyError as error:
        raise RunError(f"{error.args[0]}; expected train_images and train_labels") from error
    except (OSError, EOFError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        advice = "; save labels with .astype(str)" if "Object arrays" in str(error) else ""
        raise RunError(f"{error}{advice}") from error


def _images(archive: Mapping[str, np.ndarray], key: str) -> np.ndarray:
    images = archive[key]
    if images.ndim not in (3, 4) or not images.size or images.shape[3:] > (4,):
        raise RunError(
            f"{key} has the shape {images.shape}, not rows x height x width with up to 4 "
            "channels last; 3D sets are not supported"
        )
    if images.dtype.kind not in "uif" or not np.isfinite([images.min(), images.max()]).all():
        raise RunError(f"{key} holds a value that is not a finite number")
    return images.reshape(*images.shape[:3], -1)


def _split(archive: Mapping[str, np.ndarray], prefix: str) -> Split:
    images, labels = _images(archive, f"{prefix}images"), archive[f"{prefix}labels"]
    if labels.size != len(images):
        is_multi_label = labels.shape[:1] == images.shape[:1]
        several = "; multi-label sets are not supported" if is_multi_label else ""
        raise RunError(f"{prefix}labels has {labels.size} labels for {len(images)} images{several}")
    if labels.dtype.kind == "f" and not np.isfinite(labels).all():
        raise RunError(f"{prefix}labels lacks the label of row {np.isfinite(labels).argmin()}")
    sites, patients = (_names(archive, prefix + key, len(images)) for key in ("sites", "patients"))
    return Split(images, labels.ravel().astype(str), sites, patients)


def _names(archive: Mapping[str, np.ndarray], key: str, count: int) -> np.ndarray | None:
    if key not in archive:
        return None
    if archive[key].size != count:
        raise RunError(f"{key} has {archive[key].size} names for {count} images")
    return archive[key].ravel().astype(str)
