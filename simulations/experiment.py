"""One run, on any engine: settings -> data -> shards -> training -> run folder."""

import time
from contextlib import ExitStack
from dataclasses import asdict

import numpy as np

from fedkanecoc import messages as keys
from fedkanecoc.data.datasets import Dataset, load_dataset
from fedkanecoc.data.partition import make_shards
from fedkanecoc.data.splits import SPLITS
from fedkanecoc.errors import RunError
from fedkanecoc.factory import make_model
from fedkanecoc.fitting.familiarity import fit_familiarity
from fedkanecoc.hardware import pick_device, standard_torch
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.settings import Settings
from simulations.checkpoints import Checkpoints
from simulations.judges import CentralJudge, NodeJudge
from simulations.modes import Mode
from simulations.modes.alone import Centralized, Local
from simulations.modes.federated import Oneshot, Rounds
from simulations.outages import DROPPED, LATE
from simulations.reports.cautions import left_out_notes
from simulations.reports.progress import Reporter
from simulations.reports.tensorboard import check_tensorboard, tensorboard_log
from simulations.results import Results
from simulations.run_folder import RunFolder
from simulations.server import Server
from strategies.quorum import Failure
from strategies.roster import Federation
from strategies.schemas import ask_schema


def run_experiment(
    settings: Settings, folder: RunFolder, federation: Federation, reporter: Reporter
) -> None:
    """In a folder that has its `config.toml`, from its last checkpoint if it has one."""
    with folder.lock(), standard_torch():
        if not folder.finished:
            _Experiment(settings, folder, federation, reporter).run()
    folder.drop_state()


class _Experiment:
    """Everything that can be refused is refused before the folder is marked as begun."""

    def __init__(
        self, settings: Settings, folder: RunFolder, federation: Federation, reporter: Reporter
    ) -> None:
        self.settings, self.folder, self.reporter = settings, folder, reporter
        self.deployed = federation.deployed
        _check(settings, self.deployed)
        # On a cluster the GPUs may all be on other nodes.
        elsewhere = settings.ray_address and settings.device == "cuda"
        device = pick_device("auto" if elsewhere else settings.device)
        self.server = server = Server(settings, federation, folder, self._on_failure)
        dataset, shards = self._data()
        if dataset:
            schema, left_out = dataset.schema, dataset.left_out
        else:
            config = server.config(settings)
            schema, left_out = ask_schema(server.link, server.nodes, config, settings.crop)
        for note in left_out_notes(left_out):
            reporter.note(note)
        self.mode = self._mode(make_model(settings, schema).to(device), dataset, shards)
        self.judge = CentralJudge(dataset) if dataset else NodeJudge(server.sums)
        nodes = server.nodes if self.deployed else []
        data = dataset.sha256 if dataset else None
        folder.begin(
            {"data": data, "classes": schema.class_names, "nodes": nodes} | settings.fixed()
        )

        self.checkpoints = Checkpoints(folder)
        checkpoint = self.checkpoints.restore(settings, reporter.note)
        self.results = Results(
            folder, settings, schema, dataset, left_out, self.deployed, **checkpoint.facts
        )
        self.results.write_partition(shards)
        self.steps = self.mode.steps(self.results.done, checkpoint.tensors, self._on_start)

    def run(self) -> None:
        mode, results, local = self.mode, self.results, self.settings.mode == "local"
        self.reporter.step(mode.unit, results.done, len(mode.numbers), None)
        with ExitStack() as stack:
            log = self.settings.tensorboard and stack.enter_context(
                tensorboard_log(self.folder.path, mode.numbers[results.done])
            )
            started = time.perf_counter() - results.seconds
            for number, (model, facts) in zip(
                mode.numbers[results.done :], self.steps, strict=True
            ):
                is_final = local or number == mode.numbers[-1]
                if is_final and not self.settings.dp_epsilon:
                    fit_familiarity(model, mode.ask)
                row = {mode.unit: number, **self.judge.score(model, "val"), **facts}
                if self.settings.mode == "federated":
                    self.server.add_traffic(row)
                results.add_step(row, round(time.perf_counter() - started, 3))
                if log:
                    log(row)
                if is_final:
                    results.add_model(model, self.judge.finish(model), number if local else None)
                if number != mode.numbers[-1] and self.checkpoints.due:
                    self._save()
                self.reporter.step(
                    mode.unit, results.done, len(mode.numbers), row["balanced_accuracy"]
                )
        results.finish(model, self.server.sums.spent)

    def _data(self) -> tuple[Dataset | None, list[np.ndarray]]:
        """And the shards, which only a simulation knows."""
        settings, deployed = self.settings, self.deployed
        if settings.data == "nodes":
            return None, []
        dataset = load_dataset(settings, wanted=("val", "test") if deployed else SPLITS)
        if settings.data not in ("digits", "medmnist"):
            self.reporter.note(dataset.in_words())
        if deployed:
            return dataset, []
        if settings.mode == "centralized":
            return dataset, [np.arange(len(dataset.train.labels))]
        return dataset, make_shards(dataset.train, settings)

    def _mode(self, model: Classifier, dataset: Dataset | None, shards: list[np.ndarray]) -> Mode:
        if dataset and self.settings.mode == "centralized":
            return Centralized(model, self.settings, dataset.train)
        if dataset and self.settings.mode == "local":
            return Local(model, self.settings, dataset.train, shards)
        if self.settings.strategy == "oneshot":
            return Oneshot(model, self.server, self._save)
        return Rounds(model, self.server)

    def _on_start(self, model: Classifier, settings: Settings) -> None:
        validation, test = (self.judge.score(model, split) for split in ("val", "test"))
        self.results.add_start(validation, test, settings)

    def _save(self) -> None:
        self.checkpoints.save(self.results.facts(), self.mode.state())

    def _on_failure(self, failure: Failure) -> None:
        # A simulated client shares the run's disk. Going on without it would change the model.
        if not self.deployed and failure.reason.startswith(keys.CANNOT_STORE):
            raise RunError(f"{failure}.")
        self.results.failures.append(asdict(failure))
        if failure.reason not in (DROPPED, LATE):
            self.reporter.note(str(failure))


def _check(settings: Settings, deployed: bool) -> None:
    if settings.tensorboard:
        check_tensorboard()
    if settings.data == "nodes" and not deployed:
        raise RunError("dataset: nodes needs SuperNodes with data in their node config.")
    if settings.attackers and deployed:
        raise RunError("attackers: only simulated clients can be made to misbehave.")
