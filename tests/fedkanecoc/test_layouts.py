import numpy as np
import pytest
from PIL import Image

from fedkanecoc.data.datasets import load_dataset
from fedkanecoc.data.study import count_clients
from fedkanecoc.errors import RunError
from simulations.configuration import resolve
from tests.helpers import rng


def write(root, folders, count=6, name="{row}.png"):
    draw = rng()
    for folder in folders:
        (root / folder).mkdir(parents=True)
        for row in range(count):
            picture = Image.fromarray(draw.integers(256, size=(4, 4), dtype=np.uint8))
            picture.save(root / folder / name.format(row=row, half=row // 2))
    return {"dataset": str(root)}


def pairs(outer, inner):
    return [f"{a}/{b}" for a in outer.split() for b in inner.split()]


@pytest.mark.parametrize(
    ("folders", "layout", "classes", "sites"),
    [
        (pairs("site1 site2", "cat dog"), "auto", "cat dog", "site1 site2"),
        (pairs("cat dog", "HospitalA HospitalB"), "auto", "cat dog", "HospitalA HospitalB"),
        (pairs("bern graz", "benign malignant"), "auto", "benign malignant", "bern graz"),
        (pairs("cat dog", "bern graz"), "class/site", "cat dog", "bern graz"),
        (pairs("bern graz", "cat dog"), "Site/Class", "cat dog", "bern graz"),
        (pairs("export", "cat dog"), "auto", "cat dog", ""),
        (pairs("cat dog", "images"), "auto", "cat dog", ""),
        (["valid", "invalid"], "auto", "invalid valid", ""),
        (["train", "car"], "auto", "car train", ""),
        (["mask", "no_mask", "NA"], "auto", "mask NA no_mask", ""),
        (pairs("train test", "test control"), "auto", "control test", ""),
        (pairs("test_lab main_lab", "None nan"), "auto", "nan None", "main_lab test_lab"),
    ],
)
def test_the_levels_are_read_rightly(tmp_path, folders, layout, classes, sites):
    settings = resolve(write(tmp_path, folders) | {"layout": layout})
    dataset = load_dataset(settings)
    assert dataset.schema.class_names == tuple(classes.split())
    assert dataset.site_names == tuple(sites.split())
    assert count_clients(settings).clients == (len(sites.split()) or 10)


@pytest.mark.parametrize("partition", [{}, {"partition": "natural"}])
@pytest.mark.parametrize("folders", [pairs("cat dog", "bern graz"), ["a/x", "a/y", "b/z", "b/w"]])
def test_a_layout_that_reads_both_ways_is_refused(tmp_path, folders, partition):
    with pytest.raises(RunError, match="--layout site/class or --layout class/site"):
        load_dataset(resolve(write(tmp_path, folders) | partition))


def test_a_given_partition_beats_the_sites(tmp_path):
    values = write(tmp_path, pairs("site1 site2", "cat dog")) | {"partition": "iid"}
    assert count_clients(resolve(values)).clients == 10


def test_the_sites_of_an_npz_file_are_clients(tmp_path):
    images = rng().integers(256, size=(60, 4, 4), dtype=np.uint8)
    rows = np.arange(60)
    np.savez(tmp_path / "own.npz", train_images=images, train_labels=rows % 2, train_sites=rows % 3)
    assert count_clients(resolve({"dataset": str(tmp_path / "own.npz")})).clients == 3


@pytest.mark.parametrize(
    "folders",
    [
        [f"{'ab'[n % 2]}/patient_{n}" for n in range(12)],
        [f"{'ab'[n % 2]}/{1000 + n}" for n in range(12)],
        [f"P{n}/{label}" for n in range(12) for label in "ab"],
        [f"lab{n % 3}/{'ab'[n % 2]}/sub-{n}" for n in range(12)],
    ],
)
def test_a_patients_folder_stays_in_one_split(tmp_path, folders):
    dataset = load_dataset(resolve(write(tmp_path, folders, 3)))
    assert dataset.schema.class_names == ("a", "b")
    assert sum(len(set(s.patients)) for s in (dataset.train, dataset.val, dataset.test)) == 12


@pytest.mark.parametrize("name", ["person{half}_scan{row}.png", "P00{half}_slice{row}.png"])
def test_so_do_files_named_after_a_patient(tmp_path, name):
    dataset = load_dataset(resolve(write(tmp_path, "ab", 20, name)))
    assert sum(len(set(s.patients)) for s in (dataset.train, dataset.val, dataset.test)) == 10


def test_masks_beside_their_images_are_refused(tmp_path):
    values = write(tmp_path, "ab")
    (tmp_path / "a/3_mask.png").write_bytes((tmp_path / "a/3.png").read_bytes())
    with pytest.raises(RunError, match=r"3_mask\.png is the mask"):
        load_dataset(resolve(values))
