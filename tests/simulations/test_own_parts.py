"""Data, partitions, codebooks and settings that a user brings."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_digits, load_wine
from torch.utils.data import TensorDataset

from fedkanecoc.data.datasets import load_dataset
from fedkanecoc.errors import RunError
from simulations import api
from simulations.configuration import resolve
from simulations.run_folder import RunFolder
from simulations.sweeps.plan import make_plan
from strategies.parts import Parts
from tests import networks
from tests.helpers import call, simulate, write_images, write_wine

SHORT = {"rounds": 2, "feature_count": 30, "device": "cpu", "quiet": True}
OWN = f"{networks.__file__}:with_batch_norm"


def run(path, **values):
    return api.simulate(out=path, **SHORT | {"dataset": "digits"} | values)


def test_arrays_and_a_torch_dataset_give_the_model_of_the_same_npz_file(tmp_path):
    digits = load_digits()
    images, labels = (digits.images * 15).astype(np.uint8), digits.target
    np.savez(tmp_path / "digits.npz", images=images, labels=labels)
    forms = [
        tmp_path / "digits.npz",
        (images, labels),
        {"train": TensorDataset(torch.tensor(images)[:, None], torch.tensor(labels))},
    ]
    hashes = {run(tmp_path / str(n), dataset=f).result["model_sha256"] for n, f in enumerate(forms)}
    assert len(hashes) == 1


@pytest.mark.parametrize("kind", [np.float64, np.int64, np.uint8])
def test_images_of_a_few_whole_levels_get_the_whole_range(tmp_path, kind):
    digits = load_digits()
    done = run(tmp_path, dataset=(digits.images.astype(kind), digits.target))
    assert done.model.spec.value_range == (0, 16)


def test_an_own_strategy_gets_the_servers_momentum_and_keeps_its_aggregator(tmp_path):
    values = {"start": "random", "server_momentum": 0.5}
    own = run(tmp_path / "a", strategy=lambda settings: Parts(), **values)
    assert own.result["model_sha256"] == run(tmp_path / "b", **values).result["model_sha256"]
    with pytest.raises(RunError, match="has an aggregator of its own"):
        run(tmp_path / "c", strategy="fednova", aggregator="median")


def test_arrays_that_were_changed_in_place_are_read_again(tmp_path):
    X, y = load_wine(return_X_y=True)
    first = run(tmp_path / "a", dataset=(X, y)).result
    np.random.default_rng(0).shuffle(y)
    assert (
        run(tmp_path / "b", dataset=(X, y)).result["test"]["accuracy"]
        < 0.7
        < first["test"]["accuracy"]
    )


def test_a_dataframe_with_sites_makes_a_client_of_each(tmp_path):
    X, y = load_wine(return_X_y=True, as_frame=True)
    done = run(tmp_path, dataset=(X, y, np.arange(178) % 3))
    assert done.metrics["clients"].tolist() == [3, 3]
    assert done.model.spec.columns == tuple(X.columns)
    with pytest.raises(RunError, match="never runs code by itself"):
        call("evaluate", tmp_path)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.zeros((9, 3)), "should be \\(examples, labels\\)"),
        ((np.zeros((9, 3)), [1, 2]), "one for each of the 9 examples"),
        ((np.full((2, 3), np.nan), [1, 2]), "not a finite number"),
        ((np.zeros((2, 3)), [1, np.nan]), "a label is missing"),
        ((np.zeros((2, 9, 9, 9, 9)), [1, 2]), "up to 4 channels"),
        ({"learn": (np.zeros((2, 3)), [1, 2])}, "the key 'learn'"),
    ],
)
def test_wrong_data_is_refused(tmp_path, data, message):
    with pytest.raises(RunError, match=message):
        run(tmp_path, dataset=data)


@pytest.mark.parametrize("kind", ["table", "folder"])
def test_the_shards_that_a_run_writes_give_that_run_again(tmp_path, kind):
    data = write_wine(tmp_path / "wine.csv") if kind == "table" else write_images(tmp_path / "x")
    first = simulate(tmp_path / "a", data | {"partition": "dirichlet", "write-shards": True})
    shards = pd.read_csv(tmp_path / "a/shards.csv")
    shards.sample(frac=1).rename(columns=str.upper).to_csv(tmp_path / "mine.csv", sep=";")
    again = simulate(tmp_path / "b", data | {"partition": str(tmp_path / "mine.csv"), "clients": 9})
    assert again.result()["model_sha256"] == first.result()["model_sha256"]
    if kind == "table":
        held = pd.crosstab(
            shards["client"], pd.read_csv(data["dataset"])["kind"][shards["row"]].values
        )
        assert (
            held.values.tolist() == pd.read_csv(tmp_path / "a/partition.csv").values[:, 1:].tolist()
        )


def test_a_partitioner_of_flwr_datasets_gives_its_own_shards(tmp_path):
    partitioners = pytest.importorskip("flwr_datasets.partitioner")
    datasets = pytest.importorskip("datasets")
    theirs = partitioners.DirichletPartitioner(5, "label", alpha=0.5)
    run(tmp_path, partition=theirs)
    labels = load_dataset(RunFolder(tmp_path).settings()).train.labels
    theirs.dataset = datasets.Dataset.from_dict({"label": labels})
    expected = [np.bincount(theirs.load_partition(n)["label"][:], minlength=10) for n in range(5)]
    assert np.array_equal(pd.read_csv(tmp_path / "partition.csv").values[:, 1:], expected)


@pytest.mark.parametrize(
    ("shards", "message"),
    [
        ([[0, 1], [1, 2]], "the row 1 out 2 times"),
        ([[0], []], "client 1 no rows"),
        ([[0], [10**6]], "row numbers from 0 to"),
        ([0, 1, 1], "a list of row numbers"),
        ("row,client\n0,a\n", "no line for 1,2.. training rows"),
        ("row,client\n0,a\n0,b\n", "the row 0 to two clients"),
        ("a,b\n0,1\n", "no column 'row'"),
    ],
)
def test_a_wrong_partition_is_refused(tmp_path, shards, message):
    if isinstance(shards, str):
        (tmp_path / "shards.csv").write_text(shards)
        shards = tmp_path / "shards.csv"
    with pytest.raises(RunError, match=message):
        run(tmp_path / "run", partition=shards)


def test_a_codebook_from_a_file_goes_by_class_name(tmp_path):
    (tmp_path / "code.csv").write_text("Class;a;b\nGrignolino;1;1\nbarolo;0;1\nbarbera;1;0\n")
    values = write_wine(tmp_path / "wine.csv") | {"codebook": str(tmp_path / "code.csv")}
    analysis = simulate(tmp_path / "run", values).analysis()
    assert dict(zip(analysis["classes"], analysis["codebook"], strict=True)) == {
        "barbera": [1, -1],
        "barolo": [-1, 1],
        "grignolino": [1, 1],
    }


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (np.eye(9), "should be 10 classes"),
        (2 * np.eye(10), "should be 0 and 1"),
        (np.eye(10)[[0, *range(9)]], "'0' and '1' have the same codeword"),
    ],
)
def test_a_wrong_codebook_is_refused(tmp_path, code, message):
    with pytest.raises(RunError, match=message):
        run(tmp_path, codebook=code)


def test_an_own_setting_is_checked_stored_and_fixed(tmp_path):
    call(
        "run",
        "--dataset",
        "digits",
        "--rounds",
        1,
        "--model",
        OWN,
        "--drop=0.25",
        "--out",
        tmp_path,
    )
    assert "drop = 0.25" in (tmp_path / "config.toml").read_text()
    assert RunFolder(tmp_path).settings().fixed()["drop"] == 0.25
    with pytest.raises(RunError, match="drop = 'much': should be a valid number"):
        resolve({"model": OWN, "drop": "much"})
    with pytest.raises(RunError, match=r"dorp: no such setting\. Did you mean drop"):
        resolve({"model": OWN, "dorp": 0.1})
    with pytest.raises(RunError, match="drop: no such setting"):
        resolve({"drop": 0.1})
    with pytest.raises(RunError, match="declares dropout, which is a name of ours"):
        run(tmp_path / "b", model=lambda shape, outputs, *, dropout=0.1: None)


def test_an_own_setting_sweeps_and_has_no_effect_on_the_cells_that_lack_it():
    document = {"vary": {"drop": [0, 0.5], "model": ["cnn", OWN]}}
    runs = make_plan("test", document, {}).runs
    assert [(cell.name, cell.settings.own) for cell in runs] == [
        ("model-cnn_seed-0", {}),
        ("drop-0.0_model-networks.py-with_batch_norm_seed-0", {"drop": 0}),
        ("drop-0.5_model-networks.py-with_batch_norm_seed-0", {"drop": 0.5}),
    ]
