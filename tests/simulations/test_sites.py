"""Scores by site, sites that differ, and sites that the model has not seen."""

import io

import numpy as np
import pandas as pd
import pytest
from PIL import ImageOps
from sklearn.metrics import balanced_accuracy_score

from fedkanecoc.data.study import load_study
from fedkanecoc.errors import RunError
from fedkanecoc.inspection.harmonisation import harmonised
from simulations.api import Run
from simulations.configuration import resolve
from simulations.flags import with_bare_flags_true
from tests.helpers import call, evaluated, flags, rng, simulate, write_images, write_wine

SHIFTED = {"partition": "iid", "feature-shift": 2, "strategy": "oneshot", "feature-count": 100}


def test_scores_by_site_are_those_of_the_predictions(tmp_path):
    values = write_wine(tmp_path / "wine.csv") | {"feature-count": 1}
    table = pd.read_csv(tmp_path / "wine.csv")
    table.assign(kind=np.where(table.index % 7, table["kind"], "barolo")).to_csv(
        values["dataset"], index=False
    )
    folder = simulate(tmp_path / "run", values)
    result, said = folder.result(), pd.read_csv(folder.path / "predictions.csv")

    lines = said["input"].str.removeprefix("wine.csv:").astype(int)
    assert said["site"].tolist() == table["site"][lines - 2].tolist()
    assert (
        said["predicted"].tolist()
        == said.filter(like="probability of").to_numpy().argmax(1).tolist()
    )
    expected = {
        s: balanced_accuracy_score(r["label"], r["predicted"]) for s, r in said.groupby("site")
    }
    found = {site: scores["balanced_accuracy"] for site, scores in result["test_by_site"].items()}
    assert found == pytest.approx(expected)
    assert result["test_site_mean"]["balanced_accuracy"] == pytest.approx(
        np.mean([*found.values()])
    )
    assert result["test_site_worst"]["balanced_accuracy"] == min(found.values()) < 1
    assert evaluated(folder.path)["test_by_site"] == result["test_by_site"]


def test_a_clients_test_rows_are_drawn_like_its_training_rows():
    study = load_study(resolve({"dataset": "digits", "clients": 7}))
    train, test = study.dataset.train.labels, study.dataset.test.labels
    assert sorted(np.concatenate([site.test for site in study.sites])) == [*range(len(test))]
    for site in study.sites:
        share = np.bincount(train[site.train], minlength=10) / np.bincount(train)
        held = np.bincount(test[site.test], minlength=10)
        assert np.abs(held - share * np.bincount(test)).max() < 1


def test_a_local_model_is_scored_on_its_own_rows_and_on_all(tmp_path):
    values = {"mode": "local", "partition": "classes", "clients": 5}
    result = simulate(tmp_path, values).result()
    assert result["test"]["accuracy"] < 0.25
    assert result["test_site_worst"]["accuracy"] > 0.9
    assert evaluated(tmp_path, "--site", 2)["accuracy"] == result["test_by_site"]["2"]["accuracy"]
    assert "each on all sites' rows" in call("report", tmp_path)


def test_a_private_run_does_not_show_a_clients_mix_of_classes(tmp_path):
    assert "test_by_site" not in simulate(tmp_path, {"dp-epsilon": 8}).result()
    assert pd.read_csv(tmp_path / "predictions.csv")["site"].isna().all()


def test_compare_scores_all_modes_on_the_same_sites(tmp_path):
    values = {"dataset": "digits", "rounds": 1, "feature-count": 40, "clients": 3, "head": "ecoc"}
    call("compare", *flags(values), "--seeds", 1, "--personalize", "true", "--out", tmp_path)
    sites = pd.read_csv(tmp_path / "sites.csv").query("site == '(mean)' and metric == 'accuracy'")
    scores = sites.set_index(["mode", "models"])["mean"]
    assert len(scores) == 4
    assert scores["centralized", "shared"] == pytest.approx(scores["federated", "shared"], abs=0.02)


def test_a_held_out_sites_labels_train_nothing(tmp_path):
    values = write_wine(tmp_path / "wine.csv") | {"hold-out-site": "NORTH"}
    table = pd.read_csv(tmp_path / "wine.csv")
    table["split"] = np.resize(["train", "train", "val", "train", "test"], len(table))
    hashes = []
    for name in ("true", "wrong"):
        table.to_csv(tmp_path / "wine.csv", index=False)
        result = simulate(tmp_path / name, values).result()
        hashes.append(result["model_sha256"])
        table.loc[table["site"] == "north", "kind"] = "barolo"
    assert hashes[0] == hashes[1]
    assert result["test_rows_by_site"] == {"north": (table["site"] == "north").sum()}
    assert evaluated(tmp_path / "wrong")["accuracy"] == result["test"]["accuracy"]
    with pytest.raises(RunError, match=r"no site or client 'west'. They are: east, north, south"):
        simulate(tmp_path / "west", values | {"hold-out-site": "west"})


