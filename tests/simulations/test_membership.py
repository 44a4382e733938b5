"""`forget` and `join`."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import Ridge

from fedkanecoc.data.study import load_study
from fedkanecoc.errors import RunError
from fedkanecoc.models.design import Design
from simulations.api import Run
from simulations.run_folder import RunFolder
from tests.helpers import call, evaluated, replies_sent, simulate, write_images
from tests.tables import blobs, write_table


@pytest.fixture
def tables(tmp_path):
    """Three sites with three classes, and a fourth site that also has a fourth class."""
    values, labels = blobs(900, classes=4, distance=1)
    sites = np.array(["a", "b", "c", "d"])[np.where(labels == 3, 3, np.arange(900) // 4 % 4)]
    is_old = sites != "d"
    write_table(tmp_path / "d.csv", values[~is_old], labels[~is_old])
    old = write_table(tmp_path / "old.csv", values[is_old], labels[is_old], site=sites[is_old])
    return old | {"site-column": "site", "strategy": "oneshot"}


def assert_is_a_fresh_fit(path):
    """Against scikit-learn's ridge regression on the same features, class weights and penalties."""
    model = Run(path).model
    data = load_study(RunFolder(path).settings(), model.spec.schema).dataset
    train, test = (
        Design(model).columns(model.prepare(torch.tensor(s.examples)))
        for s in (data.train, data.test)
    )
    weights = np.array(model.spec.class_weights)[data.train.labels]
    indicators = np.eye(len(model.spec.class_names))[data.train.labels]
    scales = np.array(model.spec.penalties)[Design(model).is_bend.astype(int)] ** -0.5
    ridge = Ridge(1, fit_intercept=False).fit(train * scales, indicators, sample_weight=weights)
    fits = ridge.predict(test * scales) @ model.head.class_targets()
    logits = model.logits(data.test.examples)
    np.testing.assert_allclose(logits / logits.std(), fits / fits.std(), atol=1e-3)


@pytest.mark.parametrize("keep_sums", [False, True])
def test_each_gives_a_fresh_fit_on_the_same_features(tmp_path, tables, monkeypatch, keep_sums):
    first = Run(simulate(tmp_path / "first", tables | {"keep-sums": keep_sums}).path)
    assert bool(list(first.path.glob("sums-*"))) == keep_sums

    sent = replies_sent(monkeypatch)
    call("forget", first.path, "--site", "B", "--out", tmp_path / "less")
    assert bool(sent) != keep_sums
    assert_is_a_fresh_fit(tmp_path / "less")
    assert list(Run(tmp_path / "less").result["test_by_site"]) == ["a", "c"]
    assert len(list(tmp_path.glob("less/sums-*"))) == 4 * keep_sums
    assert Run(tmp_path / "less").model.features.fingerprint() == first.model.features.fingerprint()

    shutil.rmtree(first.path)
    call("join", tmp_path / "less", tmp_path / "d.csv", "--out", tmp_path / "more")
    assert_is_a_fresh_fit(tmp_path / "more")
    more = Run(tmp_path / "more")
    assert more.model.spec.class_names == ("0", "1", "2", "3")
    assert more.result["test_by_site"]["d"]["accuracy"] > 0.6  # most of its rows are of that class
    assert evaluated(more.path)["accuracy"] == more.result["test"]["accuracy"]
    assert evaluated(more.path, "--site", "d")["rows"] == more.result["test_rows_by_site"]["d"]
    assert "(a, c, d, b)" in call(
        "join", more.path, tmp_path / "d.csv", "--site", "b", "--out", tmp_path / "back"
    )


def test_nothing_remains_of_a_site_that_is_forgotten_exactly(tmp_path, tables):
    table, hashes = pd.read_csv(tables["dataset"]), {False: set(), True: set()}
    for version in range(2):
        table.loc[table["site"] == "b", "x0"] += version
        table.to_csv(tables["dataset"], index=False)
        folder = simulate(tmp_path / f"{version}", tables)
        for exact in hashes:
            out = tmp_path / f"{version}-{exact}"
            call("forget", folder.path, "--site", "b", "--out", out, *["--exact"] * exact)
            hashes[exact].add(Run(out).result["model_sha256"])
    assert (len(hashes[False]), len(hashes[True])) == (2, 1)


def test_forgetting_an_attacker_among_simulated_clients(tmp_path):
    values = {"attackers": 1, "attack": "flip-labels", "partition": "iid", "clients": 2}
    simulate(tmp_path / "run", values)
    for client in "01":
        call("forget", tmp_path / "run", "--site", client, "--out", tmp_path / client)
    bad, good = sorted(Run(tmp_path / client).result["test"]["accuracy"] for client in "01")
    assert bad < 0.1 < 0.85 < good


def test_a_folder_of_images_joins_with_a_new_class(tmp_path):
    values = write_images(tmp_path / "old") | {"clients": 2, "feature-count": 10}
    simulate(tmp_path / "run", values)

    def striped(picture, path):
        picture.paste(255, (0, 0, 12, 6))
        picture.save(path)

    write_images(tmp_path / "new", classes=("striped",), save=striped)
    call("join", tmp_path / "run", tmp_path / "new", "--out", tmp_path / "joined")
    run = Run(tmp_path / "joined")
    assert run.model.spec.class_names == ("dark", "light", "striped")
    assert run.result["test"]["accuracy"] == 1


def test_what_cannot_be_solved_again_is_refused(tmp_path, tables):
    simulate(tmp_path / "mlp", {"model": "mlp"})
    with pytest.raises(RunError, match="no single closed form"):
        call("forget", tmp_path / "mlp", "--site", 0)
    simulate(tmp_path / "run", tables)
    with pytest.raises(RunError, match="already is a site 'A'"):
        call("join", tmp_path / "run", tmp_path / "d.csv", "--site", "A", "--out", tmp_path / "x")
    pd.read_csv(tables["dataset"])[1:].to_csv(tables["dataset"], index=False)
    with pytest.raises(RunError, match="has changed since the run"):
        call("forget", tmp_path / "run", "--site", "a")
