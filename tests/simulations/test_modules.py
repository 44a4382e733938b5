"""Any torch module, through whole runs."""

import random
import subprocess
import time

import numpy as np
import pytest
import torch
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg
from torch import nn

from fedkanecoc.data.datasets import load_dataset
from fedkanecoc.errors import RunError
from fedkanecoc.factory import make_model
from fedkanecoc.models.files import load_model
from fedkanecoc.seeds import generator
from fedkanecoc.settings.fields import STRATEGIES
from fedkanecoc.training.objectives import Objective
from simulations import api
from simulations.engines.local_grid import LocalGrid
from simulations.run_folder import RunFolder
from strategies.parts import Parts
from tests import networks
from tests.helpers import (
    COMMAND,
    StopAfter,
    call,
    evaluated,
    flags,
    simulate,
    small_module,
    write_medmnist,
    write_wine,
)

OWN = f"{networks.__file__}:with_batch_norm"
UNRULY = f"{networks.__file__}:Unruly"
WITH_DROPOUT = {"model": OWN, "drop": 0.3, "dataset": "digits", "clients": 4, "device": "cpu"}
SHORT = {"dataset": "digits", "clients": 3, "rounds": 2, "device": "cpu", "quiet": True}


def model_hash(folder):
    return folder.result()["model_sha256"]


def test_textbook_fedavg_is_a_stock_flower_app(tmp_path):
    values = {"preset": "textbook", "model": OWN, "learning-rate": 0.05, "local-epochs": 2}
    folder = simulate(tmp_path, values | {"rounds": 3, "alpha": 1, "write-shards": True})
    settings, client = folder.settings(), ClientApp()
    dataset = load_dataset(settings)
    owners = np.array(folder.read_rows("shards.csv")[1:], int)[:, 1]
    images = torch.tensor(dataset.train.examples).permute(0, 3, 1, 2) / 127.5 - 1
    labels = torch.tensor(dataset.train.labels)

    @client.train()
    def train(message, context):
        number, network = (
            context.node_config["partition-id"],
            networks.with_batch_norm((1, 8, 8), 10),
        )
        network.load_state_dict(message.content["arrays"].to_torch_state_dict())
        optimizer, rows = (
            torch.optim.SGD(network.parameters(), 0.05),
            np.flatnonzero(owners == number),
        )
        rng = generator(0, "batches", message.content["config"]["server-round"], number)
        for _ in range(2):
            order, _turns = rng.permutation(rows), rng.integers(8, size=len(rows))
            for batch in torch.tensor(order).split(64):
                optimizer.zero_grad()
                nn.functional.cross_entropy(network(images[batch]), labels[batch]).backward()
                optimizer.step()
        metrics = MetricRecord({"num-examples": len(rows)})
        content = RecordDict({"arrays": ArrayRecord(network.state_dict()), "metrics": metrics})
        return Message(content, reply_to=message)

    start = make_model(settings, dataset.schema).module.state_dict()
    with LocalGrid(client, 4, 1) as grid:
        stock = FedAvg(fraction_evaluate=0).start(grid, ArrayRecord(start), num_rounds=3)
    expected = stock.arrays.to_torch_state_dict()
    ours = load_model(tmp_path / "model.safetensors", networks.with_batch_norm).module.state_dict()
    assert (ours["1.running_mean"] - start["1.running_mean"]).abs().max() > 0.1
    for name, tensor in ours.items():
        rounding = 1e-5 if tensor.is_floating_point() else 3  # a count of batches, in each round
        torch.testing.assert_close(
            tensor, expected[name], atol=rounding, rtol=1e-4, check_dtype=False
        )


@pytest.mark.parametrize("model", [WITH_DROPOUT, {"model": UNRULY}], ids=["dropout", "unruly"])
@pytest.mark.parametrize("mode", ["federated", "centralized"])
def test_random_layers_follow_the_seed_and_not_the_workers(tmp_path, model, mode):
    states = torch.get_rng_state(), random.getstate()
    one, two, other = (
        simulate(tmp_path / str(n), model | {"mode": mode, "rounds": 4} | change)
        for n, change in enumerate([{"workers": 1}, {"workers": 2}, {"seed": 1}])
    )
    assert model_hash(one) == model_hash(two) != model_hash(other)
    assert one.history()["train_loss"] == two.history()["train_loss"]
    assert torch.equal(states[0], torch.get_rng_state())
    assert states[1] == random.getstate()
    assert (
        evaluated(two.path, "--model", model["model"])["accuracy"]
        == two.result()["test"]["accuracy"]
    )


def test_dropout_is_on_in_training(tmp_path):
    runs = (simulate(tmp_path / str(p), WITH_DROPOUT | {"drop": p}) for p in (0, 0.3))
    plain, dropped = (run.history()["local_loss"][0] for run in runs)
    assert dropped > plain


