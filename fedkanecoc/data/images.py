"""From image files and arrays of any kind to the 8-bit images of a schema.

Examples are paths, or an array of rows x height x width x channels.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
from joblib import cpu_count
from PIL import Image, ImageOps

from fedkanecoc.data.depths import EIGHT_BITS, extent_of, to_levels
from fedkanecoc.data.image_files import as_picture, opened
from fedkanecoc.data.on_disk import Examples, gathered, mapped, pieces, rows_per_piece
from fedkanecoc.errors import RunError
from fedkanecoc.resizing import resizing_weights
from fedkanecoc.schema import Schema

# From the size of an image to the sides of central squares to cut from it; 0 for all of it.
Cuts = Callable[[tuple[int, int], Schema], list[int]]

_FILES_PER_TASK, _FILES_MEASURED = 16, 40
_SAME_SIZE = 0.03  # how much photographs from one camera differ
_RARE = 0.01  # a share of images or pixels that is too small to make a set a colour one


def conform(examples: np.ndarray, schema: Schema, sites: np.ndarray | None = None) -> np.ndarray:
    """Framed as training images are, each with the crop of its site."""
    return _conform_by_site(examples, schema, sites, _training_cut)[:, 0]


def framings(examples: np.ndarray, schema: Schema, sites: np.ndarray | None = None) -> np.ndarray:
    """Rows x framings x height x width x channels: each way in which an image may show what the
    training images showed, the likeliest first. One with fewer ways repeats some."""
    return _conform_by_site(examples, schema, sites, _possible_cuts)


def cut_sides(size: tuple[int, int], schema: Schema) -> set[int]:
    """The sides of the central squares that `framings` tries in an image; 0 for all of it."""
    return set(_possible_cuts(size, schema))


def join_framings(parts: Sequence[np.ndarray]) -> np.ndarray:
    most = max(part.shape[1] for part in parts)
    padded = (
        piece.repeat(most // piece.shape[1], axis=1) for part in parts for piece in pieces(part)
    )
    return parts[0] if len(parts) == 1 else gathered(padded, sum(map(len, parts)))


def described(examples: np.ndarray, schema: Schema) -> Schema:
    """With the range of these examples' values, and the size of any that are to be cropped."""
    extent = None if examples.dtype == np.uint8 else extent_of(_deep_images(examples, schema))
    schema = replace(schema, value_range=extent.value_range() if extent else EIGHT_BITS)
    if examples.dtype == object and schema.crop[0]:
        side = int(np.median([min(_size_of(path)) for path in examples]))
        schema = replace(schema, source_side=side if side >= schema.crop[1] else 0)
    return schema


