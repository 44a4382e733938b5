import json
from itertools import permutations

import numpy as np
import pytest
import torch
from flwr.app import ArrayRecord, ConfigRecord, Error, Message, MetricRecord, RecordDict
from flwr.common.constant import ErrorCode
from flwr.serverapp.strategy import (
    FedAdagrad,
    FedAdam,
    FedAvg,
    FedAvgM,
    FedMedian,
    FedTrimmedAvg,
    FedYogi,
    Krum,
    MultiKrum,
)
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import BSpline
from scipy.special import expit

from clients.app import app
from clients.replies import reply_with
from fedkanecoc.errors import RunError
from fedkanecoc.factory import with_auto_resolved
from fedkanecoc.federation import wire
from fedkanecoc.federation.quorum import Quorum
from fedkanecoc.queries.updates import ClientUpdate
from fedkanecoc.settings import Settings
from simulations.engines.local_grid import LocalGrid
from strategies.fedavg import PerBitFedAvg
from strategies.parts import make_parts
from tests.helpers import rng, small_model, write_manual_strategy

START = small_model()
BITS = 6


def arrays_of(weights):
    return ArrayRecord(torch_state_dict=dict(weights))


def filled(value):
    return {name: torch.full_like(tensor, value) for name, tensor in START.state_dict().items()}


def trained(seed):
    weights = START.state_dict().items()
    return {name: torch.tensor(rng(seed).normal(size=w.shape)).float() for name, w in weights}


def to_weights(arrays):
    return dict(arrays.to_torch_state_dict())


def report(weights, bit_weights=(1.0,) * BITS, examples=1, **others):
    """The fields of a client's update that the test decides."""
    return {"arrays": weights, "bit_weights": tuple(bit_weights), "examples": examples} | others


class Server:
    """A strategy whose clients' answers are given by the test."""

    def __init__(
        self, clients, strategy="fedavg", aggregator="mean", quorum=1, form="flower", **options
    ):
        self.grid, self.failures = LocalGrid(app, clients, 1), []
        values = {"strategy": strategy, "server-rate": 0.2, "aggregator": aggregator}
        settings = Settings.parse(values | {"fedopt-form": form})
        parts = make_parts(with_auto_resolved(settings, START.spec))
        self.strategy = PerBitFedAvg(START.spec, clients=clients, parts=parts, **options)
        self.strategy.quorum = Quorum(quorum, lambda *failure: self.failures.append(failure))
        self.arrays, self.number = arrays_of(START.state_dict()), 0

    def round(self, answers, order=None):
        self.number += 1
        self.sent = self.strategy.configure_train(
            self.number, self.arrays, ConfigRecord(), self.grid
        )
        replies = [self._reply(*pair) for pair in zip(self.sent, answers, strict=True)]
        arriving = [replies[client] for client in order or range(len(answers))]
        self.arrays, _ = self.strategy.aggregate_train(self.number, arriving)
        return to_weights(self.arrays)

    def stock_replies(self, answers):
        """As Flower's own strategies want them."""
        return [
            Message(
                RecordDict(
                    {
                        "arrays": arrays_of(answer["arrays"]),
                        "metrics": MetricRecord({"num-examples": answer["examples"]}),
                    }
                ),
                reply_to=message,
            )
            for message, answer in zip(self.sent, answers, strict=True)
        ]

    def _reply(self, message, answer):
        if isinstance(answer, Error | RecordDict):
            return Message(answer, reply_to=message)
        spec = START.spec.from_json(message.content["config"]["spec"])
        usual = {"server_round": self.number, "fingerprint": spec.fingerprint, "steps": 1}
        update = ClientUpdate(**usual | {"shared_loss": 0.5, "local_loss": 0.5} | answer)
        return reply_with(message, wire.encode(update))


def edge_functions(weight, x):
    """Every edge at the points `x`, by SciPy."""
    splines = BSpline(np.arange(-3, 9) * 0.4 - 1, weight[..., :-1].numpy(), 3, axis=-1)
    return splines(x) + weight[..., -1:].numpy() * x * expit(x)


@given(st.integers(1, 5), st.integers(0, 999))
def test_each_edge_function_is_the_weighted_mean_of_the_clients(clients, seed):
    x = np.linspace(-1, 1, 23)
    banks, shares = [trained(seed + c) for c in range(clients)], rng(seed).random((clients, BITS))
    averaged = Server(clients).round(list(map(report, banks, shares)))
    for name, weight in averaged.items():
        theirs = np.stack([edge_functions(bank[name], x) for bank in banks])
        mean = np.einsum("cb,cb...->b...", shares / shares.sum(axis=0), theirs)
        np.testing.assert_allclose(edge_functions(weight, x), mean, atol=1e-5)


