"""What a server learns from deployed nodes, and what their owners can forbid."""

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits

from clients.node_config import NodeConfig
from deployment.loopback import write_wine_tables
from fedkanecoc.errors import RunError
from fedkanecoc.federation.masked import MaskedFederation
from fedkanecoc.federation.masked_queries import Introduction, MaskedSums, Shares
from fedkanecoc.models.design import Design
from fedkanecoc.models.files import load_model
from fedkanecoc.queries.moments import TraitMoments
from fedkanecoc.queries.normal_equations import NormalEquations
from fedkanecoc.queries.training import TrainLocally
from simulations import build, experiment
from simulations.evaluators import NodeEvaluator
from strategies.flower.federation import FlowerFederation
from tests import attacks
from tests.helpers import call, rng, write_medmnist
from tests.simulations.test_deployment import serve

SITES = (50, 150, 250)
RARE = 9


class Hospitals:
    """Three small sites of digits. The last has the only row of one class."""

    def __init__(self, folder):
        digits = load_digits()
        order = rng().permutation(len(digits.target))
        images, labels = (
            (digits.images[order, ..., None] * 15).astype(np.uint8),
            digits.target[order],
        )
        common = np.flatnonzero(labels != RARE)
        *self.shards, others = np.split(common, np.cumsum(SITES))
        self.rare_row = self.shards[2][0] = np.flatnonzero(labels == RARE)[0]
        self.images, self.others = images, others[:400]

        held_out = np.r_[others[400:], np.flatnonzero(labels == RARE)[1:9]]
        self.files = [folder / f"{name}.npz" for name in ("a", "b", "c", "server")]
        for file, rows in zip(self.files, [*self.shards, held_out], strict=True):
            np.savez(file, train_images=images[rows], train_labels=labels[rows])

    def run(self, folder, monkeypatch, node=None, **values):
        """Also gives each reply that reached the server, and each total that it unmasked."""
        replies, totals = [], []
        deliver, add_up = FlowerFederation.deliver, MaskedFederation.add_up

        def delivering(*arguments):
            for reply in deliver(*arguments):
                replies.append(reply)
                yield reply

        def adding(*arguments):
            totals.append(add_up(*arguments))
            return totals[-1]

        monkeypatch.setattr(FlowerFederation, "deliver", delivering)
        monkeypatch.setattr(MaskedFederation, "add_up", adding)
        values |= {"dataset": str(self.files[3]), "turnable": "false"}
        run = serve(self.files[:3], folder, node, **values)
        self.model = load_model(run.path / "model.safetensors")
        return run, replies, [total for total, _ in totals]

    def columns(self, rows):
        inputs = self.model.prepare(torch.tensor(self.images[rows]))
        return Design(self.model).columns(inputs).numpy()


def test_the_three_attacks_succeed_on_plain_sums(tmp_path, monkeypatch):
    sites, values = Hospitals(tmp_path), {"secure_aggregation": "false", "feature_count": 160}
    _, replies, _ = sites.run(tmp_path, monkeypatch, {"single-replies": "all"}, **values)
    small, _, large = (reply for reply in replies if isinstance(reply, NormalEquations))
    others = sites.columns(sites.others)

    assert attacks.rows_in_span(attacks.whole_gram(small), sites.columns(sites.shards[0])).all()
    assert not attacks.rows_in_span(attacks.whole_gram(small), others).any()
    assert attacks.likeness_to_class_sum(large, RARE, sites.columns([sites.rare_row])[0]) > 0.9999
    members = sites.columns(sites.shards[2])
    assert attacks.membership_auc(attacks.whole_gram(large), members, others) > 0.999


