"""One run, on any engine: settings -> data -> federation and algorithm -> steps -> run folder."""

import time
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import numpy as np

from fedkanecoc.algorithms.base import Algorithm, Metrics, State
from fedkanecoc.data.datasets import Dataset, load_dataset
from fedkanecoc.data.partition import make_shards
from fedkanecoc.data.splits import SPLITS
from fedkanecoc.errors import RunError
from fedkanecoc.factory import make_model
from fedkanecoc.federation.base import Federation
from fedkanecoc.federation.failures import Failure
from fedkanecoc.federation.fallible import FallibleFederation
from fedkanecoc.fitting.start import Start
from fedkanecoc.hardware import pick_device, standard_torch
from fedkanecoc.models.model import Model
from fedkanecoc.schema import Schema
from fedkanecoc.settings import Settings
from fedkanecoc.tensors import Tensors
from simulations.build import make_algorithm, open_federation
from simulations.checkpoints import Checkpoints
from simulations.evaluators import CentralEvaluator, NodeEvaluator
from simulations.reports.cautions import left_out_notes
from simulations.reports.progress import Reporter
from simulations.reports.tensorboard import check_tensorboard, tensorboard_log
from simulations.resources import usable_cores
from simulations.results import Results
from simulations.run_folder import RunFolder

if TYPE_CHECKING:
    from strategies.flower.roster import Nodes

_UNITS = {"federated": "round", "centralized": "epoch", "local": "client"}


def run_experiment(
    settings: Settings, folder: RunFolder, reporter: Reporter, nodes: "Nodes | None" = None
) -> None:
    """Run in a folder that has its `config.toml`, from its last checkpoint if it has one. Without
    Flower's `nodes`, the clients are threads of this process."""
    with folder.lock(), standard_torch(), ExitStack() as stack:
        if not folder.finished:
            _Experiment(settings, folder, reporter, nodes, stack).run()
    folder.drop_state()