@pytest.mark.parametrize(
    ("strategy", "oracle"),
    [
        ("fedavg", FedAvg),
        ("fedprox", FedAvg),
        ("fedavgm", lambda: FedAvgM(server_momentum=0.9)),
        ("fedadam", lambda: FedAdam(eta=0.2)),
        ("fedyogi", lambda: FedYogi(eta=0.2)),
        ("mine:fedadagrad", lambda: FedAdagrad(eta=0.2)),
    ],
)
def test_equal_weights_for_all_bits_give_flowers_result(tmp_path, monkeypatch, strategy, oracle):
    monkeypatch.chdir(write_manual_strategy(tmp_path).parent)
    server, flower = Server(3, strategy), oracle()
    expected = server.arrays
    for number in (1, 2, 3):
        flower.configure_train(number, expected, ConfigRecord(), server.grid)
        answers = [report(trained(n * number), [n] * BITS, n) for n in (10, 31, 200)]
        averaged = server.round(answers)
        expected, _ = flower.aggregate_train(number, server.stock_replies(answers))
        torch.testing.assert_close(
            averaged, to_weights(expected), rtol=1e-5, atol=1e-4, check_dtype=False
        )


@pytest.mark.parametrize("strategy", ["fedadam", "fedyogi"])
def test_the_papers_form_is_algorithm_2_of_reddi_et_al(strategy):
    server, x, m, v = Server(1, strategy, form="paper"), 0, 0, 1e-3**2
    server.arrays = arrays_of(filled(0))
    for target in (0.002, -0.5, 0.3):
        delta = target - x
        m = 0.9 * m + 0.1 * delta
        if strategy == "fedadam":
            v = 0.99 * v + 0.01 * delta**2
        else:
            v = v - 0.01 * delta**2 * np.sign(v - delta**2)
        x = x + 0.2 * m / (np.sqrt(v) + 1e-3)
        torch.testing.assert_close(server.round([report(filled(target))]), filled(x))


def test_fednova_by_hand():
    """p = 1/4 and 3/4, tau = 2 and 10, so tau_eff = 8, and 8 (1/4 * 4/2 + 3/4 * 10/10) = 10."""
    server = Server(2, "fednova")
    server.arrays = arrays_of(filled(1))
    answers = [report(filled(5), steps=2), report(filled(11), [3] * BITS, 3, steps=10)]
    torch.testing.assert_close(server.round(answers), filled(11))


def test_the_order_of_arrival_changes_no_byte():
    answers = [report(filled(value)) for value in (1e8, 1, -1e8)]
    results = [Server(3).round(answers, order) for order in permutations(range(3))]
    assert len({result["bank.layers.0.weight"].numpy().tobytes() for result in results}) == 1


@pytest.mark.parametrize("strategy", ["fedavg", "fedavgm", "fedadam", "fedyogi"])
@pytest.mark.parametrize("bit_weights", [[0, 1, 1, 1, 1, 1], [0] * BITS])
def test_a_bit_that_has_no_weight_keeps_its_coefficients(bit_weights, strategy):
    server = Server(2, strategy)
    before = server.round([report(filled(1))] * 2)
    after = server.round([report(filled(5), bit_weights)] * 2)
    for name, weight in after.items():
        kept = [torch.equal(*pair) for pair in zip(weight, before[name], strict=True)]
        assert kept == [not share for share in bit_weights]


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (
            report(filled(9), fingerprint=small_model(bits=5).spec.fingerprint),
            "another codebook, grid",
        ),
        (
            report(filled(9), fingerprint=small_model(grid=6).spec.fingerprint),
            "another codebook, grid",
        ),
        (report(small_model(hidden=(4,)).state_dict()), "model's shape"),
        (report(filled(torch.nan)), "bit 0 are not finite"),
        (report(filled(9), [-1] * BITS), "bit-weights"),
        (report(filled(9), [1, 1]), "bit-weights"),
        (report(filled(9), examples=0), "claims 0 examples"),
        (report(filled(9), examples=10**9), "claims 1000000000 examples"),
        (report(filled(9), [1e30] * BITS), "bit-weights"),
        (report(filled(9), [np.nan] * BITS), "bit-weights"),
        (report(filled(9), server_round=7), "stale"),
        (report(filled(9), steps=0), "claims 0 steps"),
        (report(filled(9), shared_loss=np.nan), "loss is not finite"),
        (report(filled(9), memory_change=filled(1)), "model's shape"),
        (RecordDict(), "incomplete"),
        (Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, "disk on fire"), "disk on fire"),
    ],
)
def test_a_bad_update_is_named_and_never_reaches_the_model(answer, reason):
    server = Server(3, quorum=0.6)
    torch.testing.assert_close(
        server.round([report(filled(1)), answer, report(filled(3))]), filled(2)
    )
    [(server_round, client, failure)] = server.failures
    assert (server_round, client) == (1, 1)
    assert reason in failure.reason