def test_a_killed_run_with_dropout_gives_the_same_model(tmp_path):
    values, log = WITH_DROPOUT | {"rounds": 150}, tmp_path / "a/metrics.csv"
    command = [COMMAND, "run", *flags(values), "--out", tmp_path / "a"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while not (log.exists() and log.stat().st_size > 6000):
            assert process.poll() is None
            time.sleep(0.003)
        process.kill()
    assert not RunFolder(tmp_path / "a").finished
    resumed = api.resume(tmp_path / "a", quiet=True, workers=1)
    assert resumed.result["model_sha256"] == model_hash(simulate(tmp_path / "b", values))


@pytest.mark.ray
def test_flower_gives_the_same_model_also_from_objects_in_memory(tmp_path):
    def factory(shape, outputs):
        hidden = [nn.Linear(25, 8), nn.BatchNorm1d(8), nn.Dropout(0.3)]
        return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(8, outputs))

    def strategy(settings):
        class Shrink(Objective):
            def correct(self, name, weight, gradient):
                gradient += 0.1 * weight

        return Parts(Shrink)

    images = np.random.default_rng(0).integers(256, size=(90, 5, 5), dtype=np.uint8)
    values = SHORT | {
        "dataset": (images, np.arange(90) % 3),
        "model": factory,
        "strategy": strategy,
    }
    runs = [api.simulate(out=tmp_path / e, engine=e, **values) for e in ("flower", "inprocess")]
    assert runs[0].result["model_sha256"] == runs[1].result["model_sha256"]


@pytest.mark.parametrize("model", [{"model": "mlp"}, {"model": "cnn"}, {"stem": "cnn"}], ids=str)
@pytest.mark.parametrize("head", ["ecoc", "softmax"])
def test_it_learns_from_skewed_clients_under_both_heads(tmp_path, model, head):
    result = simulate(tmp_path, model | {"head": head, "rounds": 25}).result()
    assert result["test"]["balanced_accuracy"] > 0.8


@pytest.mark.parametrize(
    "values",
    [
        *({"strategy": name} for name in STRATEGIES if name not in ("oneshot", "dp-sgd")),
        *({"aggregator": name, "attackers": 1} for name in ("median", "krum", "clipped-mean")),
        {"weighting": "balance", "logit-adjustment": True, "upload": "float16", "head": "ecoc"},
        {"mode": "local"},
        {"clients": 300, "participation": 0.1},  # so that some have a single row
    ],
    ids=str,
)
def test_batch_norm_stays_sound_under_every_option(tmp_path, values):
    simulate(tmp_path, WITH_DROPOUT | {"rounds": 4} | values)
    model = load_model(min(tmp_path.glob("*.safetensors")), networks.with_batch_norm)
    assert (model.module[1].running_var > 0).all()
    assert (model.module[1].running_var != 1).all()


@pytest.mark.parametrize("values", [{"model": "resnet18"}, {"stem": "mlp", "hidden": 3}], ids=str)
def test_predict_explain_and_report(tmp_path, values):
    data = write_medmnist(tmp_path, rows=16)
    folder = simulate(tmp_path / "run", data | values | {"rounds": 1, "clients": 2})
    lines = call("predict", folder.path, tmp_path / "bloodmnist.npz", stdout_only=True).splitlines()
    assert len(lines) == 1 + 16
    call("explain", folder.path)
    assert ("Edge functions" in (folder.path / "explain.html").read_text()) == ("stem" in values)
    assert "raw pixels, random start" in call("report", folder.path)


def test_an_mlp_reads_a_table_and_a_cnn_does_not(tmp_path):
    table = write_wine(tmp_path / "wine.csv")
    assert (
        simulate(tmp_path / "a", table | {"model": "mlp", "rounds": 40}).result()["test"][
            "accuracy"
        ]
        > 0.9
    )
    with pytest.raises(RunError, match="cnn reads pixels"):
        simulate(tmp_path / "b", table | {"model": "cnn"})


