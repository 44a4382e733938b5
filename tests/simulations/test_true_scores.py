"""Data on which a careless run would print a score that is not true, or worse than it should be."""

import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score

from benchmarks.rounds import ALLOWED_LOSS, measure
from fedkanecoc.errors import RunError
from simulations.api import Run
from tests.helpers import call, evaluated, rng, simulate, write_images
from tests.tables import blobs, boosting_score, wild_table, write_table


def memorable_noise():
    """Five rows each of 80 people, whose labels are coin flips."""
    people = np.repeat(np.arange(80), 5)
    return rng().normal(size=(80, 30))[people], rng(1).integers(2, size=80)[people], people


@pytest.mark.parametrize("kind", ["copies", "patients"])
def test_noise_scores_at_chance_and_says_so(tmp_path, kind):
    values, labels, people = memorable_noise()
    columns = {"patient_id": people} if kind == "patients" else {}
    values += rng(2).normal(0, 0.05, values.shape) if columns else 0
    settings = write_table(tmp_path / "t.csv", values, labels, **columns)
    by_row = simulate(tmp_path / "by-row", settings | {"split-by": "row"}).result()
    assert by_row["test"]["balanced_accuracy"] > 0.85
    assert not by_row["at_chance"]
    assert simulate(tmp_path / "run", settings).result()["at_chance"]
    assert "at chance" in call("report", tmp_path / "run")


def test_a_given_split_is_kept_and_also_scored_without_its_copies(tmp_path):
    values, labels = blobs(300, distance=0.3)
    values[-20:], splits = values[:20], np.repeat(["train", "val", "test"], [200, 40, 60])
    folder = simulate(
        tmp_path / "run", write_table(tmp_path / "t.csv", values, labels, split=splits)
    )
    result, said = folder.result(), pd.read_csv(folder.path / "predictions.csv")
    assert (len(said), result["copies"]) == (60, 20)
    assert result["test_without_copies"]["balanced_accuracy"] == pytest.approx(
        balanced_accuracy_score(said["label"][:40], said["predicted"][:40])
    )
    assert "20 of the test rows are copies" in (folder.path / "report.html").read_text()


@pytest.mark.parametrize("mode", ["federated", "centralized", "local"])
def test_a_class_without_test_rows_is_named_and_no_average_is_given(tmp_path, mode):
    values, labels = blobs()
    splits = np.where((labels == 0) & (np.arange(300) < 90), "test", "train")
    table = write_table(tmp_path / "t.csv", values, np.array(["well", "ill"])[labels], split=splits)
    result = simulate(tmp_path / "run", table | {"mode": mode}).result()
    assert [name for name, value in result["test"].items() if value is not None] == ["accuracy"]
    assert result["missing_classes"] == {"validation": [], "test": ["ill"]}
    assert "The test rows have none of: ill" in call("report", tmp_path / "run")


def test_the_columns_that_are_left_out_are_named(tmp_path):
    table = write_table(tmp_path / "t.csv", *blobs(), StudyID=np.arange(300))
    done = call("run", "--dataset", table["dataset"], "--rounds", 1, "--out", tmp_path / "run")
    assert "StudyID is left out, because it is a running number" in done
    assert "Before any step" in done
    assert Run(tmp_path / "run").result["left_out_columns"] == {"StudyID": "it is a running number"}


def test_evaluate_never_takes_a_training_row_for_a_test_row(tmp_path):
    def save(picture, path):
        picture.rotate(90 * ("site2" in str(path))).save(path)

    for site in ("site1", "site2"):
        write_images(tmp_path / "labs" / site, 20, save=save)
    run = simulate(tmp_path / "run", {"dataset": str(tmp_path / "labs")}).path

    def count(*arguments):
        return evaluated(*arguments)["rows"]

    site = tmp_path / "labs/site1"
    assert [count(run, site, "--split", s) for s in ("train", "val", "test")] == [28, 4, 8]
    assert count(run, site) == 8
    alone = shutil.copy(run / "model.safetensors", tmp_path / "alone.safetensors")
    assert "was not checked" in call("evaluate", alone, site)
    with pytest.raises(RunError, match="cannot be told which rows the model trained on"):
        call("evaluate", alone, site, "--split", "test")
    (tmp_path / "labs").rename(tmp_path / "moved")
    assert "the 16 test rows" in call("evaluate", run, tmp_path / "moved")


@pytest.mark.parametrize("kind", ["log-normal", "code", "cell"])
def test_wild_values_cost_nothing_against_boosting(tmp_path, kind):
    folder = simulate(tmp_path / "run", write_table(tmp_path / "t.csv", *wild_table(kind, 2000)))
    assert folder.result()["test"]["balanced_accuracy"] > boosting_score(folder) - 0.03


@pytest.mark.parametrize("number", range(12))
def test_the_rounds_do_not_damage_the_closed_form(number):
    assert measure(number, 1, "test", device="cpu")["gain"] > -ALLOWED_LOSS


@pytest.mark.parametrize("mode", ["federated", "centralized"])
def test_the_start_is_what_oneshot_gets(tmp_path, mode):
    oneshot = simulate(tmp_path / "a", {"mode": mode, "strategy": "oneshot"}).result()
    start = simulate(tmp_path / "b", {"mode": mode, "learning-rate": 30}).result()["start"]
    assert start["test"]["balanced_accuracy"] == oneshot["test"]["balanced_accuracy"]


def test_corrupted_bits_are_outvoted(tmp_path):
    attack = {"partition": "iid", "attackers": 2, "attack-bits": "0,1,2", "attack-scale": 1e6}
    scores = [
        simulate(tmp_path / name, attack | values).result()["test"]["balanced_accuracy"]
        for name, values in {"default": {}, "soft": {"decoding": "soft"}}.items()
    ]
    assert scores[0] > 0.9 > 0.5 > scores[1]
