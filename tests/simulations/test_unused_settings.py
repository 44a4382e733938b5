"""A setting that is said to have no effect has none."""

import numpy as np
import pytest

from fedkanecoc.errors import RunError
from fedkanecoc.settings import describe, setting_names
from simulations.configuration import resolve
from simulations.reports.recipe import used_settings
from simulations.sweeps.comparison import make_comparison
from tests.helpers import SHORT, simulate, write_images, write_medmnist, write_wine

OTHER_VALUES = {
    "image-size": 64,
    "layout": "class/site",
    "crop": 4,
    "turnable": True,
    "label-column": "a",
    "site-column": "b",
    "group-column": "c",
    "ignore-columns": "d",
    "keep-columns": "e",
    "split-by": "row",
    "split-seed": 5,
    "site-crops": "north=4",
    "fold": 1,
    "balance-sites": False,
    "category-columns": "g",
    "filter-size": 4,
    "image-column": "f",
    "backbone": "resnet18.a1_in1k",
    "backbone-size": 64,
    "feature-shift": 1,
    "harmonise": False,
    "personalize": "fine-tune",
    "personal-strength": 3,
    "jitter": 2,
    "keep-sums": True,
    "clients": 7,
    "partition": "iid",
    "alpha": 9,
    "classes-per-client": 3,
    "participation": 0.5,
    "quorum": 1,
    "timeout": 900,
    "dropout": 0.3,
    "stragglers": 0.3,
    "attackers": 2,
    "attack": "scale",
    "attack-scale": 3,
    "attack-bits": "1,900",
    "secure-aggregation": "true",
    "dp-delta": 1e-6,
    "dp-noise": "local",
    "dp-colluders": 0.3,
    "dp-public": False,
    "stem": "mlp",
    "stem-width": 5,
    "kan": "fast",
    "hidden": "3",
    "local-steps": 2,
    "evaluate-every": 2,
    "fedopt-form": "paper",
    "write-shards": True,
    "codebook": "random",
    "bits": 9,
    "decoding": "hamming",
    "features": "pixels",
    "feature-count": 7,
    "grid": 3,
    "order": 3,
    "scale": True,
    "centred": False,
    "start": "random",
    "rounds": 3,
    "local-epochs": 2,
    "epochs": 3,
    "batch-size": 7,
    "optimizer": "adam",
    "learning-rate": 0.3,
    "schedule": "constant",
    "augment": False,
    "logit-adjustment": True,
    "strategy": "fedprox",
    "aggregator": "median",
    "bad-share": 0.4,
    "weighting": "examples",
    "server-momentum": 0.5,
    "server-rate": 0.7,
    "proximal-mu": 0.9,
    "bit-share": 0.5,
    "upload": "float16",
    "sums-limit": 0.001,
    "hinge-steps": 3,
    "refine-after": "1",
    "client-cpus": 2,
    "client-gpus": 0.5,
    "ray-address": "127.0.0.1:1",
}
RUNS = {
    "default": {},
    "centralized": {"mode": "centralized"},
    "local": {"mode": "local", "partition": "classes", "clients": 5},
    "oneshot": {"strategy": "oneshot"},
    "oneshot with drop-outs": {"strategy": "oneshot", "dropout": 0.3},
    "centralized oneshot": {"strategy": "oneshot", "mode": "centralized"},
    "softmax lines": {"head": "softmax", "kan": "linear", "strategy": "fedadam"},
    "deep pixels": {"features": "pixels", "kan": "fast", "hidden": 3, "strategy": "fedprox"},
    "robust": {"aggregator": "median", "attackers": 1, "attack": "flip-labels"},
    "module": {
        "model": "mlp",
        "features": "pixels",
        "strategy": "fednova",
        "local-epochs": 1,
        "attackers": 1,
    },
    "stem": {"stem": "mlp", "features": "pixels", "local-steps": 1},
    "table with sites": lambda folder: write_wine(folder / "wine.csv"),
    "folder": lambda folder: write_images(folder / "images"),
    "medmnist": write_medmnist,
}


def test_there_is_another_value_for_every_setting_with_conditions():
    assert set(OTHER_VALUES) == {name for name in setting_names() if describe(name)["conditions"]}


@pytest.mark.parametrize("run", RUNS)
def test_the_model_is_the_same_without_it(tmp_path, run):
    values = RUNS[run](tmp_path) if callable(RUNS[run]) else RUNS[run]
    values = {"feature-count": 12} | values
    plain = simulate(tmp_path / "plain", values)
    unused = [name for name in OTHER_VALUES if plain.settings().why_unused(name)]
    assert len(unused) > 10

    # Many at once, as long as none of them gives another an effect.
    groups = [{}]
    for name in unused:
        change = {name: OTHER_VALUES[name]}
        if not stay_unused(values, change):
            assert name in ("scale", "dp-delta", "ray-address", "client-gpus")  # refused outright
        elif stay_unused(values, groups[-1] | change):
            groups[-1] |= change
        else:
            groups.append(change)

    for number, changes in enumerate(groups):
        changed = simulate(tmp_path / str(number), values | changes)
        assert changed.result()["model_sha256"] == plain.result()["model_sha256"], changes


def stay_unused(values, changes):
    try:
        return all(map(resolve(SHORT | values | changes).why_unused, changes))
    except RunError:
        return False


def test_turnable_is_not_said_to_be_without_effect_on_a_medmnist_set():
    assert not resolve({"dataset": "breastmnist"}).why_unused("turnable")


def test_an_attack_that_attacks_nothing_is_not_reported():
    settings = resolve({"strategy": "oneshot", "attackers": 2})
    assert not {"attackers", "attack"} & set(used_settings(settings, {}))
    assert "attackers" in used_settings(resolve(settings.to_dict() | {"attack": "flip-labels"}), {})


def test_a_comparisons_baselines_do_not_depend_on_the_aggregator():
    plan = make_comparison({"vary": {"aggregator": ["mean", "median"]}}, {}, 1)
    assert {c.settings.start for c in plan.cells if c.settings.mode != "federated"} == {
        "closed-form"
    }


def test_attackers_are_counted_against_the_sites(tmp_path):
    with pytest.raises(RunError, match="attackers: more than the 3 clients"):
        simulate(tmp_path / "few", write_wine(tmp_path / "wine.csv") | {"attackers": 4})
    data = write_medmnist(tmp_path, train_sites=np.arange(48) % 12)
    values = {"dataset": f"{data['data-dir']}/bloodmnist.npz", "attackers": 11}
    assert simulate(tmp_path / "many", values).settings().clients == 12