@pytest.mark.parametrize(
    ("command", "parts"), [(["leave-one-site-out"], 3), (["cross-validate", "--folds", 4], 4)]
)
def test_each_site_or_fold_is_tested_in_turn(tmp_path, command, parts):
    values = write_wine(tmp_path / "wine.csv") | {"strategy": "oneshot"}
    call(*command, *flags(values), "--out", tmp_path / "out")
    said = [pd.read_csv(file) for file in tmp_path.glob("out/cells/*/predictions.csv")]
    assert len(said) == parts
    assert len(pd.concat(said)["input"].unique()) == sum(map(len, said)) == 178
    overall = pd.read_csv(tmp_path / "out/overall.csv").set_index("metric").loc["accuracy"]
    assert overall["mean"] == pytest.approx(
        np.mean([(p["label"] == p["predicted"]).mean() for p in said])
    )
    assert overall["low"] < overall["mean"] <= overall["high"]


def test_a_feature_shift_is_the_same_in_every_mode_and_for_all_of_a_clients_rows():
    values = {"dataset": "digits", "clients": 3} | SHIFTED
    plain = load_study(resolve(values | {"feature-shift": 0})).dataset
    study, pooled = (
        load_study(resolve(values | {"mode": m})) for m in ("federated", "centralized")
    )
    assert np.array_equal(study.dataset.train.examples, pooled.dataset.train.examples)

    def changes(split):
        after, before = (getattr(data, split).examples for data in (study.dataset, plain))
        return [
            after[rows].mean() - before[rows].mean()
            for rows in (getattr(s, split) for s in study.sites)
        ]

    assert np.ptp(changes("train")) > 10
    np.testing.assert_allclose(changes("test"), changes("train"), atol=2)


def test_harmonising_helps_at_an_unseen_site(tmp_path):
    folder = simulate(tmp_path, SHIFTED | {"hold-out-site": 0})
    result = folder.result()
    assert result["test"]["accuracy"] > result["test_without_harmonising"]["accuracy"] + 0.03
    assert evaluated(folder.path)["accuracy"] == result["test"]["accuracy"]


def test_harmonising_does_no_harm_under_label_skew(tmp_path):
    folder = simulate(tmp_path, {"strategy": "oneshot"})
    model, test = Run(folder.path).model, load_study(folder.settings()).dataset.test
    for classes in ([1], [3, 8], range(10)):
        rows = test.take(np.isin(test.labels, classes))
        before = model.read(rows.examples[:, None])
        right = [
            np.mean(model.probabilities(reading.logits).argmax(axis=1) == rows.labels)
            for reading in (before, harmonised(model, before))
        ]
        assert right[1] >= right[0]


def test_each_site_has_its_own_crop(tmp_path):
    def framed(picture, path):
        ImageOps.expand(picture, 30, fill=128).save(path)

    for name, save in {"plain": None, "framed": framed}.items():
        write_images(tmp_path / name / "site_a", save=save)
        write_images(tmp_path / name / "site_b", save=lambda p, path: p.rotate(90).save(path))
    values = {"image-size": 12, "strategy": "oneshot", "feature-count": 10}
    plain = simulate(tmp_path / "a", values | {"dataset": str(tmp_path / "plain")})
    values |= {"dataset": str(tmp_path / "framed"), "site-crops": "Site_A=12"}
    cropped = simulate(tmp_path / "b", values)
    assert cropped.result()["data_sha256"] == plain.result()["data_sha256"]

    said = [
        call("predict", run.path, tmp_path / name / "site_a", "--site", "site_a", stdout_only=True)
        for run, name in ((plain, "plain"), (cropped, "framed"))
    ]
    ours, theirs = (pd.read_csv(io.StringIO(text))["margin"] for text in said)
    assert ours.equals(theirs)
    with pytest.raises(RunError, match="site-crops names 'c'"):
        simulate(tmp_path / "c", values | {"site-crops": "c=5"})


def test_a_switch_may_stand_without_its_value():
    given = ["run", "--turnable", "--augment", "false", "--personalize"]
    assert with_bare_flags_true(given) == [
        "run",
        "--turnable=true",
        "--augment",
        "false",
        "--personalize=true",
    ]


def test_a_class_that_is_rare_at_a_site_is_not_overlooked_there(tmp_path):
    """The site shows plainly in an image, and the class only faintly."""
    sites = np.arange(1500) % 2
    labels = sites ^ (rng().random(1500) < 0.1)
    images = rng(1).normal(100, 15, (1500, 2, 2))
    images[:, 0, 0] += 90 * sites
    images[:, 1, 1] += 25 * labels
    np.savez(tmp_path / "own.npz", images=images.astype(np.uint8), labels=labels, sites=sites)
    values = {"dataset": str(tmp_path / "own.npz"), "strategy": "oneshot", "features": "pixels"}
    plain, balanced = (
        simulate(tmp_path / str(is_on), values | {"balance-sites": is_on}).result()[
            "test_site_mean"
        ]
        for is_on in (False, True)
    )
    assert balanced["balanced_accuracy"] > plain["balanced_accuracy"] + 0.03
