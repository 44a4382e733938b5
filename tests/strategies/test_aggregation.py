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
from fedkanecoc.errors import RunError
from fedkanecoc.settings import Settings
from simulations.engines.local_grid import LocalGrid
from strategies.fedavg import PerBitFedAvg
from strategies.parts import make_parts
from strategies.records import to_weights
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


def report(weights, bit_weights=(1.0,) * BITS, examples=1, spec=START.spec, made=0):
    metrics = {"num-examples": examples, "loss": 0.5, "bit-weights": list(map(float, bit_weights))}
    return RecordDict(
        {
            "arrays": arrays_of(weights),
            "config": ConfigRecord({"fingerprint": spec.fingerprint, "server-round": made}),
            "metrics": MetricRecord(metrics),
        }
    )


class Server:
    """A strategy whose clients' answers are given by the test."""

    def __init__(self, clients, strategy="fedavg", aggregator="mean", **options):
        self.grid, self.failures = LocalGrid(app, clients, 1), []
        nodes = self.grid.get_node_ids()
        parts = make_parts(
            Settings.parse({"strategy": strategy, "server-rate": 0.2, "aggregator": aggregator})
        )
        self.strategy = PerBitFedAvg(
            START.spec, nodes, parts, on_failure=self.failures.append, **options
        )
        self.arrays = arrays_of(START.state_dict())

    def round(self, answers, order=None, number=1):
        sent = self.strategy.configure_train(number, self.arrays, ConfigRecord(), self.grid)
        for answer in answers:
            if isinstance(answer, RecordDict) and answer and answer["config"]["server-round"] >= 0:
                answer["config"]["server-round"] = number
        self.replies = [
            Message(answer, reply_to=m) for answer, m in zip(answers, sent, strict=True)
        ]
        arriving = [self.replies[client] for client in order or range(len(answers))]
        self.arrays, _ = self.strategy.aggregate_train(number, arriving)
        return to_weights(self.arrays)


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
        averaged = server.round(answers, number=number)
        expected, _ = flower.aggregate_train(number, server.replies)
        torch.testing.assert_close(
            averaged, to_weights(expected), rtol=1e-5, atol=1e-4, check_dtype=False
        )


def test_the_order_of_arrival_changes_no_byte():
    answers = [report(filled(value)) for value in (1e8, 1, -1e8)]
    results = [Server(3).round(answers, order) for order in permutations(range(3))]
    assert len({result["bank.layers.0.weight"].numpy().tobytes() for result in results}) == 1


@pytest.mark.parametrize("strategy", ["fedavg", "fedavgm", "fedadam", "fedyogi"])
@pytest.mark.parametrize("bit_weights", [[0, 1, 1, 1, 1, 1], [0] * BITS])
def test_a_bit_that_has_no_weight_keeps_its_coefficients(bit_weights, strategy):
    server = Server(2, strategy)
    before = server.round([report(filled(1))] * 2)
    after = server.round([report(filled(5), bit_weights)] * 2, number=2)
    for name, weight in after.items():
        kept = [torch.equal(*pair) for pair in zip(weight, before[name], strict=True)]
        assert kept == [not share for share in bit_weights]


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (report(filled(9), spec=small_model(bits=5).spec), "another codebook, grid"),
        (report(filled(9), spec=small_model(grid=6, order=2).spec), "another codebook, grid"),
        (report(small_model(hidden=(4,)).state_dict()), "model's shape"),
        (report(filled(torch.nan)), "bit 0 are not finite"),
        (report(filled(9), [-1] * BITS), "bit-weights"),
        (report(filled(9), [1, 1]), "bit-weights"),
        (report(filled(9), examples=0), "claims 0 examples"),
        (report(filled(9), examples=10**9), "claims 1000000000 examples"),
        (report(filled(9), [1e30] * BITS), "bit-weights"),
        (report(filled(9), [np.nan] * BITS), "bit-weights"),
        (report(filled(9), made=-1), "stale"),
        (RecordDict(), "incomplete"),
        (Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, "disk on fire"), "disk on fire"),
    ],
)
def test_a_bad_update_is_named_and_never_reaches_the_model(answer, reason):
    server = Server(3, quorum=0.6)
    torch.testing.assert_close(
        server.round([report(filled(1)), answer, report(filled(3))]), filled(2)
    )
    [failure] = server.failures
    assert str(failure).startswith("Round 1: client 1 failed")
    assert reason in failure.reason


def test_a_round_below_the_quorum_fails():
    with pytest.raises(RunError, match=r"Round 1 has too few replies.*Client 2: no reply"):
        Server(3, quorum=0.7).round([report(filled(1))] * 3, order=[0, 1])


def test_a_dead_ray_actor_fails_the_run_whatever_the_quorum():
    with pytest.raises(RunError, match="worker of client 1 died"):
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
    hands = server.strategy.assign(1)
    parts = [{name: w[:4] for name, w in filled(10**client).items()} for client in hands]
    for weight in server.round([report(part, [1] * 4) for part in parts]).values():
        means = [np.mean([10**c for c in hands if bit in hands[c]]) for bit in range(BITS)]
        assert weight.flatten(1).mean(1).tolist() == pytest.approx(means)


def test_splines_with_a_separate_scale_are_not_averaged():
    with pytest.raises(RunError, match="scale"):
        PerBitFedAvg(small_model(scale=True).spec, [1])


def test_a_client_whose_rows_change_is_left_out():
    server = Server(2, quorum=0.5)
    server.round([report(filled(1))] * 2)
    after = server.round([report(filled(2)), report(filled(9), [999] * BITS, 999)], number=2)
    torch.testing.assert_close(after, filled(2))
    assert "claims 999 examples, and earlier 1" in server.failures[0].reason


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
        for reply, bank in zip(server.replies, banks, strict=True):
            reply.content["arrays"] = arrays_of({name: w[bit] for name, w in bank.items()})
        expected = to_weights(oracle().aggregate_train(1, server.replies)[0])
        torch.testing.assert_close({name: w[bit] for name, w in combined.items()}, expected)


def test_clipping_shortens_long_changes_to_the_median_and_idle_bits_stay():
    server = Server(3, aggregator="clipped-mean")
    server.arrays = arrays_of(filled(0))
    for weight in server.round([report(filled(x), [0] + [1] * 5) for x in (1, 2, -1e30)]).values():
        assert weight.flatten(1).mean(1).tolist() == pytest.approx([0] + [1 / 3] * 5)