def test_they_fail_on_all_that_the_server_sees_and_stores_by_default(tmp_path, monkeypatch):
    sites = Hospitals(tmp_path)
    run, replies, totals = sites.run(tmp_path, monkeypatch)
    assert {type(reply) for reply in replies} == {Introduction, MaskedSums, Shares}
    assert not list(run.path.glob("sums-*"))

    [equations] = (total for total in totals if isinstance(total, NormalEquations))
    gram, others = attacks.whole_gram(equations), sites.columns(sites.others)
    members = sites.columns(np.setdiff1d(np.concatenate(sites.shards), sites.rare_row))
    assert attacks.rows_in_span(gram, others).all()  # so it tells no row from any other image
    assert not equations.by_class[RARE].any()
    assert attacks.membership_auc(gram, members, others) < 0.63
    assert attacks.membership_auc(gram, sites.columns(sites.shards[0]), others) < 0.68

    # No other total has the rare row either, to find it by subtraction.
    [traits] = (total for total in totals if isinstance(total, TraitMoments))
    assert traits.products[0, 0] == sum(SITES) - 1
    assert len(traits.products) * 9 < sum(SITES)
    assert run.result()["withheld_classes"] == [str(RARE)]
    assert run.result()["test"]["accuracy"] > 0.85


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ({"feature_count": 160}, "a class has fewer rows than the nodes' min-rows, 5"),
        ({"secure_aggregation": "false"}, 'only if its node config has single-replies="all"'),
    ],
)
def test_nodes_refuse_a_server_that_skips_their_rules(tmp_path, monkeypatch, values, reason):
    monkeypatch.setattr(experiment, "fit_to_the_nodes_rules", lambda model, *_: model)
    with pytest.raises(RunError, match=reason):
        Hospitals(tmp_path).run(tmp_path, monkeypatch, **values)


@pytest.mark.parametrize(
    ("strict", "reason"),
    [({"min-nodes": 4}, "min-nodes is 4"), ({"rows-per-unknown": 50}, "rows-per-unknown is 50")],
)
def test_one_owners_rule_binds_the_nodes_that_could_outvote_it(
    tmp_path, monkeypatch, strict, reason
):
    monkeypatch.setattr(experiment, "fit_to_the_nodes_rules", lambda model, *_: model)
    lenient = {"min-nodes": 2, "rows-per-unknown": 0}
    with pytest.raises(RunError, match=f"too few clients have helped.*{reason}"):
        serve(write_wine_tables(tmp_path, 3), tmp_path, [strict, lenient, lenient])


def test_the_knots_of_a_table_are_no_patients_values(tmp_path):
    values = rng().normal(size=(3, 100))
    for site, column in enumerate(values):
        text = "".join(f"{value},{int(value > 0)}\n" for value in column)
        (tmp_path / f"{site}.csv").write_text(f"dose,label\n{text}")
    run = serve(sorted(tmp_path.glob("*.csv")), tmp_path, strategy="oneshot")
    knots = load_model(run.path / "model.safetensors").features.knots.numpy()
    assert np.abs(knots.reshape(-1, 1) - values.ravel()).min() > 1e-7
    assert run.result()["test"]["accuracy"] > 0.9


def test_single_updates_and_scores_need_every_owners_consent(tmp_path):
    files, updates = write_wine_tables(tmp_path, 3), {"single-replies": "updates"}
    with pytest.raises(RunError, match='single-replies="updates"'):
        serve(files, tmp_path / "a", aggregator="median")
    assert (
        len(serve(files, tmp_path / "b", updates, aggregator="median").result()["test_by_site"])
        == 3
    )
    assert "test_by_site" not in serve(files, tmp_path / "c", [updates, updates, {}]).result()


def test_pinned_nodes_give_products_with_one_group_in_all_runs(tmp_path):
    files, pinned = write_wine_tables(tmp_path, 4), {"peers": str(tmp_path / "peers.txt")}
    keys = [call("node-key", "--state", tmp_path / f"node-{n}").strip() for n in range(4)]
    (tmp_path / "peers.txt").write_text("".join(f"{key} a site\n" for key in keys))
    assert serve(files, tmp_path, pinned, strategy="oneshot").finished
    with pytest.raises(RunError, match="the difference would be theirs"):
        serve(files[:3], tmp_path, pinned, out=str(tmp_path / "second"))
    with pytest.raises(RunError, match="not among its peers"):
        serve(files, tmp_path / "other keys", pinned)


