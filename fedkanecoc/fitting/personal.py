"""Choosing how personal the clients' models are to be, and having them built."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from fedkanecoc.federation.base import Federation
from fedkanecoc.federation.query import Request
from fedkanecoc.fitting.calibration import best_temperature
from fedkanecoc.models.model import Model
from fedkanecoc.queries.personal import BuildPersonal, PersonalModel, PersonalPlan, TryPersonal
from fedkanecoc.training.personal_closed_form import RIGID

# Each has the shared model among its candidates.
STRENGTHS = (RIGID, 4096.0, 1024.0, 256.0, 64.0, 16.0, 4.0, 1.0)
EPOCHS = (0.0, 1.0, 2.0, 4.0, 8.0)


class Choice(NamedTuple):
    candidate: float
    temperature: float


def choose(
    plan: PersonalPlan, model: Model, federation: Federation, remembered: Callable[[int], int]
) -> Choice:
    """The candidate that makes all clients' validation labels likeliest. It is one for all, since
    a small site has too few rows to choose its own. `remembered` is `State.remembered_round`."""
    clients = range(federation.size)
    requests = {client: Request(TryPersonal(plan, remembered(client)), model) for client in clients}
    total, _ = federation.add_up(requests)
    losses, rows = total.losses.numpy(), float(total.rows)
    best = int((losses @ [1, 1 / (rows + 1)]).min(axis=1).argmin())
    return Choice(plan.candidates[best], best_temperature(losses[best], rows))


def build(
    plan: PersonalPlan,
    choice: Choice,
    model: Model,
    federation: Federation,
    remembered: Callable[[int], int],
) -> Iterator[tuple[int, PersonalModel]]:
    plan = replace(plan, candidates=(choice.candidate,))
    query = BuildPersonal(plan, 0, choice.temperature, federation.shows_single_scores())
    return federation.each(
        {
            client: Request(replace(query, remembered_round=remembered(client)), model)
            for client in range(federation.size)
        }
    )
