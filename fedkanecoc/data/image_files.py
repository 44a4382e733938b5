"""Opening an image file as its format says, at its full depth."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from fedkanecoc.data.scans import is_dicom, is_nifti, read_dicom, read_nifti
from fedkanecoc.errors import RunError

_STACK = "it has several frames; save a 3D image as NIfTI"


@contextmanager
def opened(path: str, full_depth: bool = True) -> Iterator[Image.Image | np.ndarray]:
    """A picture of 8 bits, which is not yet decoded; or the upright pixels of a deeper one, as
    height x width x channels; a volume has its depth before those. Without `full_depth`, deep
    colour is cut to its top 8 bits."""
    try:
        if is_nifti(path) or is_dicom(path):
            scan = _finite(read_nifti(path) if is_nifti(path) else read_dicom(path))
            yield as_picture(scan) if scan.dtype == np.uint8 and scan.ndim == 3 else scan
            return

        page, pixels = _read_tiff(path, full_depth) if _is_tiff(path) else (0, None)
        if pixels is not None:
            yield _finite(pixels)
            return
        with Image.open(path) as picture:
            # A phone's JPEG may hold a preview as its second frame.
            if getattr(picture, "is_animated", False) and picture.format not in ("MPO", "TIFF"):
                raise ValueError(_STACK)
            if page:
                picture.seek(page)
            if picture.mode.startswith(("I", "F")):
                yield _finite(np.atleast_3d(np.asarray(ImageOps.exif_transpose(picture))))
            elif full_depth and (pixels := _deep_colour(path, picture)) is not None:
                yield _upright(pixels, picture.getexif().get(ExifTags.Base.Orientation, 1))
            else:
                yield picture
    except Exception as error:  # each decoder has errors of its own
        raise RunError(f"cannot read the image {path}: {error}") from error


def as_picture(levels: np.ndarray) -> Image.Image:
    return Image.fromarray(levels[..., 0] if levels.shape[-1] == 1 else levels)


def _is_tiff(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(2) in (b"II", b"MM")


def _read_tiff(path: str, full_depth: bool) -> tuple[int, np.ndarray | None]:
    """Which page is the image, beside any thumbnails; and its pixels if they are deep."""
    from tifffile import PHOTOMETRIC, TiffFile

    with TiffFile(path) as file:
        pages: list[Any] = [page.aspage() for page in file.pages]
        areas = [page.imagelength * page.imagewidth for page in pages]
        number = areas.index(max(areas))
        page = pages[number]
        if areas.count(max(areas)) > 1 or page.imagedepth > 1 or page.samplesperpixel > 4:
            raise ValueError(_STACK)
        if max(areas) > 2 * (Image.MAX_IMAGE_PIXELS or np.inf):
            raise ValueError(f"it has {max(areas):,} pixels, which is too many")
        plain = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)
        if not full_depth or np.max(page.bitspersample) <= 8 or page.photometric not in plain:
            return number, None
        pixels = page.asarray()
        pixels = np.moveaxis(pixels, 0, 2) if page.axes[0] == "S" else np.atleast_3d(pixels)
        if page.photometric == PHOTOMETRIC.MINISWHITE:
            pixels = (1 if pixels.dtype.kind == "f" else 2**page.bitspersample - 1) - pixels
        return number, _upright(pixels, page.tags.valueof("Orientation", 1))


def _deep_colour(path: str, picture: Any) -> np.ndarray | None:
    """The pixels of a file whose lower bits Pillow would drop."""
    if picture.format == "PPM" and picture.mode == "RGB":
        decoder, _, offset, arguments = picture.tile[0]
        if decoder == "ppm" and arguments[-1] > 255:
            count = picture.height * picture.width * 3
            return np.fromfile(path, ">u2", count, offset=offset).reshape(picture.height, -1, 3)
    is_deep_png = picture.format == "PNG" and ";16" in str(picture.tile)
    if is_deep_png or picture.format == "JPEG2000":
        from imagecodecs import jpeg2k_decode, png_decode

        pixels = (png_decode if is_deep_png else jpeg2k_decode)(Path(path).read_bytes())
        return np.atleast_3d(pixels) if pixels.itemsize > 1 else None
    return None


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """By the orientation's number in EXIF and TIFF."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    return pixels[::-1] if orientation in (3, 4, 7, 8) else pixels


def _finite(pixels: np.ndarray) -> np.ndarray:
    if not np.isfinite(pixels).all():
        raise ValueError("a pixel is not a finite number")
    return pixels
