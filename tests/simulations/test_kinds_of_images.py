"""Volumes, several findings a row, all of MedMNIST, and images that stay on disk."""

import io
import shutil
import tracemalloc

import nibabel
import numpy as np
import pandas as pd
import pytest
import torch
from medmnist.evaluator import getACC, getAUC
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score

from fedkanecoc.catalogue import catalogue
from fedkanecoc.data import on_disk
from fedkanecoc.data.datasets import _load, load_dataset
from fedkanecoc.errors import RunError
from fedkanecoc.features.maps import local_maps
from fedkanecoc.models.design import Design
from simulations.api import Run, resume
from simulations.configuration import resolve
from tests.helpers import StopAfter, call, evaluated, rng, simulate, write_images, write_medmnist
from tests.simulations.test_backbone import write_backbone


@pytest.mark.parametrize("name", catalogue())
def test_each_medmnist_set_is_scored_as_its_own_evaluator_scores_it(tmp_path, name):
    entry, arrays = catalogue()[name], {}
    shape = (6, 6, 6) if name.endswith("3d") else (6, 6, 3) if entry["n_channels"] == 3 else (6, 6)
    for seed, split in enumerate(("train", "val", "test")):
        labels = np.arange(60).reshape(-1, 1) % len(entry["label"])
        if "multi-label" in entry["task"]:
            labels = rng(seed).integers(2, size=(60, len(entry["label"])))
        images = rng(seed).integers(200, size=(60, *shape)).T + 4 * labels[:, 0]
        arrays |= {f"{split}_images": images.T.astype(np.uint8), f"{split}_labels": labels}
    np.savez(tmp_path / f"{name}.npz", **arrays)

    values = {"dataset": name, "data-dir": str(tmp_path), "turnable": False, "feature-count": 10}
    run = Run(simulate(tmp_path / "run", values | {"rounds": 1}).path)
    said = run.model.probabilities(run.model.logits(arrays["test_images"]))
    assert run.model.spec.class_names == tuple(entry["label"].values())
    for key, official in {"auc": getAUC, "accuracy": getACC}.items():
        assert run.result["test"][key] == pytest.approx(official(labels, said, entry["task"]))


