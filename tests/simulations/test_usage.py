"""`predict`, `evaluate`, `explain` and `report`, on a table and on images."""

import csv
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from fedkanecoc.errors import RunError
from simulations.api import Run
from tests.helpers import call, evaluated, simulate, write_images, write_wine

NAMES = ("<script>", "=1+1", "client")


@pytest.fixture(scope="module")
def wine(tmp_path_factory):
    """A run on `wine.csv`, which lies beside its folder."""
    home = tmp_path_factory.mktemp("wine")
    return simulate(home / "run", write_wine(home / "wine.csv", NAMES) | {"tensorboard": True})


def test_each_site_is_a_client_and_the_model_learns(wine):
    assert len(wine.read_rows("partition.csv")) == 1 + 3
    assert wine.result()["test"]["balanced_accuracy"] > 0.9


def test_the_scaling_is_that_of_the_pooled_training_rows(wine, tmp_path):
    pooled = simulate(tmp_path, wine.settings().to_dict() | {"mode": "centralized"})
    ours, theirs = (Run(folder.path).model.features for folder in (wine, pooled))
    assert ours.fingerprint() == theirs.fingerprint()
    assert ours.off_grid(np.zeros(1), 0) == pytest.approx(13, abs=0.1)  # per cent of alcohol


@pytest.mark.parametrize("values", [{}, {"preset": "paper-fedavg"}, {"kan": "fast", "hidden": 4}])
def test_a_reloaded_model_gives_exactly_the_stored_scores(tmp_path, values):
    result = simulate(tmp_path / "run", values).result()
    alone = shutil.copy(tmp_path / "run/model.safetensors", tmp_path)
    for arguments in ([tmp_path / "run"], [alone, "digits"]):
        assert result["test"].items() <= evaluated(*arguments).items()
    scores = evaluated(tmp_path / "run", "--split", "val")
    assert result["validation"].items() <= scores.items()


def test_a_table_is_predicted_by_the_names_of_its_columns(wine, tmp_path):
    table = pd.read_csv(wine.path.parent / "wine.csv")
    table.iloc[:, ::-1].drop(columns="kind").to_csv(tmp_path / "new.csv", sep=";", index=False)
    model = shutil.copy(wine.path / "model.safetensors", tmp_path)
    call("predict", model, tmp_path / "new.csv", "--refer", 0.2, "--out", tmp_path / "out.csv")
    said = pd.read_csv(tmp_path / "out.csv")
    assert list(said) == ["input", "predicted", "confidence", "margin", "refer", "unfamiliar"]
    assert said["input"][0] == f"{tmp_path}/new.csv:2"
    assert (said["predicted"].str.removeprefix("'") == table["kind"]).mean() > 0.95
    assert said["confidence"][said["refer"]].max() <= said["confidence"][~said["refer"]].min()
    assert "all 178 rows" in call("evaluate", model, wine.path.parent / "wine.csv")
    assert "36 test rows" in call("evaluate", wine.path, wine.path.parent / "wine.csv")


def test_a_data_frames_columns_go_by_name(wine):
    table, model = pd.read_csv(wine.path.parent / "wine.csv"), Run(wine.path).model
    plain = model.predict_proba(table.iloc[:, :13].to_numpy())
    assert np.array_equal(model.predict_proba(table.iloc[:, ::-1]), plain)


def test_images_are_predicted_and_explained_from_files(tmp_path):
    simulate(tmp_path / "run", write_images(tmp_path / "data") | {"hidden": "", "clients": 2})
    write_images(
        tmp_path / "new", 2, save=lambda picture, path: picture.resize((50, 70)).save(path)
    )
    _, *rows = csv.reader(call("predict", tmp_path / "run", tmp_path / "new").splitlines())
    assert [row[1] for row in rows] == ["dark", "dark", "light", "light"]
    call("explain", tmp_path / "run", tmp_path / "new/light/0.png", "--bit", 3)
    page = (tmp_path / "run/explain.html").read_text()
    assert "<b>light</b>" in page
    assert "Edge functions of bit 3" in page


def test_class_names_stay_text_and_pages_need_nothing_else(wine, tmp_path):
    call("explain", wine.path)
    call("predict", wine.path, wine.path.parent / "wine.csv", "--out", tmp_path / "out.csv")
    for name in ("report.html", "explain.html"):
        page = (wine.path / name).read_text()
        assert "&lt;script&gt;" in page
        assert not re.search(r'<script|(src|href)="(?!data:)|url\(', page)
    for path in (*wine.path.glob("*.csv"), tmp_path / "out.csv"):
        assert not re.search(r'(^|,)"?=', path.read_text(), re.MULTILINE)
    assert "'=1+1" in wine.read_rows("partition.csv")[0]


def test_the_report_is_written_again_from_the_folder_alone(wine, tmp_path):
    copy = shutil.copytree(wine.path, tmp_path / "copy", ignore=shutil.ignore_patterns("*.html"))
    call("report", copy)
    assert (copy / "report.html").read_text() == (wine.path / "report.html").read_text()


def test_tensorboard_gets_every_round(wine):
    events = EventAccumulator(str(wine.path)).Reload().Scalars("accuracy")
    assert [event.value for event in events] == pytest.approx(wine.history()["accuracy"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("predict {run} {here}/photo.png", "the model takes a table"),
        ("predict {run} {here}/short.csv", "no column 'malic_acid'"),
        ("predict {run} {here}/absent.csv", "There is no"),
        ("predict {run} {here}/short.csv --out {here}/short.csv", "never overwritten"),
        ("predict {here} {here}/short.csv", "not the folder of a finished run"),
        ("predict {here}/cut {here}/short.csv", "not a whole fedkanecoc model"),
        ("evaluate {here}/whole", "Name some with --dataset"),
        ("explain {run} --bit 6", "bits 0 to 5"),
        ("report {here}", "no result.json"),
    ],
)
def test_misuse_is_named(wine, tmp_path, arguments, message):
    stored = (wine.path / "model.safetensors").read_bytes()
    files = {"photo.png": b"", "short.csv": b"alcohol\n1\n", "cut": stored[:-1], "whole": stored}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    with pytest.raises(RunError, match=message):
        call(*arguments.format(run=wine.path, here=tmp_path).split())


def test_evaluating_on_changed_data_is_refused(tmp_path):
    simulate(tmp_path / "run", write_wine(tmp_path / "wine.csv"))
    write_wine(tmp_path / "wine.csv", float_format="%.1f")
    with pytest.raises(RunError, match="has changed since the run"):
        call("evaluate", tmp_path / "run")


@pytest.mark.parametrize("name", ["result.json", "analysis.json", "metrics.csv", "config.toml"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda whole: b"",
        lambda whole: whole[:40],
        lambda whole: b"{}",
        lambda whole: b"[1]",
        lambda whole: bytes(len(whole)),
        lambda whole: b"\xff" + whole,
    ],
)
def test_a_damaged_folder_is_named(wine, tmp_path, name, damage):
    file = shutil.copytree(wine.path, tmp_path / "copy") / name
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(RunError, match=name):
        call("report", file.parent)
