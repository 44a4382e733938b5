"""Differentially private training: the closed form from noisy sums, and rounds of DP-SGD.

Asking again would cost privacy, so both take a checkpoint after every answer.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from math import ceil
from typing import Any

import torch
from torch import Tensor

from fedkanecoc.algorithms.base import Algorithm, Metrics, State
from fedkanecoc.federation.base import Federation, Wrapper
from fedkanecoc.federation.pooled import PooledRows
from fedkanecoc.federation.query import Request, SumQuery
from fedkanecoc.fitting.budget_plan import BudgetPlan
from fedkanecoc.fitting.private import balancing_weights, closed_form_shares, fit_privately
from fedkanecoc.fitting.private_features import feature_shares, fit_features_privately
from fedkanecoc.models.model import Model, Weights
from fedkanecoc.privacy.accounting import NoisyRounds, budget_for, epsilon_of, plan_rounds
from fedkanecoc.privacy.budget import Allowance
from fedkanecoc.queries.private import NoisyClassCounts, NoisySums
from fedkanecoc.queries.private_gradient import NoisyGradient
from fedkanecoc.tensors import Tensors, copied, nest, part
from fedkanecoc.training.loop import Recipe
from fedkanecoc.training.optimizers import BETA1, BETA2, EPSILON

_COUNTS_SHARE = 0.02  # of the budget, before the rounds
_SPARE_ROUNDS = 0.01  # as a share; a round that a crash cuts short is taken again


@dataclass(frozen=True)
class Privacy:
    """What both algorithms need.

    Attributes:
        allowance: What each client may spend.
        sharers: So many clients' noise makes up a whole one. With 1, each adds all.
        public: Rows that need no protection, to fit the features on.
        seed: Fixes the filters, and nothing of the noise.
        save: Takes a checkpoint.
    """

    allowance: Allowance
    sharers: int
    public: PooledRows | None
    balance_classes: bool
    seed: int
    save: Callable[[Tensors], None]


@dataclass(frozen=True, kw_only=True)
class PrivateState(State):
    answers: Tensors = field(default_factory=dict)  # that an interrupted run has paid for


@dataclass(frozen=True)
class PrivateClosedForm(Algorithm[PrivateState]):
    steps = 1

    privacy: Privacy

    def init(self, model: Model, federation: Federation) -> PrivateState:
        return PrivateState(model=model)

    def step(self, state: PrivateState, federation: Federation) -> tuple[PrivateState, Metrics]:
        privacy, model = self.privacy, state.model
        log, is_public = ReplayLog(federation, state.answers, privacy.save), bool(privacy.public)
        shares = closed_form_shares(is_public) | feature_shares(model, is_public)
        plan = BudgetPlan(model, log, shares, privacy.sharers)
        fit_privately(model, plan, privacy.public, privacy.seed, privacy.balance_classes)
        epsilon = epsilon_of(budget_for(*privacy.allowance), privacy.allowance.delta)
        return replace(state, done=1, epsilon=epsilon), {"train_loss": None, **log.attendance()}

    def restore(
        self, model: Model, federation: Federation, done: int, tensors: Tensors
    ) -> PrivateState:
        return PrivateState(model=model, answers=tensors)


@dataclass(frozen=True, kw_only=True)
class PrivateRoundsState(PrivateState):
    noise: NoisyRounds
    class_weights: Tensor
    moments: Tensors = field(default_factory=dict)  # Adam's


@dataclass(frozen=True)
class PrivateRounds(Algorithm[PrivateRoundsState]):
    """In each round, clients add up the noisy gradients of about `recipe.batch_size` rows in all,
    and the server takes one step. Local steps would need each client to add all the noise."""

    checkpoints_every_step = True

    privacy: Privacy
    rounds: int
    recipe: Recipe
    evaluate_every: int = 1

    @property
    def steps(self) -> int:  # type: ignore[override]
        return self.rounds

    def init(self, model: Model, federation: Federation) -> PrivateRoundsState:
        return self._start(model, federation, {})

    def step(
        self, state: PrivateRoundsState, federation: Federation
    ) -> tuple[PrivateRoundsState, Metrics]:
        model, server_round = state.model, state.done + 1
        query = NoisyGradient(
            *(state.noise, server_round, state.class_weights, self.recipe.augment),
            sharers=self.privacy.sharers,
        )
        requests = dict.fromkeys(range(federation.size), Request(query, model))
        total, clients = federation.add_up(requests, server_round)
        gradient: Weights = {
            name: t.float() / self.recipe.batch_size for name, t in total.sums.items()
        }

        direction, moments = gradient, state.moments
        if self.recipe.optimizer == "adam":
            direction, moments = _adam(gradient, moments, server_round)
        rate = self.recipe.rate(state.done / self.rounds)
        weights = {name: w.cpu() - rate * direction[name] for name, w in model.weights().items()}
        state = replace(
            state, model=model.with_weights(weights), done=server_round, moments=moments
        )

        is_last = server_round == self.rounds
        if is_last or server_round % self.evaluate_every == 0:
            return state, {"train_loss": None, "clients": len(clients)}
        return state, {}

    def checkpoint(self, state: PrivateRoundsState) -> tuple[PrivateRoundsState, Tensors]:
        tensors = nest(weights=state.model.weights(), moments=state.moments)
        return state, {**state.answers, **tensors, "done": torch.tensor(state.done)}

    def restore(
        self, model: Model, federation: Federation, done: int, tensors: Tensors
    ) -> PrivateRoundsState:
        answers = {name: t for name, t in tensors.items() if ReplayLog.has_made(name)}
        state = self._start(model, federation, answers)
        if "done" not in tensors:
            return state
        model = model.with_weights(copied(part(tensors, "weights")))
        return replace(
            state, model=model, done=int(tensors["done"]), moments=part(tensors, "moments")
        )

    def _start(self, model: Model, federation: Federation, answers: Tensors) -> PrivateRoundsState:
        """Fit the features in place, count the rows, and plan the noise."""
        privacy, log = self.privacy, ReplayLog(federation, answers, self.privacy.save)
        shares = feature_shares(model, bool(privacy.public))
        shares[NoisyClassCounts] = [_COUNTS_SHARE]
        spent = sum(map(sum, shares.values()))
        plan = BudgetPlan(model, log, shares, privacy.sharers, reserve=1 - spent)
        classes = plan.ask(NoisyClassCounts())
        fit_features_privately(model, plan, privacy.public, privacy.seed)

        weights = balancing_weights(classes).sqrt()
        weights = weights / weights.max() if privacy.balance_classes else torch.ones_like(weights)
        rows = max(float(classes.sums["counts"].sum()), self.recipe.batch_size)
        (epsilon, delta), steps = privacy.allowance, ceil(self.rounds * (1 + _SPARE_ROUNDS))
        # With a margin for queries that a crash has had paid twice.
        cost = budget_for(epsilon, delta) * (spent + _COUNTS_SHARE)
        noise = plan_rounds(epsilon, delta, cost, self.recipe.batch_size / rows, steps)
        return PrivateRoundsState(
            model=model,
            epsilon=epsilon_of(cost, delta, [noise]),
            answers=log.answers,
            noise=noise,
            class_weights=weights,
        )


def _adam(gradient: Weights, moments: Tensors, step: int) -> tuple[Weights, Tensors]:
    """The direction to step against, and the next moments (Kingma and Ba 2015)."""
    means, squares, direction = part(moments, "mean"), part(moments, "square"), {}
    for name, tensor in gradient.items():
        means[name] = BETA1 * means.get(name, 0) + (1 - BETA1) * tensor
        squares[name] = BETA2 * squares.get(name, 0) + (1 - BETA2) * tensor.square()
        spread = (squares[name] / (1 - BETA2**step)).sqrt() + EPSILON
        direction[name] = means[name] / (1 - BETA1**step) / spread
    return direction, nest(mean=means, square=squares)


class ReplayLog(Wrapper):
    """Gives the stored `answers` again, by their position, and asks only for the later ones."""

    def __init__(
        self, federation: Federation, answers: Tensors, save: Callable[[Tensors], None]
    ) -> None:
        super().__init__(federation)
        self.answers: dict[str, Tensor] = dict(answers)
        self.save, self.position = save, 0

    @staticmethod
    def has_made(name: str) -> bool:
        return name == "clients" or name.partition("/")[0].isdecimal()

    def total(self, query: SumQuery[Any], model: Model) -> Any:
        key = str(self.position)
        self.position += 1
        if not part(self.answers, key):
            self.answers |= nest(**{key: self.federation.total(query, model).to_tensors()})
            self.answers["clients"] = torch.tensor(self.federation.attendance()["clients"])
            self.save(self.answers)
        return NoisySums.from_tensors(part(self.answers, key))

    def attendance(self) -> dict[str, int]:
        return {"clients": int(self.answers["clients"])}
