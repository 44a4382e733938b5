"""Nodes that read their own files: in this process, and over TLS."""

import json
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from flwr.app import Error, Message
from flwr.common.constant import ErrorCode
from PIL import ImageOps
from sklearn.metrics import confusion_matrix

from clients.app import app as client_app
from deployment.loopback import loopback_federation, write_wine_tables
from fedkanecoc.data.datasets import load_dataset
from fedkanecoc.errors import RunError
from fedkanecoc.models.files import load_model
from fedkanecoc.settings import Settings
from simulations.engines.local_grid import LocalGrid
from simulations.reports.log import LogReporter
from simulations.run_folder import RunFolder
from tests.helpers import ROOT, run_server_app, write_images, write_manual_strategy, write_medmnist

PAIR = {"min-nodes": 2}


def serve(files, state, node=None, **config):
    """The ServerApp, with a node for each file."""
    with LocalGrid(client_app, len(files), 1) as grid:
        for number, (context, file) in enumerate(zip(grid.contexts.values(), files, strict=True)):
            context.node_config = {"data": str(file), "state": str(state / f"node-{number}")}
            context.node_config |= node[number] if isinstance(node, list) else node or {}
        config = {name.replace("_", "-"): value for name, value in config.items()}
        config = {"device": "cpu", "rounds": 2, "out": str(state / "run")} | config
        run_server_app(grid, config)
    return RunFolder(Path(config["out"]))


def test_a_server_without_data_scores_on_the_nodes_held_out_rows(tmp_path):
    files = write_wine_tables(tmp_path, 3)
    pd.read_csv(files[0]).query("label == 2").iloc[:, ::-1].to_csv(files[0], index=False)
    folder = serve(files, tmp_path, PAIR, dropout=0.3)
    model = load_model(folder.path / "model.safetensors")
    held = [
        load_dataset(Settings.parse({"dataset": str(f)}), model.spec.schema).test for f in files
    ]
    labels = np.concatenate([rows.labels for rows in held])
    said = np.concatenate([model.predict_proba(rows.examples).argmax(axis=1) for rows in held])
    assert folder.analysis()["confusion"] == confusion_matrix(labels, said).tolist()
    assert folder.result()["test"]["accuracy"] == np.mean(labels == said) > 0.85
    assert 1 / 3 < model.spec.confidence_percentiles[50] <= 1
    assert not {"partition.csv", "predictions.csv"} & {file.name for file in folder.path.iterdir()}


def test_nodes_with_different_classes_of_images(tmp_path):
    write_images(tmp_path / "a", classes=("dark", "light"))
    write_images(tmp_path / "b", classes=("Dark",))
    folder = serve([tmp_path / "a", tmp_path / "b"], tmp_path, PAIR, image_size=12)
    assert folder.result()["test"]["accuracy"] == 1


def test_each_node_crops_its_own_images(tmp_path):
    def framed(picture, path):
        ImageOps.expand(picture, 30, fill=128).save(path)

    write_images(tmp_path / "a", save=framed)
    write_images(tmp_path / "b")
    write_images(tmp_path / "c", save=lambda picture, path: picture.resize((48, 48)).save(path))
    values = {"features": "pixels", "image_size": 12, "strategy": "oneshot"}
    bare = PAIR | {"rows-per-unknown": 0}
    federations = {"a": [bare | {"crop": 12}, bare], "b": [bare, bare]}
    runs = [
        serve([tmp_path / name, tmp_path / "c"], tmp_path / f"run-{name}", nodes, **values)
        for name, nodes in federations.items()
    ]
    assert runs[0].result()["model_sha256"] == runs[1].result()["model_sha256"]


def test_nodes_with_their_own_label_column_and_identifiers(tmp_path):
    files = write_wine_tables(tmp_path, 2)
    first, second = map(pd.read_csv, files)
    first.rename(columns={"label": "kind"}).assign(case=range(len(first))).to_csv(
        files[0], index=False
    )
    second.assign(case=second["label"] % 2).to_csv(files[1], index=False)
    result = serve(files, tmp_path, [PAIR | {"label-column": "kind"}, PAIR]).result()
    assert result["left_out_columns"] == {"case": "it is a running number"}
    assert result["test"]["accuracy"] > 0.85