def usual_shape(files: Sequence[str]) -> tuple[int, ...]:
    """The median size along each axis, of some of these images or volumes."""
    shapes = [_size_of(file) for file in files[:: len(files) // _FILES_MEASURED + 1]]
    same_kind = [shape for shape in shapes if len(shape) == len(shapes[0])]
    return tuple(np.median(same_kind, axis=0).astype(int).tolist())


def is_grey(*parts: np.ndarray) -> bool:
    """Of RGB images. A mark on one of them does not count."""
    all_pieces = (piece for part in parts for piece in pieces(part))
    shares = np.concatenate([(x != x[..., :1]).any(axis=3).mean(axis=(1, 2)) for x in all_pieces])
    few_images = np.count_nonzero(shares) <= max(1, _RARE * len(shares))
    return bool(few_images and shares.mean() < _RARE)


def _training_cut(size: tuple[int, int], schema: Schema) -> list[int]:
    side, least = schema.crop
    if schema.cut_square:
        return [min(size)]
    return [side if min(size) >= least else 0]


def _possible_cuts(size: tuple[int, int], schema: Schema) -> list[int]:
    """An image of another size than the sources may be a resized copy of one, or have been cut
    already, or show a wider or narrower field at their scale."""
    if not schema.source_side:
        return _training_cut(size, schema)
    side, scale = schema.crop[0], min(size) / schema.source_side
    if abs(scale - 1) < _SAME_SIZE:
        return _training_cut(size, schema) * 3
    resized, [as_in_training] = max(1, round(side * scale)), _training_cut(size, schema)
    # An image that is too small for the crop has more likely been cut.
    return [resized, 0, as_in_training] if as_in_training else [0, resized, 0]


def _conform_by_site(
    examples: np.ndarray, schema: Schema, sites: np.ndarray | None, cuts: Cuts
) -> np.ndarray:
    if sites is None or not schema.site_crops or not len(sites):
        return _conform(examples, schema, cuts)
    names = np.unique(sites)
    parts = [_conform(examples[sites == name], schema.at_site(name), cuts) for name in names]
    return join_framings(parts)[sites.argsort(kind="stable").argsort()]


def _conform(examples: Examples, schema: Schema, cuts: Cuts) -> Examples:
    are_files = examples.dtype == object
    if not are_files and examples.ndim - 1 != len(schema.shape):
        raise RunError(f"the model takes {_kind_of(schema.shape)}s")
    is_plain = (are_files or examples.dtype == np.uint8) and schema.value_range == EIGHT_BITS
    if not is_plain and (extent := extent_of(_deep_images(examples, schema))):
        extent.check(schema.value_range)
    if not are_files and examples.shape[1:] == schema.shape:
        levels = (
            examples if is_plain else mapped(lambda x: to_levels(x, schema.value_range), examples)
        )
        return levels[:, None]

    shape = (1 if schema.is_volume else len(cuts((1, 1), schema)), *schema.shape)

    def fitted(some: Examples) -> np.ndarray:
        images = np.empty((len(some), *shape), np.uint8)
        for row, example in enumerate(some):
            image = _read(example, schema) if are_files else to_levels(example, schema.value_range)
            images[row] = _framed(image, schema, cuts)
        return images

    def all_fitted() -> Iterator[np.ndarray]:
        """A few tasks at a time, or finished ones would pile up in memory."""
        size = min(_FILES_PER_TASK, rows_per_piece(shape, np.dtype(np.uint8)))
        tasks = [examples[row : row + size] for row in range(0, max(len(examples), 1), size)]
        with ThreadPoolExecutor(cpu_count()) as pool:
            for first in range(0, len(tasks), at_once := 16 * cpu_count()):
                yield from pool.map(fitted, tasks[first : first + at_once])

    return gathered(all_fitted(), len(examples))


def _framed(image: Image.Image | np.ndarray, schema: Schema, cuts: Cuts) -> list[np.ndarray]:
    if schema.is_volume:
        return [_resized_volume(np.asarray(image), schema.shape)]
    picture = image if isinstance(image, Image.Image) else as_picture(image)
    sides = cuts(picture.size, schema)
    fitted = {side: _fitted(picture, side, schema) for side in set(sides)}
    return [fitted[side] for side in sides]


def _resized_volume(levels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Stretched along each axis, with the weights that resize an image."""
    values = levels.mean(axis=3, dtype=np.float32)
    for length in shape[:3]:
        values = np.tensordot(values, resizing_weights(len(values), length), axes=(0, 1))
    return values.round().astype(np.uint8)[..., None]


def _kind_of(shape: tuple[int, ...]) -> str:
    return "3D volume" if len(shape) == 4 else "2D image"


def _read(path: str, schema: Schema) -> Image.Image | np.ndarray:
    with opened(path, schema.full_depth) as image:
        if getattr(image, "ndim", 3) != len(schema.shape):
            raise ValueError(f"it is not a {_kind_of(schema.shape)}, as the others are")
        if isinstance(image, Image.Image):
            return ImageOps.exif_transpose(image)
        colours, value_range = _without_opacity(image), schema.value_range
        # If the model knows no depth, each file goes by its own: no record may decide how
        # another is read, or privacy noise would not cover it.
        if value_range == EIGHT_BITS and (own := extent_of([colours])):
            value_range = own.value_range()
        levels = to_levels(colours, value_range)
        if colours.shape != image.shape:
            opacity = image[..., -1:]
            levels = np.dstack([levels, to_levels(opacity, (0, float(opacity.max()) or 1))])
        return levels


def _fitted(picture: Image.Image, side: int, schema: Schema) -> np.ndarray:
    height, width, channels = schema.shape
    if side:
        left, top = ((length - side) // 2 for length in picture.size)
        picture = picture.crop((left, top, left + side, top + side))
    if picture.has_transparency_data and channels % 2:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    mode = ("L", "LA", "RGB", "RGBA")[channels - 1]
    # Colour goes last, as in a folder that turns out to be grey once it has been read.
    picture = picture.convert("RGB" if mode == "L" and picture.mode != "L" else mode)
    picture = picture.resize((width, height), Image.Resampling.BILINEAR).convert(mode)
    return np.asarray(picture).reshape(schema.shape)


def _deep_images(examples: np.ndarray, schema: Schema) -> Iterable[np.ndarray]:
    """Of files, only those with more than 8 bits."""

    def from_files() -> Iterator[np.ndarray]:
        for path in examples:
            with opened(path, schema.full_depth) as image:
                if isinstance(image, np.ndarray):
                    yield _without_opacity(image)

    return from_files() if examples.dtype == object else examples


def _without_opacity(pixels: np.ndarray) -> np.ndarray:
    return pixels[..., :-1] if pixels.shape[-1] in (2, 4) else pixels


def _size_of(path: str) -> tuple[int, ...]:
    with opened(path) as image:
        return image.size if isinstance(image, Image.Image) else image.shape[:-1]
