"""From image files and arrays of any kind to the 8-bit images of a schema."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
from joblib import cpu_count
from PIL import Image, ImageOps

from fedkanecoc.errors import RunError
from fedkanecoc.schema import Schema

_EIGHT_BITS, _SIXTEEN_BITS = (0, 255), (0, 2**16 - 1)
_FILES_PER_TASK = 16


def range_of(examples: np.ndarray) -> tuple[float, float]:
    """The values to spread over 256 levels. Whole numbers get the bits that they use, since
    16-bit files often hold 12. Others get the range in use."""
    arrays = _deep_pixels(examples) if examples.dtype == object else [examples]
    facts = [(x.min(), x.max(), x.dtype.kind == "u" or not (x % 1).any()) for x in arrays]
    lows, highs, whole = zip(*facts or [(*_EIGHT_BITS, True)], strict=True)
    low, high = float(min(lows)), float(max(highs))
    if (low >= 0 and all(whole)) or low == high:
        return 0, 2 ** max(8, int(high).bit_length()) - 1
    return low, high


def conform(examples: np.ndarray, schema: Schema) -> np.ndarray:
    """`examples` are paths, or rows x height x width x channels."""
    if not len(examples):
        return np.zeros((0, *schema.shape), np.uint8)
    if examples.dtype == object:
        pieces = np.array_split(examples, len(examples) // _FILES_PER_TASK + 1)
        with ThreadPoolExecutor(cpu_count()) as pool:
            return np.concatenate(list(pool.map(lambda paths: _decode(paths, schema), pieces)))
    _check_range(examples, schema.value_range)
    images = _levels(examples, schema.value_range)
    if images.shape[1:] == schema.shape:
        return images
    pictures = (Image.fromarray(x[..., 0] if x.shape[-1] == 1 else x) for x in images)
    return np.stack([_fitted(picture, schema) for picture in pictures])


def _decode(paths: np.ndarray, schema: Schema) -> np.ndarray:
    images = np.empty((len(paths), *schema.shape), np.uint8)
    deep_range = _SIXTEEN_BITS if schema.value_range == _EIGHT_BITS else schema.value_range
    for row, path in enumerate(paths):
        with _opened(path) as file:
            picture = ImageOps.exif_transpose(file)
            if _is_deep(picture):
                picture = Image.fromarray(_levels(_pixels(picture), deep_range))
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


def _check_range(values: np.ndarray, value_range: tuple[float, float]) -> None:
    """Values in other units would come out all black or all white."""
    low, high = float(values.min()), float(values.max())
    share = (high - low) / (value_range[1] - value_range[0])
    if share > 4 or (0 < share < 1 / 30 and values.dtype.kind == "f" and (values % 1).any()):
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