@pytest.mark.parametrize(("timeout", "heard"), [(30, 4), (0.3, 3)])
def test_a_node_that_is_restarting_is_waited_for_up_to_the_timeout(
    tmp_path, monkeypatch, timeout, heard
):
    files, call, first_tries = write_wine_tables(tmp_path, 5), LocalGrid._call, []

    def restarting(grid, message):
        is_products = message.content.get("config", {}).get("query") == "SumNormalEquations"
        if is_products and message.metadata.dst_node_id == grid.get_node_ids()[0]:
            first_tries.append(time.monotonic())
            if time.monotonic() < first_tries[0] + 1.5:
                return Message(Error(ErrorCode.NODE_UNAVAILABLE, "away"), reply_to=message)
        return call(grid, message)

    monkeypatch.setattr(LocalGrid, "_call", restarting)
    values = {"strategy": "oneshot", "timeout": timeout, "dataset": str(files[0])}
    assert serve(files[1:], tmp_path, **values).history()["clients"] == [heard]


def test_a_private_deployment_keeps_its_ledgers_on_the_nodes(tmp_path):
    own, *files = write_wine_tables(tmp_path, 4)
    with pytest.raises(RunError, match="needs a dataset of its own"):
        serve(files, tmp_path, dp_epsilon=8)
    with pytest.raises(RunError, match="only in runs with a dp-epsilon of at most 8"):
        serve(files, tmp_path / "exact", {"dp-epsilon": 8}, dataset=str(own))
    assert (
        serve(files, tmp_path, dp_epsilon=8, dataset=str(own)).result()["privacy"]["epsilon"] <= 8
    )
    assert len(list(tmp_path.glob("node-*/*/privacy.txt"))) == 3


def test_what_is_wrong_with_a_nodes_file_stays_on_the_node(tmp_path, caplog):
    files = write_wine_tables(tmp_path, 2)
    files[1].write_text(files[1].read_text().replace("13.2,", "a name,"))
    with pytest.raises(RunError, match=r"Client 1: it cannot use its data; its own log says why$"):
        serve(files, tmp_path)
    assert "'a name' is not a number" in caplog.text


def test_a_deployment_resumes_but_not_on_changed_data(tmp_path, monkeypatch):
    files, values = write_wine_tables(tmp_path, 3), {"strategy": "scaffold", "rounds": 4}
    values["evaluate_every"] = 1
    whole = serve(files, tmp_path / "whole", **values).result()
    with monkeypatch.context() as patch:
        patch.setattr(LogReporter, "step", lambda _, unit, done, *__: 1 / (done - 2))
        with pytest.raises(ZeroDivisionError):
            serve(files, tmp_path, **values)
    time.sleep(0.2)
    values["resume"], table = str(tmp_path / "run"), files[0].read_text()
    files[0].write_text(table.replace("14.23", "14.24"))
    with pytest.raises(RunError, match="its data has changed"):
        serve(files, tmp_path, **values)
    files[0].write_text(table)
    assert serve(files, tmp_path, **values).result()["model_sha256"] == whole["model_sha256"]


def test_a_node_loads_the_servers_choice_of_code_only_if_its_owner_allows_it(tmp_path):
    files, own = write_wine_tables(tmp_path, 3), f"{write_manual_strategy(tmp_path)}:fedadagrad"
    with pytest.raises(RunError, match="only with allow-code=true"):
        serve(files, tmp_path / "a", strategy=own)
    assert serve(files, tmp_path / "b", {"allow-code": True}, strategy=own).finished
    assert serve(files, tmp_path / "c", model="mlp", strategy="moon").finished


@pytest.mark.ray
def test_a_masked_round_over_tls_with_authenticated_nodes_and_a_stranger(tmp_path):
    for name, rows in {"server": 16, "a": 40, "b": 24, "c": 16}.items():
        (tmp_path / name).mkdir()
        write_medmnist(tmp_path / name, rows)
    config = {"preset": "paper-fedavg", "rounds": 1, "clients": 3, "device": "cpu"}
    config |= {"kan": "linear", "dataset": str(tmp_path / "server/bloodmnist.npz")}
    files = [tmp_path / name / "bloodmnist.npz" for name in "abc"]
    with loopback_federation() as federation:
        stranger = federation.add_node("stranger", files[0], register=False)
        for name, file in zip("abc", files, strict=True):
            federation.add_node(name, file)
        text = " ".join(
            f"{k}={json.dumps(v)}" for k, v in (config | {"out": str(tmp_path / "run")}).items()
        )
        with federation.link.output_of(["flwr", "run", str(ROOT), "--stream", "-c", text]) as lines:
            output = "".join(lines)
        assert "fedkanecoc results:" in output, output
        assert stranger.poll() is not None
        assert "Failed to activate SuperNode" in federation.log_of("stranger").read_text()
    folder = RunFolder(tmp_path / "run")
    assert folder.history()["clients"] == [3]
    assert folder.result()["secure_aggregation"]
    assert not folder.result()["failures"]
