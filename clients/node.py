"""From a Flower node to its client.

A deployed node has `data` in its node config, and takes no path from the server. A simulated one
has a shard of the run's data set, and a folder inside the run's.
"""

import json
import logging
import re
import threading
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from flwr.app import Context

from clients.node_config import NodeConfig, node_secret
from clients.simulated import simulated_clients
from fedkanecoc import plugins
from fedkanecoc.data.datasets import DATA_SETTINGS, Dataset, load_dataset
from fedkanecoc.data.lists import with_image_column
from fedkanecoc.data.splits import SPLITS, groups_of
from fedkanecoc.data.study import load_study
from fedkanecoc.data.tables.categories import as_seen_in
from fedkanecoc.errors import RunError
from fedkanecoc.features import weights
from fedkanecoc.federation import wire
from fedkanecoc.federation.client import Client
from fedkanecoc.federation.shard import Shard
from fedkanecoc.federation.store import Store
from fedkanecoc.hardware import pick_device
from fedkanecoc.privacy.budget import Allowance, Budget
from fedkanecoc.privacy.guard import Guard, Pledges
from fedkanecoc.privacy.masking import Party
from fedkanecoc.schema import Schema
from fedkanecoc.settings import Settings
from fedkanecoc.storage import write_once

_DATA = "data"
_BUILT_IN_OBJECTIVE = re.compile(
    r"(strategies\.(?!py:)\w+:\w+|fedkanecoc\.training\.objectives:Proximal)?"
)
_dealing = threading.Lock()


def is_deployed(context: Context) -> bool:
    if _DATA not in context.node_config and wire.CLIENT not in context.node_config:
        raise RunError('its node config should have data="/path/to/its/data"')
    return _DATA in context.node_config


def node_for(context: Context, config: Mapping[str, Any]) -> "SimulatedNode | DeployedNode":
    """`config` is that of a message."""
    settings = Settings.stored(json.loads(config[wire.SETTINGS]))
    if is_deployed(context):
        return DeployedNode(context, settings, config)
    return SimulatedNode(context, settings, config[wire.STORE])


class SimulatedNode:
    def __init__(self, context: Context, settings: Settings, state_folder: str) -> None:
        self.context, self.settings, self.state_folder = context, settings, state_folder

    def client(self, schema: Schema, with_rows: bool = True) -> Client:
        return self.all_clients(schema)[int(self.context.node_config[wire.CLIENT])]

    def all_clients(self, schema: Schema) -> list[Client]:
        like = schema if self.settings.start_from else None
        with _dealing:
            return _clients_of_run(self.context.run_id, self.settings, self.state_folder, like)


@lru_cache(maxsize=1)
def _clients_of_run(
    run: int, settings: Settings, state_folder: str, like: Schema | None
) -> list[Client]:
    """Flower hands a worker any client's messages, so each worker builds all clients, once. A
    machine of a cluster may not see the run's folder."""
    study, folder = load_study(settings, like), Path(state_folder)
    is_visible = state_folder and folder.is_dir()
    return simulated_clients(settings, study, folder if is_visible else None)


