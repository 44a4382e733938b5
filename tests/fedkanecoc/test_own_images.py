import numpy as np
import pytest
from PIL import Image

from fedkanecoc.data.datasets import load_dataset
from fedkanecoc.data.images import conform
from fedkanecoc.data.partition import make_shards
from fedkanecoc.errors import RunError
from fedkanecoc.schema import Schema
from fedkanecoc.settings import Settings
from simulations.configuration import resolve
from tests.helpers import rng, write_images


def load(values):
    return load_dataset(Settings.parse(values))


def on_its_side(picture, path):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise when shown
    picture.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif)


def deep(factor):
    return lambda picture, path: Image.fromarray(np.array(picture, np.uint16) * factor).save(path)


@pytest.mark.parametrize(
    "save",
    [
        lambda picture, path: picture.convert("RGB").save(path),
        lambda picture, path: picture.convert("RGBA").save(path),
        lambda picture, path: picture.convert("P").save(path),
        lambda picture, path: picture.save(path.with_suffix(".TIFF")),
        on_its_side,
        deep(257),
        deep(16),
    ],
    ids=["RGB", "RGBA", "palette", "upper case", "EXIF", "16 bits", "12 bits"],
)
def test_images_as_people_save_them(tmp_path, save):
    clean, values = load(write_images(tmp_path / "a")), write_images(tmp_path / "b", save=save)
    for stray in (".DS_Store", "dark/._0.png", "dark/Thumbs.db", "README.txt"):
        (tmp_path / "b" / stray).write_text("no image")
    other = load(values)
    assert other.schema.class_names == ("dark", "light")
    assert other.train.examples.shape == (16, 12, 12, 1)
    np.testing.assert_allclose(other.train.examples.astype(int), clean.train.examples, atol=1)


def test_mixed_sizes_and_colours(tmp_path):
    values = write_images(tmp_path)
    Image.new("RGB", (90, 31), (200, 0, 9)).save(tmp_path / "dark/0.png")
    Image.new("RGBA", (5, 5), (0, 0, 0, 0)).save(tmp_path / "light/0.png")
    dataset = load(values)
    images = np.concatenate([s.examples for s in (dataset.train, dataset.val, dataset.test)])
    for colour in ((200, 0, 9), (255, 255, 255)):
        assert (images == colour).all(axis=(1, 2, 3)).sum() == 1


@pytest.mark.parametrize("layout", ["{split}/{site}", "{site}/{split}"])
def test_folders_give_splits_and_sites(tmp_path, layout):
    for site, count in {"Ward 10": 8, "Ward 9": 16}.items():
        write_images(tmp_path / layout.format(split="Training", site=site), count)
        write_images(tmp_path / layout.format(split="test", site=site), 1)
    settings = Settings.parse({"dataset": str(tmp_path), "partition": "natural"})
    dataset = load_dataset(settings)
    assert dataset.site_names == ("Ward 9", "Ward 10")
    assert [len(rows) for rows in make_shards(dataset.train, settings)] == [28, 14]
    assert (len(dataset.val.labels), len(dataset.test.labels)) == (6, 4)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("dark/3.png", lambda whole: whole[:-40], r"cannot read the image .*dark/3\.png"),
        ("dark/3.png", lambda whole: b"", r"dark/3\.png"),
        ("loose.png", lambda whole: whole, r"loose\.png is not in a class folder"),
        ("dark/scan.nii.gz", lambda whole: whole, r"cannot read the image .*scan\.nii\.gz"),
        ("dark/slide.svs", lambda whole: whole, r"slide\.svs is not supported"),
    ],
)
def test_a_bad_file_is_named(tmp_path, name, content, message):
    values = write_images(tmp_path)
    (tmp_path / name).write_bytes(content((tmp_path / "dark/3.png").read_bytes()))
    with pytest.raises(RunError, match=message):
        load(values)


def test_a_stack_is_refused(tmp_path):
    values, frame = write_images(tmp_path / "a"), Image.new("L", (4, 4))
    frame.save(tmp_path / "a/dark/stack.tif", save_all=True, append_images=[frame])
    with pytest.raises(RunError, match=r"stack\.tif.*3D"):
        load(values)


