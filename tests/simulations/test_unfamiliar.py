"""Inputs that are unlike the training rows, or framed otherwise."""

import io
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.spatial.distance import cdist

from fedkanecoc.data.datasets import load_dataset
from fedkanecoc.privacy import noise
from simulations.api import Run
from tests.helpers import call, evaluated, rng, simulate
from tests.tables import blobs, write_table


def predict(*arguments):
    return pd.read_csv(io.StringIO(call("predict", *arguments, stdout_only=True)))


@pytest.mark.parametrize(
    "values",
    [{}, {"preset": "paper-fedavg"}, {"mode": "centralized"}, {"dp-epsilon": 8}],
    ids=str,
)
def test_every_kind_of_model_doubts_blank_images_and_noise(tmp_path, monkeypatch, values):
    # A private model's features depend on its secret noise, so that is seeded here.
    monkeypatch.setattr(noise, "os", SimpleNamespace(urandom=rng().bytes))
    folder = simulate(tmp_path / "run", values | {"workers": 1})
    assert folder.result()["unfamiliar"] <= 0.03
    odd = np.r_[np.full((1, 8, 8), 0), np.full((1, 8, 8), 16), rng().integers(17, size=(20, 8, 8))]
    np.savez(tmp_path / "odd.npz", images=odd)
    said = predict(folder.path, tmp_path / "odd.npz", "--refer", 0)
    assert said["unfamiliar"].all()
    assert said["refer"].all()
    assert said["confidence"].max() < 0.2


@pytest.mark.parametrize("columns", [4, 200])
def test_rows_in_other_units_or_with_a_wild_cell(tmp_path, columns):
    values, labels = blobs(1000, columns)
    run = simulate(tmp_path / "run", write_table(tmp_path / "t.csv", values, labels)).path
    new = values[:30] + rng(5).normal(0, 0.1, (30, columns))
    new[:10] *= 100
    new[10:20, 1] = 999
    write_table(tmp_path / "new.csv", new, labels[:30])
    assert predict(run, tmp_path / "new.csv")["unfamiliar"].tolist() == [True] * 20 + [False] * 10
    found = evaluated(run, tmp_path / "new.csv")
    assert found["unfamiliar"] == pytest.approx(2 / 3)


def test_a_rare_yes_or_a_long_tail_is_familiar(tmp_path):
    values, labels = blobs(2500, 15)
    values[:, 3:12], values[:, 12:] = rng(4).random((2500, 9)) < 0.01, np.exp(values[:, 12:])
    run = simulate(tmp_path / "run", write_table(tmp_path / "t.csv", values[:500], labels[:500]))
    assert Run(run.path).model.unfamiliar(values[500:]).mean() < 0.02


def test_the_distance_is_scipys_mahalanobis(tmp_path):
    folder = simulate(tmp_path / "run", write_table(tmp_path / "t.csv", *blobs()))
    model, train = Run(folder.path).model, load_dataset(folder.settings()).train.examples
    inputs = model.prepare(model.features.knots.new_tensor(train))
    levels = inputs.numpy().astype(float)
    inverse = np.linalg.inv(np.cov(levels.T, bias=True))
    expected = cdist(levels, [levels.mean(axis=0)], "mahalanobis", VI=inverse).ravel() / 2
    np.testing.assert_allclose(model.distances(train, inputs), expected, atol=0.05)


def photograph(label, draw):
    """A small or a large disc among specks, so that a wrong zoom gives the wrong class."""
    y, x = np.mgrid[-60:60, -60:60]
    pixels = draw.normal(200, 8, (120, 120)) - 60 * (np.hypot(x % 12 - 6, y % 12 - 6) < 3)
    pixels[np.hypot(x, y) < (10, 20)[label] + draw.normal(0, 1)] = 60
    return Image.fromarray(pixels.astype(np.uint8))


def test_a_resized_or_cut_copy_gets_the_originals_answer_from_the_command_and_python(tmp_path):
    draw = rng()
    for row in range(120):
        (folder := tmp_path / "data" / "ab"[row % 2]).mkdir(parents=True, exist_ok=True)
        photograph(row % 2, draw).save(folder / f"{row}.png")
    run = simulate(tmp_path / "run", {"dataset": str(tmp_path / "data"), "crop": 60}).path
    new = [photograph(row % 2, draw) for row in range(4)]
    copies = [picture.resize((side, side)) for side in (120, 70, 240, 500) for picture in new]
    copies += [picture.crop((30, 30, 90, 90)).resize((56, 56)) for picture in new]
    files = [tmp_path / f"{number}.png" for number in range(len(copies))]
    for picture, file in zip(copies, files, strict=True):
        picture.save(file)
    said, model = predict(run, *files), Run(run).model
    assert "".join(said["predicted"]) == "ab" * 10
    for examples in (files, copies):
        np.testing.assert_allclose(
            model.predict_proba(examples).max(1), said["confidence"], atol=1e-5
        )
