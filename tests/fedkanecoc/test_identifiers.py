"""Which columns are inputs, and which rows stay together."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedkanecoc.data.copies import number_copies
from fedkanecoc.data.datasets import load_dataset
from fedkanecoc.data.partition import make_shards
from fedkanecoc.data.splits import Split, complete
from fedkanecoc.errors import RunError
from fedkanecoc.settings import Settings
from tests.helpers import rng
from tests.tables import blobs, write_table

ROWS = 300
PATIENTS = np.repeat(np.arange(1, 61), 5)
SHUFFLED = rng().permutation(ROWS)


def load(tmp_path, columns, **settings):
    values = write_table(tmp_path / "t.csv", *blobs(ROWS), **columns)
    settings = Settings.parse(values | {k.replace("_", "-"): v for k, v in settings.items()})
    return load_dataset(settings), settings


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("StudyID", np.arange(ROWS)),
        ("S.No", SHUFFLED + 1),
        ("lfd", np.arange(ROWS) * 10 + 5000),
        ("counter", np.arange(ROWS) % 100),
        ("ticket", rng().integers(1, 5000, ROWS).cumsum()),
        ("Aufnahme", SHUFFLED * 7 + 1000),
        ("ref", rng().choice(90_000_000, ROWS, replace=False) + 10_000_000),
        ("ref", rng().choice(800_000, ROWS, replace=False) + 100_000),
        ("lfd", np.r_[1000:1297, 1003, 1100, 1200][SHUFFLED]),
        ("sample", [f"S-{row}" for row in SHUFFLED]),
        ("Unnamed: 0", np.arange(ROWS)),
        ("hospital_id", PATIENTS % 12),
    ],
)
def test_an_identifier_is_left_out_and_named(tmp_path, name, values):
    dataset, _ = load(tmp_path, {name: values})
    assert dataset.schema.columns == ("x0", "x1", "x2", "x3")
    assert list(dataset.left_out) == [name]
    assert dataset.train.patients is None


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("NO", rng().normal(1, 0.3, ROWS).round(2)),
        ("NO", rng().normal(40, 8, ROWS).round()),
        ("case", rng().integers(2, size=ROWS)),
        ("sample", rng().normal(size=ROWS)),
        ("index", rng().poisson(4, ROWS)),
        ("LV_ID", rng().normal(4.5, 0.5, ROWS).round(1)),
        ("uric acid", rng().integers(200, 500, ROWS)),
        ("age", np.sort(rng().integers(20, 80, ROWS))),
        ("marker", np.sort(rng().normal(size=ROWS))),
        ("ICV", rng().normal(1.5e6, 1.2e5, ROWS).round()),
        ("volume", np.sort(rng().normal(5e4, 9e3, ROWS).round())),
        ("ID (mm)", rng().integers(5, 25, ROWS)),
        ("platelets", rng(3).normal(280_000, 45_000, ROWS).round()),
    ],
)
def test_a_measurement_is_kept_whatever_its_name(tmp_path, name, values):
    dataset, _ = load(tmp_path, {name: values})
    assert dataset.schema.columns[-1] == name
    assert not dataset.left_out
    splits = dataset.train, dataset.val, dataset.test
    assert sorted(np.concatenate([split.examples[:, -1] for split in splits])) == sorted(values)


def test_a_column_that_looks_like_an_identifier_can_be_kept(tmp_path):
    dataset, _ = load(tmp_path, {"day": np.arange(ROWS)}, keep_columns="Day")
    assert dataset.schema.columns[-1] == "day"


@pytest.mark.parametrize(
    ("columns", "settings"),
    [
        ({"patient_id": PATIENTS[SHUFFLED]}, {}),
        ({"PatientID": [f"P{n}" for n in PATIENTS], "visit_id": np.arange(ROWS) % 5}, {}),
        ({"Subject #": PATIENTS[SHUFFLED], "record_id": np.arange(ROWS)}, {}),
        ({"id": PATIENTS[SHUFFLED]}, {}),
        ({"case": PATIENTS * 37}, {}),
        ({"Tier": PATIENTS}, {}),
        ({"case_id": PATIENTS, "reader_id": np.arange(ROWS) % 15}, {}),
        ({"mrn": PATIENTS}, {"ignore_columns": "mrn"}),
        ({"family": [f"F{n}" for n in PATIENTS[SHUFFLED]]}, {"group_column": "Family"}),
    ],
    ids=lambda value: ",".join(value),
)
def test_a_patients_rows_are_in_one_split_and_one_client(tmp_path, columns, settings):
    dataset, settings = load(tmp_path, columns, **settings)
    patient_of = dict(zip(blobs(ROWS)[0][:, 0], next(iter(columns.values())), strict=True))
    parts = [
        dataset.val,
        dataset.test,
        *map(dataset.train.take, make_shards(dataset.train, settings)),
    ]
    held = [{patient_of[row] for row in part.examples[:, 0]} for part in parts]
    assert all(held)
    assert sum(map(len, held)) == 60
    assert list(dataset.left_out) == list(columns)


@pytest.mark.parametrize("order", [np.arange(ROWS), SHUFFLED], ids=["in blocks", "shuffled"])
def test_numbers_that_each_have_one_label_are_patients_under_any_name(tmp_path, order):
    people = np.sort(rng().integers(70, size=ROWS))[order]
    labels = rng(1).integers(2, size=70)[people]
    values = write_table(tmp_path / "t.csv", blobs(ROWS)[0], labels, Tier=500 + 3 * people)
    assert load_dataset(Settings.parse(values)).left_out == {"Tier": "it names the patient"}


def test_too_few_patients_for_the_clients(tmp_path):
    dataset, settings = load(tmp_path, {"patient": PATIENTS % 10})
    with pytest.raises(RunError, match="more than the 7 training patients"):
        make_shards(dataset.train, settings)


@given(st.integers(0, 99))
def test_copies_and_patients_chain_into_one_split(seed):
    draw = rng(seed)
    originals, patients = draw.integers(400, size=200), draw.integers(400, size=200)
    images = rng().integers(256, size=(400, 3, 3, 1), dtype=np.uint8)[originals]
    rows = Split(images, originals % 3, patients=patients, files=originals)
    splits = complete({"train": rows}, seed).values()
    assert sum(len(set(split.files)) for split in splits) == len(set(originals))
    assert sum(len(set(split.patients)) for split in splits) == len(set(patients))


def test_rows_that_are_equal_by_chance_are_no_copies():
    answers = (rng().random((500, 6)) < 0.2).astype(float)
    [numbers] = number_copies(answers)
    assert np.bincount(numbers).max() < 5  # a quarter of the rows are all no
    [numbers] = number_copies(np.tile(blobs(50)[0], (3, 1)))
    assert np.bincount(numbers).tolist() == [3] * 50