class DeployedNode:
    def __init__(self, context: Context, settings: Settings, config: Mapping[str, Any]) -> None:
        self.config = NodeConfig.parse(context.node_config)
        self.number, self.settings = context.node_id, settings
        self.state, self.run_key = Path(self.config.state).expanduser(), str(config.get(wire.STORE))
        if not re.fullmatch(r"[0-9a-f]{32}", self.run_key):
            raise RunError("the server named no run")
        if self.config.backbone:
            weights.locate(str(Path(self.config.backbone).expanduser().absolute()))

        most = self.config.dp_epsilon
        if most and not 0 < settings.dp_epsilon <= most:
            raise RunError(f"it takes part only in runs with a dp-epsilon of at most {most:g}")
        is_built_in = _BUILT_IN_OBJECTIVE.fullmatch(config.get("objective", ""))
        names_code = plugins.is_reference(settings.module) or not is_built_in
        if names_code and not self.config.allow_code:
            raise RunError(
                "it loads a model or objective that the server names only with allow-code=true"
            )

    def client(self, schema: Schema, with_rows: bool = True) -> Client:
        shards, settings = self._shards(schema) if with_rows else {}, self.settings
        party = Party(node_secret(self.state), self.run_key.encode())
        return Client(
            self.number,
            shards.pop("train") if shards else Shard.empty(schema),
            held_out=shards,
            store=Store(self._folder()),
            device=pick_device(settings.device if with_rows else "cpu", self.number),
            budget=self._budget(),
            guard=self._guard(party),
            party=party,
            keeps_its_model=True,
        )

    def dataset(self, like: Schema | None) -> Dataset:
        """It holds rows out only if the server has none to score on, or for a personal model."""
        own = {"data-dir": ""} | self.config.data_settings | {"dataset": self.config.data}
        values = self.settings.to_dict() | own
        holds_out = self.settings.data == "nodes" or self.settings.personal_method
        wanted = SPLITS if holds_out else ("train",)
        try:
            settings = with_image_column(Settings.stored(values))
            dataset = load_dataset(settings, like and self._as_read_here(like, settings), wanted)
        except Exception as error:  # which may quote a cell or a file's name
            logging.getLogger("flwr").error("%s", error)
            raise RunError("it cannot use its data; its own log says why") from None
        if like:
            # Other splits would be other rows, whose sums could be subtracted from the first.
            reading = [
                values[name] for name in DATA_SETTINGS if name not in ("dataset", "data-dir")
            ]
            self._keep("data.sha256", dataset.sha256, "its data has changed")
            self._keep(
                "reading.json", json.dumps([reading, wanted]), "the data settings have changed"
            )
        return dataset

    def description(self) -> dict[str, str]:
        """Its name, and what its rows look like. Of a table's categories it names those that
        enough of its training rows have."""
        dataset = self.dataset(None)
        schema = dataset.schema
        if schema.columns:
            schema = as_seen_in(dataset.train.examples, schema)
        return {
            wire.NAME: str(self.config.name),
            wire.SCHEMA: schema.to_json(),
            wire.LEFT_OUT: json.dumps(dataset.left_out),
        }

    def _shards(self, schema: Schema) -> dict[str, Shard]:
        dataset = self.dataset(schema)
        splits = {name: getattr(dataset, name) for name in SPLITS}
        shards = {name: Shard(split.examples, split.labels) for name, split in splits.items()}
        if len(dataset.test.labels):
            test = dataset.test
            shards["test"] = Shard(test.examples, test.labels, groups=groups_of(test))
        return shards

    def _budget(self) -> Budget | None:
        if not self.settings.dp_epsilon:
            return None
        of_run = Allowance(self.settings.dp_epsilon, self.settings.dp_delta)
        return Budget(of_run, self.config.lifetime_allowance)

    def _guard(self, party: Party) -> Guard:
        pinned = self.config.pinned_keys()
        return Guard(
            self.config.policy,
            self.config.single_replies,
            peers=frozenset(pinned and {*pinned, party.key}),
            run=self.run_key,
            pledges=Pledges(self.state / "pledges"),
            census=self._folder() / "census.json",
        )

    def _keep(self, name: str, value: str, otherwise: str) -> None:
        if write_once(self._folder() / name, value) != value:
            raise RunError(f"{otherwise} since the run began")

    def _folder(self) -> Path:
        self.state.mkdir(0o700, parents=True, exist_ok=True)
        (folder := self.state / self.run_key).mkdir(0o700, exist_ok=True)
        return folder

    def _as_read_here(self, schema: Schema, settings: Settings) -> Schema:
        """The model's schema may have another node's crop and label column."""
        if "crop" in self.config.data_settings:
            schema = replace(schema, crop=(settings.crop, settings.crop), cut_square=False)
        return replace(schema, label_column="") if self.settings.data == "nodes" else schema
