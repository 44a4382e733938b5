import csv
import ctypes
import gc
import hashlib
import threading
import tomllib

import numpy as np
import psutil
import pytest
import torch
from scipy.special import softmax
from sklearn import metrics

from fedkanecoc.data.datasets import load_dataset
from fedkanecoc.errors import RunError
from fedkanecoc.models.files import load_model
from fedkanecoc.settings import Settings
from simulations.reports.progress import Reporter
from tests.helpers import failing, simulate, write_medmnist


class Notes(Reporter):
    def __init__(self):
        self.notes = []

    def note(self, text):
        self.notes.append(text)


def model_hash(path, values):
    return simulate(path, values).result()["model_sha256"]


@pytest.mark.parametrize("mode", ["federated", "centralized"])
@pytest.mark.parametrize("head", ["ecoc", "softmax"])
def test_both_heads_learn_in_both_modes(tmp_path, mode, head):
    values = {
        "mode": mode,
        "head": head,
        "partition": "iid",
        "hidden": 16,
        "learning-rate": 3e-3,
        "rounds": 20,
        "epochs": 10,
    }
    assert simulate(tmp_path, values).result()["test"]["balanced_accuracy"] > 0.85


@pytest.mark.parametrize("mode", ["federated", "centralized"])
@pytest.mark.parametrize("kan", ["fast", "faster"])
def test_radial_kans_learn_in_both_modes(tmp_path, mode, kan):
    values = {
        "mode": mode,
        "kan": kan,
        "features": "pixels",
        "hidden": 5,
        "partition": "iid",
        "rounds": 20,
        "epochs": 10,
        "learning-rate": 3e-3,
    }
    assert simulate(tmp_path, values).result()["test"]["balanced_accuracy"] > 0.85


@pytest.mark.parametrize("kan", ["bspline", "fast", "faster"])
@pytest.mark.parametrize("head", ["ecoc", "softmax"])
def test_one_client_under_plain_fedavg_with_sgd_is_centralized_training(tmp_path, head, kan):
    values = {
        "preset": "paper-fedavg",
        "head": head,
        "kan": kan,
        "clients": 1,
        "rounds": 3,
        "epochs": 3,
    }
    values |= {"optimizer": "sgd", "learning-rate": 0.02}
    federated, centralized, shorter = (
        load_model(
            simulate(tmp_path / str(run), values | change).path / "model.safetensors"
        ).state_dict()
        for run, change in enumerate([{}, {"mode": "centralized"}, {"rounds": 2}])
    )
    torch.testing.assert_close(federated, centralized, rtol=0, atol=1e-5)
    assert max((shorter[name] - weight).abs().max() for name, weight in centralized.items()) > 1e-3


def test_a_local_client_learns_from_its_own_rows_alone(tmp_path):
    values = {
        "mode": "local",
        "partition": "classes",
        "clients": 5,
        "head": "softmax",
        "epochs": 40,
    }
    folder = simulate(tmp_path, values | {"preset": "paper-vanilla", "learning-rate": 0.01})
    held = np.loadtxt(tmp_path / "partition.csv", int, delimiter=",", skiprows=1)[:, 1:]
    _, labels, predicted, whose = np.loadtxt(
        tmp_path / "predictions.csv", int, delimiter=",", skiprows=1, usecols=range(4)
    ).T
    assert all(set(predicted[whose == c]) == set(np.flatnonzero(held[c])) for c in range(5))
    assert folder.result()["test"]["accuracy"] == pytest.approx(np.mean(labels == predicted))
    assert len(list(tmp_path.glob("model-*.safetensors"))) == 5


def test_the_run_folder_agrees_with_itself(tmp_path):
    folder = simulate(tmp_path / "first", {"rounds": 3})
    result, stored = folder.result(), folder.path / "model.safetensors"
    assert {path.name for path in folder.path.iterdir()} == {
        *("config.toml", "result.json", "model.safetensors", "report.html"),
        *("metrics.csv", "partition.csv", "predictions.csv", "analysis.json"),
    }
    assert result["model_sha256"] == hashlib.sha256(stored.read_bytes()).hexdigest()
    assert folder.history()["round"] == [1, 2, 3]

    config = tomllib.loads((folder.path / "config.toml").read_text())
    dataset = load_dataset(Settings.parse(config))
    _, *shards = csv.reader((folder.path / "partition.csv").read_text().splitlines())
    assert np.array_equal(
        np.array(shards, int)[:, 1:].sum(axis=0), np.bincount(dataset.train.labels)
    )

    index, labels, predicted = np.loadtxt(
        folder.path / "predictions.csv", int, delimiter=",", skiprows=1, usecols=range(3)
    ).T
    probabilities = load_model(stored).predict_proba(dataset.test.examples)
    assert np.array_equal(labels, dataset.test.labels[index])
    assert np.array_equal(predicted, probabilities.argmax(axis=1))
    assert result["test"] == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(labels, predicted),
            "balanced_accuracy": metrics.balanced_accuracy_score(labels, predicted),
            "macro_precision": metrics.precision_score(
                labels, predicted, average="macro", zero_division=0
            ),
            "macro_f1": metrics.f1_score(labels, predicted, average="macro"),
            "auc": metrics.roc_auc_score(labels, probabilities, multi_class="ovr"),
        }
    )
    assert model_hash(tmp_path / "again", config) == result["model_sha256"]


