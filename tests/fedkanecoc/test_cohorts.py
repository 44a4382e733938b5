"""A cohort's total against the single replies, which other tests hold to independent truth."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from fedkanecoc.algorithms.aggregation import NormalizedMean
from fedkanecoc.algorithms.fedavg import FedAvg
from fedkanecoc.algorithms.parts import Parts
from fedkanecoc.errors import RunError
from fedkanecoc.federation.cohort_sizes import CohortSizes
from fedkanecoc.federation.cohorts import add_replies, form_cohorts, outcome_of
from fedkanecoc.federation.fallible import Conditions
from fedkanecoc.federation.in_process import InProcessFederation
from fedkanecoc.federation.query import Member, Request
from fedkanecoc.federation.quorum import Quorum
from fedkanecoc.federation.wire import tensors_in
from fedkanecoc.models.architectures import cnn, mlp
from fedkanecoc.queries import cohort_training
from fedkanecoc.queries.moments import CountClasses, MeasureTraits
from fedkanecoc.queries.normal_equations import SumNormalEquations
from fedkanecoc.queries.training import LocalPlan
from fedkanecoc.tensors import copied
from fedkanecoc.training.loop import Recipe, Trainer
from fedkanecoc.training.objectives import LinearCorrection, Objective, Proximal
from fedkanecoc.training.own_loss_steps import OwnLossStepper
from fedkanecoc.training.pooled_step import can_pool
from strategies.fedlc import CalibratedLoss
from strategies.scaffold import ControlVariates
from tests.helpers import fitted, rng, small_clients, small_model, small_module, small_rows

SIZES = (30, 1, 7, 16, 2, 19)
SGD = Recipe("sgd", 0.05, batch_size=16, augment=True, class_weights=(1, 2, 3, 0.5))
ADAM = replace(SGD, optimizer="adam", learning_rate=0.01)
ONE_COHORT = Conditions(cohort_sizes=CohortSizes(1, 1000))


def both_totals(requests, clients):
    members = [Member(clients[number], query) for number, (query, _) in requests.items()]
    query, model = requests[0]
    together = query.sum_together(members, model)
    singly = add_replies(requests, (outcome_of(clients[c], r) for c, r in requests.items()))
    assert not singly.failures
    return tensors_in(together), tensors_in(singly.sums)


def second_round(model, plan, parts=None):
    """So that the clients remember something."""
    clients, algorithm = small_clients(SIZES), FedAvg(3, plan, parts or Parts())
    with InProcessFederation(clients, ONE_COHORT) as federation:
        state, _ = algorithm.step(algorithm.init(model, federation), federation)
    return algorithm.requests(state), clients


@pytest.mark.parametrize(
    "parts",
    [
        Parts(),
        Parts(partial(Proximal, mu=0.5)),
        Parts(ControlVariates),
        Parts(partial(CalibratedLoss, tau=0.1), NormalizedMean),
    ],
    ids=["fedavg", "fedprox", "scaffold", "fedlc and fednova"],
)
@pytest.mark.parametrize(
    ("make", "recipe"),
    [
        (partial(small_model, hidden=()), SGD),
        (partial(small_model, 19), ADAM),
        (partial(small_model, kan="fast"), ADAM),
        (small_module, ADAM),
    ],
    ids=["one layer", "two layers", "radial", "mlp"],
)
def test_clients_in_turn_give_the_total_of_their_replies_to_the_last_bit(make, recipe, parts):
    """A client's memory travels only with its own Flower messages, so engines differ in which of
    the two they take."""
    plan = LocalPlan(recipe, epochs=2, weighting="balance")
    together, singly = both_totals(*second_round(make(), plan, parts))
    torch.testing.assert_close(together.pop("losses"), singly.pop("losses"), rtol=1e-5, atol=0)
    torch.testing.assert_close(together, singly, rtol=0, atol=0)


def own_network(shape, outputs, layer=nn.Identity):
    return nn.Sequential(nn.Flatten(), nn.Linear(48, 9), layer(), nn.Tanh(), nn.Linear(9, outputs))


@pytest.mark.parametrize("steps", [1, 0], ids=["all take one step", "some do"])
@pytest.mark.parametrize("factory", [mlp, cnn, own_network])
def test_single_steps_as_one_batch_give_the_total_of_their_replies(factory, steps):
    model, recipe = small_module(factory), replace(SGD, logit_adjustment=True)
    assert can_pool(model, recipe)
    together, singly = both_totals(*second_round(model, LocalPlan(recipe, steps=steps)))
    torch.testing.assert_close(together, singly, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("make", [partial(small_model, hidden=()), partial(small_module, cnn)])
@pytest.mark.parametrize("parts", [Parts(), Parts(aggregator=NormalizedMean)])
def test_clients_side_by_side_give_the_total_of_their_replies(make, parts, monkeypatch):
    requests, clients = second_round(make(), LocalPlan(SGD, 2, weighting="balance"), parts)
    monkeypatch.setitem(cohort_training.FEWEST_STACKED, "cpu", 2)
    monkeypatch.delattr(cohort_training, "_in_turn")
    torch.testing.assert_close(*both_totals(requests, clients), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    "layer",
    [nn.Dropout, partial(nn.BatchNorm1d, 9), partial(nn.BatchNorm1d, 9, track_running_stats=False)],
)
def test_a_module_whose_rows_are_not_independent_is_not_pooled(layer):
    assert not can_pool(small_module(partial(own_network, layer=layer)), SGD)


@pytest.mark.parametrize(
    "query", [CountClasses(), MeasureTraits(), SumNormalEquations(torch.arange(1.0, 5).double(), 2)]
)
def test_joined_rows_give_the_total_of_the_clients_sums(query):
    model = fitted(small_model(hidden=(), feature_count=12), *small_rows(), closed_form=False)
    requests = dict.fromkeys(range(len(SIZES)), Request(query, model))
    together, singly = both_totals(requests, small_clients(SIZES))
    torch.testing.assert_close(together, singly, rtol=1e-4, atol=1e-4)


def test_a_client_that_diverges_is_named_and_the_rest_of_its_cohort_counts():
    clients, failures = small_clients(SIZES), []
    clients[2].train.labels[:] = 3
    for client in clients[:2] + clients[3:]:
        client.train.labels %= 3
    plan = LocalPlan(replace(SGD, class_weights=(1, 1, 1, np.inf)))
    quorum = Quorum(0.5, lambda _, client, failure: failures.append((client, failure.reason)))
    with InProcessFederation(clients, replace(ONE_COHORT, quorum=quorum)) as federation:
        state, [metrics] = FedAvg(1, plan).run(small_model(hidden=()), federation)
    [(client, reason)] = failures
    assert (client, metrics["clients"]) == (2, 5)
    assert "not finite" in reason
    assert all(weight.isfinite().all() for weight in state.model.weights().values())


@pytest.mark.parametrize("half_precision", [False, True])
def test_the_bytes_are_those_of_the_replies_that_were_spared(half_precision):
    plan, traffic = LocalPlan(SGD, half_precision=half_precision), []
    for has_cohorts in (True, False):
        with InProcessFederation(small_clients(SIZES), ONE_COHORT) as federation:
            federation.has_cohorts = has_cohorts
            model = small_model(hidden=())
            federation.total(SumNormalEquations(torch.ones(4).double()), model)
            FedAvg(2, plan, Parts(ControlVariates)).run(model, federation)
            traffic.append(federation.take_traffic())
    assert traffic[0] == traffic[1]


@given(st.lists(st.integers(1, 3000), min_size=1, max_size=200), st.integers(1, 20))
def test_cohorts_keep_the_order_and_are_neither_too_many_nor_too_large(rows, wanted):
    cohorts = form_cohorts(dict.fromkeys(range(len(rows))), rows, CohortSizes(wanted, 2048))
    assert [client for cohort in cohorts for client in cohort] == list(range(len(rows)))
    full = min(sum(rows) / wanted, 2048)
    assert len(cohorts) <= 2 * sum(rows) / full + 1
    assert all(sum(rows[c] for c in list(cohort)[:-1]) < full for cohort in cohorts)


@dataclass
class WithPenalty(Objective):
    def loss(self, batch):
        return super().loss(batch) + batch.representation.square().sum(1)


class CompiledPenalty(WithPenalty):
    reads_only_batch = True


def trained_under(kind, **spec):
    model, (images, labels) = small_model(**spec), small_rows()
    objective = kind(None, {}, {}, {}, model=model, server_model=model, class_counts=None)
    trainer = Trainer(model, images, labels, replace(SGD, logit_adjustment=True), objective)
    assert isinstance(trainer.stepper, OwnLossStepper) == kind.reads_only_batch
    return trainer.epoch(rng()), model.weights()


@pytest.mark.parametrize("hidden", [(), (5,), (3, 2)])
@pytest.mark.parametrize("bits", [0, 6])
def test_a_loss_in_the_compiled_step_trains_as_under_autograd(bits, hidden):
    ours, plain = (
        trained_under(k, bits=bits, hidden=hidden) for k in (CompiledPenalty, WithPenalty)
    )
    torch.testing.assert_close(ours, plain, rtol=1e-3, atol=1e-5)


def test_a_loss_that_reads_the_weights_after_all_is_refused():
    class Decay(CompiledPenalty):
        def loss(self, batch):
            return super().loss(batch) + next(self.model.parameters()).square().sum()

    with pytest.raises(RunError, match="reads_only_batch must be False"):
        trained_under(Decay)


def test_single_steps_are_pooled_in_batches_that_are_worth_it(monkeypatch):
    clients, batches = small_clients((40,) * 20), []
    pooled_step = cohort_training.pooled_step
    monkeypatch.setattr(
        cohort_training, "pooled_step", lambda *a: batches.append(len(a[-1])) or pooled_step(*a)
    )
    algorithm = FedAvg(1, LocalPlan(SGD, steps=1))
    with InProcessFederation(clients) as federation:
        algorithm.step(algorithm.init(small_module(mlp), federation), federation)
    assert batches == [10, 10]


@dataclass
class RemembersItsWeights(LinearCorrection):
    remembers = True

    def memory(self):
        return self.model.weights()


def test_a_users_linear_correction_remembers_the_trained_weights():
    clients, model = small_clients(SIZES), small_model(hidden=())
    algorithm = FedAvg(2, LocalPlan(SGD), Parts(RemembersItsWeights))
    with InProcessFederation(clients, ONE_COHORT) as federation:
        state = algorithm.init(model, federation)
        requests = algorithm.requests(state)
        algorithm.step(state, federation)
    remembered = [copied(client.store.read("memory-1")) for client in clients]
    trained = [client.answer(*requests[client.number]).arrays for client in clients]
    torch.testing.assert_close(remembered, trained)