def test_a_round_below_the_quorum_fails():
    with pytest.raises(RunError, match=r"Round 1 has too few replies.*Client 2: no reply"):
        Server(3, quorum=0.7).round([report(filled(1))] * 3, order=[0, 1])


def test_a_dead_ray_actor_fails_the_run_whatever_the_quorum():
    with pytest.raises(RunError, match="client 1 failed: its worker died"):
        Server(2, quorum=0.1).round([report(filled(1)), Error(ErrorCode.UNKNOWN, "ActorDiedError")])


@pytest.mark.parametrize("strategy", ["fedavgm", "fedyogi"])
def test_a_round_without_a_bit_leaves_its_optimiser_state_alone(strategy):
    steady, paused = Server(1, strategy), Server(1, strategy)
    for server in (steady, paused):
        server.round([report(filled(1))])
    paused.round([report(filled(7), [0] * BITS)])
    torch.testing.assert_close(*(s.round([report(filled(2))]) for s in (steady, paused)))


def test_each_bit_is_the_mean_of_the_clients_that_were_dealt_it():
    server = Server(3, bit_share=4 / 6)
    hands = {0: [0, 1, 2, 3], 1: [0, 1, 4, 5], 2: [2, 3, 4, 5]}
    parts = [{name: w[:4] for name, w in filled(10**client).items()} for client in hands]
    averaged = server.round([report(part, [1] * 4) for part in parts])
    dealt = [json.loads(message.content["config"]["bits"]) for message in server.sent]
    assert sorted(dealt) == list(hands.values())
    for weight in averaged.values():
        means = [np.mean([10**c for c in hands if bit in dealt[c]]) for bit in range(BITS)]
        assert weight.flatten(1).mean(1).tolist() == pytest.approx(means)


def test_splines_with_a_separate_scale_are_not_averaged():
    with pytest.raises(RunError, match="scale"):
        PerBitFedAvg(small_model(scale=True).spec, clients=1)


def test_a_client_whose_rows_change_is_left_out():
    server = Server(2, quorum=0.5)
    server.round([report(filled(1))] * 2)
    after = server.round([report(filled(2)), report(filled(9), [999] * BITS, 999)])
    torch.testing.assert_close(after, filled(2))
    assert "claims 999 examples, and earlier 1" in server.failures[0][2].reason


@pytest.mark.parametrize(
    ("aggregator", "oracle"),
    [
        ("median", FedMedian),
        ("trimmed-mean", lambda: FedTrimmedAvg(beta=0.2)),
        ("krum", lambda: Krum(num_malicious_nodes=2)),
        ("multi-krum", lambda: MultiKrum(num_malicious_nodes=2, num_nodes_to_select=8)),
    ],
)
def test_a_robust_aggregator_gives_each_bit_flowers_result(aggregator, oracle):
    server, banks = Server(10, aggregator=aggregator), [trained(seed) for seed in range(10)]
    combined = server.round(list(map(report, banks)))
    for bit in range(BITS):
        answers = [report({name: w[bit] for name, w in bank.items()}) for bank in banks]
        expected = to_weights(oracle().aggregate_train(1, server.stock_replies(answers))[0])
        torch.testing.assert_close({name: w[bit] for name, w in combined.items()}, expected)


def test_clipping_shortens_long_changes_to_the_median_and_idle_bits_stay():
    server = Server(3, aggregator="clipped-mean")
    server.arrays = arrays_of(filled(0))
    for weight in server.round([report(filled(x), [0] + [1] * 5) for x in (1, 2, -1e30)]).values():
        assert weight.flatten(1).mean(1).tolist() == pytest.approx([0] + [1 / 3] * 5)
