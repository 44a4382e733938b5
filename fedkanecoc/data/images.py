"""From image files and arrays of any kind to the 8-bit images of a schema."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
from joblib import cpu_count
from PIL import Image, ImageOps

from fedkanecoc.errors import RunError
from fedkanecoc.schema import Schema

_EIGHT_BITS = (0, 255)
_FILES_PER_TASK = 16


def range_of(examples: np.ndarray) -> tuple[float, float]:
    """The values to spread over 256 levels."""
    return _range(*_extent(examples) or (*_EIGHT_BITS, True))


def conform(examples: np.ndarray, schema: Schema) -> np.ndarray:
    """`examples` are paths, or rows x height x width x channels."""
    if not len(examples):
        return np.zeros((0, *schema.shape), np.uint8)
    files = examples.dtype == object
    if not (files and schema.value_range == _EIGHT_BITS) and (extent := _extent(examples)):
        _check_range(*extent, schema.value_range)
    if files:
        pieces = np.array_split(examples, len(examples) // _FILES_PER_TASK + 1)
        with ThreadPoolExecutor(cpu_count()) as pool:
            return np.concatenate(list(pool.map(lambda paths: _decode(paths, schema), pieces)))
    images = _levels(examples, schema.value_range)
    if images.shape[1:] == schema.shape:
        return images
    pictures = (Image.fromarray(x[..., 0] if x.shape[-1] == 1 else x) for x in images)
    return np.stack([_fitted(picture, schema) for picture in pictures])


def _decode(paths: np.ndarray, schema: Schema) -> np.ndarray:
    images = np.empty((len(paths), *schema.shape), np.uint8)
    for row, path in enumerate(paths):
        with _opened(path) as file:
            picture = ImageOps.exif_transpose(file)
            if _is_deep(picture):
                # If the model knows no depth, each file goes by its own: no record may decide
                # how another is read, or privacy noise would not cover it.
                pixels, known = _pixels(picture), schema.value_range
                own = range_of(pixels) if known == _EIGHT_BITS else known
                picture = Image.fromarray(_levels(pixels, own))
            images[row] = _fitted(picture, schema)
    return images


def _fitted(picture: Image.Image, schema: Schema) -> np.ndarray:
    (height, width, channels), (side, least) = schema.shape, schema.crop
    if side and min(picture.size) >= least:
        left, top = ((length - side) // 2 for length in picture.size)
        picture = picture.crop((left, top, left + side, top + side))
    if picture.has_transparency_data and channels % 2:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    picture = picture.convert(("L", "LA", "RGB", "RGBA")[channels - 1])
    return np.asarray(picture.resize((width, height), Image.Resampling.BILINEAR)).reshape(
        schema.shape
    )


def _extent(examples: np.ndarray) -> tuple[float, float, bool] | None:
    """The least and the greatest value, and whether all are whole. Of files, only those with more
    than 8 bits count."""
    arrays = _deep_pixels(examples) if examples.dtype == object else [examples]
    if not (
        facts := [(x.min(), x.max(), x.dtype.kind != "f" or not (x % 1).any()) for x in arrays]
    ):
        return None
    lows, highs, whole = zip(*facts, strict=True)
    return float(min(lows)), float(max(highs)), all(whole)


def _range(low: float, high: float, whole: bool) -> tuple[float, float]:
    """Whole numbers get the bits that they use, since 16-bit files often hold 12. Others get the
    range in use."""
    if (low >= 0 and whole) or low == high:
        return 0, 2 ** max(8, int(high).bit_length()) - 1
    return low, high


def _check_range(low: float, high: float, whole: bool, value_range: tuple[float, float]) -> None:
    """Values in other units would come out all black or all white."""
    span, own = value_range[1] - value_range[0], _range(low, high, whole)
    if high - low > 3 * span or own[1] - own[0] < span / 10:
        expected = "from {:g} to {:g}".format(*value_range)
        raise RunError(f"its pixels run from {low:g} to {high:g}, and should run {expected}")


def _levels(values: np.ndarray, value_range: tuple[float, float]) -> np.ndarray:
    low, high = value_range
    if values.dtype == np.uint8 and value_range == _EIGHT_BITS:
        return values
    levels = (values.astype(np.float32) - low) * (255 / (high - low))
    return levels.round().clip(0, 255).astype(np.uint8)


def _deep_pixels(paths: np.ndarray) -> Iterator[np.ndarray]:
    for path in paths:
        with _opened(path) as picture:
            if _is_deep(picture):
                yield _pixels(picture)


def _is_deep(picture: Image.Image) -> bool:
    return picture.mode.startswith(("I", "F"))


def _pixels(picture: Image.Image) -> np.ndarray:
    if not np.isfinite(pixels := np.asarray(picture)).all():
        raise ValueError("a pixel is not a finite number")
    return pixels


@contextmanager
def _opened(path: str) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as picture:
            # A phone's JPEG may hold a preview as its second frame.
            if getattr(picture, "is_animated", False) and picture.format != "MPO":
                raise ValueError("it has several frames, and 3D images are not supported")
            yield picture
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise RunError(f"cannot read the image {path}: {error}") from error