def test_a_stored_run_never_runs_the_code_that_it_names(tmp_path):
    code = "from torch import nn\ndef make(shape, outputs):\n"
    code += (
        "    return nn.Sequential(nn.Flatten(), nn.Linear(64, 9), nn.ReLU(), nn.Linear(9, outputs))"
    )
    (tmp_path / "net.py").write_text(code)
    done = subprocess.run(
        [
            COMMAND,
            "run",
            *flags({"model": "net.py:make", "dataset": "digits", "rounds": 2, "out": "run"}),
        ],
        cwd=tmp_path,
    )
    assert done.returncode == 0
    (tmp_path / "net.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\n{code}")
    for name in ("evaluate", "explain"):
        with pytest.raises(RunError, match=r"built by net\.py:make.*--model"):
            call(name, tmp_path / "run")
    call("report", tmp_path / "run")
    call("resume", tmp_path / "run")
    assert not (tmp_path / "ran").exists()

    for old, new, message in [
        ("ReLU", "Tanh", "other outputs"),
        ("9", "8", "other names or sizes"),
    ]:
        (tmp_path / f"{new}.py").write_text(code.replace(old, new))
        with pytest.raises(RunError, match=message):
            evaluated(tmp_path / "run", "--model", f"{tmp_path / new}.py:make")


class Squeezing(nn.Module):
    def __init__(self, shape, outputs):
        super().__init__()
        self.convolution, self.last = nn.Conv2d(1, 4, 8), nn.Linear(4, outputs)

    def forward(self, x):
        return self.last(self.convolution(x).squeeze())


def test_a_module_that_squeezes_a_single_row_still_predicts_it(tmp_path):
    model = api.simulate(out=tmp_path, model=Squeezing, **SHORT).model
    images = np.arange(128).reshape(2, 8, 8) % 16
    np.testing.assert_allclose(model.logits(images[:1]), model.logits(images)[:1], atol=1e-5)


def test_a_module_that_is_random_or_mixes_rows_in_evaluation_is_pointed_out():
    def mixing(shape, outputs):
        norm = nn.BatchNorm1d(48, track_running_stats=False)
        return nn.Sequential(nn.Flatten(), norm, nn.Linear(48, outputs))

    assert "depends on the other rows" in small_module(mixing).cautions()[0]
    assert "draws random numbers" in small_module(networks.Unruly).cautions()[0]
    assert not small_module(networks.with_batch_norm).cautions()


def test_a_file_that_was_edited_is_read_again(tmp_path):
    sizes = []
    for width in (8, 9):
        code = f"nn.Sequential(nn.Flatten(), nn.Linear(64, {width}), nn.Linear({width}, n))"
        (tmp_path / "net.py").write_text(f"from torch import nn\nmake = lambda shape, n: {code}")
        run = api.simulate(out=tmp_path / str(width), model=f"{tmp_path}/net.py:make", **SHORT)
        sizes.append(run.result["parameters"])
    assert sizes == [610, 685]


def test_other_frozen_weights_are_refused_on_resuming(tmp_path, monkeypatch):
    with pytest.raises(KeyboardInterrupt):
        simulate(tmp_path, {"model": UNRULY}, StopAfter(1))
    monkeypatch.setattr(torch, "randn", torch.ones)
    with pytest.raises(RunError, match="the module has changed"):
        api.resume(tmp_path, quiet=True)


class NoisyAndAnchored(Objective):
    def __post_init__(self):
        torch.testing.assert_close(self.model.weights(), self.start, rtol=0, atol=0)
        self.size = torch.rand(())

    def correct(self, name, weight, gradient):
        gradient += 0.01 * self.size * torch.randn_like(gradient)


def test_an_objective_starts_from_the_servers_weights_and_its_draws_follow_the_seed(tmp_path):
    values = SHORT | {"strategy": lambda _: Parts(NoisyAndAnchored), "feature_count": 20}
    runs = [api.simulate(out=tmp_path / str(n), workers=n, quorum=1, **values) for n in (1, 2)]
    assert runs[0].result["model_sha256"] == runs[1].result["model_sha256"]


def test_a_factory_from_python_comes_back_with_the_run(tmp_path):
    run = api.simulate(
        out=tmp_path, model=lambda shape, n: nn.Sequential(nn.Flatten(), nn.Linear(64, n)), **SHORT
    )
    assert run.model.predict_proba(np.zeros((2, 8, 8))).shape == (2, 10)


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        (lambda shape, outputs: None, "should give a torch module, not NoneType"),
        (lambda shape: None, "takes 1 positional argument"),
        (lambda shape, outputs: nn.Flatten(), "no parameter to train"),
        (lambda shape, outputs: nn.Linear(8, 3), r"a tensor of \(3, 10\), not \(3, 1, 8, 3\)"),
        (lambda shape, outputs: nn.Linear(5, outputs), "shapes cannot be multiplied"),
        (lambda shape, outputs: 1 / 0, r"ZeroDivisionError.*\(test_modules\.py, line \d+\)"),
        (nn.Linear(8, 3), "give a function"),
    ],
)
def test_a_wrong_factory_is_refused_before_a_folder_is_made(tmp_path, factory, message):
    with pytest.raises(RunError, match=message):
        api.simulate(out=tmp_path / "run", model=factory, **SHORT)
    assert not (tmp_path / "run").exists()
