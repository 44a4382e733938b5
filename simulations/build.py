"""From the settings to a run's federation and algorithm. The choice of mode is made only here."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from clients.simulated import simulated_clients
from fedkanecoc.algorithms.base import Algorithm
from fedkanecoc.algorithms.closed_form import PrivateClosedForm
from fedkanecoc.algorithms.fedavg import FedAvg
from fedkanecoc.algorithms.local import Local
from fedkanecoc.data.datasets import Dataset
from fedkanecoc.factory import make_centralized, make_stages
from fedkanecoc.federation import wire
from fedkanecoc.federation.base import Federation
from fedkanecoc.federation.failures import Failure
from fedkanecoc.federation.fallible import Conditions
from fedkanecoc.federation.in_process import InProcessFederation
from fedkanecoc.federation.outages import Outages
from fedkanecoc.federation.pooled import PooledRows
from fedkanecoc.federation.quorum import Quorum
from fedkanecoc.fitting.start import Start
from fedkanecoc.models.model import Model
from fedkanecoc.models.spec import ModelSpec
from fedkanecoc.privacy.budget import budget_for
from fedkanecoc.queries.training import LocalPlan
from fedkanecoc.settings import Settings
from fedkanecoc.tensors import Tensors
from fedkanecoc.training.loop import Recipe
from simulations.resources import usable_cores
from simulations.run_folder import RunFolder
from strategies.parts import make_parts

if TYPE_CHECKING:
    from strategies.flower.roster import Nodes


@contextmanager
def open_federation(
    settings: Settings,
    folder: RunFolder,
    dataset: Dataset | None,
    shards: Sequence[np.ndarray],
    nodes: "Nodes | None",
    on_failure: Callable[[int, int, Failure], None],
) -> Iterator[Federation]:
    """Through Flower if there are `nodes`, and otherwise in this process."""
    cores = usable_cores(settings)
    if settings.mode != "federated":
        assert dataset
        yield PooledRows(dataset.train.examples, dataset.train.labels, cores)
        return
    has_outages = settings.dropout or settings.stragglers
    outages = Outages(settings.dropout, settings.stragglers, settings.seed) if has_outages else None
    quorum = Quorum(settings.quorum, on_failure)
    if nodes:
        from strategies.flower.federation import FlowerFederation

        if nodes.deployed:
            workers, store = len(nodes.ids), folder.key()
        else:
            workers = settings.workers if settings.ray_address else cores
            store = str(folder.state.absolute())
        config = {wire.SETTINGS: json.dumps(settings.to_dict()), wire.STORE: store}
        conditions = Conditions(workers, settings.timeout, quorum, outages)
        yield FlowerFederation(nodes.grid, nodes.ids, config, conditions, nodes.deployed)
        return
    assert dataset
    clients = simulated_clients(settings, dataset.train, shards, folder.state)
    conditions = Conditions(cores, settings.timeout, quorum, outages)
    with InProcessFederation(clients, conditions) as federation:
        yield federation


def make_algorithm(
    settings: Settings,
    spec: ModelSpec,
    dataset: Dataset | None,
    shards: Sequence[np.ndarray],
    on_start: Callable[[Model, Start], None],
    save: Callable[[Tensors], None],
) -> Algorithm[Any]:
    """`on_start` sees each model before its first step. `save` takes a checkpoint within a step."""
    if settings.mode == "centralized":
        return make_centralized(settings, spec, on_start=on_start)
    if settings.mode == "local":

        def rows_of(client: int) -> PooledRows:
            assert dataset
            rows = dataset.train.take(shards[client])
            return PooledRows(rows.examples, rows.labels, usable_cores(settings))

        def algorithm_of(client: int) -> Algorithm[Any]:
            return make_centralized(settings, spec, client, on_start=on_start)

        return Local(len(shards), algorithm_of, rows_of)
    if settings.dp_epsilon:
        budget = budget_for(settings.dp_epsilon, settings.dp_delta)
        return PrivateClosedForm(budget, settings.balance_classes, settings.seed, save)
    return make_stages(settings, spec, _federated_averaging, on_start=on_start)


def _federated_averaging(settings: Settings, recipe: Recipe) -> FedAvg:
    parts, used = make_parts(settings), settings.without_unused()
    plan = LocalPlan(
        recipe,
        epochs=used.local_epochs,
        steps=used.local_steps,
        weighting=used.weighting,
        half_precision=used.upload == "float16",
        settings=settings if parts.objective else None,
    )
    return FedAvg(
        used.rounds,
        plan,
        parts,
        participation=used.participation,
        bit_share=used.bit_share,
        refine_after=used.refinement_rounds,
        starts_fitted=used.closed_form,
        evaluate_every=used.evaluate_every,
        seed=used.seed,
    )
