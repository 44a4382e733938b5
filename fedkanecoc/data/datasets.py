"""Data sets in memory: three splits of 8-bit images, rows x height x width x channels."""

import hashlib
import threading
import zipfile
import zlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from fedkanecoc.data.catalogue import catalogue, fetch
from fedkanecoc.errors import RunError
from fedkanecoc.settings import Settings

# A cell or a patch of skin has no up or left. A chest, an organ or a digit has.
_WITHOUT_ORIENTATION = {"bloodmnist", "dermamnist", "pathmnist", "tissuemnist"}
_SPLITS = ("train", "val", "test")
_loading = threading.Lock()


@dataclass(frozen=True)
class Split:
    images: np.ndarray
    labels: np.ndarray

    def take(self, rows: np.ndarray) -> "Split":
        return Split(self.images[rows], self.labels[rows])


@dataclass(frozen=True, eq=False)
class Dataset:
    train: Split
    val: Split
    test: Split
    class_names: tuple[str, ...]
    value_range: tuple[float, float]  # the source's values that became 0 and 255
    can_turn: bool  # whether flips and quarter turns keep the label
    sha256: str


def load_dataset(settings: Settings) -> Dataset:
    """Loaded once per process, and shared by its threads."""
    with _loading:
        if settings.dataset == "digits":
            return _digits()
        path = fetch(settings.dataset, settings.image_size, Path(settings.data_dir))
        return _medmnist(settings.dataset, path, path.stat().st_mtime_ns)


@lru_cache(maxsize=1)
def _medmnist(name: str, path: Path, _modified: int) -> Dataset:
    class_names = tuple(catalogue()[name]["label"].values())
    try:
        with path.open("rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
            with np.lib.npyio.NpzFile(file) as archive:
                raw = [(archive[f"{s}_images"], archive[f"{s}_labels"]) for s in _SPLITS]
        for split, (images, labels) in zip(_SPLITS, raw, strict=True):
            _check(split, images, labels, raw[0][0].shape[1:], len(class_names))
    except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise RunError(
            f"{path} is not a usable {name} file: {error}. It was left as it is; "
            "move it away to download a new one."
        ) from error
    value_range = _value_range(raw[1][0])  # of the split that the server holds
    train, val, test = (_split(images, labels, value_range) for images, labels in raw)
    can_turn = name in _WITHOUT_ORIENTATION and train.images.shape[1] == train.images.shape[2]
    return Dataset(train, val, test, class_names, value_range, can_turn, sha256)


@lru_cache(maxsize=1)
def _digits() -> Dataset:
    """scikit-learn's 8 x 8 digits, split 7:1:2 by class, the same way for every seed."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    everything = _split(digits.images, digits.target, (0, 16))
    shuffled = np.random.default_rng(0).permutation(len(digits.target))
    rows = shuffled[np.argsort(digits.target[shuffled], kind="stable")]
    dealt = np.resize([0, 0, 2, 0, 0, 1, 0, 0, 2, 0], len(rows))
    train, val, test = (everything.take(np.sort(rows[dealt == split])) for split in range(3))
    sha256 = hashlib.sha256(everything.images.tobytes() + everything.labels.tobytes()).hexdigest()
    return Dataset(train, val, test, tuple("0123456789"), (0, 16), False, sha256)


def _check(
    split: str, images: np.ndarray, labels: np.ndarray, shape: tuple[int, ...], classes: int
) -> None:
    if images.ndim not in (3, 4) or images.shape[1:] != shape or not images.size:
        raise ValueError(f"{split}_images has the shape {images.shape}")
    if images.dtype.kind not in "uif" or not np.isfinite([images.min(), images.max()]).all():
        raise ValueError(f"{split}_images holds a value that is not a finite number")
    if labels.size != len(images):
        raise ValueError(f"{split}_labels has {labels.size} labels for {len(images)} images")
    if not np.isin(labels, range(classes)).all():
        raise ValueError(f"{split}_labels holds a label outside 0 to {classes - 1}")


def _value_range(images: np.ndarray) -> tuple[float, float]:
    """0 to 255 for 8-bit pixels, also when saved as another type; else the range in use."""
    low, high = float(images.min()), float(images.max())
    eight_bit = low >= 0 and high <= 255 and (images.dtype == np.uint8 or not (images % 1).any())
    return (0, 255) if eight_bit or low == high else (low, high)


def _split(images: np.ndarray, labels: np.ndarray, value_range: tuple[float, float]) -> Split:
    low, high = value_range
    if images.dtype != np.uint8 or value_range != (0, 255):
        levels = (images.astype(np.float32) - low) * (255 / (high - low))
        images = levels.round().clip(0, 255).astype(np.uint8)
    return Split(images.reshape(*images.shape[:3], -1), labels.reshape(-1).astype(np.int64))