def test_a_node_keeps_one_budget_across_runs(tmp_path):
    own, *files = write_wine_tables(tmp_path, 4)

    def run(name, **values):
        return serve(
            files, tmp_path, {"dp-epsilon": 3}, dataset=str(own), out=str(tmp_path / name), **values
        )

    with pytest.raises(RunError, match="would pass its dp-epsilon of 3"):
        run("a", dp_epsilon=3, dp_delta=1e-3)
    assert run("b", dp_epsilon=2, strategy="dp-sgd", batch_size=30).finished
    assert run("c", dp_epsilon=2).finished  # noise adds up by squares, to less than 3
    with pytest.raises(RunError, match="would pass its dp-epsilon of 3"):
        run("d", dp_epsilon=2)


@pytest.mark.parametrize("node", [{"dp-noise": "local"}, {"dp-colluders": 0.5}, {"dp-epsilon": 9}])
def test_an_owner_says_how_far_to_trust_the_others_noise(tmp_path, monkeypatch, node):
    own, *files = write_wine_tables(tmp_path, 4)
    values = {"node": [node, {}, {}], "dataset": str(own), "dp_epsilon": 1}
    assert serve(files, tmp_path / "a", **values).result()["privacy"]["noise_sharers"] == 1
    monkeypatch.setattr(build, "noise_sharers", lambda *_: 2)
    with pytest.raises(RunError, match="only 1 count"):
        serve(files, tmp_path / "b", **values)


def test_a_finding_with_few_rows_of_one_outcome_or_a_gap_gives_no_row_away(tmp_path, monkeypatch):
    files = [tmp_path / f"{site}.csv" for site in range(4)]
    for site, file in enumerate(files):
        rows = [f"{x},{int(x > 0)},1" for x in rng(site).normal(size=80)]
        file.write_text("\n".join(["x,a,b", *rows, "0.5,,0"]))
    asked, add_up = [], MaskedFederation.add_up
    monkeypatch.setattr(
        MaskedFederation, "add_up", lambda *args: asked.append(args[1][0].query) or add_up(*args)
    )
    run = serve(files[1:], tmp_path, dataset=str(files[0]), label_column="a,b", strategy="oneshot")
    assert run.result()["withheld_classes"] == ["b"]
    assert "MultiplyKnown" not in {type(query).__name__ for query in asked}


def test_a_resumed_round_leaves_out_a_node_that_has_come_back(tmp_path, monkeypatch):
    files, values = write_wine_tables(tmp_path, 4), {"rounds": 1}
    run, score = TrainLocally.run, NodeEvaluator.finish
    with monkeypatch.context() as patch:
        patch.setattr(TrainLocally, "run", lambda q, c, m: run(q, c, m) if c.number > 2 else 1 / 0)
        patch.setattr(NodeEvaluator, "finish", lambda *args: 1 / (score(*args) is None))
        with pytest.raises(ZeroDivisionError):
            serve(files, tmp_path, **values)
    assert serve(files, tmp_path, resume=str(tmp_path / "run"), **values).history()["clients"] == [
        3
    ]


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ({"dp_epsilon": 1}, "unknown key dp_epsilon; did its owner mean dp-epsilon"),
        ({"dp-delta": 1e-6}, "limits nothing"),
        ({"dp-epsilon": 0}, "greater than 0"),
        ({"allow-code": "false"}, "valid boolean"),
    ],
)
def test_a_mistake_in_a_node_config_stops_the_node(values, reason):
    with pytest.raises(RunError, match=reason):
        NodeConfig.parse({"data": "/data"} | values)


def test_a_node_does_not_look_where_the_server_says(tmp_path, monkeypatch):
    for name, rows in {"own": 48, "servers": 80}.items():
        (tmp_path / name).mkdir()
        write_medmnist(tmp_path / name, rows)
    monkeypatch.setenv("FEDKANECOC_DATA_DIR", str(tmp_path / "own"))
    run = serve(
        ["bloodmnist"] * 3,
        tmp_path,
        data_dir=str(tmp_path / "servers"),
        image_size=28,
        strategy="oneshot",
    )
    assert np.sum(run.analysis()["confusion"]) == 3 * 48