def test_a_volumes_symmetric_maps_turn_with_it():
    volume = torch.tensor(rng().integers(256, size=(1, 7, 7, 7, 1), dtype=np.uint8))
    turned = local_maps(volume.permute(0, 3, 1, 2, 4).flip(2), True).view(-1, 7, 7, 7)
    expected = local_maps(volume, True).view(-1, 7, 7, 7).permute(0, 3, 1, 2).flip(2)
    torch.testing.assert_close(turned, expected, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("features", ["filters", "backbone"])
def test_a_folder_of_nifti_volumes(tmp_path, features):
    for name, lengths in {"plate": (1, 6, 6), "rod": (9, 2, 2)}.items():
        (tmp_path / "scans" / name).mkdir(parents=True)
        for n in range(20):
            volume = rng(n).normal(-100, 10, (12, 10 + n % 3, 10)).astype(np.float32)
            volume[tuple(slice(2, 2 + length) for length in lengths)] += 400
            nibabel.save(
                nibabel.Nifti1Image(volume, np.eye(4)), tmp_path / f"scans/{name}/{n}.nii.gz"
            )
    values = {"dataset": str(tmp_path / "scans"), "features": features}
    folder = simulate(
        tmp_path / "run",
        values | (write_backbone(tmp_path / "net") if features == "backbone" else {}),
    )
    assert Run(folder.path).model.spec.shape == (12, 12, 12, 1)
    said = pd.read_csv(io.StringIO(call("predict", folder.path, tmp_path / "scans")))
    assert said["predicted"].tolist() == ["plate"] * 20 + ["rod"] * 20

    write_images(tmp_path / "flat")
    with pytest.raises(RunError, match="it is not a 3D volume"):
        call("predict", folder.path, tmp_path / "flat")


@pytest.fixture
def findings(tmp_path):
    """Two sites whose rows differ. The second has no column for the finding b."""
    values = rng().normal(size=(2400, 5)) + np.arange(2400)[:, None] % 2
    truth = values @ rng(1).normal(size=(5, 3)) + rng(2).normal(size=(2400, 3)) > [0, 1, 2]
    table = (
        pd.DataFrame(values)
        .add_prefix("x")
        .assign(**dict(zip("abc", np.where(truth, "yes", "no").T, strict=True)))
    )
    (tmp_path / "sites").mkdir()
    table[::2].to_csv(tmp_path / "sites/first.csv", index=False)
    table[1::2].drop(columns="b").to_csv(tmp_path / "sites/second.csv", index=False)
    return {"dataset": str(tmp_path / "sites"), "label-column": "a,b,c"}


def test_each_findings_closed_form_is_ridge_on_the_rows_where_it_is_known(tmp_path, findings):
    folder = simulate(tmp_path / "run", findings | {"strategy": "oneshot"})
    model, data = Run(folder.path).model, load_dataset(folder.settings())
    scales = np.array(model.spec.penalties)[Design(model).is_bend.astype(int)] ** -0.5
    columns = (
        Design(model).columns(model.prepare(torch.tensor(data.train.examples))).numpy() * scales
    )
    for logits, labels, share in zip(
        model.logits(data.train.examples).T,
        data.train.labels.T,
        model.spec.class_weights,
        strict=True,
    ):
        known = labels >= 0
        expected = (
            Ridge(1, fit_intercept=False)
            .fit(columns[known], labels[known] - share)
            .predict(columns)
        )
        np.testing.assert_allclose(logits / logits.std(), expected / expected.std(), atol=0.02)


@pytest.mark.parametrize(
    "values",
    [{}, {"mode": "centralized"}, {"bit-share": 0.5}, {"model": "mlp", "rounds": 10}],
    ids=repr,
)
def test_findings_are_learned_as_well_as_by_scikit_learn(tmp_path, findings, values):
    folder = simulate(tmp_path / "run", findings | values)
    data, scores = load_dataset(folder.settings()), []
    for train, test in zip(data.train.labels.T, data.test.labels.T, strict=True):
        baseline = LogisticRegression().fit(data.train.examples[train >= 0], train[train >= 0])
        scores.append(
            roc_auc_score(
                test[test >= 0], baseline.decision_function(data.test.examples[test >= 0])
            )
        )
    result = folder.result()
    assert result["test"]["auc"] > np.mean(scores) - 0.01
    assert evaluated(folder.path)["auc"] == result["test"]["auc"]
    reordered = findings["dataset"], "--label-column", "c,a,b"
    shutil.copy(folder.path / "model.safetensors", tmp_path)
    assert evaluated(tmp_path / "model.safetensors", *reordered)["auc"] > np.mean(scores) - 0.03

    said = pd.read_csv(
        io.StringIO(call("predict", folder.path, findings["dataset"] + "/first.csv"))
    )
    truth = pd.read_csv(findings["dataset"] + "/first.csv")
    for name in "abc":
        assert said[f"probability of {name}"].mean() == pytest.approx(
            (truth[name] == "yes").mean(), abs=0.06
        )


def test_a_run_on_findings_resumes(tmp_path, findings):
    whole = simulate(tmp_path / "whole", findings | {"rounds": 3}).result()
    with pytest.raises(KeyboardInterrupt):
        simulate(tmp_path / "broken", findings | {"rounds": 3}, StopAfter(1))
    assert resume(tmp_path / "broken", quiet=True).result["model_sha256"] == whole["model_sha256"]
    with pytest.raises(RunError, match="personalize: true is not available for multi-label data"):
        simulate(tmp_path / "personal", findings | {"personalize": True})


@pytest.mark.parametrize(
    "values",
    [
        {},
        {"features": "pixels", "mode": "centralized"},
        {"feature-shift": 1, "hold-out-site": 1, "partition": "iid"},
        {"dp-epsilon": 8},
    ],
    ids=repr,
)
@pytest.mark.parametrize("kind", ["npz", "folder"])
def test_images_on_disk_give_the_same_run(tmp_path, monkeypatch, kind, values):
    data = write_medmnist(tmp_path) if kind == "npz" else write_images(tmp_path / "a", count=50)
    usual = simulate(tmp_path / "usual", data | values).result()

    monkeypatch.setattr(on_disk, "MOST_IN_MEMORY", 0)
    monkeypatch.setattr(on_disk, "_BYTES_PER_PIECE", 1000)
    _load.cache_clear()
    folder = simulate(tmp_path / "disk", data | values)
    assert isinstance(load_dataset(folder.settings()).test.examples, on_disk.OnDisk)
    assert folder.result()["data_sha256"] == usual["data_sha256"]
    assert evaluated(folder.path)["accuracy"] == folder.result()["test"]["accuracy"]
    if "dp-epsilon" not in values:
        assert folder.result()["test"] == pytest.approx(usual["test"], abs=1e-3)
    if not values:
        call("explain", folder.path)
        call("predict", folder.path, tmp_path / ("bloodmnist.npz" if kind == "npz" else "a"))
    _load.cache_clear()


def test_reading_many_images_takes_little_memory(tmp_path, monkeypatch):
    images = rng().integers(256, size=(2000, 128, 128, 3), dtype=np.uint8)
    np.savez(tmp_path / "many.npz", images=images, labels=np.arange(2000) % 2)
    monkeypatch.setattr(on_disk, "MOST_IN_MEMORY", 2**22)
    tracemalloc.start()
    test = load_dataset(resolve({"dataset": str(tmp_path / "many.npz")})).test
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < images.nbytes / 3
    assert np.array_equal(test.examples, images[test.positions])