class _Experiment:
    """Everything that can be refused is refused before the folder is marked as begun."""

    def __init__(
        self,
        settings: Settings,
        folder: RunFolder,
        reporter: Reporter,
        nodes: "Nodes | None",
        stack: ExitStack,
    ) -> None:
        self.settings, self.folder, self.reporter, self.stack = settings, folder, reporter, stack
        deployed_ids = nodes.ids if nodes and nodes.deployed else []
        _check(settings, bool(deployed_ids))
        dataset, shards = _load_data(settings, bool(deployed_ids), reporter)
        self.federation = stack.enter_context(
            open_federation(settings, folder, dataset, shards, nodes, self._on_failure)
        )
        schema, left_out = _describe_data(settings, dataset, self.federation)
        for note in left_out_notes(left_out):
            reporter.note(note)
        # On a cluster the GPUs may all be on other nodes.
        elsewhere = settings.ray_address and settings.device == "cuda"
        device = pick_device("auto" if elsewhere else settings.device)
        self.model = make_model(settings, schema).to(device)
        for caution in self.model.cautions():
            reporter.note(caution)
        self.algorithm: Algorithm[Any] = make_algorithm(
            settings, self.model.spec, dataset, shards, self._on_start, self._save
        )
        self.evaluator = (
            CentralEvaluator(dataset, usable_cores(settings))
            if dataset
            else NodeEvaluator(self.federation)
        )
        identity = {
            "data": dataset and dataset.sha256,
            "classes": schema.class_names,
            "nodes": deployed_ids,
            "the module": self.model.spec.module,
        }
        folder.begin(identity | settings.fixed())

        self.checkpoints = Checkpoints(folder)
        self.checkpoint = self.checkpoints.restore(settings, reporter.note)
        self.results = Results(
            folder, settings, schema, dataset, left_out, bool(deployed_ids), **self.checkpoint.facts
        )
        self.results.write_partition(shards)

    def run(self) -> None:
        algorithm, federation, results = self.algorithm, self.federation, self.results
        unit, is_local = _UNITS[self.settings.mode], self.settings.mode == "local"
        first_number = 0 if is_local else 1  # clients count from 0
        self.reporter.step(unit, results.done, algorithm.steps, None)
        log = self.settings.tensorboard and self.stack.enter_context(
            tensorboard_log(self.folder.path, first_number + results.done)
        )
        started = time.perf_counter() - results.seconds
        state = self._first_state()
        while state.done < algorithm.steps:
            number = first_number + state.done
            state, metrics = algorithm.step(state, federation)
            if not metrics:
                continue
            row = {unit: number, **self._measure(state.model, metrics)}
            results.add_step(state.done, row, round(time.perf_counter() - started, 3))
            if log:
                log(row)
            if is_local or state.done == algorithm.steps:
                evaluation = self.evaluator.finish(state.model)
                results.add_model(state.model, evaluation, number if is_local else None)
            if state.done < algorithm.steps and self.checkpoints.due:
                state, tensors = algorithm.checkpoint(state)
                self._save(tensors)
            self.reporter.step(unit, state.done, algorithm.steps, row["balanced_accuracy"])
        results.finish(state.model, state.privacy_spent)

    def _first_state(self) -> State:
        done, tensors = self.results.done, self.checkpoint.tensors
        if done or tensors:
            return self.algorithm.restore(self.model, self.federation, done, tensors)
        return self.algorithm.init(self.model, self.federation)

    def _measure(self, model: Model, metrics: Metrics) -> Metrics:
        """The validation scores, the step's own metrics, and the bytes sent since the last row."""
        row = self.evaluator.score(model, "val") | metrics
        if isinstance(self.federation, FallibleFederation):
            row |= self.federation.take_traffic()
        return row

    def _on_start(self, model: Model, start: Start) -> None:
        if start.step_sizes:  # so steps are about to go on from a closed form
            validation = self.evaluator.score(model, "val")
            test = self.evaluator.score(model, "test")
            self.results.add_start(model.spec, validation, test, start.step_sizes)

    def _save(self, tensors: Tensors) -> None:
        self.checkpoints.save(self.results.facts(), tensors)

    def _on_failure(self, server_round: int, client: int, failure: Failure) -> None:
        self.results.add_failure(server_round, client, failure.reason)
        if not failure.cause.is_simulated:
            self.reporter.note(failure.in_words(server_round, client))


def _check(settings: Settings, deployed: bool) -> None:
    if settings.tensorboard:
        check_tensorboard()
    if settings.data == "nodes" and not deployed:
        raise RunError("dataset: nodes needs SuperNodes with data in their node config.")
    if settings.attackers and deployed:
        raise RunError("attackers: only simulated clients can be made to misbehave.")


def _load_data(
    settings: Settings, deployed: bool, reporter: Reporter
) -> tuple[Dataset | None, list[np.ndarray]]:
    """The server's data, if it has any, and each client's row numbers, which only a simulation
    knows."""
    if settings.data == "nodes":
        return None, []
    dataset = load_dataset(settings, wanted=("val", "test") if deployed else SPLITS)
    if settings.data not in ("digits", "medmnist"):
        reporter.note(dataset.in_words())
    rows = len(dataset.train.labels)
    if deployed:
        return dataset, []
    if settings.mode == "centralized":
        return dataset, [np.arange(rows)]
    shards = make_shards(dataset.train, settings)
    if len(shards) != settings.clients:
        raise RunError(f"partition: it gives {len(shards)} clients, not {settings.clients}.")
    unused = rows - sum(map(len, shards))
    if unused:
        reporter.note(f"The partition leaves {unused:,} of the {rows:,} training rows unused.")
    return dataset, shards


def _describe_data(
    settings: Settings, dataset: Dataset | None, federation: Federation
) -> tuple[Schema, dict[str, str]]:
    """The schema, and the columns that are left out."""
    if dataset:
        return dataset.schema, dataset.left_out
    from strategies.flower.federation import FlowerFederation
    from strategies.flower.schemas import describe_nodes

    assert isinstance(federation, FlowerFederation)
    return describe_nodes(federation, settings.crop)
