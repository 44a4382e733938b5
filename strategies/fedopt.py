"""Strategies that change only the server's step."""

from torch import Tensor

from fedkanecoc.algorithms.parts import Parts
from fedkanecoc.algorithms.server_step import Rule, RuleState
from fedkanecoc.settings import Settings

_BETA2, _TAU = 0.99, 1e-3  # as in Reddi et al. 2021, and in Flower


def fedavg(settings: Settings) -> Parts:
    """The weighted mean of the clients' weights (McMahan et al. 2017)."""
    return Parts()


def momentum(beta: float) -> Rule:
    """FedAvgM (Hsu et al. 2019): `v = beta v + change`, and the step is `v`."""

    def rule(change: Tensor, state: RuleState, server_round: int) -> Tensor:
        state["velocity"] = change.add(state["velocity"], alpha=beta)
        return state["velocity"]

    return rule


def fedadam(settings: Settings) -> Parts:
    """Adam on the round's change (Reddi et al. 2021). Flower adds a bias correction, which runs a
    round ahead."""
    rate, beta = float(settings.server_rate), float(settings.server_momentum)

    def rule(change: Tensor, state: RuleState, server_round: int) -> Tensor:
        _second_moment(state, settings).lerp_(change.square(), 1 - _BETA2)
        correction = 1.0
        if settings.fedopt_form == "flower":
            ahead = server_round + 1
            correction = (1 - _BETA2**ahead) ** 0.5 / (1 - beta**ahead)
        return _direction(change, state, beta) * (rate * correction)

    return Parts(rule=rule)


def fedyogi(settings: Settings) -> Parts:
    """As FedAdam, but the second moment moves by a step of its own size (Reddi et al. 2021)."""
    rate, beta = float(settings.server_rate), float(settings.server_momentum)

    def rule(change: Tensor, state: RuleState, server_round: int) -> Tensor:
        moment, square = _second_moment(state, settings), change.square()
        moment -= (1 - _BETA2) * square * (moment - square).sign()
        return _direction(change, state, beta) * rate

    return Parts(rule=rule)


def _second_moment(state: RuleState, settings: Settings) -> Tensor:
    """It starts at tau squared in the paper, and at 0 in Flower."""
    if "square" not in state and settings.fedopt_form == "paper":
        state["square"].fill_(_TAU**2)
    return state["square"]


def _direction(change: Tensor, state: RuleState, beta: float) -> Tensor:
    return state["mean"].lerp_(change, 1 - beta) / (state["square"].sqrt() + _TAU)