@pytest.mark.parametrize("kan", ["bspline", "fast"])
@pytest.mark.parametrize("mode", ["federated", "centralized", "local"])
def test_the_seed_decides_the_model_and_the_workers_do_not(tmp_path, mode, kan):
    values = {"mode": mode, "kan": kan, "clients": 6, "participation": 0.5, "rounds": 3}
    one, two, other = (
        model_hash(tmp_path / str(run), values | change)
        for run, change in enumerate([{"workers": 1}, {"workers": 2}, {"seed": 1}])
    )
    assert one == two != other


def test_a_failed_client_is_named_and_the_run_goes_on(tmp_path, monkeypatch):
    failing(monkeypatch, client=2)
    reporter = Notes()
    folder = simulate(tmp_path, reporter=reporter)
    assert reporter.notes[0] == "Round 0: client 2 failed: disk on fire <b>"
    assert [(f["round"], f["client"]) for f in folder.result()["failures"]] == [
        (r, 2) for r in (0, 0, 0, 0, 1, 2)
    ]
    assert "disk on fire &lt;b&gt;" in (tmp_path / "report.html").read_text()


def test_a_round_that_cannot_count_leaves_no_result(tmp_path, monkeypatch):
    failing(monkeypatch, client=2)
    with pytest.raises(RunError, match=r"Round 0 has too few replies.*Client 2: disk on fire"):
        simulate(tmp_path, {"quorum": 1})
    assert not (tmp_path / "result.json").exists()


@pytest.mark.parametrize(
    ("data", "values"),
    [
        ({"change": np.zeros_like}, {}),
        ({"rows": 3}, {"clients": 3}),
        ({}, {"learning-rate": 1e6}),
    ],
    ids=["constant pixels", "three rows", "huge rate"],
)
def test_awkward_runs_stay_finite(tmp_path, data, values):
    simulate(tmp_path / "run", write_medmnist(tmp_path, **data) | values)
    assert all(
        p.isfinite().all() for p in load_model(tmp_path / "run/model.safetensors").parameters()
    )


@pytest.mark.parametrize(
    ("mode", "message"),
    [
        ("federated", r"Round 1 .*Client \d: the weights of bit \d+"),
        ("centralized", r"Epoch 1: the weights of bit \d+"),
    ],
)
def test_divergence_names_the_round_the_client_and_the_bit(tmp_path, mode, message):
    with pytest.raises(RunError, match=message):
        simulate(tmp_path, {"mode": mode, "hidden": 5, "optimizer": "sgd", "learning-rate": 1e30})


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"bits": 2}, "bits: 10 classes need"),
        ({"clients": 5000}, "clients: 5000"),
        ({"feature-count": 9600}, "10,000 unknowns a bit; the limit is"),
        (
            {
                "feature-count": 20000,
                "start": "random",
                "refine-after": "1,2,3,4,5,6,7,8",
                "rounds": 9,
            },
            "parameters; the limit is",
        ),
        ({"hidden": "10000,10000"}, "parameters; the limit is"),
    ],
)
def test_what_the_data_rules_out_is_refused_before_a_folder_is_made(tmp_path, values, message):
    with pytest.raises(RunError, match=message):
        simulate(tmp_path / "run", values)
    assert not (tmp_path / "run").exists()


def test_repeated_runs_leave_no_memory_thread_or_child(tmp_path):
    me, memory = psutil.Process(), []
    threads, children = set(threading.enumerate()), set(me.children())
    for run in range(10):
        simulate(tmp_path / str(run), {"hidden": 100, "rounds": 1})  # 5 MB a copy
        gc.collect()
        if psutil.LINUX:  # glibc keeps a varying 100 MB of what was freed
            ctypes.CDLL(None).malloc_trim(0)
        memory.append(me.memory_info().rss)
    assert min(memory[-3:]) - max(memory[:3]) < 20e6
    assert set(threading.enumerate()) <= threads
    assert set(me.children()) <= children


def test_the_training_loss_is_that_of_the_model_which_the_round_began_with(tmp_path):
    """With so few rows each, the clients measure it on all of them."""
    values = {"start": "random", "schedule": "constant", "balance-classes": False}
    values |= {"partition": "iid", "clients": 25, "head": "softmax"}
    before, after = (simulate(tmp_path / str(n), values | {"rounds": n}) for n in (2, 3))
    train, model = (
        load_dataset(before.settings()).train,
        load_model(before.path / "model.safetensors"),
    )
    expected = metrics.log_loss(train.labels, softmax(model.logits(train.examples), axis=1))
    assert after.history()["train_loss"][2] == pytest.approx(expected, rel=1e-4)


def test_the_result_and_the_report_state_what_auto_stood_for(tmp_path):
    result = simulate(tmp_path, {"preset": "textbook", "feature-count": 1000}).result()
    used = {"bits": 20, "grid": 4, "learning-rate": 0.3, "server-momentum": 0, "filter-size": 64}
    assert result["used"] == used
    page = (tmp_path / "report.html").read_text()
    assert "1000 filter features, random start, classes not balanced, weighting examples" in page
    assert "<dt>learning-rate</dt><dd>0.3</dd>" in page


def test_evaluating_less_often_changes_neither_the_model_nor_the_bytes(tmp_path):
    each, few = (simulate(tmp_path / str(n), {"rounds": 7, "evaluate-every": n}) for n in (1, 3))
    assert few.history()["round"] == [3, 6, 7]
    for key in ("model_sha256", "bytes_up", "bytes_down"):
        assert few.result()[key] == each.result()[key]
