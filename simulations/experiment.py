"""One run, on any engine: settings -> data -> federation and algorithm -> steps -> run folder."""

import time
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from fedkanecoc.algorithms.base import Algorithm, Metrics, State
from fedkanecoc.algorithms.stages import StagesState
from fedkanecoc.factory import make_model
from fedkanecoc.features.backbone import Backbone
from fedkanecoc.federation.failures import Failure
from fedkanecoc.federation.masked import MaskedFederation
from fedkanecoc.fitting.start import Start
from fedkanecoc.hardware import pick_device, standard_torch
from fedkanecoc.models.files import model_file
from fedkanecoc.models.model import Model
from fedkanecoc.settings import Settings
from fedkanecoc.storage import file_sha256
from fedkanecoc.tensors import Tensors
from simulations.build import (
    make_algorithm,
    noise_sharers,
    open_federation,
    with_kept_sums,
    with_protections,
)
from simulations.census import fit_to_the_nodes_rules
from simulations.checkpoints import Checkpoints
from simulations.evaluators import CentralEvaluator, NodeEvaluator
from simulations.extraction import fill_cache
from simulations.inputs import deployed_inputs, simulated_inputs
from simulations.personal_models import make_personal_models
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
        self.failures: list[Metrics] = []  # some may come before there are results to hold them
        deployed_ids = nodes.ids if nodes and nodes.deployed else []
        if settings.tensorboard:
            check_tensorboard()

        simulated = None if deployed_ids else simulated_inputs(settings)
        study = simulated.study if simulated else None
        self.federation = stack.enter_context(
            open_federation(settings, folder, study, nodes, self._on_failure)
        )
        self.inputs = inputs = simulated or deployed_inputs(settings, self.federation)
        is_deployed = bool(deployed_ids)
        self.federation = with_protections(
            self.federation, settings, folder, is_deployed, self._on_failure
        )
        if study:
            self.federation = with_kept_sums(self.federation, settings, folder, study)
        for note in inputs.notes(settings):
            reporter.note(note)

        # On a cluster the GPUs may all be on other nodes.
        elsewhere = settings.ray_address and settings.device == "cuda"
        device = pick_device("auto" if elsewhere else settings.device)
        self.model = make_model(settings, inputs.schema, is_masked=self.federation.is_masked)
        has_rules = is_deployed and not settings.dp_epsilon  # noise needs none
        if has_rules and isinstance(self.federation, MaskedFederation):
            self.model = fit_to_the_nodes_rules(
                self.model, settings, self.federation, folder, reporter.note
            )
        self.model.to(device)
        for caution in self.model.cautions():
            reporter.note(caution)
        self.algorithm: Algorithm[Any] = make_algorithm(
            settings, self.model, inputs.study, self.federation, self._on_start, self._save
        )
        self.evaluator = (
            CentralEvaluator(inputs.study, settings)
            if inputs.study
            else NodeEvaluator(self.federation, inputs.client_names)
        )

        identity = {
            "data": inputs.study and inputs.study.dataset.sha256,
            "classes": inputs.schema.class_names,
            "nodes": deployed_ids,
            "the module": self.model.spec.module,
            "the backbone's weights": self.model.spec.backbone and self.model.spec.backbone.sha256,
            "the stored model": settings.start_from
            and file_sha256(model_file(settings.start_from)),
        }
        folder.begin(identity | settings.fixed())

        self.checkpoints = Checkpoints(folder, self.federation.flush_stores)
        self.checkpoint = self.checkpoints.restore(settings, reporter.note)
        self.results = Results(folder, settings, inputs, is_deployed, **self.checkpoint.facts)
        self.results.failures += self.failures
        self.failures = self.results.failures
        self.results.write_partition()

    def run(self) -> None:
        algorithm, federation, results = self.algorithm, self.federation, self.results
        unit, is_local = _UNITS[self.settings.mode], self.settings.mode == "local"
        first_number = 0 if is_local else 1  # clients count from 0
        features, study = self.model.features, self.inputs.study
        if isinstance(features, Backbone) and study:
            fill_cache(features, study.dataset, usable_cores(self.settings), self.reporter)
        self.reporter.step(unit, results.done, algorithm.steps, None)
        log = self.settings.tensorboard and self.stack.enter_context(
            tensorboard_log(self.folder.path, first_number + results.done)
        )
        started = time.perf_counter() - results.seconds
        state = self._first_state()
        while state.done < algorithm.steps:
            number = first_number + state.done
            state, metrics = algorithm.step(state, federation)
            if metrics:
                row = {unit: number, **self._measure(state.model, metrics)}
                results.add_step(state.done, row, round(time.perf_counter() - started, 3))
                if log:
                    log(row)
                if is_local or state.done == algorithm.steps:
                    self._score(state, number if is_local else None)
            is_due = algorithm.checkpoints_every_step or (metrics and self.checkpoints.due)
            if state.done < algorithm.steps and is_due:
                state, tensors = algorithm.checkpoint(state)
                self._save(tensors)
            if metrics:
                self.reporter.step(unit, state.done, algorithm.steps, row["balanced_accuracy"])
        results.finish(state.model, self._protection(state))

    def _protection(self, state: State) -> Metrics:
        """For the result: what has kept the rows from the server."""
        settings, federation = self.settings, self.federation
        found: Metrics = {"secure_aggregation": federation.is_masked}
        if federation.without_classes:
            names = state.model.spec.class_names
            found["withheld_classes"] = [names[number] for number in federation.without_classes]
        if settings.dp_epsilon:
            found["privacy"] = {
                "epsilon": state.epsilon,
                "delta": settings.dp_delta,
                "noise_sharers": noise_sharers(settings, federation, state.model),
            }
        return found

    def _first_state(self) -> State:
        done, tensors = self.results.done, self.checkpoint.tensors
        if done or tensors:
            return self.algorithm.restore(self.model, self.federation, done, tensors)
        return self.algorithm.init(self.model, self.federation)

    def _score(self, state: State, client: int | None) -> None:
        """`client` is the owner of a local model."""
        names, personal = self.inputs.client_names, None
        evaluation = self.evaluator.finish(state.model, None if client is None else names[client])
        if self.settings.personal_method:
            assert isinstance(state, StagesState)
            personal = make_personal_models(
                self.settings, state, self.federation, self.evaluator, names, self.folder
            )
        self.results.add_model(state.model, evaluation, client, personal)

    def _measure(self, model: Model, metrics: Metrics) -> Metrics:
        """The validation scores, the step's own metrics, and the bytes sent since the last row."""
        return self.evaluator.score(model, "val") | metrics | self.federation.take_traffic()

    def _on_start(self, model: Model, start: Start) -> None:
        if start.step_sizes:  # so steps are about to go on from a closed form
            validation = self.evaluator.score(model, "val")
            test = self.evaluator.score(model, "test")
            self.results.add_start(model.spec, validation, test, start.step_sizes)

    def _save(self, tensors: Tensors) -> None:
        self.checkpoints.save(self.results.facts(), tensors)

    def _on_failure(self, server_round: int, client: int, failure: Failure) -> None:
        self.failures.append({"round": server_round, "client": client, "reason": failure.reason})
        if not failure.cause.is_simulated:
            self.reporter.note(failure.in_words(server_round, client))
