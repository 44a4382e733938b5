"""What a client holds: its rows, and a folder for what it must remember.

A deployed node has `data` in its node config, and takes no path from the server. A simulated one
has a shard of the run's data set, and a folder inside the run's.
"""

import logging
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from flwr.app import Context

from clients.attacks import attackers
from fedkanecoc import messages as keys
from fedkanecoc.data.datasets import DATA_SETTINGS, Dataset, load_dataset
from fedkanecoc.data.partition import make_shards
from fedkanecoc.data.splits import SPLITS
from fedkanecoc.errors import RunError
from fedkanecoc.fitting.shard import Shard
from fedkanecoc.models.spec import ModelSpec
from fedkanecoc.schema import Schema
from fedkanecoc.settings import Settings
from fedkanecoc.storage import write_whole

_DATA, _STATE = "data", "state"
_drawing = threading.Lock()


def is_deployed(context: Context) -> bool:
    if _DATA not in context.node_config and keys.CLIENT not in context.node_config:
        raise RunError('its node config should have data="/path/to/its/data"')
    return _DATA in context.node_config


@contextmanager
def storing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(f"{keys.CANNOT_STORE}: {error.strerror}") from error


class SimulatedNode:
    def __init__(self, context: Context, settings: Settings, run_state: str) -> None:
        self.number, self.run_state = int(context.node_config[keys.CLIENT]), run_state
        self.run, self.settings = context.run_id, settings

    def rows(self, split: str, spec: ModelSpec) -> Shard:
        with _drawing:
            return _shards(self.run, self.settings)[self.number]

    def folder(self) -> Path | None:
        """None on a machine of a cluster that cannot see the run's folder."""
        if not (self.run_state and Path(self.run_state).is_dir()):
            return None
        with storing():
            (folder := Path(self.run_state, f"client-{self.number}")).mkdir(exist_ok=True)
        return folder


class DeployedNode:
    def __init__(self, context: Context, settings: Settings, run_key: str) -> None:
        if not re.fullmatch(r"[0-9a-f]{32}", run_key):
            raise RunError("the server named no run")
        most = context.node_config.get("dp-epsilon")
        if most is not None and not 0 < settings.dp_epsilon <= float(most):
            raise RunError(f"it takes part only in runs with a dp-epsilon of at most {most}")
        self.config, self.number, self.settings = context.node_config, context.node_id, settings
        self.run_key = run_key

    def rows(self, split: str, spec: ModelSpec) -> Shard:
        rows = getattr(self.dataset(spec.schema), split)
        return Shard(rows.examples, rows.labels)

    def folder(self) -> Path:
        folder = Path(str(self.config.get(_STATE, "~/.fedkanecoc")), self.run_key).expanduser()
        folder.mkdir(0o700, parents=True, exist_ok=True)
        return folder

    def dataset(self, like: Schema | None) -> Dataset:
        """It holds rows out only if the server has none to score on."""
        own = {name: self.config[name] for name in DATA_SETTINGS if name in self.config}
        values = self.settings.to_dict() | own | {"dataset": self.config[_DATA]}
        wanted = SPLITS if self.settings.data == "nodes" else ("train",)
        try:
            settings = Settings.parse(values)
            dataset = load_dataset(settings, like and self._as_read_here(like, settings), wanted)
        except Exception as error:  # which may quote a cell or a file's name
            logging.getLogger("flwr").error("%s", error)
            raise RunError("it cannot use its data; its own log says why") from None
        if like:
            if not (mark := self.folder() / "data.sha256").exists():
                write_whole(mark, dataset.sha256.encode())
            if mark.read_text() != dataset.sha256:
                raise RunError("its data has changed since the run began")
        return dataset

    def _as_read_here(self, schema: Schema, settings: Settings) -> Schema:
        """The model's schema may have another node's crop and label column."""
        if "crop" in self.config:
            schema = replace(schema, crop=(settings.crop, settings.crop), cut_square=False)
        return replace(schema, label_column="") if self.settings.data == "nodes" else schema


@lru_cache(maxsize=1)
def _shards(run: int, settings: Settings) -> list[Shard]:
    """Drawn once per run and process, which may serve many clients."""
    train = load_dataset(settings).train
    shards = [Shard(train.examples, train.labels, rows) for rows in make_shards(train, settings)]
    if settings.attack == "flip-labels":
        for client in attackers(settings):
            shards[client].labels = train.labels.max() - shards[client].labels
    return shards
