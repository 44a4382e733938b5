"""Files of each depth give the levels of their 8-bit original."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from fedkanecoc.catalogue import known_schema
from fedkanecoc.data.datasets import load_dataset
from fedkanecoc.data.images import conform
from fedkanecoc.schema import Schema
from fedkanecoc.settings import Settings
from tests.helpers import rng, write_images

COLOUR = rng().integers(256, size=(8, 8, 3), dtype=np.uint8)
TWELVE_BITS = (COLOUR * (4095 / 255)).round().astype(np.uint16)


def read(path, channels=3):
    return conform(np.array([str(path)], object), Schema((8, 8, channels), ()))[0].astype(int)


def with_thumbnail(path, first):
    with tifffile.TiffWriter(path) as file:
        for image in (COLOUR[::4, ::4], COLOUR)[:: 1 if first else -1]:
            file.write(image, photometric="rgb")


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.png", lambda path: imagecodecs.imwrite(path, TWELVE_BITS)),
        ("a.png", lambda path: imagecodecs.imwrite(path, COLOUR * np.uint16(257))),
        (
            "a.png",
            lambda path: imagecodecs.imwrite(
                path, np.dstack([TWELVE_BITS, np.full((8, 8), 65535, np.uint16)])
            ),
        ),
        ("a.jp2", lambda path: path.write_bytes(imagecodecs.jpeg2k_encode(TWELVE_BITS, level=0))),
        ("a.ppm", lambda p: p.write_bytes(b"P6 8 8 65535\n" + TWELVE_BITS.astype(">u2").tobytes())),
        ("a.tif", lambda path: tifffile.imwrite(path, TWELVE_BITS, compression="lzw")),
        (
            "a.tif",
            lambda path: tifffile.imwrite(
                path, TWELVE_BITS.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"
            ),
        ),
        ("a.tif", lambda path: with_thumbnail(path, first=True)),
        ("a.tif", lambda path: with_thumbnail(path, first=False)),
    ],
)
def test_deep_colour_and_thumbnails(tmp_path, name, save):
    save(tmp_path / name)
    np.testing.assert_allclose(read(tmp_path / name), COLOUR, atol=1)


def test_a_tiff_whose_zero_is_white(tmp_path):
    grey = COLOUR[..., 0]
    tifffile.imwrite(tmp_path / "a.tif", 65535 - grey * np.uint16(257), photometric="miniswhite")
    assert np.array_equal(read(tmp_path / "a.tif", 1)[..., 0], grey)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_deep_tiff_is_turned_as_pillow_turns_a_plain_image(tmp_path, orientation):
    tags = [("Orientation", "H", 1, orientation)]
    tifffile.imwrite(tmp_path / "a.tif", COLOUR * np.uint16(257), extratags=tags)
    (picture := Image.fromarray(COLOUR)).getexif()[0x0112] = orientation
    assert np.array_equal(read(tmp_path / "a.tif"), ImageOps.exif_transpose(picture))


@pytest.mark.parametrize("every", [1, 7])
def test_saturated_pixels_do_not_change_the_depth(tmp_path, every):
    def save(picture, path):
        pixels = np.array(picture, np.uint16) * 16
        if int(path.stem) % every == 0:
            pixels[0, :3] = 65535
        Image.fromarray(pixels).save(path)

    clean, deep = (
        load_dataset(Settings.parse(write_images(tmp_path / name, save=how)))
        for name, how in {"a": None, "b": save}.items()
    )
    assert deep.schema.value_range == (0, 4095)
    np.testing.assert_allclose(
        deep.train.examples[:, 1:] * 1.0, clean.train.examples[:, 1:], atol=1
    )


@pytest.mark.parametrize("split", ["train", "test"])
def test_a_red_pixel_leaves_a_folder_grey(tmp_path, split):
    for name in ("train", "test"):
        write_images(tmp_path / name)
    picture = Image.open(path := tmp_path / split / "dark/0.png").convert("RGB")
    picture.putpixel((3, 3), (255, 0, 0))
    picture.save(path)
    settings = Settings.parse({"dataset": str(tmp_path)})
    dataset = load_dataset(settings)
    assert dataset.schema.shape == (28, 28, 1)
    assert load_dataset(settings, dataset.schema).sha256 == dataset.sha256


@pytest.mark.parametrize(
    ("name", "is_cut"),
    [("octmnist", True), ("pneumoniamnist", True), ("retinamnist", True), ("breastmnist", False)],
)
def test_sources_are_cut_to_the_short_edge_where_medmnist_did(tmp_path, name, is_cut):
    wide = np.full((1, 40, 100, 1), 255, np.uint8)
    wide[:, :, 30:70] = 0
    assert conform(wide, known_schema(tmp_path / f"{name}.npz", (28, 28, 1))).any() != is_cut