@pytest.mark.parametrize("names", [(3, 10), ("ill", "well")])
def test_an_npz_file_with_any_labels_and_one_split(tmp_path, names):
    labels = np.array(names)[np.arange(40) % 2]
    images = np.broadcast_to(np.arange(40, dtype=np.uint8)[:, None, None], (40, 5, 6))
    np.savez(tmp_path / "own.npz", train_images=images, train_labels=labels[:, None])
    dataset = load({"dataset": str(tmp_path / "own.npz")})
    assert dataset.schema.class_names == tuple(map(str, names))
    assert dataset.test.examples.shape == (8, 5, 6, 1)
    assert np.array_equal(dataset.test.labels, dataset.test.examples[:, 0, 0, 0] % 2)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", ["C", "F"])
def test_an_npz_file_in_any_storage_with_one_hot_labels(tmp_path, save, order):
    images = np.asarray(rng().integers(256, size=(40, 5, 6), dtype=np.uint8), order=order)
    save(tmp_path / "own.npz", images=images, labels=np.eye(2)[np.arange(40) % 2])
    test = load({"dataset": str(tmp_path / "own.npz")}).test
    assert np.array_equal(test.examples[..., 0], images[test.positions])
    assert np.array_equal(test.labels, test.positions % 2)


@pytest.mark.parametrize(
    ("side", "values", "expected"),
    [
        (40, {}, 40),
        (300, {}, 64),
        (300, {"crop": 50}, 50),
        (300, {"backbone": "any"}, 224),
        (300, {"features": "pixels"}, 28),
    ],
)
def test_images_keep_their_size_up_to_what_the_features_can_use(tmp_path, side, values, expected):
    write_images(tmp_path, save=lambda picture, path: picture.resize((side, side)).save(path))
    assert resolve({"dataset": str(tmp_path)} | values).image_size == expected


def test_only_photographs_are_cropped():
    schema = Schema((4, 4, 3), (), crop=(200, 225))
    photo = rng().integers(1, 256, size=(1, 363, 360, 3), dtype=np.uint8)
    photo[:, 81:281, 80:280] = 0
    assert not conform(photo, schema).any()
    assert conform(photo[:, 69:293, 68:292], schema).any()


def test_arrays_in_other_units_than_the_models_are_refused():
    with pytest.raises(RunError, match="should run from 0 to 255"):
        conform(rng().random((2, 4, 4, 3)), Schema((4, 4, 3), ()))


def test_files_of_another_depth_than_the_models(tmp_path):
    files = {}
    for factor in (1, 16, 257):
        write_images(tmp_path / str(factor), 1, save=deep(factor) if factor > 1 else None)
        files[factor] = np.array(sorted(map(str, tmp_path.glob(f"{factor}/light/*"))), object)
    eight, twelve = (Schema((12, 12, 1), (), value_range=(0, top)) for top in (255, 4095))
    for factor, schema in [(16, eight), (257, eight), (1, twelve), (16, twelve)]:
        np.testing.assert_allclose(
            conform(files[factor], schema) * 1.0, conform(files[1], eight), atol=1
        )
    mixed = conform(np.concatenate([files[16], files[257]]), eight)
    np.testing.assert_allclose(mixed[0] * 1.0, mixed[1], atol=1)
    for examples in (files[257], conform(files[1], eight)):
        with pytest.raises(RunError, match="should run from 0 to 4095"):
            conform(examples, twelve)


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        ({"train": ("a", "b"), "external": ("a", "b")}, "external lies beside the splits"),
        ({"seg_train": ("a", "b"), "seg_test": ("a", "bs")}, "'bs' has no training rows"),
        (
            {"ill": ("images", "masks"), "well": ("images", "masks")},
            "ill/images.*do not show one level of classes",
        ),
    ],
)
def test_layouts_that_would_be_misread_are_refused(tmp_path, folders, message):
    for name, classes in folders.items():
        write_images(tmp_path / name, 3, classes)
    with pytest.raises(RunError, match=message):
        load({"dataset": str(tmp_path)})
