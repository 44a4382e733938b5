"""The three ways to train. Each yields, step by step, the model so far and a row of facts."""

import copy
import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from flwr.app import ConfigRecord
from flwr.serverapp import Grid

from fedkanecoc import messages as keys
from fedkanecoc.data.splits import Split
from fedkanecoc.errors import RunError
from fedkanecoc.fitting.start import Ask, Start, fit_start
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.seeds import generator
from fedkanecoc.settings import Settings
from fedkanecoc.training.centralized import CentralRun
from simulations.resources import usable_cores
from strategies.exchange import Link
from strategies.fedavg import PerBitFedAvg
from strategies.parts import Parts, make_parts
from strategies.quorum import Failure, Quorum
from strategies.records import to_arrays, to_weights
from strategies.sums import SumCollector

Row = dict[str, Any]
Progress = Iterator[tuple[Classifier, Row]]


class Federation(NamedTuple):
    grid: Grid
    nodes: list[int]  # the node id of each client


class Steps(NamedTuple):
    unit: str
    numbers: range
    progress: Progress


def federated(
    model: Classifier,
    settings: Settings,
    federation: Federation,
    on_failure: Callable[[Failure], None],
) -> Steps:
    """The bytes of the sums count towards the first round."""
    link = Link(
        federation.grid,
        settings.workers if settings.ray_address else usable_cores(settings),
        settings.timeout,
    )
    config = ConfigRecord({keys.SETTINGS: json.dumps(settings.to_dict())})
    sums = SumCollector(link, federation.nodes, config, Quorum(settings.quorum, on_failure))

    def traffic() -> Row:
        return {"bytes_up": sums.bytes_up, "bytes_down": sums.bytes_down}

    def oneshot() -> Progress:
        error = _start(model, settings, sums.ask).error
        yield model, {"train_loss": error, "clients": sums.clients} | traffic()

    def rounds(parts: Parts) -> Progress:
        config[keys.CLASS_WEIGHTS] = _start(model, settings, sums.ask).class_weights
        strategy = PerBitFedAvg(
            model.spec,
            federation.nodes,
            parts,
            frozen=model.frozen(),
            participation=settings.participation,
            bit_share=settings.bit_share,
            refine_after=settings.refinement_rounds,
            quorum=settings.quorum,
            seed=settings.seed,
            on_failure=on_failure,
        )
        strategy.trained.fill_(settings.closed_form)
        earlier = traffic()
        for arrays, metrics in strategy.rounds(
            link, to_arrays(model.weights()), config, settings.rounds
        ):
            spec = replace(strategy.spec, erased=tuple(np.flatnonzero(~strategy.trained).tolist()))
            # Copies, which torch aligns: products round differently at other addresses.
            weights = {n: w.to(model.device, copy=True) for n, w in to_weights(arrays).items()}
            row: Row = dict(metrics)
            row |= {key: row[key] + earlier.pop(key) for key in list(earlier)}
            yield Classifier.around(spec, weights | model.frozen()), row

    if settings.strategy == "oneshot":
        return Steps("round", range(1, 2), oneshot())
    return Steps("round", range(1, settings.rounds + 1), rounds(make_parts(settings)))


def centralized(model: Classifier, settings: Settings, train: Split) -> Steps:
    epochs = 1 if settings.strategy == "oneshot" else settings.epochs
    return Steps("epoch", range(1, epochs + 1), _alone(model, settings, train))


def local(model: Classifier, settings: Settings, train: Split, shards: list[np.ndarray]) -> Steps:
    """Each step gives what one client reached alone."""

    def clients() -> Progress:
        for client, shard in enumerate(shards):
            try:
                *_, last = _alone(copy.deepcopy(model), settings, train.take(shard), client)
            except RunError as error:
                raise RunError(f"Client {client}: {error}") from None
            yield last

    return Steps("client", range(len(shards)), clients())


def _alone(model: Classifier, settings: Settings, split: Split, client: int = 0) -> Progress:
    run = CentralRun(model, settings, split.examples, split.labels, usable_cores(settings), client)
    yield from ((model, {"train_loss": loss}) for loss in run.epochs())


def _start(model: Classifier, settings: Settings, ask: Ask) -> Start:
    rng = generator(settings.seed, "filters")
    return fit_start(
        model, ask, rng, closed_form=settings.closed_form, balance=settings.balance_classes
    )
