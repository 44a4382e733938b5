"""The three ways to train. Each changes `model` in place, and yields a row of facts per step."""

import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord
from flwr.serverapp import Grid

from fedkanecoc import messages as keys
from fedkanecoc.data.datasets import Dataset, Split
from fedkanecoc.errors import RunError
from fedkanecoc.factory import make_recipe
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.settings import Settings
from fedkanecoc.training.centralized import train_epochs
from simulations.resources import usable_cores
from strategies.fedavg import Failure, PerBitFedAvg
from strategies.updates import to_weights

Row = dict[str, Any]

_BYTES_IN_FLIGHT = 2**28


class Federation(NamedTuple):
    grid: Grid
    nodes: list[int]  # the node id of each client


class Steps(NamedTuple):
    unit: str
    numbers: range
    rows: Iterator[Row]


def federated(
    model: Classifier,
    settings: Settings,
    federation: Federation,
    on_failure: Callable[[Failure], None],
) -> Steps:
    strategy = PerBitFedAvg(
        model.spec,
        federation.nodes,
        participation=settings.participation,
        quorum=settings.quorum,
        momentum=settings.server_momentum,
        seed=settings.seed,
        on_failure=on_failure,
    )
    start = ArrayRecord(torch_state_dict=model.state_dict())
    rounds = strategy.rounds(
        federation.grid,
        start,
        ConfigRecord({keys.SETTINGS: json.dumps(settings.to_dict())}),
        count=settings.rounds,
        window=max(2 * usable_cores(settings), min(_BYTES_IN_FLIGHT // start.count_bytes(), 64)),
        timeout=settings.timeout,
    )

    def rows() -> Iterator[Row]:
        for arrays, metrics in rounds:
            model.load_state_dict(to_weights(arrays))
            yield dict(metrics)

    return Steps("round", range(1, settings.rounds + 1), rows())


def centralized(model: Classifier, settings: Settings, dataset: Dataset) -> Steps:
    return Steps(
        "epoch", range(1, settings.epochs + 1), _epochs(model, settings, dataset, dataset.train)
    )


def local(
    model: Classifier, settings: Settings, dataset: Dataset, shards: list[np.ndarray]
) -> Steps:
    """After each step, `model` is what one client reached alone from the common start."""
    start = {name: tensor.clone() for name, tensor in model.state_dict().items()}

    def rows() -> Iterator[Row]:
        for client, shard in enumerate(shards):
            model.load_state_dict(start)
            try:
                *_, last = _epochs(model, settings, dataset, dataset.train.take(shard), client)
            except RunError as error:
                raise RunError(f"Client {client}: {error}") from None
            yield last

    return Steps("client", range(len(shards)), rows())


def _epochs(
    model: Classifier, settings: Settings, dataset: Dataset, split: Split, client: int = 0
) -> Iterator[Row]:
    losses = train_epochs(
        model,
        split.images,
        split.labels,
        make_recipe(settings, dataset),
        epochs=settings.epochs,
        seed=settings.seed,
        client=client,
        workers=usable_cores(settings),
    )
    return ({"train_loss": loss} for loss in losses)
